from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from frames.reviews import FORMULA, changed, reviews
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import jaxstrat as js


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    FigureCanvasAgg(axes.figure).draw()


@pytest.fixture(scope="module")
def fit():
    table = changed(changed(reviews(), [1, 2], "judge", r"$\odd$"), [4], "judge", "rare")
    return js.fit_formula(FORMULA, table, strata="judge")


def simulated(n, risks, covered):
    ok = np.isfinite(risks)
    return SimpleNamespace(
        n=n, excess_risk=np.array(risks), ok=ok, failed=1 - ok.mean(), coverage=lambda _: covered
    )


RUNS = {
    "a": [simulated(100, [0.01, 0.03, np.nan, 0.08], [0.8, 1.0]), simulated(10, [0.5], [0.5, 0.7])],
    "b": [simulated(100, [np.nan], [np.nan, np.nan])],
}


def test_intervals_are_matched_by_name(ax, fit):
    other = js.fit_formula("human ~ C(topic) + length", reviews(), strata="judge")
    fits = {"one": fit, "other": other.fit}
    assert js.plot.intervals(fits, terms=["length"], level=0.8, truth=[0], ax=ax) is ax
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 0], fit.conf_int(0.8)[1])
    np.testing.assert_allclose(ax.collections[1].get_segments()[0][:, 0], other.conf_int(0.8)[3])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["length"]


def test_merged_strata_are_marked(ax, fit):
    assert js.plot.strata(fit, ax=ax) is ax
    points = {c.get_label(): c.get_offsets() for c in ax.collections}
    merged = points["merged"][points["merged"][:, 1] == 0]
    np.testing.assert_allclose(sorted(merged[:, 0]), [1 / 600, 2 / 600])
    shares = reviews().dropna().judge.value_counts(normalize=True)
    assert shares.max() in points["kept"][:, 1]


def test_boxes_scale_by_n_and_show_their_failures(ax):
    js.plot.excess_risk(RUNS, limits={"a": 2.0}, ax=ax)
    means = [y for line in ax.lines if line.get_marker() == "o" for y in line.get_ydata()]
    assert means == pytest.approx([4, 5])
    assert [text.get_text() for text in ax.texts] == ["25%", "0%", "100%"]
    assert list(ax.lines[-1].get_ydata()) == [2, 2]


def test_coverage_is_drawn_in_order_of_n(ax):
    js.plot.coverage(RUNS, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [0.6, 0.9])
    np.testing.assert_allclose(ax.collections[0].get_segments()[1][:, 1], [0.8, 1.0])


def test_refusals(ax, fit):
    for draw, message in [
        (lambda: js.plot.intervals([fit], ax=ax), "must be a mapping"),
        (lambda: js.plot.intervals({"a": fit}, terms=["size"], ax=ax), "'size'"),
        (lambda: js.plot.intervals({"a": fit}, truth=[0], ax=ax), "1 values for 4"),
        (lambda: js.plot.strata(SimpleNamespace(coef=[0], strata=None), ax=ax), "no strata"),
        (lambda: js.plot.strata(SimpleNamespace(coef=[[0]]), ax=ax), "not a batch"),
        (lambda: js.plot.coverage({"a": RUNS["a"][0]}, ax=ax), "list of results"),
    ]:
        with pytest.raises(js.InputError, match=message):
            draw()


def test_each_bar_spans_a_players_ranks(ax):
    columns = {"player": ["$a", "b", "c"], "rank": [1, 2, 3], "best_rank": [1, 1, 3]}
    board = pd.DataFrame(columns | {"worst_rank": [2, 2, 3]})
    js.plot.ranks(SimpleNamespace(leaderboard=lambda level: board), top=2, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$a", "b"]
    spans = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in ax.patches]
    np.testing.assert_allclose(spans, [(0.55, 2.45)] * 2)

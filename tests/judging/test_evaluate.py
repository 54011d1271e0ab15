"""Metrics against scikit-learn, and their standard errors against formulas and a bootstrap."""

import json
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn import metrics as sk
from statsmodels.stats.proportion import proportion_confint

import jaxstrat as js
from jaxstrat import cli

BINARY = {
    "accuracy": lambda y, s, **w: sk.accuracy_score(y, s >= 0.5, **w),
    "precision": lambda y, s, **w: sk.precision_score(y, s >= 0.5, **w),
    "recall": lambda y, s, **w: sk.recall_score(y, s >= 0.5, **w),
    "f1": lambda y, s, **w: sk.f1_score(y, s >= 0.5, **w),
    "kappa": lambda y, s, **w: sk.cohen_kappa_score(y, s >= 0.5, **w),
    "auc": sk.roc_auc_score,
    "brier": sk.brier_score_loss,
    "log_loss": sk.log_loss,
    "calibration": lambda y, s, sample_weight=None: np.average(s - y, weights=sample_weight),
    "mae": sk.mean_absolute_error,
    "rmse": sk.root_mean_squared_error,
}


def table(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(rows) < 0.35)
    a, b = (expit(k * (y - 0.5) + rng.normal(size=rows)).round(2) for k in (2, 1))
    judge = np.where(rng.random(rows) < 0.03, 1 - y, y)
    extra = {"topic": rng.choice(["x", "y"], rows), "w": rng.uniform(1, 3, rows)}
    return pd.DataFrame({"y": y, "a": a, "b": b, "judge": judge, **extra})


def hidden(data, labels):
    return data.assign(y=data.y.where(np.arange(len(data)) < labels))


@pytest.mark.parametrize("weights", [None, "w"])
def test_with_every_label_each_metric_is_scikit_learns(weights):
    data = table()
    found = js.evaluate(
        data, truth="y", systems=["a", "b"], metrics=list(BINARY), by="topic", pool_weights=weights
    )
    assert len(found) == 11 * 3 * 2
    for row in found.itertuples():
        part, f = data[data.topic == row.topic], BINARY[row.metric]
        a, b = (f(part.y, part[s], sample_weight=part.get(weights)) for s in "ab")
        assert row.estimate == pytest.approx({"a": a, "b": b, "a - b": a - b}[row.system], abs=1e-9)
        assert row.lower < row.estimate < row.upper
        if row.system == "a - b":
            assert (row.p_value < 0.05) == (row.lower > 0 or row.upper < 0)


def test_standard_errors_are_the_jackknifes_and_a_rates_interval_is_about_wilsons():
    data = table(150)
    found = js.evaluate(data, truth="y", systems="a", metrics=list(BINARY)).set_index("metric")
    y, a = data.y.to_numpy(), data.a.to_numpy()
    for name in "recall", "f1", "kappa", "auc", "log_loss", "rmse":
        left_out = [BINARY[name](np.delete(y, i), np.delete(a, i)) for i in range(150)]
        assert found.std_error[name] == pytest.approx(np.std(left_out) * 149**0.5, rel=0.02)
    wilson = proportion_confint((a[y == 1] >= 0.5).sum(), y.sum(), method="wilson")
    np.testing.assert_allclose(
        found.loc["recall", ["lower", "upper"]].astype(float), wilson, atol=0.01
    )


def test_many_classes_are_averaged_as_by_scikit_learn():
    rng = np.random.default_rng(0)
    y = rng.choice(["cat", "dog", "eel"], 300)
    s = np.where(rng.random(300) < 0.3, rng.choice(["cat", "dog", "other"], 300), y)
    macro = {
        k: partial(getattr(sk, f"{k}_score"), average="macro", zero_division=0)
        for k in ("precision", "recall", "f1")
    }
    expected = macro | {"accuracy": sk.accuracy_score, "kappa": sk.cohen_kappa_score}
    own = {"mcc": sk.matthews_corrcoef, "cats": lambda y, s: (y == "cat") & (s == "cat")}
    found = js.evaluate(
        {"y": y, "s": s}, truth="y", systems="s", metrics={k: k for k in expected} | own
    )
    values = [f(y, s) for f in expected.values()] + [own["mcc"](y, s), own["cats"](y, s).mean()]
    np.testing.assert_allclose(found.estimate, values, atol=1e-9)
    one = js.evaluate({"y": y, "s": s}, truth="y", systems="s", metrics="recall", event="dog")
    assert one.estimate[0] == pytest.approx((s[y == "dog"] == "dog").mean())


def test_a_metric_by_weights_gets_the_same_standard_error_as_the_built_in_one():
    found = js.evaluate(
        hidden(table(3000), 300),
        truth="y",
        systems="a",
        metrics=["kappa", sk.cohen_kappa_score],
        covariance="plugin",
    )
    np.testing.assert_allclose(*found[["estimate", "std_error"]].to_numpy(), rtol=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"strata": "judge"},
        {"calibrate": "judge"},
        {"learn": False, "groups": "id"},
        {"strata": "judge", "groups": "id", "population_size": 4000},
    ],
)
def test_a_mean_is_the_same_as_by_a_formula(options):
    data = hidden(table(3000), 300).assign(id=np.arange(3000) // 3)
    data["error"] = (data.y - data.a) ** 2
    found = js.evaluate(
        data, truth="y", systems="a", metrics="brier", covariance="plugin", **options
    )
    fit = js.fit_formula("error ~ 1", data, "mean", covariance="plugin", **options)
    np.testing.assert_allclose(found[["estimate", "std_error"]].iloc[0], [fit.coef[0], fit.se[0]])


def test_a_good_judge_narrows_the_intervals_and_they_hold_the_whole_tables_values():
    data = table(5000)
    given = {
        "truth": "y",
        "systems": ["a", "b"],
        "metrics": ["accuracy", "f1", "auc"],
        "by": "topic",
    }
    whole, alone = js.evaluate(data, **given), js.evaluate(hidden(data, 400), learn=False, **given)
    for options in {"learn": "judge"}, {"predictions": "judge", "shift": True}:
        found = js.evaluate(hidden(data, 400), **given, **options)
        ratios = (found.upper - found.lower) / (alone.upper - alone.lower)
        assert ratios.max() < 1
        assert ratios.mean() < 0.6
        assert (abs(found.estimate - whole.estimate) < 3 * found.std_error).all()


def test_an_undefined_metric_is_blank_and_the_rest_stands():
    data = hidden(table(), 200)
    data.loc[(data.y == 0) & (data.index < 30), "topic"] = "no events"
    data.loc[590:, "topic"] = "no labels"
    with pytest.warns(js.JaxstratWarning):
        found = js.evaluate(
            data, truth="y", systems="a", metrics=["accuracy", "recall"], by="topic"
        )
    found = found.set_index(["metric", "topic"])
    assert found.note["recall", "no events"] == "no row is labeled '1'"
    assert found.note["accuracy", "no labels"] == "no row is labeled"
    assert (found.estimate.isna() == (found.note != "")).all()
    assert found.estimate.count() == 5


def test_numbers_are_learned_from_a_judge():
    rng = np.random.default_rng(0)
    y = rng.normal(size=4000)
    data = pd.DataFrame(
        {"y": y, "s": y + rng.normal(size=4000), "judge": y + 0.2 * rng.normal(size=4000)}
    )
    found = js.evaluate(
        hidden(data, 300), truth="y", systems="s", metrics=["mae", "rmse"], learn="judge"
    )
    assert (found.gain > 2).all()
    assert (abs(found.estimate - [(2 / np.pi) ** 0.5, 1]) < 3 * found.std_error).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metrics": "f2"}, "not 'f2'"),
        ({"systems": "y"}, "is the truth"),
        ({"truth": "topic", "metrics": "recall"}, "Name the `event`"),
        ({"truth": "topic"}, "Spell them alike"),
        ({"penalty": 1}, "no option"),
        ({"metrics": lambda y, s: 1.0}, "a number for each row"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(js.InputError, match=words):
        js.evaluate(table(), **{"truth": "y", "systems": "a"} | options)


def test_the_command_prints_the_same_and_draws_it(tmp_path, capsys):
    data, figure = hidden(table(), 200), tmp_path / "figure.png"
    data.to_csv(tmp_path / "t.csv", index=False)
    flags = f"--truth y --systems a,b --metrics f1,auc --by topic --json --plot {figure}"
    assert cli.main(["evaluate", str(tmp_path / "t.csv"), *flags.split()]) == 0
    expected = js.evaluate(data, truth="y", systems=["a", "b"], metrics=["f1", "auc"], by="topic")
    rows = json.loads(capsys.readouterr().out)["rows"]
    np.testing.assert_allclose([row["upper"] for row in rows], expected.upper)
    assert figure.read_bytes().startswith(b"\x89PNG")


def near_twins(seed, fixed):
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(2000) < 0.3)
    old = y ^ (rng.random(2000) < 0.1)
    new = old.copy()
    wrong = rng.choice(np.flatnonzero(old != y), fixed, replace=False)
    new[wrong] = y[wrong]
    return hidden(pd.DataFrame({"y": y, "old": old, "new": new}), 200)


@pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
@pytest.mark.parametrize("learn", [True, False])
@pytest.mark.parametrize("fixed", [10, 40])
def test_systems_that_differ_in_few_labeled_rows_or_none(fixed, learn):
    covered = 0
    for seed in range(50):
        found = js.evaluate(near_twins(seed, fixed), truth="y", systems=["old", "new"], learn=learn)
        covered += found.lower[2] <= -fixed / 2000 <= found.upper[2]
    assert covered >= 45


@pytest.mark.parametrize("options", [{"learn": False}, {"strata": "judge"}, {"calibrate": "judge"}])
def test_labels_that_were_aimed_by_a_system_are_noticed(options):
    data = table(3000)
    kept = np.random.default_rng(1).random(3000) < np.where(data.a > 0.6, 0.3, 0.03)
    with pytest.warns(js.JaxstratWarning, match="no fair sample"):
        js.evaluate(data.assign(y=data.y.where(kept)), truth="y", systems="a", **options)


def test_what_an_own_metric_gets_does_not_depend_on_the_others():
    rng = np.random.default_rng(0)
    y = rng.integers(1, 11, 400)
    data = pd.DataFrame({"y": y, "a": (y + rng.integers(-1, 2, 400)).clip(1, 10)})
    own = {"k": partial(sk.cohen_kappa_score, weights="quadratic"), "over": lambda t, a: a > t}
    expected = [own["k"](y, data.a), (data.a > y).mean()]
    for metrics in own, own | {"accuracy": "accuracy"}:
        found = js.evaluate(data, truth="y", systems="a", metrics=metrics)
        np.testing.assert_allclose(found.estimate[:2], expected)
    with pytest.raises(js.InputError, match="no `event`"):
        js.evaluate(data, truth="y", systems="a", metrics="mae", event=10)


@pytest.mark.parametrize(
    ("truth", "metric", "message"),
    [
        ("y", sk.roc_auc_score, "needs classes"),
        ("y", sk.log_loss, "needs classes"),
        ("w", sk.mean_absolute_error, "needs classes"),
        ("y", partial(sk.f1_score, average=None), "one number"),
        ("y", lambda t, a: t == "spam", "gets 1 for the event"),
    ],
)
def test_an_own_metric_that_would_be_misread_is_refused(truth, metric, message):
    with pytest.raises(js.InputError, match=message):
        js.evaluate(table(), truth=truth, systems="a", metrics=metric)


def test_a_class_or_a_slice_with_no_label_is_blank():
    y = np.tile(list("abdd"), 100)
    data = pd.DataFrame({"y": y, "a": np.r_[y[:-4], ["c"] * 4], "late": np.arange(400) >= 300})
    data = hidden(data.assign(side=np.arange(400) % 3), 100)
    with pytest.warns(js.JaxstratWarning, match="far beyond"):
        found = js.evaluate(data, truth="y", systems="a", metrics="f1")
    assert list(found.note) == ["no row is labeled 'c'"]
    with pytest.warns(js.JaxstratWarning, match="no fair sample"):
        found = js.evaluate(data, truth="y", systems="a", by="late", strata="side")
    assert list(found.note) == ["", "no row is labeled"]


def test_one_is_yes_whichever_is_the_event():
    data = table()
    words = data.assign(y=np.where(data.y, "yes", "no"))
    found = js.evaluate(words, truth="y", systems="judge", event="no")
    assert found.estimate[0] == pytest.approx((data.y == data.judge).mean())


def test_precision_is_as_unsure_as_its_few_predicted_labels_leave_it():
    """A fifth of the pool is predicted 1, but only 4 of the 100 labeled rows are."""
    said = np.r_[np.ones(4), np.zeros(96), np.arange(2900) % 5 == 0]
    y = np.r_[1, 1, 1, 0, np.zeros(96), np.full(2900, np.nan)]
    options = {"truth": "y", "systems": "said", "metrics": "precision", "shift": False}
    with pytest.warns(js.JaxstratWarning, match="fair sample"):
        found = js.evaluate({"y": y, "said": said}, **options).iloc[0]
    low, high = proportion_confint(3, 4, method="wilson")
    assert found.estimate == pytest.approx(0.75, abs=0.1)
    assert found.upper - found.lower > 0.9 * (high - low)


@pytest.mark.parametrize(
    ("weighting", "design"),
    [
        ({"predictions": "judge"}, {"design_strata": "topic", "population_size": "size"}),
        ({}, {"design_strata": "topic", "population_size": "size"}),
        ({"strata": "judge"}, {"groups": "team", "population_size": 60}),
        ({"predictions": "judge"}, {"groups": "team", "population_size": 90}),
        ({"predictions": "judge"}, {"groups": ["team", "day"]}),
        ({}, {"base_weights": "w"}),
    ],
    ids=["strata", "no pool", "census", "groups", "two ways", "weights"],
)
def test_labels_taken_as_true_keep_the_survey_s_design(weighting, design):
    data = hidden(table(), 200).assign(team=np.arange(600) % 60, day=np.arange(600) // 20)
    data["size"] = np.where(data.topic == "x", 400, 4000)
    fits = js.fit_formula("y ~ 1", data, "mean", **weighting, **design).with_baselines("judge")
    found, whole = fits["judge taken as true"], js.fit_formula("judge ~ 1", data, "mean", **design)
    np.testing.assert_allclose([found.coef, found.se], [whole.coef, whole.se], atol=1e-9)


def test_precision_is_blank_if_no_row_of_the_pool_is_predicted_so():
    options = {"truth": "y", "systems": "a", "metrics": "precision", "shift": False}
    with pytest.warns(js.JaxstratWarning):
        found = js.evaluate(table(100), pool=table(900, 1).assign(a=lambda d: d.a / 3), **options)
    assert np.isnan(found.estimate[0]) and found.note[0] == "no row of the pool is predicted '1'"


def test_fits_stand_side_by_side_in_a_table_and_a_figure(tmp_path):
    data = hidden(table(), 200)
    fit = js.fit_formula("y ~ topic", data, predictions="judge")
    fits = fit.with_baselines()
    found = js.side_by_side(fits).set_index(["fit", "term"])
    for name, expected in [
        ("labels alone", js.fit_formula("y ~ topic", data.dropna())),
        ("judge taken as true", js.fit_formula("judge ~ topic", data)),
        ("corrected", fit),
    ]:
        np.testing.assert_allclose(found.loc[name][["lower", "upper"]], expected.fit.conf_int())
    ax = js.plot.intervals(fits, ax=Figure().subplots())
    drawn = [[bar[:, 0] for bar in lines.get_segments()] for lines in ax.collections]
    np.testing.assert_allclose(drawn, [each.conf_int() for each in fits.values()])
    with pytest.raises(js.InputError, match="no estimates"):
        js.plot.intervals(fit, terms=[])
    data.to_csv(tmp_path / "t.csv", index=False)
    command = ["fit", str(tmp_path / "t.csv"), "y ~ topic", "--predictions", "judge"]
    assert cli.main([*command, "--plot", str(tmp_path / "f.png")]) == 0
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")


def test_a_figure_names_its_slices_and_sets_differences_beside_their_metric():
    metrics = ["accuracy", "recall", "f1"]
    found = js.evaluate(table(), truth="y", systems=["a", "b"], metrics=metrics, by="topic")
    axes = js.plot.intervals(found)
    plt.close(axes[0].figure)
    assert {ax.get_ylabel() for ax in axes} == {"topic"}
    lines = {ax.get_xlabel(): ax.get_subplotspec().rowspan for ax in axes}
    assert all(lines[name] == lines[f"{name}, difference"] for name in metrics)

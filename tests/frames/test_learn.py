"""`learn=` gives the fit of js.learned on the columns, coded."""

import numpy as np
import pandas as pd
import pytest

import jaxstrat as js

n, N = 200, 2000
rng = np.random.default_rng(0)
x, score = rng.normal(size=(2, N))
kind = rng.choice(["a", "b", None], N)
angry = rng.random(N) < 0.4
y = x + score + 2 * (kind == "b") + 3 * angry + 0.3 * rng.normal(size=N)
DATA = pd.DataFrame(
    {
        "x": x,
        "score": np.where(rng.random(N) < 0.1, np.nan, score),
        "kind": kind,
        "review": [f"Order n{i} was {'Awful' if bad else 'fine'}." for i, bad in enumerate(angry)],
        "remark": np.where(np.arange(N) < n, "checked", None),
        "id": [f"row{i}" for i in range(N)],
        "y": np.where(np.arange(N) < n, y, np.nan),
    }
)
X = np.c_[np.ones(N), x]


def on_arrays(features):
    weighting = js.learned(None if features is None else features[:n], pool=features, pool_x=X)
    return js.fit(js.models.linear(), X[:n], y[:n], weighting)


def test_true_learns_from_the_formulas_own_columns():
    found = js.fit_formula("y ~ x", DATA, "linear", learn=True)
    np.testing.assert_allclose(found.conf_int(), on_arrays(None).conf_int())


@pytest.mark.long
def test_an_empty_number_is_the_median_with_a_mark():
    filled = DATA.score.fillna(DATA.score[:n].median())
    found = js.fit_formula("y ~ x", DATA, "linear", learn="score")
    np.testing.assert_allclose(found.coef, on_arrays(np.c_[filled, DATA.score.isna()]).coef)
    dated = DATA.assign(score=pd.Timestamp("2020") + pd.to_timedelta(DATA.score, "D"))
    by_date = js.fit_formula("y ~ x", dated, "linear", learn="score")
    np.testing.assert_allclose(by_date.coef, found.coef, rtol=1e-5)


@pytest.mark.long
def test_dates_as_text_and_true_for_1_are_the_same_features():
    days = pd.Timestamp("2020") + pd.to_timedelta((100 * DATA.score).round(), "D")
    typed, options = DATA.assign(day=days, angry=1 * angry), {"learn": ["day", "angry"]}
    text = DATA.assign(day=days.dt.strftime("%Y-%m-%d"), angry=angry)
    found = js.fit_formula("y ~ x", text[:n], "linear", pool=typed, **options)
    np.testing.assert_allclose(found.coef, js.fit_formula("y ~ x", typed, "linear", **options).coef)


@pytest.mark.long
def test_levels_and_words_are_learned_from_in_a_separate_pool_too():
    learn = ["score", "kind", "review"]
    found = js.fit_formula("y ~ x", DATA, "linear", learn=learn)
    # All but the noise of 0.3, and the tenth of the scores that is missing.
    assert found.report.explained == pytest.approx(1 - (0.09 + 0.1) / y.var(), abs=0.03)
    assert found.gain.min() > 4
    apart = js.fit_formula("y ~ x", DATA[:n], "linear", learn=learn, pool=DATA[::-1])
    np.testing.assert_allclose(apart.coef, found.coef)


def test_a_column_that_teaches_nothing_is_named():
    with pytest.warns(js.JaxstratWarning, match="Nothing can be learned from 'id'"):
        js.fit_formula("y ~ x", DATA, "linear", learn="id")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learn": "y"}, "is the outcome"),
        ({"learn": "remark"}, "empty in 0% of the labeled rows, but in 90% of the pool"),
        ({"learn": "scor"}, "Did you mean 'score'"),
        ({"learn": "score", "strata": "kind"}, "choose one"),
        ({"learn": DATA.score}, "names of columns"),
        ({"learn": True, "model": "mean", "formula": "y ~ 1"}, "must name useful columns"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(js.InputError, match=message):
        js.fit_formula(**{"formula": "y ~ x", "data": DATA, "model": "linear"} | options)

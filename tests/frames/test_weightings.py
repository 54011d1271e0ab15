"""Options that name columns give the array call's numbers."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from frames.reviews import (
    FORMULA,
    TERMS,
    array_fit,
    arrays,
    assert_same,
    changed,
    clean_fit,
    reviews,
)

import jaxstrat as js

LOGISTIC = js.models.logistic()


@pytest.fixture
def weighting_for(monkeypatch):
    """The weighting that `fit_formula` hands to the array call, without the cost of compiling."""
    call = "jaxstrat.frames._sampling.sampling.fit_for"
    monkeypatch.setattr(call, lambda row_name, model, x, y, weighting, **_: weighting)
    return lambda table, **options: js.fit_formula(FORMULA, table, **options).fit


def test_strata_equal_the_array_call_and_leave_the_table_alone():
    table = reviews()
    fit = js.fit_formula(FORMULA, table, strata="judge")
    assert_same(fit, clean_fit())
    assert list(fit.names) == TERMS
    pd.testing.assert_frame_equal(table, reviews())


def test_a_stratum_labeled_ten_times_as_often_does_not_bias_the_fit():
    everything = pd.concat([reviews(seed).dropna() for seed in range(10)], ignore_index=True)
    x, y, _ = arrays(everything)
    truth = sm.Logit(y, x).fit(disp=False).params
    rate = np.where(everything.judge == "fail", 0.3, 0.03)
    kept = np.random.default_rng(0).random(len(y)) < rate
    table = everything.assign(human=everything.human.where(kept))

    fit = js.fit_formula(FORMULA, table, strata="judge")

    inverse_rate = 1 / pd.Series(kept).groupby(table.judge).transform("mean")[kept]
    weighted = sm.GLM(y[kept], x[kept], sm.families.Binomial(), var_weights=inverse_rate).fit()
    np.testing.assert_allclose(fit.coef, weighted.params, rtol=1e-6)
    assert (abs(fit.coef - truth) < 3 * fit.se).all()
    unweighted = sm.Logit(y[kept], x[kept]).fit(disp=False)
    assert abs(unweighted.params[0] - truth[0]) > 3 * unweighted.bse[0]


def test_several_strata_columns_are_crossed():
    table = reviews()
    fit = js.fit_formula(FORMULA, table, strata=["judge", "topic"])
    assert_same(fit, array_fit(table, table.judge + table.topic))
    assert "judge=pass & topic=math" in fit.strata.labels


def test_a_marginal_in_any_form():
    table = reviews()
    x, y, labeled = arrays(table)
    weighting = js.post_stratify((table.judge == "pass")[labeled] * 1, marginal=[0.3, 0.7])
    expected = js.fit(LOGISTIC, x[labeled], y, weighting)
    for marginal in (
        {"pass": 70, "fail": 30},
        pd.Series({("fail",): 0.3, ("pass",): 0.7}),
        pd.DataFrame({"n": [7, 3], "judge": ["pass ", "fail"]}),
    ):
        fit = js.fit_formula(FORMULA, table, strata="judge", marginal=marginal)
        assert_same(fit, expected)
        assert "Not used: 400 unlabeled rows" in fit.summary()

    both = ["judge", "topic"]
    fit = js.fit_formula(FORMULA, table, strata=both, marginal=table[both].value_counts())
    np.testing.assert_allclose(fit.coef, array_fit(table, table.judge + table.topic).coef)


def test_a_separate_pool_is_matched_by_value_whatever_its_type():
    table = reviews().assign(judge=lambda t: 1.0 + (t.judge == "pass"))
    pool = table[["judge"]].astype(int).astype(str)[::-1]
    assert_same(js.fit_formula(FORMULA, table.dropna(), strata="judge", pool=pool), clean_fit())


def test_predictions_as_words_or_numbers():
    table = reviews()
    x, y, labeled = arrays(table)
    guess = (table.judge == "pass").to_numpy() * 1.0
    weighting = js.prediction_powered(guess[labeled], pool_x=x, pool_y_pred=guess)
    expected = js.fit(LOGISTIC, x[labeled], y, weighting)
    for column in guess, guess > 0, np.where(guess, "YES", "no"):
        assert_same(js.fit_formula(FORMULA, table.assign(g=column), predictions="g"), expected)
    named = table.assign(human=table.human.map({"yes": "pass", "no": "fail"}))
    fit = js.fit_formula(FORMULA, named.dropna(), predictions="judge", event="pass", pool=named)
    assert_same(fit, expected)


def test_calibration_reaches_the_means_and_shares():
    table = reviews()
    labeled = table.dropna()
    w = js.fit_formula(FORMULA, table, calibrate=["length", "judge"]).weights
    assert w @ labeled.length == pytest.approx(table.length.mean())
    assert w @ (labeled.judge == "pass") == pytest.approx((table.judge == "pass").mean())


def test_exact_means_are_matched_by_name(weighting_for):
    table = reviews().assign(z=np.linspace(0, 2, 600))
    expected = js.calibrate(table.dropna()[["length", "z"]], means=[9, 1])
    found = weighting_for(table, calibrate=["length", "z"], means={"z": 1, "length": 9})
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def test_groups_and_base_weights_stay_with_their_rows():
    rng = np.random.default_rng(0)
    table = reviews().assign(user=rng.choice([f"u{i}" for i in range(90)], 600))
    table["w"] = np.where(table.human.isna(), np.nan, rng.uniform(1, 3, 600))
    x, y, labeled = arrays(table)
    judge, user = table.judge.to_numpy(), table.user.to_numpy()
    weighting = js.post_stratify(judge[labeled], pool=judge, base_weights=table.w[labeled])
    expected = js.fit(LOGISTIC, x[labeled], y, weighting, groups=user[labeled], pool_groups=user)

    shuffled = table.sample(frac=1, random_state=0).set_axis(np.arange(600) // 2)
    options = {"strata": "judge", "groups": "user", "base_weights": "w"}
    assert_same(js.fit_formula(FORMULA, shuffled, **options), expected)
    assert_same(js.fit_formula(FORMULA, shuffled.dropna(), pool=table, **options), expected)


def test_base_weights_alone_are_importance_weights(weighting_for):
    table = reviews().assign(w=np.linspace(1, 5, 600))
    found = weighting_for(table, base_weights="w")
    jax.tree.map(np.testing.assert_array_equal, found, js.importance_weights(table.dropna().w))


def test_strata_in_two_letter_cases_are_pointed_out():
    table = changed(reviews(), 1, "judge", "Pass")
    with pytest.warns(js.JaxstratWarning, match="'Pass', 'pass' differ only in letter case"):
        fit = js.fit_formula(FORMULA, table, strata="judge")
    assert any("letter case" in note for note in fit.notes())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": "judge", "predictions": "judge"}, "choose one"),
        ({"strata": "judge", "calibrate": "length"}, "choose one"),
        ({"pool": reviews()}, "`pool` has no meaning without"),
        ({"predictions": "judge", "marginal": {"pass": 1}}, "`marginal` has no meaning"),
        ({"calibrate": "length", "min_count": 2}, "`min_count` has no meaning"),
        ({"strata": "judge", "pool": reviews(), "marginal": {"pass": 1}}, "Give one of them"),
        ({"strata": "judge", "marginal": {"pass": 1}}, "'fail' in row"),
        ({"strata": "judge", "marginal": reviews()}, "exactly one column"),
        ({"strata": "judge", "marginal": {"pass": 1, "fail": 1, "pass ": 2}}, "'pass'.* twice"),
        ({"strata": ["judge", "topic"], "marginal": {"pass": 1}}, "one value for each"),
        ({"calibrate": "judge", "means": {"judge": 0.5}}, "must be numeric"),
        ({"strata": reviews().judge}, "names of columns"),
        ({"groups": reviews().judge}, "names of columns"),
        ({"strata": "human"}, "'human' is the outcome"),
        ({"strata": "length"}, "'length' is continuous"),
        ({"strata": "jugde"}, "Did you mean 'judge'"),
        ({"base_weights": "length"}, "row 9 .* can't be negative"),
        ({"predictions": "topic"}, "none of 'no', 'yes'"),
        ({"predictions": "length"}, "holds 113.2 in row 0 of the table"),
        ({"covariance": None}, "jackknife"),
    ],
)
def test_options_without_a_meaning_are_refused(options, message):
    with pytest.raises(js.InputError, match=message):
        js.fit_formula(FORMULA, reviews(), **options)


@pytest.mark.parametrize("row", [3, 4], ids=["labeled", "unlabeled"])
@pytest.mark.parametrize("option", ["strata", "predictions", "calibrate", "groups"])
def test_a_missing_value_is_named_and_not_dropped(option, row):
    table = changed(reviews().assign(z=np.arange(600) % 2), row, "z", None)
    options = {option: "z"} | ({"strata": "judge"} if option == "groups" else {})
    with pytest.raises(js.InputError, match=f"row {row} of the table, column 'z' is empty"):
        js.fit_formula(FORMULA, table, **options)

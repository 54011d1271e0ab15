"""A mean of labels that are 0 or 1 gets an interval like Wilson's."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binom
from statsmodels.stats.proportion import proportion_confint

import jaxstrat as js
from jaxstrat._base.errors import unwarned

MEAN = js.models.mean()


@pytest.mark.parametrize("n", [17, 40])
def test_by_exact_sums_it_is_as_narrow_as_wilsons_and_covers_better(n):
    events = np.arange(n + 1)
    fits = [js.fit(MEAN, None, np.arange(n) < k) for k in events]
    lower, upper = np.array([fit.conf_int()[0] for fit in fits]).T
    assert (lower[0], upper[-1]) == (0, 1)
    assert (lower[1:] > 0).all()
    assert fits[1].p_values < 1e-9
    assert (upper <= 1).all()
    assert_allclose(lower, 1 - upper[::-1], atol=1e-12)

    rates = np.linspace(0.001, 0.999, 999)[:, None]
    chance, wilson = binom.pmf(events, n, rates), proportion_confint(events, n, method="wilson")
    coverage = (chance * ((lower <= rates) & (rates <= upper))).sum(1)
    assert coverage.mean() > 0.95
    assert coverage.min() > 0.9  # Wilson's falls to 0.85
    assert (chance @ (upper - lower)).mean() < 1.01 * (chance @ (wilson[1] - wilson[0])).mean()


def test_it_is_kept_by_tests_functions_and_the_stored_form():
    fit = js.fit(js.models.linear(), np.eye(2).repeat(17, 0), np.arange(34) < 20)
    ends = fit.conf_int()
    assert_allclose(ends[0], js.fit(MEAN, None, np.ones(17)).conf_int()[0])
    assert_allclose(fit.estimate(lambda rates: 100 * rates).conf_int(), 100 * ends)
    assert_allclose(fit.estimate(lambda rates: rates**2).conf_int(), ends**2, atol=1e-9)
    assert_allclose(fit.estimate(lambda rates: rates - ends[:, 0]).p_values, 0.05, rtol=1e-6)
    assert_allclose(js.Fit.from_dict(json.loads(json.dumps(fit.to_dict()))).conf_int(), ends)


def test_other_labels_and_other_columns_make_no_rate():
    with pytest.raises(js.FitError, match="Every score is zero"):
        js.fit(MEAN, None, np.full(17, 2.0))
    x = np.column_stack([np.ones(40), np.arange(40) < 20])
    assert js.fit(js.models.linear(), x, np.arange(40) % 4 == 3).conf_int()[1, 0] < 0


def test_groups_that_all_agree_count_once_each():
    fit = js.fit(MEAN, None, np.zeros(300), groups=np.arange(300) % 30)
    assert fit.conf_int()[0, 1] > proportion_confint(0, 30, method="jeffreys")[1]


def slices():
    """Every label of the first is 1, though its judge is often wrong. The last has no 2."""
    rng, kind = np.random.default_rng(0), np.arange(3000) % 3
    y = np.choose(kind, [1, rng.integers(3, size=3000), rng.integers(2, size=3000)])
    judge = np.where(rng.random(3000) < 0.15, rng.integers(3, size=3000), y)
    return pd.DataFrame(
        {"kind": kind, "judge": judge, "y": np.where(np.arange(3000) < 150, y, None)}
    )


@pytest.mark.parametrize("weighting", ["predictions", "learn", "strata"])
def test_a_slice_whose_labels_agree_leaves_the_others_their_gain(weighting):
    table = slices()
    table = table.assign(y=table.y.map({0: 0, 1: 1, 2: 0}), judge=1 * (table.judge == 1))
    means = js.fit_formula("y ~ 1", table, "mean", **{weighting: "judge"}).means("kind")
    assert_allclose([means.estimate[0], means.upper[0]], 1)
    assert_allclose(means.lower[0], proportion_confint(50, 50, method="wilson")[0], atol=0.02)
    assert weighting == "strata" or (means.gain[1:] > 1.3).all()


def test_an_empty_class_has_a_share_of_0():
    means = js.fit_formula("y ~ 1", slices(), "softmax").means("kind")
    expected = pd.crosstab(slices().kind, slices().y, normalize="index").to_numpy().ravel()
    assert_allclose(means.estimate, expected, atol=1e-12)
    assert_allclose(means.upper[expected == 0], proportion_confint(0, 50, 0.05, "wilson")[1], 0.12)


def test_a_census_leaves_no_doubt_of_a_rate():
    for events in 17, 5:
        fit = js.fit(MEAN, None, np.arange(17) < events, population_size=17)
        assert_allclose(fit.conf_int(), events / 17, atol=1e-9)


def test_a_finite_population_may_hide_one_event():
    """80 of 100 rows miss a single event in a fifth of the samples, and three in 0.7%."""
    assert 0.01 < js.fit(MEAN, None, np.zeros(80), population_size=100).conf_int()[0, 1] < 0.03


@pytest.mark.parametrize("weighting", ["predictions", "learn"])
def test_a_slice_of_five_labels_in_three_classes_is_never_lost(weighting):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        kind = np.where(np.arange(2000) % 40, np.arange(2000) % 2, 2)
        y = rng.choice(["a", "b", "c"], 2000, p=[0.6, 0.35, 0.05])
        judge = np.where(rng.random(2000) < 0.85, y, rng.choice(["a", "b", "c"], 2000))
        table = pd.DataFrame({"kind": kind, "judge": judge, "y": pd.Series(y)[:200]}, range(2000))
        with unwarned():
            fit = js.fit_formula("y ~ 1", table, "softmax", **{weighting: "judge"})
            means, totals = fit.means("kind"), fit.totals("kind")
        assert means.std_error.max() < 0.5
        assert_allclose(means.groupby("kind").estimate.sum(), 1)
        assert np.isfinite(totals[["lower", "upper"]]).all(axis=None)

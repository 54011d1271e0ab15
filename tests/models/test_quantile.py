import numpy as np
import pytest
from models.r_cases import R, X, data
from numpy.testing import assert_allclose
from scipy import stats

import jaxstrat as js


@pytest.mark.parametrize("theirs", R["quantiles"], ids=lambda case: str(case["tau"]))
def test_it_is_near_the_exact_regression_and_its_bootstrap(theirs):
    fit = js.fit(js.models.quantile(theirs["tau"]), X, data.skewed)
    assert_allclose((fit.coef - theirs["coef"]) / theirs["se"], 0, atol=1 / 3)
    assert_allclose(fit.se, theirs["se"], rtol=0.3)


def test_the_bandwidth_follows_the_labels_units():
    plain, moved = (
        js.fit(js.models.quantile(0.75), X, y) for y in (data.skewed, 1e6 + data.skewed / 100)
    )
    # The bandwidth settles to within 5%, from wherever it starts.
    assert_allclose((100 * (moved.coef - [1e6, 0, 0]) - plain.coef) / plain.se, 0, atol=0.02)
    assert_allclose(100 * moved.se, plain.se, rtol=0.05)


def test_the_size_of_the_largest_label_makes_no_difference():
    huge = np.where(data.skewed == data.skewed.max(), 1e13, data.skewed)
    plain, moved = (js.fit(js.models.quantile(0.75), X, y) for y in (data.skewed, huge))
    assert_allclose((moved.coef - plain.coef) / plain.se, 0, atol=0.02)


def test_tied_labels_are_flagged():
    with pytest.warns(js.JaxstratWarning) as warnings:
        fit = js.fit(js.models.quantile(0.3), X, 5.0 + data.binary)
    assert fit.flags & js.Flag.TIED_LABELS and any("tied" in str(w.message) for w in warnings)
    assert_allclose(fit.coef, [5, 0, 0], atol=1e-4)


@pytest.mark.long
def test_intervals_cover_a_skewed_quantile_with_100_labels(optimized):
    tau = np.repeat([0.25, 0.5, 0.9], 400)
    y = np.random.default_rng(0).lognormal(size=(1200, 100))
    fits = js.replicate(lambda tau, y: js.fit(js.models.quantile(tau), None, y), tau, y)
    truth, (low, high) = stats.lognorm(1).ppf(tau), fits.conf_int()[:, 0].T
    covered = ((low <= truth) & (truth <= high)).reshape(3, -1).mean(1)
    assert_allclose(covered, 0.955, atol=3 * np.sqrt(0.05 * 0.95 / 400))


@pytest.mark.parametrize("tau", [0, 1, 50, np.nan, "median", [0.1, 0.9], None])
def test_tau_is_a_share(tau):
    with pytest.raises(js.InputError, match="`tau` must be one number"):
        js.models.quantile(tau)


@pytest.mark.parametrize("seed", [11, 21])
def test_a_quantile_between_two_distant_labels(seed):
    """With 400 labels, the check loss is flat from the fifth largest to the fourth."""
    y = np.random.default_rng(seed).lognormal(size=400)
    fit = js.fit(js.models.quantile(0.99), None, y)
    assert np.sort(y)[-6] < fit.coef[0] < np.sort(y)[-3] and not fit.flags


@pytest.mark.parametrize("gap", [100, 1e6])
@pytest.mark.parametrize("below", [40, 47, 51])
def test_an_interval_reaches_across_a_gap_to_the_order_statistics(gap, below):
    y = np.sort(np.random.default_rng(0).normal(size=100) + gap * (np.arange(100) >= below))
    ends = js.fit(js.models.quantile(0.45), None, y).conf_int()[0]
    assert_allclose(np.searchsorted(y, ends), stats.binom(100, 0.45).interval(0.95), atol=2)


def test_a_census_gives_the_exact_quantile():
    y = np.random.default_rng(0).lognormal(size=399)
    for tau in 0.5, 0.9:
        fit = js.fit(js.models.quantile(tau), None, y, population_size=399)
        assert_allclose(fit.conf_int(), np.quantile(y, tau, method="inverted_cdf"), rtol=1e-6)
    fit = js.fit(js.models.quantile(0.5), None, y[1:], population_size=398)
    assert np.count_nonzero(y[1:] < fit.coef) == 199


@pytest.mark.parametrize("theirs", R["quantiles"], ids=lambda case: str(case["tau"]))
def test_a_census_gives_the_exact_regression(theirs):
    fit = js.fit(js.models.quantile(theirs["tau"]), X, data.skewed, population_size=len(X))
    # Several lines may share the least loss.
    residuals = data.skewed - np.array([fit.coef, theirs["coef"]]) @ X.T
    ours, least = (residuals * (theirs["tau"] - (residuals < 0))).sum(1)
    assert_allclose(ours, least, rtol=1e-8)

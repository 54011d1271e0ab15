"""Prediction-powered weighting against its formulas in NumPy, to rounding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import BUILT_IN
from prediction_oracle import prediction_powered_fit

import jaxstrat as js


def biased_guess(outcome, x, y, rng):
    if outcome == "binary":
        return np.where(rng.random(len(y)) < 0.1 + 0.1 * (x[:, 2] > 0), 1 - y, y)
    return 1 + 0.7 * y + 0.5 * x[:, 2] + 0.5 * rng.normal(size=len(y))


def assert_equals_the_oracle(survey, outcome, pool, based, **options):
    """The first 120 rows are labeled, and the rows numbered in `pool` are the pool."""
    labels, n = getattr(survey, outcome), 120
    guess = biased_guess(outcome, survey.x, labels, np.random.default_rng(0))
    x, y, pool_x, pool_guess = survey.x[:n], labels[:n], survey.x[pool], guess[pool]
    base = survey.base_weight[:n] if based else np.ones(n)

    weighting = js.prediction_powered(
        guess[:n], pool_x=pool_x, pool_y_pred=pool_guess, base_weights=base if based else None
    )
    fit = js.fit(BUILT_IN[outcome](), x, y, weighting, **options)
    expected = prediction_powered_fit(outcome, x, y, guess[:n], pool_x, pool_guess, base, **options)
    for name in ("weights", "coef", "J", "H", "I", "cov"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-8, err_msg=name)


@pytest.mark.parametrize("outcome", ["binary", pytest.param("real", marks=pytest.mark.long)])
@pytest.mark.parametrize(("covariance", "based"), [("plugin", False), ("jackknife", True)])
@pytest.mark.parametrize("penalty", [0.0, pytest.param(0.05, marks=pytest.mark.long)])
def test_every_matrix_equals_its_formula(survey, outcome, covariance, based, penalty):
    pool = np.arange(600) % 300
    assert_equals_the_oracle(survey, outcome, pool, based, covariance=covariance, penalty=penalty)


def test_with_a_pool_so_small_that_c_squared_is_held_at_w_over_N(survey):
    with pytest.warns(js.JaxstratWarning, match="smaller than the labeled set"):
        assert_equals_the_oracle(survey, "binary", np.arange(100), False, covariance="jackknife")


@pytest.mark.parametrize("first_wild", [7, 400])
def test_wild_predictions_neither_move_the_estimate_nor_feign_a_gain(first_wild):
    """Whether or not one of them is among the labeled rows."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=2000)
    guess = y + 0.4 * rng.normal(size=2000)

    def fit(value):
        spoilt = np.where(np.isin(np.arange(2000), [first_wild, 900, 1300, 1700]), value, guess)
        weighting = js.prediction_powered(spoilt[:300], pool_x=None, pool_y_pred=spoilt)
        return js.fit(js.models.mean(), None, y[:300], weighting)

    wrong = fit(y[:300].max())
    with pytest.warns(js.JaxstratWarning, match="far beyond"):
        wild = fit(100.0)
    np.testing.assert_allclose(wild.conf_int(), wrong.conf_int())


def test_calibration_counts_wild_features_in_the_pool_as_noise_and_possible_bias():
    rng = np.random.default_rng(0)
    y = rng.normal(size=2000)
    z = y + 0.4 * rng.normal(size=2000) + 100 * (np.arange(2000) >= 1996)
    weighting = js.calibrate(z[:300], pool=z)
    with pytest.warns(js.JaxstratWarning, match="far beyond"):
        plugin = js.fit(js.models.mean(), None, y[:300], weighting, covariance="plugin")
        default = js.fit(js.models.mean(), None, y[:300], weighting)
    w = plugin.weights
    slope, intercept = np.polyfit(z[:300], y[:300], 1, w=np.sqrt(w))
    labels = w**2 @ (y[:300] - intercept - slope * z[:300]) ** 2
    assert plugin.cov[0, 0] == pytest.approx(labels + slope**2 * z.var() / 2000)
    assert default.conf_int()[0, 0] < y.mean() < default.coef[0] - 0.1

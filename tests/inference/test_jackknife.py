"""The default standard errors against refitting with each row, or each group, left out."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import curved_sample, glm, jackknife_se, raked_weights, stratum_weights
from prediction_oracle import prediction_powered_fit

import jaxstrat as js

N, SETS, Q = 300, 15, np.full(5, 0.2)


def without_pool_and_floor(fit, pool_size, fitted):
    extra = (fit.I - fit.H) / pool_size + fitted * 2 * fit.I / N**2
    inverse = np.linalg.inv(fit.J)
    return np.sqrt(np.diag(fit.cov - inverse @ extra @ inverse))


def design(kind, rng, x, strata):
    """A weighting, and the same weights in NumPy as a function of which rows are kept."""
    base, phi, means = rng.uniform(1, 4, N), np.c_[x[:, 1:], x[:, 1] ** 2], np.array([0, 0, 1])
    return {
        "none": (None, lambda kept: kept),
        "importance": (js.importance_weights(base), lambda kept: kept * base),
        "strata": (
            js.post_stratify(strata, marginal=Q, base_weights=base),
            lambda kept: stratum_weights(strata, Q, kept * base),
        ),
        "raking": (
            js.calibrate(phi, means=means, base_weights=base),
            lambda kept: raked_weights(phi, means, kept * base),
        ),
    }[kind]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["none", "importance", "strata", "raking"])
@pytest.mark.parametrize("grouped", [False, True])
def test_median_is_within_five_percent(kind, grouped):
    rng, ratios = np.random.default_rng(0), []
    units = np.arange(N) // (15 if grouped else 1)
    for _ in range(SETS):
        x, y, strata = curved_sample(rng, N)
        weighting, weights = design(kind, rng, x, strata)
        fit = js.fit(js.models.logistic(), x, y, weighting, groups=units if grouped else None)
        refit = partial(glm, x, y, start=glm(x, y, weights(np.ones(N))))
        brute = jackknife_se(lambda kept: refit(weights(kept)), units)  # noqa: B023
        ratios.append(without_pool_and_floor(fit, np.inf, kind in ("strata", "raking")) / brute)
    assert_allclose(np.median(ratios, axis=0), 1, atol=0.05)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.long
def test_prediction_powered_is_within_five_percent(grouped):
    rng, ratios = np.random.default_rng(0), []
    units, model = np.arange(N) // (15 if grouped else 1), js.models.logistic()
    for _ in range(SETS):
        x, y, _ = curved_sample(rng, 1000)
        guess = np.abs(y - (rng.random(1000) < 0.1))
        given = x[:N], y[:N], js.prediction_powered(guess[:N], pool_x=x, pool_y_pred=guess)
        fit = js.fit(model, *given, groups=units if grouped else None, pool_groups=False)
        refit = partial(prediction_powered_fit, "binary", x[:N], y[:N], guess[:N], x, guess)
        brute = jackknife_se(lambda kept: refit(kept).coef, units)  # noqa: B023
        ratios.append(without_pool_and_floor(fit, 1000, True) / brute)
    assert_allclose(np.median(ratios, axis=0), 1, atol=0.05)


def test_leaving_out_a_group_is_exact_for_least_squares(survey):
    """One Newton step solves a quadratic loss, even with groups that lie within strata."""
    groups = survey.stratum * 10 + survey.group % 4
    x, y = np.c_[survey.x[:, :2], survey.stratum == 0], survey.real
    weighting = js.post_stratify(survey.stratum, marginal=survey.marginal)
    fit = js.fit(js.models.linear(), x, y, weighting, groups=groups)

    def refit(kept):
        return glm(x, y, stratum_weights(survey.stratum, survey.marginal, kept), "real")

    d = np.array([refit(1.0 * (groups != g)) for g in np.unique(groups)]) - fit.coef
    # A stratum's mean score moves to the rows that stay, and their own mean is then zero.
    assert_allclose(without_pool_and_floor(fit, np.inf, True), np.sqrt(19 / 20 * (d**2).sum(0)))
    assert fit.dof == 19
    half = np.diff(fit.conf_int(symmetric=True))[:, 0] / 2
    assert_allclose(half, 2.093024054 * fit.se)


def test_raking_errors_match_the_derivative_in_each_rows_weight(survey):
    x, y, means = survey.x, survey.binary, np.array([0.2, 1.1, 0])
    phi = np.column_stack([survey.x1, survey.x1**2, survey.x2])
    weighting = js.calibrate(phi, means=means)
    fit = js.fit(js.models.logistic(), x, y, weighting, covariance="plugin", influence=True)

    def refit(base):
        return glm(x, y, raked_weights(phi, means, base))

    d = np.array([refit(1 + step) - refit(1 - step) for step in 1e-5 * np.eye(N)]) / 2e-5
    assert_allclose(fit.influence, d, atol=1e-8)
    assert_allclose(fit.cov, d.T @ d, rtol=1e-6)

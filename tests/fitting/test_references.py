"""Against R's survey package, statsmodels and closed forms."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import BUILT_IN, USER_WRITTEN, stratum_weights
from scipy.special import expit

import jaxstrat as js

OUTCOMES = ["binary", "real", "count"]


def agrees_with_r(fit, expected, units):
    assert_allclose(fit.coef, expected["coef"], rtol=0, atol=1e-7)
    assert_allclose(fit.se * np.sqrt(units / (units - 1)), expected["se"], rtol=1e-5)


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("written", [False, True])
def test_post_stratified(optimized, survey, outcome, written):
    model = js.Model(USER_WRITTEN[outcome], np.zeros(3)) if written else BUILT_IN[outcome]()
    weighting = js.post_stratify(survey.stratum, marginal=survey.marginal)
    fit = js.fit(model, survey.x, getattr(survey, outcome), weighting, covariance="plugin")
    agrees_with_r(fit, survey.r["post_stratified"][outcome], 300)


@pytest.mark.long
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_base_weights_groups_and_raking(survey, outcome):
    def fit(weighting, **options):
        y = getattr(survey, outcome)
        return js.fit(BUILT_IN[outcome](), survey.x, y, weighting, **options)

    strata, q = survey.stratum, survey.marginal
    based = js.post_stratify(strata, marginal=q, base_weights=survey.base_weight)
    expected = survey.r["post_stratified_base_weight"][outcome]
    agrees_with_r(fit(based, covariance="plugin"), expected, 300)

    grouped = fit(js.post_stratify(strata, marginal=q), groups=survey.group, covariance="plugin")
    agrees_with_r(grouped, survey.r["post_stratified_group"][outcome], 60)

    phi = np.column_stack([survey.x1, survey.x1**2, survey.x2])
    raked = fit(js.calibrate(phi, means=[0.2, 1.1, 0]), covariance=None)
    assert_allclose(raked.coef, survey.r["raked"][outcome]["coef"], rtol=0, atol=1e-7)


@pytest.mark.parametrize(("covariance", "kind"), [("plugin", "HC0"), ("jackknife", "HC3")])
def test_without_a_weighting_it_is_hc0_or_hc3(survey, covariance, kind):
    expected = sm.OLS(survey.real, survey.x).fit(cov_type=kind)
    fit = js.fit(js.models.linear(), survey.x, survey.real, covariance=covariance)
    assert_allclose(fit.cov, expected.cov_params(), rtol=1e-10)
    assert_allclose(fit.conf_int(0.9, symmetric=True), expected.conf_int(0.1), rtol=1e-10)
    assert np.array_equal(fit.H, fit.I)
    assert np.array_equal(fit.gain, np.ones(3))


@pytest.mark.parametrize("written", [False, True])
def test_every_matrix_equals_its_formula(survey, written):
    """With a pool, a penalty and a stratum of one label, so that every term is there."""
    x, y, n, penalty = survey.x, survey.binary, 300, np.array([0.0, 0.02, 0.01])
    strata = np.r_[5, survey.stratum[1:]]
    pool = np.repeat(np.arange(6), [100, 200, 250, 250, 195, 5])
    model = js.Model(USER_WRITTEN["binary"], np.zeros(3)) if written else js.models.logistic()
    weighting = js.post_stratify(strata, pool=pool, min_count=0)
    fit = js.fit(model, x, y, weighting, penalty=penalty, influence=True)

    w = stratum_weights(strata, np.bincount(pool) / 1000, np.ones(n))
    mu = expit(x @ fit.coef)
    g = (mu - y)[:, None] * x
    assert_allclose(w @ g + penalty * fit.coef, 0, atol=1e-10)
    assert_allclose(js.scores(model, fit.params, x, y), g, atol=1e-14)
    J = (x.T * w * mu * (1 - mu)) @ x + np.diag(penalty)
    centred = g - w @ g
    e = g - np.array([g[strata == s].mean(axis=0) for s in range(6)])[strata]
    H, I, inverse = (e.T * w) @ e, (centred.T * w) @ centred, np.linalg.inv(J)
    h, a = w * mu * (1 - mu) * np.sum(x @ inverse * x, axis=1), 1 / np.bincount(strata)[strata]
    e[0], a[0] = centred[0], 0
    d = -(e * (w / (1 - a) / (1 - h))[:, None]) @ inverse
    cov = d.T @ d + inverse @ ((I - H) / 1000 + 2 * I / n**2) @ inverse
    alone = (w / n / (1 - h / (n * w)) ** 2) @ (centred @ inverse) ** 2

    for found, expected in [(fit.weights, w), (fit.J, J), (fit.H, H), (fit.I, I), (fit.cov, cov)]:
        assert_allclose(found, expected, rtol=1e-9)
    assert_allclose(fit.influence, d, atol=1e-12)
    assert_allclose(fit.gain, alone / np.diag(cov), rtol=1e-9)
    assert_allclose(fit.support, (d**2).sum(0) ** 2 / (d**4).sum(0), rtol=1e-9)
    assert_allclose(fit.excess_risk, np.trace(J @ cov) / 2, rtol=1e-9)
    assert_allclose(fit.loss, -w @ np.log(np.where(y == 1, mu, 1 - mu)), rtol=1e-12)


def test_fit_at_the_optimum_is_the_fit(survey):
    given = survey.x, survey.binary, js.post_stratify(survey.stratum, marginal=survey.marginal)
    coef = survey.r["post_stratified"]["binary"]["coef"]
    fit = js.fit_at(js.models.logistic(), coef, *given, covariance="plugin")
    agrees_with_r(fit, survey.r["post_stratified"]["binary"], 300)


def test_pytrees_as_parameters_and_data(survey):
    def log_prob(params, x, y):
        z = params["bias"] + params["slopes"] @ np.eye(2) @ x["features"]
        return USER_WRITTEN["binary"](z[None], np.ones(1), y[0])

    model = js.Model(log_prob, init_fn=lambda x, y: {"bias": 0, "slopes": x["features"][0] * 0})
    weighting = js.post_stratify(survey.stratum, marginal=survey.marginal)
    x, y = {"features": survey.x[:, 1:]}, (survey.binary > 0,)
    fit = js.fit(model, x, y, weighting, covariance="plugin")
    agrees_with_r(fit, survey.r["post_stratified"]["binary"], 300)
    assert fit.names == ("bias", "slopes[0]", "slopes[1]")
    assert np.array_equal(fit.params["slopes"], fit.coef[1:])


def test_delta_method_and_wald_test(survey):
    expected = sm.OLS(survey.real, survey.x).fit(cov_type="HC3")
    fit = js.fit(js.models.linear(), survey.x, survey.real)
    ratio, (_, a, b) = fit.estimate(lambda theta: theta[1] / theta[2]), expected.params
    gradient = np.array([0, 1 / b, -a / b**2])
    assert_allclose(ratio.value, a / b)
    assert_allclose(ratio.se**2, gradient @ expected.cov_params() @ gradient)
    test = fit.wald_test(lambda theta: theta[::2])
    theirs = expected.wald_test(np.eye(3)[::2], use_f=False, scalar=True)
    assert_allclose(test.statistic, theirs.statistic)
    assert test.p_value > theirs.pvalue
    plugin = js.fit(js.models.linear(), survey.x, survey.real, covariance="plugin")
    textbook = sm.OLS(survey.real, survey.x).fit(cov_type="HC0")
    theirs = textbook.wald_test(np.eye(3)[::2], use_f=False, scalar=True)
    assert_allclose(plugin.wald_test(lambda theta: theta[::2]).p_value, theirs.pvalue)


@pytest.mark.usefixtures("optimized")
def test_many_blocks_and_a_warm_start_change_nothing():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200_001, 9))
    y = 1.0 * (rng.logistic(size=len(x)) < x @ np.linspace(-1, 1, 9))
    fit = js.fit(js.models.logistic(), x, y, covariance="plugin")
    expected = sm.Logit(y, x).fit(disp=0, cov_type="HC0")
    assert_allclose(fit.coef, expected.params, rtol=0, atol=1e-9)
    assert_allclose(fit.se, expected.bse, rtol=1e-8)

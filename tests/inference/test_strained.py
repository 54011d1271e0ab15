"""Intervals where the usual ones fail: many parameters, weak instruments, and bent valleys."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.stats import norm

import jaxstrat as js

LOGISTIC = js.models.logistic()
INSTRUMENTED = js.Equations(lambda slope, x, y: (y - slope * x[0]) * x[1], 0.0)


@pytest.mark.parametrize("grouped", [False, True])
def test_the_bias_is_that_of_the_logarithm_of_a_mean(grouped):
    """It is −Var(ȳ)/2ȳ². Two equal rows in a group are worth one."""
    y = np.random.default_rng(0).poisson(3, size=(12, 40))
    x, groups = np.eye(12).repeat(80 if grouped else 40, 0), np.arange(960) // 2
    options = {"groups": groups} if grouped else {}
    fit = js.fit(js.models.poisson(), x, y.repeat(1 + grouped), **options)
    assert_allclose(fit.bias, -y.var(1) / 40 / y.mean(1) ** 2 / 2, rtol=0.01)


def many_features(rng, n, p):
    x = rng.normal(size=(n, p))
    return x, rng.logistic(size=n) < 2 * x[:, -1]


def test_logistic_regression_with_ten_labels_a_parameter():
    rng = np.random.default_rng(0)
    fits = [js.fit(LOGISTIC, *many_features(rng, 800, 80)) for _ in range(25)]
    error, bias = np.array([(fit.coef[-1] - 2, fit.bias[-1]) for fit in fits]).T
    assert abs((error - bias).mean()) < 3 * error.std() / 5 < error.mean()

    def covered(**options):
        return sum(np.prod(fit.conf_int(**options)[-1] - 2) < 0 for fit in fits)

    assert covered() >= 22 > covered(symmetric=True)
    fit = fits[0]
    assert_allclose(fit.estimate(lambda t: -t[-1]).conf_int(), -fit.conf_int()[-1, ::-1])
    assert "biased" in fit.summary()


def test_few_parameters_get_no_allowance():
    assert not js.fit(LOGISTIC, *many_features(np.random.default_rng(0), 1000, 5)).bias.any()


@pytest.mark.long
def test_a_traced_fit_has_the_same_bias(x64):
    x, y = many_features(np.random.default_rng(0), 200, 20)
    traced = jax.jit(lambda x, y: js.fit(LOGISTIC, x, y).bias)(x, y)
    assert_allclose(traced, js.fit(LOGISTIC, x, y).bias, atol=1e-9)
    assert traced[-1] > 0.1


def instrumented(strength):
    z, u, v = np.random.default_rng(0).normal(size=(3, 400))
    return (x := strength * z + u), z, x + 0.9 * u + 0.4 * v


def test_a_weak_instrument_gets_anderson_and_rubins_far_end():
    x, z, y = instrumented(0.2)
    fit = js.fit(INSTRUMENTED, (x, z), y)

    def excess(slope):
        moments = z * (y - slope * x)
        return abs(moments.mean()) / moments.std() * 20 - norm.ppf(0.975)

    far = brentq(excess, -100, fit.coef[0])
    assert_allclose(fit.conf_int()[0, 0], far, rtol=1e-6)
    assert far < fit.conf_int(symmetric=True)[0, 0] - fit.se[0] / 2


@pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
def test_an_unrelated_instrument_gets_no_ends():
    x, z, y = instrumented(0.0)
    fit = js.fit(INSTRUMENTED, (x, z), y)
    for found in fit, fit.estimate(lambda slope: 2 * slope), fit.estimate(jnp.sinh):
        assert (found.conf_int() == [-np.inf, np.inf]).all()


def test_firths_half_label_is_half_a_group():
    """No event in 8 groups of 10 equal rows says no more than none in 8 rows."""
    x, y = np.column_stack([np.ones(24), np.arange(24) < 8]), np.arange(24) >= 18
    rows = js.fit(LOGISTIC, x, y, penalty="firth")
    groups = np.arange(240) // 10
    grouped = js.fit(LOGISTIC, x[groups], y[groups], penalty="firth", groups=groups)
    assert abs(grouped.conf_int()[1, 1] - rows.conf_int()[1, 1]) < 0.7


@pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
def test_a_networks_predictions_keep_their_tangents_and_a_function_of_one_weight_its_curve():
    def net(p, x):
        return jnp.tanh(x @ p["W"] + p["b"]) @ p["v"]

    rng = np.random.default_rng(0)
    start = {"W": rng.normal(size=(2, 12)) / 2, "b": rng.normal(size=12), "v": rng.normal(size=12)}
    x = rng.uniform(-2, 2, (300, 2))
    y = np.sin(2 * x[:, 0]) + x.prod(1) / 2 + 0.3 * rng.normal(size=300)
    fit = js.fit(js.Model(lambda p, x, y: -((y - net(p, x)) ** 2) / 2, start), x, y, penalty=1e-3)
    found = fit.estimate(lambda p: net(p, x[:6] / 2))
    sides = abs(found.conf_int() - found.value[:, None]) / found.se[:, None]
    assert 1.9 < sides.min() <= sides.max() < 4
    assert_allclose(
        fit.estimate(lambda p: jnp.exp(p["v"][-1])).conf_int(), np.exp(fit.conf_int()[-1])
    )

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import glm
from scipy.optimize import minimize

import jaxstrat as js


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_counts_of_any_size(survey, scale):
    """From 0, a full step overflows for large counts, and small ones look like separation."""
    fit = js.fit(js.models.poisson(), survey.x, survey.count * scale)
    expected = glm(survey.x, survey.count, np.ones(300), "count")
    assert_allclose(fit.coef - [np.log(scale), 0, 0], expected, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_a_start_where_the_hessian_is_not_definite(survey, scale):
    def normal(theta, _, y):
        return -theta[1] - 0.5 * ((y - theta[0]) * jnp.exp(-theta[1])) ** 2

    y = (survey.real + 10) * scale
    fit = js.fit(js.Model(normal, np.zeros(2)), None, y)
    assert_allclose([fit.coef[0], np.exp(fit.coef[1])], [y.mean(), y.std()], rtol=1e-8)


def huber(theta, x, y):
    r = jnp.abs(y - theta @ x)
    return -jnp.where(r < 1, (y - theta @ x) ** 2 / 2, r - 0.5)


def test_a_start_where_the_hessian_is_zero(survey):
    def loss(theta):
        r = np.abs(survey.real - survey.x @ theta)
        return np.where(r < 1, r**2 / 2, r - 0.5).mean()

    fit = js.fit(js.Model(huber, np.zeros(3)), survey.x, survey.real + 1e4)
    expected = minimize(loss, np.zeros(3), method="Nelder-Mead", options={"xatol": 1e-9}).x
    assert_allclose(fit.coef - [1e4, 0, 0], expected, atol=1e-6)


def test_a_step_never_leaves_the_domain(survey):
    """The gradient of log(rate) is finite at a negative rate, where the loss is not."""
    model = js.Model(lambda rate, _, y: jnp.log(rate) - rate * y, 50.0)
    assert_allclose(js.fit(model, None, survey.base_weight).coef, 1 / survey.base_weight.mean())


def test_nearly_separated_data_still_fit(survey):
    y = 1.0 * (survey.x1 > 0)
    nearest = np.argsort(np.abs(survey.x1))[:6]
    y[nearest] = 1 - y[nearest]
    fit = js.fit(js.models.logistic(), survey.x, y)
    assert fit.coef[1] > 20
    assert_allclose(fit.coef, glm(survey.x, y, np.ones(300)), rtol=1e-7)


def test_a_tiny_penalty_mends_separation(survey):
    x, y = survey.x, 1.0 * (survey.x1 > 0)
    fit = js.fit(js.models.logistic(), x, y, penalty=1e-6, covariance=None)
    gradient = (1 / (1 + np.exp(-x @ fit.coef)) - y) @ x / 300
    assert_allclose(gradient, -1e-6 * fit.coef, rtol=1e-6)

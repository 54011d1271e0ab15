"""Functions with a `custom_vjp`, which JAX can't differentiate in forward mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js
from jaxstrat._jax.forward_mode import with_forward_mode


@jax.custom_vjp
def exp(z):
    return jnp.exp(z)


# What the backward pass needs comes from the function itself, so a Hessian meets it a second time.
exp.defvjp(lambda z: (exp(z), exp(z)), lambda value, cotangent: (cotangent * value,))


@pytest.mark.parametrize("predictor", [jnp.dot, lambda theta, x: (theta * x).sum()])
def test_the_fit_is_that_of_the_built_in_model(survey, predictor):
    def log_prob(theta, x, y):
        z = predictor(theta, x)
        return y * z - exp(z)

    found = js.fit(js.Model(log_prob, np.zeros(3)), survey.x, survey.count)
    expected = js.fit(js.models.poisson(), survey.x, survey.count)
    assert_allclose(found.conf_int(), expected.conf_int(), rtol=1e-8)


def test_the_same_under_jaxs_coming_form_of_custom_vjp(survey):
    before = jax.config.jax_custom_vjp3
    jax.config.update("jax_custom_vjp3", True)
    try:
        new = jax.custom_vjp(lambda z: jnp.exp(z))
        new.defvjp(lambda z: (new(z), new(z)), lambda value, cotangent: (cotangent * value,))
        model = js.Model(lambda theta, x, y: y * (theta @ x) - new(theta @ x), np.zeros(3))
        found = js.fit(model, survey.x, survey.count)
    finally:
        jax.config.update("jax_custom_vjp3", before)
    assert_allclose(found.se, js.fit(js.models.poisson(), survey.x, survey.count).se, rtol=1e-8)


def test_a_function_of_the_estimate(survey):
    fit = js.fit(js.models.poisson(), survey.x, survey.count)
    assert_allclose(fit.estimate(exp).se, np.exp(fit.coef) * fit.se)


def test_third_derivatives_reach_what_the_function_closes_over(x64):
    def second(scale):
        f = with_forward_mode(lambda z: exp(scale * z), 0.0)
        return jax.hessian(f)(1.0)

    for derivative in jax.grad, jax.jacfwd:
        assert_allclose(jax.jit(derivative(second))(2.0), (2 * 2 + 2**2) * np.exp(2))

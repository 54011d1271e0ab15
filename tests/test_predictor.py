"""A model written with `theta @ x` gets a faster Hessian, and no other model may."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import jaxstrat as js
from jaxstrat.models._predictor import as_predictor

THETA, X, Y = np.array([0.3, -1.0, 2.0]), np.array([[1.0, 2.0, 4.0]]), np.array([0.7])


@pytest.mark.parametrize(
    "log_prob",
    [
        lambda t, x, y: -((y - t @ x) ** 2),
        lambda t, x, y: y * (z := jnp.dot(x, t)) - jax.nn.softplus(z) / len(t),
        Partial(lambda a, t, x, y: jnp.sin(a * (t @ x) + y).sum(), np.arange(4.0)),
    ],
)
def test_a_dot_product_is_noticed(x64, log_prob):
    (of_z,) = as_predictor(log_prob, THETA, X, Y).args
    assert_allclose(of_z(THETA @ X[0], Y[0]), log_prob(THETA, X[0], Y[0]))


@pytest.mark.parametrize(
    "log_prob",
    [
        lambda t, x, y: y * (t @ x) - t[0],
        lambda t, x, y: y * (t @ x) * x[1],
        lambda t, x, y: t @ t + y,
        lambda t, x, y: t @ (x * y),
        lambda t, x, y: (t - x).sum(),
        lambda t, x, y: jax.lax.dot_general(t, x, (((), ()), ((), ())))[0, 1],
    ],
)
def test_any_other_use_is_left_alone(x64, log_prob):
    assert as_predictor(log_prob, THETA, X, Y) is None


def test_gradients_reach_the_arguments_of_a_partial(x64, survey):
    def scaled(a, theta, x, y):
        return -((a * y - theta @ x) ** 2)

    def slope(a):
        model = js.Model(Partial(scaled, a), np.zeros(3))
        return js.fit(model, survey.x, survey.real, covariance=None).coef[1]

    assert_allclose(jax.jit(jax.grad(slope))(2.0), np.linalg.lstsq(survey.x, survey.real)[0][1])


def test_shapes_that_do_not_match_are_named(survey):
    with pytest.raises(js.InputError, match=r"parameters of shape \[4\].*x of shape \[3\]"):
        js.fit(js.Model(lambda t, x, y: y * (t @ x), np.zeros(4)), survey.x, survey.real)

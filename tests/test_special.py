"""The special functions that stand in for XLA's, against SciPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special as scipy

from jaxstrat._jax.fusion import once
from jaxstrat._numerics.sums import gram
from jaxstrat.models._kernel import special

# Algebra that the compiler does could undo what keeps their digits.
pytestmark = pytest.mark.usefixtures("optimized")

POSITIVE = np.r_[np.logspace(-150, 150, 601), np.linspace(0.01, 20, 2000)]
# Nearer to a pole, SciPy's reflection loses digits.
NEGATIVE = -(np.arange(30)[:, None] + np.linspace(0.01, 0.99, 33)).ravel()
EDGES = np.array([0.0, -1.0, -2.0, np.inf, np.nan])


def trigamma(x):
    return np.where(x > 0, 1, -1) * scipy.polygamma(1, np.where(x > 0, x, 1 - x)) + np.where(
        x > 0, 0, (np.pi / np.sin(np.pi * (np.minimum(x, -1e-9) % 1))) ** 2
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "slope", "x"),
    [
        (special.log, np.log, np.reciprocal, np.r_[POSITIVE, 1 + POSITIVE, 1e-307, 1e307]),
        (special.log1p, np.log1p, lambda x: 1 / (1 + x), np.r_[POSITIVE, -POSITIVE[:300]]),
    ],
)
def test_logarithms_keep_every_digit(x64, ours, theirs, slope, x):
    assert_allclose(jax.jit(ours)(x), theirs(x), rtol=1e-15)
    assert_allclose(jax.jit(jax.vmap(jax.grad(ours)))(x), slope(x), rtol=1e-15)
    with np.errstate(all="ignore"):
        assert_allclose(jax.jit(ours)(EDGES), theirs(EDGES))


def test_the_gamma_functions_and_their_derivatives(x64):
    x, f = np.r_[POSITIVE, NEGATIVE], special.log_gamma
    for theirs in scipy.gammaln, scipy.digamma, trigamma:
        assert_allclose(jax.jit(jax.vmap(f))(x), theirs(x), rtol=1e-12, atol=1e-13)
        f = jax.grad(f)
    assert_allclose(jax.jit(special.log_gamma)(EDGES), scipy.gammaln(EDGES))
    assert_allclose(special.digamma(-3 + 2.0**-30), scipy.digamma(4) - 2.0**30, rtol=1e-15)


def test_logaddexp_has_the_right_derivatives_at_a_tie_and_far_from_one(x64):
    z = np.array([0.0, 1e-300, -3.0, 40.0, -700.0, 800.0])
    f, p = (lambda z: special._log_add_exp(z, 0.0)), scipy.expit(z)
    for expected in np.logaddexp(z, 0), p, p * scipy.expit(-z):
        assert_allclose(jax.jit(jax.vmap(f))(z), expected, rtol=1e-14)
        f = jax.grad(f)


def test_a_value_that_is_computed_once_is_unchanged(x64):
    values = np.r_[EDGES, -np.inf, POSITIVE]
    np.testing.assert_array_equal(jax.jit(once)(values), values)


def test_a_small_gram_matrix_and_its_derivatives(x64):
    rng = np.random.default_rng(0)
    given, changes = ((rng.normal(size=(3, 9)), rng.normal(size=9)) for _ in range(2))
    plain = jax.jvp(lambda v, w: jnp.einsum("ib,jb,b->ij", v, v, w), given, changes)
    assert_allclose(jax.jvp(gram, given, changes), plain, rtol=1e-12)

import jax
import numpy as np
import pytest
from models.r_cases import R, X, data
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxstrat as js

MODEL = js.models.negative_binomial()


def test_it_equals_glm_nb():
    fit = js.fit(MODEL, X, data.count, covariance=None)
    assert_allclose(fit.coef, R["negative_binomial"]["coef"], rtol=1e-7)


def test_its_likelihood_keeps_its_digits_up_to_the_poisson_limit(x64):
    y, log_alpha = (a.ravel() for a in np.meshgrid([0, 1, 7, 300], [4, 0, -5, -40.0]))

    def log_prob(y, log_alpha):
        return MODEL.log_prob({"coef": np.ones(1), "log_dispersion": log_alpha}, np.ones(1), y)

    r = np.exp(-log_alpha)
    expected = np.where(
        r < 1e9, stats.nbinom.logpmf(y, r, r / (r + np.e)), stats.poisson.logpmf(y, np.e)
    )
    found = jax.jit(jax.vmap(log_prob))(1.0 * y, log_alpha)
    assert_allclose(found - special.gammaln(y + 1), expected, rtol=1e-10)


def test_it_says_when_the_counts_are_no_more_spread_than_poisson():
    counts = np.random.default_rng(0).binomial(40, special.expit(data.a - 2))
    with pytest.raises(js.FitError, match="no more spread than Poisson"):
        js.fit(MODEL, X, np.round((counts + 40 * special.expit(data.a - 2)) / 2), covariance=None)

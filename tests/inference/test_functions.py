"""Intervals and tests for functions of the parameters."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtr

import jaxstrat as js

LOGISTIC = js.models.logistic()
FAR = np.array([1.0, -6.0, 0.0])


@pytest.fixture(scope="module")
def fit(survey):
    return js.fit(LOGISTIC, survey.x, survey.binary)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(jnp.exp, np.exp), (jax.nn.sigmoid, expit), (jax.scipy.special.ndtr, ndtr)],
)
def test_a_monotone_function_maps_the_ends_of_its_index(fit, ours, theirs):
    curved, index = fit.estimate(lambda t: ours(t @ FAR)), fit.estimate(lambda t: t @ FAR)
    for level in 0.9, 0.95, 0.99:
        assert_allclose(curved.conf_int(level), theirs(index.conf_int(level)), 1e-9, 1e-15)
    # Between the levels that were followed, an end lies between theirs.
    assert curved.conf_int(0.98)[0] <= curved.conf_int(0.97)[0] <= curved.conf_int(0.95)[0]
    assert_allclose(curved.conf_int(symmetric=True).mean(), curved.value)


def test_a_ratio_gets_fiellers_interval():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(5000, 2)) @ [[1, 0.5], [0, 1]]
    y -= y.mean(0)

    def ratio(below):
        fit = js.fit(js.models.mean(), None, y + np.array([0.03, below]))
        return fit, fit.estimate(lambda m: m[0] / m[1]).conf_int()

    fit, found = ratio(0.05)
    (a, b), V = fit.coef, fit.cov * 1.96**2
    roots = np.roots([b**2 - V[1, 1], -2 * (a * b - V[0, 1]), a**2 - V[0, 0]])
    assert_allclose(found, np.sort(roots), atol=0.01 * np.ptp(roots))
    # A denominator within two standard errors of 0 rules nothing out.
    assert ratio(0.02)[1].tolist() == [-np.inf, np.inf]


def test_a_function_that_turns_or_leaves_its_domain(fit):
    near = fit.coef[1] - fit.se[1] / 2
    square = fit.estimate(lambda t: (t[1] - near) ** 2).conf_int()
    assert_allclose(square, [0, (fit.conf_int()[1, 1] - near) ** 2], atol=1e-12)
    logarithm = fit.estimate(lambda t: jnp.log(t[1] - near)).conf_int()
    assert_allclose(logarithm, [-np.inf, np.log(fit.conf_int()[1, 1] - near)])


def test_many_outputs_share_paths_and_stay_probabilities(fit):
    x = np.insert(3 * np.random.default_rng(0).normal(size=(16_000, 2)), 0, 1, axis=1)
    estimate = fit.estimate(lambda t: jax.nn.sigmoid(x @ t))
    assert max(leaf.size for leaf in jax.tree.leaves(estimate)) < 100 * len(x)
    found = estimate.conf_int()
    assert 0 < found.min() < found.max() < 1
    assert_allclose(found, expit(fit.estimate(lambda t: x @ t).conf_int()), atol=0.005)
    with pytest.raises(js.InputError, match=r"16000 restrictions.*redundant"):
        fit.wald_test(lambda t: x @ t)


def test_the_same_interval_under_jit_in_a_batch_and_after_pickling(fit, x64):
    def f(t):
        return jnp.exp(t[0]) / (1 + t[1:] @ t[1:])

    expected = fit.estimate(f).conf_int()
    batch = jax.tree.map(lambda a: np.stack([a, a]), fit)
    assert_allclose(batch.estimate(f).conf_int(), [expected] * 2)
    assert_allclose(jax.jit(lambda fit: fit.estimate(f))(fit).conf_int(), expected)
    assert_allclose(pickle.loads(pickle.dumps(fit.estimate(f))).conf_int(), expected)


@pytest.mark.parametrize(
    "f", [lambda t: t[2], lambda t: t[0] - t[1] / 5, lambda t: jnp.exp(t[0] + t[2]) - 0.8]
)
def test_a_p_value_is_where_the_interval_reaches_zero(fit, f):
    shifted = fit.estimate(f).value - 1.5 * fit.estimate(f).se
    p = fit.wald_test(lambda t: f(t) - shifted).p_value
    assert_allclose(fit.estimate(f).conf_int(1 - p)[0], shifted, atol=1e-9)


@pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
def test_a_test_agrees_with_the_interval_of_a_separated_coefficient(survey):
    x = np.column_stack([survey.x[:, :2], np.arange(300) < 6])
    fit = js.fit(LOGISTIC, x, np.where(x[:, 2], 1, survey.binary), penalty=1e-6)
    low, high = fit.conf_int()[2]
    assert low < 0 < high
    assert fit.wald_test(lambda t: t[2]).statistic > 30
    assert fit.wald_test(lambda t: t[2]).p_value > 0.05
    assert fit.wald_test(lambda t: t[1:] - jnp.array([fit.coef[1], 0])).p_value > 0.05


@pytest.mark.parametrize("size", [jnp.abs, jnp.square, lambda d: jnp.hypot(d, d / 2)])
def test_a_function_that_only_touches_zero_is_not_rejected_for_that(fit, size):
    near = fit.coef[1] - 0.6 * fit.se[1]
    with pytest.warns(js.JaxstratWarning, match="never to cross 0"):
        assert fit.wald_test(lambda t: size(t[1] - near)).p_value > 0.5


def test_a_function_that_is_flat_at_the_estimate_has_no_interval(fit):
    above = fit.coef[1] + fit.se[1]
    with pytest.warns(js.JaxstratWarning, match="Output 1 .* no slope"):
        found = fit.estimate(lambda t: (0.0, jnp.maximum(t[1], above), t[1] > above, t[1]))
    assert_allclose(found.se, [0, np.nan, np.nan, fit.se[1]])
    assert_allclose(found.conf_int(), [[0, 0], *[[np.nan] * 2] * 2, fit.conf_int()[1]])
    batch = jax.tree.map(lambda a: np.stack([a] * 2), fit)
    assert_allclose(batch.estimate(lambda t: (0.0, t[1] > above)).se, [[0, np.nan]] * 2)


@pytest.mark.parametrize("f", [lambda t: t[0] / max(t[1], 0.1), lambda t: t[1].item() * t[0]])
def test_a_function_that_reads_values_is_warned_of(fit, f):
    with pytest.warns(js.JaxstratWarning, match="reads the parameters' values"):
        fit.estimate(f)

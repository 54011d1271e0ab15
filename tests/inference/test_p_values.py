"""p-values and simultaneous intervals. Stored fits serve where they can: they need no solve."""

import json
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxstrat as js
from jaxstrat.inference._intervals.curve import Curve
from jaxstrat.inference._intervals.p_values import LONG_SEARCH
from jaxstrat.inference._intervals.student import two_sided_quantile

STORED = Path(__file__).parent.parent / "data" / "stored"
# The largest relative error of the simultaneous quantile that docs/intervals.md states.
ERROR = 0.003


def stored(name):
    return js.Fit.from_dict(json.loads((STORED / f"fit_{name}.json").read_text()))


@pytest.fixture(scope="module")
def fit(survey):
    return js.fit(js.models.logistic(), survey.x, survey.binary)


def moved(fit, errors):
    """The fit, with its coefficients this many standard errors from 0."""
    coef = fit.se * np.resize(errors, len(fit.coef))
    return replace(fit, coef=coef, _free=coef)


def assert_dual(result, value):
    for j, p in enumerate(result.p_values):
        assert abs(result.conf_int(1 - p)[j, int(value[j] < 0)]) < 1e-8 * result.se[j]


def test_the_plug_in_p_value_is_the_textbooks():
    fit = moved(stored("plugin"), [0.0, -2.0, 30.0])
    assert_allclose(fit.p_values, 2 * stats.norm.sf(abs(fit.coef / fit.se)), rtol=1e-9)
    grouped = replace(fit, dof=np.array(7))
    assert_allclose(grouped.p_values, 2 * stats.t.sf(abs(fit.coef / fit.se), 7), rtol=1e-9)


def test_a_p_value_is_where_the_default_interval_reaches_zero(fit):
    for one in moved(fit, [1.0, -2.0, 4.0]), moved(stored("grouped"), [-1.0, 2.5]):
        assert_dual(one, one.coef)
    one = moved(fit, [1.0, -2.0, 4.0])
    curved = one.estimate(lambda t: jnp.exp(t) - 1)
    assert_dual(curved, curved.value)
    with pytest.warns(js.JaxstratWarning, match="never to cross 0"):
        assert one.estimate(jnp.exp).p_values.shape == (3,)


def test_margins_may_be_narrower_than_the_symmetric_ones(fit):
    straight = fit.se[:, None, None] * np.ones((2, 1)) * [1.0, 10.0]
    lopsided = fit._guard.with_profile(Curve(straight, straight * np.array([[0.5], [3.0]])))
    one = replace(moved(fit, [1.5, -3.0, 1.0]), _guard=lopsided)
    assert_dual(one, one.coef)
    assert one.p_values[0] < 0.01 < 2 * stats.norm.sf(1.5)
    assert_allclose(one.wald_test(lambda t: t[0]).p_value, one.p_values[0], rtol=1e-8)


def test_a_batch_and_a_traced_call_agree_with_single_fits(x64):
    def answers(fit):
        return fit.p_values, fit.conf_int(simultaneous=True)

    batch = stored("batch")
    found = answers(batch)
    assert np.isnan(found[0][~batch.ok]).all() and np.isfinite(found[0][batch.ok]).all()
    for traced, plain in zip(jax.jit(jax.vmap(answers))(batch), found, strict=True):
        assert_allclose(traced, plain, rtol=1e-9)
    for single, plain in zip(answers(jax.tree.map(lambda a: a[0], batch)), found, strict=True):
        assert_allclose(single, plain[0], rtol=1e-9)


def test_without_a_covariance_there_are_none():
    assert stored("no_covariance").p_values is None


def with_covariance(cov, dof=None):
    zero = np.zeros(len(cov))
    return replace(stored("plugin"), coef=zero, _free=zero, cov=cov, J=np.eye(len(cov)), dof=dof)


@pytest.mark.parametrize("level", [0.8, 0.95, 0.999])
def test_the_simultaneous_quantile_of_independent_and_of_equal_estimates(level):
    se = np.array([1e-8, 1.0, 1e8, np.nan])
    apart = with_covariance(np.eye(4) * np.outer(se, se)).conf_int(level, simultaneous=True)
    sidak = stats.norm.isf((1 - level ** (1 / 3)) / 2)
    assert_allclose(apart[:, 1], sidak * se, rtol=ERROR)
    same = with_covariance(np.outer(se, se)).conf_int(level, simultaneous=True)
    assert_allclose(same[:, 1], stats.norm.isf((1 - level) / 2) * se, rtol=1e-9)


def test_all_pairs_get_tukeys_intervals():
    pairs = np.array([np.eye(4)[i] - np.eye(4)[j] for i in range(4) for j in range(i)])
    estimate = with_covariance(np.eye(4), np.array(9)).estimate(lambda t: pairs @ t)
    half = stats.studentized_range.ppf(0.95, 4, 9)
    assert_allclose(estimate.conf_int(simultaneous=True), [[-half, half]] * 6, rtol=ERROR)


def test_simultaneous_intervals_keep_the_guard(fit):
    quantile = (fit.conf_int(simultaneous=True, symmetric=True)[0, 1] - fit.coef[0]) / fit.se[0]
    level = 1 - 2 * stats.norm.sf(quantile)
    assert 0.97 < level < 1 - 0.05 / 3
    assert_allclose(fit.conf_int(simultaneous=True), fit.conf_int(level))


@pytest.mark.parametrize("level", [0.25, 0.95, 0.999, 1 - 1e-15])
def test_students_quantile_is_scipys(level):
    dof = np.arange(1, 2049)
    expected = stats.t.isf((1 - level) / 2, dof)
    assert_allclose(two_sided_quantile(level, dof), expected, rtol=1e-11)
    assert_allclose(two_sided_quantile(level, dof[6]), expected[6], rtol=1e-11)


def test_a_long_search_is_compiled_and_finds_the_same(fit):
    rows = np.random.default_rng(0).normal(size=(LONG_SEARCH // 3 + 1, 3))
    few = fit.estimate(lambda t: rows[:5] @ t).p_values
    assert_allclose(fit.estimate(lambda t: rows @ t).p_values[:5], few, rtol=1e-9)

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.stats import sem

import jaxstrat as js
from jaxstrat import tables

PI = np.array([[0.18, 0.01, 0.01], [0.06, 0.15, 0.09], [0.05, 0.05, 0.40]])
Q, P = PI.sum(axis=1), PI.sum(axis=0)
COUNTS = np.array([[3, 1], [2, 2], [0, 2]])
STRATIFIED = np.array([[0.15, 0.05], [0.15, 0.15], [0.0, 0.5]])


def test_estimates_of_a_small_table():
    x, y = np.divmod(np.repeat(np.arange(6), COUNTS.ravel()), 2)
    np.testing.assert_array_equal(tables.count(x, y == 1, (3, 2)), COUNTS)
    np.testing.assert_allclose(tables.joint(COUNTS), COUNTS / 10)
    np.testing.assert_allclose(tables.joint(COUNTS, Q), STRATIFIED)
    np.testing.assert_allclose(tables.label_marginal(COUNTS), [0.5, 0.5])
    np.testing.assert_allclose(tables.label_marginal(COUNTS, Q), [0.3, 0.7])
    assert type(tables.joint(COUNTS, Q)) is np.ndarray


def test_the_variances_are_the_formulas_and_split_as_rao_blackwell_says():
    eta, joint, label = PI / Q[:, None], tables.joint_variance(PI), tables.label_variance(100 * PI)
    np.testing.assert_allclose(joint[:2], [PI * (1 - PI), PI * (1 - eta)])
    np.testing.assert_allclose(label[:2], [P * (1 - P), Q @ (eta * (1 - eta))])
    np.testing.assert_allclose(label.between, np.diag(np.cov(eta.T, aweights=Q, ddof=0)))
    for variance in joint, label:
        np.testing.assert_allclose(variance.plain, variance.stratified + variance.between)


@pytest.mark.parametrize("kind", ["plain", "stratified"])
def test_simulated_variances_match(kind):
    n, marginal = 10_000, None if kind == "plain" else Q
    counts = np.random.default_rng(0).multinomial(n, PI.ravel(), 20_000).reshape(-1, 3, 3)
    joints, labels = js.replicate(
        lambda table: (tables.joint(table, marginal), tables.label_marginal(table, marginal)),
        counts,
    )
    for errors, variance in [
        (joints - PI, tables.joint_variance(PI)),
        (labels - P, tables.label_variance(PI)),
    ]:
        squares = n * errors**2
        off = np.abs(squares.mean(axis=0) - getattr(variance, kind))
        np.testing.assert_array_less(off, 4 * sem(squares))


def test_the_stratified_table_is_the_most_likely_one_with_that_marginal():
    counts = np.array([[5, 2, 1], [3, 9, 4], [1, 1, 6]])
    best = minimize(
        lambda pi: -counts.ravel() @ np.log(pi),
        np.repeat(Q / 3, 3),
        method="SLSQP",
        bounds=[(1e-6, 1)] * 9,
        constraints={"type": "eq", "fun": lambda pi: pi.reshape(3, 3).sum(axis=1) - Q},
        tol=1e-12,
    )
    np.testing.assert_allclose(tables.joint(counts, Q).ravel(), best.x, atol=1e-6)


def test_the_literal_weighted_fit_is_the_fit_to_the_stratified_table():
    counts, q = np.array([[5, 1], [1, 0], [3, 4], [0, 0], [2, 7]]), np.array([3, 2, 2, 1, 2]) / 10
    features = np.column_stack([np.ones(5), np.arange(5)])
    cell, y = np.divmod(np.repeat(np.arange(10), counts.ravel()), 2)
    literal = js.post_stratify(cell, marginal=q, min_count=0)
    fit = js.fit(js.models.logistic(), features[cell], y, literal, covariance=None)
    with pytest.warns(js.JaxstratWarning, match="no observations: 3. Their 10.0% of the target"):
        table = tables.joint(counts, q)
    assert table.sum() == pytest.approx(0.9)
    rows, labels = np.nonzero(table)
    family = sm.families.Binomial()
    expected = sm.GLM(labels, features[rows], family, var_weights=table[rows, labels]).fit(
        tol=1e-13
    )
    np.testing.assert_allclose(fit.coef, expected.params, rtol=1e-7)


def test_vmap_equals_the_loop_and_bad_lanes_give_nan(x64):
    def everything(x, y, q):
        counts = tables.count(x, y, (3, 2))
        table = tables.joint(counts, q)
        return table, tables.joint_variance(table), tables.label_variance(table)

    rng = np.random.default_rng(0)
    x, y, q = rng.integers(3, size=(4, 50)), rng.integers(2, size=(4, 50)), np.tile(Q, (4, 1))
    y[2, 0], q[3, 0] = 2, -0.1
    batch = jax.tree.leaves(jax.jit(jax.vmap(everything))(x, y, q))
    for i in range(2):
        for found, expected in zip(batch, jax.tree.leaves(everything(x[i], y[i], Q)), strict=True):
            np.testing.assert_allclose(found[i], expected)
    assert all(np.isnan(found[2:]).all() for found in batch)


@pytest.mark.parametrize(
    ("counts", "marginal"),
    [
        (COUNTS.tolist(), [20, 30, 50]),
        (COUNTS.astype(np.int8) * 40, {2: 5, 0: 2, 1: 3}),
        (pd.DataFrame(COUNTS, ["c", "a", "b"]), pd.Series(list("bbbbbaaacc")).value_counts()),
    ],
)
def test_other_forms_give_the_same_estimate(counts, marginal):
    np.testing.assert_allclose(tables.joint(counts, marginal), STRATIFIED)


def test_a_variance_is_never_negative():
    for row in np.random.default_rng(0).random((200, 1, 7)):
        assert np.min([tables.joint_variance(row)]) >= 0
        assert np.min([tables.label_variance(row.T)]) >= 0


def test_lost_shares_and_lost_observations_are_warned_of():
    with pytest.warns(js.JaxstratWarning, match="no observations: d. Their 25.0%"):
        tables.joint(pd.DataFrame(COUNTS, list("abc")), dict.fromkeys("abcd", 1))
    with pytest.warns(js.JaxstratWarning, match="20.0% of the observations lost their weight"):
        tables.joint(COUNTS, [1, 1, 0])


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (tables.count, ([0, 3], [0, 1], (3, 2)), "`x` holds 3 in row 1"),
        (tables.count, ([0, 1], [-1, 1], (3, 2)), "`y` holds -1 in row 0"),
        (tables.count, ([0, 0.5], [0, 1], (3, 2)), "`x` holds 0.5"),
        (tables.count, ([0, np.nan], [0, 1], (3, 2)), "`x` has a missing .* row 1"),
        (tables.count, ([0, 1], [0], (3, 2)), "`x` has 2 rows and `y` has 1"),
        (tables.count, ([0, 1], [0, 1], 3), "`shape` must be"),
        (tables.joint, ([1, 2],), r"has shape \(2,\)"),
        (tables.joint, (-COUNTS,), "`counts` holds -3 in row 0"),
        (tables.joint, (0 * COUNTS,), "`counts` is zero"),
        (tables.joint, (COUNTS, [1, 1]), "`counts` has 3 rows and `marginal` has 2"),
        (tables.joint, (COUNTS, [1, -1, 1]), "`marginal` is -1"),
        (tables.joint, (COUNTS, {0: 1, 1: 1}), "the row 2, but `marginal` has no such key"),
        (tables.label_variance, ([[1, np.inf]],), "`table` has a missing"),
    ],
)
def test_bad_input_is_refused(function, arguments, message):
    with pytest.raises(js.InputError, match=message):
        function(*arguments)

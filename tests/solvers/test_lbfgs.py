import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import subjaxprs
from scipy import sparse
from scipy.special import expit

import jaxstrat as js

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(300), rng.normal(size=(300, 3))])
Y = 1.0 * (X @ [0.3, 1, -1, 0] + rng.logistic(size=300) > 0)
LOGISTIC, LBFGS = js.models.logistic(), js.LBFGS()
FIRST = np.arange(300) < 20


def last_column(values):
    return np.column_stack([X[:, :3], values])


@pytest.mark.long
@pytest.mark.parametrize("covariance", ["jackknife", None])
@pytest.mark.parametrize(
    ("x", "y", "penalty"),
    [
        (X, Y, 0),
        (X * [1, 1e-8, 1e8, 1e9], Y, 0),
        (last_column(1.7e9 + 1e5 * X[:, 3]), Y, 0),
        (last_column(X[:, 1] + 1e-4 * X[:, 3]), Y, 0),
        (X, 1.0 * (X[:, 1] > 0), 1e-6),
    ],
    ids=["plain", "units", "timestamp", "nearly collinear", "nearly separated"],
)
@pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
def test_it_agrees_with_newton_to_a_thousandth_of_a_standard_error(x, y, penalty, covariance):
    newton = js.fit(LOGISTIC, x, y, penalty=penalty)
    fit = js.fit(LOGISTIC, x, y, penalty=penalty, solver=LBFGS, covariance=covariance)
    assert np.abs((fit.coef - newton.coef) / newton.se).max() < 1e-3


def test_units_do_not_slow_it():
    plain, scaled = (
        js.fit(LOGISTIC, x, Y, solver=LBFGS, covariance=None) for x in (X, X * [1, 1e-8, 1e8, 1e9])
    )
    assert scaled.steps <= plain.steps + 2


SEPARATED = [
    (X, 1.0 * (X[:, 1] > 0)),
    (last_column(FIRST), np.where(FIRST, 1, Y)),
    (last_column(~FIRST), np.where(FIRST, 1, Y)),
    (X, np.ones(300)),
]


@pytest.mark.parametrize(
    ("x", "y"), [*SEPARATED, (last_column(X[:, 1]), Y), (last_column(np.zeros(300)), Y)]
)
@pytest.mark.long
def test_with_a_covariance_it_fails_in_newtons_words(x, y):
    with pytest.raises(js.FitError) as newton:
        js.fit(LOGISTIC, x, y)
    with pytest.raises(js.FitError) as lbfgs:
        js.fit(LOGISTIC, x, y, solver=LBFGS)
    assert str(lbfgs.value) == str(newton.value)


@pytest.mark.parametrize(("x", "y"), SEPARATED)
def test_without_a_covariance_it_still_reports_separation(x, y):
    with pytest.raises(js.FitError, match="Separation"):
        js.fit(LOGISTIC, x, y, solver=LBFGS, covariance=None)


def product(theta, x, y):
    return -((y - theta[0] * theta[1]) ** 2) - jnp.sqrt(1 + theta[0]) / 1e30 - theta @ theta / 10


def test_a_saddle_and_an_impossible_start_are_reported_and_a_minimum_is_found():
    def fit(init):
        model = js.Model(product, np.array(init))
        return js.fit(model, None, Y, solver=LBFGS, covariance="plugin", throw=False)

    assert fit([0.0, 0.0]).status == js.Status.SADDLE
    assert fit([-2.0, 0.0]).status == js.Status.NONFINITE_START
    np.testing.assert_allclose(fit([0.1, 0.0]).coef, np.sqrt(Y.mean() - 0.1))


def test_the_step_limit_is_kept_and_checked():
    with pytest.raises(js.FitError, match="did not converge"):
        js.fit(LOGISTIC, X, Y, solver=js.LBFGS(max_steps=1), covariance=None)
    with pytest.raises(js.InputError, match="max_steps"):
        js.LBFGS(max_steps=0)


def test_jit_vmap_and_grad_give_the_closed_form_of_ridge_regression(x64):
    def slope(penalty):
        fit = js.fit(js.models.linear(), X, Y, penalty=penalty, solver=LBFGS, covariance=None)
        return fit.coef[1]

    penalties = np.array([0.0, 0.5])
    found = jax.jit(jax.vmap(jax.value_and_grad(slope)))(penalties)
    inverse = np.linalg.inv(X.T @ X / 300 + penalties[:, None, None] * np.eye(4))
    theta = inverse @ (X.T @ Y / 300)
    np.testing.assert_allclose(found, [theta[:, 1], -(inverse[:, 1] * theta).sum(1)], rtol=1e-7)


def sparse_logistic(theta, x, y):
    z = theta[x["index"]] @ x["value"]
    return y * z - jax.nn.softplus(z)


@pytest.mark.long
def test_a_sparse_model_is_solved_with_no_array_of_n_by_p(x64):
    n, p, penalty = 1000, 20_000, 1e-3
    rng = np.random.default_rng(1)
    x = {"index": rng.integers(p, size=(n, 10)), "value": rng.normal(size=(n, 10))}
    y = rng.integers(2, size=n)
    model = js.Model(sparse_logistic, np.zeros(p))
    solve = jax.jit(lambda x: js.fit(model, x, y, penalty=penalty, solver=LBFGS, covariance=None))

    def sizes(program):
        for equation in program.eqns:
            yield from (math.prod(getattr(v.aval, "shape", ())) for v in equation.outvars)
        for inner in subjaxprs(program):
            yield from sizes(inner)

    assert max(sizes(solve.trace(x).jaxpr.jaxpr)) <= 20 * p
    theta = np.asarray(solve(x).coef)
    matrix = sparse.csr_array((x["value"].ravel(), x["index"].ravel(), range(0, 10 * n + 1, 10)))
    matrix.resize(n, p)
    np.testing.assert_allclose(
        matrix.T @ (y - expit(matrix @ theta)) / n / penalty, theta, atol=1e-7
    )

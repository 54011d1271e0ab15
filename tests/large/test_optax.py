import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse

import jaxstrat as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
Y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=300)
LINEAR = js.models.linear()


@pytest.mark.parametrize(
    "solver",
    [
        optax.adam(0.05),
        optax.sgd(1e6),
        js.solvers.Optax(optax.lbfgs(), steps=5),
        js.solvers.Optax(optax.adamw(0.05, weight_decay=1.0), steps=100, batch_size=16),
    ],
    ids=["adam", "diverging", "with a line search", "minibatches"],
)
def test_any_optimizer_ends_at_the_minimum(solver):
    weighting = js.learned(pool_x=np.r_[X, -X])
    found, expected = (js.fit(LINEAR, X, Y, weighting, solver=s) for s in (solver, js.Newton()))
    np.testing.assert_allclose(found.conf_int(), expected.conf_int(), rtol=1e-7)


@pytest.mark.parametrize("batch_size", [None, 50])
def test_the_optimizer_decides_which_minimum_is_found(batch_size):
    model = js.Model(lambda t, x, y: jnp.cos(t[0] - y / 100) - (t[0] - 7) ** 2 / 50, np.zeros(1))
    stride = js.solvers.Optax(optax.sgd(optax.linear_schedule(20.0, 0.0, 1)), 1, batch_size)
    assert abs(js.fit(model, None, Y).coef[0]) < 1
    assert abs(js.fit(model, None, Y, solver=stride).coef[0] - 2 * np.pi) < 1


def test_a_network_that_starts_at_a_saddle_is_fitted():
    def fit(start):
        def log_prob(p, x, y):
            return -((y - jnp.tanh(x @ p["w"] + p["b"]) @ p["v"]) ** 2) / 2

        init = {"w": start(size=(3, 6)), "b": start(size=6), "v": start(size=6)}
        return js.fit(js.Model(log_prob, init), X, Y, penalty=0.003, covariance="plugin")

    alike, apart = fit(lambda size: np.full(size, 0.1)), fit(np.random.default_rng(1).normal)
    assert alike.loss == pytest.approx(apart.loss, rel=0.1)


@pytest.mark.parametrize("batch_size", [None, 16])
def test_a_sparse_x_with_many_columns(batch_size):
    x, y = sparse.random(200, 1200, 0.02, "csr", random_state=0), np.sin(np.arange(200))
    solver = js.solvers.Optax(optax.adam(0.01), steps=20, batch_size=batch_size)
    fit = js.fit(js.models.linear(), x, y, penalty=0.1, solver=solver, covariance=None)
    exact = x.T @ np.linalg.solve((x @ x.T).toarray() + 20 * np.eye(200), y)
    np.testing.assert_allclose(fit.coef, exact, atol=1e-8)

"""Run by test_devices.py: each way of using a mesh of two devices, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)

import jaxstrat as js  # noqa: E402

rng = np.random.default_rng(0)
x, y = rng.normal(size=(100, 2)), rng.normal(size=100)
halves = list(zip(np.split(x, 2), np.split(y, 2), strict=True))
mesh, rows = jax.make_mesh((2,), ("rows",)), PartitionSpec("rows")
model = js.Model(lambda theta, x, y: -((y - (theta * x).sum()) ** 2) / 2, np.zeros(2))


def sharded(array):
    return jax.device_put(array, NamedSharding(mesh, rows))


def on_each_device(f):
    return jax.jit(jax.shard_map(lambda *a: f(*a)[None], mesh=mesh, in_specs=rows, out_specs=rows))


def ridge(x, y, penalty=0.0):
    return np.linalg.solve(x.T @ x / len(y) + penalty * np.eye(2), x.T @ y / len(y))


def coef(x, y, penalty=0.0):
    return js.fit(model, x, y, penalty=penalty, covariance=None).coef


def each_device_keeps_its_own_scores():
    found = on_each_device(lambda x, y: js.fit_at(model, np.zeros(2), x, y).I)
    expected = [np.cov(x.T * y, bias=True) for x, y in halves]
    assert_allclose(found(sharded(x), sharded(y)), expected)


def a_gradient_in_a_shared_penalty_sums_over_the_devices():
    def total(penalty, x, y):
        return on_each_device(lambda x, y: coef(x, y, penalty))(x, y).sum()

    def expected(penalty):
        return sum(ridge(*half, penalty).sum() for half in halves)

    with jax.set_mesh(mesh):
        value, slope = jax.jit(jax.value_and_grad(total))(0.5, sharded(x), sharded(y))
    assert_allclose(value, expected(0.5))
    assert_allclose(slope, (expected(0.5 + 1e-5) - expected(0.5 - 1e-5)) / 2e-5, rtol=1e-6)


def closing_over_a_devices_own_array_is_refused():
    def scores(own):
        closure = js.Model(lambda theta, _, y: -((y - own[0] - theta) ** 2), 0.0)
        return js.scores(closure, 0.0, None, y)

    with pytest.raises(js.InputError, match="Partial"):
        on_each_device(scores)(sharded(y))


def explicitly_sharded_rows():
    assert_allclose(jax.jit(coef)(sharded(x), sharded(y)), ridge(x, y))
    with jax.set_mesh(mesh):
        assert_allclose(coef(sharded(x), y), ridge(x, y))


def a_sharded_pool():
    def fit(pool_x, guess):
        weighting = js.prediction_powered(y[:50] + x[:50, 0], pool_x=pool_x, pool_y_pred=guess)
        return js.fit(js.models.linear(), x[:50], y[:50], weighting, covariance=None).coef

    assert_allclose(fit(sharded(x), sharded(y + x[:, 0])), fit(x, y + x[:, 0]))


def replicates_under_a_mesh():
    with jax.set_mesh(mesh):
        on_the_mesh = jnp.ones(2)
        assert_allclose(js.replicate(jnp.sum, x), x.sum(1))
        assert_allclose(js.replicate(lambda row: row @ on_the_mesh, x), x.sum(1))


each_device_keeps_its_own_scores()
a_gradient_in_a_shared_penalty_sums_over_the_devices()
closing_over_a_devices_own_array_is_refused()
explicitly_sharded_rows()
a_sharded_pool()
replicates_under_a_mesh()

"""Run by test_devices.py: `on_devices.py OUT DEVICES [PROCESS PORT]` saves the same few results."""

import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

out, devices, *cluster = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", int(devices))
if cluster:
    address = f"127.0.0.1:{cluster[1]}"
    jax.distributed.initialize(
        address,
        2,
        int(cluster[0]),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )

import jaxstrat as js  # noqa: E402


def log_prob(theta, x, y):
    return y * (theta @ x) - jax.nn.softplus(theta @ x)


def draw(key):
    return jax.random.normal(key, (100, 3))


def one(x):
    return js.fit(js.Model(log_prob, np.zeros(2)), x[:, :2], x[:, 0] > x[:, 2], covariance=None)


def learning(x):
    weighting = js.learned(pool_x=x[:, :2])
    return js.fit(js.models.linear(), x[:60, :2], (x**2).sum(1)[:60], weighting, covariance=None)


rng = np.random.default_rng(0)
x = rng.normal(size=(80_000, 12))
y, strata = 1.0 * (rng.logistic(size=len(x)) < x[:, 0] ** 2 - x[:, 1]), 1 * (x[:, 0] > 1)
rows = NamedSharding(jax.make_mesh((jax.device_count(),), ("data",)), PartitionSpec("data"))
with jax.enable_x64(True):
    x, y, strata = (
        jax.make_array_from_callback(a.shape, rows, a.__getitem__) for a in (x, y, strata)
    )
fit = js.fit(js.models.logistic(), x, y, js.post_stratify(strata, marginal=[0.8, 0.2]))

population = js.Population(
    [[1, 0], [1, 1], [1, 2]],
    [1, 1, 1],
    [0, 1],
    [[1, 1], [1, 3], [2, 1]] / np.array([[2], [4], [3]]),
)
simulated = js.simulate(
    js.models.logistic(), population, n=200, replicates=21, key=jax.random.key(1), covariance=None
)
estimators = {"one": one, "learned": learning}
# Each process names a folder of its own, of which only the first one's is used.
given = {"truth": [1.7, 0], "key": jax.random.key(0), "checkpoint": f"{out}.kept"}
js.study(draw, estimators, replicates=18, **given)
study = js.study(draw, estimators, replicates=37, **given)
np.savez(
    out,
    replicates=study["one"].estimates,
    learned=study["learned"].estimates,
    simulated=simulated["stratified"].coef,
    intervals=fit.conf_int(),
    weights=fit.weights,
)

"""A whole simulation study: how long does it wait for the compiler, and does it beat a loop?

The grid has 4 sizes by 5 values of a float, with 1,000 replicates of each. The loop fits
statsmodels' GLM with a robust covariance, plain and weighted, in a process for each core.
"""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from multiprocessing import get_context
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
from threadpoolctl import threadpool_limits

import jaxstrat as js
from experiments._report import Report
from jaxstrat._numerics.threads import cores

SIZES, BENDS, POOL = [100, 200, 400, 800], [0.0, 0.5, 1.0, 1.5, 2.0], 2000
MODEL, CUTS = js.models.logistic(), np.array([-1.0, -0.3, 0.3, 1.0])


def score(x: Any, bend: float) -> Any:
    return x[..., 1] + bend * (x[..., 1] ** 2 - 1) - x[..., 2] / 2


def draw(key: jax.Array, n: int, bend: float) -> tuple[jax.Array, jax.Array]:
    x_key, y_key = jax.random.split(key)
    x = jnp.insert(jax.random.normal(x_key, (POOL, 2)), 0, 1.0, axis=1)
    return x, jax.random.logistic(y_key, (n,)) < score(x[:n], bend)


@cache
def truth(bend: float) -> np.ndarray:
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    x = np.array([[1, *pair] for pair in product(nodes, nodes)])
    chance = 1 / (1 + np.exp(-score(x, bend)))
    population = js.Population(
        x, np.outer(weights, weights).ravel(), [0, 1], np.c_[1 - chance, chance]
    )
    return js.asymptotics(MODEL, population)["supervised"].coef


def stratified(data: Any, n: int) -> js.Fit:
    (x, y), strata = data, (data[0][:, 1:2] > CUTS).sum(1)
    return js.fit(MODEL, x[:n], y, js.post_stratify(strata[:n], pool=strata, num_strata=5))


ESTIMATORS = {
    "supervised": lambda data, n: js.fit(MODEL, data[0][:n], data[1]),
    "stratified": stratified,
    "learned": lambda data, n: js.fit(MODEL, data[0][:n], data[1], js.learned(pool_x=data[0])),
}


def study(names: list[str], sizes: list[int], replicates: int) -> tuple[float, float, float]:
    """Seconds for the first run and for a second, and the process's peak memory in GB."""
    fits, grid = {name: ESTIMATORS[name] for name in names}, {"n": sizes, "bend": BENDS}
    times = [time.perf_counter()]
    for seed in 0, 1:
        js.study(
            draw, fits, truth=truth, grid=grid, replicates=replicates, key=jax.random.key(seed)
        )
        times.append(time.perf_counter())
    return *np.diff(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def loop(n: int, bend: float, replicates: int) -> float:
    rng, start = np.random.default_rng(0), time.perf_counter()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for _ in range(replicates):
            x = np.c_[np.ones(POOL), rng.normal(size=(POOL, 2))]
            y, strata = (
                1.0 * (rng.logistic(size=n) < score(x[:n], bend)),
                np.digitize(x[:, 1], CUTS),
            )
            weights = np.bincount(strata)[strata[:n]] / np.bincount(strata[:n])[strata[:n]]
            for w in None, weights:
                model = sm.GLM(y, x[:n], sm.families.Binomial(), var_weights=w)
                model.fit(cov_type="HC0").conf_int()
    return time.perf_counter() - start


def main() -> None:
    report, spawn, rows = Report(__doc__), get_context("spawn"), []
    sizes, replicates = report.size((SIZES, 1000), (SIZES[:1], 10))
    # A tenth of the loop is run, and its time is counted without that of starting the processes.
    settings = [(n, bend, replicates // 10) for n in sizes for bend in BENDS]
    with ProcessPoolExecutor(cores(), spawn) as pool:
        peer = 10 * sum(pool.map(loop, *zip(*settings, strict=True))) / cores()
    for names in report.size([list(ESTIMATORS)[:2], list(ESTIMATORS)], [["supervised"]]):
        with ProcessPoolExecutor(1, spawn) as pool:
            first, again, peak = pool.submit(study, names, sizes, replicates).result()
        against = [f"{peer / t:.1f}" if len(names) < 3 else "" for t in (first, again)]
        times = f"{first:.0f} s", f"{again:.0f} s", f"{1 - again / first:.0%}"
        rows.append([", ".join(names), *times, *against, f"{peak:.1f} GB"])
    header = ["fits", "first run", "second run", "compiling", "the loop's time over the first"]
    report.table("grid", [*header, "over the second", "peak memory"], rows)


if __name__ == "__main__":
    main()

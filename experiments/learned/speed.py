"""How fast is the learned weighting beside a NumPy one, and how does it grow with the pool?"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import jaxstrat as js
from experiments._learning_populations import POPULATIONS
from experiments._report import Report
from experiments.learned import _numpy_learner

LABELS, MODEL = 500, js.models.logistic()


def fit(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return js.fit(MODEL, x[:LABELS], y, js.learned(pool_x=x)).conf_int()


def seconds(call: Callable[[], Any]) -> float:
    """The least of three runs, so without the compiling."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    report, rows = Report(__doc__), POPULATIONS["curved, 20 features"]()
    pools = rows.pools(LABELS, report.size(128, 2))
    x, y = rows.x[pools], rows.y[pools[:, :LABELS]]
    peer = seconds(lambda: list(map(_numpy_learner.estimate, x[:16], y))) / len(x[:16])
    ours = seconds(lambda: js.replicate(fit, x, y)) / len(x)
    line = [f"{1000 * peer:.0f}", f"{1000 * ours:.1f}", f"{ours / peer:.2f}"]
    report.table("learned-speed", ["NumPy, ms a fit", "jaxstrat, in a batch", "ratio"], [line])

    lines = []
    for size in report.size([10_000, 100_000, 1_000_000], [10_000]):
        pool = np.random.default_rng(0).integers(len(rows.y), size=size)
        taken = seconds(partial(fit, rows.x[pool], rows.y[pool[:LABELS]]))
        lines.append([f"{size:,}", f"{taken:.2f}", f"{1e6 * taken / size:.1f}"])
    report.table("learned-scale", ["rows in the pool", "seconds", "µs a row"], lines)


if __name__ == "__main__":
    main()

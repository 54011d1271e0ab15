"""How fast is the learned weighting beside a NumPy one, and how does it grow with the pool?"""

from functools import partial

import numpy as np

import jaxstrat as js
from experiments._learning_populations import POOL, POPULATIONS
from experiments._report import Report
from experiments.learned import _numpy_learner
from experiments.performance._timing import least

LABELS, MODEL = 500, js.models.logistic()


def fit(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return js.fit(MODEL, x[:LABELS], y, js.learned(pool_x=x)).conf_int()


def main() -> None:
    report, rows = Report(__doc__), POPULATIONS["curved, 20 features"]()
    rng = np.random.default_rng(0)
    pools = rng.integers(len(rows.y), size=(report.size(128, 2), POOL * LABELS))
    x, y = rows.x[pools], rows.y[pools[:, :LABELS]]
    peer = least(lambda: list(map(_numpy_learner.estimate, x[:16], y)))[0] / len(x[:16])
    ours = least(lambda: js.replicate(fit, x, y))[0] / len(x)
    line = [f"{1000 * peer:.0f}", f"{1000 * ours:.1f}", f"{ours / peer:.2f}"]
    report.table("learned-speed", ["NumPy, ms a fit", "jaxstrat, in a batch", "ratio"], [line])

    lines = []
    for size in report.size([10_000, 100_000, 1_000_000], [10_000]):
        pool = rng.integers(len(rows.y), size=size)
        taken = least(partial(fit, rows.x[pool], rows.y[pool[:LABELS]]))[0]
        lines.append([f"{size:,}", f"{taken:.2f}", f"{1e6 * taken / size:.1f}"])
    report.table("learned-scale", ["rows in the pool", "seconds", "µs a row"], lines)


if __name__ == "__main__":
    main()

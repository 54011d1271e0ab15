"""Do intervals for a rate cover when few labels disagree with the judge, and at what cost?"""

from itertools import product

import jax
import numpy as np
from _report import Report

import jaxstrat as js

# A sample is a table of four counts: unflagged 0s and 1s, then flagged 0s and 1s.
STRATA, LABELS = np.array([0, 0, 1, 1]), np.array([0.0, 1.0, 0.0, 1.0])
# The share flagged, the judge's error on those, and its error on the rest.
JUDGES = list(product((0.05, 0.15, 0.3, 0.5), (0, 0.02, 0.1), (0.01, 0.02, 0.03, 0.05, 0.1)))


def intervals(fit: js.Fit) -> jax.Array:
    return jax.numpy.stack([fit.conf_int(symmetric=True), fit.conf_int()])


def rate_intervals(counts: jax.Array, flagged: jax.Array) -> jax.Array:
    weighting = js.post_stratify(STRATA, marginal=[1 - flagged, flagged])
    return intervals(js.fit(js.models.mean(), None, LABELS, weighting, counts=counts))


def logistic_intervals(x: jax.Array, y: jax.Array) -> jax.Array:
    return intervals(js.fit(js.models.logistic(), x, y))


def measure(found: np.ndarray, truth: np.ndarray | float) -> np.ndarray:
    """Coverage of the symmetric and default intervals, their ratio of widths, and failures."""
    ok = np.isfinite(found).all(axis=(1, 2, 3))
    low, high = found[ok, ..., 0], found[ok, ..., 1]
    width = (high - low).mean(axis=0)
    covers = ((low <= truth) & (truth <= high)).mean(axis=(0, 2))
    return np.array([*covers, (width[1] / width[0]).mean(), 1 - ok.mean()])


def rate(counts: np.ndarray, flagged: float, cells: np.ndarray) -> np.ndarray:
    found = js.replicate(rate_intervals, counts, np.full(len(counts), flagged))
    return measure(found, cells @ LABELS)


def table_of(flagged: float, false_alarm: float, miss: float) -> np.ndarray:
    within = np.array([1 - miss, miss, false_alarm, 1 - false_alarm])
    return np.array([1 - flagged, flagged])[STRATA] * within


def main() -> None:
    report, rng = Report(__doc__), np.random.default_rng(0)
    replicates, rows = report.size(10_000, 64), []

    def add(name: str, result: np.ndarray) -> None:
        rows.append(
            [name, *(f"{v:.1%}" for v in result[:2]), f"{result[2]:.2f}", f"{result[3]:.1%}"]
        )

    for n in (100, 300):
        results = []
        for judge in report.progress(JUDGES[: report.size(60, 2)], f"judges, n = {n}"):
            cells = table_of(*judge)
            results.append(rate(rng.multinomial(n, cells, replicates), judge[0], cells))
        table = np.array(results)
        add(f"a rate, n = {n}: mean of 60 judges", table.mean(axis=0))
        add(f"a rate, n = {n}: worst in each column", np.r_[table.min(0)[:2], table.max(0)[2:]])

    # Half of 300 labels go to the 3% of rows that are flagged. The rate is 2% in each case.
    for precision in (0.35, 0.5, 0.6):
        cells = table_of(0.03, 1 - precision, (0.02 - 0.03 * precision) / 0.97)
        counts = np.hstack(
            [rng.multinomial(150, c / c.sum(), replicates) for c in cells.reshape(2, 2)]
        )
        add(f"a 2% rate, {precision:.0%} of flags right", rate(counts, 0.03, cells))

    theta = np.array([-0.5, 1.0, -0.5])
    x = np.insert(rng.normal(size=(report.size(4000, 8), 300, 2)), 0, 1.0, axis=2)
    y = rng.logistic(size=x.shape[:2]) < x @ theta
    add("ordinary logistic, n = 300", measure(js.replicate(logistic_intervals, x, y), theta))
    header = ["95% intervals", "symmetric covers", "default covers", "width ratio", "failed fits"]
    report.table("few-disagreements", header, rows)


if __name__ == "__main__":
    main()

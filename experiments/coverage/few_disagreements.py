"""Do intervals for a rate cover when few labels disagree with the judge, and at what cost?"""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxstrat as js
from experiments._report import Report
from experiments._studies import study

# A sample is a table of four counts: unflagged 0s and 1s, then flagged 0s and 1s.
STRATA, LABELS = np.array([0, 0, 1, 1]), np.array([0.0, 1.0, 0.0, 1.0])
# The share flagged, the judge's error on those, and its error on the rest.
JUDGES = list(product((0.05, 0.15, 0.3, 0.5), (0, 0.02, 0.1), (0.01, 0.02, 0.03, 0.05, 0.1)))
THETA = np.array([-0.5, 1.0, -0.5])
# Each draw gives a fit, and these are its two kinds of interval.
INTERVALS = {
    "symmetric": lambda fit: {"estimate": fit.coef, "conf_int": fit.conf_int(symmetric=True)},
    "default": lambda fit: fit,
}


def rate(cells: jax.Array, n: int, sources: jax.Array, key: jax.Array) -> js.Fit:
    """A fit to n labels, drawn by turns from two tables, when the target's table is `cells`."""
    cuts = jnp.tile(sources.cumsum(1) / sources.sum(1, keepdims=True), (150, 1))
    drawn = (jax.random.uniform(key, (300, 1)) > cuts[:, :3]).sum(1)
    counts = (jax.nn.one_hot(drawn, 4).T * (jnp.arange(300) < n)).sum(1)
    weighting = js.post_stratify(STRATA, marginal=cells.reshape(2, 2).sum(1))
    return js.fit(js.models.mean(), None, LABELS, weighting, counts=counts)


def logistic(key: jax.Array) -> js.Fit:
    x_key, y_key = jax.random.split(key)
    x = jax.random.normal(x_key, (300, 3)).at[:, 0].set(1)
    return js.fit(js.models.logistic(), x, jax.random.logistic(y_key, (300,)) < x @ THETA)


def table_of(flagged: float, false_alarm: float, miss: float) -> np.ndarray:
    within = np.array([1 - miss, miss, false_alarm, 1 - false_alarm])
    return np.array([1 - flagged, flagged])[STRATA] * within


def main() -> None:
    report, found = Report(__doc__), {}

    def measure(draw: Partial, truth: np.ndarray, replicates: int = 10_000) -> list[float]:
        """Coverage of the two intervals, their ratio of widths, and the two ways to have none."""
        plain, default = study(report, draw, INTERVALS, truth=truth, replicates=replicates).values()
        ratio, lost = default.width / plain.width, default.no_interval.mean()
        return [plain.coverage.mean(), default.coverage.mean(), ratio.mean(), lost, default.failed]

    for n in (100, 300):
        tables = [table_of(*judge) for judge in JUDGES[: report.size(60, 2)]]
        each = np.array(
            [measure(Partial(rate, t, n, np.tile(t, (2, 1))), t @ LABELS) for t in tables]
        )
        found[f"a rate, n = {n}: mean of 60 judges"] = each.mean(axis=0)
        found[f"a rate, n = {n}: worst in each column"] = [*each.min(0)[:2], *each.max(0)[2:]]

    # Half of 300 labels go to the 3% of rows that are flagged. The rate is 2% in each case.
    for precision in (0.35, 0.5, 0.6):
        cells = table_of(0.03, 1 - precision, (0.02 - 0.03 * precision) / 0.97)
        draw = Partial(rate, cells, 300, cells * (np.c_[[0, 1]] == STRATA))
        found[f"a 2% rate, {precision:.0%} of flags right"] = measure(draw, cells @ LABELS)
    found["ordinary logistic, n = 300"] = measure(Partial(logistic), THETA, 4000)

    forms = ".1%", ".1%", ".2f", ".1%", ".1%"
    rows = [[name, *map(format, row, forms)] for name, row in found.items()]
    header = ["95% intervals", "symmetric covers", "default covers", "width ratio"]
    report.table("few-disagreements", [*header, "no interval", "failed fits"], rows)


if __name__ == "__main__":
    main()

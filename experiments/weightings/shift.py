"""Covariate shift: do strata correct it as well as the true importance ratio?

The target is even over 60 values of x in [−1, 1], and rows are labeled in proportion to
exp(−shift · x). The log-odds are curved in x, so a straight fit depends on where the labels fall.
"""

from collections.abc import Iterator
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxstrat as js
from experiments._populations import GRID, bins, curved, tilted
from experiments._report import Report
from experiments._studies import percent, with_error

MODEL, POPULATION = js.models.logistic(), curved()
COARSE = bins(3)
NAMES = {
    "supervised": "no weights",
    "importance": "true ratio",
    "stratified": "each cell a stratum",
}
COLUMNS = ["slope in the limit", "½ tr(JΣ)", "n × excess risk", "coverage: intercept, slope"]


def main() -> None:
    report = Report(__doc__)
    replicates = report.size(4000, 2048)
    shifts = report.size([0, 0.5, 1, 1.5, 2], [0, 2])

    rows = []
    for shift in report.progress(shifts, "shift"):
        q0 = tilted(shift)
        n = int(np.ceil(30 / q0.min() - 1e-6))  # the rarest cell expects 30 labels
        rows += [[shift, f"{n:,}", *row] for row in compare(q0, n, replicates, None)]
    report.table("shift-cells", ["shift", "n", "weights", *COLUMNS], rows)

    smooth = tilted(2)
    stepped = (np.bincount(COARSE, smooth) / np.bincount(COARSE))[COARSE]
    report.table(
        "shift-coarse",
        ["the ratio, within a stratum", "weights", *COLUMNS],
        [
            [name, *row]
            for name, q0 in [("is constant", stepped), ("varies", smooth)]
            for row in compare(q0, 20_000, replicates, COARSE)
        ],
    )
    report.figure("shift", draw_figure(shifts, report.size([1000, 20_000], [1000]), replicates))


def run(q0: np.ndarray, n: int, replicates: int, strata: np.ndarray | None) -> dict[str, Any]:
    key = jax.random.key(n)
    return js.simulate(
        MODEL, POPULATION, n=n, replicates=replicates, key=key, strata=strata, labeled_marginal=q0
    )


def compare(
    q0: np.ndarray, n: int, replicates: int, strata: np.ndarray | None
) -> Iterator[list[str]]:
    exact = js.asymptotics(MODEL, POPULATION, strata=strata, labeled_marginal=q0)
    runs = run(q0, n, replicates, strata)
    for key, name in NAMES.items():
        limit, measured = exact[key], runs[key].performance()
        yield [
            "3 strata" if key == "stratified" and strata is not None else name,
            f"{limit.coef[1]:.3f}",
            "biased" if limit.excess_risk > 1e-12 else f"{limit.scaled_excess_risk:.2f}",
            with_error(n * measured.excess_risk, n * measured.mcse.excess_risk),
            ", ".join(percent(*measured.coverage)),
        ]


def draw_figure(shifts: list[float], sizes: list[int], replicates: int) -> Any:
    figure, axes = plt.subplots(
        2, len(sizes), figsize=(9, 6), sharex=True, squeeze=False, layout="constrained"
    )
    for n, (top, bottom) in zip(sizes, axes.T, strict=True):
        fine = [run(tilted(shift), n, replicates, None) for shift in shifts]
        lines = {name: [runs[key] for runs in fine] for key, name in NAMES.items()}
        lines["3 strata"] = [run(tilted(s), n, replicates, COARSE)["stratified"] for s in shifts]
        for (name, line), marker in zip(lines.items(), "osD^", strict=True):
            top.plot(
                shifts, [n * np.nanmean(r.excess_risk) for r in line], marker=marker, label=name
            )
            bottom.plot(shifts, [r.coverage().min() for r in line], marker=marker)
        top.set(title=f"{n:,} labels, {len(GRID)} cells", yscale="log", ylabel="n × excess risk")
        top.yaxis.set_major_formatter("{x:g}")
        bottom.axhline(0.95, color="0.3", lw=1, linestyle="--")
        bottom.set(xlabel="shift", ylabel="coverage, worse coefficient", ylim=(-0.03, 1.03))
    axes[0, 0].legend(fontsize="small")
    return figure


if __name__ == "__main__":
    main()

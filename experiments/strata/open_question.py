"""The talk's open question: what happens when the Bayes error is low and the labels are few?

Gain and coverage are mapped over the Bayes error, how wrong the model is, the number of labels
and the number of strata. The model is a logistic regression on one feature with 60 values.
"""

from itertools import product
from typing import Any

import jax
import matplotlib.pyplot as plt

import jaxstrat as js
from experiments._populations import GRID, banded, bins
from experiments._report import Report
from experiments._studies import gain, with_error

MODEL = js.models.logistic()


def main() -> None:
    report = Report(__doc__)
    replicates = report.size(4000, 2048)
    sizes = report.size([50, 100, 300, 1000, 10_000], [50, 1000])
    errors, bands = (
        report.size([0.01, 0.05, 0.15, 0.3], [0.05]),
        report.size([0, 1 / 30, 0.1], [0, 0.1]),
    )
    counts = report.size([2, 4, 7, 10, 15, 20, 30, 60], [2, 20])
    columns = [f"n = {n:,}" for n in sizes]

    def run(population: js.Population, n: int, count: int) -> dict[str, Any]:
        key, strata = jax.random.key(n), bins(count)
        return js.simulate(MODEL, population, n=n, replicates=replicates, key=key, strata=strata)

    gains, coverages, failures = [], [], []
    for error, band in report.progress(product(errors, bands), "Bayes error and misfit"):
        population, case = banded(error, band), [f"{error:.0%}", f"{band:.0%}"]
        found = [run(population, n, min(round(n**0.5), len(GRID))) for n in sizes]
        weighted = [runs["stratified"] for runs in found]
        gains.append(
            [*case, *(with_error(*gain(runs)) for runs in found), limit(population, len(GRID))]
        )
        coverages.append([*case, *map(coverage_text, weighted)])
        failures.append([*case, *map(failure_text, found)])
    header = ["Bayes error", "flipped", *columns]
    report.table("advice-gain", [*header, "limit"], gains)
    report.table("advice-coverage", header, coverages)
    failing = [row for row in failures if set(row[2:]) != {"0%"}]
    report.table("advice-failed", header, failing)

    cases = {
        "Bayes error 5%, 10% flipped": banded(0.05, 0.1),
        "Bayes error 15%, 10% flipped": banded(0.15, 0.1),
        "Bayes error 15%, a right model": banded(0.15, 0),
    }
    sweeps = {
        name: [[run(population, n, count) for n in sizes] for count in counts]
        for name, population in report.progress(cases.items(), "number of strata")
    }
    name = next(iter(cases))
    rows = [
        [count, *map(gain_and_coverage_text, found), limit(cases[name], count)]
        for count, found in zip(counts, sweeps[name], strict=True)
    ]
    report.table("advice-strata", ["strata", *columns, "limit"], rows)
    report.figure("advice", draw_figure(sweeps, counts, columns))


def limit(population: js.Population, count: int) -> str:
    exact = js.asymptotics(MODEL, population, strata=bins(count))
    return f"{exact['supervised'].scaled_excess_risk / exact['stratified'].scaled_excess_risk:.2f}"


def gain_and_coverage_text(runs: dict[str, Any]) -> str:
    return f"{gain(runs)[0]:.2f} ({runs['stratified'].coverage().min():.0%})"


def coverage_text(run: Any) -> str:
    return f"{run.coverage().min():.1%} ({run.coverage(symmetric=True).min():.0%})"


def failure_text(runs: dict[str, Any]) -> str:
    weighted, alone = (f"{runs[name].failed:.0%}" for name in ("stratified", "supervised"))
    return weighted if weighted == alone else f"{weighted} ({alone})"


def draw_figure(sweeps: dict[str, Any], counts: list[int], columns: list[str]) -> Any:
    figure, axes = plt.subplots(1, len(sweeps), figsize=(11, 3.6), layout="constrained")
    for ax, (name, sweep) in zip(axes, sweeps.items(), strict=True):
        for label, line, marker in zip(columns, zip(*sweep, strict=True), "osD^v", strict=False):
            ax.plot(counts, [gain(runs)[0] for runs in line], marker=marker, ms=4, label=label)
        ax.axhline(1, color="0.3", lw=1, linestyle="--")
        ax.set(title=name, xscale="log", xlabel="number of strata")
        ax.set_xticks(counts, counts)
        ax.minorticks_off()
    axes[0].set_ylabel("gain: supervised ÷ stratified excess risk")
    axes[0].legend(fontsize="small")
    return figure


if __name__ == "__main__":
    main()

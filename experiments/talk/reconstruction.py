"""The talk's simulation: how fast do excess risk and coverage reach their limits?

The population is a reconstruction (../_populations.py), fitted by logistic regression. "literal"
is the talk's estimator with the plug-in covariance, and "default" is what jaxstrat does unasked
with strata. "learned" is js.learned.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxstrat as js
from experiments._measures import gain, scaled_risk
from experiments._populations import REFERENCE, documents
from experiments._report import Report

Runs = dict[str, list[Any]]


def main() -> None:
    report = Report(__doc__)
    model, population = js.models.logistic(), documents()
    sizes = report.size([200, 500, 1000, 2000, 5000, 20_000, 100_000, 200_000], [500, 200_000])
    simulate = partial(js.simulate, model, replicates=report.size(2000, 128))

    runs: Runs = {"supervised": [], "literal": [], "default": [], "learned": []}
    for n in report.progress(sizes, "the talk's experiment"):
        draw = partial(simulate, population, n=n, key=jax.random.key(n))
        default = draw(learned=True)
        runs["supervised"].append(default["supervised"])
        runs["literal"].append(draw(min_count=0, covariance="plugin")["stratified"])
        runs["default"].append(default["stratified"])
        runs["learned"].append(default["learned"])
    exact = js.asymptotics(model, population)
    limits = {name: float(limit.scaled_excess_risk) for name, limit in exact.items()}

    report.table(
        "talk-risk",
        ["n", *runs, "failed"],
        risk_rows(runs, limits),
    )
    report.table(
        "talk-coverage",
        ["n", *runs, "default, symmetric", "width, default ÷ symmetric"],
        coverage_rows(runs),
    )
    report.table(
        "talk-strata",
        ["strata", "number", "½ tr(JΣ)", "gain in the limit", "gain at n = 1,000", "coverage"],
        strata_rows(model, population, partial(simulate, n=1000, key=jax.random.key(1000))),
    )
    report.figure("talk", draw_figure(runs, limits))


def risk_rows(runs: Runs, limits: dict[str, float]) -> Iterator[list[str]]:
    for each in zip(*runs.values(), strict=True):
        yield [f"{each[0].n:,}", *map(scaled_risk, each), f"{max(run.failed for run in each):.1%}"]
    alone, weighted = limits["supervised"], limits["stratified"]
    yield ["limit, ½ tr(JΣ)", *(f"{value:.4f}" for value in (alone, *[weighted] * 3)), ""]


def coverage_rows(runs: Runs) -> Iterator[list[str]]:
    for each in zip(*runs.values(), strict=True):
        default = each[2]
        covered = [*(run.coverage() for run in each), default.coverage(symmetric=True)]
        widths = np.diff(default.conf_int()) / np.diff(default.conf_int(symmetric=True))
        cells = [f"{share.mean():.1%} ({share.min():.1%})" for share in covered]
        yield [f"{default.n:,}", *cells, f"{np.nanmean(widths):.2f}"]


def strata_rows(
    model: js.Model, population: js.Population, simulate: Callable[..., Any]
) -> Iterator[list[Any]]:
    x = population.x
    common = np.argsort(-(population.marginal @ x))
    flipped = (x[:, None] == np.array(REFERENCE["flipped_cells"])).all(-1)
    choices = {
        "each cell": (population, x),
        "the counts of the 5 commonest words": (population, x[:, common[:5]]),
        "the counts of the 3 commonest words": (population, x[:, common[:3]]),
        "the count of the commonest word": (population, x[:, common[:1]]),
        "which words occur, not how often": (population, x > 0),
        "each flipped cell, and all the rest": (population, flipped),
        "each cell, with none flipped: a right model": (documents(flipped=False), x),
    }
    for name, (target, strata) in choices.items():
        exact, found = js.asymptotics(model, target, strata=strata), simulate(target, strata=strata)
        alone, limit = (exact[key].scaled_excess_risk for key in ("supervised", "stratified"))
        yield [
            name,
            len(np.unique(strata, axis=0)),
            f"{limit:.2f}",
            f"{alone / limit:.2f}",
            "{:.2f} ± {:.2f}".format(*gain(found)),
            f"{found['stratified'].coverage().mean():.1%}",
        ]


def draw_figure(runs: Runs, limits: dict[str, float]) -> Any:
    shown = {name: [run for run in found if run.n <= 100_000] for name, found in runs.items()}
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(12.5, 4.4), width_ratios=[3, 2], layout="constrained"
    )
    js.plot.excess_risk(shown, limits=limits, ax=left).set_title("Loss to estimation")
    js.plot.coverage(shown, ax=right).set_title("Coverage, among the fits that succeeded")
    right.tick_params(axis="x", labelsize=8)
    return figure


if __name__ == "__main__":
    main()

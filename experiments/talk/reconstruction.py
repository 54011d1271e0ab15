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
from experiments._populations import REFERENCE, documents
from experiments._report import Report
from experiments._studies import gain, with_error

Runs = dict[str, list[Any]]


def main() -> None:
    report = Report(__doc__)
    model, population = js.models.logistic(), documents()
    sizes = report.size([200, 500, 1000, 2000, 5000, 20_000, 100_000, 200_000], [500, 200_000])
    simulate = partial(js.simulate, model, replicates=report.size(2000, 128))

    draw = partial(simulate, population, n=sizes, key=jax.random.key(0))
    default, literal = draw(learned=True), draw(min_count=0, covariance="plugin")["stratified"]
    runs = {"supervised": default["supervised"], "literal": literal}
    runs |= {"default": default["stratified"], "learned": default["learned"]}
    study, limits = js.Study.of(runs), js.asymptotics(model, population)

    ends = [limits["supervised"], *[limits["stratified"]] * 3]
    for name, measure, limit in [
        ("talk-risk", "excess_risk", lambda end: end.scaled_excess_risk),
        ("talk-error", "squared_error", lambda end: np.trace(end.sigma)),
    ]:
        last = ["limit", *(f"{limit(end):.5g}" for end in ends), ""]
        report.table(name, ["n", *runs, "failed"], [*scaled_rows(study, measure), last])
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


def scaled_rows(study: js.Study, measure: str) -> Iterator[list[str]]:
    for n, part in study.tidy().groupby("n"):
        each = n * part.groupby("estimator", sort=False)[[measure, f"{measure}_mcse"]].first()
        cells = [with_error(*pair) for pair in each.to_numpy()]
        yield [f"{n:,}", *cells, f"{part.failed.max():.1%}"]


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
            with_error(*gain(found)),
            f"{found['stratified'].coverage().mean():.1%}",
        ]


def draw_figure(runs: Runs, limits: dict[str, js.Limit]) -> Any:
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

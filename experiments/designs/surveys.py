"""Do intervals cover under a survey's design, with a weighted pool, and with a dear predictor?

One finite population is sampled again and again. The truth is the fit to all of it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxstrat as js
from experiments._report import Report
from experiments._studies import each_case, percent, span

FORMULA, STRATA, CLUSTERS = "y ~ x + topic", 20, 40
Draw = Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame]


def population(rng: np.random.Generator) -> pd.DataFrame:
    """Strata and clusters both move the outcome, whose model is wrong."""
    cluster = np.repeat(np.arange(STRATA * CLUSTERS), rng.integers(3, 14, STRATA * CLUSTERS))
    stratum, n = cluster // CLUSTERS, len(cluster)
    x = rng.normal(size=n) + rng.normal(size=STRATA * CLUSTERS)[cluster] / 2
    topic = 1.0 * (rng.logistic(size=n) < x - 0.7)
    shift = np.linspace(-1, 1, STRATA)[stratum] + 0.8 * rng.normal(size=STRATA * CLUSTERS)[cluster]
    y = 1.0 * (rng.logistic(size=n) < x + 0.3 * x**2 + topic + shift - 1)
    table = pd.DataFrame({"stratum": stratum, "psu": cluster % CLUSTERS, "x": x, "topic": topic})
    judge, guess = expit(4 * y - 2 + 1.5 * rng.normal(size=n)), abs(topic - (rng.random(n) < 0.1))
    rows = np.bincount(stratum)[stratum]
    return table.assign(
        y=y, judge=judge, verdict=judge > 0.5, guess=guess, psus=CLUSTERS, rows=rows
    )


def clusters(least: int, most: int) -> Draw:
    """So many in the first stratum and in the last."""
    sizes = np.linspace(least, most, STRATA).round()

    def draw(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        rank = rng.random((STRATA, CLUSTERS)).argsort(1)[table.stratum, table.psu]
        return table.assign(w=CLUSTERS / sizes[table.stratum])[rank < sizes[table.stratum]]

    return draw


def stratified_rows(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    rank = pd.Series(rng.random(len(table))).groupby(table.stratum).rank()
    return table[rank <= 10 + 8 * table.stratum]


def weighted_rows(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Drawn with replacement, and four times as often where the outcome is 1."""
    chance = (1 + 3 * table.y) / (1 + 3 * table.y).sum()
    rows = rng.choice(len(table), 1800, p=chance)
    return table.assign(w=1 / (1800 * chance)).iloc[rows].reset_index(drop=True)


def then_label(first: Draw, column: str, labels: int, by: str = "row") -> Draw:
    def draw(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        sample = first(table, rng)
        luck, chance = rng.random(len(sample)), np.full(len(sample), labels / len(sample))
        if by == "cluster":
            luck = rng.random((STRATA, CLUSTERS))[sample.stratum, sample.psu]
        if by == "outcome":  # as many of each
            chance = labels / 2 / sample.groupby("y").y.transform("size").to_numpy()
        if by == "common outcome":
            chance *= np.where(sample.y == 1, 1.6, 0.4)
        return sample.assign(**{column: sample[column].where(luck < chance)}, chance=chance)

    return draw


class Case(NamedTuple):
    name: str
    draw: Draw
    options: dict[str, Any]


SURVEY = {"groups": "psu", "design_strata": "stratum", "population_size": "psus"}
POOL, WEIGHTED = then_label(clusters(6, 16), "y", 350), then_label(weighted_rows, "y", 350)
DEAR = {"dear": "topic", "pool_weights": "w"}
CASES = [
    Case("2 clusters in each stratum", clusters(2, 2), SURVEY),
    Case("15–40% of the clusters", clusters(6, 16), SURVEY),
    Case(
        "3–50% of the rows",
        stratified_rows,
        {"design_strata": "stratum", "population_size": "rows"},
    ),
    Case("those clusters, 350 rows labeled, `strata`", POOL, SURVEY | {"strata": "verdict"}),
    Case("the same, `predictions`", POOL, SURVEY | {"predictions": "judge"}),
    Case(
        "the same, with whole clusters labeled",
        then_label(clusters(6, 16), "y", 350, "cluster"),
        SURVEY | {"predictions": "judge"},
    ),
    Case(
        "a weighted pool, `calibrate`", WEIGHTED, {"pool_weights": "w", "calibrate": ["judge", "x"]}
    ),
    Case("the same, `learn`", WEIGHTED, {"pool_weights": "w", "learn": "judge"}),
    Case(
        "every row, 1,800 labeled, `predictions`",
        then_label(lambda table, _: table.assign(size=len(table)), "y", 1800),
        {"predictions": "judge", "population_size": "size"},
    ),
    Case("a dear predictor, its labels alone", then_label(weighted_rows, "topic", 350), DEAR),
    Case(
        "the same, `predictions`",
        then_label(weighted_rows, "topic", 350),
        DEAR | {"predictions": {"topic": "guess"}},
    ),
    Case(
        "the same, labeled by outcome, `strata`",
        then_label(weighted_rows, "topic", 350, "outcome"),
        DEAR | {"strata": ["y", "guess"]},
    ),
    Case(
        "the same, with about 30 labels for one outcome",
        then_label(weighted_rows, "topic", 350, "common outcome"),
        DEAR | {"strata": ["y", "guess"]},
    ),
]


def answers(sample: pd.DataFrame, **options: Any) -> pd.DataFrame:
    """The coefficients, the mean prediction where the topic is 1, and the outcome's total there."""
    fit = js.fit_formula(FORMULA, sample, **options)
    found = pd.concat(
        [fit.tidy(), fit.average_predictions(at={"topic": 1}), fit.totals("topic")[1:]]
    )
    found.attrs["unbalanced"] = bool(fit.flags & js.Flag.UNBALANCED)
    return found


def main() -> None:
    report, table, lines = Report(__doc__), population(np.random.default_rng(0)), []
    for case, found in each_case(
        report,
        CASES,
        lambda rng, case: case.draw(table, rng),
        {"fit": lambda sample, case: answers(sample, **case.options)},
        truth=answers(table).estimate.to_numpy(),
        measures={"unbalanced": lambda found, _: found.attrs["unbalanced"]},
        replicates=1000,
    ):
        fit = found["fit"]
        cells = span(fit.coverage[:3]), *percent(*fit.coverage[3:]), span(fit.se / fit.sd, ".2f")
        lines.append([case.name, *cells, f"{fit.sd[2]:.3f}", *percent(fit.unbalanced, fit.failed)])
    header = ["sample", "coefficients", "average prediction", "total", "se / sd", "sd for `topic`"]
    report.table("designs", [*header, "`UNBALANCED`", "failed"], lines)


if __name__ == "__main__":
    main()

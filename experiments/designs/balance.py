"""How often is a shift seen in fair labels, and in labels that were aimed?

A mean is estimated with `predictions`, and the model's columns are compared too.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

import jaxstrat as js
from experiments._report import Report
from experiments._studies import each_case, percent, unflagged_misses

POOL, GROUP = 5000, 10
Columns = Callable[[np.random.Generator], np.ndarray]


class Case(NamedTuple):
    """`aim` gives the relative chance of a label, from the judge's score and the other columns."""

    name: str
    labels: int = 300
    columns: Columns = lambda rng: rng.normal(size=(POOL, 3))
    aim: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda score, x: np.ones(POOL)
    told: bool = False  # whether the fit is given the chances
    grouped: bool = False


def uncertain(score: np.ndarray, x: np.ndarray) -> np.ndarray:
    return 0.02 + score * (1 - score)


def high(score: np.ndarray, x: np.ndarray) -> np.ndarray:
    return 0.5 + 2 * score


def by_group(rng: np.random.Generator) -> np.ndarray:
    return rng.normal(size=(POOL // GROUP, 3)).repeat(GROUP, 0)


CASES = [
    Case("fair, 40 labels", 40),
    Case("fair, 300 labels"),
    Case("fair, lognormal columns", 100, lambda rng: rng.lognormal(0, 2, (POOL, 3))),
    Case("fair, columns that are 1 in 2% of rows", 100, lambda rng: rng.random((POOL, 3)) < 0.02),
    Case("fair, 25 columns", 300, lambda rng: rng.normal(size=(POOL, 25))),
    Case("fair, 30 whole groups", 300, by_group, grouped=True),
    Case("high scores favoured", aim=high),
    Case("the same, with their chances", aim=high, told=True),
    Case("uncertain scores favoured", aim=uncertain),
    Case("the same, with their chances", aim=uncertain, told=True),
    Case("two columns that disagree favoured", aim=lambda _, x: 1 + 3.0 * (x[:, 0] * x[:, 1] < 0)),
    Case(
        "chances that differ 30-fold, given", aim=lambda _, x: 1 + 29.0 * (x[:, 0] > 1), told=True
    ),
    Case("high scores slightly favoured", aim=lambda score, _: 1 + score),
]


MODEL = js.Model(lambda theta, x, y: -((y - theta) ** 2) / 2, 0.0)
MEASURES = {
    "unfair": lambda fit, _: abs(fit.balance.before.z).max() > fit.balance.limit,
    "undone": lambda fit, _: fit.report.shifted,
}


def one_fit(rng: np.random.Generator, case: Case) -> tuple[js.Fit, float]:
    """The fit, and the mean of the whole pool."""
    x = 1.0 * case.columns(rng)
    signal = 2 * rng.normal(size=POOL)
    y = 1.0 * (rng.logistic(size=POOL) < 2 * signal - 2 + np.tanh(x[:, 0] * x[:, 1]))
    score = expit(signal + rng.normal(size=POOL) / 2)
    chance = case.aim(score, x)
    chance = chance * case.labels / chance.sum()
    group = np.arange(POOL) // GROUP if case.grouped else np.arange(POOL)
    rows = rng.random(POOL)[group] < chance
    base = 1 / chance[rows] if case.told else None
    weighting = js.prediction_powered(score[rows], pool_x=x, pool_y_pred=score, base_weights=base)
    groups = {"groups": group[rows], "pool_groups": group} if case.grouped else {}
    return js.fit(MODEL, x[rows], y[rows], weighting, throw=False, **groups), y.mean()


def main() -> None:
    report, lines = Report(__doc__), []
    options = {"truth": itemgetter(1), "measures": MEASURES, "replicates": 300}
    for case, found in each_case(report, CASES, one_fit, {"fit": itemgetter(0)}, **options):
        fit = found["fit"]
        shares = fit.unfair, fit.undone, *fit.coverage, *unflagged_misses(fit)
        lines.append([case.name, *percent(*shares)])
    header = ["labels", "the test of balance fails", "a shift is undone", "covered"]
    report.table("balance", [*header, "missed with no flag"], lines)

    _, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    for ax, told in zip(axes, (False, True), strict=True):
        fit, _ = one_fit(np.random.default_rng(1), Case("", aim=uncertain, told=told))
        js.plot.balance(fit, ax=ax).set_title("with their chances" if told else "uncertain rows")
    report.figure("balance", axes[0].figure)


if __name__ == "__main__":
    main()

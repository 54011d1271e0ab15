"""How often is a shift seen in fair labels, and in labels that were aimed?

A mean is estimated with `predictions`, and the model's columns are compared too.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

import jaxstrat as js
from experiments._report import Report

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


def first_is_the_mean(theta: Any, x: Any, y: Any) -> Any:
    return -((y - theta) ** 2) / 2


MODEL = js.Model(first_is_the_mean, 0.0)


def one_fit(case: Case, rng: np.random.Generator) -> tuple[js.Fit, bool]:
    """The fit, and whether its interval holds the mean of the whole pool."""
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
    fit = js.fit(MODEL, x[rows], y[rows], weighting, throw=False, **groups)
    low, high = fit.conf_int()[0]
    return fit, low <= y.mean() <= high


def main() -> None:
    report, rng, lines = Report(__doc__), np.random.default_rng(0), []
    warnings.simplefilter("ignore", js.JaxstratWarning)
    for case in report.progress(report.size(CASES, CASES[:2]), "samples"):
        fits, covered = zip(*(one_fit(case, rng) for _ in range(report.size(300, 2))), strict=True)
        flagged = np.array([fit.flags != 0 for fit in fits])
        unfair = np.mean([abs(fit.balance.before.z).max() > fit.balance.limit for fit in fits])
        undone = np.mean([fit.report.shifted for fit in fits])
        shares = unfair, undone, np.mean(covered), np.mean(~flagged & ~np.array(covered))
        lines.append([case.name, *(f"{share:.1%}" for share in shares)])
    header = [
        "labels",
        "the test of balance fails",
        "a shift is undone",
        "covered",
        "missed with no flag",
    ]
    report.table("balance", header, lines)

    _, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    for ax, told in zip(axes, (False, True), strict=True):
        fit, _ = one_fit(Case("", aim=uncertain, told=told), np.random.default_rng(1))
        js.plot.balance(fit, ax=ax).set_title("with their chances" if told else "uncertain rows")
    report.figure("balance", axes[0].figure)


if __name__ == "__main__":
    main()

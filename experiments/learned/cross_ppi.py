"""How does the learned weighting compare with cross-PPI, on the same draws?"""

from functools import partial

import numpy as np
import ppi_py
from joblib import Parallel, delayed
from sklearn.ensemble import HistGradientBoostingRegressor

from experiments._learning_populations import POPULATIONS, Rows
from experiments._measures import paired_ratio
from experiments._report import Report

FOLDS = 5
SIZES = {
    "curved, 2 features": 500,
    "curved, 20 features": 500,
    "two interactions among 20": 500,
    "a right model": 300,
    "diamonds": 300,
    "diamonds, with cut, colour and clarity": 300,
    "late flights": 300,
}


def cross_ppi(kind: str, x: np.ndarray, table: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The intervals, with boosted trees as the learner. The labeled rows come first."""
    n = len(y)
    fold, own, others = np.arange(n) % FOLDS, np.zeros(n), []
    for k in range(FOLDS):
        trees = HistGradientBoostingRegressor(max_iter=60, max_leaf_nodes=8, min_samples_leaf=5)
        predicted = trees.fit(table[:n][fold != k], y[fold != k]).predict(table)
        predicted = predicted.clip(y.min(), y.max())
        own[fold == k] = predicted[:n][fold == k]
        others.append(predicted[n:])
    # ppi_py 0.2.3 fails on its own default for these options.
    logistic = partial(ppi_py.crossppi_logistic_ci, optimizer_options={})
    method = logistic if kind == "logistic" else ppi_py.crossppi_ols_ci
    return np.column_stack(method(x[:n], y, own, x[n:], np.column_stack(others), alpha=0.05))


def measure(rows: Rows, n: int, draws: int) -> list[str]:
    pools = rows.pools(n, draws)
    table = rows.x if rows.features is None else np.hstack([rows.x, rows.features])
    jobs = (delayed(cross_ppi)(rows.kind, rows.x[p], table[p], rows.y[p[:n]]) for p in pools)
    theirs = np.array(Parallel(n_jobs=-1)(jobs))
    alone, learned = rows.fits(pools)
    ok = alone.ok & learned.ok
    found = (learned.coef, learned.conf_int()), (theirs.mean(-1), theirs)
    return [
        *(paired_ratio(rows.risks(coef[ok]), rows.risks(alone.coef[ok])) for coef, _ in found),
        *(f"{rows.covered(intervals[ok]).mean():.1%}" for _, intervals in found),
    ]


def main() -> None:
    report, lines = Report(__doc__), []
    sizes = report.size(SIZES, {"curved, 2 features": 100})
    for name in report.progress(sizes, "cross-PPI"):
        rows = POPULATIONS[name]()
        lines.append(
            [name, sizes[name], rows.bound(), *measure(rows, sizes[name], report.size(150, 4))]
        )
    header = ["population", "n", "bound", "learned", "cross-PPI", "coverage: learned", "cross-PPI"]
    report.table("cross-ppi", header, lines)


if __name__ == "__main__":
    main()

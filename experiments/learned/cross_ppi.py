"""How does the learned weighting compare with cross-PPI, on the same draws?"""

from functools import partial

import numpy as np
import ppi_py
from sklearn.ensemble import HistGradientBoostingRegressor

from experiments._learning_populations import POPULATIONS, Pool
from experiments._report import Report
from experiments._studies import percent, risk_ratio, study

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


def cross_ppi(kind: str, pool: Pool) -> dict[str, np.ndarray]:
    """With boosted trees as the learner."""
    (x, features, y), n = pool, len(pool.y)
    table = x if features is None else np.hstack([x, features])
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
    ends = method(x[:n], y, own, x[n:], np.column_stack(others), alpha=0.05)
    return {"estimate": np.mean(ends, 0), "conf_int": ends}


def main() -> None:
    report, lines, names = Report(__doc__), [], ["learned", "cross-PPI"]
    for name, n in report.size(SIZES, {"curved, 2 features": 100}).items():
        rows = POPULATIONS[name]()
        fits, best = rows.fits() | {"cross-PPI": partial(cross_ppi, rows.kind)}, rows.best
        found = study(report, rows.labeled(n), fits, truth=best.coef, replicates=150, jit=False)
        covered = percent(*(found[name].coverage.mean() for name in names))
        lines.append(
            [name, n, rows.bound(), *(risk_ratio(found, k, best.J) for k in names), *covered]
        )
    header = ["population", "n", "bound", "learned", "cross-PPI", "coverage: learned", "cross-PPI"]
    report.table("cross-ppi", header, lines)


if __name__ == "__main__":
    main()

"""Does the learned weighting undo a shift that it is not told of, and do its intervals cover?"""

import warnings
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import jaxstrat as js
from experiments._learning_populations import POOL, Rows
from experiments._report import Report
from experiments.learned._shifts import TUNED, UNTUNED, Shifted

LABELS = 500
COLUMNS = ["learned", "raking", "a classifier", "no weights", "coverage", "seen", "flagged"]


def classifier_ratio(own: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """The odds of being in the pool, by a logistic regression on splines of each column."""
    classifier = make_pipeline(SplineTransformer(4), LogisticRegression(max_iter=500))
    classifier.fit(np.r_[own, pool], np.arange(len(own) + len(pool)) >= len(own))
    return np.exp(classifier.decision_function(own))


def one_draw(rows: Rows, z: np.ndarray, chance: np.ndarray, learner: Any, seed: int) -> Any:
    """The learned fit, and the estimates by the true ratio and by each rival."""
    rng, features = np.random.default_rng(seed), rows.features
    own = np.searchsorted(np.cumsum(chance), rng.random(LABELS) * chance.sum())
    pool = rng.integers(len(z), size=POOL * LABELS)
    given = {} if features is None else {"features": features[own], "pool": features[pool]}
    data = rows.model, rows.x[own], rows.y[own]
    fit = js.fit(*data, js.learned(**given, pool_x=rows.x[pool], learner=learner), throw=False)
    rivals = [
        js.importance_weights(1 / chance[own]),
        js.calibrate(z[own], pool=z[pool]),
        js.importance_weights(classifier_ratio(z[own], z[pool])),
        None,
    ]
    return fit, [js.fit(*data, rival, covariance=None, throw=False).coef for rival in rivals]


def measure(case: Shifted, draws: int) -> list[str]:
    rows = case.population()
    z = np.column_stack([rows.x[:, 1:]] + [rows.features] * (rows.features is not None))
    z = (z - z.mean(0)) / z.std(0)
    chance = case.chance(z.T)
    fits, rivals = zip(
        *(one_draw(rows, z, chance, case.learner, s) for s in range(draws)), strict=True
    )
    estimates = [[fit.coef for fit in fits], *np.swapaxes(rivals, 0, 1)]
    learned, true_ratio, *others = (np.nanmean(rows.risks(np.array(a))) for a in estimates)
    covered = rows.covered(np.array([fit.conf_int() for fit in fits]))
    flagged = np.array([fit.flags != 0 or not fit.ok for fit in fits])
    return [
        *(f"{risk / true_ratio:.2f}" for risk in (learned, *others)),
        f"{covered.mean():.1%} ({covered.mean(0).min():.1%})",
        f"{np.mean([fit.report.shifted for fit in fits]):.0%}",
        f"{flagged.mean():.0%}",
        f"{(~covered & ~flagged[:, None]).mean(0).max():.1%}",
    ]


def main() -> None:
    report, header = Report(__doc__), ["population", *COLUMNS, "misses with no flag"]
    warnings.simplefilter("ignore", js.JaxstratWarning)
    for table, cases in ("learned-shift", TUNED), ("learned-shift-untuned", UNTUNED):
        names = report.progress(report.size(list(cases), list(cases)[-1:]), table)
        report.table(table, header, [[n, *measure(cases[n], report.size(400, 3))] for n in names])


if __name__ == "__main__":
    main()

"""Does the learned weighting undo a shift that it is not told of, and do its intervals cover?"""

from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import jaxstrat as js
from experiments._learning_populations import POOL
from experiments._report import Report
from experiments._studies import coverage, generator, risks, study, unflagged_misses
from experiments.learned._shifts import TUNED, UNTUNED, Shifted

LABELS = 500
COLUMNS = ["learned", "raking", "a classifier", "no weights", "coverage", "seen", "flagged"]


def classifier_ratio(own: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """The odds of being in the pool, by a logistic regression on splines of each column."""
    classifier = make_pipeline(SplineTransformer(4), LogisticRegression(max_iter=500))
    classifier.fit(np.r_[own, pool], np.arange(len(own) + len(pool)) >= len(own))
    return np.exp(classifier.decision_function(own))


def measure(report: Report, case: Shifted) -> list[str]:
    rows = case.population()
    features, z = (
        rows.features,
        np.column_stack([rows.x[:, 1:]] + [rows.features] * (rows.features is not None)),
    )
    z = (z - z.mean(0)) / z.std(0)
    chance = case.chance(z.T)
    steps = np.cumsum(chance / chance.sum())

    def draw(key: jax.Array) -> tuple[np.ndarray, np.ndarray]:
        rng = generator(key)
        return np.searchsorted(steps, rng.random(LABELS)), rng.integers(len(z), size=POOL * LABELS)

    def learned(own: np.ndarray, pool: np.ndarray) -> js.Weighting:
        given = {} if features is None else {"features": features[own], "pool": features[pool]}
        return js.learned(**given, pool_x=rows.x[pool], learner=case.learner)

    def fit(weighting: Any, drawn: tuple[np.ndarray, np.ndarray]) -> js.Fit:
        own, covariance = drawn[0], "jackknife" if weighting is learned else None
        return js.fit(
            rows.model, rows.x[own], rows.y[own], weighting(*drawn), covariance=covariance
        )

    weightings = {
        "true ratio": lambda own, _: js.importance_weights(1 / chance[own]),
        "learned": learned,
        "raking": lambda own, pool: js.calibrate(z[own], pool=z[pool]),
        "a classifier": lambda own, pool: js.importance_weights(classifier_ratio(z[own], z[pool])),
        "no weights": lambda *_: None,
    }
    fits = {name: partial(fit, weighting) for name, weighting in weightings.items()}
    options = {"replicates": 400, "tiny": 3, "jit": False, "measures": {"seen": seen}}
    found = study(report, draw, fits, truth=rows.best.coef, **options)
    true_ratio, *others = (np.nanmean(risks(each, rows.best.J)) for each in found.values())
    own = found["learned"]
    shares = f"{own.seen:.0%}", f"{own.flagged:.0%}", f"{unflagged_misses(own).max():.1%}"
    return [*(f"{risk / true_ratio:.2f}" for risk in others), coverage(own), *shares]


def seen(fit: js.Fit, _: Any) -> bool | None:
    return getattr(fit.report, "shifted", None)


def main() -> None:
    report, header = Report(__doc__), ["population", *COLUMNS, "misses with no flag"]
    for table, cases in ("learned-shift", TUNED), ("learned-shift-untuned", UNTUNED):
        names = report.size(list(cases), list(cases)[-1:])
        report.table(table, header, [[name, *measure(report, cases[name])] for name in names])


if __name__ == "__main__":
    main()

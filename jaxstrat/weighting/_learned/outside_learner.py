"""Cross-fit a scikit-learn estimator, outside the compiled program. Tables have rows first."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat.weighting._learned.cross_fit import Predictions
from jaxstrat.weighting._learned.folds import FOLDS, UNSEEN, Folds
from jaxstrat.weighting._learned.labels import limits

_BLOCK = 50_000


def check_learner(learner: Any) -> None:
    if isinstance(learner, type) or not all(
        hasattr(learner, method) for method in ("fit", "predict", "get_params")
    ):
        raise InputError(
            "`learner` must be a scikit-learn regressor or classifier, such as "
            f"RandomForestRegressor(), not {learner!r}."
        )


def cross_fit_outside(
    learner: Any,
    table: Any,
    pool: Any,
    folds: Folds,
    targets: np.ndarray,
    mass: np.ndarray,
    seed: int,
) -> Predictions:
    found = Predictions(*(np.zeros((len(targets), t.shape[0])) for t in (table, pool)))
    for k in range(FOLDS):
        if not len(seen := np.flatnonzero((folds.labeled != k) & (mass > 0))):
            continue
        predict = _trained(learner, table[seen], targets[:, seen].T, mass[seen], seed)
        for predictions, rows, fold in zip(found, (table, pool), folds[:2], strict=True):
            share = np.where(fold == UNSEEN, 1 / FOLDS, fold == k)
            wanted = np.flatnonzero(share)
            for start in range(0, len(wanted), _BLOCK):
                block = wanted[start : start + _BLOCK]
                predictions[:, block] += share[block] * predict(rows[block]).T
    if not all(np.isfinite(predictions).all() for predictions in found):
        raise InputError(f"`learner` predicted NaN for some rows. Try another than {learner!r}.")
    return found


def _trained(
    learner: Any, table: Any, targets: np.ndarray, mass: np.ndarray, seed: int
) -> Callable[[Any], np.ndarray]:
    """A function that predicts the targets of some rows."""
    from sklearn.base import clone, is_classifier
    from sklearn.utils.validation import has_fit_parameter

    def fitted(y: np.ndarray) -> Any:
        fresh = clone(learner)
        unset = [
            k for k, v in fresh.get_params().items() if k.endswith("random_state") and v is None
        ]
        weighted = np.ptp(mass) > 0 and has_fit_parameter(fresh, "sample_weight")
        fresh.set_params(**dict.fromkeys(unset, seed))
        fresh.fit(table, y, **({"sample_weight": mass} if weighted else {}))
        return fresh

    classes, codes = np.unique(targets, axis=0, return_inverse=True)
    if len(classes) == 1:
        return lambda rows: classes.repeat(rows.shape[0], axis=0)
    if is_classifier(learner):
        if len(classes) > max(2, len(codes) / 2):
            raise InputError(
                f"`learner` is a classifier, but {len(codes)} labels take {len(classes)} different "
                "values. Use a regressor."
            )
        model = fitted(codes.ravel())
        if hasattr(model, "predict_proba"):
            return lambda rows: model.predict_proba(rows) @ classes
        return lambda rows: classes[model.predict(rows)]

    believed = limits(targets.T, mass)
    models = {j: fitted(targets[:, j]) for j in np.flatnonzero(np.ptp(targets, axis=0))}

    def predict(rows: Any) -> np.ndarray:
        values = np.tile(targets[0], (rows.shape[0], 1))
        for j, model in models.items():
            values[:, j] = np.ravel(model.predict(rows))
        return believed.tame(values)

    return predict

"""Cross-fit a scikit-learn estimator, outside the compiled program. Tables have rows first."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._numerics.blocks import rows_last
from jaxstrat.weighting._learned.cross_fit import Predictions
from jaxstrat.weighting._learned.features import as_table
from jaxstrat.weighting._learned.folds import FOLDS, UNSEEN, Folds
from jaxstrat.weighting._learned.labels import Labels, limits

_BLOCK = 50_000


def check_learner(learner: Any) -> None:
    # A stack has no `predict` until it is fitted.
    needed = "fit", "get_params", "score" if hasattr(learner, "final_estimator") else "predict"
    if isinstance(learner, type) or not all(hasattr(learner, method) for method in needed):
        raise InputError(
            "`learner` must be a scikit-learn regressor or classifier, such as "
            f"RandomForestRegressor(), not {learner!r}."
        )


def cross_fit_outside(
    learner: Any,
    table: Any,
    pool: Any,
    folds: Folds,
    labels: Labels,
    mass: np.ndarray,
    seed: int,
) -> Predictions:
    from sklearn.base import clone

    learner = copy.deepcopy(clone(learner))  # a clone may share a frozen estimator
    _seed(learner, seed)
    targets, classes = np.asarray(labels.targets), _classes(labels)
    found = Predictions(*(np.zeros((len(targets), t.shape[0])) for t in (table, pool)))
    for k in range(FOLDS):
        if not len(seen := np.flatnonzero((folds.labeled != k) & (mass > 0))):
            continue
        predict = _trained(learner, table[seen], targets[:, seen].T, classes[seen], mass[seen])
        for predictions, rows, fold in zip(found, (table, pool), folds[:2], strict=True):
            share = np.where(fold == UNSEEN, 1 / FOLDS, fold == k)
            wanted = np.flatnonzero(share)
            for start in range(0, len(wanted), _BLOCK):
                block = wanted[start : start + _BLOCK]
                predictions[:, block] += share[block] * predict(rows[block]).T
    if not all(np.isfinite(predictions).all() for predictions in found):
        raise InputError(f"`learner` predicted NaN for some rows. Try another than {learner!r}.")
    return found


def _seed(part: Any, seed: int) -> None:
    """Set each `random_state` that is None, in splitters and a search's candidates too."""
    if hasattr(part, "get_params") or hasattr(part, "get_n_splits"):
        if getattr(part, "random_state", seed) is None:
            part.random_state = seed
        part = {} if isinstance(part, type) else vars(part)
    if isinstance(part, dict | list | tuple):
        for inner in part.values() if isinstance(part, dict) else part:
            _seed(inner, seed)


def _classes(labels: Labels) -> np.ndarray:
    """What a classifier is told: the label itself if it is a whole number, or else its rank."""
    table = np.asarray(as_table(rows_last(labels.y)))
    if len(table) == 1 and (table % 1 == 0).all():
        return table[0].astype(int)
    return np.unique(table, axis=1, return_inverse=True)[1].ravel()


def _weight_argument(learner: Any) -> str | None:
    """The argument of `fit` by which weights reach the estimator that makes the predictions."""
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(learner, Pipeline):
        name, last = learner.steps[-1]
        return (inner := _weight_argument(last)) and f"{name}__{inner}"
    if hasattr(learner, "refit") and hasattr(learner, "estimator"):  # a search
        return _weight_argument(learner.estimator)
    if hasattr(learner, "regressor"):  # with a transformed target
        return "sample_weight" if learner.regressor is None else _weight_argument(learner.regressor)
    if hasattr(learner, "estimators"):  # voting or stacking, which gives them to all or to none
        members = [member for _, member in learner.estimators if member != "drop"]
        members += [last] if (last := getattr(learner, "final_estimator", None)) is not None else []
        takes_them = all(_weight_argument(member) == "sample_weight" for member in members)
    else:
        takes_them = has_fit_parameter(learner, "sample_weight")
    return "sample_weight" if takes_them else None


def _trained(
    learner: Any, table: Any, targets: np.ndarray, classes: np.ndarray, mass: np.ndarray
) -> Callable[[Any], np.ndarray]:
    """A function that predicts the targets of some rows."""
    from sklearn import config_context
    from sklearn.base import clone, is_classifier

    argument = _weight_argument(learner) if np.ptp(mass) > 0 else None

    def fitted(y: np.ndarray) -> Any:
        fresh = clone(learner)
        with config_context(enable_metadata_routing=False):  # for this thread alone
            fresh.fit(table, y, **({argument: mass} if argument else {}))
        return fresh

    distinct, first = np.unique(classes, return_index=True)
    if len(distinct) == 1:
        return lambda rows: targets[first].repeat(rows.shape[0], axis=0)
    if is_classifier(learner):
        if len(distinct) > max(2, len(classes) / 2):
            raise InputError(
                f"`learner` is a classifier, but {len(classes)} labels take {len(distinct)} "
                "different values. Use a regressor."
            )
        model = fitted(classes)
        if hasattr(model, "predict_proba"):
            return lambda rows: model.predict_proba(rows) @ targets[first]
        return lambda rows: targets[first[np.searchsorted(distinct, model.predict(rows))]]

    believed = limits(targets.T, mass)
    models = {j: fitted(targets[:, j]) for j in np.flatnonzero(np.ptp(targets, axis=0))}

    def predict(rows: Any) -> np.ndarray:
        values = np.tile(targets[0], (rows.shape[0], 1))
        for j, model in models.items():
            values[:, j] = np.ravel(model.predict(rows))
        return believed.tame(values)

    return predict

"""Cross-fit a user's learner, outside the compiled program. Tables have rows first."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._numerics.blocks import rows_last
from jaxstrat.weighting._features import as_table
from jaxstrat.weighting._learned.cross_fit import Predictions
from jaxstrat.weighting._learned.folds import FOLDS, UNSEEN, Folds
from jaxstrat.weighting._learned.labels import Labels, limits

_BLOCK = 50_000


# From the rows that it may see, a function that predicts the targets of some rows of a side.
Training = Callable[[np.ndarray], Callable[[int, np.ndarray], np.ndarray]]


def is_function(learner: Any) -> bool:
    return callable(learner) and not isinstance(learner, type) and not hasattr(learner, "fit")


def check_learner(learner: Any) -> None:
    # A stack has no `predict` until it is fitted.
    needed = "fit", "get_params", "score" if hasattr(learner, "final_estimator") else "predict"
    estimator = not isinstance(learner, type) and all(hasattr(learner, name) for name in needed)
    if not (estimator or is_function(learner)):
        raise InputError(
            "`learner` must be a scikit-learn regressor or classifier, such as "
            f"RandomForestRegressor(), or a function (x, y, weights) -> predict, not {learner!r}."
        )


def cross_fit_outside(
    learner: Any, sides: tuple[Any, Any], folds: Folds, labels: Labels, mass: np.ndarray, seed: int
) -> Predictions:
    """`sides` are what the learner is given of the labeled rows, and of the pool."""
    training = _of_function if is_function(learner) else partial(_of_estimator, seed=seed)
    train = training(learner, sides, labels, mass)
    found = Predictions(*(np.zeros((len(labels.targets), len(fold))) for fold in folds[:2]))
    for k in range(FOLDS):
        if not len(seen := np.flatnonzero((folds.labeled != k) & (mass > 0))):
            continue
        predict = train(seen)
        for side, (predictions, fold) in enumerate(zip(found, folds[:2], strict=True)):
            share = np.where(fold == UNSEEN, 1 / FOLDS, fold == k)
            wanted = np.flatnonzero(share)
            for start in range(0, len(wanted), _BLOCK):
                block = wanted[start : start + _BLOCK]
                predictions[:, block] += share[block] * predict(side, block)
    if not all(np.isfinite(predictions).all() for predictions in found):
        raise InputError(f"`learner` predicted NaN for some rows. Try another than {learner!r}.")
    return found


def _take(data: Any, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda a: a.iloc[rows] if hasattr(a, "iloc") else a[rows], data)


def _of_function(
    learner: Any, sides: tuple[Any, Any], labels: Labels, mass: np.ndarray
) -> Training:
    y = jax.tree.map(lambda a: a[:, 0] if a.shape[1:] == (1,) else a, labels.y)

    def train(seen: np.ndarray) -> Callable[[int, np.ndarray], np.ndarray]:
        predict = learner(*_take((sides[0], y, mass), seen))
        if not callable(predict):
            raise InputError(f"`learner` must return a function that predicts, not {predict!r}.")
        return lambda side, rows: labels.read(predict(_take(sides[side], rows)), len(rows))

    return train


def _of_estimator(
    learner: Any, sides: tuple[Any, Any], labels: Labels, mass: np.ndarray, seed: int
) -> Training:
    from sklearn.base import clone

    learner = copy.deepcopy(clone(learner))  # a clone may share a frozen estimator
    _seed(learner, seed)
    given = sides[0], np.asarray(labels.targets).T, _classes(labels), mass

    def train(seen: np.ndarray) -> Callable[[int, np.ndarray], np.ndarray]:
        predict = _trained(learner, *_take(given, seen))
        return lambda side, rows: predict(_take(sides[side], rows)).T

    return train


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

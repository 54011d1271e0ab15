"""Hard and soft predictions of a label, and the score that each stands for."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import Check, outside
from jaxstrat._input.containers import to_float
from jaxstrat._numerics.arrays import same_tree
from jaxstrat._numerics.backend import xp
from jaxstrat.models._model import Model
from jaxstrat.models._other_labels import commonest_labels, two_labels
from jaxstrat.weighting._limits import Limits
from jaxstrat.weighting._pilot import Pilot

# The bulk of the predictions leaves out this share at each end. It is no simple fraction, so that
# rounding never decides on which side of it a row falls.
_TAIL = 0.020_000_1


def read_predictions(
    y_pred: PyTree, name: str, model: Model, y: PyTree
) -> tuple[PyTree, Iterable[Check]]:
    """Predictions shaped as the labels `y`, or as class probabilities, and their checks."""
    if not same_tree(y_pred, y):
        raise InputError(f"`{name}` must be a pytree of the same structure as `y`.")
    classes = model._structure.classes
    if _are_probabilities(y_pred, y, axis=1):
        if classes is not None and y_pred.shape[1] != classes:
            raise InputError(f"`{name}` has {y_pred.shape[1]} columns, for {classes} classes.")
        bad = (y_pred < 0) | (y_pred > 1)
        return to_float(y_pred), [outside(y_pred, bad, name, "probabilities from 0 to 1")]

    def shaped(predicted: Array, label: Array) -> Array:
        if math.prod(predicted.shape[1:]) != math.prod(label.shape[1:]):
            raise InputError(
                f"A row of `{name}` has shape {predicted.shape[1:]}, but a label has shape "
                f"{label.shape[1:]}. Only class labels take probabilities; for a binary label, "
                "pass the probability of 1."
            )
        predicted = predicted.reshape(len(predicted), *label.shape[1:])
        return to_float(predicted) if label.dtype.kind == "f" else predicted

    y_pred = jax.tree.map(shaped, y_pred, y)

    def checks() -> Iterator[Check]:
        if classes is None:
            yield from model._y.checks(y_pred, name)
        else:
            bad = (y_pred < 0) | (y_pred > classes - 1)
            yield outside(y_pred, bad, name, f"classes from 0 to {classes - 1}")

    return y_pred, checks()


def tamer(y_pred: PyTree, y: PyTree, count: Array) -> Callable[[PyTree], PyTree]:
    """A function that moves wild predictions to the nearest plausible value. Rows are first.

    A value is plausible within the range of the labels and of the bulk of their predictions.
    """

    def plausible(predicted: Array, label: Array) -> Limits:
        order = xp.argsort(predicted, axis=0, stable=True)
        below = xp.cumsum(count[order], axis=0) / count.sum()
        place = xp.stack([(below <= _TAIL).sum(0), (below < 1 - _TAIL).sum(0)])
        low, high = xp.take_along_axis(xp.take_along_axis(predicted, order, 0), place, 0)
        return Limits.around(xp.minimum(low, label.min(0)), xp.maximum(high, label.max(0)))

    if _are_probabilities(y_pred, y, axis=1):
        return lambda predictions: predictions
    limits = jax.tree.map(plausible, y_pred, y)
    return lambda predictions: jax.tree.map(lambda a, own: own.tame(a), predictions, limits)


def fixed_labels(pilot: Pilot) -> PyTree:
    """Two labels whose scores serve as controls. How classes are numbered plays no part."""
    y, rows = pilot.estimator.y, pilot.estimator.rows
    if not is_class(y):
        return two_labels(y)
    return commonest_labels(y, pilot.mass, rows.map(partial(pilot.loss.values, pilot.theta)))


def predicted_labels(y_pred: PyTree, y: PyTree) -> tuple[PyTree, Array]:
    """The labels that the predictions of a block stand for, on a first axis, and their shares.

    A fractional prediction of an integer label is a mix of the two labels beside it, so that a
    model which indexes by its label can take it.
    """
    if _are_probabilities(y_pred, y, axis=0):
        classes = xp.indices(y_pred.shape)[0].reshape(len(y_pred), *y.shape[1:], -1)
        return classes.astype(y.dtype), y_pred
    if is_class(y) and y_pred.dtype.kind == "f":
        low, high = xp.floor(y_pred), xp.ceil(y_pred)
        part = (y_pred - low).reshape(-1)
        return xp.stack([low, high]).astype(y.dtype), xp.stack([1 - part, part])
    labels = jax.tree.map(lambda a: a[None], nearest_labels(y_pred, y))
    return labels, np.ones((1, jax.tree.leaves(labels)[0].shape[-1]))


def nearest_labels(y_pred: PyTree, y: PyTree) -> PyTree:
    """The labels that come nearest to the predictions of a block."""

    def cast(predicted: Array, label: Array) -> Array:
        whole = label.dtype.kind == "i" and predicted.dtype.kind == "f"
        return xp.round(predicted).astype(label.dtype) if whole else predicted

    if _are_probabilities(y_pred, y, axis=0):
        return y_pred.argmax(0).reshape(*y.shape[1:], -1).astype(y.dtype)
    return jax.tree.map(cast, y_pred, y)


def is_class(y: PyTree) -> bool:
    return hasattr(y, "dtype") and y.dtype.kind == "i" and y.shape[1:] in ((), (1,))


def _are_probabilities(y_pred: PyTree, y: PyTree, axis: int) -> bool:
    return is_class(y) and y_pred.ndim == 2 and y_pred.shape[axis] > 1

"""From labels to the targets that a learner predicts, and from its predictions to scores.

A prediction stands for a few labels with a share each, and its score is the mean over those.
"""

import math
from itertools import accumulate, pairwise
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import rows_last
from jaxstrat._numerics.control import vmap
from jaxstrat._numerics.linalg import where_positive
from jaxstrat.models._model import Structure
from jaxstrat.weighting._features import as_table
from jaxstrat.weighting._limits import Limits

# The whole-number label of a user's model is learned as a class if it has at most this many values.
_MOST_CLASSES = 10
# A label with more parts than this is not interpolated, which takes a score for each part.
_MOST_PARTS = 8
# An end of the range that has more than this share of the labels is a bound, as 0 is of counts.
_AT_A_BOUND = 0.051
# Beyond the labels, a score is extrapolated by at most this many of the last gap between them.
_MOST_GAPS = 1e6


class Labels:
    """`y` has rows first, and every other array has them last."""

    def __init__(self, y: PyTree, structure: Structure, most: int = _MOST_CLASSES) -> None:
        # None of these may wait for its first use, which could be inside a loop that is traced.
        self.y, self.structure, self._table = y, structure, as_table(rows_last(y))
        self._sorted, self._most = xp.sort(self._table, axis=1), most
        self._values = self._distinct_values()
        self.targets = self._targets()

    def _targets(self) -> Array:
        """An indicator for each class, or else the label's parts."""
        if self.structure.classes is not None:
            return 1.0 * (self._table == np.arange(self.structure.classes)[:, None])
        if not self._may_be_classes:
            return self._table
        values, few = self._values
        as_number = self._table * (np.arange(len(values)) == 0)[:, None]
        return xp.where(few, self._table == values[:, None], as_number)

    def read(self, predicted: PyTree, rows: int) -> Array:
        """The targets that a user's predictions stand for: labels, or the chances of classes."""
        values, few = self._values
        if self.structure.classes is not None:
            values, few = np.arange(self.structure.classes), True
        classes = self.structure.classes is not None or self._may_be_classes
        table = as_table(rows_last(checked(predicted, self.y, rows, len(self._table) == 1)))
        if len(table) > len(self._table):
            codes = np.arange(len(table))
            if not np.isin(self._table, codes).all():
                raise InputError(
                    f"`learner` predicted {len(table)} chances, but the labels are not the classes "
                    f"0 to {codes[-1]}."
                )
            if classes and few:
                return 1.0 * (values[:, None] == codes) @ table
            table = (table.argmax(0) if classes else codes @ table)[None]
        if classes and few:
            return (1 - abs(table - values[:, None])).clip(0)
        return np.pad(table, [(0, len(self.targets) - len(table)), (0, 0)])

    def place(self, predicted: Array) -> Array | None:
        """For `mix`: the rank of the label next above each prediction, if it needs that."""
        if self.structure.built_in or self.structure.classes or len(self._table) > _MOST_PARTS:
            return None
        above = vmap(xp.searchsorted)(self._sorted, predicted[: len(self._table)])
        return above.clip(1, len(self._table[0]) - 1).astype(np.int32)

    def mix(self, predicted: Array, place: Array | None) -> "Mix":
        """The labels (k, parts, rows) that predictions stand for, and their shares (k, rows)."""
        if self.structure.classes is not None:
            return _over_classes(xp.arange(self.structure.classes), predicted)
        if place is None:
            return predicted[None], xp.ones((1, predicted.shape[-1]))
        if not self._may_be_classes:
            return self._between(predicted, place)
        values, few = self._values
        as_classes = _over_classes(xp.where(xp.isfinite(values), values, values[0]), predicted)
        if not tracing():
            return as_classes if few else self._between(predicted[:1], place)
        labels, shares = self._between(predicted[:1], place)
        labels = xp.pad(labels, [(0, self._most - 2), (0, 0), (0, 0)], mode="edge")
        shares = xp.pad(shares, [(0, self._most - 2), (0, 0)])
        return xp.where(few, as_classes[0], labels), xp.where(few, as_classes[1], shares)

    def likeliest(self, predicted: Array, place: Array | None) -> PyTree:
        labels, shares = self.mix(predicted, place)
        return self.as_label(xp.take_along_axis(labels, shares.argmax(0)[None, None], 0)[0])

    def as_label(self, table: Array) -> PyTree:
        """Parts of shape (parts, rows), in the structure and types of `y`."""
        leaves, structure = jax.tree.flatten(self.y)
        ends = accumulate((math.prod(leaf.shape[1:]) for leaf in leaves), initial=0)
        parts = [table[start:end] for start, end in pairwise(ends)]
        typed = [
            (part if leaf.dtype.kind == "f" else xp.round(part)).astype(leaf.dtype)
            for part, leaf in zip(parts, leaves, strict=True)
        ]
        shaped = (a.reshape(*leaf.shape[1:], -1) for a, leaf in zip(typed, leaves, strict=True))
        return jax.tree.unflatten(structure, shaped)

    def _between(self, predicted: Array, above: Array) -> "Mix":
        """The nearest values that were seen, and each part in turn moved to the one beyond.

        A user's model may take only certain values, such as −1 and 1. The shares keep the mean.
        """
        rows = xp.arange(len(predicted))[:, None]
        low, high = self._sorted[rows, above - 1], self._sorted[rows, above]
        part = ((predicted - low) / where_positive(high - low)).clip(-_MOST_GAPS, _MOST_GAPS)
        near, far = xp.where(part > 0.5, high, low), xp.where(part > 0.5, low, high)
        moved = xp.where(xp.eye(len(near), dtype=bool)[..., None], far, near)
        shares = xp.minimum(part, 1 - part)
        return xp.concatenate([near[None], moved]), xp.vstack([1 - shares.sum(0), shares])

    @property
    def _may_be_classes(self) -> bool:
        return len(self._table) == 1 and jax.tree.leaves(self.y)[0].dtype.kind == "i"

    def _distinct_values(self) -> tuple[Array, Array]:
        """The lowest distinct labels, padded with infinity, and whether they are all there are."""
        in_order = self._sorted[0]
        rank = xp.cumsum(xp.diff(in_order, prepend=in_order[:1]) > 0)
        few, size = rank[-1] < self._most, self._most
        # The learner gives the same for any number of blanks, down to two targets.
        if not tracing():
            size = max(rank[-1] + 1 if few else 1, 2)
        return xp.where(rank == np.arange(size)[:, None], in_order, np.inf).min(1), few


Mix = tuple[Array, Array]


def checked(predicted: PyTree, y: PyTree, rows: int, classes: bool) -> PyTree:
    """Predictions for so many rows, as arrays. Those of `classes` may have one more axis."""

    def one(label: Array, given: Any) -> np.ndarray:
        a, shape = np.asarray(given, float), (rows, *label.shape[1:])
        if a.shape[:1] == shape[:1] and a.size == math.prod(shape):
            return a.reshape(shape)
        chances = a.shape[:-1] in (shape, tuple(size for size in shape if size > 1))
        if not (classes and chances):
            raise ValueError(f"they have shape {a.shape}, for labels of shape {shape}")
        return a

    try:
        return jax.tree.map(one, y, predicted)
    except (TypeError, ValueError) as error:
        raise InputError(
            "`learner` must predict labels in the form of `y`, or the chances of classes on a last "
            f"axis. Its predictions aren't so: {error}."
        ) from None


def limits(targets: Array, mass: Array, left_out: Array | None = None) -> Limits:
    """What to believe of each target's predictions, after learning from rows of that mass.

    An end of the range is a bound if many labels lie on it, or if the predictions that were
    `left_out` one row at a time are better for being held to it.
    """
    share = mass / xp.maximum(mass.sum(), 1.0)
    seen = xp.where(mass > 0, targets, (targets @ share)[:, None])

    def is_open(sign: Array) -> Array:
        y = sign * seen
        end = y.max(1, keepdims=True)
        crowded = (y == end) @ share > _AT_A_BOUND
        if left_out is None:
            return ~crowded
        others = xp.where(y == end, xp.where(y < end, y, y.min()).max(1, keepdims=True), end)
        free = sign * left_out
        held = xp.minimum(free, others)
        return ~crowded & ((y - free) ** 2 @ share <= (y - held) ** 2 @ share)

    return Limits.around(seen.min(1), seen.max(1), *vmap(is_open)(np.array([-1.0, 1.0])))


def _over_classes(values: Array, chances: Array) -> Mix:
    labels = xp.broadcast_to(values[:, None, None], (len(values), 1, chances.shape[-1]))
    return labels.astype(float), chances / where_positive(chances.sum(0))

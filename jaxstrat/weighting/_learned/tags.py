"""A label with a tag at each position, such as a CRF's, is learned position by position.

One learner serves all the positions. A prediction then stands for a few whole sequences, which
between them take each position's tags in proportion to their chances.
"""

import jax
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import where_positive
from jaxstrat.models._model import Structure
from jaxstrat.weighting._learned.labels import Labels, Mix, checked

_MOST_TAGS = 18
_SEQUENCES = 8
# Whole numbers at a position may be the codes of tokens. So many marks stand for them.
_TOKENS = 48


def has_positions(y: PyTree, known: PyTree | None) -> bool:
    """Whether y is a sequence, with a feature for each position if what is `known` is given."""
    if not hasattr(y, "shape") or y.ndim != 2 or y.shape[1] == 1:
        return False
    whole = y.dtype.kind == "i"
    if known is None:
        return whole
    return any(
        a.shape[1:2] == y.shape[1:] and (whole or a.ndim > 2) for a in jax.tree.leaves(known)
    )


class Tags(Labels):
    """Where the positions of all the rows lie along one axis, each position's are together."""

    def __init__(self, y: Array) -> None:
        self.y, self._length = y, y.shape[1]
        self._each = Labels(y.T.ravel(), Structure(), _MOST_TAGS)
        self.targets = self._each.targets.reshape(-1, len(y))

    def by_position(self, block: PyTree) -> Array:
        """The features of a position: its own, its neighbours', its row's, and its number."""
        leaves = jax.tree.leaves(block)
        shape = self._length, leaves[0].shape[-1]
        parts = [xp.broadcast_to(np.arange(shape[0])[:, None], (1, *shape))]
        for a in leaves:
            if a.shape[:-1][:1] != shape[:1]:
                a = a.reshape(-1, 1, shape[1])
                parts.append(xp.broadcast_to(a, (len(a), *shape)))
                continue
            a = a.reshape(shape[0], -1, shape[1]).swapaxes(0, 1)
            padded = xp.pad(a, [(0, 0), (1, 1), (0, 0)])
            parts += [a, padded[:, :-2], padded[:, 2:]]
            if a.dtype.kind == "i" and len(a) == 1:
                parts.append(a % _TOKENS == np.arange(_TOKENS)[:, None, None])
        return xp.concatenate([part.astype(float) for part in parts]).reshape(
            -1, shape[0] * shape[1]
        )

    def read(self, predicted: PyTree, rows: int) -> Array:
        each = checked(predicted, self.y, rows, True).swapaxes(0, 1)
        each = each.reshape(-1, *each.shape[2:])
        return self._each.read(each, len(each)).reshape(-1, rows)

    def place(self, predicted: Array) -> Array:
        return self._each.place(self._flat(predicted)).reshape(self._length, -1)  # type: ignore[union-attr]

    def mix(self, predicted: Array, place: Array) -> Mix:
        """A Latin hypercube, which is the same for every row."""
        tags, shares = self._at_positions(predicted, place)
        below = xp.cumsum(shares, axis=0) / where_positive(shares.sum(0))
        order = np.random.default_rng(0).random((_SEQUENCES, 1, self._length, 1)).argsort(0)
        taken = (below[:-1] < (order + 0.5) / _SEQUENCES).sum(1)
        equal = xp.full((_SEQUENCES, predicted.shape[-1]), 1 / _SEQUENCES)
        return xp.take_along_axis(tags, taken, 0), equal

    def likeliest(self, predicted: Array, place: Array) -> PyTree:
        tags, shares = self._at_positions(predicted, place)
        return self.as_label(xp.take_along_axis(tags, shares.argmax(0)[None], 0)[0])

    def _at_positions(self, predicted: Array, place: Array) -> Mix:
        """Tags and their shares, both of shape (k, positions, rows)."""
        tags, shares = self._each.mix(self._flat(predicted), place.reshape(1, -1))
        shape = -1, *place.shape
        return tags.reshape(shape), xp.maximum(shares, 0.0).reshape(shape)

    def _flat(self, predicted: Array) -> Array:
        return predicted.reshape(-1, self._length * predicted.shape[-1])

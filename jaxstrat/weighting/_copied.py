"""Find a guess that repeats the label in every labeled row.

So it does if it was overwritten during the labeling, or comes from a system that was trained on
those rows. The labels then say nothing of how it errs on the rest of the pool.
"""

import jax

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.arrays import namespace

# An honest judge often gets every row right if fewer than this many are on each side of the mean.
_ENOUGH = 25


def copies_label(guesses: PyTree, y: PyTree, count: Array) -> Array | None:
    """Whether any column of `guesses` does. It is None unless a label is one number."""
    leaves, n = jax.tree.leaves((guesses, y)), len(count)
    if guesses is None or len(leaves) != 2 or leaves[1].size != n:
        return None
    xp = namespace(leaves, count)
    guesses, y = xp.reshape(leaves[0], (n, -1)), xp.where(count > 0, xp.ravel(leaves[1]), 0)
    above = count @ (y > count @ y / count.sum())
    same = (count @ (guesses != y[:, None]) == 0).any()
    return same & (xp.minimum(above, count.sum() - above) >= _ENOUGH)

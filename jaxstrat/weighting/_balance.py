"""Test whether the labeled rows, under their weights, are a fair sample of the pool."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import NamedTuple

import jax
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.arrays import namespace

# The chance that a fair sample fails any of the tests, were they all exactly normal.
_FALSE_ALARM = 0.004
MOST_COLUMNS = 32
# Up to this many columns are tested in pairs too, which shows labels put where judges disagree.
_MOST_PAIRED = 8
# Values are held within this many standard deviations, so that no single row decides a test.
_CLIP = 3.0
_BLOCK = 4096
# A part with no labels is flagged if this many were due there. Classes can't be far off, and the
# guard allows for a few that weren't seen.
_DUE, _DUE_OF_CLASSES = 0.5, 4.0


class Covariates(NamedTuple):
    """Columns that are known for the labeled rows and for the pool. The row axis is last."""

    names: tuple[str, ...]
    labeled: Sequence[Array]
    pool: Sequence[Array]
    every_name: tuple[str, ...] = ()  # with those of the columns that were too many

    @classmethod
    def of(cls, *parts: tuple[str, tuple[str, ...] | None, PyTree, PyTree]) -> "Covariates":
        """From arguments: each one's name, its columns' names, and its two sets of rows."""
        found: list[tuple[str, Array, Array]] = []
        every: list[str] = []
        for name, columns, labeled, pool in parts:
            leaves = zip(jax.tree.leaves_with_path(labeled), jax.tree.leaves(pool), strict=True)
            for (path, own), theirs in leaves:
                own, theirs = (a.reshape(len(a), -1) for a in (own, theirs))
                stem, width = name + jax.tree_util.keystr(path), own.shape[1]
                titles = columns or ()
                if len(titles) != width:
                    titles = tuple(f"{stem}[{j}]" if width > 1 else stem for j in range(width))
                every += titles
                for j in range(min(width, MOST_COLUMNS - len(found))):
                    found.append((titles[j], own[:, j], theirs[:, j]))
        return cls.of_columns(found)._replace(every_name=tuple(every))

    @classmethod
    def of_columns(cls, columns: list[tuple[str, Array, Array]]) -> "Covariates":
        names, labeled, pool = zip(*columns, strict=True) if columns else ((), (), ())
        return cls(names, labeled, pool)

    def has_unseen(self, count: Array, shares: Array, open_ended: Array) -> Array:
        """Whether a column never varies among the labels, though some were due elsewhere."""
        xp = namespace(self.labeled, self.pool, count, shares, open_ended)
        own = xp.stack(self.labeled)
        usual = own[:, xp.argmax(count > 0), None]
        constant = ((own == usual) | (count == 0)).all(1)
        if xp is np and not constant.any():
            return np.False_
        elsewhere = xp.stack([(a != b) @ shares for a, b in zip(self.pool, usual, strict=True)])
        due = xp.where(open_ended > 0, _DUE, _DUE_OF_CLASSES)
        return (constant & (elsewhere * count.sum() >= due)).any()


class Side(NamedTuple):
    """The labeled rows or the pool. Σ count · weight = 1, and groups are numbered alike in both."""

    weight: Array
    count: Array
    groups: Array | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Balance:
    """How the weighted labeled rows differ from the pool, in each of the `names`.

    Attributes:
        difference: In the pool's standard deviations.
        z: In standard errors.
        names: A column, its spread, or the product of two.
        before: With `learned` or `prediction_powered`, the same before any shift was undone.
        limit: The fit is `UNBALANCED` if any |z| is above this.
    """

    difference: Array
    z: Array
    names: tuple[str, ...] = field(metadata={"static": True})
    before: "Balance | None" = None

    @property
    def limit(self) -> float:
        return -NormalDist().inv_cdf(_FALSE_ALARM / 2 / len(self.names))

    def or_milder(self, other: "Balance") -> "Balance":
        """Of two accounts of how the rows were picked, that which they contradict less."""
        xp = namespace(self.z, other.z)
        milder = abs(other.z).max() < abs(self.z).max()
        return jax.tree.map(lambda a, b: xp.where(milder, b, a), self, other)

    def worst_first(self) -> list[int]:
        """Without the tests that repeat an earlier one, as the spread of a yes or no does."""
        size, first = np.unique(np.round(np.abs(self.z), 8), return_index=True)
        return first[size > 0][::-1].tolist()

    def caveats(self) -> Iterator[str]:
        failed = [i for i in self.worst_first() if abs(self.z[i]) > self.limit]
        found = ", ".join(f"{self.names[i]} ({abs(self.z[i]):.1f})" for i in failed[:3])
        yield (
            "The labeled rows are no fair sample of the pool. They differ from it, by so many "
            f"standard errors, in {found}{', …' * (len(failed) > 3)}. The estimates may be biased, "
            "which the intervals don't allow for. If some rows were more likely to be labeled, "
            "give the inverse of each one's chance as `base_weights`, or put what they were chosen "
            "by in `strata`. If the pool is a weighted sample, give `pool_weights`."
        )


def check_balance(
    covariates: Covariates, labeled: Side, pool: Side, num_groups: int, before: Side | None = None
) -> Balance:
    """The variances allow for a pool that is a sample apart. If not, they are a little large."""
    xp, names = namespace(covariates[1:3], labeled, pool, before), covariates.names
    k, q = len(names), pool.weight * pool.count
    pairs = [(0, j) for j in range(1, k + 1)] + [(j, j) for j in range(1, k + 1)]
    pairs += [(i, j) for j in range(1, k + 1) for i in range(1, j)] * (k <= _MOST_PAIRED)
    first, second = np.array(pairs).T

    columns = xp.stack(covariates.pool).astype(float)
    centre = columns @ q
    columns = columns - centre[:, None]
    deviation = xp.sqrt(xp.einsum("kn,kn,n->k", columns, columns, q))
    deviation = xp.where(deviation > tolerances.REDUNDANT * abs(centre), deviation, np.inf)

    def tested(centred: Array) -> Array:
        z = (centred / deviation[:, None]).clip(-_CLIP, _CLIP)
        z = xp.concatenate([xp.ones_like(z[:1]), z])
        return z[first] * z[second]

    # NumPy is quicker on blocks that stay in the cache. XLA would have to compile each.
    step = _BLOCK if xp is np and pool.groups is None else len(q)
    mean = square = xp.zeros(len(pairs))
    for start in range(0, len(q), step):
        on_pool, part = tested(columns[:, start : start + step]), q[start : start + step]
        mean, square = mean + on_pool @ part, square + on_pool**2 @ part
    spread = xp.maximum(square - mean**2, 0.0) + tolerances.SUM

    own = xp.where(labeled.count > 0, xp.stack(covariates.labeled) - centre[:, None], 0.0)
    own, between = tested(own) - mean[:, None], spread
    in_pool: Array = 0.0
    if labeled.groups is not None and pool.groups is not None:
        mass = xp.concatenate([q[None], (on_pool - mean[:, None]) * q])
        in_pool = _by_group(mass, pool.groups, num_groups)
        between = in_pool[1:] ** 2 @ (1 / xp.where(in_pool[0] > 0, in_pool[0], np.inf))
    titles = [*names, *(f"the spread of {name}" for name in names)]
    titles += [f"{names[i - 1]} × {names[j - 1]}" for i, j in pairs[2 * k :]]

    def of(side: Side) -> Balance:
        effects = own * side.weight
        difference, seen = effects @ side.count, effects**2 @ side.count
        expected = spread * (side.weight**2 @ side.count)
        if side.groups is not None:
            mass = xp.concatenate([side.weight[None], effects]) * side.count
            totals = _by_group(mass, side.groups, num_groups) - in_pool
            seen = (totals[1:] ** 2).sum(1)
            expected = expected * (1 - between / spread) + between * (totals[0] @ totals[0])
        # A sample can miss the rows that make its own estimate of the variance large.
        variance = xp.maximum(seen, expected) + spread * (q @ pool.weight)
        return Balance(difference / xp.sqrt(spread), difference / xp.sqrt(variance), tuple(titles))

    found = of(labeled)
    if before is None:
        return found
    return replace(found, before=found if before is labeled else of(before))


def _by_group(values: Array, groups: Array, size: int) -> Array:
    if namespace(values, groups) is np:
        return np.stack([np.bincount(groups, row, size) for row in values])
    return jax.ops.segment_sum(values.T, groups, size).T

"""Two-way contingency tables: estimates of π(x, y) and p(y), with and without a known q(x).

A table has a row for each of the K values of x, and a column for each of the L values of y. Every
function also works under `jit` and `vmap`, where values that aren't allowed give NaN.
"""

from collections.abc import Hashable
from itertools import chain
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.errors import InputError, listed, warn
from jaxstrat._base.types import Array
from jaxstrat._input.checks import Check, bad_weights, nonfinite, outside, run_checks, same_length
from jaxstrat._input.containers import as_floats, as_vector, key_order
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import namespace
from jaxstrat.weighting._strata.arguments import read_shares

__all__ = ["Variance", "count", "joint", "joint_variance", "label_marginal", "label_variance"]


class Variance(NamedTuple):
    """Limits of n times an estimate's variance, split as `plain` = `stratified` + `between`.

    For the indicator f of the event whose probability is estimated, they are V f, E V(f|X) and
    V E(f|X). The last is what knowing q(x) removes.
    """

    plain: Array
    stratified: Array
    between: Array


def count(x: ArrayLike, y: ArrayLike, shape: tuple[int, int]) -> Array:
    """The (K, L) table of how often each pair occurs, for `x` and `y` numbered from 0."""
    if np.shape(shape) != (2,) or not all(isinstance(s, int | np.integer) and s > 0 for s in shape):
        raise InputError(
            f"`shape` must be the table's rows and columns, as in (3, 2), not {shape}."
        )
    with float64():
        rows, columns, (K, L) = as_vector(x, "x"), as_vector(y, "y"), map(int, shape)
        same_length(len(rows), "x", len(columns), "y")
        checks = chain(_not_indices(rows, K, "x"), _not_indices(columns, L, "y"))
        bad, cell = run_checks(checks, None, throw=not tracing()), rows * L + columns
        if not tracing():
            return np.bincount(cell.astype(int), minlength=K * L).reshape(K, L).astype(float)
        return jnp.where(bad, jnp.nan, jnp.bincount(cell.astype(int), length=K * L).reshape(K, L))


def joint(counts: Any, marginal: Any = None) -> Array:
    """The estimate of π(x, y): n(x, y) / n, or with `marginal`, q(x) n(x, y) / n(x).

    A row with no observations is 0, and its share is lost.

    Args:
        counts: The table, of shape (K, L).
        marginal: q, as shares or counts. A mapping or Series is matched to the rows by key: to a
            data frame's index, and otherwise to 0 .. K − 1.
    """
    with float64():
        table = _shares(counts, "counts")
        if marginal is None:
            return table
        keys, totals = read_shares(marginal, "marginal")
        names = _row_keys(counts, marginal) if hasattr(counts, "iloc") else [*range(len(table))]
        q = namespace(totals).where((totals >= 0).all(), totals / totals.sum(), np.nan)
        at = _positions(names, keys, len(q))
        if not tracing():
            _warn_of_losses(q, np.bincount(at, table.sum(axis=1), len(q)), keys or names)
        return q[at, None] * _conditional(table)


def label_marginal(counts: Any, marginal: Any = None) -> Array:
    """The estimate of p(y), of shape (L,): the column sums of `joint`."""
    return joint(counts, marginal).sum(axis=0)


def joint_variance(table: ArrayLike) -> Variance:
    """Of `joint`, per entry: π(1 − π) = π(1 − η) + η² q(1 − q).

    Args:
        table: π, of shape (K, L), as shares or counts: the true one, or an estimate.
    """
    with float64():
        pi = _shares(table, "table")
        q, eta = _at_most_one(pi.sum(axis=1, keepdims=True)), _conditional(pi)
        return Variance(pi * (1 - pi), pi * (1 - eta), eta**2 * q * (1 - q))


def label_variance(table: ArrayLike) -> Variance:
    """Of `label_marginal`, per label: p(1 − p) = Σ q η(1 − η) + Σ q (η − p)². `table` is π."""
    with float64():
        pi = _shares(table, "table")
        q, p, eta = pi.sum(axis=1), _at_most_one(pi.sum(axis=0)), _conditional(pi)
        return Variance(p * (1 - p), q @ (eta * (1 - eta)), q @ (eta - p) ** 2)


def _shares(values: Any, name: str) -> Array:
    table = as_floats(values, name)
    if table.ndim != 2 or not table.size:
        raise InputError(
            f"`{name}` must have a row for each x and a column for each y, but has shape "
            f"{table.shape}. For a batch of tables, use jax.vmap or js.replicate."
        )
    bad = run_checks(bad_weights(table, name, None), None, throw=not tracing())
    return namespace(table).where(bad, np.nan, table) / table.sum()


def _conditional(table: Array) -> Array:
    totals = table.sum(axis=1, keepdims=True)
    return table / namespace(totals).where(totals == 0, 1.0, totals)


def _at_most_one(share: Array) -> Array:
    """A sum of shares can round to just over 1, which would make a variance negative."""
    return namespace(share).minimum(share, 1.0)


def _not_indices(values: Array, size: int, name: str) -> list[Check]:
    bad = (values < 0) | (values >= size) | (values != namespace(values).round(values))
    return [*nonfinite(values, name), outside(values, bad, name, f"whole numbers below {size}")]


def _row_keys(counts: Any, marginal: Any) -> list[Hashable]:
    """A data frame's index, with its levels in the order that the marginal's keys have them."""
    index = counts.index
    if index.nlevels > 1:
        index = index.reorder_levels(key_order(marginal, index.names))
    return list(index)


def _positions(rows: list[Hashable], keys: list[Hashable] | None, size: int) -> np.ndarray:
    """Where each row's share is in the marginal."""
    if keys is None:
        same_length(len(rows), "counts", size, "marginal")
        return np.arange(size)
    index = {key: at for at, key in enumerate(keys)}
    if lacking := [row for row in rows if row not in index]:
        raise InputError(
            f"`counts` has the row {lacking[0]!r}, but `marginal` has no such key. Add its share, "
            "or pass `marginal` as an array in the order of the rows."
        )
    return np.array([index[row] for row in rows])


def _warn_of_losses(q: Array, seen: Array, keys: list[Hashable]) -> None:
    names, empty, unwanted = list(map(str, keys)), (seen == 0) & (q > 0), (seen > 0) & (q == 0)
    if empty.any():
        warn(
            f"Some rows have no observations: {listed(names, empty)}. Their {q @ empty:.1%} of the "
            "target is lost, so the estimate sums to less than 1 and is biased. Merge them with "
            "other rows, as js.post_stratify does."
        )
    if unwanted.any():
        warn(
            f"{seen @ unwanted:.1%} of the observations lost their weight, because their rows have "
            f"a share of 0: {listed(names, unwanted)}. Check `marginal`."
        )

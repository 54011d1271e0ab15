"""Read the features and the positions that `learned` is given."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.containers import (
    as_array,
    as_codes,
    as_floats,
    as_matrix,
    column_names,
    columns_like,
    one_per_row,
)
from jaxstrat._numerics.arrays import is_traced


@dataclass(frozen=True, eq=False)
class Sparse:
    """Sparse features. All but the learner see one column instead, which tells rows apart."""

    features: Any
    pool: Any

    def columns(self) -> list[np.ndarray]:
        size = abs(self.features).max(axis=0).toarray().ravel()
        mix = np.random.default_rng(0).uniform(1, 2, len(size)) / np.where(size > 0, size, np.inf)
        return [(rows @ mix)[:, None] for rows in (self.features, self.pool)]

    def in_place_of(self, table: np.ndarray, pool: np.ndarray) -> tuple[Any, ...]:
        """The two tables, with these features in place of their last column."""
        from scipy.sparse import csr_matrix, hstack

        pairs = (table, self.features), (pool, self.pool)
        return tuple(hstack([csr_matrix(dense[:, :-1]), rest], "csr") for dense, rest in pairs)


def read_features(features: Any, pool: Any, learner: Any) -> tuple[Array, Array, Sparse | None]:
    if (features is None) != (pool is None):
        given, lacking = ("features", "pool") if pool is None else ("pool", "features")
        raise InputError(
            f"`{given}` needs `{lacking}`: the same columns must be known for the labeled rows and "
            "for the pool. To learn from the model's own x alone, give only `pool_x`."
        )
    if features is None:
        return None, None, None
    sparse = hasattr(features, "tocsr") or hasattr(pool, "tocsr")
    if sparse and learner is None:
        raise InputError(
            "Sparse features need a scikit-learn `learner`, such as LogisticRegression(). The "
            "default learner takes dense arrays."
        )
    if sparse:
        from scipy.sparse import csr_matrix

        features, pool = csr_matrix(features, dtype=float), csr_matrix(pool, dtype=float)
    else:
        pool = as_floats(columns_like(pool, column_names(features), "pool"), "pool")
        features, pool = (
            as_matrix(as_floats(features, "features"), "features"),
            as_matrix(pool, "pool"),
        )
    if features.shape[1] != pool.shape[1]:
        raise InputError(
            f"`features` has {features.shape[1]} columns, but `pool` has {pool.shape[1]}."
        )
    if not sparse:
        return features, pool, None
    if not features.shape[0]:
        raise InputError("`features` has no rows.")
    both = Sparse(features, pool)
    first, second = both.columns()
    return first, second, both


def read_positions(labeled: Any, pool_rows: int) -> Array | None:
    if labeled is None:
        return None
    is_mask = (labeled if is_traced(labeled) else np.asarray(labeled)).dtype == bool
    values = one_per_row(as_array(labeled, "labeled"), "labeled")
    if not is_mask:
        return as_codes(values)[0]
    if is_traced(values):
        raise InputError("A traced `labeled` must hold positions, since a mask has no fixed size.")
    if len(values) != pool_rows:
        raise InputError(f"`labeled` is a mask of {len(values)} rows, for a pool of {pool_rows}.")
    return np.flatnonzero(values)

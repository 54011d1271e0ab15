"""Read the features and the positions that `learned` is given."""

from typing import Any, NamedTuple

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
from jaxstrat.weighting._learned.opaque import Opaque


class Features(NamedTuple):
    """As numbers, which may only stand in for `opaque` ones."""

    labeled: Array | None = None
    pool: Array | None = None
    names: tuple[str, ...] | None = None
    opaque: Opaque | None = None


def read_features(features: Any, pool: Any, learner: Any) -> Features:
    if (features is None) != (pool is None):
        given, lacking = ("features", "pool") if pool is None else ("pool", "features")
        raise InputError(
            f"`{given}` needs `{lacking}`: the same columns must be known for the labeled rows and "
            "for the pool. To learn from the model's own x alone, give only `pool_x`."
        )
    if features is None:
        return Features()
    if learner is not None and not is_traced(features) and (opaque := Opaque.read(features, pool)):
        return Features(*opaque.stand_ins(), opaque)
    if hasattr(features, "tocsr") or hasattr(pool, "tocsr"):
        raise InputError(
            "Sparse features need a scikit-learn `learner`, such as LogisticRegression(). The "
            "default learner takes dense arrays."
        )
    names = column_names(features)
    pool = as_floats(columns_like(pool, names, "pool"), "pool")
    features, pool = as_matrix(as_floats(features, "features"), "features"), as_matrix(pool, "pool")
    if features.shape[1] != pool.shape[1]:
        raise InputError(
            f"`features` has {features.shape[1]} columns, but `pool` has {pool.shape[1]}."
        )
    return Features(features, pool, names)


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

"""Strata for continuous features: k-means clusters of the pool."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.checks import not_finite, same_length, whole_number
from jaxstrat._input.containers import as_floats, as_matrix, by_name, column_names
from jaxstrat._jax.tracing import float64
from jaxstrat._numerics.arrays import is_traced, namespace
from jaxstrat.weighting._balance import Covariates
from jaxstrat.weighting._fields import keeps_indexes, per_label, static
from jaxstrat.weighting._protocol import Examples, Weighting
from jaxstrat.weighting._strata.weighting import Strata, post_stratify

# A larger pool is clustered in mini-batches.
_FULL_BATCH = 20_000
# The rows whose distances to every centre are held at once.
_BLOCK = 8192


@keeps_indexes
def cluster_stratify(
    features: Any,
    *,
    pool: Any,
    k: int | None = None,
    seed: int = 0,
    min_count: float = 5,
    base_weights: ArrayLike | None = None,
    pool_weights: ArrayLike | None = None,
) -> Weighting:
    """Post-stratify on k-means clusters of the pool. The labels play no part in choosing them.

    Distances are Euclidean in the columns as given, so put those on comparable scales.

    Args:
        features: What to cluster the labeled rows by: an array of shape (n, d), or a SciPy sparse
            matrix. It need not be the model's `x`, and a few columns do better than many.
        pool: The same features for a fair sample of the target; include the labeled rows if they
            were picked from it. Or `Clusters` that were fitted to one, to save fitting them again.
        k: The number of clusters. By default √n, or that of the `Clusters`.
        seed: Fixes where k-means starts, unless `pool` is already clustered.
        min_count: As in `post_stratify`.
        base_weights, pool_weights: As in `post_stratify`.
    """
    rows, both = _read(features, "features"), None
    if not isinstance(pool, Clusters):
        in_pool, columns = _read(pool, "pool"), column_names(pool)
        if not any(hasattr(a, "tocsr") for a in (rows, in_pool)):
            both = by_name(rows, column_names(features), columns, "features"), in_pool
        default = min(round(math.sqrt(rows.shape[0])), in_pool.shape[0])
        pool = Clusters(pool, default if k is None else k, seed)
    elif k is not None and k != pool.k:
        raise InputError(f"`k` is {k!r}, but `pool` holds {pool.k} clusters. Leave `k` out.")
    if base_weights is not None and np.ndim(base_weights):
        same_length(rows.shape[0], "features", np.shape(base_weights)[0], "base_weights")
    strata = post_stratify(
        pool.assign(features),
        pool=pool.labels,
        num_strata=pool.k,
        min_count=min_count,
        base_weights=base_weights,
        pool_weights=pool_weights,
    )
    fields = {name: value for name, value in vars(strata).items() if name != "_indexes"}
    return _ClusterStrata(**fields, both=both, columns=pool._columns)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Clusters:
    """k-means clusters of a pool, fitted once by scikit-learn for use in many fits.

    Attributes:
        k: The number of clusters asked for.
        centers: Their centres, of shape (k, d). Those that no row is nearest are dropped.
        labels: The cluster of each row of the pool.
    """

    k: int
    centers: np.ndarray
    labels: np.ndarray
    _columns: tuple[str, ...] | None

    def __init__(self, pool: Any, k: int, seed: int = 0) -> None:
        rows = _read(pool, "pool")
        if is_traced(rows):
            raise InputError(
                "k-means can't run on a traced `pool`. Make js.Clusters(pool, k) outside the "
                "transformation, and pass that as `pool`."
            )
        k, seed = whole_number(k, "k"), whole_number(seed, "seed", 0, 2**32 - 1)
        if k > rows.shape[0]:
            raise InputError(f"`k` is {k}, which is more than the pool's {rows.shape[0]} rows.")
        if not (finite := _finite(rows)).all():
            raise InputError(not_finite("pool", f"row {finite.argmin()}"))
        centers = _k_means(rows, k, seed)
        used, labels = np.unique(_nearest(rows, centers), return_inverse=True)
        vars(self).update(k=k, centers=centers[used], labels=labels, _columns=column_names(pool))

    def assign(self, features: Any) -> Array:
        """The nearest centre to each row, or −1 if it isn't finite. Dense rows may be traced."""
        rows = by_name(
            _read(features, "features"), column_names(features), self._columns, "features"
        )
        if rows.shape[1] != self.centers.shape[1]:
            raise InputError(
                f"`features` has {rows.shape[1]} columns, but `pool` has {self.centers.shape[1]}. "
                "They must be the same features, in the same order."
            )
        return namespace(rows).where(_finite(rows), _nearest(rows, self.centers), -1)

    def __repr__(self) -> str:
        return f"Clusters(k={self.k}, rows={len(self.labels)}, columns={self.centers.shape[1]})"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _ClusterStrata(Strata):
    """Strata whose errors name the argument that the user gave."""

    strata: Array = per_label(name="features")
    both: tuple[Array, Array] | None = None  # the dense features, labeled and in the pool
    columns: tuple[str, ...] | None = static()

    def _covariates(self, examples: Examples) -> Covariates | None:
        return self.both and Covariates.of(("features", self.columns, *self.both))

    def _unknown(self, index: int, row: str) -> str:
        return not_finite("features", row)


def _read(rows: Any, name: str) -> Array:
    if hasattr(rows, "tocsr") and rows.ndim == 2:
        rows = rows.tocsr().astype(np.float64, copy=False)
    else:
        with float64():
            rows = as_matrix(as_floats(rows, name), name)
    if not rows.shape[0]:
        raise InputError(f"`{name}` has no rows.")
    return rows


def _k_means(pool: Array, k: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans, MiniBatchKMeans

    pool, origin = _centred(pool)
    if pool.shape[0] <= _FULL_BATCH:
        method = KMeans(min(k, _count_distinct(pool)), n_init=1, random_state=seed)
    else:
        method = MiniBatchKMeans(k, n_init=1, random_state=seed, batch_size=max(4096, 10 * k))
    return method.fit(pool).cluster_centers_ + origin


def _count_distinct(pool: Array) -> int:
    """How many rows differ by more than rounding. scikit-learn warns if asked for more centres."""
    directions = np.random.default_rng(0).normal(size=(pool.shape[1], 2))
    images = pool @ (directions / (abs(pool).max() or 1))
    return len(np.unique(images.astype(np.float32), axis=0))


def _centred(pool: Array) -> tuple[Array, np.ndarray]:
    """A copy of the pool that is measured from a point inside it, and that point.

    scikit-learn finds distances from squared lengths, in which a large offset cancels. In a sparse
    matrix only the full columns move, since one that holds a 0 has no offset beyond its range.
    """
    mean = np.asarray(pool.mean(axis=0)).ravel()
    if not hasattr(pool, "tocsr"):
        return pool - mean, mean
    from scipy.sparse import csr_matrix

    # scikit-learn takes only 32-bit indices, and SciPy narrows them in a new matrix.
    pool = csr_matrix((pool.data, pool.indices, pool.indptr), pool.shape, copy=True)
    pool.sum_duplicates()
    origin = mean * (pool.getnnz(axis=0) == pool.shape[0])
    pool.data -= origin[pool.indices]
    return pool, origin


def _nearest(rows: Array, centers: np.ndarray) -> Array:
    # Measured from the centres' mean, so that a large offset in a column doesn't cancel.
    mean = centers.mean(0)
    spokes = centers - mean
    offset = spokes @ mean + (spokes**2).sum(1) / 2
    with np.errstate(invalid="ignore"):
        blocks = [
            (rows[start : start + _BLOCK] @ spokes.T - offset).argmax(1)
            for start in range(0, rows.shape[0], _BLOCK)
        ]
    return namespace(blocks).concatenate(blocks)


def _finite(rows: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return namespace(rows).isfinite(rows @ np.ones(rows.shape[1]))

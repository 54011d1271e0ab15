"""Post-stratification: w = q(s) / n(s)."""

import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.arrays import Array, float64, tracing
from jaxstrat._base.errors import InputError
from jaxstrat._base.linalg import where_positive
from jaxstrat._base.status import Flag, when
from jaxstrat._base.sums import look_up, sum_by
from jaxstrat._input.checks import Check, bad_weights, exactly_one, same_length
from jaxstrat._input.containers import as_vector
from jaxstrat._input.padding import Padding, bucket
from jaxstrat.weighting._guesses import Indicators
from jaxstrat.weighting._merging import merge_thin, suspect_strata
from jaxstrat.weighting._protocol import (
    Labeled,
    Pool,
    Resolved,
    Sample,
    StrataReport,
    Weighting,
    small_pool,
    static,
)
from jaxstrat.weighting._strata_input import MISSING, against_marginal, against_pool


def post_stratify(
    strata: Any,
    *,
    marginal: Any = None,
    pool: Any = None,
    num_strata: int | None = None,
    min_count: float = 5,
    base_weights: ArrayLike | None = None,
) -> Weighting:
    """Weight the labeled rows so that each stratum gets its share of the target.

    Args:
        strata: Each labeled row's stratum: any variable that is known without the label. Under a
            transformation, integers. Otherwise also text, or a table whose distinct rows are the
            strata.
        marginal: The exact shares or counts: an array indexed by stratum, or a mapping or Series
            matched by key.
        pool: In place of `marginal`, the strata of a fair sample of the target. Include the labeled
            rows if they were picked from it.
        num_strata: The strata are 0 .. num_strata − 1. Needed only for a traced `pool`.
        min_count: Strata that should get fewer labels than this are merged, unless they got twice
            as many. 0 merges nothing, which is the estimator of Sokolovska, Cappé and Yvon (2008).
        base_weights: Sampling weights, which keep their proportions within a stratum.
    """
    exactly_one(marginal=marginal, pool=pool)
    if not isinstance(min_count, numbers.Real) or not 0 <= min_count < np.inf:
        raise InputError(f"`min_count` must be a number of 0 or more, not {min_count!r}.")
    if num_strata is not None and (not isinstance(num_strata, numbers.Integral) or num_strata < 1):
        raise InputError(f"`num_strata` must be a whole number of 1 or more, not {num_strata!r}.")
    with float64():
        if pool is None:
            coded = against_marginal(strata, marginal, num_strata)
        else:
            coded = against_pool(strata, pool, num_strata)
        base = None if base_weights is None else as_vector(base_weights, "base_weights")
    same_length(len(coded.codes), "strata", None if base is None else len(base), "base_weights")
    return _Strata(
        coded.codes,
        coded.totals,
        base,
        coded.pool,
        names=coded.names,
        pooled=pool is not None,
        min_count=float(min_count),
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Strata:
    _kind = "post-stratified"

    codes: Array
    totals: Array  # the marginal, or the pool's counts
    base: Array | None
    pool: Array | None
    pool_count: Array | None = None
    names: tuple[str, ...] | None = static()
    pooled: bool = static(False)
    min_count: float = static(5.0)

    def _rows(self) -> tuple[str, int]:
        return "strata", len(self.codes)

    def _pool_rows(self) -> int | None:
        return None if self.pool is None else len(self.pool)

    def _names(self) -> tuple[str, ...]:
        return (self.names or tuple(map(str, range(len(self.totals)))))[: len(self.totals)]

    def _read(self, labeled: Labeled) -> tuple[Weighting, Iterable[Check]]:
        return self, self._checks(labeled.active)

    def _checks(self, active: Array | None) -> Iterator[Check]:
        size, totals = len(self.totals), self.totals
        yield Check((self.codes < 0) | (self.codes >= size), self._unknown)
        yield from bad_weights(self.base, "base_weights", active)
        # Concrete shares were checked when they were given.
        usable = (totals >= 0).all() & (totals.sum() > 0) & (totals.sum() < np.inf)
        yield Check(~usable, lambda *_: "`marginal` or `pool` is not valid.", labeled=False)

    def _unknown(self, index: int, row: str) -> str:
        code, size = int(self.codes[index]), len(self.totals)
        if code == MISSING:
            return f"`strata` is missing (NaN) in {row}. Give such rows a stratum of their own."
        if self.names is None:
            source = "`num_strata`" if self.pooled else "`marginal`"
            return (
                f"`strata` holds {code} in {row}, but {source} covers only 0 to {size - 1}. "
                "Number the strata from 0, or give `marginal` as a mapping from stratum to share."
            )
        if self.names[code] in self.names[:size]:
            return (
                f"`strata` holds {self.names[code]} in {row}, and `marginal` has that key as "
                "another type, such as text for a number. Convert one to the other's type."
            )
        known = ", ".join(self.names[: min(size, 8)]) + (", …" if size > 8 else "")
        return (
            f"`strata` holds {self.names[code]!r} in {row}, but `marginal` has no such key "
            f"(it has {known}). Add its share, or correct the value."
        )

    def _padded(self, padding: Padding, grouped_pool: bool) -> Weighting:
        size, totals = len(self.totals), self.totals
        codes = padding(self.codes.clip(0, size - 1).astype(np.int32))
        if not tracing():
            totals = np.concatenate([totals, np.zeros(bucket(size, least=16) - size)])
        bare = replace(self, codes=codes, totals=totals, base=padding(self.base), names=None)
        if self.pool is None or not grouped_pool:
            return replace(bare, pool=None)
        pool_padding = Padding.of_pool(len(self.pool))
        return replace(bare, pool=pool_padding(self.pool), pool_count=pool_padding.counts())

    def _resolve(self, sample: Sample) -> Resolved:
        count, size = sample.count, len(self.totals)
        q = self.totals / self.totals.sum()
        N = self.totals.sum() if self.pooled else None
        b = (count > 0) * (1.0 if self.base is None else self.base)
        if self.base is not None:
            b /= where_positive(jax.lax.stop_gradient(b.max()))  # so that b² stays in range
        n_s = sum_by(self.codes, count * (b > 0), size)
        b_s = n_s if self.base is None else sum_by(self.codes, count * b, size)

        target, merged = merge_thin(q, n_s, self.min_count)
        q_m, b_m = sum_by(target, jnp.stack([q, b_s], axis=1), size).T
        # Only without merging can a stratum be empty, and then it loses its share.
        share = jnp.where(b_m > 0, q_m, 0.0)
        share /= where_positive(share.sum())
        stratum = look_up(target, self.codes)
        leverage = b * look_up(1 / where_positive(b_m), stratum)
        weights = leverage * look_up(share, stratum)

        # Base weights already allow for uneven labeling, so the counts are judged after them.
        seen = n_s if self.base is None else b_s * (count @ b) / (count @ b**2)
        suspect = suspect_strata(q, seen, merged, N)
        lost = jnp.any((b_m > 0) & (q_m == 0))
        flags = when(suspect.any(), Flag.UNEVEN_MERGE) | when(lost, Flag.LOST_LABELS)
        return Resolved(
            weights,
            Indicators(stratum, share),
            leverage,
            pool_size=N,
            pool=None if self.pool is None else Pool(self.pool_count, target[self.pool]),  # type: ignore[arg-type]
            flags=flags | small_pool(N, count),
            strata=StrataReport(q, n_s, merged, suspect),
        )

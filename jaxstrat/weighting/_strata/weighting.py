"""Post-stratification: w = q(x) / N(x), a stratum's share of the target over its labels."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag, when
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import Check, exactly_one, needs_pool, whole_number
from jaxstrat._input.containers import MISSING_CODE
from jaxstrat._jax.tracing import float64
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import look_up, sum_by
from jaxstrat.weighting._fields import keeps_indexes, per_label, per_pool_row, read_fields, static
from jaxstrat.weighting._guess import Guess
from jaxstrat.weighting._protocol import Examples, Report, Sample, Weighting, Weights
from jaxstrat.weighting._strata.arguments import against_marginal, against_pool
from jaxstrat.weighting._strata.merging import merge_thin, suspect_strata
from jaxstrat.weighting._strata.report import StrataReport


@keeps_indexes
def post_stratify(
    strata: Any,
    *,
    marginal: Any = None,
    pool: Any = None,
    num_strata: int | None = None,
    min_count: float = 5,
    base_weights: ArrayLike | None = None,
    pool_weights: ArrayLike | None = None,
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
        pool_weights: The pool's sampling weights, if it is a weighted sample. For labeled rows
            that were picked from it, `base_weights` must then include these as a factor.
    """
    exactly_one(marginal=marginal, pool=pool)
    needs_pool(pool_weights, pool)
    if not isinstance(min_count, numbers.Real) or not 0 <= min_count < np.inf:
        raise InputError(f"`min_count` must be a number of 0 or more, not {min_count!r}.")
    num_strata = None if num_strata is None else whole_number(num_strata, "num_strata")
    with float64():
        if pool is None:
            coded = against_marginal(strata, marginal, num_strata)
        else:
            coded = against_pool(strata, pool, num_strata)
    given = coded.totals, coded.codes, base_weights, coded.pool, coded.names, float(min_count)
    return read_fields(Strata(*given, pool_weights))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Strata(Weighting):
    name = "post-stratified"

    totals: Array  # the marginal, or the pool's counts
    strata: Array = per_label()
    base_weights: Array | None = per_label(weights=True, default=None)
    pool: Array | None = per_pool_row(only_for_groups=True, default=None)
    names: tuple[str, ...] | None = static()
    min_count: float = static(5.0)
    pool_weights: Array | None = per_pool_row(weights=True, default=None)

    def prepare(self, examples: Examples | None) -> tuple[Weighting, Iterable[Check]]:
        size, totals = len(self.totals), self.totals
        # Concrete shares were checked when they were given.
        usable = (totals >= 0).all() & (totals.sum() > 0) & (totals.sum() < np.inf)
        checks = (
            Check((self.strata < 0) | (self.strata >= size), self._unknown),
            Check(~usable, lambda *_: "`marginal` or `pool` is not valid.", labeled=False),
        )
        strata = self.strata.clip(0, size - 1)
        given = self.base_weights, self.pool, None, self.min_count, self.pool_weights
        return Strata(totals, strata, *given), checks

    def weigh(self, sample: Sample) -> Weights:
        count, size, base = sample.count, len(self.totals), self.base_weights
        totals = self.totals
        if self.pool is not None and self.pool_weights is not None:
            totals = sum_by(self.pool, self.pool_weights, size)
        shares, codes = totals / totals.sum(), self.strata.astype(np.int32)
        b = (count > 0) * (1.0 if base is None else base)
        if base is not None:
            b = b / where_positive(stop_gradient(b.max()))  # so that b² stays in range
        labels = sum_by(codes, count * (b > 0), size)
        N = labels if base is None else sum_by(codes, count * b, size)  # a label counts b times

        target, merged = merge_thin(shares, labels, self.min_count)
        # Base weights already allow for uneven labeling, so the counts are judged after them.
        seen = labels if base is None else N * (count @ b) / (count @ b**2)
        suspect = suspect_strata(shares, seen, merged, sample.pool_size)

        # The talk's weight q(x) / N(x), where x is a row's stratum after merging. Only without
        # merging can a stratum be empty, and then it loses its share.
        x = look_up(target, codes)
        q, N = sum_by(target, xp.stack([shares, N], axis=1), size).T
        weights = b * look_up(q / where_positive(N), x)

        lost = xp.any((N > 0) & (q == 0))
        pool = None if self.pool is None else target[self.pool]
        return Weights(
            weights,
            replace(Guess.by_stratum(x, size, weights, count, pool), shares=q * (N > 0)),
            flags=when(suspect.any(), Flag.UNEVEN_MERGE) | when(lost, Flag.LOST_LABELS),
            report=StrataReport(shares, labels, merged, suspect),
        )

    def _guesses_at_label(self, x: PyTree) -> Array | None:
        return self.strata if x is None else None  # a case-control study stratifies on y

    def finish_report(self, report: Report) -> Report:
        size = len(self.totals)
        names = self.names[:size] if self.names else tuple(map(str, range(size)))
        return replace(report, names=names)  # type: ignore[type-var]

    def explain(self, missed: Array, parameters: tuple[str, ...]) -> str:
        return "Every labeled row is in a stratum whose share is 0. Check `marginal` or `pool`."

    def _unknown(self, index: int, row: str) -> str:
        code, size = int(self.strata[index]), len(self.totals)
        if code == MISSING_CODE:
            return f"`strata` is missing (NaN) in {row}. Give such rows a stratum of their own."
        if self.names is None:
            source = "`num_strata`" if self.pool is not None else "`marginal`"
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

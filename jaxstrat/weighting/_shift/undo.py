"""The weights that a control variate starts from, and what the covariance must know of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag, when
from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.blocks import Rows, rows_last
from jaxstrat._numerics.branches import is_lean, leave_out, only_if
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import look_up, sum_by
from jaxstrat.weighting._features import Scales, as_table
from jaxstrat.weighting._guess import Guess
from jaxstrat.weighting._protocol import Sample
from jaxstrat.weighting._ridge import fit_ridge
from jaxstrat.weighting._shift.overlap import Part, least_covered, no_part
from jaxstrat.weighting._shift.ratio import Ratio, fit_ratio
from jaxstrat.weighting._shift.report import ShiftReport
from jaxstrat.weighting._shift.search import Findings, search
from jaxstrat.weighting._shift.sides import Sides, is_inside

# The work on a row of the pool makes about this many numbers, besides those for each column.
_WIDTH = 64
# A row's or a group's leverage on the terms counts as this at most.
_MOST_LEVERAGE = 0.8


def read_shift(shift: Any) -> bool | None:
    if not isinstance(shift, bool | np.bool_ | None):
        raise InputError(
            f"`shift` must be None, True or False, not {shift!r}. If you know each row's density "
            "ratio, give it as `base_weights`."
        )
    return None if shift is None else bool(shift)


class Regression(NamedTuple):
    slopes: Array
    root: Array  # as in `Ratio`


@dataclass(frozen=True)
class Shift:
    """Without a `ratio` the weights are the base ones. In a program it may be there, and be 0."""

    weights: Array
    columns: int
    found: Findings | None = None
    undone: Array = np.False_
    sides: Sides | None = None
    ratio: Ratio | None = None
    part: Part | None = None

    @property
    def flags(self) -> Array:
        return 0 if self.part is None else when(self.part.severity >= 1, Flag.NO_OVERLAP)

    def report(self, count: Array) -> ShiftReport:
        part = self.part or no_part()
        effective = 1 / (self.weights**2 @ count)
        found = (np.zeros(self.columns),) * 2
        if self.found is not None:
            found = self.found.difference, xp.sqrt(self.found.evidence)
        return ShiftReport(self.undone, self.weights, effective, *found, *part[1:-1])

    def regress(self, residuals: Array, metric: Array) -> Regression:
        """On the ratio's terms, so that what is left of their imbalance brings no bias."""
        assert self.ratio is not None
        assert self.sides is not None
        b, sizes, w, count = self.ratio.b, self.ratio.terms.sizes, self.weights, self.sides.count
        effective = 1 / (w**2 @ count)

        def fitted(_: Regression) -> Regression:
            ridge, _, root = fit_ridge(b, sizes, residuals, w * count * effective, 4, metric)
            return Regression(ridge.coefficients, root * xp.sqrt(effective))

        none = Regression(xp.zeros((len(residuals), len(b))), xp.zeros((len(b), len(b))))
        return only_if(self.undone, fitted, none)

    def in_guess(
        self, guess: Guess, residuals: Array, on_terms: Regression | None, mass: Array
    ) -> Guess:
        """The guess, which on the labeled rows already has any regression `on_terms`.

        Weights that were fitted to the terms also remove a ridge regression on them from what is
        left. `mass` is that of the rows in the fit.
        """
        if self.found is not None:
            bias = residuals @ self.found.doubt * ~self.undone
            guess = replace(guess, bias=stop_gradient(bias))
        sides, ratio, part = self.sides, self.ratio, self.part
        if sides is None or ratio is None or part is None:
            return guess
        on_terms = on_terms or Regression(0.0, 0 * ratio.root)
        centre = ratio.b @ (self.weights * sides.count)
        centred = ratio.b - centre[:, None]
        removed = (residuals * self.weights * sides.count) @ centred.T @ ratio.root.T @ ratio.root
        mean = (removed @ (ratio.b @ mass))[:, None]
        refits = (_refit(one.root @ centred, self.weights, sides) for one in (ratio, on_terms))
        plain, tested = guess.on_pool, guess.tested
        assert plain is not None
        assert tested is not None

        def on_pool(block: PyTree, coefficients: Array) -> Array:
            def with_terms(f: Array) -> Array:
                return f + (on_terms.slopes + removed) @ ratio.on(sides, as_table(block[1])) - mean

            return only_if(self.undone, with_terms, plain(block[0], coefficients))

        return replace(
            guess,
            offset=guess.offset + removed @ ratio.b - mean,
            pool=(guess.pool, sides.pool.data),
            on_pool=on_pool,
            tested=lambda block: (tested(block[0]), block[1]),
            refit=xp.maximum(*refits),
            uncovered=(part.share * (3 * part.severity - 2).clip(0, 1), part.beyond),
        )


def undo_shift(
    wanted: bool | None,
    known: PyTree,
    pool: PyTree,
    base: Array,
    sample: Sample,
    predictions: int = 0,
) -> Shift:
    """`known` is what the labeled rows have of `pool`. Both have rows first.

    It starts with so many columns of `predictions`.
    """
    if wanted is False:
        return Shift(base, sum(leaf[0].size for leaf in jax.tree.leaves(known)))
    assert sample.pool_count is not None
    table, q = as_table(rows_last(known)), sample.pool_count / sample.pool_count.sum()
    width = 2 * len(table) + _WIDTH
    sides = Sides(
        table=table,
        base=base,
        count=sample.count,
        groups=_renumbered(sample.groups),
        pool=Rows(pool, width),
        pool_mass=q,
        pool_groups=_renumbered(sample.pool_groups),
        pool_noise=0.0 if sample.pool_size is None else q @ q,
        scales=Scales.of(table, sample.count),
    )
    constant = stop_gradient(sides._replace(pool=pool))
    constant = constant._replace(pool=Rows(constant.pool, width))
    inside = is_inside(constant)
    sides, constant = sides._replace(inside=inside), constant._replace(inside=inside)
    found = search(constant, predictions)

    def estimated() -> tuple[Ratio, Part]:
        ratio = fit_ratio(sides, found)
        return ratio, least_covered(constant, stop_gradient(ratio))

    if wanted or (not tracing() and found.seen):
        ratio, part = estimated()
        return Shift(ratio.weights, len(table), found, np.True_, sides, ratio, part)
    if is_lean():
        leave_out(found.seen)
    if is_lean() or not tracing():
        return Shift(base, len(table), found)
    ratio, part = _or_zeros(found.seen, estimated)
    weights = xp.where(found.seen, ratio.weights, base)
    return Shift(weights, len(table), found, found.seen, sides, ratio, part)


def _renumbered(groups: Array | None) -> Array | None:
    return None if groups is None else xp.searchsorted(xp.sort(groups), groups)


def _refit(white: Array, w: Array, sides: Sides) -> Array:
    """The factor on a row's residual in regressions on `white` that leave out the row or its group.

    That is exact for a row, and for a group whose rows are alike.
    """
    if sides.groups is None:
        return 1 / (1 - xp.minimum(w * (white**2).sum(0), _MOST_LEVERAGE))
    mass, n = w * sides.count, len(w)
    totals = sum_by(sides.groups, (white * mass).T, n)
    leverage = (totals**2).sum(1) / where_positive(sum_by(sides.groups, mass, n))
    totals = totals / (1 - xp.minimum(leverage, _MOST_LEVERAGE))[:, None]
    return xp.maximum(1 + (look_up(totals, sides.groups).T * white).sum(0), 1 - _MOST_LEVERAGE)


def _or_zeros(needed: Array, f: Callable[[], PyTree]) -> PyTree:
    f = jax.jit(f)  # traced once, for its shapes and for the branch
    return only_if(needed, lambda _: f(), jax.tree.map(xp.zeros_like, jax.eval_shape(f)))

"""The delta method: estimates and intervals for any function of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.errors import warn
from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.traces import Traced
from jaxstrat._jax.tracing import as_numpy_promotes, float64, tracing
from jaxstrat._numerics.arrays import namespace, returned
from jaxstrat._numerics.backend import arithmetic, stop_gradient, xp
from jaxstrat._numerics.branches import only_if
from jaxstrat._numerics.control import in_turn
from jaxstrat.inference._intervals.batches import computed, for_each_fit
from jaxstrat.inference._intervals.curve import LEVELS, Curve, follow, tangent_by_paths
from jaxstrat.inference._intervals.function import (
    OfTheta,
    check_lookups,
    is_linear,
    not_differentiable,
    of_theta,
    tangent,
    traced,
    values_at,
)
from jaxstrat.inference._intervals.p_values import (
    LONG_SEARCH,
    NEVER_ZERO,
    crosses_zero,
    dual_p_values,
    one_by_one,
)
from jaxstrat.inference._intervals.simultaneous import simultaneous_quantile
from jaxstrat.inference._intervals.spread import Spread, ends
from jaxstrat.models._kernel.running import on_all

# A function with no slope is constant if it stays the same this many standard errors away.
_REACH = 4.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """The `value` of a function of the parameters, with its uncertainty.

    `se`, `p_values` and `guarded` are shaped like `value`. `cov` is for the flattened value, and is
    formed only when it is asked for.
    """

    value: Array
    _jacobian: Array
    _spread: Spread
    _curve: Curve | None = None  # None if the intervals are those of the tangent
    # What is added to `cov` if the function is itself random, as an average over a pool is.
    _added: Array = None

    @property
    def cov(self) -> Array:
        xp, rows = namespace(self), self._jacobian
        cov = rows @ xp.nan_to_num(self._spread.cov) @ xp.swapaxes(rows, -1, -2)
        cov = cov if self._added is None else cov + self._added
        unknown = xp.isnan(self._spread.combined_se(rows))
        return xp.where(unknown[..., None] | unknown[..., None, :], np.nan, cov)

    @property
    def se(self) -> Array:
        se = self._spread.combined_se(self._jacobian)
        if self._added is not None:
            xp = namespace(self)
            se = xp.sqrt(xp.maximum(se**2 + xp.diagonal(self._added, axis1=-2, axis2=-1), 0))
        return se.reshape(self.value.shape)

    @property
    def p_values(self) -> Array:
        """For each entry being 0: p < α just when the interval at level 1 − α leaves out 0."""
        batch, curve = self._jacobian.shape[:-2], self._curve
        if curve is not None and not batch and not tracing():
            straight = Curve(curve.straight, curve.straight)
            value = self.value.ravel()
            if (crosses_zero(value, straight) & ~crosses_zero(value, curve)).any():
                warn(NEVER_ZERO)
        long = max(self._jacobian.size, self._spread.cov.size) > LONG_SEARCH
        return computed(Partial(_p_values), self, worth_compiling=long)

    @property
    def guarded(self) -> Array:
        """Where the interval has the guard of `Fit.conf_int`: everywhere, if the fit has one."""
        return np.full(self.value.shape, self._spread.guard is not None)

    @as_numpy_promotes()
    def conf_int(
        self, level: float = 0.95, *, symmetric: bool = False, simultaneous: bool = False
    ) -> Array:
        """The interval, on a last axis of length 2.

        It follows the function's curvature, and has the guard of `Fit.conf_int`. With
        `symmetric=True`, or the plug-in covariance, it is `value` ± a quantile times `se`. With
        `simultaneous=True`, `level` is the chance that all the entries' intervals hold at once.
        """
        spread = self._spread
        quantile = self._simultaneous_quantile(level) if simultaneous else spread.quantile(level)
        if symmetric:
            plain = replace(self, _spread=spread._replace(guard=None), _curve=None)
            margins = plain._margins(quantile)
        else:
            margins = self._margins(quantile)
        flat = self.value.reshape(margins.shape[:-1])
        return ends(flat, margins).reshape(*self.value.shape, 2)

    def _margins(self, quantile: Array) -> Array:
        margins = self._spread.combined_margins(self._jacobian, quantile)
        if self._added is not None:
            # More variance is added with no guard, and less shrinks the margins in proportion.
            xp, before = namespace(self, quantile), self._spread.combined_se(self._jacobian) ** 2
            after = self.se.reshape(before.shape) ** 2
            share = xp.where(after < before, after / xp.where(before > 0, before, 1.0), 1.0)
            more = quantile[..., None] ** 2 * xp.maximum(after - before, 0)
            margins = xp.sqrt(margins**2 * share[..., None] + more[..., None])
        return margins if self._curve is None else self._curve.bend(margins)

    def _simultaneous_quantile(self, level: float) -> Array:
        xp, spread = namespace(self), self._spread
        if self._added is not None:
            return simultaneous_quantile(level, None, self.cov, spread.dof)
        unknown = xp.isnan(spread.combined_se(self._jacobian))[..., None]
        rows = xp.where(unknown, 0.0, self._jacobian)
        return simultaneous_quantile(level, rows, spread.cov, spread.dof)

    def __repr__(self) -> str:
        if not hasattr(self.value, "shape"):
            return f"Estimate(value={self.value})"
        return f"Estimate(value={self.value}, se={self.se}, guarded={self.guarded})"


def _p_values(estimate: Estimate) -> Array:
    rows, spread, added = estimate._jacobian, estimate._spread, estimate._added
    value = estimate.value.reshape(rows.shape[:-1])
    added = None if added is None else xp.diagonal(added)[:, None]
    own, rows, curve, added = one_by_one((value, rows, estimate._curve, added), value.ndim - 1)
    each = Estimate(own, rows, spread, curve, added)
    return dual_p_values(each._margins, value, spread.dof).reshape(estimate.value.shape)


def from_tangent(value: Array, jacobian: Array, spread: Spread, J: Array) -> Estimate:
    """For one fit, the estimate of a function that has this value and this derivative."""
    with arithmetic():
        return returned(Estimate(value, jacobian, spread.with_curvature(J)))


def delta_method(
    f: Callable[[PyTree], PyTree], params: PyTree, theta: Array, spread: Spread, J: Array
) -> Estimate:
    *batch, p = theta.shape
    with float64():
        written = of_theta(f, jax.tree.map(lambda a: np.ones(a.shape[len(batch) :]), params))
        try:
            function = traced(written, np.empty(p))
        except jax.errors.ConcretizationTypeError as error:
            if batch:
                raise not_differentiable() from error
            return _of_branching(written, theta, spread, J)
        except jax.errors.TracerArrayConversionError as error:
            raise not_differentiable() from error
        check_lookups(function, theta.reshape(-1, p)[0])
        if spread.guard is None or is_linear(function, p):
            return for_each_fit(Partial(_straight, function), batch, theta, spread, J)
        quantiles = xp.stack([xp.broadcast_to(spread.quantile(a), batch) for a in LEVELS], axis=-1)
        return for_each_fit(Partial(_curved, function), batch, theta, spread, J, quantiles)


def _straight(f: Traced, theta: Array, spread: Spread, J: Array) -> Estimate:
    value, jacobian = on_all(tangent, f, theta)
    estimate = from_tangent(value, jacobian, spread, J)
    return _unknown_where_flat(estimate, theta, partial(on_all, values_at, f))


def _curved(f: Traced, theta: Array, spread: Spread, J: Array, quantiles: Array) -> Estimate:
    estimate = from_tangent(*(tangent if tracing() else tangent_by_paths)(f, theta), spread, J)
    estimate = _unknown_where_flat(estimate, theta, partial(on_all, values_at, f))
    margins = xp.moveaxis(in_turn(estimate._margins, quantiles), 0, -1)
    value, follows = estimate.value.ravel(), spread.guard and spread.guard.follows
    curve = follow(f, theta, value, estimate._jacobian, spread.cov, margins, follows)
    return replace(estimate, _curve=curve)


def _of_branching(f: OfTheta, theta: Array, spread: Spread, J: Array) -> Estimate:
    """A function that reads the estimate's values has no trace, so JAX runs it step by step."""
    theta = jnp.asarray(theta)
    try:
        value, jacobian = returned((f(theta), jax.jacrev(f)(theta)))
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise not_differentiable() from error
    warn(
        "`f` reads the parameters' values, by `if`, max(), .item() or the like. Its interval "
        "ignores its curvature, and takes a number from .item() as exact. Write it with jnp.where "
        "or jnp.maximum."
    )
    estimate = from_tangent(value, jacobian.reshape(value.size, -1), spread, J)
    return _unknown_where_flat(estimate, theta, lambda points: np.array(list(map(f, points))))


def _unknown_where_flat(
    estimate: Estimate, theta: Array, at_points: Callable[[Array], Array]
) -> Estimate:
    """NaN for an output that has no slope but isn't constant, in place of a width of 0."""
    jacobian, spread = estimate._jacobian, estimate._spread

    def changing(flat: Array) -> Array:
        steps = xp.nan_to_num(_REACH * spread.cov / spread.se[:, None])
        values = at_points(stop_gradient(theta + xp.vstack([0 * steps[0], steps, -steps])))
        return flat & (abs(values - values[0]) > 0).any(0).ravel()

    flat = ~jacobian.any(1)
    flat = only_if(flat.any(), changing, flat)
    if not tracing() and flat.any():
        warn(
            f"Output {flat.argmax()} of `f` changes with the parameters but has no slope at the "
            "estimate, as after a comparison, rounding or clipping, so it has no interval. "
            "Estimate the smooth quantity, and apply that step to the ends of its interval."
        )
    return replace(estimate, _jacobian=xp.where(flat[:, None], np.nan, jacobian))

"""The delta method: estimates and intervals for any function of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.errors import InputError, warn
from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.forward_mode import with_forward_mode
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.arrays import flatten, namespace, over_batch, returned, unflattener
from jaxstrat._numerics.linalg import invert
from jaxstrat.inference._intervals.curve import LEVELS, Curve, Flat, follow, is_linear
from jaxstrat.inference._intervals.p_values import NEVER_ZERO, crosses_zero, dual_p_values
from jaxstrat.inference._intervals.simultaneous import simultaneous_quantile
from jaxstrat.inference._intervals.spread import Spread, ends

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
            tangent = Curve(curve.straight, curve.straight)
            value = self.value.ravel()
            if (crosses_zero(value, tangent) & ~crosses_zero(value, curve)).any():
                warn(NEVER_ZERO)
        with float64():
            return returned(over_batch(_p_values, batch)(self))

    @property
    def guarded(self) -> Array:
        """Where the interval has the guard of `Fit.conf_int`: everywhere, if the fit has one."""
        return np.full(self.value.shape, self._spread.guard is not None)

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


@jax.jit
def _p_values(estimate: Estimate) -> jax.Array:
    def margins(output: PyTree, quantile: jax.Array) -> jax.Array:
        value, row, curve, added = jax.tree.map(lambda a: a[None], output)
        added = None if added is None else added[None]
        return Estimate(value, row, estimate._spread, curve, added)._margins(quantile)[0]

    value, added = estimate.value.ravel(), jax.tree.map(jnp.diagonal, estimate._added)
    outputs = value, estimate._jacobian, estimate._curve, added
    return dual_p_values(margins, outputs, value, estimate._spread).reshape(estimate.value.shape)


def from_tangent(value: Array, jacobian: Array, spread: Spread, J: Array) -> Estimate:
    """The estimate of a function that has this value and this derivative."""
    with float64():
        if spread.guard is not None:
            spread = spread._replace(J_inverse=_inverse(J, spread.cov))
        return returned(Estimate(value, jacobian, spread))


def delta_method(
    f: Callable[[PyTree], PyTree], params: PyTree, spread: Spread, J: Array
) -> Estimate:
    if not callable(f):
        raise InputError(f"`f` must be a function of the parameters, not {type(f).__name__}.")
    *batch, p, _ = spread.cov.shape
    like = jax.tree.map(lambda a: np.ones(a.shape[len(batch) :]), params)

    def as_written(theta: jax.Array) -> jax.Array:
        return _numbers(f(unflattener(like)(theta)))

    def flat(theta: jax.Array) -> jax.Array:
        return shaped(theta).ravel()

    def tangent(params: PyTree) -> tuple[jax.Array, ...]:
        theta = jnp.asarray(flatten(params))
        value = shaped(theta)
        forward = traceable and value.size >= p
        return theta, value, (jax.jacfwd if forward else jax.jacrev)(flat)(theta)

    with float64():
        _check_indices(f, like)
        try:
            shaped, traceable = _traced(as_written, p)
            theta, value, jacobian = over_batch(tangent, batch)(params)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise InputError(
                "JAX can't differentiate `f`. Write it with jax.numpy in place of numpy or math, "
                "and with jnp.where in place of `if`."
            ) from error
        if not traceable:
            warn(
                "`f` reads the parameters' values, by `if`, max(), .item() or the like. Its "
                "interval ignores its curvature, and takes a number from .item() as exact. Write "
                "it with jnp.where or jnp.maximum."
            )
        if not batch and not tracing():
            jacobian = _unknown_where_flat(flat, theta, jacobian, spread)
        estimate = from_tangent(value, jacobian, spread, J)
        if spread.guard is None or not traceable or is_linear(flat, p):
            return estimate
        return replace(estimate, _curve=returned(_curve(flat, theta, estimate, batch)))


def _traced(f: Flat, size: int) -> tuple[Flat, bool]:
    """`f` for both modes of differentiation, or as it is if it branches on the estimate."""
    try:
        return with_forward_mode(f, jnp.zeros(size)), True
    except jax.errors.ConcretizationTypeError:
        return f, False


def _unknown_where_flat(f: Flat, theta: jax.Array, jacobian: Array, spread: Spread) -> Array:
    """NaN for an output that has no slope but isn't constant, in place of a width of 0."""
    flat = ~np.asarray(jacobian).any(1)
    if not flat.any():
        return jacobian
    steps, value = np.nan_to_num(_REACH * spread.cov / spread.se[:, None]), f(theta)
    flat &= np.any([abs(f(theta + step) - value) > 0 for step in (*steps, *-steps)], axis=0)
    if flat.any():
        warn(
            f"Output {flat.argmax()} of `f` changes with the parameters but has no slope at the "
            "estimate, as after a comparison, rounding or clipping, so it has no interval. "
            "Estimate the smooth quantity, and apply that step to the ends of its interval."
        )
    return jnp.where(flat[:, None], jnp.nan, jacobian)


@jax.jit
@partial(jnp.vectorize, signature="(p,p),(p,p)->(p,p)")
def _inverse(J: jax.Array, cov: jax.Array) -> jax.Array:
    """The covariance stands in if J is a Jacobian of equations, which has no such shape."""
    inverse, definite = invert(J)
    size = jnp.sqrt(jnp.abs(jnp.diagonal(J)))
    hessian = definite & (jnp.abs(J - J.T) <= tolerances.ASYMMETRY * size * size[:, None]).all()
    return jnp.nan_to_num(jnp.where(hessian, inverse, cov))


def _curve(f: Flat, theta: jax.Array, estimate: Estimate, batch: list[int]) -> Curve:
    spread, rows = estimate._spread, estimate._jacobian
    margins = [spread.combined_margins(rows, spread.quantile(level)) for level in LEVELS]
    given = jax.tree.map(jnp.asarray, (theta, rows, spread.cov, jnp.stack(margins, axis=-1)))
    return over_batch(partial(follow, f, tracing()), batch)(*given)


def _numbers(value: PyTree) -> jax.Array:
    """What `f` returned, as floats. A pytree is flattened."""
    leaves = jax.tree.leaves(value)
    numeric = all(hasattr(leaf, "dtype") or isinstance(leaf, int | float) for leaf in leaves)
    if not numeric or not sum(map(np.size, leaves)):
        raise InputError(f"`f` must return one number or more, but returned {value!r}.")
    value = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float64), value)
    return value if isinstance(value, jax.Array) else flatten(value)


def _check_indices(f: Callable[[PyTree], PyTree], like: PyTree) -> None:
    """Try `f` on NumPy's arrays. Past the end of JAX's, it would get a standard error of 0."""
    try:
        with np.errstate(all="ignore"):
            jax.eval_shape(lambda: _numbers(f(like)))  # which compiles nothing
    except IndexError as error:
        raise InputError(f"`f` indexes an array wrongly: {error}.") from error
    except Exception:
        # The fault is NumPy's alone, such as the lack of `.at`, or JAX will meet it too.
        return

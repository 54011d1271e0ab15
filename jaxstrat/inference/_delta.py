"""The delta method: estimates and intervals for any function of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.arrays import (
    Array,
    PyTree,
    flatten,
    float64,
    namespace,
    returned,
    tracing,
    unflattener,
)
from jaxstrat._base.errors import InputError, warn
from jaxstrat._base.forward_mode import with_forward_mode
from jaxstrat._base.linalg import invert
from jaxstrat.inference._curve import LEVELS, Curve, Flat, follow, is_linear
from jaxstrat.inference._intervals import Spread, ends, symmetric_margins

# A function with no slope is constant if it stays the same this many standard errors away.
_REACH = 4.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """The `value` of a function of the parameters, with its uncertainty.

    `se` and `guarded` are shaped like `value`. `cov` is for the flattened value, and is formed
    only when it is asked for.
    """

    value: Array
    _jacobian: Array
    _spread: Spread
    _curve: Curve | None = None  # None if the intervals are those of the tangent

    @property
    def cov(self) -> Array:
        xp, rows = namespace(self), self._jacobian
        cov = rows @ xp.nan_to_num(self._spread.cov) @ xp.swapaxes(rows, -1, -2)
        unknown = xp.isnan(self._spread.combined_se(rows))
        return xp.where(unknown[..., None] | unknown[..., None, :], np.nan, cov)

    @property
    def se(self) -> Array:
        return self._spread.combined_se(self._jacobian).reshape(self.value.shape)

    @property
    def guarded(self) -> Array:
        """Where the interval has the guard of `Fit.conf_int`: everywhere, if the fit has one."""
        return np.full(self.value.shape, self._spread.guard is not None)

    def conf_int(self, level: float = 0.95, *, symmetric: bool = False) -> Array:
        """The interval, on a last axis of length 2.

        It follows the function's curvature, and has the guard of `Fit.conf_int`. With
        `symmetric=True`, or the plug-in covariance, it is `value` ± a quantile times `se`.
        """
        spread, quantile = self._spread, self._spread.quantile(level)
        if symmetric:
            margins = symmetric_margins(spread.combined_se(self._jacobian), quantile)
        else:
            margins = spread.combined_margins(self._jacobian, quantile)
            margins = margins if self._curve is None else self._curve.bend(margins)
        flat = self.value.reshape(margins.shape[:-1])
        return ends(flat, margins).reshape(*self.value.shape, 2)

    def __repr__(self) -> str:
        if not hasattr(self.value, "shape"):
            return f"Estimate(value={self.value})"
        return f"Estimate(value={self.value}, se={self.se}, guarded={self.guarded})"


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
            theta, value, jacobian = _over_batch(tangent, batch)(params)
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
        if spread.guard is None:
            return returned(Estimate(value, jacobian, spread))
        estimate = returned(
            Estimate(value, jacobian, spread._replace(J_inverse=_inverse(J, spread.cov)))
        )
        if not traceable or is_linear(flat, p):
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
    return jnp.nan_to_num(jnp.where(definite & (J == J.T).all(), inverse, cov))


def _curve(f: Flat, theta: jax.Array, estimate: Estimate, batch: list[int]) -> Curve:
    spread, rows = estimate._spread, estimate._jacobian
    margins = [spread.combined_margins(rows, spread.quantile(level)) for level in LEVELS]
    given = jax.tree.map(jnp.asarray, (theta, rows, spread.cov, jnp.stack(margins, axis=-1)))
    return _over_batch(partial(follow, f, tracing()), batch)(*given)


def _over_batch(of_one: Callable[..., PyTree], batch: list[int]) -> Callable[..., PyTree]:
    for _ in batch:
        of_one = jax.vmap(of_one)
    return of_one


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

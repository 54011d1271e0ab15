"""The delta method: estimates and tests for any function of the parameters."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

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
from jaxstrat.inference._guard import Guard
from jaxstrat.inference._intervals import ends, margins, quantile


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """The `value` of a function of the parameters, with its uncertainty.

    `se` and `guarded` are shaped like `value`. `cov` is for the flattened value.
    """

    value: Array
    _jacobian: Array
    _cov: Array
    _guard: Guard | None
    _dof: Array | None

    @property
    def cov(self) -> Array:
        xp, (left, unknown) = namespace(self), self._left()
        cov = left @ xp.swapaxes(self._jacobian, -1, -2)
        return xp.where(unknown[..., None] | unknown[..., None, :], np.nan, cov)

    @property
    def se(self) -> Array:
        return self._flat_se().reshape(self.value.shape)

    @property
    def guarded(self) -> Array:
        """Where the interval has the guard of `Fit.conf_int`: for functions of one coefficient.

        The guard of a function of several would need the rows, which a fit doesn't keep.
        """
        return (self._single() & (self._guard is not None)).reshape(self.value.shape)

    def conf_int(self, level: float = 0.95, *, symmetric: bool = False) -> Array:
        """The interval, on a last axis of length 2.

        It is symmetric where `guarded` is false, and an ordinary call then warns if the
        coefficients involved needed their guard.
        """
        xp, z = namespace(self), quantile(level, self._dof)
        half = margins(self._flat_se(), None, z)
        if self._guard is not None and not symmetric:
            se = xp.sqrt(xp.diagonal(self._cov, axis1=-2, axis2=-1))
            own = xp.nan_to_num(margins(se, self._guard, z))
            slope = self._jacobian
            carried = xp.maximum(slope, 0) @ own + xp.maximum(-slope, 0) @ own[..., ::-1]
            half = xp.where(self._single()[..., None], xp.maximum(carried, half), half)
            if not tracing():
                self._warn_if_unguarded(own.max(-1) > 1.5 * z[..., None] * se)
        flat = self.value.reshape(half.shape[:-1])
        return ends(flat, half).reshape(*self.value.shape, 2)

    def __repr__(self) -> str:
        if not hasattr(self.value, "shape"):
            return f"Estimate(value={self.value})"
        return f"Estimate(value={self.value}, se={self.se}, guarded={self.guarded})"

    def _warn_if_unguarded(self, needy: Array) -> None:
        if ((self._jacobian != 0) & needy[..., None, :] & ~self._single()[..., None]).any():
            warn(
                "This interval is symmetric, and may cover too rarely: it depends on several "
                "coefficients, so it can't have the guard that Fit.conf_int gives them, and few "
                "labels carry their variance. Make the quantity a parameter of the model, or pass "
                "symmetric=True to accept this."
            )

    def _single(self) -> Array:
        return (self._jacobian != 0).sum(-1) == 1

    def _left(self) -> tuple[Array, Array]:
        """Jacobian times covariance, and the entries that use a coefficient with no interval."""
        xp = namespace(self)
        none = xp.isnan(xp.diagonal(self._cov, axis1=-2, axis2=-1))[..., None, :]
        unknown = ((self._jacobian != 0) & none).any(-1) | none.all(-1)
        return self._jacobian @ xp.nan_to_num(self._cov), unknown

    def _flat_se(self) -> Array:
        xp, (left, unknown) = namespace(self), self._left()
        return xp.where(unknown, np.nan, xp.sqrt(xp.maximum((left * self._jacobian).sum(-1), 0)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class WaldTest:
    """fᵀ cov(f)⁻¹ f, its degrees of freedom, and the p-value of f = 0.

    The p-value is from χ². With G groups it is from Hotelling's T² on G − 1 degrees of freedom.
    """

    statistic: Array
    df: Array
    p_value: Array


def delta_method(
    f: Callable[[PyTree], PyTree],
    params: PyTree,
    cov: Array,
    guard: Guard | None,
    dof: Array | None,
) -> Estimate:
    def one(params: PyTree) -> tuple[jax.Array, jax.Array]:
        theta, unflatten = jnp.asarray(flatten(params)), unflattener(params)

        def flat(theta: jax.Array) -> jax.Array:
            return _numbers(f(unflatten(theta)))

        with suppress(jax.errors.ConcretizationTypeError):  # `f` may branch on the estimate
            flat = with_forward_mode(flat, theta)
        value = flat(theta)
        jacobian = (jax.jacrev if value.size < len(theta) else jax.jacfwd)(flat)(theta)
        return value, jacobian.reshape(value.size, len(theta))

    if not callable(f):
        raise InputError(f"`f` must be a function of the parameters, not {type(f).__name__}.")
    batch = cov.shape[:-2]
    for _ in batch:
        one = jax.vmap(one)
    with float64():
        _check_indices(f, jax.tree.map(lambda a: np.ones(a.shape[len(batch) :]), params))
        try:
            return returned(Estimate(*one(params), cov, guard, dof))
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise InputError(
                "JAX can't differentiate `f`. Write it with jax.numpy in place of numpy or math, "
                "and with jnp.where in place of `if`."
            ) from error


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


def wald_test(estimate: Estimate) -> WaldTest:
    from jax.scipy.special import betainc, gammaincc

    cov, dof = estimate.cov, estimate._dof
    k, value = cov.shape[-1], estimate.value.reshape(cov.shape[:-1])
    with float64():
        inverse, definite = jnp.vectorize(invert, signature="(k,k)->(k,k),()")(cov)
        if not tracing() and cov.ndim == 2 and not definite and np.isfinite(cov).all():
            raise InputError(
                f"The {k} restrictions of `f` are redundant: their covariance is singular. "
                "Leave out those that follow from the others, or don't depend on the parameters."
            )
        statistic = jnp.einsum("...i,...ij,...j->...", value, inverse, value)
        statistic = jnp.where(definite, statistic, jnp.nan)
        if dof is None:
            p_value = gammaincc(k / 2, statistic / 2)
        else:
            p_value = betainc((dof - k + 1) / 2, k / 2, dof / (dof + statistic))
        return returned(WaldTest(statistic, jnp.full(statistic.shape, k), p_value))

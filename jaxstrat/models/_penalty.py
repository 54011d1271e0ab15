"""What is added to the weighted loss: a ridge, and any smooth function of the parameters."""

from typing import NamedTuple

import jax

from jaxstrat._base.types import Array
from jaxstrat._jax.forward_mode import with_forward_mode
from jaxstrat._jax.traces import Traced
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import symmetric
from jaxstrat.models._kernel.running import on_all


class Penalty(NamedTuple):
    """Σ λⱼθⱼ²/2 + function(θ), of the flat parameters."""

    ridge: Array
    function: Traced | None = None

    @property
    def present(self) -> Array:
        return self.ridge.any() | (self.function is not None)

    def value(self, theta: Array) -> Array:
        return self._plus_function(self.ridge @ theta**2 / 2, theta, theta, 0)

    def gradient(self, theta: Array) -> Array:
        return self._plus_function(self.ridge * theta, theta, theta, 1)

    def times(self, theta: Array, v: Array) -> Array:
        """Its Hessian times v."""
        return self._plus_function(self.ridge * v, theta, v, 2)

    def hessian(self, theta: Array) -> Array:
        more = 0.0 if self.function is None else on_all(_hessian, self.function, theta)
        return xp.diag(self.ridge) + more

    def _plus_function(self, of_ridge: Array, theta: Array, v: Array, order: int) -> Array:
        if self.function is None:
            return of_ridge
        return of_ridge + on_all(_along, self.function, theta, v)[order]


def _along(f: Traced, theta: jax.Array, v: jax.Array) -> tuple[jax.Array, ...]:
    """A kernel: the value, the gradient, and the Hessian times v."""
    both = jax.value_and_grad(with_forward_mode(f, theta))
    (value, gradient), (_, product) = jax.jvp(both, (theta,), (v,))
    return value, gradient, product


def _hessian(f: Traced, theta: jax.Array) -> jax.Array:
    return symmetric(jax.hessian(with_forward_mode(f, theta))(theta))

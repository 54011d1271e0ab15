"""A block of rows as it looks from one θ: each row's loss and its derivatives, in three forms."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from jaxstrat._base.types import Array, Block
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import symmetric
from jaxstrat._numerics.sums import row_dot
from jaxstrat.models._indices.columns import Columns, Curvatures, Slopes, times
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._kernel.running import on_rows, over_rows


class Expansion(ABC):
    """The row axis is last. ∇²ℓ stands for the Jacobian of the score, if there is no loss."""

    @abstractmethod
    def values(self) -> Array:
        """ℓᵢ, of shape (rows,)."""

    @abstractmethod
    def scores(self) -> Array:
        """gᵢ = ∇ℓᵢ, of shape (p, rows)."""

    @abstractmethod
    def hessian_times(self, u: Array) -> Array:
        """∇²ℓᵢ uᵢ, for one direction per row: both have shape (p, rows)."""

    @abstractmethod
    def derivatives(self, mass: Array) -> Derivatives:
        """The sums of a weighted Newton step."""

    def gradient(self, mass: Array) -> Array:
        """Σ mass · g."""
        return self.scores() @ mass

    def times_J(self, v: Array, mass: Array) -> Array:
        """Σ mass · ∇²ℓ v."""
        return self.hessian_times(xp.broadcast_to(v[:, None], (len(v), len(mass)))) @ mass


@dataclass(frozen=True)
class ByIndex(Expansion):
    """The loss is f(Aθ), with slopes s and curvatures h. What wasn't asked for may be None."""

    columns: Columns
    losses: Array
    s: Slopes
    h: Curvatures
    columns_read_label: bool = False

    def values(self) -> Array:
        return self.losses

    def scores(self) -> Array:
        return self.columns.spread(self.s)

    def hessian_times(self, u: Array) -> Array:
        return self.columns.spread(times(self.h, self.columns.of_each(u)))

    def derivatives(self, mass: Array) -> Derivatives:
        J, squares = self.columns.gram(self.h, mass), self.columns.squares(self.s, mass)
        return Derivatives(self.gradient(mass), J, squares)

    def gradient(self, mass: Array) -> Array:
        return self.columns.total(self.s, mass)

    def times_J(self, v: Array, mass: Array) -> Array:
        return self.columns.total(times(self.h, self.columns.indices(v)), mass)


@dataclass(frozen=True)
class ByRow(Expansion):
    """Every row's whole Hessian h, of shape (p, p, rows). One kernel then serves a whole fit."""

    losses: Array
    g: Array
    h: Array
    is_loss: bool

    def values(self) -> Array:
        return self.losses

    def scores(self) -> Array:
        return self.g

    def hessian_times(self, u: Array) -> Array:
        return row_dot(self.h.swapaxes(0, 1), u[:, None])

    def derivatives(self, mass: Array) -> Derivatives:
        J = self.h @ mass
        return Derivatives(self.g @ mass, symmetric(J) if self.is_loss else J, self.g**2 @ mass)


@dataclass(frozen=True)
class OnDemand(Expansion):
    """Each part comes from its own method of the `kernel`, which takes blocks of this `length`."""

    kernel: Any
    theta: Array
    block: Block
    length: int

    def values(self) -> Array:
        return self._of_each(type(self.kernel).values)

    def scores(self) -> Array:
        return self._of_each(type(self.kernel).scores)

    def hessian_times(self, u: Array) -> Array:
        return self._of_each(type(self.kernel).hessian_times, u)

    def derivatives(self, mass: Array) -> Derivatives:
        fixed = self.kernel, self.theta
        return over_rows(type(self.kernel).derivatives, fixed, self.block, mass, self.length)

    def gradient(self, mass: Array) -> Array:
        if not tracing():  # the scores have a kernel already
            return super().gradient(mass)
        return self.kernel.gradient(self.theta, self.block, mass)

    def times_J(self, v: Array, mass: Array) -> Array:
        if not tracing():
            return super().times_J(v, mass)
        return jax.jvp(lambda t: self.kernel.gradient(t, self.block, mass), (self.theta,), (v,))[1]

    def _of_each(self, method: Callable[..., Array], *columns: Array) -> Array:
        return on_rows(method, (self.kernel, self.theta), (self.block, *columns), self.length)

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


class Products(ABC):
    """What can be had with no array of p × rows, nor of p × p."""

    @abstractmethod
    def values(self) -> Array:
        """ℓᵢ, of shape (rows,)."""

    @abstractmethod
    def gradient(self, mass: Array) -> Array:
        """Σ mass · g."""

    @abstractmethod
    def times_J(self, v: Array, mass: Array) -> Array:
        """Σ mass · ∇²ℓ v."""

    @abstractmethod
    def along(self, v: Array) -> tuple[Array, Array]:
        """Each row's gᵀv and vᵀ∇²ℓ v."""

    def risk_and_gradient(self, mass: Array) -> tuple[Array, Array]:
        return self.values() @ mass, self.gradient(mass)

    def diagonals(self, mass: Array) -> tuple[Array, Array] | None:
        """Those of Σ mass · ∇²ℓ and of Σ mass · ggᵀ, if they cost no more than a product."""
        return None


class Expansion(Products):
    """The row axis is last. ∇²ℓ stands for the Jacobian of the score, if there is no loss."""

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
        return self.scores() @ mass

    def times_J(self, v: Array, mass: Array) -> Array:
        return self.hessian_times(xp.broadcast_to(v[:, None], (len(v), len(mass)))) @ mass

    def along(self, v: Array) -> tuple[Array, Array]:
        g = self.scores()
        return v @ g, v @ self.hessian_times(xp.broadcast_to(v[:, None], g.shape))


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
    has_scores: bool = True  # whether the fit compiles those anyway, so that they serve for sums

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
        if tracing():
            return self.kernel.gradient(self.theta, self.block, mass)
        return super().gradient(mass) if self.has_scores else self.risk_and_gradient(mass)[1]

    def risk_and_gradient(self, mass: Array) -> tuple[Array, Array]:
        return over_rows(_both, (self.kernel, self.theta), self.block, mass, self.length)

    def times_J(self, v: Array, mass: Array) -> Array:
        if self.has_scores and not tracing():
            return super().times_J(v, mass)
        return over_rows(_times_J, (self.kernel, self.theta, v), self.block, mass, self.length)

    def along(self, v: Array) -> tuple[Array, Array]:
        return on_rows(_along, (self.kernel, self.theta, v), (self.block,), self.length)

    def _of_each(self, method: Callable[..., Array], *columns: Array) -> Array:
        return on_rows(method, (self.kernel, self.theta), (self.block, *columns), self.length)


def _both(kernel: Any, theta: Array, block: Block, mass: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(lambda t: kernel.values(t, block) @ mass)(theta)


def _times_J(kernel: Any, theta: Array, v: Array, block: Block, mass: Array) -> Array:
    return jax.jvp(lambda t: kernel.gradient(t, block, mass), (theta,), (v,))[1]


def _along(kernel: Any, theta: Array, v: Array, block: Block) -> tuple[Array, Array]:
    def slopes(theta: Array) -> Array:
        return jax.jvp(lambda t: kernel.values(t, block), (theta,), (v,))[1]

    return jax.jvp(slopes, (theta,), (v,))

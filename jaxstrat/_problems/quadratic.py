"""Rows with quadratic losses, which stand in for coupled rows in the sandwich."""

from dataclasses import dataclass

from jaxstrat._base.types import Array, Block
from jaxstrat._numerics.linalg import symmetric
from jaxstrat._numerics.sums import gram, row_dot
from jaxstrat.models._expansions import Expansion
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._loss import Loss
from jaxstrat.models._model import Structure


@dataclass(frozen=True)
class Quadratic(Loss):
    """A row's x is its score at the `centre`, and what it adds along that to the `shared` J."""

    centre: Array
    shared: Array
    structure = Structure(built_in=True)

    def at(self, theta: Array, block: Block, order: int) -> Expansion:
        (g, curvature), _ = block
        return _QuadraticExpansion(g, curvature, self.shared, theta - self.centre)


@dataclass(frozen=True)
class _QuadraticExpansion(Expansion):
    g: Array
    curvature: Array
    shared: Array
    step: Array

    def values(self) -> Array:
        return self.step @ (self.g + self.scores()) / 2

    def scores(self) -> Array:
        return self.g + self.hessian_times(self.step[:, None])

    def hessian_times(self, u: Array) -> Array:
        return self.g * (self.curvature * row_dot(self.g, u)) + self.shared @ u

    def derivatives(self, mass: Array) -> Derivatives:
        g, J = self.scores(), gram(self.g, self.curvature * mass) + mass.sum() * self.shared
        return Derivatives(g @ mass, symmetric(J), g**2 @ mass)

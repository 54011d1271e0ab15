"""A few quantities of a large model, as if they were the parameters of a small one.

With v = J⁻¹∇f, a row moves the quantity f by −w gᵀv. So gᵀv is a score whose J is 1, and the
covariances, the designs and the guard take it like any other.
"""

from dataclasses import dataclass

import numpy as np

from jaxstrat._base.types import Array, Block
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.control import in_turn
from jaxstrat._numerics.linalg import where_positive
from jaxstrat.inference._covariance.sandwich import Sandwich, make_sandwich
from jaxstrat.models._expansions import Expansion
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._loss import Loss
from jaxstrat.models._model import Structure
from jaxstrat.models._objective import Objective
from jaxstrat.models._other_labels import at_labels, other_labels
from jaxstrat.models._penalty import Penalty
from jaxstrat.solvers._estimator import Local
from jaxstrat.weighting._guess import Guess

# Up to this many quantities, blocks of rows would save no memory to speak of.
_FEW = 4


def projected_sandwich(
    scores: Array, curvatures: Array, guess: Guess, weights: Array, count: Array, N: Array
) -> Sandwich:
    """From each row's gᵀv and vᵀ∇²ℓ v, of shape (quantities, n).

    Only the proportions of the second matter. They tell how far a quantity is left to few rows.
    """
    mass, curvatures = weights * count, xp.maximum(curvatures, 0.0)
    total = curvatures @ mass
    shares = curvatures / where_positive(total)[:, None]
    rows = Rows(((scores.T, shares.T), None), len(scores) if len(scores) > _FEW else None)
    objective = Objective(_Given(), rows, mass, Penalty(1.0 * (total == 0)))
    local = Local(objective, objective, objective.loss)
    return make_sandwich(xp.zeros(len(scores)), local, weights, count, guess, N)


def by_other_labels(objective: Objective, theta: Array, V: Array) -> tuple[Array, Array, Array]:
    """The `Moves` of the quantities, and whether labels may lie beyond those seen."""
    loss, y = objective.loss, objective.rows.data[1]
    if (others := other_labels(loss.structure.classes, y, objective.mass)) is None:
        return *(xp.zeros((len(V), len(objective.mass))),) * 2, np.True_

    def scores(block: Block) -> Array:
        here = loss.products(theta, block)
        return in_turn(lambda v: here.along(v)[0], V)

    def moves(block: Block) -> tuple[Array, Array]:
        own = scores(block)
        changes = own - at_labels(scores, block[0], others.labels, own.shape[1])
        changes = others.share[:, None, None] * changes
        return changes.min(0), changes.max(0)

    return *objective.rows.map(moves), others.share.min() < 1 - tolerances.SHARE


class _Given(Loss):
    """A row's x holds its score, and the diagonal of its Hessian."""

    structure = Structure(built_in=True, means=True)

    def at(self, theta: Array, block: Block, order: int) -> Expansion:
        return _Diagonal(*block[0])


@dataclass(frozen=True)
class _Diagonal(Expansion):
    g: Array
    h: Array

    def values(self) -> Array:
        return xp.zeros_like(self.g[0])

    def scores(self) -> Array:
        return self.g

    def hessian_times(self, u: Array) -> Array:
        return self.h * u

    def derivatives(self, mass: Array) -> Derivatives:
        return Derivatives(self.g @ mass, xp.diag(self.h @ mass), self.g**2 @ mass)

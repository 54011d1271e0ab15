"""The weighted sum of the rows' losses, with its penalty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import jax
from jax.tree_util import Partial

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.conjugate_gradients import Linear
from jaxstrat._numerics.linalg import symmetric
from jaxstrat._numerics.sums import gram
from jaxstrat.models._expansions import ByIndex, Expansion
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._kernel.kernel import Kernel
from jaxstrat.models._kernel.running import block_length, over_rows
from jaxstrat.models._loss import Loss, RowLoss
from jaxstrat.models._penalty import Penalty


@dataclass
class Objective:
    """Σ massᵢ ℓᵢ(θ) + penalty(θ), where a row's mass is its weight times its count."""

    loss: Loss
    rows: Rows
    mass: Array
    penalty: Penalty
    hessian_allowed: bool = True  # False if p is too large for `derivatives`

    def __post_init__(self) -> None:
        # Columns may hold p numbers a row, which only the blocks of a fit with a J have room for.
        self.indexed = self.loss.indexed(self.rows.like_a_block) if self.hessian_allowed else None
        # Made here, outside the solver's loop.
        block = self.rows.whole
        self._prepared = (
            None if self.indexed is None or block is None else self.loss.prepared(block)
        )
        # Whether a row picks a few of many parameters. Then it adds only a few numbers to J.
        width = 0 if self.indexed is None or block is not None else self.indexed.sparse_width
        self.sparse, self.rows_for_J = width > 0, self.rows.narrowed(width) if width else self.rows

    @property
    def likely_convex(self) -> bool:
        """Nearly every loss of one index is."""
        return self.loss.convex or (self.indexed is not None and self.indexed.size == 1)

    def at(self, theta: Array, block: Block, order: int) -> Expansion:
        """For a block of its own `rows`. Unless J is allowed, it offers only `Products`."""
        if not self.hessian_allowed:
            return cast(Expansion, self.loss.products(theta, block))
        return self.loss.at(theta, self._prepared or block, order)

    def _sum(self, f: Callable[[Block, Array], PyTree]) -> PyTree:
        """For work that holds no row's whole score."""
        return self.rows_for_J.sum(f, self.mass)

    def risk(self, theta: Array) -> Array:
        """Σ wℓ, without the penalty."""
        return self._sum(lambda b, mass: self.at(theta, b, 0).values() @ mass)

    def value(self, theta: Array) -> Array:
        return self.risk(theta) + self.penalty.value(theta)

    def gradient(self, theta: Array) -> Array:
        """Summed block by block, so that nothing of size n is kept for a backward pass."""
        plain = self._sum(lambda b, mass: self.at(theta, b, 1).gradient(mass))
        return plain + self.penalty.gradient(theta)

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        def both(block: Block, mass: Array) -> tuple[Array, Array]:
            here = self.at(theta, block, 1)
            if not self.hessian_allowed:
                return here.risk_and_gradient(mass)
            return self.at(theta, block, 0).values() @ mass, here.gradient(mass)

        risk, gradient = self._sum(both)
        return risk + self.penalty.value(theta), gradient + self.penalty.gradient(theta)

    def derivatives(self, theta: Array) -> Derivatives:
        plain = self._sum(lambda b, mass: self.at(theta, b, 2).derivatives(mass))
        return self.penalized(plain, theta)

    def penalized(self, plain: Derivatives, theta: Array) -> Derivatives:
        gradient, J, squares = plain
        return Derivatives(
            gradient + self.penalty.gradient(theta), J + self.penalty.hessian(theta), squares
        )

    def times_J(self, theta: Array, v: Array) -> Array:
        """J·v, summed over the rows."""
        plain = self._sum(lambda b, mass: self.at(theta, b, 2).times_J(v, mass))
        return plain + self.penalty.times(theta, v)

    def J_at(self, theta: Array) -> Linear:
        """v → J·v, with the work done that doesn't depend on v."""
        if (here := self._at_once(theta)) is None:
            return partial(self.times_J, theta)
        return lambda v: here.times_J(v, self.mass) + self.penalty.times(theta, v)

    def slopes_at(self, theta: Array) -> Callable[[Array], tuple[Array, Array]]:
        """Likewise, v → each row's gᵀv and vᵀ∇²ℓ v."""
        if (here := self._at_once(theta)) is not None:
            return here.along
        return lambda v: self.rows.map(lambda block: self.at(theta, block, 2).along(v))

    def diagonals(self, theta: Array) -> tuple[Array, Array] | None:
        """Those of J and of Σ wggᵀ, if they are cheap."""
        here = self._at_once(theta) if self.penalty.function is None else None
        found = None if here is None else here.diagonals(self.mass)
        return found and (found[0] + self.penalty.ridge, found[1])

    def _at_once(self, theta: Array) -> Expansion | None:
        block = self.rows.whole
        return self.at(theta, block, 2) if type(self) is Objective and block is not None else None

    def along(self, theta: Array, v: Array) -> tuple[Array, Array]:
        """The gradient, and J·v."""
        if tracing():
            return jax.jvp(self.gradient, (theta,), (v,))
        if type(self) is not Objective:  # it is more than a sum over the rows
            return self.gradient(theta), self.times_J(theta, v)

        def both(block: Block, mass: Array) -> tuple[Array, Array]:
            here = self.at(theta, block, 2)
            return here.gradient(mass), here.times_J(v, mass)

        gradient, product = self._sum(both)
        return gradient + self.penalty.gradient(theta), product + self.penalty.times(theta, v)

    def through_J(self, f: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        """`f(J, *arguments)`, where J is the function θ → Σ w∇²ℓ. `f` is JAX's, and linear in J."""
        loss = self.loss
        assert isinstance(loss, RowLoss)

        def of_block(block: Block, mass: Array) -> PyTree:
            fixed = Partial(f), loss.kernel(block), arguments
            return over_rows(_through_J, fixed, block, mass, block_length(len(mass)))

        return self.rows.sum(of_block, self.mass)

    def first_order(self) -> "Objective":
        """The same, for many gradients and no J. A plain sum then needs no row's own score."""
        if type(self) is not Objective or not self.hessian_allowed or self.likely_convex:
            return self
        rows = self.rows.narrowed(1) if tracing() else Rows(self.rows.data, None)
        return replace(self, rows=rows, hessian_allowed=False)

    def thinned(self, every: int) -> "Objective | None":
        """An estimate of the objective from one row in `every`, if it has one."""
        return Objective(
            self.loss, self.rows.thinned(every), every * self.mass[::every], self.penalty
        )

    def score_products(self, theta: Array) -> Array:
        """Σ wggᵀ."""
        return self.scatter(theta, xp.zeros_like(theta), self.mass)

    def scatter(self, theta: Array, centre: Array, mass: Array) -> Array:
        """Σ mass · (g − centre)(g − centre)ᵀ."""
        if not self.sparse:
            return self.rows.sum(
                lambda b, w: gram(self.at(theta, b, 1).scores() - centre[:, None], w), mass
            )

        def of_block(block: Block, w: Array) -> tuple[Array, Array]:
            found = self.at(theta, block, 1)
            assert isinstance(found, ByIndex)
            products = [[a[:, None] * b for b in found.s] for a in found.s]
            return found.columns.gram(products, w), found.gradient(w)

        products, total = self.rows_for_J.sum(of_block, mass)
        return products - symmetric(xp.outer(centre, 2 * total - mass.sum() * centre))


def _through_J(f: Partial, kernel: Kernel, arguments: PyTree, block: Block, mass: Array) -> PyTree:
    def J(theta: Array) -> Array:
        if kernel.analysis.indexed is None:
            return kernel.derivatives(theta, block, mass).J
        laid_out = kernel.laid_out(block)
        return laid_out.columns.gram(laid_out.at(theta, 2)[2], mass)

    return f(J, *arguments)

"""A built-in linear model with very many columns, by products with its matrix x.

A row's loss depends on θ only through u: its few products with x, and any other parameters. So the
kernel is that of a model with one column, and SciPy or BLAS does the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._input.containers import is_sparse
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import unflattener
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.sums import look_up, row_dot, sum_by
from jaxstrat.models._expansions import Expansion, Products
from jaxstrat.models._kernel.kernel import Kernel
from jaxstrat.models._kernel.running import block_length, on_rows
from jaxstrat.models._loss import Loss, RowLoss
from jaxstrat.models._model import Structure


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Triplets:
    """A sparse matrix as the argument of a program, with SciPy's names for what it can do."""

    values: Array
    rows: Array
    columns: Array
    shape: tuple[int, int] = field(metadata={"static": True})

    @classmethod
    def in_place_of(cls, matrix: Any) -> Any:
        if not is_sparse(matrix):
            return matrix
        entries = matrix.tocoo()
        return cls(entries.data, entries.row, entries.col, matrix.shape)

    @property
    def T(self) -> "Triplets":
        return Triplets(self.values, self.columns, self.rows, self.shape[::-1])

    def power(self, exponent: int) -> "Triplets":
        return replace(self, values=self.values**exponent)

    def __matmul__(self, other: Array) -> Array:
        return sum_by(self.rows, self.values[:, None] * look_up(other, self.columns), self.shape[0])


def _usable(matrix: Any) -> Any:
    """An optimizer's steps are traced even in an ordinary call."""
    return Triplets.in_place_of(matrix) if tracing() else matrix


class MatrixLoss(Loss):
    """A block's x holds numbers of rows, which run through the `matrices` in turn."""

    def __init__(
        self, function: Callable[..., Any], structure: Structure, like: PyTree, matrices: list[Any]
    ) -> None:
        self.function, self.structure, self.like, self.matrices = (
            function,
            structure,
            like,
            matrices,
        )
        (first, *others), tree = jax.tree.flatten(like)
        self.shape = first.size // first.shape[-1], first.shape[-1]
        narrow = jax.tree.unflatten(tree, [np.zeros((*first.shape[:-1], 1)), *others])
        unflatten, self._zero = (
            unflattener(narrow),
            np.zeros(self.shape[0] + sum(a.size for a in others)),
        )

        def of_u(function: Callable[..., Any], step: Array, u: Array, y: PyTree) -> Any:
            return function(unflatten(u + step), np.ones(1), y)

        self._narrow = RowLoss(Partial(of_u, function), structure, self._zero)
        self._squares = [m.power(2) if hasattr(m, "power") else None for m in matrices]

    def at(self, theta: Array, block: Block, order: int) -> Expansion:
        raise NotImplementedError("A fit that forms J has a RowLoss.")

    def products(self, theta: Array, block: Block) -> Products:
        rows, y = block
        narrow = self.indices(theta, rows), y
        fixed, length = (
            (self._narrow.kernel(narrow), self._zero),
            block_length(len(rows), len(self._zero) ** 2),
        )
        return _ByMatrix(self, rows, *on_rows(Kernel.each_row, fixed, (narrow,), length))

    def indices(self, theta: Array, rows: Array) -> Array:
        """u, with the rows last."""
        size = self.shape[0] * self.shape[1]
        coefficients, others = theta[:size].reshape(self.shape).T, theta[size:, None]
        z = look_up(
            xp.concatenate([_usable(matrix) @ coefficients for matrix in self.matrices]), rows
        )
        return xp.concatenate([z.T, xp.broadcast_to(others, (len(others), len(rows)))])

    def total(self, s: Array, rows: Array, squared: bool = False) -> Array:
        """The transpose of `indices`, with x or with its squares."""
        ends = np.cumsum([matrix.shape[0] for matrix in self.matrices])
        parts = xp.split(sum_by(rows, s[: self.shape[0]].T, ends[-1]), ends[:-1])

        def product(matrix: Any, squares: Any, part: Array) -> Array:
            if squared and squares is None:
                return xp.einsum("ij,ij,ik->jk", matrix, matrix, part)
            return _usable(squares if squared else matrix).T @ part

        first, *more = map(product, self.matrices, self._squares, parts)
        by_column, others = sum(more, first).T.ravel(), s[self.shape[0] :].sum(1)
        return xp.concatenate([by_column, others]) if len(others) else by_column


@dataclass(frozen=True)
class _ByMatrix(Products):
    """Each row has slopes s and curvatures h in u."""

    loss: MatrixLoss
    rows: Array
    losses: Array
    s: Array
    h: Array

    def values(self) -> Array:
        return self.losses

    def gradient(self, mass: Array) -> Array:
        return self.loss.total(self.s * mass, self.rows)

    def times_J(self, v: Array, mass: Array) -> Array:
        t = self.loss.indices(v, self.rows)
        return self.loss.total(row_dot(self.h, t[:, None]) * mass, self.rows)

    def along(self, v: Array) -> tuple[Array, Array]:
        t = self.loss.indices(v, self.rows)
        return row_dot(self.s, t), row_dot(t, row_dot(self.h, t[:, None]))

    def diagonals(self, mass: Array) -> tuple[Array, Array]:
        curvature, squares = xp.diagonal(self.h).T * mass, self.s**2 * mass
        return self.loss.total(curvature, self.rows, True), self.loss.total(
            squares, self.rows, True
        )

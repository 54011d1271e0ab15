"""From a model's function to each row's loss and derivatives, by the kernel that suits it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._jax.meshes import check_not_varying
from jaxstrat._jax.traces import Traced, trace
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import unflattener
from jaxstrat._numerics.blocks import SHORT_BLOCK, Rows
from jaxstrat.models._expansions import ByIndex, ByRow, Expansion, OnDemand, Products
from jaxstrat.models._indices.columns import Slopes
from jaxstrat.models._indices.indexed import Indexed, LaidOut
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._kernel.kernel import Kernel
from jaxstrat.models._kernel.running import block_length, num_in_block, on_rows
from jaxstrat.models._model import Structure

# An ordinary call gets every order from one kernel, if a row's Hessian has at most this many rows.
_SMALL_HESSIAN = 40


class Loss(ABC):
    """The loss of each row, as a function of the flat parameters θ."""

    structure: Structure
    convex: ClassVar[bool] = False  # whether it is known to be

    @abstractmethod
    def at(self, theta: Array, block: Block, order: int) -> Expansion:
        """The block's losses (order 0), with their scores (1), or with their Hessians too (2)."""

    def products(self, theta: Array, block: Block) -> Products:
        """For a fit with no J, and so without indices, whose columns may hold p numbers a row."""
        return self.at(theta, block, 2)

    def indexed(self, block: Block) -> Indexed | None:
        """The loss as a function of a few linear indices, if it is one."""
        return None

    def prepared(self, block: Block) -> PyTree:
        """What `at` may be given in place of the block, with work done that doesn't depend on θ."""
        return block

    def values(self, theta: Array, block: Block) -> Array:
        return self.at(theta, block, 0).values()

    def scores(self, theta: Array, block: Block) -> Array:
        return self.at(theta, block, 1).scores()

    def hessian_times(self, theta: Array, block: Block, u: Array) -> Array:
        return self.at(theta, block, 2).hessian_times(u)

    def derivatives(self, theta: Array, block: Block, mass: Array) -> Derivatives:
        return self.at(theta, block, 2).derivatives(mass)


class RowLoss(Loss):
    """ℓ = −log_prob, by automatic derivatives. The parameters are shaped `like` these."""

    def __init__(self, function: Callable[..., Any], structure: Structure, like: PyTree) -> None:
        self.structure, self.function = structure, function
        self.like, self._unflatten = like, unflattener(like)
        self._theta = jax.ShapeDtypeStruct(
            (sum(a.size for a in jax.tree.leaves(like)),), np.float64
        )
        self._kernels: dict[Hashable, Kernel] = {}
        self._last: tuple[Array, Block | None, Any] = None, None, None

    def of_row(self, function: Callable[..., Any], theta: jax.Array, row: Block) -> jax.Array:
        return -_scalar(evaluate(function, self._unflatten(theta), *row), row)

    def traced(self, block: Block) -> Traced:
        return trace(self.of_row, self.function, self._theta, _one_row(block))

    def kernel(self, block: Block) -> Kernel:
        """The function is traced once for each type of row."""
        leaves, structure = jax.tree.flatten(block)
        key = structure, *((leaf.shape[:-1], leaf.dtype) for leaf in leaves)
        if key not in self._kernels:
            types = self._theta, _one_row(block)
            self._kernels[key] = Kernel.of(self.traced(block), *types, self.structure.built_in)
        return self._kernels[key]

    def indexed(self, block: Block) -> Indexed | None:
        return self.kernel(block).analysis.indexed

    def prepared(self, block: Block) -> PyTree:
        """XLA doesn't lift all constant work out of a loop."""
        return self.kernel(block).laid_out(block) if tracing() and self.indexed(block) else block

    def at(self, theta: Array, block: Block | LaidOut, order: int) -> Expansion:
        if isinstance(block, LaidOut):
            return ByIndex(block.columns, *block.at(theta, order), block.indexed.columns_read_label)
        if not tracing():
            return self._by_kernel(theta, block, order)
        if self.indexed(block):
            return self.at(theta, self.prepared(block), order)
        return self._as_written(theta, block)

    def _by_kernel(self, theta: Array, block: Block, order: int) -> Expansion:
        last_theta, last_block, found = self._last
        if theta is last_theta and block is last_block:  # a fit looks at its estimate several times
            return found
        kernel, rows = self.kernel(block), num_in_block(block)
        indexed = kernel.analysis.indexed
        size = indexed.size if indexed else len(theta)
        # Compiling another kernel takes longer than working out a few Hessians for nothing.
        all_orders = size == 1 or (size <= _SMALL_HESSIAN and block_length(rows) == SHORT_BLOCK)
        if indexed:
            order = 2 if all_orders else order
            length = block_length(rows, max(size**order, indexed.width))
            if indexed.plain_columns is None:
                arrays, parts = on_rows(_WITH_COLUMNS[order], (kernel, theta), (block,), length)
                columns = indexed.columns(arrays)
            else:
                columns = indexed.columns([read(block) for read in indexed.plain_columns])
                parts = on_rows(
                    _AT_INDICES[order], (kernel,), (block, columns.indices(theta)), length
                )
            values, s, h = parts
            found = ByIndex(columns, values, s, h, indexed.columns_read_label)
        elif all_orders:
            values, g, h = on_rows(Kernel.each_row, (kernel, theta), (block,), block_length(rows))
            found = ByRow(values, g, h, kernel.analysis.is_loss)
        else:
            return self._as_written(theta, block)
        if all_orders:
            self._last = theta, block, found
        return found

    def products(self, theta: Array, block: Block) -> Products:
        length = block_length(num_in_block(block))
        return OnDemand(self.kernel(block), theta, block, length, has_scores=False)

    def _as_written(self, theta: Array, block: Block) -> Expansion:
        length = block_length(num_in_block(block), len(theta))
        return OnDemand(self.kernel(block), theta, block, length)

    def looks_up(self, block: Block) -> bool:
        return self.kernel(block).analysis.looks_up

    def misreads(self, theta: Array, data: Block) -> Array:
        """Whether an index out of range bears on each row of `data`, which has them first."""

        def of_block(block: Block) -> Array:
            fixed = self.kernel(block), theta
            return on_rows(Kernel.misreads, fixed, (block,), block_length(num_in_block(block)))

        return Rows(data, 1).map(of_block)


def _at_indices(order: int, kernel: Kernel, block: Block, indices: Slopes) -> PyTree:
    """The values, and the derivatives in the indices up to this order."""
    laid_out = kernel.laid_out(block)
    return laid_out.at_indices(indices, 0)[0], *laid_out.at_indices(indices, order)[1:]


def _with_columns(order: int, kernel: Kernel, theta: jax.Array, block: Block) -> PyTree:
    """The arrays that make the columns, and the same."""
    laid_out = kernel.laid_out(block)
    return laid_out.arrays, _at_indices(order, kernel, block, laid_out.columns.indices(theta))


_AT_INDICES = [partial(_at_indices, order) for order in range(3)]
_WITH_COLUMNS = [partial(_with_columns, order) for order in range(3)]


def _one_row(block: Block) -> Block:
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[:-1], a.dtype), block)


def evaluate(
    function: Callable[..., Any], params: PyTree, x: PyTree, y: PyTree, name: str = "log_prob"
) -> Any:
    """The model's function. JAX reports shapes that don't match as a TypeError."""
    try:
        return function(params, x, y)
    except (TypeError, IndexError, KeyError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        shapes = [jax.tree.map(lambda a: list(a.shape), part) for part in (params, x, y)]
        rows = "all the rows" if name == "loss" else "one row"
        raise InputError(
            f"`{name}` failed for parameters of shape {shapes[0]} and {rows}, with x of shape "
            f"{shapes[1]} and y of shape {shapes[2]}. {type(error).__name__}: {error}"
        ) from error


def _scalar(value: Any, row: PyTree) -> Array:
    # A label given as a column makes a value of shape (1,).
    column = any(leaf.shape == (1,) for leaf in jax.tree.leaves(row))
    shape = getattr(value, "shape", () if isinstance(value, int | float) else None)
    if shape != () and not (column and shape == (1,)):
        found = f"an array of shape {shape}" if shape else f"a {type(value).__name__}"
        raise InputError(
            f"`log_prob` must return one scalar for one example, but returned {found}. "
            "Write it for a single row, and sum over any parts of that row."
        )
    check_not_varying(value)
    return jnp.asarray(value, np.float64).reshape(())

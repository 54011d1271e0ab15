"""A row's loss as f(u, row), where u = Aθ + offset has few entries.

Its gradient is then Aᵀs and its Hessian AᵀhA, where s and h are f's derivatives in u.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Var

from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.fusion import once
from jaxstrat._jax.jaxprs import call, downstream, operands, run, shape_of, simplified
from jaxstrat.models._indices.columns import Columns, Curvatures, Dense, Slopes, Sparse
from jaxstrat.models._indices.cut import narrowest_cut
from jaxstrat.models._indices.forms import Form, TooWideError, by_forms
from jaxstrat.models._indices.parts import is_sparse, parts_of
from jaxstrat.models._kernel.special import faster
from jaxstrat.models._kernel.unrolling import SHORT, entries, unrolled

# Beyond this many indices, they must be at most half as many as the parameters.
_FEW = 8


class Design(NamedTuple):
    """All that a block's loss needs, and that doesn't depend on θ."""

    columns: Columns
    offsets: list[jax.Array | None]
    rest: list[jax.Array]  # what f takes from the rows, such as y and log y!

    def at(self, theta: jax.Array) -> "Point":
        pairs = zip(self.columns.indices(theta), self.offsets, strict=True)
        return Point([u if offset is None else u + offset for u, offset in pairs], self.rest)


class Point(NamedTuple):
    """The arguments of f."""

    u: Slopes
    rest: list[jax.Array]


def find_indices(
    program: ClosedJaxpr, row: PyTree, differentiable: Callable[..., jax.Array]
) -> "Indexed | None":
    """For a `simplified` program of θ and a row, or None if indices would save nothing."""
    theta = program.jaxpr.invars[0]
    cut = [] if program.effects else narrowest_cut(program.jaxpr, theta)
    (p,), k = shape_of(theta), sum(map(_size, cut))
    if not 0 < k <= max(1, min(_FEW, p - 1), p // 2):
        return None
    try:
        return Indexed(program, cut, row, differentiable)
    except TooWideError:
        return None


class Indexed:
    """`row` is a pair (x, y). `differentiable(f, *arguments)` is f of them, in both modes."""

    def __init__(
        self,
        program: ClosedJaxpr,
        cut: list[Var],
        row: PyTree,
        differentiable: Callable[..., jax.Array],
    ) -> None:
        self._program, self._cut = program, cut
        self._theta, *self._row = program.jaxpr.invars
        (self._p,), self.size = shape_of(self._theta), sum(map(_size, cut))
        # The variable that each part comes from.
        self._owners = [v for v in cut for _ in range(_size(v) if _size(v) <= SHORT else 1)]
        # An index that is the same in every row stays one number, and so does all that it feeds.
        by_row = downstream(program.jaxpr, self._row)
        self._axes = [-1 if v in by_row else None for v in self._owners]
        moving = downstream(program.jaxpr, cut)
        after = (e for e in program.eqns if any(v in moving and v not in cut for v in e.outvars))
        fixed = by_row - downstream(program.jaxpr, [self._theta])
        self._rest = list(dict.fromkeys(v for e in after for v in operands(e) if v in fixed))

        self._layout = simplified(jax.make_jaxpr(self._lay_out)(row))
        layout = self._layout.jaxpr
        by_label = downstream(layout, layout.invars[len(jax.tree.leaves(row[0])) :])
        of_columns = layout.outvars[: len(self._owners) * (2 if self.sparse_width else 1)]
        self.columns_read_label = any(isinstance(v, Var) and v in by_label for v in of_columns)

        # Each is traced once.
        self._f = jax.jit(partial(differentiable, self._after_cut))
        self._arrays = jax.jit(jax.vmap(lambda *row: call(self._layout, row), -1, -1))
        self.values: Callable[[Point], jax.Array] = self._over_rows(self._f)
        self.slopes: Callable[[Point], Slopes] = self._over_rows(self._slopes)
        self.derivatives: Callable[[Point], tuple[Slopes, Curvatures]]
        self.derivatives = self._over_rows(self._derivatives)

    def design(self, block: PyTree) -> Design:
        arrays, names = self._arrays(*jax.tree.leaves(block)), self._layout.jaxpr.outvars
        first: dict[int, jax.Array] = {}
        same = [first.setdefault(id(v), array) for v, array in zip(names, arrays, strict=True)]
        x, slots, *others = jax.tree.unflatten(self._structure, same)
        columns = Sparse(slots, x, self._p) if self.sparse_width else Dense(self._slots, x, self._p)
        return Design(columns, *others)

    def point(self, theta: jax.Array, block: PyTree) -> Point:
        """`design(block).at(theta)`, by the user's own arithmetic, which makes no columns."""

        def of_row(row: PyTree) -> Point:
            u = [part.reshape(-1) for part in self._as_written(theta, row)]
            return Point(u, run(self._program, self._known(row), self._rest))

        return jax.vmap(of_row, -1, -1)(block)

    def _lay_out(self, row: PyTree) -> PyTree:
        """Each part's x, its slots if they are sparse, and its offset. Then the rest."""
        known = self._known(row) | {self._theta: Form.of_parameters(self._p)}
        forms, shapes = run(self._program, known, self._cut, by_forms), [*map(shape_of, self._cut)]
        sparse = is_sparse(forms, shapes)
        parts = [
            part for pair in zip(forms, shapes, strict=True) for part in parts_of(*pair, sparse)
        ]
        width = sum(len(part.x) for part in parts)
        if width > _FEW * self._p:
            raise TooWideError
        # How many numbers a row adds to J, if that is far fewer than J has.
        self.sparse_width = width**2 if sparse else 0
        self._slots = [] if sparse else [part.slots for part in parts]
        shifted = {v for v, form in zip(self._cut, forms, strict=True) if form.shifted}
        at_zero = zip(self._as_written(jnp.zeros(self._p), row), self._owners, strict=True)
        found = (
            [part.x for part in parts],
            [part.slots for part in parts if sparse],
            [u.reshape(-1) if v in shifted else None for u, v in at_zero],
            run(self._program, self._known(row), self._rest, faster),
        )
        self._structure = jax.tree.structure(found)
        return found

    def _known(self, row: PyTree) -> dict[Var, Array]:
        return dict(zip(self._row, jax.tree.leaves(row), strict=True))

    def _as_written(self, theta: Array, row: PyTree) -> list[jax.Array]:
        """Each part of one row's indices: a scalar, or a long vector."""
        values = run(self._program, self._known(row) | {self._theta: theta}, self._cut)
        flat: list[Array] = [value.ravel() if value.ndim else [value] for value in values]
        return [part for a in flat for part in (list(a) if len(a) <= SHORT else [a])]

    def _after_cut(self, u: list[jax.Array], rest: PyTree) -> jax.Array:
        known = dict(zip(self._rest, rest, strict=True))
        for v in self._cut:
            own = [part for part, owner in zip(u, self._owners, strict=True) if owner is v]
            known[v] = own[0].reshape(shape_of(v)) if own[0].ndim else entries(own, shape_of(v))
        return run(self._program, known, self._program.jaxpr.outvars, unrolled)[0]

    def _slopes(self, u: list[jax.Array], rest: PyTree) -> Slopes:
        return [s.reshape(-1) for s in jax.grad(self._f)(u, rest)]

    def _derivatives(self, u: list[jax.Array], rest: PyTree) -> tuple[Slopes, Curvatures]:
        slopes = jax.jit(self._slopes)

        def along(b: int, direction: Array) -> Slopes:
            def of_one(part: jax.Array) -> Slopes:
                return slopes([*u[:b], part, *u[b + 1 :]], rest)

            return jax.jvp(of_one, (u[b],), (direction,))[1]

        def column(b: int) -> list[jax.Array]:
            if u[b].ndim:
                return jax.vmap(partial(along, b), 0, 1)(jnp.eye(len(u[b])))
            return [change[:, None] for change in along(b, np.float64(1))]

        parts = range(len(u))
        columns = [column(b) for b in parts]
        h = [[columns[b][a] if a <= b else columns[a][b].T for b in parts] for a in parts]
        return slopes(u, rest), h

    def _over_rows(self, f: Callable[..., PyTree]) -> Callable[..., PyTree]:
        def of_block(point: Point) -> PyTree:
            rows = point.u[0].shape[-1]
            u = [part[0] if len(part) == 1 else part for part in point.u]
            u = [part if axis else part[..., 0] for part, axis in zip(u, self._axes, strict=True)]
            by_row = jax.vmap(f, (self._axes, -1), -1, axis_size=rows)
            return jax.tree.map(once, by_row(u, point.rest))

        return jax.jit(of_block)


def _size(variable: Var) -> int:
    return math.prod(shape_of(variable))

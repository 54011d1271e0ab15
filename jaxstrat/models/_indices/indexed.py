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
from jaxstrat.models._indices.columns import Columns, Curvatures, Dense, Slopes, Slots, Sparse
from jaxstrat.models._indices.cut import narrowest_cut
from jaxstrat.models._indices.forms import Form, TooWideError, by_forms
from jaxstrat.models._indices.parts import is_sparse, parts_of
from jaxstrat.models._indices.plain_columns import plain_columns
from jaxstrat.models._kernel.special import faster
from jaxstrat.models._kernel.unrolling import SHORT, entries, unrolled

# Beyond this many indices, they must be at most half as many as the parameters.
_FEW = 8


class Rest(NamedTuple):
    """What f takes from a row, besides its indices."""

    values: list[jax.Array]  # such as y and log y!
    # A mask or a look-up may leave an index with no parameter. Then f's slope in it may be NaN,
    # which a column of zeros wouldn't hide. So such a part says where it has one, and its offset.
    masks: dict[int, tuple[jax.Array, jax.Array]]


class LaidOut(NamedTuple):
    """All that a block's loss needs, and that doesn't depend on θ."""

    indexed: "Indexed"
    arrays: list[jax.Array]  # from which `Indexed.columns` makes the columns
    columns: Columns
    offsets: list[jax.Array | None]
    rest: Rest
    constants: PyTree

    def at(self, theta: jax.Array, order: int) -> tuple[Array, Array, Array]:
        return self.at_indices(self.columns.indices(theta), order)

    def at_indices(self, indices: Slopes, order: int) -> tuple[Array, Array, Array]:
        """Values, slopes and curvatures. Order 0 gives the first, 1 the second, 2 the last two."""
        pairs = zip(indices, self.offsets, strict=True)
        u = [u if offset is None else u + offset for u, offset in pairs]
        point = Point(u, self.rest, self.constants)
        if order == 0:
            return self.indexed.values(point), None, None
        if order == 1:
            return None, self.indexed.slopes(point), None
        return None, *self.indexed.derivatives(point)


class Point(NamedTuple):
    """The arguments of f."""

    u: Slopes
    rest: Rest
    constants: PyTree


def find_indices(
    program: ClosedJaxpr, row: PyTree, constants: PyTree, differentiable: Callable[..., jax.Array]
) -> "Indexed | None":
    """For a `simplified` program of θ, a row and constants. None if indices would save nothing."""
    theta = program.jaxpr.invars[0]
    cut = [] if program.effects else narrowest_cut(program.jaxpr, theta)
    (p,), k = shape_of(theta), sum(map(_size, cut))
    if not 0 < k <= max(1, min(_FEW, p - 1), p // 2):
        return None
    try:
        return Indexed(program, cut, row, constants, differentiable)
    except TooWideError:
        return None


class Indexed:
    """`row` is a pair (x, y). `differentiable(f, *arguments)` is f of them, in both modes."""

    def __init__(
        self,
        program: ClosedJaxpr,
        cut: list[Var],
        row: PyTree,
        constants: PyTree,
        differentiable: Callable[..., jax.Array],
    ) -> None:
        self._program, self._cut = program, cut
        self._theta, *others = program.jaxpr.invars
        leaves = len(jax.tree.leaves(row))
        self._row, self._constants = others[:leaves], others[leaves:]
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

        self._layout = simplified(jax.make_jaxpr(self._lay_out)(row, constants))
        layout = self._layout.jaxpr
        by_label = downstream(layout, layout.invars[len(jax.tree.leaves(row[0])) : leaves])
        of_columns = layout.outvars[: len(self._owners) * (2 if self.sparse_width else 1)]
        # Parts that have the same x share one array.
        self._distinct = list({id(v): i for i, v in reversed(list(enumerate(of_columns)))}.values())
        names = [id(of_columns[i]) for i in self._distinct]
        self._places = [names.index(id(v)) for v in of_columns]
        self.columns_read_label = any(isinstance(v, Var) and v in by_label for v in of_columns)

        wanted = [of_columns[i] for i in self._distinct]
        self.plain_columns = (
            None
            if self.sparse_width
            else plain_columns(self._layout, layout.invars[:leaves], wanted)
        )
        # Each is traced once.
        self._f = jax.jit(partial(differentiable, self._after_cut))
        self._arrays = jax.jit(
            jax.vmap(lambda *given: call(self._layout, jax.tree.leaves(given)), (-1, None), -1)
        )
        self.values: Callable[[Point], jax.Array] = self._over_rows(self._f)
        self.slopes: Callable[[Point], Slopes] = self._over_rows(self._slopes)
        self.derivatives: Callable[[Point], tuple[Slopes, Curvatures]]
        self.derivatives = self._over_rows(self._derivatives)

    def laid_out(self, block: PyTree, constants: PyTree) -> LaidOut:
        found = self._arrays(block, constants)
        arrays = [found[i] for i in self._distinct]
        _, _, offsets, rest = jax.tree.unflatten(self._structure, found)
        return LaidOut(self, arrays, self.columns(arrays), offsets, rest, constants)

    def columns(self, arrays: list[Array]) -> Columns:
        each, parts = [arrays[i] for i in self._places], len(self._owners)
        return (
            Dense(self._slots, each) if self._slots else Sparse(each[parts:], each[:parts], self._p)
        )

    def _lay_out(self, row: PyTree, constants: PyTree) -> PyTree:
        """Each part's x, its slots if they are sparse, and its offset. Then the rest."""
        given = self._known(row, constants)
        known = given | {self._theta: Form.of_parameters(self._p)}
        forms, shapes = run(self._program, known, self._cut, by_forms), [*map(shape_of, self._cut)]
        sparse = is_sparse(forms, shapes)
        parts = [
            part for pair in zip(forms, shapes, strict=True) for part in parts_of(*pair, sparse)
        ]
        self.width = width = sum(len(part.x) for part in parts)
        if width > _FEW * self._p:
            raise TooWideError
        # How many numbers a row adds to J, if that is far fewer than J has.
        self.sparse_width = width**2 if sparse else 0
        self._slots = None if sparse else Slots([part.slots for part in parts], self._p)
        shifted = {v for v, form in zip(self._cut, forms, strict=True) if form.shifted}
        reached = {v: form.reached(shape_of(v)) for v, form in zip(self._cut, forms, strict=True)}
        maskable = [i for i, v in enumerate(self._owners) if reached[v] is not None]
        held = _in_parts([mask for mask in reached.values() if mask is not None])
        at_zero = self._as_written(jnp.zeros(self._p), given)
        masks = {i: (mask, at_zero[i]) for i, mask in zip(maskable, held, strict=True)}
        found = (
            [part.x for part in parts],
            [part.slots for part in parts if sparse],
            [at_zero[i].reshape(-1) if v in shifted else None for i, v in enumerate(self._owners)],
            Rest(run(self._program, given, self._rest, faster), masks),
        )
        self._structure = jax.tree.structure(found)
        return found

    def _known(self, row: PyTree, constants: PyTree) -> dict[Var, Array]:
        return dict(
            zip((*self._row, *self._constants), jax.tree.leaves((row, constants)), strict=True)
        )

    def _as_written(self, theta: Array, known: dict[Var, Array]) -> list[jax.Array]:
        """Each part of one row's indices."""
        return _in_parts(run(self._program, known | {self._theta: theta}, self._cut))

    def _after_cut(self, u: list[jax.Array], rest: tuple[Rest, PyTree]) -> jax.Array:
        (values, masks), constants = rest
        given = jax.tree.leaves((values, constants))
        known = dict(zip((*self._rest, *self._constants), given, strict=True))
        u = [jnp.where(masks[i][0], a, masks[i][1]) if i in masks else a for i, a in enumerate(u)]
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
            by_row = jax.vmap(f, (self._axes, (-1, None)), -1, axis_size=rows)
            return jax.tree.map(once, by_row(u, (point.rest, point.constants)))

        return jax.jit(of_block)


def _in_parts(values: list[Array]) -> list[jax.Array]:
    """Short arrays as scalars, and long ones as vectors."""
    flat: list[Array] = [value.ravel() if value.ndim else [value] for value in values]
    return [part for a in flat for part in (list(a) if len(a) <= SHORT else [a])]


def _size(variable: Var) -> int:
    return math.prod(shape_of(variable))

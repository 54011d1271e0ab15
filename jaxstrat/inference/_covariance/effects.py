"""What each row of a block does to the estimate, with its own label and with others."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import numpy as np

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._jax.fusion import once
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.blocks import rows_first, rows_last
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import row_dot
from jaxstrat.inference._intervals.guard import Moves
from jaxstrat.models._expansions import ByIndex, Expansion
from jaxstrat.models._indices.columns import Slopes, times
from jaxstrat.models._kernel.unrolling import SHORT
from jaxstrat.models._loss import Loss
from jaxstrat.models._objective import Objective
from jaxstrat.models._other_labels import Others, at_labels


class Effects(NamedTuple):
    u: Array  # J⁻¹g, of shape (p, rows)
    curvature: Array  # uᵀ∇²ℓu / uᵀg, which times a row's weight is its leverage h
    # The u² that the curvature leads one to expect, whatever the row's residual happens to be:
    # the square of an array like u, times a number for each row.
    expected: tuple[Array, Array]
    moves: Moves | None


def effects(
    objective: Objective, theta: Array, J_inverse: Array, block: Block, others: Others | None
) -> Effects:
    here = objective.at(theta, block, 2)
    found = _effects(here, objective.loss, theta, J_inverse, block, others)
    one_index = isinstance(here, ByIndex) and sum(map(len, here.s)) == 1
    if one_index or not objective.loss.structure.means:
        return found
    # Several means have diagonal Hessians, so no score need stand in for them.
    unit = xp.diagonal(J_inverse)[:, None] + xp.zeros_like(found.u)
    return found._replace(expected=(xp.sqrt(stop_gradient(here.hessian_times(unit**2))), 1.0))


def _effects(
    here: Expansion, loss: Loss, theta: Array, J_inverse: Array, block: Block, others: Others | None
) -> Effects:
    if not isinstance(here, ByIndex) or here.columns_read_label:
        return _from_slopes(
            here.scores(),
            partial(loss.scores, theta),
            lambda g: J_inverse @ g,
            lambda g, u: (row_dot(u, g), row_dot(u, here.hessian_times(u))),
            block,
            others,
        )
    # Every score of a row is a combination of its columns, so one product with J⁻¹ serves them all.
    columns, s, h = here.columns, here.s, here.h
    V = columns.through(J_inverse)

    def slopes(block: Block) -> Slopes:
        return loss.at(theta, block, 1).s  # type: ignore[attr-defined]

    def forms(s: Slopes, u: Array) -> tuple[Array, Array]:
        t = columns.of_each(u)
        return reduce(operator.add, map(row_dot, t, s)), reduce(
            operator.add, map(row_dot, t, times(h, t))
        )

    if sum(map(len, s)) > 1:
        return _from_slopes(s, slopes, partial(_combined, V), forms, block, others)
    # With one index, all of them point along one line.
    v, slope, curvature, moves = V[0][0], s[0][0], h[0][0][0, 0], None
    if others is not None:
        (at_others,) = at_labels(slopes, block[0], others.labels, len(slope))
        changes = others.share[:, None] * (slope - at_others[:, 0])
        low, high = _extremes(lambda k: changes[k], len(changes))
        moves = Moves(once(low), once(high), v)
    length = columns.of_each(v)[0][0]
    return Effects(slope * v, curvature * length, (v, xp.maximum(curvature, 0.0)), moves)


def _from_slopes(
    s: PyTree,
    slopes: Callable[[Block], PyTree],
    effect: Callable[[PyTree], Array],
    forms: Callable[[PyTree, Array], tuple[Array, Array]],
    block: Block,
    others: Others | None,
) -> Effects:
    """`s`, the block's `slopes`, stand for the scores g and have the `effect` u.

    The `forms` are uᵀg and uᵀ∇²ℓu.
    """
    u, moves = effect(s), None
    s_h, u_h = s, u
    if others is not None:
        s_other = at_labels(slopes, block[0], others.labels, u.shape[1])

        def move(k: int | slice) -> Array:
            share = others.share[k, None, None]
            return effect(jax.tree.map(lambda a, b: once(share * (a - b[k])), s, s_other))

        moves = Moves(*_extremes(move, len(others.share)))
        # A row that is fitted exactly has no score, but another label's points the same way.
        exact = forms(s, u)[0] == 0
        s_h = jax.tree.map(lambda a, b: once(xp.where(exact, b[0] - b[-1], a)), s, s_other)
        u_h = effect(s_h)
    length, curvature = forms(s_h, u_h)
    length = where_positive(length)
    curvature = curvature / length
    return Effects(u, curvature, (u_h, xp.maximum(curvature, 0.0) / length), moves)


def _combined(V: list[Array], s: Slopes) -> Array:
    """Σₖ Vₖsₖ in every row. The slopes may have an axis of labels in front."""

    def of_part(v: Array, a: Array) -> Array:
        if len(v) == 1:
            return v[0] * a
        if tracing() or a.ndim == 2:
            return xp.einsum("kpn,...kn->...pn", v, a)
        # NumPy's einsum would not hand each row's product to BLAS.
        return rows_last(np.matmul(*map(np.ascontiguousarray, rows_first((a, v)))))

    return reduce(xp.add, map(of_part, V, s))


def _extremes(value: Callable[[int | slice], Array], count: int) -> tuple[Array, Array]:
    """The least and the most of `value(0)`, `value(1)`, …. A short list is unrolled."""
    if count > SHORT:
        values = value(slice(None))
        return values.min(0), values.max(0)
    each = [value(k) for k in range(count)]
    return reduce(xp.minimum, each), reduce(xp.maximum, each)

"""Follow the linear part of a program, to learn what multiplies each parameter in an index."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal, Var

from jaxstrat._base.types import Array
from jaxstrat._jax.jaxprs import as_written, rearranged, rearranges, shape_of

_SUMS = ("add", "add_any", "sub", "neg", "reduce_sum", "convert_element_type")
# These too only move entries, by a rule that may depend on the row. Their other operands are codes.
_LOOKUPS = ("gather", "dynamic_slice", "select_n", "pad", "dynamic_update_slice")
# A term may hold this many numbers for one row, beyond those of the variable itself.
_MOST_NUMBERS = 2**20
# A recurrence that reads its last value twice doubles the terms at each step.
_MOST_TERMS = 256


class TooWideError(Exception):
    """The linear part mixes so many parameters that it is no shortcut."""


@dataclass(frozen=True)
class Term:
    """Σ factor · θ[slot] over a last axis. The other axes broadcast to the variable's shape.

    Slots count from 1, and slot 0 holds no parameter. They are floats, so that the program's own
    equations can move them. NumPy's are the same in every row, and traced ones lie within `span`.
    """

    slots: Array
    factor: Array
    span: range

    def each(self, f: Callable[[Array], Array]) -> "Term":
        return replace(self, slots=f(self.slots), factor=f(self.factor))

    def times(self, constant: Array) -> "Term":
        constant, shape = _expanded(constant, self.factor.ndim - 1), self.factor.shape
        _check_size(np.broadcast_shapes(shape, constant.shape))
        ones = isinstance(self.factor, np.ndarray) and (self.factor == 1).all()
        return replace(self, factor=constant if ones and shape[-1] == 1 else constant * self.factor)

    def summed(self, axis: int, length: int) -> "Term":
        slots, factor = self.slots, self.factor
        if slots.shape[axis] == 1:
            total = factor.sum(axis) if factor.shape[axis] > 1 else length * factor.squeeze(axis)
            return replace(self, slots=slots.squeeze(axis), factor=total)

        def to_last(a: Array) -> Array:
            xp = np if isinstance(a, np.ndarray) else jnp
            a = xp.moveaxis(a, axis, -2)
            rest, last = a.shape[:-2], a.shape[-1]
            return xp.broadcast_to(a, (*rest, length, last)).reshape(*rest, length * last)

        return self.each(to_last)


@dataclass(frozen=True)
class Form:
    """A variable as the sum of its terms. It is `shifted` if it may be nonzero at θ = 0."""

    terms: tuple[Term, ...]
    shifted: bool = False

    def __post_init__(self) -> None:
        if len(self.terms) > _MOST_TERMS:
            raise TooWideError

    @classmethod
    def of_parameters(cls, p: int) -> "Form":
        _check_size([p])
        return cls((Term(np.arange(1.0, p + 1)[:, None], np.ones((1, 1)), range(1, p + 1)),))

    def each(self, f: Callable[[Term], Term]) -> "Form":
        return Form(tuple(map(f, self.terms)), self.shifted)

    def reached(self, shape: tuple[int, ...]) -> Array | None:
        """Which entries hold a parameter in this row, or None if all of them always do."""
        holds = [(term.slots > 0).any(-1) for term in self.terms]
        if not self.shifted or any(not isinstance(a, jax.Array) and a.all() for a in holds):
            return None
        return reduce(jnp.logical_or, holds, jnp.zeros(shape, bool))


def keeps_linear(equation: JaxprEqn, moving: Collection[Var]) -> bool:
    """Whether the results are affine in those operands that are `moving`."""
    name = equation.primitive.name
    moves = [not isinstance(v, Literal) and v in moving for v in equation.invars]
    for v in equation.outvars:
        if getattr(v.aval, "dtype", None) != np.float64 or 0 in shape_of(v):
            return False
    if name in ("mul", "dot_general", "div"):
        return not moves[1] if name == "div" else not all(moves)
    return name in _SUMS or name in _LOOKUPS or rearranges(equation)


def by_forms(equation: JaxprEqn, values: list[Any]) -> Sequence[Any]:
    """A rule for running the linear part of a program on `Form`s."""
    name, is_form = equation.primitive.name, [isinstance(value, Form) for value in values]
    if not any(is_form):
        return as_written(equation, values)
    if name in _LOOKUPS or rearranges(equation):
        return _moved(equation, values)
    which, rank = is_form.index(True), len(shape_of(equation.outvars[0]))
    form, other = values[which], values[-1 - which]
    if name == "dot_general":
        return [_dot(equation, which, form, other)]
    if name == "reduce_sum":
        return [_summed(form, equation.params["axes"], shape_of(equation.invars[0]))]
    if name in ("mul", "div"):
        constant = other if name == "mul" else 1 / jnp.asarray(other)
        return [_of_rank(form, rank).each(lambda term: term.times(constant))]
    signs = {"sub": (1.0, -1.0), "neg": (-1.0,)}.get(name, (1.0,) * len(values))
    forms = [(_of_rank(v, rank), s) for v, s in zip(values, signs, strict=True) if type(v) is Form]
    terms = [term if s > 0 else term.times(s) for form, s in forms for term in form.terms]
    return [Form(tuple(terms), not all(is_form) or any(form.shifted for form, _ in forms))]


def _summed(form: Form, axes: Sequence[int], shape: Sequence[int]) -> Form:
    for axis in sorted(axes, reverse=True):
        form = form.each(lambda term, axis=axis: term.summed(axis, shape[axis]))  # type: ignore[misc]
    return form


def _dot(equation: JaxprEqn, which: int, form: Form, other: Array) -> Form:
    """A product along the result's axes and then the contracted ones, and a sum over those."""
    contracted, batch = equation.params["dimension_numbers"]
    shapes = [shape_of(v) for v in equation.invars]
    free = [
        [axis for axis in range(len(shape)) if axis not in (*inner, *shared)]
        for shape, inner, shared in zip(shapes, contracted, batch, strict=True)
    ]

    def aligned(side: int, array: Array) -> Array:
        order = [*batch[side], *free[side], *contracted[side]]
        array = array.transpose(*order, *range(len(order), array.ndim)) if order else array
        at = len(batch[side]) + (0 if side else len(free[0]))
        return array.reshape((*array.shape[:at], *[1] * len(free[1 - side]), *array.shape[at:]))

    constant = aligned(1 - which, jnp.asarray(other, np.float64))
    product = form.each(lambda term: term.each(lambda a: aligned(which, a)).times(constant))
    shape = [*shape_of(equation.outvars[0]), *(shapes[0][axis] for axis in contracted[0])]
    return _summed(product, range(len(shape) - len(contracted[0]), len(shape)), shape)


def _moved(equation: JaxprEqn, values: list[Any]) -> list[Form]:
    """The equation is linear, so each term goes through it alone, with zeros for the rest."""
    if "fill_value" in equation.params:
        equation = equation.replace(params=equation.params | {"fill_value": 0.0})
    shapes = [shape_of(v) for v in equation.invars]
    is_data = [v.aval.dtype == np.float64 for v in equation.invars]  # type: ignore[attr-defined]

    def move(which: int, array: Array) -> Sequence[Array]:
        shape = (*shapes[which], array.shape[-1])
        _check_size(shape, shapes[which])

        def of_slot(entries: Array) -> Sequence[Array]:
            given = [
                entries if i == which else np.zeros(shapes[i]) if is_data[i] else value
                for i, value in enumerate(values)
            ]
            return rearranged(equation, given) if fixed else as_written(equation, given)

        fixed = isinstance(array, np.ndarray) and rearranges(equation)
        if not fixed:
            return jax.vmap(of_slot, -1, -1)(jnp.broadcast_to(array, shape))
        whole = np.broadcast_to(array, shape)
        moved = (of_slot(whole[..., slot]) for slot in range(shape[-1]))
        return [np.stack(slots, -1) for slots in zip(*moved, strict=True)]

    def through(which: int, array: Array, shared: bool) -> Sequence[Array]:
        """What is the same in all entries stays so, if nothing is put beside them."""
        if not shared or math.prod(array.shape[:-1]) > 1:
            return move(which, array)
        return [array.reshape(*[1] * len(shape_of(v)), -1) for v in equation.outvars]

    terms, alone = [], len(values) == 1
    for which, form in enumerate(values):
        for term in form.terms if isinstance(form, Form) else ():
            slots, factors = through(which, term.slots, alone), through(which, term.factor, True)
            terms.append([Term(s, f, _span(s, term)) for s, f in zip(slots, factors, strict=True)])
    # A gather may fill in a number for a code that is out of range.
    shifted = equation.params.get("mode") == lax.GatherScatterMode.FILL_OR_DROP or any(
        value.shifted if isinstance(value, Form) else data
        for value, data in zip(values, is_data, strict=True)
    )
    return [
        Form(tuple(each[i] for each in terms if each[i].span), shifted)
        for i in range(len(equation.outvars))
    ]


def _span(slots: Array, before: Term) -> range:
    if not isinstance(slots, np.ndarray):
        return before.span
    used = slots[slots > 0]
    return range(int(used.min()), int(used.max()) + 1) if used.size else range(0)


def _of_rank(form: Form, rank: int) -> Form:
    """A scalar broadcasts against any array."""
    return form.each(lambda term: term.each(lambda a: a[(None,) * (rank + 1 - a.ndim)]))


def _expanded(constant: Array, rank: int) -> Array:
    if not isinstance(constant, jax.Array):
        constant = np.asarray(constant, np.float64)
    return constant.reshape(*constant.shape or [1] * rank, 1)


def _check_size(shape: Sequence[int], own: Sequence[int] = ()) -> None:
    if math.prod(shape) > _MOST_NUMBERS + math.prod(own):
        raise TooWideError

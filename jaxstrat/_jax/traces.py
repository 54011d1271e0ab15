"""A user's function as what it does now: traced on every call, and known by what the trace holds.

So a changed global is seen, and a function that equals an earlier one compiles nothing.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.extend.core import Jaxpr
from jax.tree_util import Partial

from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.fingerprint import by_value, fingerprint
from jaxstrat._jax.jaxprs import numbers_in, type_of


@dataclass(frozen=True)
class Body:
    """A trace without its constants. It takes the function's own leaves, then its arguments."""

    fingerprint: Hashable
    result: Any  # the structure of the pytree that it returns
    jaxpr: Jaxpr = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Traced:
    """A function of the types that it was traced for. As a pytree, its constants are leaves."""

    body: Body = field(metadata={"static": True})
    own: list[Array]  # the leaves of a function that is a pytree, such as a `Partial`
    closed_over: list[Array]

    def __call__(self, *arguments: PyTree) -> PyTree:
        inputs = *self.own, *jax.tree.leaves(arguments)
        return self.body.result.unflatten(
            jax.core.eval_jaxpr(self.body.jaxpr, self.closed_over, *inputs)
        )


def trace(apply: Callable[..., PyTree], function: PyTree, *types: PyTree) -> Traced:
    """`apply(function, *arguments)`, for arguments of these `types`."""
    own, structure = jax.tree.flatten(function)

    # JAX remembers the trace of a function that it has seen, so this one is new each time.
    def fresh(own: list[Array], *arguments: PyTree) -> PyTree:
        return apply(jax.tree.unflatten(structure, own), *arguments)

    closed, result = jax.make_jaxpr(fresh, return_shape=True)(list(map(type_of, own)), *types)
    body = Body(fingerprint(closed.jaxpr), jax.tree.structure(result), closed.jaxpr)
    return Traced(body, own, list(closed.consts))


def same_numbers(first: Traced, second: Traced) -> bool:
    """Whether two traces of a function hold the same numbers, as they do unless it has a state.

    Their fingerprints can differ for less, such as a callback that is made anew.
    """
    numbers = [first.closed_over, second.closed_over]
    if first.body != second.body:
        numbers = [[*t.closed_over, *numbers_in(t.body.jaxpr)] for t in (first, second)]
    return len(numbers[0]) == len(numbers[1]) and all(
        a is b or by_value(a) == by_value(b) for a, b in zip(*numbers, strict=True)
    )


@dataclass(frozen=True)
class _Known:
    fingerprint: Hashable
    structure: Any = field(compare=False)

    def __call__(self, own: list[Array], *arguments: PyTree) -> PyTree:
        return self.structure.unflatten(own)(*arguments)


def known_by(traced: Traced, function: PyTree) -> Partial:
    """`function`, as the argument of a program that may trace it for further types.

    What it closes over is compiled in, so that counts by its value.
    """
    own, structure = jax.tree.flatten(function)
    return Partial(_Known((traced.body.fingerprint, by_value(traced.closed_over)), structure), own)

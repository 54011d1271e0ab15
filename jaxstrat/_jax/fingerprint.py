"""Tell whether two traces hold the same program.

This can go when JAX compares jaxprs by their content. Whatever it doesn't know is compared by
identity, so a change in JAX can cost a compilation but can't give another program's answer.
"""

import hashlib
import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from jaxstrat._jax.jaxprs import as_written, source_of, type_of

# A fit takes second derivatives, so a user's own rules are followed this deep.
_ORDERS = 2
# A jitted function of more equations than this, such as a whole fit, goes by its identity.
_MOST_EQUATIONS = 500
_WITH_RULES = ("custom_jvp_call", "custom_vjp_call")

# JAX hands out the same trace of a jitted function again and again.
_of_jitted: WeakKeyDictionary[Any, Hashable] = WeakKeyDictionary()


def fingerprint(program: Jaxpr, orders: int = _ORDERS) -> Hashable:
    """Equal only for programs that give the same values and derivatives from the same constants."""
    number = {v: i for i, v in enumerate((*program.constvars, *program.invars))}
    parts: list[Hashable] = [len(program.constvars), *(v.aval for v in number)]

    def named(variables: Any) -> Hashable:
        return tuple(
            (v.aval, by_value(v.val)) if isinstance(v, Literal) else number[v] for v in variables
        )

    for equation in program.eqns:
        parts += (
            equation.primitive,
            equation.ctx,
            named(equation.invars),
            _settings(equation, orders),
        )
        for v in equation.outvars:
            number[v] = len(parts), len(number)  # type: ignore[assignment]
    # A frozenset remembers its hash, where a tuple would work it out for each look-up.
    return frozenset([(*parts, named(program.outvars))])


def by_value(value: Any, orders: int = 0) -> Hashable:
    """For a constant, or a setting of an equation."""
    if isinstance(value, tuple | list):
        return type(value), *(by_value(part, orders) for part in value)
    if isinstance(value, ClosedJaxpr):
        return fingerprint(value.jaxpr, orders), by_value(list(value.consts))
    if isinstance(value, Jaxpr):
        return fingerprint(value, orders)
    if isinstance(value, float | complex):
        return repr(value)  # NaN equals itself, and −0.0 is not 0.0
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        if not _is_readable(value):
            return _Identity(id(value), value)
        array = np.asarray(value)
        return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
    try:
        hash(value)
    except TypeError:
        return _Identity(id(value), value)
    return value


@dataclass(frozen=True)
class _Identity:
    number: int
    kept: Any = field(compare=False)  # so that nothing else can take its number


def _is_readable(array: Any) -> bool:
    if isinstance(array, jax.core.Tracer) or not isinstance(array.dtype, np.dtype):
        return False
    return getattr(array, "is_fully_addressable", True)


def _settings(equation: JaxprEqn, orders: int) -> Hashable:
    name, settings = equation.primitive.name, equation.params
    if name == "jit":
        inner = settings["jaxpr"]
        if len(inner.eqns) > _MOST_EQUATIONS:
            return _Identity(id(inner), inner)
        if inner not in _of_jitted:
            _of_jitted[inner] = by_value(inner, _ORDERS)
        return _of_jitted[inner], by_value(
            [v for k, v in settings.items() if k not in ("jaxpr", "name")]
        )
    if name == "custom_vmap_call":  # its rule must give the same values
        return by_value(settings["call"], orders)
    if name in _WITH_RULES:
        followed = orders and not _is_jaxs_own(source_of(equation))
        return by_value(settings["call_jaxpr"], orders), followed and _rule(equation, orders - 1)
    return by_value(list(settings.items()), orders)


def _rule(equation: JaxprEqn, orders: int) -> Hashable:
    """A rule for a derivative is Python, which shows what it does only when it is traced."""
    closed_over, types = equation.params["num_consts"], [type_of(v.aval) for v in equation.invars]

    def pulled_back(*values: jax.Array) -> Any:
        def f(*moving: jax.Array) -> Any:
            return as_written(equation, [*values[:closed_over], *moving])

        results, back = jax.vjp(f, *values[closed_over:])
        return back([a if a.dtype.kind == "f" else np.zeros(a.shape, jax.float0) for a in results])

    try:
        return by_value(jax.make_jaxpr(pulled_back)(*types), orders)
    except Exception:  # the rule may never be needed, and if it is, JAX will raise this again
        return object()


@cache
def _is_jaxs_own(source: str | None) -> bool:
    """Such as relu and log_ndtr, whose rules never change, and are slow to trace."""
    import jax.scipy.special

    name, _, place = (source or "").partition(" at ")
    found = getattr(jax.nn, name, None) or getattr(jax.scipy.special, name, None)
    return isinstance(found, jax.custom_jvp) and place.startswith(os.path.dirname(jax.__file__))

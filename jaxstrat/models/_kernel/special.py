"""Special functions in plain arithmetic, which XLA turns into vector instructions.

XLA's own call the C library one number at a time, or sum long series. Each of these is as
accurate, and has a derivative that is as cheap as itself.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxstrat._jax.fusion import once
from jaxstrat._jax.jaxprs import as_written, equations, rearranges, shape_of, source_of

# B₂, B₄, …, B₁₄. From an argument of 8 up, the asymptotic series that they make have 15 digits.
_BERNOULLI = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6])
# Σ 1/(x + j) over j < 8 is (2x + 7) Σ 1/(x(x + 7) + c), over these c.
_PAIRS = (0.0, 6.0, 10.0, 12.0)
_MANTISSA_BITS = 52


def _with_slope(slope: Callable[[jax.Array], jax.Array]) -> Callable[..., Any]:
    def decorate(f: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
        function = jax.custom_jvp(jax.jit(f))
        function.defjvps(lambda change, _, x: change * slope(x))
        return function

    return decorate


def _polynomial(coefficients: np.ndarray, x: jax.Array) -> Any:
    """The first coefficient is the constant."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = lax.add(lax.mul(total, x), coefficient)
    return total


@_with_slope(lambda x: 1 / x)
def log(x: jax.Array) -> jax.Array:
    """With x = 2ᵉm and m within √2 of 1, log m = 2 artanh((m − 1)/(m + 1))."""
    bits = lax.bitcast_convert_type(x, np.int64)
    exponent = (bits - np.sqrt(0.5).view(np.int64)) >> _MANTISSA_BITS
    m = lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), np.float64)
    s = (m - 1) / (m + 1)
    value = exponent.astype(np.int32) * np.log(2) + s * _polynomial(2 / np.arange(1, 22, 2), s * s)
    outside = jnp.where(x == 0, -np.inf, jnp.where(x < 0, np.nan, x))
    return jnp.where((x > 0) & (x < np.inf), value, outside)


@_with_slope(lambda x: 1 / (1 + x))
def log1p(x: jax.Array) -> jax.Array:
    """The last term puts back what rounding took from 1 + x, which XLA would simplify away."""
    u = once(1 + x)
    return log(u) + jnp.where((u > 0) & (u < np.inf), (x - (u - 1)) / u, 0.0)


def _cotangent(x: jax.Array) -> jax.Array:
    """π cot πx, by the convergents of Lambert's continued fraction."""
    r = x - lax.round(x)
    top, bottom = np.polynomial.Polynomial([23.0]), np.polynomial.Polynomial([1.0])
    for odd in range(21, 0, -2):
        top, bottom = odd * top - bottom * [0, np.pi**2], top
    return _polynomial(top.coef, r * r) / (r * _polynomial(bottom.coef, r * r))


@_with_slope(lambda x: lax.polygamma(jnp.full_like(x, 2), x))
def trigamma(x: jax.Array) -> jax.Array:
    t = jnp.where(x > 0, x, 1 - x)
    q, r = t * (t + 7), 1 / (t + 8)
    value = r * (1 + r / 2 + r * r * _polynomial(_BERNOULLI, r * r))
    for c in _PAIRS:
        value += ((2 * t + 7) * (pair := 1 / (q + c))) ** 2 - 2 * pair
    return jnp.where(x > 0, value, np.pi**2 + _cotangent(x) ** 2 - value)


@_with_slope(trigamma)
def digamma(x: jax.Array) -> jax.Array:
    t = jnp.where(x > 0, x, 1 - x)
    q, r = t * (t + 7), 1 / (t + 8)
    value = log(t + 8) - r / 2 - r * r * _polynomial(_BERNOULLI / np.arange(2, 15, 2), r * r)
    value -= (2 * t + 7) * sum(1 / (q + c) for c in _PAIRS)
    return jnp.where(x > 0, value, value - _cotangent(x))


@_with_slope(digamma)
def log_gamma(x: jax.Array) -> jax.Array:
    t = jnp.where(x > 0, x, 1 - x)
    r, orders = 1 / (t + 8), np.arange(2, 15, 2)
    # Each factor is at most 1, so that none overflows.
    shift = reduce(lax.mul, [(t + j) * r for j in range(8)])
    value = (t - 0.5) * log(t + 8) - (t + 8 - np.log(2 * np.pi) / 2) - log(shift)
    value += r * _polynomial(_BERNOULLI / (orders * (orders - 1)), r * r)
    reflected = log(np.pi**2 + _cotangent(x) ** 2) / 2 - value
    return jnp.where(jnp.isinf(x), np.inf, jnp.where(x > 0, value, reflected))


def _log_add_exp(a: jax.Array, b: jax.Array) -> jax.Array:
    """Its derivatives need one exp and no log. Both `where`s take the same branch at a tie."""
    gap = a - b
    value = jnp.where(gap > 0, a, b) + log1p(jnp.exp(jnp.where(gap > 0, -gap, gap)))
    return jnp.where(gap == gap, value, a + b)


_FASTER = {
    "log": log,
    "log1p": log1p,
    "digamma": digamma,
    "lgamma": log_gamma,
    "logaddexp": _log_add_exp,
}


def name_of(equation: JaxprEqn) -> str:
    """Its primitive's name, or "logaddexp" for JAX's own function of that name.

    After `vmap` that may have to move or add axes, and then is no longer elementwise.
    """
    if source_of(equation) == _source_of_logaddexp():
        inner, shape = equations(equation.params["call_jaxpr"].jaxpr), shape_of(equation.outvars[0])
        moves = any(rearranges(each) and shape_of(each.invars[0]) for each in inner)
        if not moves and all(shape_of(v) in ((), shape) for v in equation.invars):
            return "logaddexp"
    return equation.primitive.name


def faster(equation: JaxprEqn, values: list[Any]) -> Sequence[Any]:
    """A rule for running a program."""
    function: Any = _FASTER.get(name_of(equation))
    if function is None or equation.outvars[0].aval.dtype != np.float64:  # type: ignore[attr-defined]
        return as_written(equation, values)
    return [function(*values)]


@cache
def _source_of_logaddexp() -> str:
    sources = map(source_of, equations(jax.make_jaxpr(jnp.logaddexp)(0.0, 0.0).jaxpr))
    return next(filter(None, sources), "")

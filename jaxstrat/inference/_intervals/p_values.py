"""p-values from intervals: p is 1 less the level at which an interval reaches 0.

All that is asked of the margins is that they grow with the quantile. They may be wider or narrower
than the symmetric ones, or infinite.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.types import Array, PyTree
from jaxstrat.inference._intervals.curve import Curve
from jaxstrat.inference._intervals.spread import Spread
from jaxstrat.inference._intervals.student import f_tail

# The logarithm of the quantile is sought within this distance of 0, one bit at each halving.
_LOG_RANGE, _HALVINGS = 40.0, 60
# Each output's search works on arrays of p numbers. This many numbers are worked on at once.
_AT_ONCE = 2**20
# A function crosses 0 if it gets beyond it by this share of its value, which rounding would not.
_BEYOND = 1e-6

NEVER_ZERO = (
    "`f` seems never to cross 0, like a square, an absolute value or a norm, so the p-value is "
    "unreliable. Test the signed quantities in it, each as an entry of `f`."
)


def crosses_zero(value: Array, curve: Curve) -> Array:
    """The paths can step over a lone point at which a function is 0, so it may still reach it."""
    down, up = (1 + _BEYOND) * abs(value) < curve.bent[..., -1].T
    return (down & (value >= 0)) | (up & (value <= 0))


def reached(margin: Callable[[jax.Array], jax.Array], distance: jax.Array) -> jax.Array:
    """The least quantile at which `margin` is `distance` or more."""

    def halve(_: int, bounds: jax.Array) -> jax.Array:
        middle = bounds.mean()
        short = margin(jnp.exp(middle)) < distance
        return jnp.where(short == jnp.array([True, False]), middle, bounds)

    bounds = lax.fori_loop(0, _HALVINGS, halve, jnp.array([-_LOG_RANGE, _LOG_RANGE]))
    return jnp.exp(bounds.mean())


def dual_p_values(
    margins: Callable[[PyTree, jax.Array], jax.Array], outputs: PyTree, value: Array, spread: Spread
) -> jax.Array:
    """For one fit. `margins(output, quantile)` gives the two margins of one of the `outputs`."""

    def of_one(pair: tuple[PyTree, jax.Array]) -> jax.Array:
        output, value = pair

        def towards_zero(quantile: jax.Array) -> jax.Array:
            down, up = margins(output, quantile)
            return jnp.where(value > 0, down, up)

        unknown = jnp.isnan(towards_zero(jnp.ones(()))) | jnp.isnan(value)
        return jnp.where(unknown, jnp.nan, reached(towards_zero, jnp.abs(value)))

    at_once = min(len(value), -(-_AT_ONCE // len(spread.cov)))
    quantile = lax.map(of_one, (outputs, value), batch_size=at_once)
    return f_tail(quantile**2, 1, spread.dof)


@jax.jit
def coefficient_p_values(coef: jax.Array, spread: Spread) -> jax.Array:
    return dual_p_values(lambda j, q: spread.margins(q)[j], jnp.arange(len(coef)), coef, spread)

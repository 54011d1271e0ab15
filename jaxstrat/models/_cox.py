"""Cox's proportional hazards, as a loss of all the rows."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import Check, outside
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import look_up, sum_by
from jaxstrat.models._model import Domain, Model, Structure, built_in
from jaxstrat.models._regression import COLUMNS, scalar_labels, zero_per_column

_REPEATS_ARE_TIES = (
    'Efron\'s method counts tied rows one by one. Repeat the rows, or choose ties="breslow"'
)


def cox(ties: str = "efron") -> Model:
    """The hazard is a baseline times exp(θ·x), so `x` must have no constant column.

    `y` is the pair `(time, event)`, where `event` is 1 if it happened at that time, and 0 if the
    row was censored then. `ties` is "efron" or "breslow".
    """
    if ties not in ("efron", "breslow"):
        raise InputError(f'`ties` must be "efron" or "breslow", not {ties!r}.')
    loss, no_repeats = (_efron, _REPEATS_ARE_TIES) if ties == "efron" else (_breslow, "")
    structure = Structure(built_in=True, form="joint", by_column=True, no_repeats=no_repeats)
    return built_in(loss, zero_per_column, structure, COLUMNS, Domain(_read, _checks))


def _read(y: PyTree, name: str) -> tuple[Array, Array]:
    if not isinstance(y, tuple | list) or len(y) != 2:
        raise InputError(f"For a Cox model, `{name}` must be a pair of arrays: (time, event).")
    return scalar_labels(y[0], f"{name}[0]"), scalar_labels(y[1], f"{name}[1]")


def _checks(y: tuple[Array, Array], name: str) -> Iterator[Check]:
    event = y[1]
    yield outside(event, (event < 0) | (event > 1), f"{name}[1]", "1 for an event, and 0 otherwise")


def _efron(theta: jax.Array, x: jax.Array, y: PyTree, weights: jax.Array) -> jax.Array:
    return _partial_loss(theta, x, y, weights, efron=True)


def _breslow(theta: jax.Array, x: jax.Array, y: PyTree, weights: jax.Array) -> jax.Array:
    return _partial_loss(theta, x, y, weights, efron=False)


def _partial_loss(
    theta: jax.Array, x: jax.Array, y: PyTree, weights: jax.Array, efron: bool
) -> jax.Array:
    """Minus the log partial likelihood, by one sort and running sums.

    Of d events at one time, Efron's kth sees the risk set less k/d of their own risk, and has
    their mean weight, as in R.
    """
    n = len(weights)
    order = jnp.argsort(-y[0])
    # A common shift changes nothing. This one is exact for a constant column, and saves digits.
    z = ((x - x[0]) @ theta)[order]
    time, event, w = y[0][order], y[1][order], weights[order]
    z -= lax.stop_gradient(jnp.where(w > 0, z, -jnp.inf).max())
    risk = w * jnp.exp(z)

    # Each distinct time is a moment, numbered from the latest.
    moment = jnp.cumsum(time != jnp.roll(time, 1))
    moment -= moment[0]
    dying = w * event
    counted = 1.0 * (dying > 0)
    sums = sum_by(moment, jnp.stack([w, counted, dying, risk, risk * event], axis=1), n)
    _, d, deaths, _, own_risk = look_up(sums, moment).T
    weight, events, _, at_risk, _ = look_up(jnp.cumsum(sums, axis=0), moment).T
    charged = dying
    if efron:
        k = (jnp.cumsum(counted) - (events - d) - 1) * counted
        at_risk -= k / where_positive(d) * own_risk
        # An event of weight 0 that is tied with no other has a derivative all the same.
        charged = jnp.where(d > 0, deaths * counted / where_positive(d), dying)
    # Only a row of weight 0 can have no one at risk.
    log_risk = jnp.log(jnp.where(weight > 0, at_risk, 1.0))
    return jnp.where(weight > 0, charged * log_risk - dying * z, 0.0).sum()

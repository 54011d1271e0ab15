"""Cox's proportional hazards, as a loss of all the rows."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, Carry, PyTree
from jaxstrat._input.checks import Check, outside
from jaxstrat._numerics.arrays import namespace
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import look_up, sum_by
from jaxstrat.models._model import Domain, Model, Structure, as_pytree, built_in
from jaxstrat.models._regression import COLUMNS, scalar_labels, zero_per_column

# Times that differ by this share are tied, as in R's coxph.
_ROUNDING = 1.5e-8
_SMALL_STRATUM = 10
_REPEATS_ARE_TIES = (
    'Efron\'s method counts tied rows one by one. Repeat the rows, or choose ties="breslow"'
)


def cox(ties: str = "efron", *, baselines: bool = False) -> Model:
    """The hazard is a baseline times exp(θ·x), so `x` must have no constant column.

    `y` is the pair `(time, event)`, where `event` is 1 if it happened at that time, and 0 if the
    row was censored then. `ties` is "efron" or "breslow". With `baselines`, the last column of `x`
    has no coefficient: each of its values is a stratum with a baseline of its own.
    """
    if ties not in ("efron", "breslow"):
        raise InputError(f'`ties` must be "efron" or "breslow", not {ties!r}.')
    loss, no_repeats = (_efron, _REPEATS_ARE_TIES) if ties == "efron" else (_breslow, "")
    structure = Structure(built_in=True, form="joint", by_column=True, no_repeats=no_repeats)
    model = built_in(loss, zero_per_column, structure, COLUMNS, Domain(_read, _checks))
    return with_baselines(model) if baselines else model


def with_baselines(model: Model) -> Model:
    """A Cox model whose x has one more column, for the row's stratum."""
    loss = Partial(_by_last_column, as_pytree(model.log_prob))
    return built_in(loss, _zero_but_for_strata, model._structure, model._x, model._y)


def has_baselines(model: Model) -> bool:
    return model.init_fn is _zero_but_for_strata


def ungrouped_checks(model: Model, x: Array) -> Iterator[Check]:
    """Without `groups`, strata of m rows would lose about 1/m of the variance."""
    if has_baselines(model):
        strata = 1 + (namespace(x).diff(namespace(x).sort(x[:, -1])) != 0).sum()
        yield Check(
            len(x) < _SMALL_STRATUM * strata,
            lambda *_: (
                f"The {strata:,} baselines have under {_SMALL_STRATUM} rows each, as matched sets "
                "do, so the rows of one are far from independent. Give the strata as `groups` too."
            ),
            labeled=False,
        )


def _zero_but_for_strata(x: Array, y: PyTree) -> np.ndarray:
    if x.shape[1] < 2:
        raise InputError("With `baselines`, `x` needs a feature, and then a column of strata.")
    return np.zeros(x.shape[1] - 1)


def _by_last_column(
    loss: Callable[..., jax.Array], theta: jax.Array, x: jax.Array, y: PyTree, weights: jax.Array
) -> jax.Array:
    return loss(theta, x[:, :-1], y, weights, x[:, -1])


def _read(y: PyTree, name: str) -> tuple[Array, Array]:
    if not isinstance(y, tuple | list) or len(y) != 2:
        raise InputError(f"For a Cox model, `{name}` must be a pair of arrays: (time, event).")
    return scalar_labels(y[0], f"{name}[0]"), scalar_labels(y[1], f"{name}[1]")


def _checks(y: tuple[Array, Array], name: str) -> Iterator[Check]:
    event = y[1]
    yield outside(event, (event < 0) | (event > 1), f"{name}[1]", "1 for an event, and 0 otherwise")


def _partial_loss(
    efron: bool,
    theta: jax.Array,
    x: jax.Array,
    y: PyTree,
    weights: jax.Array,
    strata: jax.Array | None = None,
) -> jax.Array:
    """Minus the log partial likelihood, by one sort and running sums.

    Of d events at one time, Efron's kth sees the risk set less k/d of their own risk, and has
    their mean weight, as in R.
    """
    order, stratum_start, tie_end = _in_order(y[0], strata)
    x, event, w = x[order], y[1][order], weights[order]
    z = (x - _centre(x, None if strata is None else stratum_start)) @ theta
    dying = charged = w * event
    at_risk, top = (look_up(a, tie_end) for a in _running_risk(w, z, stratum_start))
    if efron:
        counted = 1.0 * (dying > 0)
        tied = jnp.stack([counted, dying, dying * jnp.exp(z - top)], axis=1)
        d, deaths, own_risk = look_up(sum_by(tie_end, tied, len(w)), tie_end).T
        events = jnp.cumsum(counted)
        k = (look_up(events, tie_end) - events) * counted
        at_risk -= k / where_positive(d) * own_risk
        # An event of weight 0 that is tied with no other has a derivative all the same.
        charged = jnp.where(d > 0, deaths * counted / where_positive(d), dying)
    # Only a row of weight 0 can have no one at risk.
    happened = (event > 0) & (at_risk > 0)
    log_risk = jnp.log(jnp.where(happened, at_risk, 1.0)) + top
    return jnp.where(happened, charged * log_risk - dying * z, 0.0).sum()


_efron, _breslow = partial(_partial_loss, True), partial(_partial_loss, False)


def _in_order(time: jax.Array, strata: jax.Array | None) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The rows by stratum, latest first. In that order, where each one's stratum starts, and the
    last of the rows that it is tied with.
    """
    place = jnp.arange(len(time))
    keys = lax.stop_gradient((-time,) if strata is None else (strata, -time))
    *in_order, age, order = lax.sort((*keys, place), num_keys=len(keys))
    first, stratum_start = place == 0, 0 * place
    if strata is not None:
        first |= in_order[0] != jnp.roll(in_order[0], 1)
        stratum_start = lax.cummax(place * first)
    # Times from a distant origin may differ in their last digits alone.
    rounding = _ROUNDING * jnp.minimum(jnp.abs(age), jnp.ptp(age))
    last = jnp.roll(first, -1) | (jnp.roll(age, -1) - age > rounding)
    return order, stratum_start, lax.cummin(jnp.where(last, place, len(time)), reverse=True)


def _centre(x: jax.Array, strata: jax.Array | None) -> jax.Array:
    """The point of each column's range that is nearest to 0, in the row's stratum.

    A shift within a stratum changes nothing. This one saves digits, is exact for a column that is
    constant there, and follows no far-out row.
    """
    x = lax.stop_gradient(x)
    if strata is None:
        return jnp.clip(0.0, x.min(0), x.max(0))
    return look_up(jnp.clip(0.0, x.at[strata].min(x), x.at[strata].max(x)), strata)


def _running_risk(w: jax.Array, z: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Σ w exp(z − top) from each row's `start` up to that row, and `top`, the largest such z.

    So a far-out row drowns no risk set that it is not in. Each round doubles the rows in a sum.
    """

    def extend(state: Carry, rows: Array) -> tuple[Carry, None]:
        risk, top = state
        inside = jnp.arange(len(z)) - rows >= start
        top_before = jnp.where(inside, jnp.roll(top, rows), -jnp.inf)
        new = jnp.maximum(top, top_before)
        risk = risk * jnp.exp(top - new) + jnp.roll(risk, rows) * jnp.exp(top_before - new)
        return (risk, new), None

    top, rounds = lax.stop_gradient(z), (len(z) - 1).bit_length()
    return lax.scan(extend, (w * jnp.exp(z - top), top), 2 ** np.arange(rounds))[0]

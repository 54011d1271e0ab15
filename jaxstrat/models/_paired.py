"""The Bradley–Terry model of paired comparisons."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import whole_number
from jaxstrat.models._model import Domain, Model, Structure, built_in
from jaxstrat.models._numbered import as_numbered, out_of_range
from jaxstrat.models._regression import bernoulli, not_fractions, scalar_labels


def bradley_terry(k: int) -> Model:
    """P(a beats b) = 1 / (1 + exp(score[b] − score[a])), among players 0 .. k − 1.

    A row of `x` is the pair (a, b). `y` is 1 if a wins, 0 if b wins, and 0.5 for a tie, or any
    other fraction. Player 0 is the reference, with a score of 0, so `params[i]` is the score of
    player i + 1.
    """
    return _of_players(whole_number(k, "k", least=2))


# Cached, so that two models of the same k are equal as arguments of `jit`.
@cache
def _of_players(k: int) -> Model:
    pairs = Domain(partial(_read_pairs, k), partial(out_of_range, k=k, things="players"))
    outcomes = Domain(scalar_labels, not_fractions)
    return built_in(_log_prob, partial(_start, k), Structure(built_in=True), pairs, outcomes)


def _read_pairs(k: int, x: PyTree, name: str) -> Array:
    if getattr(x, "shape", ())[1:] != (2,):
        found = f"has shape {x.shape}" if hasattr(x, "shape") else f"is {type(x)}"
        raise InputError(
            f"`{name}` must be an array of shape (rows, 2) that holds the two players of each "
            f"comparison, but {found}."
        )
    return as_numbered(x, name, k, "players")


def _start(k: int, x: Array, y: Array) -> np.ndarray:
    return np.zeros(k - 1)


def _log_prob(theta: jax.Array, pair: jax.Array, y: jax.Array) -> jax.Array:
    score = jnp.append(0.0, theta)
    z = score[pair[0]] - score[pair[1]]
    return bernoulli(z, y)

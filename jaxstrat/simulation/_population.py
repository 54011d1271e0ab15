"""A finite population, in which every expectation is a sum."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import bad_weights, nonfinite, run_checks, whole_number
from jaxstrat._input.containers import as_data, as_floats, num_rows
from jaxstrat._jax.programs import Compiled
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import flatten, namespace, returned
from jaxstrat.models._arguments import read_params
from jaxstrat.models._model import Model
from jaxstrat.simulation._pairs import as_rows, risk
from jaxstrat.simulation._quasi_random import evenly_drawn
from jaxstrat.weighting._strata.arguments import read_shares

_SETS, _MOST_POINTS = 8, 2**24


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Population:
    """K cells of features and L labels, with π(x, y) = q(x) η(y|x). It is a pytree.

    Args:
        x: The cells' features: an array or a pytree of arrays of shape (K, ...), or None.
        marginal: q, of shape (K,), as shares or counts.
        labels: The values that y can take, of shape (L, ...).
        conditional: η, of shape (K, L), each row as shares or counts.
    """

    x: PyTree
    marginal: Array
    labels: PyTree
    conditional: Array
    _sets: int  # of quasi-random points, each of which stands for the whole; 0 if it is finite

    def __init__(self, x: Any, marginal: ArrayLike, labels: Any, conditional: ArrayLike) -> None:
        with float64():
            q, eta = cell_shares(marginal, "marginal"), as_floats(conditional, "conditional")
            x = as_data(x, "x", len(q))
            labels = as_data(labels, "labels", eta.shape[-1] if eta.ndim else None)
            _check_shapes(num_rows(x, "x"), len(q), num_rows(labels, "labels"), eta.shape)
            checks = chain(
                nonfinite(x, "x"),
                nonfinite(labels, "labels"),
                bad_weights(eta, "conditional", None),
            )
            bad, totals = run_checks(checks, None, throw=True), eta.sum(axis=1, keepdims=True)
            if namespace(totals) is np and not totals.all():
                raise InputError(
                    f"`conditional` is zero for every label in row {totals.argmin()}. Give that "
                    "cell its labels' probabilities, or leave it out."
                )
            eta = namespace(bad, eta).where(bad, np.nan, eta / totals)
        # Copies, so that the population stays as it is when the caller's arrays change.
        x, labels = jax.tree.map(lambda a: a.copy(), (x, labels))
        _fill(self, (x, q, labels, eta, 0))

    @classmethod
    def from_function(
        cls,
        draw_x: Callable[[jax.Array], PyTree],
        conditional: Callable[[PyTree], ArrayLike],
        labels: Any = (0, 1),
        *,
        points: int = 2**15,
    ) -> "Population":
        """A continuous x, as cells at quasi-random points. Its limits come with their `error`.

        Args:
            draw_x: `draw_x(key)` makes one row's x, with jax.random.
            conditional: `conditional(x)` gives the chance of each label for one row. With two
                labels, that of the second will do.
            labels: The values that y can take.
            points: The number of cells: a power of 2, and at least 64.
        """
        points = whole_number(points, "points", most=_MOST_POINTS)
        if points < 64 or points.bit_count() != 1:
            raise InputError(f"`points` must be a power of 2 from 64 up, not {points}.")
        if not (callable(draw_x) and callable(conditional)):
            raise InputError("`draw_x` and `conditional` must be functions, of a key and of one x.")
        with float64():
            x = evenly_drawn(draw_x, points // _SETS, _SETS)
            try:
                eta = jax.jit(jax.vmap(lambda x: jnp.asarray(conditional(x), float)))(x)
            except jax.errors.JAXTypeError as error:
                raise InputError("Write `conditional` with jax.numpy, for one row.") from error
            x, eta = returned((x, jnp.stack([1 - eta, eta], 1) if eta.ndim == 1 else eta))
        found = cls(x, np.ones(points), list(labels) if type(labels) is tuple else labels, eta)
        return _fill(found, (*_arrays(found), _SETS))

    def sample(self, key: jax.Array, n: int) -> tuple[PyTree, PyTree, Array]:
        """`n` independent rows: their x, their y, and the number of each one's cell."""
        n = whole_number(n, "n")
        with float64():
            cell, label = returned(_draw(read_key(key), self.marginal, self.conditional, n=n))
            xp = namespace(cell, self)
            x = jax.tree.map(lambda a: xp.asarray(a)[cell], self.x)
            return x, jax.tree.map(lambda a: xp.asarray(a)[label], self.labels), cell

    def risk(self, model: Model, params: PyTree) -> Array:
        """r(θ) = Σ π(x, y) ℓ(y|x; θ), exactly."""
        if params is None:
            raise InputError("`params` is None. Give the parameters to evaluate at.")
        with float64():
            rows = as_rows(model, self.x, self.labels, self.conditional)
            model, params, _ = read_params(model, params, "params", rows.x, rows.y)
            run_checks(nonfinite(flatten(params), "params"), None, throw=not tracing())
            return returned(risk(model, params, rows, self.marginal))

    def __repr__(self) -> str:
        cells, labels = getattr(self.conditional, "shape", ("?", "?"))[-2:]
        return f"Population(cells={cells}, labels={labels})"


def cell_shares(shares: Any, name: str) -> Array:
    """One share per cell, summing to 1. Traced ones that aren't valid become NaN."""
    keys, totals = read_shares(shares, name)
    if keys is not None and keys != list(range(len(keys))):
        raise InputError(
            f"`{name}` has keys such as {keys[-1]!r}, but cells are numbered 0 to "
            f"{len(keys) - 1}. Pass an array with one share per cell, in the order of `x`."
        )
    return namespace(totals).where((totals >= 0).all(), totals / totals.sum(), np.nan)


def read_key(key: Any) -> jax.Array:
    """One random key, from `jax.random.key` or the older `PRNGKey`."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if shape == () and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return key
    if shape == (2,) and dtype == np.uint32:
        return jax.random.wrap_key_data(key, impl="threefry2x32")
    given = f"an array of shape {shape}" if shape else repr(key)
    raise InputError(f"`key` must be one random key, such as jax.random.key(0), not {given}.")


def _check_shapes(x_rows: int | None, K: int, L: int | None, shape: tuple[int, ...]) -> None:
    if x_rows not in (None, K):
        raise InputError(f"`x` has {x_rows} cells, but `marginal` has {K} shares: one per cell.")
    if not L:
        raise InputError("`labels` is empty. List the values that y can take, such as [0, 1].")
    if shape != (K, L):
        raise InputError(
            f"`conditional` has shape {shape}, but needs {(K, L)}: a row for each cell, and in it "
            "the probability of each of the `labels`."
        )


@Compiled
def _draw(key: jax.Array, q: Array, eta: Array, *, n: int) -> tuple[jax.Array, jax.Array]:
    return jnp.divmod(
        jax.random.choice(key, eta.size, (n,), p=(q[:, None] * eta).ravel()), eta.shape[1]
    )


def _fill(population: Population, values: tuple[Any, ...]) -> Population:
    vars(population).update(zip(Population.__dataclass_fields__, values, strict=True))
    return population


def _arrays(population: Population) -> tuple[Any, ...]:
    return population.x, population.marginal, population.labels, population.conditional


jax.tree_util.register_pytree_node(
    Population,
    lambda population: (_arrays(population), population._sets),
    lambda sets, arrays: _fill(object.__new__(Population), (*arrays, sets)),
)

"""How a population is labeled, and into which strata its cells fall."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.categories import categorize
from jaxstrat._input.containers import as_array, one_per_row
from jaxstrat._numerics.arrays import is_traced, namespace
from jaxstrat.simulation._population import Population, cell_shares


class Labeling(NamedTuple):
    """Per cell: its share q₁ of the target, its share q₀ of the labels, and its stratum.

    Strata are numbered below K, and count as K in all, so that any choice has the same shapes.
    """

    q1: Array
    q0: Array
    strata: Array

    def by_stratum(self, q: Array) -> Array:
        if namespace(q, self.strata) is np:
            return np.bincount(self.strata, q, len(q))
        return jnp.bincount(self.strata, q, length=len(q))

    def ratio(self) -> Array:
        """q₁(x) / q₀(x), per cell."""
        return _over(self.q1, self.q0)

    def stratum_ratio(self) -> Array:
        """q₁(s) / q₀(s), per cell: the limit of n times the stratified weights."""
        return _over(self.by_stratum(self.q1), self.by_stratum(self.q0))[self.strata]


def read_labeling(population: Population, strata: Any, labeled_marginal: Any) -> Labeling:
    if not isinstance(population, Population):
        raise InputError(
            f"`population` must be a js.Population, not a {type(population).__name__}. Make one "
            "with js.Population(x, marginal, labels, conditional)."
        )
    q1 = population.marginal
    q0 = q1 if labeled_marginal is None else cell_shares(labeled_marginal, "labeled_marginal")
    codes = np.arange(len(q1)) if strata is None else number_strata(strata)
    for name, values in ("labeled_marginal", q0), ("strata", codes):
        if len(values) != len(q1):
            raise InputError(
                f"`{name}` has {len(values)} entries, but the population has {len(q1)} cells. "
                "Give one entry for each cell."
            )
    unseen = (q0 == 0) & (q1 > 0)
    if is_traced(unseen):
        q0 = jnp.where(unseen.any(), jnp.nan, q0)
    elif unseen.any():
        raise InputError(
            f"`labeled_marginal` is 0 in cell {unseen.argmax()}, and such cells hold "
            f"{q1 @ unseen:.2%} of the target. No weights can stand in for a cell that is never "
            "labeled: give it a share, or take it out of the population."
        )
    return Labeling(q1, q0, codes)


def number_strata(strata: Any) -> Array:
    if is_traced(strata):
        values = one_per_row(as_array(strata, "strata"), "strata")
        return jnp.unique(values, return_inverse=True, size=len(values))[1]
    found = categorize(strata, "strata")
    if (missing := found.missing).any():
        raise InputError(
            f"`strata` is missing (NaN) for cell {missing.argmax()}. Give such cells a stratum of "
            "their own."
        )
    return np.unique(found.codes, return_inverse=True)[1]


def _over(top: Array, bottom: Array) -> Array:
    return top / namespace(bottom).where(bottom == 0, 1.0, bottom)

"""Fit each estimator to many samples of a population."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._fitting.entry import fit
from jaxstrat._input.checks import whole_number
from jaxstrat._jax.programs import check_memory
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import flatten, returned
from jaxstrat._results.fit import Fit
from jaxstrat.models._model import Model
from jaxstrat.simulation._labeling import read_labeling
from jaxstrat.simulation._pairs import Pairs, as_rows, best_fit, risk
from jaxstrat.simulation._population import Population, read_key
from jaxstrat.simulation._replicate import replicate
from jaxstrat.simulation._studies.outcome import TrialResult
from jaxstrat.simulation._studies.performance import Performance, assess
from jaxstrat.weighting._fields import static
from jaxstrat.weighting._importance import importance_weights
from jaxstrat.weighting._learned.weighting import Learned
from jaxstrat.weighting._protocol import Weighting
from jaxstrat.weighting._strata.weighting import post_stratify

# The most counts to hold at once: 128 MB.
_BATCH = 2**24


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """One estimator's fits, with the replicates first in every array. A failed fit holds NaN.

    Attributes:
        n: The number of labels in each sample.
        target: The target's θ*, flat.
        excess_risk: r(θ̂) − r(θ*) on the target: exact, and not scaled by n.
        coef, se, ok, status, flags: As in `Fit`.
    """

    n: int
    target: Array
    excess_risk: Array
    _fits: Fit
    coef: Array
    se: Array
    ok: Array
    status: Array
    flags: Array

    @property
    def failed(self) -> float:
        """The share of the fits that failed."""
        return float(np.mean(~self.ok))

    def conf_int(self, level: float = 0.95, *, symmetric: bool = False) -> Array:
        """Each fit's `conf_int`, of shape (replicates, p, 2)."""
        return self._fits.conf_int(level, symmetric=symmetric)

    def coverage(self, level: float = 0.95, *, symmetric: bool = False) -> Array:
        """Per parameter, the share of the successful fits whose interval holds θ*.

        A coefficient with no interval counts as a miss. If every fit failed, the result is NaN.
        """
        if self.se is None:
            self.conf_int(level)  # which says why there is none
        return self.performance(level, symmetric=symmetric).coverage

    def performance(self, level: float = 0.95, *, symmetric: bool = False) -> Performance:
        """The measures of a `Study`."""
        interval = None if self.se is None else self.conf_int(level, symmetric=symmetric)
        outcomes = TrialResult(
            *(self._fits.names, np.broadcast_to(self.target, self.coef.shape), self.coef),
            *(self.se, interval, self.status, self.flags),
            measured={"excess_risk": self.excess_risk},
        )
        return assess(outcomes, truth_varies=False)

    def __repr__(self) -> str:
        return f"Simulation(n={self.n}, replicates={len(self.ok)}, failed={self.failed:.1%})"


def simulate(
    model: Model,
    population: Population,
    *,
    n: int | Sequence[int],
    replicates: int,
    key: jax.Array,
    min_count: float = 5,
    covariance: str | None = "jackknife",
    strata: Any = None,
    labeled_marginal: Any = None,
    learned: bool = False,
) -> dict[str, Any]:
    """Fit the "supervised" and "stratified" estimators to the same random samples.

    A sample is drawn as a table of counts, so the cost doesn't grow with n. Another n, other
    strata or another population of the same shape reuses the compiled programs.

    Args:
        model: A `Model`, right or wrong for the population.
        population: The target, whose marginal the stratified estimator knows exactly.
        n: The labels in each sample. With a list of sizes, each estimator has a list of results.
        replicates: The number of samples.
        key: A random key. With the same key, more replicates extend the same sequence of samples.
        min_count: As in `post_stratify`.
        covariance: As in `fit`.
        strata: Each cell's stratum, of any type. By default each cell is a stratum.
        labeled_marginal: q₀, the cells' shares among the labeled rows, if they aren't the target's.
            It adds "importance", the estimator that is weighted by the true ratio.
        learned: Adds "learned", the estimator of `js.learned` with an endless pool. With a
            `labeled_marginal`, it has the true ratio as its base weights.
    """
    if tracing():
        raise InputError(
            "js.simulate can't be traced: it compiles and batches its own work. Call it in a plain "
            "loop, or use Population.sample and js.fit under the transformation."
        )
    given: Any = n
    listed = np.iterable(n) and not isinstance(n, str) and len(given) > 0
    sizes = [whole_number(size, "n") for size in (given if listed else [n])]
    if len(set(sizes)) < len(sizes):
        raise InputError(f"`n` must list each size once, but is {sizes}.")
    replicates = whole_number(replicates, "replicates")
    with float64():
        seed = np.asarray(jax.random.key_data(read_key(key)))
        labeling = read_labeling(population, strata, labeled_marginal)
        if population._sets and strata is None:
            raise InputError(
                "A continuous x has no strata of its own. Give `strata`, one for each row of "
                "`population.x`."
            )
        rows = as_rows(model, population.x, population.labels, population.conditional)
        q1, q0, codes = labeling
        weightings = {
            # Equal ratios are no weighting, and share a program with the true ones.
            "supervised": importance_weights(np.ones(rows.eta.size)),
            "stratified": post_stratify(
                rows.per_pair(codes), marginal=labeling.by_stratum(q1), min_count=min_count
            ),
        }
        ratio = None if labeled_marginal is None else rows.per_pair(labeling.ratio())
        if ratio is not None:
            weightings["importance"] = importance_weights(ratio)
        if learned:
            weightings["learned"] = Learned(pool_x=population.x, base_weights=ratio, shares=q1)
        best = best_fit(model, rows, q1)
        least = returned(risk(model, best, rows, q1))

    # A fit is kept with its p × p covariance and a dozen numbers for each parameter, then copied.
    p = len(flatten(best))
    fits = replicates * len(weightings) * len(sizes)
    needed = 2 * 8 * fits * p * (12 + p * (covariance is not None))
    check_memory(needed, "Ask for fewer `replicates` at a time.")

    def run(weighting: Weighting, n: int) -> Simulation:
        f = _FitTable(model, rows, q1, weighting, covariance)
        parts = [replicate(f, c) for c in _count_tables(seed, n, rows.joint(q0), replicates)]
        found, risks = jax.tree.map(lambda *parts: np.concatenate(parts), *parts)
        shown = found.coef, found.se, found.ok, found.status, found.flags
        return Simulation(n, flatten(best), risks - least, found, *shown)

    runs = {name: [run(weighting, n) for n in sizes] for name, weighting in weightings.items()}
    return runs if listed else {name: found[0] for name, found in runs.items()}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _FitTable:
    """The fit to one table of counts, and its risk. As a pytree, its arrays are traced."""

    model: Model
    rows: Pairs
    q: Array
    weighting: Weighting
    covariance: str | None = static()

    def __call__(self, counts: jax.Array) -> tuple[Fit, jax.Array]:
        model, rows = self.model, self.rows
        found = fit(
            model, rows.x, rows.y, self.weighting, counts=counts, covariance=self.covariance
        )
        small = replace(found, weights=None, report=None, J=None, H=None, I=None)
        return small, risk(model, found.params, rows, self.q)


def _count_tables(seed: Array, n: int, joint: Array, replicates: int) -> Iterator[Array]:
    """Multinomial counts, in batches. NumPy draws them exactly, with nothing to compile."""
    generator, size = np.random.default_rng(seed), max(1, _BATCH // len(joint))
    # NumPy gives the last row whatever rounding leaves over, so that must be a possible one.
    possible = joint > 0
    for start in range(0, replicates, size):
        counts = np.zeros((min(size, replicates - start), len(joint)))
        counts[:, possible] = generator.multinomial(n, joint[possible], len(counts))
        yield counts

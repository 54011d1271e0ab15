"""Where each estimator ends up as n grows, and how it scatters on the way."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import FitError, InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.containers import as_floats
from jaxstrat._numerics.arrays import flatten, is_traced, returned
from jaxstrat._numerics.backend import arithmetic, xp
from jaxstrat._numerics.sums import gram
from jaxstrat.inference._covariance.sandwich import make_sandwich
from jaxstrat.models._model import Model
from jaxstrat.simulation._labeling import Labeling, number_strata, read_labeling
from jaxstrat.simulation._pairs import Pairs, as_rows, best_fit, objective, risk
from jaxstrat.simulation._population import Population
from jaxstrat.solvers._estimator import Local
from jaxstrat.weighting._guess import Guess


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Limit:
    """One estimator in the limit: √n (θ̂ − `coef`) tends to N(0, `sigma`).

    Expectations are under the labeled distribution, reweighted by ρ, the limit of n times the
    weights. Without shift that is the population, and ρ = 1.

    Attributes:
        params: What the estimator converges to, as the model's pytree. That is the target's θ*,
            unless a shift is left uncorrected.
        coef: The same, flat, of shape (p,).
        J: E ∇²ℓ.
        H: E eeᵀ, where e is the score less its stratum's mean. Without strata it is `I`.
        I: E ggᵀ, where g = ∇ℓ is the score.
        sigma: Σ = J⁻¹ E[ρ eeᵀ] J⁻¹, which is J⁻¹HJ⁻¹ without shift. A finite pool adds
            `labeled_share` · J⁻¹(I − H)J⁻¹.
        scaled_excess_risk: ½ tr(JΣ): the limit of n times the mean excess risk, if `params` is θ*.
        excess_risk: r(`params`) − r(θ*) on the target: the part that no number of labels removes.
        error: For a population from a function, the standard error of each of those, as a `Limit`.
    """

    params: PyTree
    coef: Array
    J: Array
    H: Array
    I: Array
    sigma: Array
    scaled_excess_risk: Array
    excess_risk: Array
    error: "Limit | None" = None


def asymptotics(
    model: Model,
    population: Population,
    *,
    strata: Any = None,
    labeled_marginal: Any = None,
    labeled_share: Any = 0.0,
    learned: bool = False,
) -> dict[str, Limit]:
    """The exact limits of the "supervised" and "stratified" estimators, with no simulation.

    Args:
        model: A `Model`, right or wrong for the population.
        population: The target.
        strata: Each cell's stratum, of any type. By default each cell is a stratum.
        labeled_marginal: q₀, the cells' shares among the labeled rows, if they aren't the target's.
            It adds "importance", the estimator that is weighted by the true ratio.
        labeled_share: n / N, where x is known for N rows in all. 0 is an endless pool.
        learned: Adds "learned", the bound that `js.learned` reaches if it learns the scores' means.
    """
    with arithmetic():
        labeling = read_labeling(population, strata, labeled_marginal)
        share = as_floats(labeled_share, "labeled_share")
        valid = (share >= 0) & (share <= 1)
        if share.ndim or not (is_traced(share) or valid):
            raise InputError(f"`labeled_share` must be a number from 0 to 1, not {labeled_share}.")
        share = xp.where(valid, share, np.nan)
        shifted = labeled_marginal is not None

        def of_cells(cells: slice) -> dict[str, Limit]:
            x, eta = jax.tree.map(lambda a: a[cells], (population.x, population.conditional))
            q1, q0, codes = (a[cells] for a in labeling)
            part = Labeling(q1 / q1.sum(), q0 / q0.sum(), number_strata(codes))
            rows = as_rows(model, x, population.labels, eta)
            return _limits(model, rows, part, share, shifted, strata is not None, learned)

        limits = of_cells(slice(None))
        if not (sets := population._sets):
            return limits
        size = len(labeling.q1) // sets
        try:
            parts = [of_cells(slice(i * size, (i + 1) * size)) for i in range(sets)]
        except FitError as error:
            raise InputError(
                f"One of the population's {sets} sets of points has no best fit, as when a level "
                "is rare, so the limits' error is unknown. Give it more `points`."
            ) from error
        errors = jax.tree.map(lambda *a: xp.std(xp.stack(a), axis=0) / (sets - 1) ** 0.5, *parts)
        return {
            name: replace(limit, error=returned(errors[name])) for name, limit in limits.items()
        }


def _limits(
    model: Model,
    rows: Pairs,
    labeling: Labeling,
    share: Array,
    shifted: bool,
    coarse: bool,
    learned: bool,
) -> dict[str, Limit]:
    q1, q0, codes = labeling
    best = best_fit(model, rows, q1)

    def limit(ratio: Array, strata: Array, biased: bool) -> Limit:
        params = best_fit(model, rows, q0 * ratio) if biased else best
        excess = risk(model, params, rows, q1) - risk(model, best, rows, q1)
        theta, weighted = flatten(params), objective(model, params, rows, q0 * ratio)
        mass, count = weighted.mass, xp.ones_like(weighted.mass)
        guess = Guess.by_stratum(rows.per_pair(strata), len(strata), mass, count)
        local = Local(weighted, weighted, weighted.loss)
        found = make_sandwich(theta, local, mass, count, guess, None)
        sigma = gram(found.J_inverse @ found.residuals()[0].T, mass * rows.per_pair(ratio))
        sigma += share * found.J_inverse @ (found.I - found.H) @ found.J_inverse
        scaled = xp.sum(found.J * sigma) / 2
        return returned(Limit(params, theta, found.J, found.H, found.I, sigma, scaled, excess))

    one_stratum = np.zeros(len(q1), np.int64)
    limits = {
        "supervised": limit(np.ones(len(q1)), one_stratum, shifted),
        "stratified": limit(labeling.stratum_ratio(), codes, shifted and coarse),
    }
    if shifted:
        limits["importance"] = limit(labeling.ratio(), one_stratum, False)
    if learned:
        limits["learned"] = limit(labeling.ratio(), np.arange(len(q1)), False)
    return limits

"""Where each estimator ends up as n grows, and how it scatters on the way."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.arrays import flatten, returned
from jaxstrat._numerics.backend import arithmetic, xp
from jaxstrat._numerics.sums import gram
from jaxstrat.inference._covariance.sandwich import make_sandwich
from jaxstrat.models._model import Model
from jaxstrat.simulation._labeling import read_labeling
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
        sigma: Σ = J⁻¹ E[ρ eeᵀ] J⁻¹, which is J⁻¹HJ⁻¹ without shift.
        scaled_excess_risk: ½ tr(JΣ): the limit of n times the mean excess risk, if `params` is θ*.
        excess_risk: r(`params`) − r(θ*) on the target: the part that no number of labels removes.
    """

    params: PyTree
    coef: Array
    J: Array
    H: Array
    I: Array
    sigma: Array
    scaled_excess_risk: Array
    excess_risk: Array


def asymptotics(
    model: Model, population: Population, *, strata: Any = None, labeled_marginal: Any = None
) -> dict[str, Limit]:
    """The exact limits of the "supervised" and "stratified" estimators, with no simulation.

    Args:
        model: A `Model`, right or wrong for the population.
        population: The target.
        strata: Each cell's stratum, of any type. By default each cell is a stratum.
        labeled_marginal: q₀, the cells' shares among the labeled rows, if they aren't the target's.
            It adds "importance", the estimator that is weighted by the true ratio.
    """
    with arithmetic():
        labeling = read_labeling(population, strata, labeled_marginal)
        rows = as_rows(model, population.x, population.labels, population.conditional)
        q1, q0, codes = labeling
        best = best_fit(model, rows, q1)

        def limit(ratio: Array, strata: Array, biased: bool) -> Limit:
            params = best_fit(model, rows, q0 * ratio) if biased else best
            excess = risk(model, params, rows, q1) - risk(model, best, rows, q1)
            return returned(_limit(model, params, rows, q0, ratio, strata, excess))

        shifted, one_stratum = labeled_marginal is not None, np.zeros(len(q1), np.int64)
        limits = {
            "supervised": limit(np.ones(len(q1)), one_stratum, shifted),
            "stratified": limit(labeling.stratum_ratio(), codes, shifted and strata is not None),
        }
        if shifted:
            limits["importance"] = limit(labeling.ratio(), one_stratum, False)
        return limits


def _limit(
    model: Model, params: PyTree, rows: Pairs, q0: Array, ratio: Array, strata: Array, excess: Array
) -> Limit:
    theta, weighted = flatten(params), objective(model, params, rows, q0 * ratio)
    mass, count = weighted.mass, xp.ones_like(weighted.mass)
    guess = Guess.by_stratum(rows.per_pair(strata), len(strata), mass, count)
    found = make_sandwich(theta, Local(weighted, weighted, weighted.loss), mass, count, guess, None)
    sigma = gram(found.J_inverse @ found.residuals()[0].T, mass * rows.per_pair(ratio))
    scaled_excess_risk = xp.sum(found.J * sigma) / 2
    return Limit(params, theta, found.J, found.H, found.I, sigma, scaled_excess_risk, excess)

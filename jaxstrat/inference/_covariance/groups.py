"""What each group of rows does to the estimate, as it is and when it is left out."""

from functools import partial
from typing import cast

import numpy as np

from jaxstrat._base.types import Array, Block
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.conjugate_gradients import conjugate_gradients
from jaxstrat._numerics.control import in_turn, vmap
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import sum_by
from jaxstrat.inference._covariance.protocol import Groups
from jaxstrat.inference._covariance.rows import DesignSums, Moments
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.models._expansions import ByIndex

# Conjugate gradients are exact after p steps. With more parameters than this, one group's part
# in J is small or of low rank, and these many steps are plenty.
_MOST_STEPS = 10
# A group's leverage counts as this at most. If it then has a tenth of a coefficient's variance,
# that coefficient is left with one degree of freedom.
_MOST_LEVERAGE = 0.99


class Grouped:
    """Effects come in pairs of shape (groups, p): on this fit, and on one to the labels alone."""

    def __init__(self, sandwich: Sandwich, groups: Groups) -> None:
        self._sandwich, self._groups = sandwich, groups
        w, mass, regression = sandwich.weights, sandwich.objective.mass, sandwich.guess.regression
        self._e, self._centred = sandwich.residuals()
        base = sandwich.guess.base
        self._mass = mass if base is None else base * sandwich.count  # of a row's residual
        self._share = sum_by(groups.labeled, mass, groups.size)
        self.dof = (sum_by(groups.labeled, xp.abs(mass), groups.size) > 0).sum() - 1
        self._v, kappa = regression.leave_out(groups.labeled, groups.size, mass)
        # The mass that each row's z would be given if its group were left out.
        self._refitted = regression.mass * kappa
        self._left_out = self._refitted if base is None else self._mass * kappa
        if sandwich.guess.refit is not None:
            self._left_out = self._left_out * sandwich.guess.refit
        # The rows of a stratum that has all its labels from one group.
        self.lone = (kappa == 0) & (w > 0)
        # As many labels from the target would weigh 1/n each, and stand for w of it.
        self._alone = sandwich.count * xp.sqrt(where_positive(w) / sandwich.count.sum()) * (w > 0)

    def plain_effects(self) -> Array:
        sums = self._total(self._e, self._mass), self._total(self._centred, self._alone)
        return xp.stack(sums) @ self._sandwich.J_inverse

    def left_out_effects(self) -> Array:
        rest = where_positive(1 - self._share)[self._groups.labeled]
        residuals = xp.where(self.lone[:, None], self._centred, self._e)
        mass = xp.where(self.lone, self._mass, self._left_out)
        sums = self._total(residuals, mass), self._total(self._centred, self._alone / rest)
        return xp.sqrt(self.dof / (self.dof + 1)) * self._solve_without(xp.stack(sums))

    def moments(self, d: Array, alone: Array) -> Moments:
        d, plain = self.with_pool(d), self.with_pool(self.plain_effects()[0])
        return Moments(d.T @ d, *(power.sum(0) for power in (d**4, alone**2, plain**2, plain**3)))

    def with_pool(self, d: Array) -> Array:
        _, size, pool = self._groups
        return d if pool is None else pool + xp.concatenate([d, xp.zeros_like(pool[size:])])

    def design(self) -> DesignSums:
        """As if the rows were independent, which is Bell and McCaffrey's working model."""
        sandwich, base, group = self._sandwich, self._sandwich.guess.base, self._groups.labeled
        objective, w = sandwich.objective, sandwich.weights if base is None else base
        by_group = partial(sum_by, group, size=self._groups.size)

        def sums(s: Array, along: Array, squared: Array) -> DesignSums:
            """With v = Σ mass · ∇²ℓu over a group's rows, `along` is vᵀu and `squared` vᵀJ⁻¹v."""
            h = squared / where_positive(along, np.inf) * (1 - sandwich.guess.pool_curvature)
            s = xp.maximum(s, 0.0)
            inflated = s / (1 - xp.minimum(h, _MOST_LEVERAGE))
            # A group that fixes a direction by itself shows none of its noise there.
            shown = (inflated * (h < _MOST_LEVERAGE)).sum(0) * self.dof / (self.dof + 1)
            return DesignSums(s.sum(0), shown, (s * inflated).sum(0))

        def of_coefficient(u: Array) -> DesignSums:
            def times_u(block: Block, mass: Array) -> Array:
                each = xp.broadcast_to(u[:, None], (len(u), len(mass)))
                return objective.loss.hessian_times(sandwich.theta, block, each) * mass

            rows = objective.rows.map(times_u, self._mass)
            v = by_group(rows.T)
            return sums(by_group(u @ rows * w), v @ u, (v @ sandwich.J_inverse * v).sum(1))

        def rank_one(block: Block) -> tuple[Array, Array]:
            here = cast(ByIndex, objective.loss.at(sandwich.theta, block, 2))
            return here.columns.spread([np.ones_like(here.s[0])]), here.h[0][0][0, 0]

        if tracing() or objective.indexed is None or objective.indexed.size > 1:
            return in_turn(of_coefficient, sandwich.J_inverse)
        # A row's Hessian is c·aaᵀ, so matrix products serve all the coefficients at once.
        a, c = objective.rows.map(rank_one)
        white, t = a.T @ sandwich.root, a.T @ sandwich.J_inverse
        pull = t * (c * self._mass)[:, None]
        squared = _squared_sums(white, pull, group, self._groups.size)
        return sums(by_group(t * pull * w[:, None]), by_group(t * pull), squared)

    def _total(self, values: Array, mass: Array) -> Array:
        return -sum_by(self._groups.labeled, values * mass[:, None], self._groups.size)

    def _solve_without(self, sums: Array) -> Array:
        """Solve [Σ_{j∉g} wⱼκⱼ∇²ℓⱼ + λ] d_g = sums_g, with no p × p matrix for each group.

        The unknowns are u = R⁻¹d, for which J is the identity, however ill-conditioned it is.
        """
        sandwich, group = self._sandwich, self._groups.labeled
        objective, regression, theta = sandwich.objective, sandwich.guess.regression, sandwich.theta
        loss, p, R = objective.loss, len(theta), sandwich.root

        def moments(block: Block, mass: Array, z: Array) -> Array:
            columns = xp.broadcast_to(R.T[..., None], (p, p, len(mass)))
            products = vmap(loss.at(theta, block, 2).hessian_times)(columns)
            return regression.moments(z, products.reshape(p * p, -1) * mass)

        def of_regressor(unit: Array) -> Array:
            mass = regression.mass * regression.fitted(regression.rows, unit[:, None])[0]
            return (objective.rows_for_J.sum(partial(loss.derivatives, theta), mass).J @ R).T

        # Σ wzRᵀ∇²ℓ: with v_g, this gives the sum over all rows, from which a group's own are taken.
        K = len(sandwich.coefficients)
        if sandwich.local.symmetric_rows and p > K:  # the shorter loop is the quicker
            T = in_turn(of_regressor, xp.eye(K))
        else:
            T = objective.rows.narrowed(p * p).sum(moments, regression.mass, regression.rows)

        of_penalty = objective.penalty.hessian(theta)

        def times(u: Array) -> Array:
            d = u @ R.T
            everyone = d @ of_penalty + self._v.times(T.reshape(-1, p, p), u)
            own = objective.rows.map(partial(loss.hessian_times, theta), d[group].T)
            without = (everyone + self._total(own.T, self._refitted)) @ R
            return without + sandwich.guess.pool_curvature * (u - without)

        solve = partial(
            conjugate_gradients,
            times,
            lambda residual: residual,
            tolerance=tolerances.SUM,
            flat=tolerances.FULL_LEVERAGE,
            # Equations are symmetric only in their sum, so p steps don't make the solve exact.
            max_steps=min(p, _MOST_STEPS) if sandwich.local.symmetric_rows else _MOST_STEPS,
            differentiable=True,
        )
        return vmap(solve)(sums @ R) @ R.T


def _squared_sums(a: np.ndarray, t: np.ndarray, group: np.ndarray, size: int) -> np.ndarray:
    """‖Σ tᵢⱼaᵢ‖² over each group's rows, for every column j. Groups of one size go together."""
    order, rows = np.argsort(group, kind="stable"), np.bincount(group, minlength=size)
    found = np.zeros((size, t.shape[1]))
    for m in np.unique(rows[rows > 0]):
        taken = order[rows[group[order]] == m].reshape(-1, m)
        A, T = a[taken], t[taken]
        if m < a.shape[1]:
            found[rows == m] = (A @ A.swapaxes(1, 2) @ T * T).sum(1)
        else:
            found[rows == m] = ((A.swapaxes(1, 2) @ T) ** 2).sum(1)
    return found

"""The compiled program behind every fit: weights, then the solve, then the covariance."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.arrays import Array, PyTree, flatten
from jaxstrat._base.blocks import Rows
from jaxstrat._base.linalg import is_indefinite, where_positive
from jaxstrat._base.status import Flag, Status, first_failure, when
from jaxstrat._results.fit import Diagnostics, Fit
from jaxstrat.inference._covariance import Groups, covariance
from jaxstrat.inference._scores import Scores
from jaxstrat.models._model import Structure
from jaxstrat.models._objective import Block, Derivatives, Loss, Objective
from jaxstrat.models._predictor import as_predictor
from jaxstrat.solvers._implicit import minimize
from jaxstrat.solvers._protocol import Solution, Solver
from jaxstrat.weighting._importance import fixed_weights
from jaxstrat.weighting._protocol import Resolved, Sample, Weighting

# `fit_at` warns beyond this many standard errors from the optimum.
_FAR = 0.25
# The members that are NaN in a failed fit.
_ESTIMATES = ("params", "coef", "loss", "J", "H", "I", "cov", "gain", "support", "influence")


class Arrays(NamedTuple):
    """The program's arguments, checked and padded."""

    log_prob: PyTree
    start: PyTree
    x: PyTree
    y: PyTree
    count: Array
    penalty: Array
    weighting: Weighting | None
    groups: Array | None
    pool_groups: Array | None
    bad_input: Array


class Settings(NamedTuple):
    """The choices that the program is compiled for."""

    structure: Structure
    solver: Solver
    solve: bool
    covariance: str | None
    influence: bool
    differentiable: bool
    shards: int
    num_groups: int
    num_pool_groups: int


class Evidence(NamedTuple):
    """What an ordinary call needs to explain a failure."""

    derivatives: Derivatives | None
    theta: Array
    last_step: Array
    start_row: Array  # the first row whose loss isn't finite at the start, or −1
    missed: Array | None


class _Estimation:
    """The model on the labeled rows, ready for any weights."""

    def __init__(self, arrays: Arrays, settings: Settings) -> None:
        self._arrays, self._settings = arrays, settings
        self._hessian = settings.covariance is not None or settings.solver._forms_hessian()
        self.y = arrays.y
        self.start = flatten(arrays.start)
        log_prob, structure = arrays.log_prob, settings.structure
        if not structure.predictor and (
            found := as_predictor(log_prob, arrays.start, arrays.x, self.y)
        ):
            log_prob, structure = found, structure._replace(predictor=True)
        self.loss = Loss(log_prob, structure, arrays.start)
        self.rows = Rows(
            (arrays.x, arrays.y), len(self.start) if self._hessian else 1, settings.shards
        )

    def objective(self, weights: jax.Array) -> Objective:
        return Objective(self.loss, self.rows, weights * self._arrays.count, self._arrays.penalty)

    def solve(self, weights: jax.Array, start: jax.Array) -> Solution:
        settings, objective = self._settings, self.objective(weights)
        return minimize(
            settings.solver,
            objective,
            start,
            hessian=self._hessian,
            differentiable=settings.differentiable,
        )

    def start_row(self) -> jax.Array:
        if self.loss.structure.smooth:
            return jnp.int32(-1)

        def bad(block: Block) -> jax.Array:
            return ~jnp.isfinite(self.loss.values(self.start, block))

        rows = self.rows.map(bad) & (self._arrays.count > 0)
        return jnp.where(rows.any(), rows.argmax(), -1)


def estimate(arrays: Arrays, settings: Settings) -> tuple[Fit, Evidence]:
    estimation, count = _Estimation(arrays, settings), arrays.count
    if arrays.weighting is None:
        resolved = fixed_weights(None, count)
    else:
        resolved = arrays.weighting._resolve(Sample(count, estimation, settings.differentiable))

    start, none = estimation.start, jnp.int32(0)
    solution = Solution(start, none, none, jnp.zeros_like(start), None)
    if settings.solve:
        solution = estimation.solve(
            resolved.weights, start if resolved.start is None else resolved.start
        )

    objective = estimation.objective(resolved.weights)
    fit = Fit(
        params=estimation.loss.unflatten(solution.theta),
        coef=solution.theta,
        weights=resolved.weights,
        loss=objective.risk(solution.theta),
        n=count.sum(),
        status=solution.status,
        flags=jnp.int32(resolved.flags),
        steps=solution.steps,
        strata=resolved.strata,
        _diagnostics=Diagnostics(arrays.penalty.any(), resolved.pool_size),
    )
    derivatives = solution.derivatives
    if settings.covariance is not None:
        scores = Scores.at(solution.theta, objective, resolved, count)
        fit, derivatives = _with_covariance(fit, scores, arrays, settings), scores.derivatives

    evidence = Evidence(
        derivatives, solution.theta, solution.last_step, estimation.start_row(), resolved.missed
    )
    return _concluded(fit, resolved, evidence, arrays.bad_input), evidence


def _with_covariance(fit: Fit, scores: Scores, arrays: Arrays, settings: Settings) -> Fit:
    groups = None
    if arrays.groups is not None:
        groups = Groups(
            arrays.groups, settings.num_groups, arrays.pool_groups, settings.num_pool_groups
        )
    found = covariance(
        scores,
        arrays.y,
        groups,
        jackknife=settings.covariance == "jackknife",
        influence=settings.influence,
    )
    none, flags = found.no_interval, fit.flags | found.flags
    se = jnp.sqrt(where_positive(jnp.diagonal(found.cov)))
    distance = jnp.where(
        none, 0.0, jnp.abs(scores.J_inverse @ scores.derivatives.gradient) / se
    ).max()
    if not settings.solve:
        flags |= when(distance > _FAR, Flag.NOT_OPTIMUM)
    # At a kink the gradient never vanishes, and near enough is all that a solver can get.
    at_kink = (fit.status == Status.NOT_CONVERGED) & (flags & Flag.KINKED > 0) & (distance < 1)
    gain = jnp.ones_like(se) if arrays.weighting is None else found.gain
    return replace(
        fit,
        status=first_failure(
            jnp.where(at_kink, 0, fit.status),
            when(~scores.definite, Status.SINGULAR),
            when(found.degenerate, Status.DEGENERATE),
        ),
        flags=flags,
        J=scores.derivatives.J,
        H=found.H,
        I=found.I,
        cov=jnp.where(none | none[:, None], jnp.nan, found.cov),
        gain=jnp.where(none, jnp.nan, gain),
        support=found.support,
        influence=None if found.influence is None else found.influence.T,
        dof=found.dof,
        _guard=found.guard,
        _diagnostics=fit._diagnostics._replace(
            lever_row=found.leverage.argmax(), distance=distance
        ),
    )


def _concluded(fit: Fit, resolved: Resolved, evidence: Evidence, bad_input: Array) -> Fit:
    """Settle the status, and leave no number in a failed fit that could pass for an estimate."""
    status = first_failure(
        when(bad_input, Status.BAD_INPUT),
        when(evidence.start_row >= 0, Status.NONFINITE_START),
        resolved.status,
        fit.status,
        when(~jnp.isfinite(fit.loss), Status.NOT_CONVERGED),
    )
    if evidence.derivatives is not None:
        saddle = (status == Status.SINGULAR) & is_indefinite(evidence.derivatives.J)
        status = first_failure(when(saddle, Status.SADDLE), status)
    ok = status == Status.OK
    hidden = {
        name: jax.tree.map(lambda a: jnp.where(ok, a, jnp.nan), getattr(fit, name))
        for name in (*_ESTIMATES, "_guard")
    }
    return replace(fit, status=status, flags=jnp.where(ok, fit.flags, resolved.flags), **hidden)

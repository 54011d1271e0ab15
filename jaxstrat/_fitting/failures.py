"""Turn the status of a failed fit into an error that names the cause and a remedy."""

import jax
import numpy as np

from jaxstrat._base.errors import FitError, UnfittableInputError, listed
from jaxstrat._base.status import Status
from jaxstrat._base.types import Array
from jaxstrat._fitting.arguments import Prepared
from jaxstrat._fitting.steps import Evidence
from jaxstrat._input.checks import RowName
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.arrays import to_host
from jaxstrat._results.fit import Fit
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.solvers._protocol import Solution
from jaxstrat.solvers._stopping import is_level
from jaxstrat.weighting._protocol import Weighting

# A parameter takes part in a step or a direction if it has this share of it.
_TAKES_PART = 1e-3
_ROUNDING = 1e-13
_KINKS = (
    "a loss with kinks, such as a quantile, an absolute error or a ReLU: "
    "intervals need a smooth loss"
)
_PREDICTED = (
    "Some combination of the features predicts the label without error, in all rows or in some"
)
_INFINITE_J = (
    "J is not finite at these parameters: the model has no second derivative there, or it has "
    "overflowed on a loss with no minimum. Try another `init`, or a `penalty`."
)
_FIRTH = 'With a likelihood, penalty="firth" gives finite estimates and honest intervals.'
_NO_ROOT = (Status.SEPARATED, Status.SINGULAR, Status.SADDLE, Status.NOT_CONVERGED)


def explain(
    fit: Fit, evidence: Evidence, prepared: Prepared, weighting: Weighting | None, row_name: RowName
) -> FitError:
    status, names, solution = fit.status, fit.names, evidence.solution
    if prepared.settings.structure.form == "equations" and status in _NO_ROOT:
        return _no_root(fit, solution)
    match status:
        case Status.UNREACHABLE if weighting is not None:
            return UnfittableInputError(weighting.explain(evidence.missed, names), status)
        case Status.NONFINITE_START:
            return UnfittableInputError(_nonfinite_start(evidence, prepared, row_name), status)
        case Status.SEPARATED if solution.last_step is not None:
            return FitError(_separated(solution, prepared, names), status)
        case Status.SINGULAR if solution.derivatives is not None:
            return UnfittableInputError(
                _singular(fit, solution.theta, solution.derivatives, prepared), status
            )
        case Status.DEGENERATE:
            return UnfittableInputError(_degenerate(fit), status)
        case Status.SADDLE if solution.derivatives is not None:
            return FitError(_saddle(fit, solution.derivatives, prepared), status)
    return FitError(
        f"The solver did not converge in {fit.steps} steps. Try an `init` nearer to the answer, "
        "a `penalty`, or a higher `max_steps` in the solver. The loss may also have no minimum, "
        f"or be {_KINKS}.",
        status,
    )


def _no_root(fit: Fit, solution: Solution) -> FitError:
    if fit.status == Status.SEPARATED and solution.last_step is not None:
        return FitError(
            f"The equations have no root: their sum only fades as {_diverging(solution, fit.names)}"
            ", as under separation. Merge rare levels, or label more rows.",
            fit.status,
        )
    if fit.status == Status.SINGULAR and solution.derivatives is not None:
        return UnfittableInputError(
            "J is singular where the solver stopped: the equations don't determine "
            f"{_flat_along(solution.derivatives, fit.names)}. Columns or equations may be "
            "collinear, an instrument unrelated to its variable, or `psi` a step function, as for "
            "a quantile. Otherwise there is no root here: try another `init`.",
            fit.status,
        )
    return FitError(
        f"The solver found no root of the equations in {fit.steps} steps. Try an `init` nearer to "
        "the answer, or a higher `max_steps`. They may also have no root, or not be continuous.",
        fit.status,
    )


def _nonfinite_start(evidence: Evidence, prepared: Prepared, row_name: RowName) -> str:
    name = "init" if prepared.settings.solve else "params"
    function = prepared.settings.structure.function
    if evidence.start_row >= 0:
        return (
            f"`{function}` is not finite at `{name}` in {row_name(int(evidence.start_row))}. Start "
            "where every row is possible, and put a positive parameter on the log scale."
        )
    return (
        f"The derivatives of `{function}` are not finite at `{name}`. Start from another point: a "
        "square root, norm or power has no derivative at 0, and a large exponent overflows."
    )


def _running(solution: Solution) -> Array:
    # The others have converged, so their last step is nothing beside their value.
    step = np.abs(solution.last_step)
    running = step > _TAKES_PART * np.abs(solution.theta)
    # One that has converged to 0 is left with the rounding errors of the largest step.
    running &= step > _ROUNDING * np.where(running, step, 0.0).max()
    return running if running.any() else solution.last_step != 0


def _diverging(solution: Solution, names: tuple[str, ...]) -> str:
    running = _running(solution)
    return f"{listed(names, running)} diverge" + "s" * int(running.sum() == 1)


def _separated(solution: Solution, prepared: Prepared, names: tuple[str, ...]) -> str:
    diverging, falling = _running(solution), f"keeps falling as {_diverging(solution, names)}"
    structure, firth = prepared.settings.structure, "" if prepared.settings.firth else f" {_FIRTH}"
    if structure.boundary and not diverging[:-1].any() and solution.last_step[-1] < 0:
        return structure.boundary
    if _all_the_same(prepared):
        cause = "The labels are all the same, so no interval can be given"
    elif structure.built_in:
        cause = _PREDICTED
    else:
        ends = np.where(solution.last_step[diverging] > 0, "+inf", "-inf")
        return (
            f"Separation, or a parameter that runs to a boundary: the loss {falling}, towards "
            f"{listed(ends.tolist(), np.ones(len(ends)))}. {_PREDICTED}, or else the best fit is a "
            "limit of the model, such as no overdispersion, a variance of 0 or an empty component. "
            "Fit that simpler model, or add a `penalty`. If the loss has several minima, another "
            f"`init` may find one.{firth}"
        )
    return (
        f"Separation: the loss has no minimum, and {falling}. {cause}. Add a `penalty`, merge rare "
        f"levels, or label more rows.{firth}"
    )


def _singular(fit: Fit, theta: Array, derivatives: Derivatives, prepared: Prepared) -> str:
    gradient, J, squares = derivatives
    if not np.isfinite(J).all():
        return _INFINITE_J
    flat, smooth = np.diagonal(J) == 0, prepared.settings.structure.built_in
    if (flat & (squares > 0)).any():
        return (
            f"J is singular: the loss has a slope but no curvature in {listed(fit.names, flat)}. "
            f"That is the mark of {_KINKS}. Smooth it, as Huber's loss does."
        )
    if flat.any() and smooth and prepared.settings.structure.form == "joint":
        return (
            f"J is singular: the loss doesn't depend on {listed(fit.names, flat)}. Either there "
            "are no events, or that column is constant. A Cox model has no intercept: remove it."
        )
    if flat.any():
        return (
            f"J is singular: the loss doesn't depend on {listed(fit.names, flat)}. The model "
            "doesn't use that parameter at this point, or its column is zero in every labeled row "
            "that has weight. Remove it, or add a `penalty`."
        )
    diagonal = np.abs(np.diagonal(J))
    level = is_level(gradient, squares, diagonal, diagonal @ theta**2)
    if not smooth and prepared.settings.solve and not level:
        return (
            f"J is singular or indefinite along {_flat_along(derivatives, fit.names)}, and the "
            f"solver stalled where the gradient is not zero. That is the mark of {_KINKS}. "
            "Otherwise the loss has lost its digits, as when a "
            "parameter runs to a boundary: try another `init`, or a `penalty`."
        )
    cause = "Their columns are duplicate or collinear, or the model has a redundant parameter"
    if fit.n < len(J):
        cause = f"There are {len(J)} parameters and only {fit.n:g} labels"
    return (
        f"J is singular: the data can't tell {_flat_along(derivatives, fit.names)} apart. "
        f"{cause}. Remove one, centre a column that is nearly constant (before taking its powers), "
        "or add a `penalty`." + ("" if smooth else f" Another cause is {_KINKS}.")
    )


def _saddle(fit: Fit, derivatives: Derivatives, prepared: Prepared) -> str:
    if not np.isfinite(derivatives.J).all():
        return _INFINITE_J
    where = f"After {fit.steps} steps the solver is" if prepared.settings.solve else "`params` is"
    return (
        f"{where} at a saddle point or a maximum of the loss, not at a minimum: it curves "
        f"downwards along {_flat_along(derivatives, fit.names)}. Try another `init`, such "
        "as small random values that break a symmetry, or a `penalty`."
    )


def _degenerate(fit: Fit) -> str:
    if fit.dof is not None and fit.dof < 1:
        return "`groups` puts every row in one group, so no interval can be given."
    return (
        "Every score is zero, so no interval can be given: the labels are all the same, or the "
        "model fits each one exactly. Label more rows, or pass covariance=None for the "
        "estimate alone."
    )


def _flat_along(derivatives: Derivatives, names: tuple[str, ...]) -> str:
    """The parameters that take part in the directions of least curvature."""
    scale = np.sqrt(np.abs(np.diagonal(derivatives.J)))
    scale = np.where(scale > 0, scale, 1.0)
    with np.errstate(all="ignore"):
        scaled = derivatives.J / scale / scale[:, None]
    if not np.isfinite(scaled).all():
        return listed(names, ~np.isfinite(scaled).all(axis=0))
    values, vectors = np.linalg.eigh(scaled)
    part = np.linalg.norm(vectors[:, values <= max(values[0], tolerances.SUM)], axis=1)
    return listed(names, part > _TAKES_PART * part.max())


def _all_the_same(prepared: Prepared) -> bool:
    return all((y == y[0]).all() for y in map(to_host, jax.tree.leaves(prepared.arrays.y)))

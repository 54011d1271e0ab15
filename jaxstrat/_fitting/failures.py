"""Turn the status of a failed fit into an error that names the cause and a remedy."""

import jax
import numpy as np

from jaxstrat._base.errors import FitError, UnfittableInputError, listed
from jaxstrat._base.status import Status
from jaxstrat._base.types import Array
from jaxstrat._fitting.arguments import Prepared
from jaxstrat._fitting.records import Evidence
from jaxstrat._input.checks import RowName
from jaxstrat._numerics.arrays import to_host
from jaxstrat._problems import firth
from jaxstrat._problems.choose import PROBLEMS
from jaxstrat._results.fit import Fit
from jaxstrat.inference._diagnostics.culprits import diverging, flat_along, running_away
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.solvers._protocol import Solution
from jaxstrat.solvers._stopping import is_level

_KINKS = (
    "a loss with kinks, such as a quantile, an absolute error or a ReLU: "
    "intervals need a smooth loss, so give a network tanh, GELU or softplus units"
)
_PREDICTED = (
    "Some combination of the features predicts the label without error, in all rows or in some"
)
_INFINITE_J = (
    "J is not finite at these parameters: the model has no second derivative there, or it has "
    "overflowed on a loss with no minimum. Try another `init`, or a `penalty`."
)
_UNSOLVED_QUANTITY = (
    "Conjugate gradients did not converge on J⁻¹∇f: J is singular or indefinite in a direction "
    "that `quantities` depends on. Add a `penalty`, or a larger one."
)
_UNSOLVED = (Status.SEPARATED, Status.SINGULAR, Status.SADDLE, Status.NOT_CONVERGED)


def explain(fit: Fit, evidence: Evidence, prepared: Prepared, row_name: RowName) -> FitError:
    status, names, solution = fit.status, fit.names, evidence.solution
    kind, weighting = PROBLEMS[prepared.settings.structure.form], prepared.sampled.weighting
    if status in _UNSOLVED and (own := kind.explain(status, solution, names)):
        return own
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
        case Status.SINGULAR if fit.quantities is not None:
            return FitError(_UNSOLVED_QUANTITY, status)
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


def _separated(solution: Solution, prepared: Prepared, names: tuple[str, ...]) -> str:
    running, falling = running_away(solution), f"keeps falling as {diverging(solution, names)}"
    structure = prepared.settings.structure
    remedy = "" if prepared.settings.firth else f" {firth.REMEDY}"
    if structure.boundary and not running[:-1].any() and solution.last_step[-1] < 0:
        return structure.boundary
    if _all_the_same(prepared):
        cause = "The labels are all the same, so no interval can be given"
    elif structure.built_in:
        cause = _PREDICTED
    else:
        ends = np.where(solution.last_step[running] > 0, "+inf", "-inf")
        return (
            f"Separation, or a parameter that runs to a boundary: the loss {falling}, towards "
            f"{listed(ends.tolist(), np.ones(len(ends)))}. {_PREDICTED}, or else the best fit is a "
            "limit of the model, such as no overdispersion, a variance of 0 or an empty component. "
            "Fit that simpler model, or add a `penalty`. If the loss has several minima, another "
            f"`init` may find one.{remedy}"
        )
    return (
        f"Separation: the loss has no minimum, and {falling}. {cause}. Add a `penalty`, merge rare "
        f"levels, or label more rows.{remedy}"
    )


def _singular(fit: Fit, theta: Array, derivatives: Derivatives, prepared: Prepared) -> str:
    gradient, J, squares = derivatives
    if not np.isfinite(J).all():
        return _INFINITE_J
    structure = prepared.settings.structure
    flat, smooth = np.diagonal(J) == 0, structure.built_in
    if (flat & (squares > 0)).any():
        return (
            f"J is singular: the loss has a slope but no curvature in {listed(fit.names, flat)}. "
            f"That is the mark of {_KINKS}. Smooth it, as Huber's loss does."
        )
    if flat.any():
        why = PROBLEMS[structure.form].why_unused(structure)
        return f"J is singular: the loss doesn't depend on {listed(fit.names, flat)}. {why}"
    diagonal = np.abs(np.diagonal(J))
    level = is_level(gradient, squares, diagonal, diagonal @ theta**2)
    if not smooth and prepared.settings.solve and not level:
        return (
            f"J is singular or indefinite along {flat_along(derivatives, fit.names)}, and the "
            f"solver stalled where the gradient is not zero. That is the mark of {_KINKS}. "
            "Otherwise the loss has lost its digits, as when a "
            "parameter runs to a boundary: try another `init`, or a `penalty`."
        )
    cause = "Their columns are duplicate or collinear, or the model has a redundant parameter"
    if fit.n < len(J):
        cause = f"There are {len(J)} parameters and only {fit.n:g} labels"
    return (
        f"J is singular: the data can't tell {flat_along(derivatives, fit.names)} apart. "
        f"{cause}. Remove one, centre a column that is nearly constant (before taking its powers), "
        "or add a `penalty`." + ("" if smooth else f" Another cause is {_KINKS}.")
    )


def _saddle(fit: Fit, derivatives: Derivatives, prepared: Prepared) -> str:
    if not np.isfinite(derivatives.J).all():
        return _INFINITE_J
    where = f"After {fit.steps} steps the solver is" if prepared.settings.solve else "`params` is"
    return (
        f"{where} at a saddle point or a maximum of the loss, not at a minimum: it curves "
        f"downwards along {flat_along(derivatives, fit.names)}. Try another `init`, such "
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


def _all_the_same(prepared: Prepared) -> bool:
    return all((y == y[0]).all() for y in map(to_host, jax.tree.leaves(prepared.arrays.y)))

"""The numbers of a fit, and the intervals and tests that follow from them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.tracing import as_numpy_promotes, float64
from jaxstrat._numerics.arrays import namespace, returned
from jaxstrat.inference._intervals.batches import computed
from jaxstrat.inference._intervals.delta import Estimate, delta_method, from_tangent
from jaxstrat.inference._intervals.guard import Guard
from jaxstrat.inference._intervals.p_values import LONG_SEARCH, coefficient_p_values
from jaxstrat.inference._intervals.simultaneous import simultaneous_quantile
from jaxstrat.inference._intervals.specification import information_test
from jaxstrat.inference._intervals.spread import Spread, ends
from jaxstrat.inference._intervals.wald import WaldTest, wald_test
from jaxstrat.models._arguments import parameter_names
from jaxstrat.models._modules import Fixed, on_free
from jaxstrat.weighting._balance import Balance
from jaxstrat.weighting._protocol import Report
from jaxstrat.weighting._strata.report import StrataReport


class Diagnostics(NamedTuple):
    """The numbers that the summary and the warnings quote."""

    penalized: Array
    pool_size: Array | None
    fitted_weights: Array = None
    lever_row: Array | None = None  # the row of most leverage
    distance: Array | None = None  # from the optimum, in standard errors
    held: Array | None = None  # the coefficients that only a tiny penalty keeps finite
    copied: Array | None = None  # whether a guess repeats the label in every labeled row
    parameters: Array | None = None  # how many the labels really have to fit, if not all
    ridge: Array | None = None  # the one that penalty="auto" chose


class LeftOut(NamedTuple):
    """What `compare` needs of a fit."""

    losses: Array  # each row's, under a fit that hasn't seen it
    white: Array | None  # each unit's effect where J is the identity, grown by the pool's share


class DesignFacts(NamedTuple):
    """Of a survey's design, for the summary. Units are groups, or else rows."""

    strata: Array
    labeled_units: Array
    population: Array  # of units; not finite if it wasn't given


class Description(NamedTuple):
    """How the fit was asked for."""

    names: tuple[str, ...] | None = None
    weighting: str | None = None
    covariance: str | None = None
    quantities: tuple[str, ...] | None = None  # their names


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord:
    """What `Fit` documents, less the methods that put it into words or store it."""

    _free: PyTree  # the parameters that were fitted
    coef: Array
    weights: Array
    loss: Array
    n: Array
    status: Array
    flags: Array
    steps: Array
    report: Report | None
    _diagnostics: Diagnostics
    J: Array = None
    H: Array = None
    I: Array = None
    cov: Array = None
    gain: Array = None
    support: Array = None
    influence: Array = None
    dof: Array = None
    _guard: Guard | None = None
    _description: Description = field(default=Description(), metadata={"static": True})
    balance: Balance | None = None
    _design: DesignFacts | None = None
    _fixed: Fixed | None = None
    quantities: Estimate | None = None
    _left_out: LeftOut | None = None

    @property
    def params(self) -> PyTree:
        return self._free if self._fixed is None else self._fixed.joined(self._free)

    @property
    def ok(self) -> Array:
        status = self.status
        if isinstance(status, jax.Array):
            status = namespace(status).asarray(status)
        return status == int(Status.OK)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the entries of `coef`."""
        return self._description.names or parameter_names(self._free, self.coef.ndim - 1)

    @property
    def penalty(self) -> Array:
        """The λ that `penalty="auto"` chose, and otherwise None."""
        return self._diagnostics.ridge

    @property
    def strata(self) -> StrataReport | None:
        return self.report if isinstance(self.report, StrataReport) else None

    @property
    def _num_groups(self) -> int:
        return int(self.dof) + 1 if self._design is None else int(self._design.labeled_units)

    @property
    def se(self) -> Array:
        if self.cov is None:
            return None
        xp = namespace(self.cov)
        return xp.sqrt(xp.diagonal(xp.asarray(self.cov), axis1=-2, axis2=-1))

    @property
    def bias(self) -> Array:
        """The bias of `coef` that the intervals allow for. With few parameters it is taken as 0."""
        if self.cov is None:
            return None
        bias = None if self._guard is None else self._guard.bias
        return 0 * self.coef if bias is None else bias

    @property
    def excess_risk(self) -> Array:
        """½ tr(J · cov): the loss per row that estimation is expected to cost."""
        if self.cov is None:
            return None
        xp = namespace(self.cov)
        # Estimating equations have no loss, and so no risk.
        unit = xp.where(xp.isnan(xp.asarray(self.loss)), np.nan, 0.5)
        return unit * (xp.asarray(self.J) * xp.asarray(self.cov)).sum(axis=(-2, -1))

    @property
    def p_values(self) -> Array:
        """For each coefficient being 0: p < α just when `conf_int(1 − α)` leaves out 0."""
        if self.cov is None:
            return None
        long = self.coef.size > LONG_SEARCH
        return computed(Partial(coefficient_p_values), *self._with_spread(), worth_compiling=long)

    @as_numpy_promotes()
    def conf_int(
        self, level: float = 0.95, *, symmetric: bool = False, simultaneous: bool = False
    ) -> Array:
        """Confidence intervals, of shape (p, 2).

        Each side is widened where the variance rests on few rows or groups. With `symmetric=True`,
        or the plug-in covariance, it is `coef` ± a quantile times `se`. With `simultaneous=True`,
        `level` is the chance that all p intervals hold at once.
        """
        coef, spread = self._with_spread()
        spread = spread._replace(guard=None) if symmetric else spread
        if simultaneous:
            quantile = simultaneous_quantile(level, None, spread.cov, spread.dof)
        else:
            quantile = spread.quantile(level)
        found = ends(coef, spread.margins(quantile))
        return found if spread.guard is None else spread.guard.in_range(found)

    def estimate(self, f: Callable[[PyTree], PyTree]) -> Estimate:
        """`f(params)` with its standard error and interval, by the delta method."""
        if self.coef.ndim > 1 and jax.tree.leaves(self._fixed):  # each fit has its own
            with float64():
                return returned(jax.vmap(lambda fit: fit.estimate(f))(self))
        f = partial(on_free, f, self._fixed) if callable(f) else f
        return delta_method(f, self._free, *self._with_spread(), self.J)

    def wald_test(self, f: Callable[[PyTree], PyTree]) -> WaldTest:
        """Test that every entry of `f(params)` is 0."""
        return wald_test(self.estimate(f))

    def specification_test(self) -> WaldTest:
        """Test that the model is a right likelihood, by White's comparison of I with J.

        It reads the rows again, so under `vmap` call it inside the function that makes the fit.
        """
        if (rows := vars(self).get("_rows")) is None:
            raise InputError(
                "This test needs a smooth loss for each row, a fit that formed J, and its rows. "
                "A fit that was stored, copied or returned by a transformation has left those "
                "behind: call the test where the fit is made."
            )
        return information_test(rows, self._free, self.weights, self.loss)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_rows"}

    def __repr__(self) -> str:
        if not hasattr(self.coef, "shape") or namespace(self.coef) is not np:
            return f"Fit(coef={self.coef})"
        if self.coef.ndim > 1:
            return f"Fit(batch={self.coef.shape[:-1]}, failed={np.sum(~self.ok)})"
        return f"Fit(status={Status(int(self.status)).name}, coef={self.coef}, se={self.se})"

    def _from_tangent(self, value: Array, jacobian: Array) -> Estimate:
        """`estimate`, for a function whose value and derivative are known, with no curvature."""
        return from_tangent(value, jacobian, self._with_spread()[1], self.J)

    def _with_intervals(self) -> Self:
        """If only the quantities have any, the fit with those as its coefficients."""
        if self.cov is not None or self.quantities is None:
            return self
        cov, guard, *_ = self.quantities._spread
        named = self._description._replace(names=self._description.quantities)
        value = self.quantities.value.reshape(cov.shape[:-1])
        return replace(self, coef=value, cov=cov, _guard=guard, _description=named)

    def _with_spread(self) -> tuple[Array, Spread]:
        if self.cov is None and self.quantities is not None:
            raise InputError("This fit formed no J, so it has intervals only in `fit.quantities`.")
        if self.cov is None:
            raise InputError("This fit was made with covariance=None, so it has no intervals.")
        parts = self.coef, Spread(self.cov, self._guard, self.dof)
        # JAX's arrays would lose their precision outside a 64-bit scope.
        return jax.tree.map(namespace(parts).asarray, parts)

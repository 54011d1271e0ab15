"""Estimate each stratum's spread from a pilot, and allocate labels by it.

Where a stratum's labels all agree, its spread allows for half a label that does not, so that it is
not starved. One with fewer than 2 labels is given the spread of the whole sample. Under Firth's
penalty, any of the pilot's variance that the scores don't account for is added to every stratum's.
"""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._fitting.entry import fit
from jaxstrat._fitting.single_steps import weighted_scores
from jaxstrat._input.checks import exactly_one, whole_number
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import is_traced, returned
from jaxstrat._numerics.backend import arithmetic, set_at, xp
from jaxstrat._numerics.linalg import invert_any, where_positive
from jaxstrat._numerics.sums import sum_by
from jaxstrat._results.fit import Fit
from jaxstrat.models._arguments import read_examples
from jaxstrat.models._model import Model
from jaxstrat.models._other_labels import label_key
from jaxstrat.planning._allocation import PlannedVariance, allocate
from jaxstrat.weighting._protocol import Weighting


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Plan:
    """How many rows to label, each drawn at random within its stratum.

    Attributes:
        counts: The labels for each stratum, as whole numbers. Without strata there is one.
        se: The standard error that they are predicted to give.
        spread: Per stratum, the standard deviation of one label's effect on the target.
        strata: The strata's names.
    """

    counts: Array
    se: Array
    spread: Array
    strata: tuple[str, ...] = field(metadata={"static": True})

    @property
    def total(self) -> Array:
        return self.counts.sum(-1)


def plan(
    model: Model,
    x: Any,
    y: Any,
    weighting: Weighting | None = None,
    *,
    target: int | Callable[[PyTree], Any] = 0,
    se: float | None = None,
    budget: int | None = None,
    floor: int = 10,
    allocation: str = "neyman",
    keep_pilot: bool = False,
    penalty: PyTree = 0.0,
) -> Plan:
    """Plan a sample that will be fitted as the pilot `model, x, y, weighting` is.

    Under a transformation, a plan that can't be made has counts of 0 and an `se` of NaN.

    Args:
        target: What to estimate: an index into `coef`, or a scalar function of the parameters.
        se: The standard error wanted. The plan has the fewest labels that reach it.
        budget: In place of `se`, the number of labels to split.
        floor: The fewest labels for a stratum. With 10, `post_stratify` will merge none.
        allocation: "neyman" makes n(s) proportional to share × spread, which gives the least
            variance. "proportional" makes it proportional to the share, as random labeling does.
        keep_pilot: Count the pilot's labels as part of the plan, so that none is wasted.
        penalty: As in `js.fit`.
    """
    _check(se, budget, floor, allocation)
    pilot = fit(model, x, y, weighting, penalty=penalty)
    with arithmetic():
        if pilot.strata is None:
            rows, had = None, xp.reshape(pilot.n, 1)
        else:
            labels = label_key(read_examples(model, x, y)[1], len(pilot.weights))
            g = weighted_scores(model, pilot.params, x, y, pilot.weights)
            rows = _Rows(g, weighting.strata, labels)  # type: ignore[union-attr]
            had = pilot.strata.count
        variance = _variance(pilot, _gradient(pilot, target), rows, isinstance(penalty, str))
        least = xp.where(variance.share > 0, xp.maximum(floor, had * keep_pilot), 0)
        counts = allocate(variance, least, se, budget, neyman=allocation == "neyman")
        names = ("all",) if pilot.strata is None else pilot.strata.labels
        found = Plan(counts, xp.sqrt(variance.at(counts)), variance.spread, names)
        if not tracing():
            _refuse_impossible(found, variance, int(least.sum()), se)
        return returned(found)


class _Rows(NamedTuple):
    scores: Array
    strata: Array
    labels: Array


def _gradient(pilot: Fit, target: int | Callable[[PyTree], Any]) -> Array:
    p = len(pilot.coef)
    if isinstance(target, numbers.Integral) and -p <= int(target) < p:
        return np.eye(p)[int(target)]
    if not callable(target):
        raise InputError(
            f"`target` must be a function of the parameters, or an index below {p}, not {target!r}."
        )
    jacobian = pilot.estimate(target)._jacobian
    if len(jacobian) != 1:
        raise InputError(f"`target` must return one number, but returned {len(jacobian)}.")
    return jacobian[0]


def _variance(pilot: Fit, gradient: Array, rows: _Rows | None, firth: bool) -> PlannedVariance:
    u, n, N = gradient @ invert_any(pilot.J)[0], pilot.n, pilot._diagnostics.pool_size
    whole = u @ pilot.I @ u
    pool = 0.0 if N is None else xp.maximum(u @ (pilot.I - pilot.H) @ u, 0.0) / N
    floor = 2 * whole * pilot._diagnostics.fitted_weights
    used = (gradient != 0) & (gradient != 0)[:, None]
    labeled = gradient @ xp.where(used, pilot.cov, 0.0) @ gradient - pool - floor / n**2
    if rows is None or pilot.strata is None:
        return PlannedVariance(xp.ones(1), xp.sqrt(n * xp.maximum(labeled, 0.0))[None], pool, floor)

    q, n_s, strata = pilot.strata.share, pilot.strata.count, rows.strata
    w = pilot.weights / where_positive(sum_by(strata, pilot.weights, len(q)))[strata]

    def mean(values: Array) -> Array:
        return sum_by(strata, w * values, len(q))

    effect = rows.scores @ u
    squares = (effect - mean(effect)[strata]) ** 2
    # Both the strata's means and the parameters were fitted to these rows.
    within = mean(squares) / where_positive(1 - mean(w)) * n / xp.maximum(n - len(u) + 1, 1)
    # A stratum whose labels all agree has shown no spread, but isn't known to have none. It gets
    # that of half a label as far out as the furthest seen.
    any_label = set_at(xp.zeros(len(q), rows.labels.dtype), strata, rows.labels)
    agree = sum_by(strata, 1.0 * (rows.labels != any_label[strata]), len(q)) == 0
    unseen = xp.ptp(effect) ** 2 / 2 / (n_s + 1)
    within = xp.where(n_s < 2, whole, xp.where(agree, xp.maximum(within, unseen), within))
    # Under separation the scores are near 0, and the variance is that of Firth's implied labels.
    part = q**2 / where_positive(n_s, xp.inf)
    within = within + xp.where(firth, xp.fmax(labeled - part @ within, 0.0) / part.sum(), 0.0)
    return PlannedVariance(q, xp.sqrt(within), pool, floor)


def _check(se: Any, budget: Any, floor: Any, allocation: str) -> None:
    exactly_one(se=se, budget=budget)
    if se is not None and not is_traced(se) and not (np.ndim(se) == 0 and 0 < se < np.inf):
        raise InputError(f"`se` must be a positive number, not {se!r}.")
    for name, value in (("budget", budget), ("floor", floor)):
        if value is not None and not is_traced(value):
            whole_number(value, name)
    if allocation not in ("neyman", "proportional"):
        raise InputError(f'`allocation` must be "neyman" or "proportional", not {allocation!r}.')


def _refuse_impossible(
    found: Plan, variance: PlannedVariance, least: int, se: float | None
) -> None:
    if not variance.share @ variance.spread > 0:
        raise InputError(
            "The pilot shows no spread for `target`: it doesn't depend on the parameters, or "
            "depends on one that has no interval. Label a larger pilot."
        )
    if found.total == 0 and se is None:
        raise InputError(
            f"`budget` is too small: the `floor` and any pilot labels kept come to {least}. "
            "Raise the budget, lower the floor, or use fewer strata."
        )
    if found.total == 0:
        raise InputError(
            f"No number of labels gives a standard error of {se:g}: the pool alone leaves "
            f"{float(variance.pool) ** 0.5:.3g}. Use a larger pool, or ask for less."
        )

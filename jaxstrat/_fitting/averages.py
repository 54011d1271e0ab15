"""The target's mean of any numbers that the labeled rows have, under a weighting and a design.

The rows are weighed once. Each mean then costs only a sandwich, whose J is 1.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from jaxstrat._base.errors import InputError, UnfittableInputError, warn
from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, PyTree
from jaxstrat._fitting.arguments import Caller, prepare
from jaxstrat._fitting.entry import finished
from jaxstrat._fitting.records import Arrays, Options
from jaxstrat._fitting.steps import make_problem, weigh_for
from jaxstrat._input.design import Design
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import xp
from jaxstrat._results.fit import Fit
from jaxstrat._results.notes import caveats
from jaxstrat._results.record import Diagnostics
from jaxstrat.inference._covariance.assessment import Assessment, assess
from jaxstrat.inference._covariance.projected import projected_sandwich
from jaxstrat.inference._covariance.protocol import Covariance
from jaxstrat.models._model import Domain, Model, Structure, built_in, class_labels
from jaxstrat.weighting._control import GuessedLabels
from jaxstrat.weighting._guess import Guess, mean_guess
from jaxstrat.weighting._protocol import Weighting


def stand_in(classes: int | None, like: Model | None = None) -> Model:
    """A model that only tells a weighting what the labels are, and reads x `like` another."""
    structure = Structure(classes=classes, linear=like is not None and like._structure.linear)
    x, y = (
        Domain() if like is None else like._x,
        Domain() if classes is None else class_labels(classes),
    )
    return built_in(_nothing, lambda x, y: np.zeros(1), structure, x, y)


def _nothing(theta: Array, x: PyTree, y: PyTree) -> Array:
    return theta.sum()


@dataclass(frozen=True)
class Target:
    """A weighting has a `guess` by regression, or `guessed` labels, or neither."""

    weights: Array
    count: Array
    design: Design
    pool_size: Array | None
    guess: Guess | None
    guessed: GuessedLabels | None
    covariance: Covariance

    @property
    def mass(self) -> Array:
        return self.weights * self.count

    def assess(
        self,
        values: Array,
        guesses: tuple[Array, Array] | None,
        shares: Array = 1.0,
        moves: tuple[Array, Array] | None = None,
    ) -> Assessment:
        """For the means of `values`, of shape (k, n).

        `guesses` at them are for the labeled rows and the pool. `shares` are in proportion to the
        rows' expected parts in each variance, and `moves` are the least and most by which another
        label would change each value.
        """
        guess = self.guess or mean_guess(self.mass)
        if self.guessed is not None and guesses is not None:
            guess = self.guessed.guess(-guesses[0], guesses[0] - values, -guesses[1], self.count)
        if moves is not None:
            guess = replace(guess, moves=lambda _: moves)
        given = guess, self.weights, self.count, self.pool_size
        sandwich = projected_sandwich(-values, shares + 0 * values, *given)
        sandwich = replace(sandwich, keeps_influence=self.design.survey is not None)
        assessed = assess(sandwich, self.covariance, self.design)
        found = assessed.uncertainty
        if found.guard is not None and guess.bias is not None:
            found = found._replace(guard=found.guard._replace(bias=guess.bias))
        return assessed._replace(uncertainty=found)

    def within(self, rows: np.ndarray, pool_rows: np.ndarray | None) -> Self | None:
        """A part of the target by itself, unless the other rows bear on its covariance."""
        design, guessed = self.design, self.guessed
        if self.guess or design.survey or design.crossed or (guessed and guessed.shift.ratio):
            return None
        total, N, pool_count = self.mass[rows].sum(), None, None
        weights = self.weights[rows] / total
        if guessed is not None:
            shift, counts = replace(guessed.shift, weights=weights), guessed.pool_mass[pool_rows]
            if shift.found is not None:
                shift = replace(
                    shift, found=shift.found._replace(doubt=shift.found.doubt[rows] / total)
                )
            guessed, N = guessed._replace(shift=shift), np.float64(np.count_nonzero(counts))
            pool_count = counts * N / counts.sum()
        design = replace(
            design,
            groups=None if design.groups is None else design.groups[rows],
            pool_groups=None if design.pool_groups is None else design.pool_groups[pool_rows],
            own_shares=None
            if design.own_shares is None or guessed is None
            else design.own_shares[rows] / counts.sum(),
            pool_count=pool_count,
        )
        return replace(
            self,
            weights=weights,
            count=self.count[rows],
            design=design,
            pool_size=N,
            guessed=guessed,
        )


def weighed_target(
    caller: Caller, model: Model, x: Any, y: Any, weighting: Weighting | None, **options: Any
) -> tuple[Target, Arrays, list[str]]:
    """Also the arrays that were read, and the weighting's notes. `model` is a `stand_in`."""
    if weighting is not None and weighting.needs_pilot and not weighting._guesses_labels:
        raise InputError(
            f"A {weighting.name} weighting needs a model's fit, so it can't be used here."
        )
    prepared = prepare(model, x, y, weighting, Options(**options, averages=True), caller)
    arrays, covariance = prepared.arrays, prepared.settings.covariance
    assert covariance is not None
    if tracing():  # as in a fit's program, where a tracer may index any of them
        arrays = jax.tree.map(jax.numpy.asarray, arrays)
    weighed = weigh_for(make_problem(arrays, prepared.settings), arrays)
    w, N = weighed.weights, arrays.weighting and arrays.weighting.pool_size
    w = xp.where(arrays.bad_input | xp.any(weighed.missed), np.nan, w)
    target = Target(w, arrays.count, arrays.design, N, weighed.guess, weighed.guessed, covariance)
    if tracing() or not options.get("throw", True):
        return target, arrays, []
    if weighting is not None and np.any(weighed.missed):
        raise UnfittableInputError(weighting.explain(weighed.missed, ()), Status.UNREACHABLE)

    report = weighed.guessed.shift.report(arrays.count) if weighed.guessed else weighed.report
    blank = np.zeros(1), np.zeros(1), w, np.nan, arrays.count.sum(), Status.OK, weighed.flags, 0
    fit = finished(Fit(*blank, report, Diagnostics(False, N)), prepared, caller)
    told = list(caveats(fit))
    for message in told:
        warn(message)
    return target, arrays, [*(fit.report.remarks() if fit.report else ()), *told]

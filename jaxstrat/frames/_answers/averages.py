"""Average predictions and average marginal effects, over the target or within its subgroups."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from jaxstrat._base.errors import InputError, warn
from jaxstrat._jax.traces import Traced
from jaxstrat._numerics.arrays import unflattener
from jaxstrat._numerics.backend import arithmetic
from jaxstrat._results.fit import Fit
from jaxstrat.frames._answers.estimates import (
    Answers,
    as_frame,
    crossed_keys,
    gain,
    on_unbounded_scale,
    variance_from_labels_alone,
)
from jaxstrat.frames._answers.scenarios import Scenario, find_variable, read_at
from jaxstrat.frames._answers.target import Target, row_effects, with_noise
from jaxstrat.frames._formula.coding import Coding, Values
from jaxstrat.frames._formula.models import Family, Predictor
from jaxstrat.frames._sampling.subgroups import Selection, Subgroups
from jaxstrat.frames._sampling.target_sample import indicators
from jaxstrat.frames._table.messages import quote
from jaxstrat.frames._table.text import label
from jaxstrat.inference._intervals.function import traced
from jaxstrat.models._kernel.running import on_all

# Rows are taken in blocks of one size, so that one program serves any number of them. A block's
# derivatives have at most this many numbers for each class.
_MOST_ROWS, _MOST_NUMBERS = 2048, 2**16


class _Quantity(NamedTuple):
    """What each row has: a prediction or its slope in a scenario, less that in a `baseline`."""

    term: str
    setting: int  # the row of the grid of `at`
    scenario: Scenario
    baseline: Scenario | None = None


@dataclass(frozen=True)
class Averages:
    """Of what `predictor` gives, over `target`. `by` and `at` are those of the public methods."""

    fit: Fit
    coding: Coding
    family: Family
    target: Target
    predictor: Predictor
    by: list[str]
    at: Any

    def predictions(self, level: float, simultaneous: bool) -> pd.DataFrame:
        grid, settings = read_at(self.coding, self.at)
        wanted = [_Quantity("prediction", i, Scenario(fixed)) for i, fixed in enumerate(settings)]
        answers = self._estimate(wanted, grid)
        frame = on_unbounded_scale(answers, self.predictor.range, level, simultaneous)
        frame.attrs["notes"] = [self.target.remark]
        return frame

    def effects(self, names: list[str], level: float, simultaneous: bool) -> pd.DataFrame:
        """For the variables with those `names`, or for all that have an effect to give."""
        grid, settings = read_at(self.coding, self.at)
        wanted, notes = [], [self.target.remark]
        for name in [find_variable(self.coding, name) for name in names] or self.coding.in_terms:
            if problem := self._no_effect(name, settings[0]):
                if names:
                    raise InputError(problem)
                notes.append(f"Left out: {problem}")
                warn(notes[-1])
                continue
            wanted += self._effects_of(name, settings)
        if not wanted:
            none = "The formula has no variable with a marginal effect to give."
            raise InputError(" ".join([none, *notes[1:]]))
        frame = as_frame(self._estimate(wanted, grid), level, simultaneous)
        frame.attrs["notes"] = notes
        return frame

    def _no_effect(self, name: str, fixed: Values) -> str | None:
        if name in self.coding.choices:
            return None
        slopes = (Scenario(fixed, use) for use in self.coding.uses[name])
        steps = [s.stepped_term(self.coding, self.target.rows) for s in slopes]
        if len(steps) > 1:
            return f"The formula spells {quote(name)} in two ways. Spell it alike in every term."
        return steps[0] and (
            f"The term {quote(steps[0])} moves by jumps, which no slope in {quote(name)} shows. "
            "Compare `average_predictions` at some values, or make the term a column."
        )

    def _effects_of(self, name: str, settings: list[Values]) -> list[_Quantity]:
        """A number has a slope. Each level is compared with the first."""
        if name not in self.coding.choices:
            (use,) = self.coding.uses[name]
            return [_Quantity(name, i, Scenario(fixed, use)) for i, fixed in enumerate(settings)]
        first, *others = self.coding.choices[name]
        return [
            _Quantity(
                f"{name}[{_level(other)} - {_level(first)}]",
                i,
                Scenario(fixed | other),
                Scenario(fixed | first),
            )
            for other in others
            for i, fixed in enumerate(settings)
        ]

    def _estimate(self, wanted: list[_Quantity], grid: pd.DataFrame) -> Answers:
        fit, target = self.fit, self.target
        subgroups = Subgroups.among(target.rows, self.by)
        terms, settings = [q.term for q in wanted], grid.iloc[[q.setting for q in wanted]]
        keys = crossed_keys(terms, settings, subgroups.keys, self.predictor.classes)
        members = indicators(subgroups.codes(target.rows), len(subgroups.keys))
        shares = target.weights @ members
        if not shares.all():
            title = subgroups.titles()[shares.argmin()]
            raise InputError(f"Every row of the subgroup {quote(title)} has a weight of 0.")
        averaging = sparse.csr_array(members * target.weights[:, None] / shares)

        found = [self._of_rows(quantity, target.rows, averaging) for quantity in wanted]
        means = [averaging.T @ values for values, _ in found]
        jacobian = np.concatenate([slopes for _, slopes in found]).reshape(len(keys), -1)
        estimate = fit._from_tangent(np.ravel(means), jacobian)
        alone = variance_from_labels_alone(fit, jacobian)
        if target.sampling is None:
            return Answers(keys, estimate, gain(alone, estimate))

        z = _deviations([values for values, _ in found], means, members, shares)
        if target.rows.table is target.labeled.table:
            labeled_z = z[np.flatnonzero(target.labeled.mask[target.rows.mask])]
        else:
            members = indicators(subgroups.codes(target.labeled), len(shares))
            labeled = [self._of_rows(quantity, target.labeled, members)[0] for quantity in wanted]
            labeled_z = _deviations(labeled, means, members, shares)
        t = row_effects(fit, target, self.coding, self.family) @ jacobian.T
        noise = target.noise(fit, z, labeled_z, t)
        estimate = with_noise(estimate, noise.own, noise.shared)
        return Answers(keys, estimate, gain(alone + noise.alone, estimate))

    def _traced(self, row: np.ndarray) -> Traced:
        def predict(theta: jax.Array, x: jax.Array) -> jax.Array:
            params = unflattener(self.fit.params)(theta)
            return jnp.asarray(self.predictor.function(params, x), float).ravel()

        with arithmetic():
            return traced(predict, self.fit.coef, row)

    def _of_rows(
        self, quantity: _Quantity, rows: Selection, averaging: sparse.csr_array
    ) -> tuple[np.ndarray, np.ndarray]:
        """Its values (rows, classes), and their derivatives in θ summed by the columns given."""
        x, slope = quantity.scenario.columns(self.coding, rows)
        both = x, 0 * x if slope is None else slope
        size = min(_MOST_ROWS, -(-_MOST_NUMBERS // len(self.fit.coef)))
        predict, values, sums = self._traced(x[0]), [], np.zeros(())
        for start in range(0, len(x), size):
            taken = np.arange(start, start + size).clip(max=len(x) - 1)
            given = self.fit.coef, *(a[taken] for a in both), slope is not None
            with arithmetic():
                value, jacobian = on_all(_of_block, predict, *given)
            if value.shape[1] != max(len(self.predictor.classes), 1):
                raise InputError("`function` must give one number for each row.")
            if not (finite := np.isfinite(value + jacobian.sum(-1)).all(1)).all():
                row = rows.table.row(np.flatnonzero(rows.mask)[taken[finite.argmin()]])
                raise InputError(f"The prediction or its derivative is not finite in {row}.")
            real = len(x) - start
            values.append(value[:real])
            sums = sums + averaging[start : start + size].T @ jacobian.reshape(size, -1)[:real]
        if quantity.baseline is None:
            return np.concatenate(values), sums
        baseline = quantity._replace(scenario=quantity.baseline, baseline=None)
        less, less_sums = self._of_rows(baseline, rows, averaging)
        return np.concatenate(values) - less, sums - less_sums


def _of_block(
    predict: Traced, theta: jax.Array, x: jax.Array, slope: jax.Array, of_slope: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The kernel: each row's prediction or its slope, and the derivative of that in θ."""

    def of_row(theta: jax.Array, x: jax.Array, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, change = jax.jvp(partial(predict, theta), (x,), (slope,))
        return (jnp.where(of_slope, change, value),) * 2

    derivative = jax.vmap(jax.jacrev(of_row, has_aux=True), (None, 0, 0))
    return derivative(theta, x, slope)[::-1]


def _deviations(
    values: list[np.ndarray], means: list[np.ndarray], members: sparse.csr_array, shares: np.ndarray
) -> sparse.csr_array:
    """z, with a column for each average: within its subgroup (m − mean) / share, and else 0."""
    rows, group = members.nonzero()
    parts = []
    for own, mean in zip(values, means, strict=True):
        classes = mean.shape[1]
        z = (own[rows] - mean[group]) / shares[group, None]
        place = rows.repeat(classes), (classes * group[:, None] + np.arange(classes)).ravel()
        parts.append(sparse.csr_array((z.ravel(), place), shape=(len(own), mean.size)))
    return sparse.csr_array(sparse.hstack(parts))


def _level(values: Values) -> str:
    return label(next(iter(values.values())).iloc[0])

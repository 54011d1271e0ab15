"""The widths that a fit's intervals are expected to have once the chances of a label are raised."""

from dataclasses import dataclass

import numpy as np

from jaxstrat._results.fit import Fit
from jaxstrat.frames._answers.estimates import inverse_J
from jaxstrat.inference._intervals.student import two_sided_quantile
from jaxstrat.planning._chances import Units


@dataclass(frozen=True)
class Forecast:
    """A labeled unit with the effect d stands for a variance of d² · before · (1 / chance − 1).

    The `rest` would be left if every row had a label. Each array has the coefficients last.
    """

    units: Units
    squares: np.ndarray
    floor: np.ndarray  # that of the covariance, which stands for errors that the pilot didn't show
    rest: np.ndarray
    now: np.ndarray  # the pilot's widths
    quantile: float

    @classmethod
    def of(
        cls, fit: Fit, asked: np.ndarray, units: Units, effects: np.ndarray, level: float
    ) -> "Forecast":
        rows, before = inverse_J(fit)[asked], units.before[units.labeled]
        floored = fit._diagnostics.fitted_weights and fit._guard is not None
        floor = 2 * floored * (rows @ fit.I * rows).sum(1) / fit.n**2
        rest = np.maximum(fit.se[asked] ** 2 - floor - (1 - before) @ effects**2, 0.0)
        now = np.diff(fit.conf_int(level))[asked, 0]
        return cls(units, effects**2, floor, rest, now, float(two_sided_quantile(level, None)))

    def widths(self, chance: np.ndarray) -> np.ndarray:
        """What the pilot's intervals allow for thin support fades as the labels grow."""
        labels = self.units.size[self.units.labeled].sum()
        share = labels / (labels + self.units.cost(chance))
        widened = self.now / self._plain(self.units.before, 1.0) - 1
        return self._plain(chance, share) * (1 + share * widened)

    def _plain(self, chance: np.ndarray, share: float) -> np.ndarray:
        before, after = self.units.before[self.units.labeled], chance[self.units.labeled]
        variance = self.rest + share * self.floor + (before / after - before) @ self.squares
        return 2 * self.quantile * np.sqrt(variance)

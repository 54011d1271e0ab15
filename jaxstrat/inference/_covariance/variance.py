"""A table of effects on the estimate, and its variance under a survey's design.

Stratum h has m units with effects u, which are a fraction f of its population:

    variance = Σₕ (1 − f) m/(m − 1) Σ (u − ū)(u − ū)ᵀ
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from jaxstrat._base.types import Array
from jaxstrat._input.design import Design
from jaxstrat._input.survey import Survey
from jaxstrat._numerics.backend import set_at, xp
from jaxstrat._numerics.sums import gram, sum_by


@dataclass(frozen=True)
class EffectTable:
    """Each row of `d` counts as a unit of its `stratum` so many `times`, which may be negative."""

    d: Array
    stratum: Array
    times: Array

    @classmethod
    def of_groups(cls, d: Array, design: Design) -> Self:
        """`d` has a row for each group, which lies in the stratum of its own rows."""
        survey, size = design.survey, d.shape[0]
        assert survey is not None
        stratum = set_at(xp.zeros(size, int), design.groups, survey.strata)
        if design.pool_groups is not None:
            stratum = set_at(stratum, design.pool_groups, survey.pool_strata)
        return cls(d, stratum, xp.ones(size))

    def squares(self, factor: Array) -> Array:
        """Σ ddᵀ, with a `factor` for each stratum."""
        return gram(self.d.T, factor[self.stratum] * self.times)

    def totals(self, strata: int) -> Array:
        return sum_by(self.stratum, self.d * self.times[:, None], strata)


def variance(parts: Sequence[EffectTable], survey: Survey, fixed: Array = 1.0) -> Array:
    """Of a table that comes in `parts`. ū is taken out as far as the strata's sizes are `fixed`."""
    totals = xp.stack([part.totals(len(survey.units)) for part in parts]).sum(0)
    squares = sum(part.squares(survey.factor) for part in parts)
    return squares - gram(totals.T, fixed * survey.centring)

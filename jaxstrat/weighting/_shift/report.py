"""What shift was undone, and where the labels ran out."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import jax
import numpy as np

from jaxstrat._base.status import Flag
from jaxstrat._base.types import Array
from jaxstrat.weighting._protocol import Report

# A column is named in the summary if it is this many standard errors off.
_NAMED = 3.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ShiftReport(Report):
    """The `report` of a fit with `js.prediction_powered`, and a part of that of `js.learned`.

    Attributes:
        shifted: Whether a shift was undone.
        ratio: Each labeled row's base weight times its estimated density ratio. They sum to 1.
        effective_labels: 1 / Σ ratio².
        difference: For each of the `columns`, its labeled mean less the pool's, in the pool's
            standard deviations. It is 0 where the column differs in its shape and not its mean.
        evidence: For each, the greatest difference of any kind, in standard errors.
        uncovered: After a shift, the largest share of the target that has hardly any label.
    """

    shifted: Array
    ratio: Array
    effective_labels: Array
    difference: Array
    evidence: Array
    uncovered: Array
    # That part has so many labels, and is where this column lies between these two values.
    part_labels: Array
    part_column: Array
    part_low: Array
    part_high: Array
    columns: tuple[str, ...] = field(default=(), kw_only=True, metadata={"static": True})

    def remarks(self) -> Iterator[str]:
        if not self.shifted:
            return
        worst = [j for j in np.argsort(-self.evidence, stable=True) if self.evidence[j] > _NAMED]
        found = ", ".join(map(self._difference, worst[:3])) + ", …" * (len(worst) > 3)
        yield (
            f"The labeled rows differ from the pool in {found or 'no single column'}. Under the "
            f"weights that undo this shift, they count as {self.effective_labels:,.0f} labels."
        )
        yield (
            "That assumes that the label relates to the features in the pool as it does among the "
            "labeled rows, so that nothing else decided which rows were labeled."
        )

    def caveats(self, flags: int) -> Iterator[str]:
        if flags & Flag.NO_OVERLAP:
            labels = f"only {self.part_labels:g}" if self.part_labels else "none"
            yield (
                f"{self.uncovered:.0%} of the target has {labels} of the labels: {self._part()}. "
                "No weights can stand in for those rows. The intervals were widened, but may still "
                "miss. Label some of them, or take them out of the pool."
            )

    def _difference(self, j: int) -> str:
        name, difference = self.columns[j], self.difference[j]
        return f"{name} ({difference:+.2f} sd)" if difference else f"the spread of {name}"

    def _part(self) -> str:
        if self.part_column < 0:
            return "the rows that are least like the labeled ones, in several columns at once"
        name = self.columns[int(self.part_column)]
        if " = " in name or " has " in name:  # a formula's mark of a level or a word
            return f"the rows {'where' if self.part_low == 0 else 'other than those where'} {name}"
        ends = ("above", self.part_low), ("below", self.part_high)
        where = " and ".join(f"{side} {end:.4g}" for side, end in ends if np.isfinite(end))
        return f"the rows where {name} is {where}"

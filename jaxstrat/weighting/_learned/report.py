"""How well the labels were predicted, and what that gained."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np

from jaxstrat._base.types import Array
from jaxstrat.weighting._shift.report import ShiftReport


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LearnedReport(ShiftReport):
    """The `report` of a fit with `js.learned`. It also has the attributes of a `ShiftReport`.

    Attributes:
        explained: The share of the labels' variance that was predicted out of sample, an R². For
            classes it is that of their indicators, and for several parts the mean over them.
        trust: The factor γ on the learner's guess at the scores, from 0 to 1.
        removed: The share of the scores' variance, measured by J⁻¹, that the guess removed. With
            an endless pool, the excess risk would fall by as much. It is NaN in a fit with no J.
        used: False if no positive weights could make the correction, so that none was made.
    """

    explained: Array
    trust: Array
    removed: Array
    used: Array

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        yield f"The features predict {self.explained:z.0%} of the labels' variance, out of sample."
        if np.isnan(self.removed):
            yield f"Cross-validation gave those predictions a weight of {self.trust:g} in the fit."
        elif self.used:
            removed = f"{self.removed:z.0%}"
            yield f"That removed {removed} of the noise which the labels bring to the fit."
        else:
            yield (
                "No positive weights could make the correction that this asks for, so the labels "
                "were used alone. There may be too few of them for this model."
            )

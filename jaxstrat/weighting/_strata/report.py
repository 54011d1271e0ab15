"""What post-stratification tells of each stratum, in numbers and in words."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax

from jaxstrat._base.errors import listed
from jaxstrat._base.status import Flag
from jaxstrat._base.types import Array
from jaxstrat.weighting._fields import static
from jaxstrat.weighting._protocol import Report


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class StrataReport(Report):
    """Per stratum: its `share` of the target and its `count` of labels, whether it was `merged`
    with others, and whether that count is `suspect` for a merged or empty stratum of its share.
    """

    share: Array
    count: Array
    merged: Array
    suspect: Array
    names: tuple[str, ...] | None = static()

    @property
    def labels(self) -> tuple[str, ...]:
        """The strata's names."""
        return self.names or tuple(map(str, range(self.share.shape[-1])))

    def heading(self) -> Iterator[str]:
        yield f"{len(self.share):,} strata"

    def remarks(self) -> Iterator[str]:
        if (merged := self.merged).any():
            yield (
                f"{merged.sum()} of {len(merged)} strata were merged into one, for want of labels "
                f"({self.count @ merged:g} labels, {self.share @ merged:.1%} of the target): "
                f"{listed(self.labels, merged, 6)}."
            )

    def caveats(self, flags: int) -> Iterator[str]:
        share, count, merged, suspect = self.share, self.count, self.merged, self.suspect
        if flags & Flag.UNEVEN_MERGE:
            described = [
                f"{name} ({labels:g} labels, {part:.1%} of the target)"
                for name, labels, part in zip(self.labels, count, share, strict=True)
            ]
            empty = (count[suspect] == 0).all()
            fault = "have no labels" if empty else "were merged but labeled at different rates"
            yield (
                f"Some strata {fault}: {listed(described, suspect, 5)}. They hold "
                f"{share @ suspect:.1%} of the target, and bias may remain. Label more rows there, "
                "or pass `base_weights`."
            )
        if flags & Flag.LOST_LABELS:
            lost = (count > 0) & (share == 0) & (~merged | (share @ merged == 0))
            yield (
                f"{count @ lost:g} labels lost their weight, because their strata have a share of "
                f"0 in the target: {listed(self.labels, lost)}. Check `marginal` or `pool`."
            )

"""Whether there are enough labels and groups, and the covariance can follow the design."""

from jaxstrat._base.status import Flag
from jaxstrat._base.types import Array
from jaxstrat._input.design import Design
from jaxstrat.inference._diagnostics.caveat import Caveat

_ENOUGH_GROUPS = 10

FEW_LABELS = Caveat(
    Flag.FEW_LABELS,
    "There are only {n:g} labels for {p} parameters, so the intervals are unreliable.",
)
FEW_GROUPS = Caveat(
    Flag.FEW_GROUPS,
    "There are only {groups}, for {p} parameters. With so few groups the intervals are unreliable.",
)
# Only a fit that an earlier release stored has one of the next two.
CROSSED_GROUPS = Caveat(
    Flag.CROSSED_GROUPS,
    "`groups` has several columns, and only rows that agree on all of them were taken as "
    "one group. That is not two-way clustering: if rows that share just one column are "
    "alike too, the intervals are too narrow. Pass one column, as a rule the coarsest, or "
    "one that names the combinations if those are the groups.",
)
UNGROUPED_POOL = Caveat(
    Flag.UNGROUPED_POOL,
    "The labeled rows have `groups`, but the pool's rows were taken as independent, which "
    "may make the intervals too narrow. Pass `pool_groups`.",
)
LONE_UNIT = Caveat(
    Flag.LONE_UNIT,
    "Some design stratum has only one {unit}, which shows no variance. It was measured from the "
    "mean of all the strata, so the intervals may be too wide. Merge it with a stratum that is "
    "like it.",
)
SMALL_POOL = Caveat(
    Flag.SMALL_POOL,
    "The pool ({N:g} rows) is smaller than the labeled set ({n:g}), so it adds noise. Include the "
    "labeled rows in the pool.",
)


def sample_flags(count: Array, p: Array, design: Design, dof: Array | None) -> Array:
    flags = FEW_LABELS.when(count.sum() < 2 * p)
    if dof is not None:
        flags = flags | FEW_GROUPS.when((dof + 1 < _ENOUGH_GROUPS) | (dof < p))
    if (survey := design.survey) is not None:
        flags = flags | LONE_UNIT.when(((survey.units == 1) & (survey.population > 1)).any())
    return flags


def small_pool(count: Array, N: Array | None) -> Array:
    return SMALL_POOL.when(N is not None and count.sum() - 0.5 > N)

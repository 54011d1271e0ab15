"""How the rows were drawn, and how they were labeled: groups, a survey's strata, and the pool."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.checks import Check
from jaxstrat._input.groups import Grouping, cells, read_groups
from jaxstrat._input.padding import Padding
from jaxstrat._input.survey import Survey, read_survey


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """The labeled rows' groups lie below `num_groups`, and the pool's below `num_pool_groups`."""

    groups: Array | None
    pool_groups: Array | None
    # With two columns of groups, the designs by the second and by the cells that the two make.
    crossed: tuple["Design", ...]
    survey: Survey | None
    own_shares: Array | None  # each labeled row's share q of the pool, if it is known
    pool_count: Array | None  # how much each row counts in the pool, if that was kept
    num_groups: int = field(metadata={"static": True})
    num_pool_groups: int = field(metadata={"static": True})
    weighted_pool: bool = field(default=False, metadata={"static": True})
    copied: Array | None = None  # whether a guess repeats the label in every labeled row

    @property
    def needs_whole_pool(self) -> bool:
        """Whether the covariance needs the pool's own rows, and not just their summary."""
        in_survey = self.survey is not None and self.survey.pool_strata is not None
        return in_survey or self.pool_groups is not None

    def padded(self, padding: Padding, of_pool: Padding, pool_count: Array | None) -> "Design":
        """If the weighting has no pool, it is enough that the survey's units have been counted."""
        if (survey := self.survey) is not None:
            in_pool = jax.tree.map(of_pool if of_pool.n else lambda a: a[:0], survey.pool_strata)
            strata, group_rows = padding((survey.strata, survey.group_rows))
            survey = survey._replace(strata=strata, pool_strata=in_pool, group_rows=group_rows)
        return replace(
            self,
            groups=padding(self.groups),
            pool_groups=of_pool(self.pool_groups) if of_pool.n else None,
            crossed=tuple(way.padded(padding, of_pool, pool_count) for way in self.crossed),
            survey=survey,
            own_shares=padding(self.own_shares),
            pool_count=pool_count,
        )


class DesignArguments(NamedTuple):
    """As `fit` takes them. Only a caller that has a table knows the `own_shares`."""

    groups: Any = None
    pool_groups: Any = None
    design_strata: Any = None
    pool_design_strata: Any = None
    population_size: Any = None
    own_shares: Array | None = None

    @property
    def is_survey(self) -> bool:
        parts = self.design_strata, self.pool_design_strata, self.population_size
        return any(part is not None for part in parts)

    def read(
        self, count: Array, pool_count: Array | None, *, as_survey: bool
    ) -> tuple[Design, tuple[Check, ...]]:
        """`pool_count` marks the rows of the weighting's pool that count, if it has one."""
        if self.pool_groups is None and self.groups is not None and pool_count is not None:
            raise InputError(
                "The labeled rows have `groups`, so the pool's rows may be alike in groups too, "
                "which adds to its noise. Give the same variable for them as `pool_groups`, or "
                "pool_groups=False if they are independent."
            )
        pool_groups = None if self.pool_groups is False else self.pool_groups
        if pool_groups is not None and pool_count is None and not as_survey:
            raise InputError("`pool_groups` was given, but the weighting has no pool.")
        N, survey = None if pool_count is None else len(pool_count), None
        groups, *others = read_groups(self.groups, pool_groups, len(count), N)
        if as_survey:
            strata = self.design_strata, self.pool_design_strata
            survey, groups = read_survey(*strata, self.population_size, groups, count, pool_count)

        def by(way: Grouping) -> Design:
            return Design(
                groups=way.labeled,
                pool_groups=way.pool,
                crossed=(),
                survey=None,
                own_shares=self.own_shares,
                pool_count=pool_count,
                num_groups=way.size,
                num_pool_groups=way.pool_size,
            )

        if not others:
            return replace(by(groups), survey=survey), groups.checks
        (second,) = others
        design = replace(by(groups), survey=survey, crossed=(by(second), by(cells(groups, second))))
        return design, groups.checks + second.checks

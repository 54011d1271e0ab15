"""Read a survey's design: its strata, the groups nested in them, and the population's size."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.checks import Check, nonfinite, same_length
from jaxstrat._input.containers import as_floats, one_per_row
from jaxstrat._input.groups import Grouping, cells, count_by, number_groups
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.arrays import namespace


class Survey(NamedTuple):
    """The *sample* is the pool if the labeled rows were picked from it, and otherwise those rows.

    Its units are its groups, or else its rows.
    """

    strata: Array  # of each labeled row
    pool_strata: Array | None  # None unless the sample is the pool
    group_rows: Array | None  # the sample's rows in each labeled row's group, if that is known
    # The rest is by stratum.
    rows: Array  # in the sample
    units: Array
    labeled_units: Array
    population: Array  # of units; infinite if it wasn't given

    @property
    def fraction(self) -> Array:
        """The share of the population that is in the sample."""
        return self.units / self.population

    @property
    def factor(self) -> Array:
        """Of a stratum's sum of squares."""
        return (1 - self.fraction) * self.units / namespace(self).maximum(self.units - 1, 1)

    @property
    def centring(self) -> Array:
        """Of a stratum's squared total. A lone unit is measured from the mean of all units."""
        return self.factor * (self.units > 1) / namespace(self).maximum(self.units, 1)

    @property
    def dof(self) -> Array:
        """The labeled units, less what the strata's means use up."""
        xp = namespace(self)
        return xp.round(self.labeled_units @ xp.where(self.units > 1, 1 - 1 / self.units, 1.0))

    @property
    def weights(self) -> Array:
        return self.population / namespace(self).maximum(self.units, 1)


def read_survey(
    labeled: Any, pool: Any, sizes: Any, groups: Grouping, count: Array, pool_count: Array | None
) -> tuple[Survey, Grouping]:
    """From the strata of the `labeled` rows and of the `pool`, and the population's `sizes`.

    The groups come back as they lie within the strata, with all the checks on both.
    """
    strata = _read_strata(labeled, pool, groups, len(count), pool_count)
    if groups.labeled is not None and labeled is not None:
        # Surveys number their groups anew in each stratum.
        groups = cells(groups, strata)
    size, labeled_units, group_rows = max(strata.size, strata.pool_size), None, None
    codes, unit, counted = strata.labeled, groups.labeled, count
    if strata.pool is not None:
        labeled_units = _count_units(codes, size, unit, groups.size, counted)
        codes, unit = strata.pool, groups.pool
        counted = np.ones(len(codes)) if pool_count is None else pool_count
        if unit is not None:
            group_rows = count_by(unit, counted, groups.pool_size)
            group_rows = namespace(group_rows, groups.labeled).take(group_rows, groups.labeled)
    rows = count_by(codes, counted, size)
    units = _count_units(codes, size, unit, max(groups.size, groups.pool_size), counted)
    checks = [*groups.checks, *strata.checks, _unsampled(units[strata.labeled])]
    population = np.full(size, np.inf)
    if sizes is not None:
        sizes = _read_sizes(sizes, len(codes), labeled is not None, strata.pool is not None)
        xp = namespace(sizes, counted, codes, units)
        total = count_by(codes, xp.where(counted > 0, sizes, 0.0) * counted, size)
        population = xp.where(rows > 0, total / xp.where(rows > 0, rows, 1.0), 1.0)
        what = "rows" if unit is None else "groups"
        checks += _size_checks(sizes, population[codes], units[codes], counted > 0, what)
        if unit is not None:
            checks += _group_checks(population, units, rows, strata.pool is not None)
        population = xp.maximum(population, units)
    labeled_units = units if labeled_units is None else labeled_units
    survey = Survey(strata.labeled, strata.pool, group_rows, rows, units, labeled_units, population)
    return survey, groups._replace(checks=tuple(checks))


def _read_strata(
    labeled: Any, pool: Any, groups: Grouping, n: int, pool_count: Array | None
) -> Grouping:
    N = None if pool_count is None else len(pool_count)
    if labeled is None:
        if pool is not None:
            raise InputError(
                "`pool_design_strata` needs `design_strata` too: the same variable, for the "
                "labeled rows."
            )
        N = N if groups.labeled is None else None if groups.pool is None else len(groups.pool)
        return Grouping(np.zeros(n, np.int64), 1, None if N is None else np.zeros(N, np.int64), 1)
    strata = number_groups(labeled, pool, "design_strata")
    same_length(n, "y", len(strata.labeled), "design_strata")
    if groups.labeled is not None and (pool is None) != (groups.pool is None):
        raise InputError(
            "Groups lie within design strata, so give both `pool_groups` and "
            "`pool_design_strata`, or neither."
        )
    if pool is not None:
        same_length(len(strata.pool), "pool_design_strata", N, "pool")
        if groups.pool is not None:
            same_length(len(strata.pool), "pool_design_strata", len(groups.pool), "pool_groups")
    return strata


def _count_units(strata: Array, size: int, group: Array, groups: int, count: Array) -> Array:
    if group is None:
        return count_by(strata, count, size)
    xp, in_group = namespace(strata, group, count), count_by(group, count, groups)[group]
    return xp.round(count_by(strata, count / xp.where(in_group > 0, in_group, 1.0), size))


def _unsampled(units: Array) -> Check:
    return Check(
        units == 0,
        lambda _, row: (
            f"No row of `pool_design_strata` has the design stratum of {row}. They must be the "
            "same variable, coded in the same way, and the pool must include the labeled rows."
        ),
    )


def _read_sizes(given: Any, rows: int, by_stratum: bool, of_pool: bool) -> Array:
    sizes = as_floats(given, "population_size")
    if by_stratum:
        if not sizes.ndim:
            raise InputError(
                "With `design_strata`, `population_size` must give each row the size of its own "
                "stratum, and not one number."
            )
        name = "pool_design_strata" if of_pool else "design_strata"
        sizes = one_per_row(sizes, "population_size")
        same_length(rows, name, len(sizes), "population_size")
        return sizes
    xp = namespace(sizes)
    if not sizes.size:
        raise InputError("`population_size` is empty.")
    # Without strata, sizes that differ contradict each other in the first row.
    return xp.where(np.arange(rows) == 0, sizes.min(), sizes.max())


def _size_checks(
    sizes: Array, of_stratum: Array, units: Array, counted: Array, what: str
) -> Iterator[Check]:
    used = namespace(sizes, counted).where(counted, sizes, 0.0)
    yield from nonfinite(used, "population_size", labeled=False)  # they may be the pool's rows
    yield Check(
        counted & (abs(sizes - of_stratum) > tolerances.SHARE * of_stratum),
        lambda i, _: (
            f"`population_size` is {sizes[i]:g} in some rows of a design stratum, and something "
            "else in others. Give every row the size of its own stratum in `design_strata`."
        ),
        labeled=False,
    )
    yield Check(
        counted & (sizes < units),
        lambda i, _: (
            f"`population_size` is {sizes[i]:g}, but {units[i]:g} {what} were sampled from that "
            f"population. Give the number of {what} in it, and not a sampling fraction."
        ),
        labeled=False,
    )


def _group_checks(population: Array, units: Array, rows: Array, of_pool: bool) -> Iterator[Check]:
    def everywhere(number: Array) -> Array:
        return ((abs(population - number) < 0.5) | (units == 0)).all()

    yield Check(
        everywhere(rows) & (rows > units).any(),
        lambda *_: (
            f"`population_size` is the number of rows, {rows.sum():g}, but with `groups` it counts "
            f"groups. If these rows are the whole population, give its {units.sum():g} groups. If "
            "there happen to be as many groups as that, add 1, which tells the two apart."
        ),
        labeled=False,
    )
    yield Check(
        everywhere(units) & (not of_pool),
        lambda *_: (
            "Every group of the population has labels, so all the error comes from its rows that "
            "have none, and those weren't given. Keep them in the table, with their groups. On "
            "arrays, give the group of every row, labeled or not, as `pool_groups`."
        ),
        labeled=False,
    )

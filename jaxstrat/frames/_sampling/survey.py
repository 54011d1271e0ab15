"""How a table's rows were sampled, and then labeled: their weights, groups and design."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxstrat._base.errors import InputError
from jaxstrat._input.checks import run_checks
from jaxstrat._input.design import Design, DesignArguments
from jaxstrat._input.survey import Survey
from jaxstrat.frames._sampling.subgroups import Selection
from jaxstrat.frames._sampling.weighting import LabeledTable, SamplingWeights
from jaxstrat.frames._table.messages import plural, point_out_twins, quote
from jaxstrat.frames._table.rounds import CHANCE, CHANCE_BEFORE, ROUND, is_planned, planned_chances
from jaxstrat.frames._table.table import Table
from jaxstrat.inference._covariance.variance import EffectTable, variance


class DesignColumns(NamedTuple):
    """The arguments of `fit_formula` of the same names."""

    groups: str | None
    base_weights: str | None
    chances: str | None
    pool_weights: str | None
    design_strata: str | None
    population_size: str | float | None

    def with_default(self, table: Table) -> "DesignColumns":
        unweighted = self.chances is None and self.base_weights is None
        return self._replace(chances=CHANCE) if unweighted and table.matches(CHANCE) else self

    @property
    def names(self) -> list[str]:
        """The columns that the design takes up, with any that a plan wrote."""
        return [*(name for name in self if isinstance(name, str)), ROUND, CHANCE, CHANCE_BEFORE]


class Codes(NamedTuple):
    """A column's values, numbered alike in the labeled rows and in a sample that has them."""

    labeled: np.ndarray | None = None
    sample: np.ndarray | None = None


class _SparseTable(EffectTable):
    """A row of a large sample bears on the average of just its own subgroup."""

    def squares(self, factor: np.ndarray) -> np.ndarray:
        return (self.d.T @ (self.d * (factor[self.stratum] * self.times)[:, None])).toarray()

    def totals(self, strata: int) -> np.ndarray:
        return (indicators(self.stratum, strata).T * self.times @ self.d).toarray()


@dataclass(frozen=True)
class TargetSample:
    """The `rows` that stand for the target: the pool, or else the table or its labeled rows."""

    rows: Selection
    labels: int
    weights: np.ndarray | None  # of each row
    own_weights: np.ndarray | None  # the labeled rows' among them, if known
    groups: Codes
    strata: Codes
    sizes: Any

    @property
    def shares(self) -> np.ndarray:
        weights = np.ones(self.rows.size) if self.weights is None else self.weights
        return weights / weights.sum()

    @property
    def own_shares(self) -> np.ndarray | None:
        if self.weights is None:
            return np.full(self.labels, 1 / self.rows.size)
        return None if self.own_weights is None else self.own_weights / self.weights.sum()

    @cached_property
    def design(self) -> Design:
        """With these rows as the pool. Without a survey, they are all in one stratum."""
        groups = Codes() if self.groups.sample is None else self.groups
        given = DesignArguments(*groups, *self.strata, self.sizes)
        design, checks = given.read(np.ones(self.labels), 1.0 * (self.shares > 0), as_survey=True)
        run_checks(checks, None, throw=True)
        return design

    @property
    def survey(self) -> Survey:
        assert self.design.survey is not None
        return self.design.survey

    def covariances(
        self, z: sparse.csr_array, labeled_z: sparse.csr_array, t: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The variance of Σ shares · z, and its covariance with Σ t over the labeled rows."""
        design, survey, q = self.design, self.survey, self.own_shares
        d = sparse.csr_array(z * self.shares[:, None])
        # `own` is the effect of the unit that each labeled row is in.
        if design.pool_groups is None:
            units = _SparseTable(d, survey.pool_strata, np.ones(self.rows.size))
            own = labeled_z * (self.shares @ self.shares if q is None else q[:, None])
        else:
            d = sparse.csr_array(indicators(design.pool_groups, design.num_pool_groups).T @ d)
            units, own = _SparseTable.of_groups(d, design), d[design.groups]
        h, totals = survey.strata, units.totals(len(survey.units))
        shared = t.T * survey.factor[h] @ own - t.T * survey.centring[h] @ totals[h]
        # A fit without a design has no factor m/(m − 1).
        scale = survey.factor[0] if self.strata.labeled is None and self.sizes is None else 1.0
        return variance([units], survey) / scale, shared / scale


@dataclass(frozen=True)
class TableDesign:
    """What a weighting takes, the rows that it aims at, and what `fit` takes."""

    weights: SamplingWeights
    sample: TargetSample
    arguments: DesignArguments

    @property
    def labeled_shares(self) -> np.ndarray:
        base = np.ones(self.sample.labels) if self.weights.base is None else self.weights.base
        return base / base.sum()

    @classmethod
    def read(cls, source: LabeledTable, given: DesignColumns) -> "TableDesign":
        table, labeled = source.table, Selection(source.table, source.labeled)
        base = _base_weights(source, given)
        # A survey's weights and design are the labeled rows', unless those are a second phase.
        of_labels = given.base_weights, given.design_strata, given.population_size
        two_phase = bool(source.pool is not None or given.pool_weights or given.chances)
        two_phase |= all(part is None for part in of_labels)
        rows = Selection.all_of(source.pool or table) if two_phase else labeled
        groups = _codes(source, rows, given.groups, "group")
        strata = _codes(source, rows, given.design_strata, "design stratum")
        # A separate pool may lack the design, which is then that of the labeled rows.
        known = all(codes.labeled is None or codes.sample is not None for codes in (groups, strata))
        designed = rows if known else labeled
        sizes: Any = given.population_size
        if isinstance(sizes, str):
            sizes = _numbers(designed if designed.table.matches(sizes) else labeled, sizes, "size")

        weights = own = None
        if (name := given.pool_weights) is not None:
            weights = _numbers(rows, name, "weight")
            own = _numbers(labeled, name, "weight") if table.matches(name) else None
        elif not two_phase:
            weights = own = base
        sample = TargetSample(rows, labeled.size, weights, own, groups, Codes(), None)
        if designed is rows:
            sample = replace(sample, strata=strata, sizes=sizes)
            if weights is None and sizes is not None:
                survey = sample.survey
                weights, own = (survey.weights[s] for s in (survey.pool_strata, survey.strata))
                sample = replace(sample, weights=weights, own_weights=own)
        _describe(source, given, sample)

        shares = None if sample.weights is None else sample.own_shares
        arguments = DesignArguments(*groups, *strata, sizes, shares)
        if not two_phase or (source.pool is None and not arguments.is_survey):
            arguments = arguments._replace(pool_groups=None, pool_design_strata=None)
        if given.pool_weights is None and strata.labeled is None and own is not base:
            weights = own = None  # the population's size gives every row the same
        if two_phase and own is not None:
            own = own if base is None else own * base
        in_pool = None if source.pool is None else weights
        return cls(SamplingWeights(base if own is None else own, in_pool), sample, arguments)


def indicators(codes: np.ndarray, size: int) -> sparse.csr_array:
    """A row for each code, with a 1 in that column. A code of −1 has none."""
    (rows,) = np.nonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=(len(codes), size))


def _numbers(rows: Selection, name: str, what: str) -> np.ndarray:
    column = rows.table.column(name)
    values, which = column.numbers(), "row" if rows.mask.all() else "labeled row"
    column.require(values, rows.mask, f"Every {which} needs a {what}.")
    if (negative := rows.mask & (values < 0)).any():
        raise InputError(f"{column.holds(negative)}, and a {what} can't be negative. Correct it.")
    if not values[rows.mask].any():
        raise InputError(f"Column {quote(name)} is 0 in every {which}. Some must be positive.")
    return values[rows.mask]


def _base_weights(source: LabeledTable, given: DesignColumns) -> np.ndarray | None:
    """From a column of those, or of their inverses."""
    table, labeled, notes = source.table, Selection(source.table, source.labeled), source.notes
    name = given.chances or given.base_weights
    follows_plan = is_planned(table) and table.matches(given.chances) == table.matches(CHANCE)
    if is_planned(table) and not follows_plan:
        notes.caveats.append(
            f"The labels were drawn by a plan, whose chances are in {quote(CHANCE)}, but the fit "
            f"weights them by {quote(name)}. Drop `chances` and `base_weights` to use the plan's."
        )
    if given.chances is None:
        return None if name is None else _numbers(labeled, name, "weight")
    _numbers(labeled, given.chances, "chance")
    column = table.column(given.chances)
    chance = planned_chances(table, source.labeled, notes) if follows_plan else column.numbers()
    if (wrong := source.labeled & ~((chance > 0) & (chance <= 1))).any():
        raise InputError(
            f"{column.holds(wrong)}, but a labeled row's chance is above 0 and at most 1."
        )
    notes.remarks.append(f"Each labeled row is weighted by 1 / {column.name}.")
    return 1 / chance[source.labeled]


def _codes(source: LabeledTable, sample: Selection, name: str | None, what: str) -> Codes:
    if name is None:
        return Codes()
    remedy = f"Every row needs a {what}."
    remedy += " Give a row that stands alone a group of its own." * (what == "group")
    column, in_table = source.table.column(name), sample.table is source.table
    own = column.categories()
    needed = source.needed if what == "group" else sample.mask if in_table else source.labeled
    column.require(own, needed, remedy)
    if column.spelling.twins:  # not for letter case alone, which often tells identifiers apart
        point_out_twins(column.name, own.categories, source.notes)
    codes = own.codes.astype(np.int64)
    codes = np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)  # each stands alone
    if in_table or not sample.table.matches(name):
        return Codes(codes[source.labeled], codes[sample.mask] if in_table else None)
    theirs = sample.table.column(name).categories(own.categories)
    sample.table.column(name).require(theirs, True, remedy)
    both = own.categories.union(theirs.categories, sort=False)
    return Codes(codes[source.labeled], both.get_indexer(theirs.categories)[theirs.codes])


def _describe(source: LabeledTable, given: DesignColumns, sample: TargetSample) -> None:
    remarks = source.notes.remarks
    if (
        given.pool_weights is None
        and sample.strata.labeled is not None
        and sample.sizes is not None
    ):
        if source.pool is not None or given.base_weights is None:
            remarks.append("The sampling weights follow from the sizes of the design strata.")
    elif given.pool_weights is None and given.base_weights and source.pool is not None:
        remarks.append(
            f"{quote(given.base_weights)} weights the labeled rows only: each of the "
            f"{plural(len(source.pool), 'row')} in the pool counts once."
        )
    if given.pool_weights is not None and sample.own_weights is None:
        remarks.append(f"{quote(given.pool_weights)} weights the pool only: the table lacks it.")
    groups, strata = sample.groups.sample, sample.strata.sample
    if groups is not None and strata is not None:
        nested, named = int(sample.survey.units.sum()), len(np.unique(groups))
        if nested > named:
            remarks.append(
                f"The {named:,} values of {quote(given.groups)} recur in several design strata, "
                f"and were taken as {nested:,} groups that each lie within one."
            )

"""How a table's rows were sampled, and then labeled: their weights, groups and design."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.design import DesignArguments
from jaxstrat._input.groups import are_ratings
from jaxstrat.frames._sampling.subgroups import Selection
from jaxstrat.frames._sampling.target_sample import Codes, TargetSample
from jaxstrat.frames._sampling.weighting import LabeledTable, SamplingWeights
from jaxstrat.frames._table.messages import plural, point_out_twins, quote
from jaxstrat.frames._table.rounds import CHANCE, CHANCE_BEFORE, ROUND, is_planned, planned_chances
from jaxstrat.frames._table.table import Table

# Weights add up to a number if they come within this share of it.
_ROUNDED = 0.01


class DesignColumns(NamedTuple):
    """The arguments of `fit_formula` of the same names."""

    groups: list[str]
    base_weights: str | None
    chances: str | None
    pool_weights: str | None
    design_strata: str | None
    population_size: str | float | None

    def completed(self, table: Table) -> "DesignColumns":
        """With a plan's chances by default, and first the groups that fewer rows lack."""
        planned = self.chances is None and self.base_weights is None and table.matches(CHANCE)
        groups = self.groups
        if len(groups) > 1:
            groups = sorted(groups, key=lambda name: table.column(name).categories().isna().sum())
        return self._replace(groups=groups, chances=CHANCE if planned else self.chances)

    @property
    def names(self) -> list[str]:
        """The columns that the design takes up, with any that a plan wrote."""
        named = [name for name in self if isinstance(name, str)]
        return [*self.groups, *named, ROUND, CHANCE, CHANCE_BEFORE]


@dataclass(frozen=True)
class TableDesign:
    """What a weighting takes, the rows that it aims at, and what `fit` takes."""

    weights: SamplingWeights
    sample: TargetSample
    arguments: DesignArguments
    drawn: TargetSample  # as `sample`, but with any unlabeled rows that were set aside
    by_stratum: bool  # whether each design stratum's rate of labeling is to be read off the table
    whole_weights: np.ndarray | None  # of each `drawn` row, had all of them a label

    @property
    def labeled_shares(self) -> np.ndarray:
        base = np.ones(self.sample.labels) if self.weights.base is None else self.weights.base
        return base / base.sum()

    @classmethod
    def read(cls, source: LabeledTable, given: DesignColumns, cheap: list[str]) -> "TableDesign":
        """`cheap` are the columns that the weighting reads."""
        labeled, base = Selection(source.table, source.labeled), _base_weights(source, given)
        rows = Selection.all_of(source.pool or source.table)
        # Without a pool or a sign of two phases, a weight may be all that a row stands for.
        whole = source.pool is None and not (given.pool_weights or given.chances)
        whole &= any(
            part is not None for part in (base, given.design_strata, given.population_size)
        )
        if whole and not _is_complete(source.table, given):
            rows = labeled
        sample, arguments = _read_sample(source, given, rows)
        ratings = _count_ratings(source, sample, given, cheap)
        drawn = _shared(sample, *ratings)
        _check_chances(source, given, base)

        even = np.full(labeled.size, rows.size / labeled.size) if base is None else base
        adds_up = whole and _adds_up(sample, even, sample.survey.rows)
        if whole and _is_one_phase(source, sample, base, even):
            sample, of_labels = _read_sample(source, given, labeled)
            if base is not None:
                sample = replace(sample, weights=base, own_weights=base)
            if base is not None or not source.labeled.all():
                arguments = of_labels._replace(pool_groups=None, pool_design_strata=None)
            sample = _shared(sample, ratings[1], ratings[1])
        elif whole and base is not None and sample.sizes is None and not adds_up:
            weights = np.zeros(rows.size)
            weights[source.labeled] = base / ratings[1]
            answered = weights[source.labeled]
            sample = replace(sample, weights=weights, own_weights=answered, unanswered=True)
        else:
            sample = drawn
        _describe(source, given, sample)

        by_stratum = whole and sample.rows.size > labeled.size and sample.strata.sample is not None
        by_stratum &= adds_up or (base is None and sample.sizes is not None)
        if sample.weights is not None:
            arguments = arguments._replace(own_shares=sample.own_shares)
        if source.pool is None and not arguments.is_survey:
            arguments = arguments._replace(pool_groups=None)
        if whole and base is not None and not (adds_up and sample is drawn):
            own = base / ratings[1]
        elif by_stratum and base is None:
            own = _at_each_stratum_s_rate(sample)
        else:
            own = _unless_even(sample.own_weights, given)
            own = own if base is None else base if own is None else base * own
        in_pool = None if source.pool is None else _unless_even(sample.weights, given)
        of_all = drawn.weights
        if sample.unanswered and given.base_weights:  # they are a survey's, if every row has one
            column = source.table.column(given.base_weights).numbers()
            of_all = column / ratings[0] if np.isfinite(column).all() else of_all
        return cls(SamplingWeights(own, in_pool), sample, arguments, drawn, by_stratum, of_all)


def _unless_even(weights: Array, given: DesignColumns) -> Array:
    """The population's size may give every row the same weight, which is as good as none."""
    return weights if weights is not None and (given.pool_weights or np.ptp(weights)) else None


def _at_each_stratum_s_rate(sample: TargetSample) -> np.ndarray:
    """The labeled rows' weights, scaled to add up to the sample's in each design stratum."""
    strata: Array = sample.strata
    own: Array = sample.own_weights
    totals = np.bincount(strata.sample, sample.weights)[strata.labeled]
    return own * totals / np.bincount(strata.labeled, own)[strata.labeled]


def _read_sample(
    source: LabeledTable, given: DesignColumns, rows: Selection
) -> tuple[TargetSample, DesignArguments]:
    table, labeled = source.table, Selection(source.table, source.labeled)
    groups, crossed = _groups(source, rows, given.groups)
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
    sample = TargetSample(rows, labeled.size, weights, own, groups, Codes(), None, crossed)
    if designed is rows:
        sample = replace(sample, strata=strata, sizes=sizes)
        if weights is None and sizes is not None:
            survey = sample.survey
            weights, own = (survey.weights[s] for s in (survey.pool_strata, survey.strata))
            sample = replace(sample, weights=weights, own_weights=own)
    own_groups, in_pool = sample.ways
    independent = own_groups is not None and in_pool is None
    return sample, DesignArguments(own_groups, False if independent else in_pool, *strata, sizes)


def _is_complete(table: Table, given: DesignColumns) -> bool:
    """Whether every row has a place in the design. One that lacks it wasn't drawn."""
    names = [*given.groups[:1], given.design_strata, given.population_size]
    columns = [table.column(name) for name in names if isinstance(name, str)]
    return not any(column.categories().isna().any() for column in columns)


def _adds_up(sample: TargetSample, weights: np.ndarray, totals: np.ndarray) -> bool:
    """Whether the labeled rows' `weights` have these `totals` in the design strata."""
    found, drawn = np.bincount(sample.survey.strata, weights, len(totals)), sample.survey.units > 0
    return np.allclose(found[drawn], totals[drawn], rtol=_ROUNDED)


def _is_one_phase(
    source: LabeledTable, sample: TargetSample, base: np.ndarray | None, even: np.ndarray
) -> bool:
    """Whether whole units were labeled, and the weights show how many each stratum was to get.

    The labeled units are then a sample of the population in their own right.
    """
    survey, groups = sample.survey, sample.design.groups
    if source.labeled.all() or not sample.rows.mask.all():
        return True
    rows: Array = 1.0 if groups is None else survey.group_rows
    if groups is not None and (np.bincount(groups)[groups] < rows).any():
        return False
    if sample.sizes is not None and (
        base is None or _adds_up(sample, base / rows, survey.population)
    ):
        return True
    return _adds_up(sample, even / rows, survey.units)


def _check_chances(source: LabeledTable, given: DesignColumns, base: np.ndarray | None) -> None:
    finite = given.groups and given.population_size is not None and source.other_pool is None
    if finite and given.chances and base is not None and source.labeled.all() and base.max() > 1:
        raise InputError(
            f"{quote(given.chances)} shows that some rows got no label, but {source.table.name} "
            "has none of them. With `groups` and `population_size` they are needed: keep them."
        )


def _count_ratings(
    source: LabeledTable, sample: TargetSample, given: DesignColumns, cheap: list[str]
) -> tuple[Any, Any]:
    """If each group is one item with a row for each rating, how many rows share it. Otherwise 1.

    That is for each row of the sample, and then for each labeled row.
    """
    if sample.groups.sample is None:
        return 1, 1
    design = sample.design
    own: Array = design.groups
    groups: Array = design.pool_groups
    labels, rows = (np.bincount(codes, minlength=design.num_pool_groups) for codes in (own, groups))
    if source.other_pool is not None and rows.max() == 1:
        are_items = labels.max() > 1 and rows[own].all()
    else:
        are_items = labels.max() > 1 and are_ratings(labels, rows)
    for name in cheap if are_items else ():
        values = source.table.column(name).series[source.labeled]
        are_items &= values.groupby(own).nunique().max() <= 1
    if not are_items:
        return 1, 1
    source.notes.remarks.append(
        f"Rows that share a value of {quote(given.groups[0])} were taken as ratings of one item. "
        f"Each of the {plural(np.count_nonzero(rows), 'item')} counts once."
    )
    return rows[groups], labels[own]


def _shared(sample: TargetSample, rows: Any, labels: Any) -> TargetSample:
    """With an item's weight shared among its `rows` in the sample, and among its `labels`."""
    if not np.ndim(labels):
        return sample
    weights = (1.0 if sample.weights is None else sample.weights) / rows
    own = (1.0 if sample.own_weights is None else sample.own_weights) / labels
    return replace(sample, weights=weights, own_weights=own)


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


def _groups(source: LabeledTable, sample: Selection, names: list[str]) -> tuple[Codes, Codes]:
    """Only the labeled rows need have a second column, as they do raters."""
    if len(names) > 2:
        raise InputError(
            f"`groups` names {len(names)} columns, and clustering goes two ways at most. Leave "
            "out any column whose groups lie within another's."
        )
    first, second = [*names, None, None][:2]
    groups = _codes(source, sample, first, "group")
    if first is not None and not sample.table.matches(first):
        raise InputError(
            f"The labeled rows have groups, but {sample.table.name} has no column {quote(first)}. "
            "If its rows are alike in groups too, that adds to its noise. Add the column, and "
            "leave it empty if they are independent."
        )
    crossed = _codes(source, sample, second, "group", optional=True)
    if second is not None and crossed.sample is None and groups.sample is not None:
        crossed = crossed._replace(sample=_standing_alone(np.full(sample.size, -1), source.table))
    return groups, crossed


def _standing_alone(codes: np.ndarray, table: Table) -> np.ndarray:
    """A code of its own for each row that has none, beyond any that the `table` can have."""
    return np.where(codes < 0, max(codes.max(), len(table)) + np.cumsum(codes < 0), codes)


def _codes(
    source: LabeledTable, sample: Selection, name: str | None, what: str, optional: bool = False
) -> Codes:
    """An `optional` column may be empty in the rows that have no label."""
    if name is None:
        return Codes()
    remedy = f"Every row needs a {what}."
    remedy += " Give a row that stands alone a group of its own." * (what == "group")
    column, in_table = source.table.column(name), sample.table is source.table
    own = column.categories()
    needed = source.needed if what == "group" else sample.mask if in_table else source.labeled
    column.require(own, source.labeled if optional else needed, remedy)
    if column.spelling.twins:  # not for letter case alone, which often tells identifiers apart
        point_out_twins(column.name, own.categories, source.notes)
    codes = _standing_alone(own.codes.astype(np.int64), source.table)
    if in_table or not sample.table.matches(name):
        return Codes(codes[source.labeled], codes[sample.mask] if in_table else None)
    theirs = sample.table.column(name).categories(own.categories)
    if what == "group" and theirs.isna().all():
        return Codes(codes[source.labeled], None)
    sample.table.column(name).require(theirs, not optional, remedy)
    both = own.categories.union(theirs.categories, sort=False)
    in_pool = np.append(both.get_indexer(theirs.categories), -1)[theirs.codes]
    return Codes(codes[source.labeled], _standing_alone(in_pool, source.table))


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
                f"The {named:,} values of {quote(given.groups[0])} recur in several design strata, "
                f"and were taken as {nested:,} groups that each lie within one."
            )

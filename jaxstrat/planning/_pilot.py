"""What a plan reads off a table and its fit: the units, with their chances and features."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag
from jaxstrat.frames._answers.estimates import inverse_J
from jaxstrat.frames._formula_fit import FormulaFit
from jaxstrat.frames._options import column_names
from jaxstrat.frames._sampling.balance import unlike_table
from jaxstrat.frames._sampling.features import of_every_row
from jaxstrat.frames._sampling.sampling import Sampling
from jaxstrat.frames._sampling.target_sample import indicators
from jaxstrat.frames._table.messages import Notes, listing, quote
from jaxstrat.frames._table.rounds import CHANCE, is_planned, planned_chances
from jaxstrat.frames._table.table import Table
from jaxstrat.planning._chances import Units
from jaxstrat.planning._spread import levers
from jaxstrat.weighting._learned.default_learner import MAX_FEATURES

# The rows times the coefficients that are planned for. The levers then take 2 GB.
_MOST_LEVERS = 250_000_000
# Every row is given this share of the mean lever, since the weighting moves the effects too.
_LEAST_LEVER = 0.05


@dataclass(frozen=True)
class LabelsSoFar:
    """`members` has a row for each of the `units`, which marks that unit's rows of the table."""

    fit: FormulaFit
    sampling: Sampling
    options: Mapping[str, Any]
    units: Units
    members: sparse.csr_array

    @classmethod
    def of(cls, fit: FormulaFit, options: Mapping[str, Any], notes: Notes) -> "LabelsSoFar":
        sampling = fit._with_table("")
        table, labeled = sampling.source.table, sampling.source.labeled
        unit = _unit_of_each_row(table, labeled, options)
        members = sparse.csr_array(indicators(unit, unit.max() + 1).T)
        size = members.sum(1)
        if len(size) < len(table):
            notes.remarks.append("The pilot labeled whole groups, so whole groups were picked.")
        before = _chances_so_far(sampling, options, unit)
        units = Units(members @ before / size, members @ labeled > 0, size)
        return cls(fit, sampling, options, units, members)

    def effects(self, asked: np.ndarray) -> np.ndarray:
        """How far each labeled unit moves each of those coefficients."""
        own = self.members[self.units.labeled][:, self.sampling.source.labeled]
        return own @ self.fit.influence[:, asked]

    def levers(self, asked: np.ndarray) -> np.ndarray:
        """For each unit and each of those coefficients, with a mean of 1."""
        table, family = self.sampling.source.table, self.fit._family
        if len(table) * len(asked) > _MOST_LEVERS:
            raise InputError(
                f"A plan for {len(asked):,} coefficients and {len(table):,} rows is over the limit "
                f"of {_MOST_LEVERS:,} numbers. Name fewer in `terms`."
            )
        found = np.ones((len(table), len(asked)))
        # A row has no lever if it lacks a term, or if only its own label is possible for it.
        with contextlib.suppress(InputError):
            x = family.features(self.fit._coding.matrix(table))
            if x is not None and family.model._structure.form != "joint":
                y, rows = self.sampling.labels(family), inverse_J(self.fit.fit)[asked]
                found = levers(family.model, self.fit.params, x, y, rows)
                found += _LEAST_LEVER * found.mean(0) + ~found.any(0)
        sample = self.sampling.design.sample
        if sample.weights is not None and sample.rows.table is table and sample.rows.mask.all():
            found *= np.maximum(sample.weights, _LEAST_LEVER * sample.weights.mean())[:, None] ** 2
        found = self.members @ found
        return found / found.mean(0)

    def features(self, named: list[str], notes: Notes) -> np.ndarray:
        """For each unit, from the columns that the fit reads in every row and those `named`."""
        source, before = self.sampling.source, self.members.T @ self.units.before
        base, found = 1 / before[source.labeled], {}
        for name in self.sampling.known:
            with contextlib.suppress(InputError):  # a term may be empty in the unlabeled rows
                found[source.table.column(name).name] = of_every_row(source, name, base, Notes())
        for name in named:
            found[source.table.column(name).name] = of_every_row(source, name, base, notes)
        used = [name for name, columns in found.items() if columns.size]
        if (width := sum(columns.shape[1] for columns in found.values())) > MAX_FEATURES:
            raise InputError(
                f"The columns make {width:,} features, and the limit is {MAX_FEATURES:,}. Name "
                "fewer in `features`."
            )
        notes.remarks.append(
            f"Where labels matter most was learned from {listing(used) or 'no column'}. Name any "
            "other column that may tell in `features`."
        )
        groups = self.sampling.design.sample.groups
        if groups.labeled is not None:
            codes = _codes(source.table, [column_names(self.options["groups"], "groups")[0]])
            groups = groups._replace(labeled=codes[source.labeled], sample=codes)
        if not self.fit.flags & Flag.UNBALANCED and unlike_table(source, used, base, groups):
            notes.caveats.append(
                "The labeled rows are no fair sample of the table, so their chances are wrong, and "
                "later fits may be biased. Give the pilot's `chances`, or put what it was picked "
                "by in `strata`. If one of the `features` was changed in the labeling, drop it."
            )
        rows = np.hstack([np.zeros((len(before), 0)), *found.values()])
        return self.members @ rows / self.units.size[:, None]


def _codes(table: Table, names: list[str | None]) -> np.ndarray:
    """A number for each combination of values."""
    keys = {name: table.column(name).categories().codes for name in filter(None, names)}
    frame = pd.DataFrame(keys | {"": np.zeros(len(table))})
    return frame.groupby(list(frame)).ngroup().to_numpy()


def _unit_of_each_row(table: Table, labeled: np.ndarray, options: Mapping[str, Any]) -> np.ndarray:
    for name in column_names(options.get("groups"), "groups"):
        if table.column(name).categories().isna().any():
            continue
        group = _codes(table, [options.get("design_strata"), name])
        whole = not np.isin(group[~labeled], group[labeled]).any()
        if whole and len(np.unique(group[labeled])) < labeled.sum():
            return group
    return np.arange(len(table))


def _chances_so_far(sampling: Sampling, options: Mapping[str, Any], unit: np.ndarray) -> np.ndarray:
    """Where none are given, the pilot was drawn at random, or at random within its strata."""
    table, labeled = sampling.source.table, sampling.source.labeled
    name = options.get("chances") or (CHANCE if table.matches(CHANCE) else None)
    if name is None:
        strata: list[str | None] = [
            key
            for key in sampling.strata
            if pd.Series(_codes(table, [key])).groupby(unit).nunique().max() == 1
        ]
        if not sampling.design.sample.rows.mask.all():  # the design is that of the labeled rows
            strata.append(options.get("design_strata"))
        for key in filter(None, strata):
            column = table.column(key)
            column.require(column.categories(), True, "A plan needs the stratum of every row.")
        stratum, share = _codes(table, strata), 1 / np.bincount(unit)[unit]
        return (np.bincount(stratum, share * labeled) / np.bincount(stratum, share))[stratum]
    column = table.column(name)
    if is_planned(table):
        chance = np.nan_to_num(planned_chances(table, labeled, Notes()))
    else:
        chance = column.numbers()
        if np.isnan(chance[~labeled]).all() and not np.ptp(chance[labeled]):
            chance = np.full(len(table), chance[labeled][0])
        remedy = f"A plan needs the chance that each row had, labeled or not, in {quote(name)}."
        column.require(chance, True, remedy)
    if (wrong := (chance < 0) | (chance > 1)).any():
        raise InputError(f"{column.holds(wrong)}, but a chance is from 0 to 1.")
    return chance

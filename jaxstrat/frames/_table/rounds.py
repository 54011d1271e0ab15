"""The columns in which a plan leaves each row's chance of a label, and how a fit reads them."""

import numpy as np

from jaxstrat.frames._table.messages import Notes, plural, quote
from jaxstrat.frames._table.table import Table

# The round in which a row was picked; its chance of being picked in any round; the same, but for
# the last round.
ROUND, CHANCE, CHANCE_BEFORE = "label_round", "label_chance", "label_chance_before"
# The rows that were picked may outnumber what their chances lead one to expect by this factor.
_MOST_EXCESS = 2.0


def is_planned(table: Table) -> bool:
    return all(table.matches(name) for name in (ROUND, CHANCE))


def planned_chances(table: Table, labeled: np.ndarray, notes: Notes) -> np.ndarray:
    """Each row's chance of having a label, given how much of the last round is done."""
    rounds, chance = table.column(ROUND).numbers(), table.column(CHANCE).numbers()
    picked = ~np.isnan(rounds)
    if labeled.all() and not picked.all() and not _lacks_rows(picked, chance):
        notes.remarks.append("Every row is labeled, so each has a chance of 1, whatever the plan.")
        return np.ones(len(table))
    _point_out_changes(table, labeled, picked, chance, notes)
    last = rounds == rounds[picked].max(initial=0)
    can_scale = bool(table.matches(CHANCE_BEFORE))
    if (skipped := picked & ~labeled & ~(last & can_scale)).any():
        notes.caveats.append(
            f"{_first(table, skipped)} picked by a plan but not labeled. Label every such row, or "
            "the rows like it count for too little."
        )
    if not (can_scale and (skipped := last & ~labeled).any()):
        return chance
    done, number = labeled[last].mean(), f"{rounds[last][0]:g}"
    if done:
        notes.caveats.append(
            f"Round {number} has {plural(skipped.sum(), 'row')} still to label, first "
            f"{table.row(int(skipped.argmax()))}. Its chances were scaled to the {done:.0%} that "
            "are done. That is right if the others were left at random, and not for being hard."
        )
    else:
        notes.remarks.append(f"Round {number} has no labels yet, so its chances were not used.")
    before = table.column(CHANCE_BEFORE).numbers()
    return before + done * (chance - before)


def _point_out_changes(
    table: Table, labeled: np.ndarray, picked: np.ndarray, chance: np.ndarray, notes: Notes
) -> None:
    if (stray := labeled & ~picked).any():
        notes.caveats.append(
            f"{_first(table, stray)} labeled but not picked by a plan, so the chance is wrong and "
            f"may bias the fit. Fit a copy without the labels that have no {quote(ROUND)} or, "
            "if the plan was for another outcome, without the plan's columns."
        )
    if (added := np.isnan(chance) & ~labeled).any():
        notes.caveats.append(
            f"{_first(table, added)} added after the last plan, with no chance of a label, so no "
            "labeled row stands for it. Plan another round."
        )
    if _lacks_rows(picked, chance):
        notes.caveats.append(
            f"Too many rows of {table.name} were picked for their chances, so it seems to have "
            "lost its unlabeled rows. Unless the target is given apart, use the whole table."
        )


def _lacks_rows(picked: np.ndarray, chance: np.ndarray) -> bool:
    return bool(picked.sum() > _MOST_EXCESS * np.nansum(chance) + 20)


def _first(table: Table, rows: np.ndarray) -> str:
    first, count = table.row(int(rows.argmax())), int(rows.sum())
    return first[0].upper() + first[1:] + f", the first of {count:,}," * (count > 1) + " was"

"""Read the truth and the systems' answers as classes, chances or numbers."""

from dataclasses import dataclass

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._fitting.averages import Target
from jaxstrat.frames._formula.outcome import Outcome, holds_scores
from jaxstrat.frames._metrics.definitions import Answers
from jaxstrat.frames._metrics.slices import Labels
from jaxstrat.frames._sampling.subgroups import Selection
from jaxstrat.frames._table.messages import Notes, listing, point_out_twins, quote
from jaxstrat.frames._table.table import Column
from jaxstrat.frames._table.text import TRUTH

# A system may have this many answers that are no class of the truth.
_MOST_OTHERS = 50
_NEEDED = "Every row needs each system's answer."


def is_binary(column: Column) -> bool:
    """Whether it holds yes and no, or 1 and 0, which need no `event`."""
    if not column.looks_numeric():
        return column.looks_yes_no() and column.words() <= TRUTH.keys()
    numbers = column.numbers()
    return bool(np.isin(numbers[~np.isnan(numbers)], (0, 1)).all())


@dataclass
class Truth:
    """`learned` classes are those of the `outcome`. With an `event`, the others are merged."""

    outcome: Outcome
    learned: int | None  # how many; None for numbers
    event: int | None
    classes: list[str]  # as the metrics see them; reading a system may add to them

    @classmethod
    def of(cls, outcome: Outcome, binary: bool, event: str | None) -> "Truth":
        if binary:
            return cls(outcome, 2, 1, outcome.classes or ["0", "1"])
        classes = outcome.classes or []
        if event is None or not classes:
            return cls(outcome, len(classes) or None, None, list(classes))
        if event not in classes:
            raise InputError(f"`event` is {quote(event)}, but the classes are {listing(classes)}.")
        other = classes[1 - classes.index(event)] if len(classes) == 2 else f"other than {event}"
        return cls(outcome, len(classes), classes.index(event), [other, event])

    def labels(self, y: np.ndarray, target: Target) -> Labels:
        guessed = target.guessed
        if self.learned is None:
            if guessed is None:
                return Labels(y[None], np.ones((1, len(y))), None)
            guess = np.concatenate([(a * b).sum(0) for a, b in (guessed.labeled, guessed.pool)])
            truth = np.array([np.concatenate([y, guess[len(y) :]]), guess])
            return Labels(
                truth, np.outer([1, 0], np.ones(len(y))), np.outer([0, 1], np.ones(len(guess)))
            )
        merge = np.eye(self.learned)
        merge = (
            merge if self.event is None else np.array([1 - merge[self.event], merge[self.event]])
        )
        seen, chances = merge[:, y.astype(int)], None
        if guessed is not None:
            chances = merge @ np.hstack([guessed.labeled[1], guessed.pool[1]])
        return Labels(np.arange(len(merge))[:, None], seen, chances)

    def answers(self, name: str, sides: list[Selection], threshold: float, notes: Notes) -> Answers:
        """In the rows of each side in turn."""
        columns, known = (
            [(side.table.column(name), side.mask) for side in sides],
            self.outcome.classes,
        )
        if known is None or self._are_scores(columns[-1][0]):
            scores = np.concatenate([self._numbers(*pair) for pair in columns])
            if self.learned is None:
                return Answers(None, scores)
            unclear = threshold == 0.5 and (scores.min() < 0 or scores.max() > 1)
            return Answers(None if unclear else 1 * (scores >= threshold), scores)
        known = known if self.event is not None else self.classes
        said = [column.categories(known) for column, _ in columns]
        for values, (column, rows) in zip(said, columns, strict=True):
            column.require(values, rows, _NEEDED)
        found = dict.fromkeys(level for values in said for level in values.categories)
        if others := [level for level in found if level not in known]:
            if len(others) == len(found) or len(others) > _MOST_OTHERS:
                raise InputError(
                    f"Column {quote(name)} holds {listing(others)}, but the classes are "
                    f"{listing(known)}. Spell them alike. If it holds the chances of one class, "
                    "name that as the `event`."
                )
            point_out_twins(name, [*known, *others], notes)
            notes.remarks.append(
                f"No row is labeled {listing(others)}, which {quote(name)} answers."
            )
        every = [*known, *others]
        codes = np.concatenate(
            [
                v.set_categories(every).codes[rows]
                for v, (_, rows) in zip(said, columns, strict=True)
            ]
        )
        if self.event is not None:
            return Answers(1 * (codes == self.event), None)
        self.classes = every
        return Answers(codes.astype(int), None)

    def _are_scores(self, column: Column) -> bool:
        known = self.outcome.classes or []
        if self.event is None:
            return False
        if set(map(str.lower, known)) <= TRUTH.keys():
            return True
        named = column.categories(known).categories.isin(known).any() and not column.is_measurement
        return holds_scores(column, known) and not (named and (column.numbers() % 1 == 0).all())

    def _numbers(self, column: Column, rows: np.ndarray) -> np.ndarray:
        if column.looks_yes_no() and self.outcome.classes:
            return self.outcome.predictions(column, rows, soft=True)[rows]
        column.require(values := column.numbers(), rows, _NEEDED)
        event = (self.outcome.classes or [""])[-1].lower()
        if event in TRUTH and not TRUTH[event] and is_binary(column):
            return 1 - values[rows]  # 1 is yes, whichever is the event
        return (values if column.decimals is None else column.decimals)[rows]

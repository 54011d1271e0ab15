"""The columns that are known only for the labeled rows, and the guesses that stand in for them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula.expression import Expression
from jaxstrat.frames._formula.outcome import Outcome
from jaxstrat.frames._formula.parsing import Left, Terms
from jaxstrat.frames._table.messages import Notes, listing, plural, quote
from jaxstrat.frames._table.table import Column, Table


@dataclass(frozen=True)
class Dear:
    """Columns go by the table's own names for them.

    Attributes:
        columns: Empty if only the outcome is dear, and the user named none.
        guesses: For each dear column, the column of its guesses.
        of_outcome: In place of those, a column of guesses at the outcome itself.
    """

    columns: list[str]
    guesses: dict[str, str]
    of_outcome: str | None

    @classmethod
    def read(cls, table: Table, dear: list[str], predictions: Any) -> "Dear":
        if isinstance(predictions, str) and not dear:
            return cls([], {}, predictions)
        if isinstance(predictions, str) and len(dear) > 1:
            raise InputError(
                f"With several `dear` columns, `predictions` must say which guess is for which, as "
                f"in {dear[0]}={predictions}."
            )
        pairs = {dear[0]: predictions} if isinstance(predictions, str) else predictions or {}
        guesses = {table.column(name).name: guess for name, guess in pairs.items()}
        columns = list(dict.fromkeys(table.column(name).name for name in dear or guesses))
        if others := [name for name in guesses if name not in columns]:
            raise InputError(
                f"`predictions` has a guess at {listing(others)}, which `dear` doesn't name. Add "
                "it there, or drop the guess."
            )
        return cls(columns, guesses, None)

    @property
    def guess_columns(self) -> list[str]:
        return [*self.guesses.values(), *filter(None, [self.of_outcome])]

    def among(self, table: Table, expressions: list[Expression | None]) -> list[str]:
        used = columns_of(table, expressions)
        return [name for name in self.columns if name in used]

    def check(self, table: Table, left: Left, terms: Terms, cheap: list[str], learn: bool) -> None:
        """`cheap` are the columns that the other options name."""
        for name in cheap:
            if any(table.names[i] in self.columns for i in table.matches(name)):
                raise InputError(
                    f"Column {quote(name)} is `dear`, so it can't also set the weights or groups. "
                    "Those need a column that is known without the label."
                )
        in_terms = self.among(table, [*terms.all_expressions])
        if learn and in_terms:
            raise InputError(
                f"`learn` predicts the outcome from terms that every row has, but "
                f"{listing(in_terms)} is `dear`. Give a guess at it in `predictions`, or use "
                "`strata` or `calibrate`."
            )
        used = [*self.among(table, list(left)), *in_terms]
        if self.guesses and (lacking := [name for name in used if name not in self.guesses]):
            raise InputError(
                f"`predictions` needs a guess at every `dear` column of the formula, and has none "
                f"for {listing(lacking)}. Add one, or use the guesses in `strata` or `calibrate`."
            )

    def labeled(self, table: Table, outcome: Outcome, notes: Notes) -> np.ndarray:
        """The rows in which every dear column is filled."""
        if not self.columns:
            return outcome.labeled
        filled = np.array([_filled(table.column(name)) for name in self.columns])
        labeled, names = np.logical_and.reduce(filled), listing(self.columns)
        if not labeled.any():
            raise InputError(f"No row is labeled: none has a value in each of {names}.")
        if (lacking := labeled & ~outcome.labeled).any():
            raise InputError(
                f"In {table.row(int(lacking.argmax()))}, the `dear` columns are filled, but the "
                f"outcome {quote(outcome.name)} is not. Fill it in, or name it in `dear` too."
            )
        notes.remarks.append(f"A row is labeled if it has a value in each of {names}.")
        if partly := np.count_nonzero(filled.any(0) & ~labeled):
            notes.remarks.append(f"Taken as unlabeled: {plural(partly, 'row')} with only some.")
        return labeled

    def guessed(self, table: Table) -> Table:
        """The table with the guesses under the names of the dear columns, which it may lack."""
        if not self.guesses:
            return table
        hidden = {i for name in self.guesses for i in table.matches(name)}
        names = ["" if i in hidden else name for i, name in enumerate(table.names)]
        columns = [table.column(guess) for guess in self.guesses.values()]
        frame = table.frame.iloc[:, [*range(len(names)), *(c.position for c in columns)]]
        known = table._columns | dict(enumerate(columns, len(names)))
        return replace(table, frame=frame.set_axis([*names, *self.guesses], axis=1), _columns=known)


def _filled(column: Column) -> np.ndarray:
    """The likes of "NA" mark no label, but among words and beside empty cells, may be a level."""
    held, marked = column.distinct[0] >= 0, column.marked_missing()
    if marked.any() and not (held.all() or column.looks_numeric() or column.looks_yes_no()):
        raise InputError(
            f"{column.holds(marked)}, which may be a level or a missing label, as other cells are "
            "empty. Empty it too, or rename the level."
        )
    return held & ~marked


def columns_of(table: Table, expressions: list[Expression | None]) -> list[str]:
    uses = (use for expression in expressions if expression for use in expression.uses)
    return list(dict.fromkeys(table.column(use.name).name for use in uses))

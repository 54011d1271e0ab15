"""The result of `choose`."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jaxstrat._base.console import printable, wrapped
from jaxstrat.frames._files.reading import as_data_frame
from jaxstrat.frames._files.writing import write_table
from jaxstrat.frames._formula_fit import FormulaFit
from jaxstrat.frames._table.messages import plural
from jaxstrat.frames._table.rounds import ROUND
from jaxstrat.frames._table.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Choice:
    """The rows to label next.

    Attributes:
        rows: A mask over the table's rows: those to label.
        round: This round's number. The pilot is round 1.
        widths: For each `term` that was planned for, the width of its interval `now`, and what it
            is expected to be as `planned`, and with as many labels `at_random`.
        pilot: The fit to the labels so far, or None if there are none.
    """

    rows: np.ndarray
    round: int
    widths: pd.DataFrame
    pilot: FormulaFit | None
    _table: Table
    _level: float
    _notes: tuple[str, ...]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The whole table with the plan's columns. Fill in its labels, and fit it or plan again."""
        if self._table.origin == "frame":
            return self._table.frame.copy()
        frame = as_data_frame(self._table)
        for position in np.flatnonzero(frame.isna().all()):  # so that it takes words as labels
            frame.isetitem(position, frame.iloc[:, position].astype(object))
        return frame

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save that table, as it was planned, as .csv, .tsv, .xlsx or .parquet."""
        write_table(self._table, path, overwrite)

    def summary(self) -> str:
        """What to label and what that should give, for people."""
        count = int(self.rows.sum())
        lines = [f"Label the {plural(count, 'row')} whose {ROUND} is {self.round}."]
        lines = lines if count else ["No more labels are needed."]
        if len(self.widths):
            widths = self.widths.set_index("term").rename_axis(None)
            shown = widths.rename(columns={"at_random": "at random"}).iloc[:, : 3 if count else 1]
            lines += ["", f"Widths of the {100 * self._level:g}% intervals:"]
            lines.append(shown.to_string(float_format="{:#.3g}".format))
        notes = [wrapped(note) for note in self._notes]
        return printable("\n".join([*lines, "", *notes]).rstrip())

    def __repr__(self) -> str:
        return self.summary()

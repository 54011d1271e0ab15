"""A table whose columns are found by name, and read as numbers or categories on demand."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._table.messages import Notes, listing, quote
from jaxstrat.frames._table.spelling import Spelling
from jaxstrat.frames._table.text import (
    MISSING,
    TRUTH,
    decimal_marks,
    is_ambiguous,
    label,
    looks_grouped,
    number,
)

# A column of codes may have this many distinct values, however few its rows.
_FEW_VALUES = 20
_NUMBERS = int, float, np.number, np.bool_


@dataclass(frozen=True)
class Table:
    """A data frame that is only ever read. Its index names the rows in messages.

    Attributes:
        decimal: The mark that settles text such as "1,234".
        header_row: Where a sheet or text file has its column names.
        decimal_is_guessed: Whether other columns gave `decimal`, so that one may contradict it.
        text_of: Reads the column at a position again, as the file's own text, if any.
        unreadable: By position, why a column can't be used.
        lost_orders: By position, a caveat on a column whose declared order the file has lost.
        caveats: By position, what to warn of if a column is used.
        sep: A text file's separator.
    """

    frame: pd.DataFrame
    name: str = "the table"
    decimal: str | None = None
    origin: Literal["frame", "file"] = "frame"
    header_row: int | None = None
    notes: Notes = field(default_factory=Notes)
    decimal_is_guessed: bool = False
    text_of: Callable[[int], pd.Series | None] | None = None
    unreadable: Mapping[int, str] = field(default_factory=dict)
    lost_orders: Mapping[int, str] = field(default_factory=dict)
    caveats: Mapping[int, str] = field(default_factory=dict)
    sep: str | None = None
    _columns: dict[int, Column] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def names(self) -> list[str]:
        return [label(name) for name in self.frame.columns]

    def snapshot(self) -> Table:
        """The same table, safe from what its owner may later do to the data frame."""
        if self.origin == "file":
            return self
        # From pandas 3, a shallow copy is made deep only if one of the two is written to.
        deep = int(pd.__version__.partition(".")[0]) < 3
        return replace(self, frame=self.frame.copy(deep=deep), _columns={})

    def with_columns(self, columns: Mapping[str, Any]) -> Table:
        """The table with these columns at its end, or in place of those of the same names."""
        frame, new, text_of = self.frame.copy(deep=False), set(), self.text_of
        for name, values in columns.items():
            new.add(position := next(iter(self.matches(name)), frame.shape[1]))
            if position < frame.shape[1]:
                frame.isetitem(position, values)
            else:
                frame.insert(position, name, values)
        of_old = text_of and (lambda position: None if position in new else text_of(position))
        kept = {position: one for position, one in self._columns.items() if position not in new}
        return replace(self, frame=frame, text_of=of_old, _columns=kept)

    def row(self, position: int) -> str:
        index = self.frame.index
        if not index.is_unique:
            return f"the row at position {position} of {self.name}"
        return f"row {label(index[position])} of {self.name}"

    def matches(self, name: Any) -> list[int]:
        """The columns with this name or, failing that, with this name in another letter case."""
        name = label(name)
        exact = [i for i, own in enumerate(self.names) if own == name]
        return exact or [i for i, own in enumerate(self.names) if own.lower() == name.lower()]

    def at(self, position: int) -> Column:
        if position not in self._columns:
            series = self.frame.iloc[:, position]
            if hasattr(getattr(series.dtype, "pyarrow_dtype", None), "ordered"):  # Arrow's levels
                series = series.array.__arrow_array__().to_pandas().set_axis(series.index)
            self._columns[position] = Column(self, self.names[position], series, position)
        return self._columns[position]

    def column(self, name: Any) -> Column:
        found = self.matches(name)
        if len(found) == 1:
            if found[0] in self.unreadable:
                raise InputError(self.unreadable[found[0]])
            if found[0] in self.caveats:
                self.notes.caveats.append(self.caveats[found[0]])
            return self.at(found[0])
        if found:
            raise InputError(
                f"There are {len(found)} columns called {quote(name)} in {self.name}. "
                "Rename all but one."
            )
        known = {own.lower(): own for own in self.names if own}
        if near := difflib.get_close_matches(label(name).lower(), known, n=1, cutoff=0.5):
            nearest = known[near[0]]
            advice = f"Did you mean {quote(nearest)}?"
            if not nearest.isidentifier():
                advice += " In a formula, put such a name between backticks."
        else:
            advice = f"Its columns are {listing(known.values(), 12)}."
            if self.header_row:
                advice += f" They are from row {self.header_row}; see `header_row` and `sep`."
        raise InputError(f"There is no column {quote(name)} in {self.name}. {advice}")


@dataclass(frozen=True)
class Column:
    """One column. Every array that it returns has one entry per row of its table."""

    table: Table
    name: str
    series: pd.Series
    position: int | None = None  # None if it is computed

    @property
    def stored_as_numbers(self) -> bool:
        return self.series.dtype.kind in "iuf"

    @property
    def stored_as_categories(self) -> bool:
        return isinstance(self.series.dtype, pd.CategoricalDtype)

    @cached_property
    def distinct(self) -> tuple[np.ndarray, list[Any], list[str]]:
        """Each row's code (-1 if empty), and each code's stored value and clean text."""
        try:
            codes, stored = pd.factorize(self.series)
        except (TypeError, NotImplementedError):
            raise InputError(
                f"Column {quote(self.name)} holds lists or other nested values. "
                "Give each value a column of its own."
            ) from None
        if stored.dtype == object and 0 < sum(map(_is_bit, stored)) < len(stored):
            # Python holds False equal to 0, and among other values it is not.
            codes, stored = pd.factorize(self.series.map(_bool_as_text))
        # NumPy's own 32-bit floats print as 0.1, and widened to Python's as 0.10000000149.
        values = list(stored.to_numpy() if stored.dtype == np.float32 else stored)
        texts = [label(value) for value in values]
        blank = np.array([not text for text in texts] + [True])
        return np.where(blank[codes], -1, codes), values, texts

    @cached_property
    def written(self) -> Column:
        """The column as a text file spells it, in which 011 is not 11."""
        if self.table.text_of is None or self.position is None or not self.stored_as_numbers:
            return self
        text = self.table.text_of(self.position)
        return (
            self if text is None else Column(self.table, self.name, text.where(self.series.notna()))
        )

    @cached_property
    def spelling(self) -> Spelling:
        """The levels, one for each of the codes of `written`."""
        texts = self.written.distinct[2]
        if self.written.stored_as_numbers:
            return Spelling(texts)
        in_file = self.table.header_row is not None
        return Spelling.of(texts, self.table.decimal or ".", in_file, self.stored_as_numbers)

    @cached_property
    def is_measurement(self) -> bool:
        """Whether its numbers are too varied to be codes, however they are spelled."""
        if self.stored_as_numbers:
            numbers = self.series.dropna()
        else:
            by_code = [number(text, self.table.decimal or ".") for text in self.distinct[2]]
            numbers = pd.Series(self.per_row(by_code, np.nan)).dropna()
        count = numbers.nunique()
        return count > _FEW_VALUES and bool(4 * count > len(numbers) or (numbers < 0).any())

    def per_row(self, by_code: Sequence[Any] | np.ndarray, empty: Any) -> np.ndarray:
        return np.append(np.asarray(by_code, dtype=type(empty)), empty)[self.distinct[0]]

    def words(self) -> set[str]:
        """The distinct values in lower case, without the empty ones and the likes of "NA"."""
        return {text.lower() for text in self.distinct[2]} - MISSING - {""}

    def marked_missing(self) -> np.ndarray:
        """The rows that hold the likes of "NA"."""
        if self.stored_as_numbers:
            return np.zeros(len(self.series), dtype=bool)
        return self.per_row([text.lower() in MISSING for text in self.distinct[2]], False)

    def looks_numeric(self) -> bool:
        """Whether at least half of the rows that hold a value hold a number."""
        return self.stored_as_numbers or self._mostly(lambda text: bool(decimal_marks(text)))

    def looks_yes_no(self) -> bool:
        """Whether at least half of the rows that hold a value hold yes, no, true or false."""
        return not self.stored_as_numbers and self._mostly(lambda text: text.lower() in TRUTH)

    def _mostly(self, test: Callable[[str], bool]) -> bool:
        by_code = [test(text) for text in self.distinct[2]]
        held = (self.distinct[0] >= 0) & ~self.marked_missing()
        return bool(2 * self.per_row(by_code, False).sum() >= held.sum())

    def numbers(self, remedy: str = "") -> np.ndarray:
        """The column as float64, with yes and true as 1, and NaN where it has no value.

        Any other word is refused; `remedy` ends that message.
        """
        if self.stored_as_numbers:
            return self.series.to_numpy(dtype=np.float64, na_value=np.nan)
        _, values, texts = self.distinct
        # Among measurements, a "no" is a stray word and not a 0.
        is_yes_no = self.looks_yes_no() and not self.is_measurement
        truth = TRUTH if is_yes_no or self.words() <= {*TRUTH, "0", "1"} else {}
        decimal = self._decimal()
        parsed = np.array(
            [
                truth.get(text.lower(), number(text, decimal if type(v) is str else "."))
                for v, text in zip(values, texts, strict=True)
            ]
        )
        unfit = ~np.isin(parsed, [0, 1]) if truth else np.isnan(parsed)
        stray = self.per_row(unfit, False) & ~self.marked_missing()
        if stray.any():
            expected = "yes or no" if truth else "a number"
            raise InputError(
                f"{self.holds(stray)}, which is not {expected}{_others(stray)}. "
                f"Correct or empty the cell{remedy}."
            )
        return self.per_row(parsed, np.nan)

    @cached_property
    def decimals(self) -> np.ndarray | None:
        """Floats of under 64 bits as they print, or else None. Widened, their 0.7 is below 0.7."""
        dtype = getattr(self.series.dtype, "subtype", self.series.dtype)  # of a sparse column
        if self.series.dtype.kind != "f" or (size := dtype.itemsize) >= 8:
            return None
        wide, rows = np.unique(self.numbers(), return_inverse=True)
        printed = wide.astype(f"f{size}").astype(str).astype(np.float64)
        return np.where(wide == np.floor(wide), wide, printed)[rows]

    def _decimal(self) -> str:
        """The decimal mark of the column's text: what most values prove, or else the table's."""
        _, values, texts = self.distinct
        written = [text if type(v) is str else "" for v, text in zip(values, texts, strict=True)]
        marks = [decimal_marks(text) for text in written]
        points, commas = marks.count({"."}), marks.count({","})
        if points != commas:
            return "." if points > commas else ","
        unclear = self.per_row([is_ambiguous(text) for text in written], False)
        if unclear.any() and (
            self.table.decimal is None
            or (self.table.decimal_is_guessed and looks_grouped(written, trust_mark=True))
        ):
            raise InputError(
                f"{self.holds(unclear)}, whose mark may set off decimals or thousands. "
                "Read the file with `decimal` set to '.' or ',', or store the column as numbers."
            )
        return self.table.decimal or "."

    def categories(self, known: Collection[str] = ()) -> pd.Categorical:
        """The column as text levels: in their declared order if any, or else sorted.

        Yes, no, true and false are one level each in any letter case. They, and numbers that are
        no codes, are spelled as in `known`.
        """
        codes, values, _ = self.written.distinct
        texts = self.spelling.like(known)
        dtype = self.series.dtype
        if declared := self.stored_as_categories:
            order = np.argsort(dtype.categories.get_indexer(values)).tolist()
        elif self.stored_as_numbers and not self.spelling.holds_codes:
            order = sorted(range(len(texts)), key=lambda code: Decimal(self.spelling.levels[code]))
        else:
            order = sorted(range(len(texts)), key=lambda code: (texts[code].lower(), texts[code]))
        levels = pd.Index(dict.fromkeys(texts[code] for code in order if texts[code]), dtype=object)
        codes = np.append(levels.get_indexer(texts), -1)[codes]
        return pd.Categorical.from_codes(codes, levels, ordered=declared and dtype.ordered)

    @property
    def lost_order(self) -> str | None:
        return None if self.position is None else self.table.lost_orders.get(self.position)

    def point_out_lost_order(self, notes: Notes) -> None:
        if self.lost_order:
            notes.caveats.append(self.lost_order)

    def holds(self, rows: np.ndarray) -> str:
        """The start of a message on the first of these rows."""
        first = int(np.argmax(rows))
        value = quote(self.series.iloc[first])
        return f"In {self.table.row(first)}, column {quote(self.name)} holds {value}"

    def require(self, values: Any, rows: np.ndarray | bool, remedy: str) -> None:
        """Refuse a missing or infinite value in any of `rows`, rather than drop the row."""
        if isinstance(values, pd.Categorical):
            lacking = (values.codes < 0) & rows
        else:
            lacking = ~np.isfinite(values) & rows
        if not lacking.any():
            return
        first = int(np.argmax(lacking))
        if pd.isna(self.series.iloc[first]) or not label(self.series.iloc[first]):
            problem = f"In {self.table.row(first)}, column {quote(self.name)} is empty"
        else:
            problem = f"{self.holds(lacking)}, which is no finite number"
        raise InputError(f"{problem}{_others(lacking)}. {remedy}")


def _is_bit(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and value in (0, 1)


def _bool_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, bool | np.bool_) else value


def _others(rows: np.ndarray) -> str:
    count = np.count_nonzero(rows)
    return f" (the first of {count:,} such rows)" if count > 1 else ""

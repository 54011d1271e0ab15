"""Stata's .dta files, whose value labels become levels."""

import io
from collections import Counter
from itertools import chain, islice
from typing import Any

import pandas as pd
from pandas.io.stata import StataReader

from jaxstrat.frames._files.encoding import as_text
from jaxstrat.frames._files.formats import decoding
from jaxstrat.frames._files.limits import check_bytes, check_shape
from jaxstrat.frames._table.messages import Notes, listing, quote
from jaxstrat.frames._table.table import Table
from jaxstrat.frames._table.text import label

_FIRST_MISSING = 2_147_483_621  # among value labels, the codes of . and of .a to .z start here


class _Reader(StataReader):
    """Nothing public gives the number of rows, or a column's set of labels."""

    def __init__(self, raw: bytes, name: str) -> None:
        # pandas' own levels refuse a repeated label, and mix numbers with labels.
        super().__init__(io.BytesIO(raw), convert_categoricals=False)
        self.name = name

    def values_and_labels(self) -> tuple[pd.DataFrame, list[dict[int, str]]]:
        columns = len(self.variable_labels())
        check_shape(self._nobs, columns, "Stata", self.name)
        frame, label_sets = self.read(), self.value_labels()
        return frame, [label_sets.get(title, {}) for title in self._lbllist]

    def _insert_strls(self, data: pd.DataFrame) -> pd.DataFrame:
        """A long text is saved once, however many cells hold it."""
        keys = (
            key for i, kind in enumerate(self._typlist) if kind == "Q" for key in data.iloc[:, i]
        )
        check_bytes(sum(len(self.GSO[str(key)]) for key in keys), "Stata", self.name)
        return super()._insert_strls(data)


def is_unicode(raw: bytes) -> bool:
    """Before Stata 14, which is release 118, text is in the code page of the machine."""
    return raw.startswith(b"<stata_dta>") and b"<release>117" not in raw[:40]


def read_stata(raw: bytes, name: str, decimal: str | None, encoding: str | None) -> Table:
    """Every kind of missing value, and empty text, is an empty cell."""
    with decoding(name, "a whole Stata file", "Copy or save it again"):
        if raw.startswith(b"<stata_dta>") and b"</stata_dta>" not in raw[-100:]:
            raise EOFError("its end is missing")  # pandas may only lose the labels
        with _Reader(raw, name) as reader:
            frame, label_sets = reader.values_and_labels()
    notes, caveats = Notes(), {}
    if not is_unicode(raw):
        frame, label_sets = _recoded(frame, label_sets, name, encoding, notes)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    for position, (title, values) in enumerate(list(frame.items())):
        labels = _labels(label_sets[position])
        if values.dtype.kind == "O":
            values = values.mask(values == "")
        elif values.dtype.kind == "i":
            values = values.astype("int64")  # arithmetic on Stata's bytes would wrap around
        if values.dtype.kind in "if" and labels and values.isin(labels).any():
            values, caveat = _with_labels(values, labels)
            if caveat:
                caveats[position] = f"Column {quote(title)} of {name} {caveat}"
        frame.isetitem(position, values)
    return Table(frame, name, decimal, "file", notes=notes, caveats=caveats)


def _recoded(
    frame: pd.DataFrame,
    label_sets: list[dict[int, str]],
    name: str,
    encoding: str | None,
    notes: Notes,
) -> tuple[pd.DataFrame, list[dict[int, str]]]:
    """pandas has read the text as Latin-1, which gives its bytes back."""
    worded = [title for title, dtype in frame.dtypes.items() if dtype.kind == "O"]
    texts = chain(frame, *(frame[t].unique() for t in worded), *(s.values() for s in label_sets))
    foreign = sorted({text for text in texts if isinstance(text, str) and not text.isascii()})
    if not foreign:
        return frame, label_sets
    # All are decoded together, in lines. Each has its own count of them.
    lines = iter(as_text("\n".join(foreign).encode("latin-1"), name, encoding, notes).split("\n"))
    right = {text: "\n".join(islice(lines, text.count("\n") + 1)) for text in foreign}

    def recode(text: str) -> str:
        return right.get(text, text)

    for title in worded:
        frame[title] = frame[title].map(recode)
    label_sets = [{code: recode(text) for code, text in own.items()} for own in label_sets]
    return frame.rename(columns=recode), label_sets


def _labels(given: dict[Any, str]) -> dict[int, str]:
    """The labels of values that are not missing, in the order of their codes."""
    texts = {int(code): label(given[code]) for code in sorted(given)}
    return {code: text for code, text in texts.items() if text and code < _FIRST_MISSING}


def _with_labels(values: pd.Series, labels: dict[int, str]) -> tuple[pd.Series, str | None]:
    """Ordered levels if every value has a label, or else the numbers. Also what to warn of."""
    held = set(values.dropna().unique().tolist())
    if not held <= labels.keys():
        shown = listing(f"{code} = {text}" for code, text in labels.items() if code in held)
        return values, (
            f"has labels for only some of its values ({shown}), and was read as numbers. If such "
            "a code stands for no answer, make it missing."
        )
    counts = Counter(labels.values())
    levels = [f"{text} ({code})" if counts[text] > 1 else text for code, text in labels.items()]
    codes = pd.Index(list(labels), dtype=float).get_indexer(values.astype(float))
    values = pd.Series(pd.Categorical.from_codes(codes, levels, ordered=True), values.index)
    repeated = [own for own, code in zip(levels, labels, strict=True) if own != labels[code]]
    if not values.isin(repeated).any():
        return values, None
    return values, (
        f"has one label for several codes, which were kept apart as {listing(repeated)}. If they "
        "mean the same, give them one code."
    )

"""Stata's .dta files, whose value labels become levels."""

import io
from collections import Counter
from typing import Any

import pandas as pd
from pandas.io.stata import StataReader

from jaxstrat._base.errors import InputError
from jaxstrat.frames._table.messages import listing, quote
from jaxstrat.frames._table.table import Table
from jaxstrat.frames._table.text import label

_FIRST_MISSING = 2_147_483_621  # among value labels, the codes of . and of .a to .z start here


def read_stata(raw: bytes, name: str, decimal: str | None) -> Table:
    """Every kind of missing value, and empty text, is an empty cell."""
    try:
        if raw.startswith(b"<stata_dta>") and b"</stata_dta>" not in raw[-100:]:
            raise EOFError("its end is missing")  # pandas may only lose the labels
        # pandas' own levels refuse a repeated label, and mix numbers with labels.
        with StataReader(io.BytesIO(raw), convert_categoricals=False) as reader:
            frame, label_sets = reader.read(), reader.value_labels()
            set_names = reader._lbllist  # nothing public says which set a column has
    except Exception as error:  # pandas lets the errors of struct and NumPy through
        raise InputError(
            f"{name} is not a whole Stata file ({label(error)}). Copy or save it again."
        ) from None
    frame, caveats = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), {}
    for position, (title, values) in enumerate(list(frame.items())):
        labels = _labels(label_sets.get(set_names[position], {}))
        if values.dtype.kind == "O":
            values = values.mask(values == "")
        elif values.dtype.kind == "i":
            values = values.astype("int64")  # arithmetic on Stata's bytes would wrap around
        if values.dtype.kind in "if" and labels and values.isin(labels).any():
            values, caveat = _with_labels(values, labels)
            if caveat:
                caveats[position] = f"Column {quote(title)} of {name} {caveat}"
        frame.isetitem(position, values)
    return Table(frame, name, decimal, "file", caveats=caveats)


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

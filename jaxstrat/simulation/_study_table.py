"""A study as a table for people."""

import math
from collections.abc import Mapping

import numpy as np

from jaxstrat._base.console import aligned, printable
from jaxstrat.simulation._performance import (
    MEASURES,
    SHARES,
    Performance,
    all_terms,
    all_values,
    worth_showing,
)

_MOST_TERMS = 50
_SIGNIFICANT_DIGITS = 4
# A column that would need more digits than this, on either side of the point, gets exponents.
_MOST_DIGITS = 6
_OVERALL = ("failed", "flagged")
_BY_TERM = tuple(measure for measure in MEASURES if measure not in _OVERALL)


def tabulate(records: Mapping[str, Performance], replicates: int, level: float) -> str:
    """For each term a row for each estimator, and then how often each estimator failed."""
    shown, terms = worth_showing(records, _BY_TERM) or ["bias"], all_terms(records)
    rows = [["", *(measure.replace("_", " ") for measure in shown)]]
    for term in terms[:_MOST_TERMS]:
        having = {name: record for name, record in records.items() if term in record.names}
        columns = [_column(having, measure, term) for measure in shown]
        rows += [[term], *map(list, zip([f"  {name}" for name in having], *columns, strict=True))]
    if len(terms) > _MOST_TERMS:
        rows.append([f"… and {len(terms) - _MOST_TERMS:,} more"])

    overall = worth_showing(records, _OVERALL)
    columns = [_column(records, measure, None) for measure in overall]
    failures = [["", *overall], *map(list, zip(records, *columns, strict=True))]

    heading = f"{replicates:,} replicate{'s' * (replicates > 1)}"
    heading += f", {100 * level:g}% intervals" * ("coverage" in shown)
    parts = [f"{heading}. Monte Carlo errors are in brackets.", aligned(rows), aligned(failures)]
    if all_values(records, "failed").any():
        parts.append("Every other measure leaves out the replicates that failed.")
    return printable("\n\n".join(parts))


def _column(records: Mapping[str, Performance], measure: str, term: str | None) -> list[str]:
    pairs = np.empty((len(records), 2))
    for pair, record in zip(pairs, records.values(), strict=True):
        both = np.array([getattr(record, measure), getattr(record.mcse, measure)])
        pair[:] = both if term is None else both[:, record.names.index(term)]
    if measure in SHARES:
        return ["" if np.isnan(v) else f"{_percent(v)} ({100 * e:.1f})" for v, e in pairs]
    form = _number_format(*pairs.T)
    return [
        "" if np.isnan(v) else format(v, form) + f" ({e:{form}})" * bool(np.isfinite(e))
        for v, e in pairs
    ]


def _percent(share: float) -> str:
    """Only never reads as 0%, and only always as 100%."""
    text = f"{share:.1%}"
    return text if share in (0, 1) else {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text)


def _number_format(values: np.ndarray, errors: np.ndarray) -> str:
    """Decimals enough for the first digit of each error, unless that is tiny beside its value."""
    finest = np.fmax(errors, np.abs(values) / 10 ** (_SIGNIFICANT_DIGITS - 1))
    finest = finest[np.isfinite(finest) & (finest > 0)]
    if not finest.size:
        return "g"
    decimals = max(0, -math.floor(math.log10(finest.min())))
    huge = np.abs(values[np.isfinite(values)]).max() >= 10**_MOST_DIGITS
    return ".2e" if decimals > _MOST_DIGITS or huge else f"z.{decimals}f"

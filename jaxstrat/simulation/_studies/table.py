"""A study as a table for people."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxstrat._base.console import aligned, printable
from jaxstrat.simulation._studies.performance import (
    SHARES,
    Performance,
    all_measures,
    all_terms,
    all_values,
    is_by_term,
    of_term,
    worth_showing,
)

_MOST_TERMS, _MOST_SETTINGS = 50, 24
_SIGNIFICANT_DIGITS = 4
# A column that would need more digits than this, on either side of the point, gets exponents.
_MOST_DIGITS = 6


def tabulate(
    parts: Sequence[tuple[str, Mapping[str, Performance]]], replicates: int, level: float
) -> str:
    """The `parts` are the estimators' records in each setting, after its title."""
    heading = f"{replicates:,} replicate{'s' * (replicates > 1)}"
    if any(worth_showing(records, ["coverage"]) for _, records in parts):
        heading += f", {100 * level:g}% intervals"
    blocks = [f"{heading}. Monte Carlo errors are in brackets."]
    for title, records in parts[:_MOST_SETTINGS]:
        blocks += [title, *_tables(records)]
    if len(parts) > _MOST_SETTINGS:
        blocks.append(f"… and {len(parts) - _MOST_SETTINGS:,} more settings, which tidy() gives.")
    if any(all_values(records, "failed").any() for _, records in parts):
        blocks.append("Every other measure leaves out the replicates that failed.")
    return printable("\n\n".join(filter(None, blocks)))


def _tables(records: Mapping[str, Performance]) -> list[str]:
    """For each term a row for each estimator, and then the measures of each whole fit."""
    measures = worth_showing(records, all_measures(records.values()))
    by_term = [measure for measure in measures if is_by_term(records.values(), measure)]
    shown, terms = by_term or ["bias"], all_terms(records)
    rows = [["", *(measure.replace("_", " ") for measure in shown)]]
    for term in terms[:_MOST_TERMS]:
        having = {name: record for name, record in records.items() if term in record.names}
        columns = [_column(having, measure, term) for measure in shown]
        rows += [[term], *map(list, zip([f"  {name}" for name in having], *columns, strict=True))]
    if len(terms) > _MOST_TERMS:
        rows.append([f"… and {len(terms) - _MOST_TERMS:,} more"])

    # The table above has told the squared error, as rmse.
    overall = [measure for measure in measures if measure not in (*by_term, "squared_error")]
    columns = [_column(records, measure, None) for measure in overall]
    titles = [measure.replace("_", " ") for measure in overall]
    whole = [["", *titles], *map(list, zip(records, *columns, strict=True))]
    return [aligned(rows), aligned(whole)]


def _column(records: Mapping[str, Performance], measure: str, term: str | None) -> list[str]:
    pairs = np.array([of_term(record, measure, term) for record in records.values()])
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

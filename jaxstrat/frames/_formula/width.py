"""The limit on a formula's columns, which is checked before any are made."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sized
from numbers import Real
from typing import Any

from formulaic.parser.types import Term

from jaxstrat._base.errors import InputError
from jaxstrat.frames._table.messages import quote

MAX_COLUMNS = 1000
# The arguments by which a transform is asked for some number of columns.
_SIZES = "df", "degree", "knots", "levels"


def columns_asked(transform: Callable[..., Any], *args: Any, **keywords: Any) -> int:
    """At least how many a call makes, as far as its arguments say. Too many are refused."""
    given = dict(zip(inspect.signature(transform).parameters, args, strict=False)) | keywords
    sizes = (given.get(name, 0) for name in _SIZES)
    counts = (len(size) if isinstance(size, Sized) else size for size in sizes)
    most = max((int(float(count)) for count in counts if isinstance(count, Real)), default=0)
    if most > MAX_COLUMNS:
        raise too_wide(f"It makes {most:,} columns or more")
    return most


def check_width(
    terms: Iterable[Term], levels: Mapping[str, int], widths: Mapping[str, int]
) -> None:
    """Refuse terms that make too many columns, given each factor's levels or own columns."""
    spanned: dict[frozenset[str], int] = {}
    for term in terms:
        numeric = [factor.expr for factor in term.factors if factor.expr in widths]
        coded = [factor.expr for factor in term.factors if levels.get(factor.expr, 0) > 1]
        width = math.prod(widths[factor] for factor in numeric)
        total = width * math.prod(levels[factor] for factor in coded)
        if total <= MAX_COLUMNS:
            # Terms share their lower-order parts, and each part is coded once.
            for size in range(len(coded) + 1):
                for part in itertools.combinations(coded, size):
                    columns = width * math.prod(levels[factor] - 1 for factor in part)
                    spanned[frozenset([*numeric, *part])] = columns
            total = sum(spanned.values())
        if total > MAX_COLUMNS:
            raise too_wide(f"With {quote(term)}, the formula makes {total:,} columns or more")


def too_wide(problem: str) -> InputError:
    return InputError(
        f"{problem}, and the limit is {MAX_COLUMNS:,} columns. Use fewer interactions or levels, "
        "or build the features yourself and call jaxstrat.fit."
    )

"""What the columns of a table of estimates stand for."""

from collections.abc import Iterable
from typing import Any

COLUMNS = ["term", "estimate", "std_error", "lower", "upper", "gain"]


def is_leaderboard(columns: Iterable[Any]) -> bool:
    """The user's own columns may be called `player` or `rank` too."""
    return {"best_rank", "worst_rank"} <= set(columns)


def key_columns(columns: Iterable[Any]) -> list[Any]:
    """Those that say what a row is. In `js.evaluate`, `term` follows the two that it repeats."""
    names = list(columns)
    ranks = ("rank", "best_rank", "worst_rank") * is_leaderboard(names)
    keys = [name for name in names if name not in (*COLUMNS[1:], "p_value", "note", *ranks)]
    if "term" in keys and {"system", "metric"} <= set(keys[: keys.index("term")]):
        keys.remove("term")
    return keys

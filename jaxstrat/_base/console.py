"""Text for people: aligned tables, wrapped notes and progress bars, on any console."""

import sys
import textwrap
from collections.abc import Collection, Sequence
from typing import Any

import jax


def printable(text: str) -> str:
    """`text` with an escape, such as \\u2265, for each letter that standard output can't encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def aligned(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> str:
    """A table whose columns are flush right, but for those in `left`.

    A row that is shorter than the first is a heading, and takes no part in the widths.
    """
    full = [row for row in rows if len(row) == len(rows[0])]
    widths = [max(map(len, column)) for column in zip(*full, strict=True)]

    def padded(position: int, cell: str) -> str:
        return cell.ljust(widths[position]) if position in left else cell.rjust(widths[position])

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows)


def wrapped(note: str) -> str:
    return textwrap.fill(note, 96, subsequent_indent="  ")


def interval_titles(level: float) -> tuple[str, str]:
    """Such as 2.5% and 97.5%."""
    return f"{50 - 50 * level:.4g}%", f"{50 + 50 * level:.4g}%"


def progress_bar(total: int, unit: str, shown: bool = True) -> Any:
    """It appears after a second, and only on the first process's terminal."""
    from tqdm import tqdm

    shown = shown and sys.stderr is not None and sys.stderr.isatty() and not jax.process_index()
    return tqdm(total=total, unit=unit, delay=1, leave=False, disable=not shown)

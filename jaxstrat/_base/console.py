"""Text for people: aligned tables and wrapped notes, whichever letters the console has."""

import sys
import textwrap
from collections.abc import Collection, Sequence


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

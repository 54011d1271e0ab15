"""Text that can be printed, whichever letters the console has."""

import sys


def printable(text: str) -> str:
    """`text` with an escape, such as \\u2265, for each letter that standard output can't encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)

"""Text as the command prints it."""

import re
from typing import Any


def one_line(message: str, options: dict[str, Any]) -> str:
    """A library's message, with its arguments spelled as this command's flags."""

    def flag(match: re.Match[str]) -> str:
        return "--" + match[1].replace("_", "-") if match[1] in options else match[0]

    return printable(re.sub(r"`(\w+)`", flag, " ".join(message.split())))


def printable(line: str) -> str:
    """A cell must not be able to send escape codes to the terminal."""
    joiners = "\u200c\u200d"  # part of the spelling of Persian, and of emoji
    return "".join(c if c.isprintable() or c in joiners else repr(c)[1:-1] for c in line)

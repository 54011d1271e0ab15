"""Text as the command prints it."""

import re
from collections.abc import Collection


def with_flags(text: str, options: Collection[str]) -> str:
    """The library's text, with its arguments spelled as this command's flags."""

    def flag(match: re.Match[str]) -> str:
        return "--" + match[1].replace("_", "-") if match[1] in options else match[0]

    return re.sub(r"`(\w+)`", flag, text)


def one_line(message: str, options: Collection[str]) -> str:
    return escaped(with_flags(" ".join(message.split()), options))


def escaped(text: str) -> str:
    """A cell must not be able to send escape codes to the terminal."""
    kept = "\n\u200c\u200d"  # the joiners are part of the spelling of Persian, and of emoji
    return "".join(c if c.isprintable() or c in kept else repr(c)[1:-1] for c in text)

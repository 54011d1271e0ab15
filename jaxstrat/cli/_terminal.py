"""Text as the command prints it, and its figures."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np


def with_flags(text: str, options: Collection[str]) -> str:
    """The library's text, with its arguments spelled as this command's flags."""

    def flag(match: re.Match[str]) -> str:
        name, value = match.groups("")
        return f"--{name.replace('_', '-')} {value}".rstrip() if name in options else match[0]

    return re.sub(r'`(\w+)(?:="(\w+)")?`', flag, text)


def one_line(message: str, options: Collection[str]) -> str:
    return escaped(with_flags(" ".join(message.split()), options))


def escaped(text: str) -> str:
    """A cell must not be able to send escape codes to the terminal."""
    kept = "\n\u200c\u200d"  # the joiners are part of the spelling of Persian, and of emoji
    return "".join(c if c.isprintable() or c in kept else repr(c)[1:-1] for c in text)


def save_figure(estimates: Any, level: float, path: str) -> None:
    from jaxstrat.plot._drawing import pyplot
    from jaxstrat.plot._intervals import intervals

    pyplot().switch_backend("agg")  # it needs no display
    figure = np.ravel(intervals(estimates, level=level))[0].figure
    figure.savefig(path, dpi=150)
    pyplot().close(figure)

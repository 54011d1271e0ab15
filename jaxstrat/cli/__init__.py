"""The `jaxstrat` command.

Each subcommand is a file. Its `add_to` sets two functions of the options: `mistake`, which names
flags that don't go together, and `run`, which gives the text to print.
"""

import argparse
import contextlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from jaxstrat._base.errors import JaxstratError, JaxstratWarning
from jaxstrat._version import __version__
from jaxstrat.cli import _evaluate, _fit, _plan
from jaxstrat.cli._terminal import one_line


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The exit status is 0, or 2 for a mistake in the call, or else 1."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # for a console that lacks a letter
    parser = _parser()
    options = vars(parser.parse_args(argv))
    run, mistake = options.pop("run"), options.pop("mistake")(options)
    if mistake:
        parser.error(one_line(mistake, options))

    def tell(kind: str, message: object) -> None:
        print(f"jaxstrat: {kind}: {one_line(str(message), options)}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", JaxstratWarning)
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            # What the user's own model prints must not end up in the JSON.
            with contextlib.redirect_stdout(sys.stderr):
                output = run(dict(options))
        print(output, flush=True)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except JaxstratError as error:
        tell("error", error)
        return 1
    except Exception as error:  # a formula and a model file are code, and may raise anything
        tell("error", f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}")
        return 1
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jaxstrat: error: {message}. See `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="jaxstrat",
        description="Fit a model to a table in which only some rows are labeled.",
        epilog=f"example: {_fit.EXAMPLE}",
    )
    parser.add_argument("--version", action="version", version=f"jaxstrat {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _fit.add_to(commands)
    _evaluate.add_to(commands)
    _plan.add_to(commands)
    return parser

"""The `jaxstrat` command: `fit_formula` on a file."""

import argparse
import contextlib
import dataclasses
import io
import json
import os
import re
import runpy
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jaxstrat._base.errors import InputError, JaxstratError, JaxstratWarning
from jaxstrat._version import __version__

_EXAMPLE = 'jaxstrat fit reviews.csv "human ~ length + C(topic)" --model logistic --strata judge'
_FILE_OPTIONS = ("sep", "decimal", "encoding", "header_row", "sheet")
_NEEDS = {
    "by": ("marginal_effects", "average_predictions", "outcome_means"),
    "at": ("marginal_effects", "average_predictions"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The exit status is 0, or 2 for a mistake in the call, or else 1."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # for a console that lacks a letter
    parser = _parser()
    options = vars(parser.parse_args(argv))
    for name, partners in _NEEDS.items():
        if options[name] and not any(options[partner] for partner in partners):
            needed = " or ".join(f"`{partner}`" for partner in partners)
            parser.error(_one_line(f"`{name}` has no meaning without {needed}", options))

    def tell(kind: str, message: object) -> None:
        print(f"jaxstrat: {kind}: {_one_line(str(message), options)}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", JaxstratWarning)
            warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation")
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            # What the user's own model prints must not end up in the JSON.
            with contextlib.redirect_stdout(sys.stderr):
                output = _fit(dict(options))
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


def _fit(options: dict[str, Any]) -> str:
    from jaxstrat.frames import fit_formula
    from jaxstrat.frames._files import read_file
    from jaxstrat.frames._requests import Requests

    _use_compilation_cache()
    level, as_json = options.pop("level"), options.pop("json")
    layout = {name: options.pop(name) for name in _FILE_OPTIONS}
    options["data"] = read_file(options.pop("file"), **layout)
    options["model"] = _model(options["model"])
    learning = options["learn"] is not None
    for name in "strata", "calibrate", "learn", "by":
        options[name] = _columns(options[name], options["data"].names)
    options["learn"] = options["learn"] or learning
    for name in "pool", "marginal":
        if isinstance(options[name], str):
            # Where the table lies differs from file to file; how they were saved seldom does.
            options[name] = read_file(options[name], **layout | {"header_row": None, "sheet": None})
    requests = Requests(*(options.pop(field.name) for field in dataclasses.fields(Requests)))
    fit = fit_formula(**options)
    if as_json:
        stored = fit.to_dict(level) | requests.as_dict(fit, level)
        return json.dumps(stored, indent=2, allow_nan=False)
    text = "\n\n".join([fit.summary(level), *requests.as_text(fit, level)])
    return "\n".join(map(_printable, text.splitlines()))


def _columns(given: list[str | None] | None, names: list[str]) -> list[str] | None:
    """Split "a,b" into two names, unless it is the name of one column."""
    texts = [text for text in given or [] if text is not None]
    return [part for text in texts for part in ([text] if text in names else _list(text))] or None


def _model(text: str) -> Any:
    """A built-in's name as it is, or the model that `file.py:name` defines."""
    path, _, name = text.rpartition(":")
    if text.endswith(".py"):
        raise InputError(f"Say which model in the file to use, as in --model {text}:name.")
    if not path:
        return text
    if not Path(path).is_file():
        raise InputError(f"There is no file {path} to load the model from.")
    sys.path.insert(0, str(Path(path).resolve().parent))  # as when the file is run as a script
    try:
        defined = runpy.run_path(path)
    except (Exception, SystemExit) as error:
        raise InputError(f"Running {path} failed with {type(error).__name__}: {error}") from None
    from jaxstrat.models._model import Model

    models = [key for key, value in defined.items() if isinstance(value, Model)]
    if name not in models:
        found = f"It has {', '.join(models)}" if models else f"Add {name} = js.Model(...) to it"
        raise InputError(f"{path} has no js.Model called {name!r}. {found}.")
    return defined[name]


def _use_compilation_cache() -> None:
    """Keep compiled programs for the next run, if there is a folder that only we can write to."""
    import jax
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = platformdirs.user_cache_path("jaxstrat", appauthor=False)
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.stat()
        except OSError:
            return
        # JAX runs the programs that it finds there.
        if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _one_line(message: str, options: dict[str, Any]) -> str:
    """A library's message, with its arguments spelled as this command's flags."""

    def flag(match: re.Match[str]) -> str:
        return "--" + match[1].replace("_", "-") if match[1] in options else match[0]

    return _printable(re.sub(r"`(\w+)`", flag, " ".join(message.split())))


def _printable(line: str) -> str:
    """A cell must not be able to send escape codes to the terminal."""
    joiners = "\u200c\u200d"  # part of the spelling of Persian, and of emoji
    return "".join(c if c.isprintable() or c in joiners else repr(c)[1:-1] for c in line)


def _list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _pairs(text: str) -> dict[str, float]:
    pairs = [part.rpartition("=") for part in _list(text)]
    with contextlib.suppress(ValueError):
        found = {key.strip(): float(value) for key, _, value in pairs if key}
        if len(found) == len(pairs):
            return found
    raise argparse.ArgumentTypeError(f"expected each name once, as in a=0.3,b=0.7, not {text!r}")


def _pairs_or_file(text: str) -> dict[str, float] | str:
    return _pairs(text) if "=" in text and not os.path.exists(text) else text


def _values(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not name.strip() or not all(_list(values)):
        raise argparse.ArgumentTypeError(f"expected a name and values, like x=1,2, not {text!r}")
    return name.strip(), _list(values)


def _penalty(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return text if text == "firth" else float(text)
    raise argparse.ArgumentTypeError(f"expected a number or the word firth, not {text!r}")


def _level(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number between 0 and 1, like 0.95, not {text!r}")


def _separator(text: str) -> str:
    from jaxstrat.frames._delimited import is_separator

    if not is_separator(sep := {"tab": "\t", "\\t": "\t"}.get(text, text)):
        raise argparse.ArgumentTypeError(f"expected one character or the word tab, not {text!r}")
    return sep


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jaxstrat: error: {message}. See `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="jaxstrat",
        description="Fit a model to a table in which only some rows are labeled.",
        epilog=f"example: {_EXAMPLE}",
    )
    parser.add_argument("--version", action="version", version=f"jaxstrat {__version__}")
    fit = parser.add_subparsers(required=True, metavar="fit").add_parser(
        "fit",
        help="fit a formula to a file, and print estimates with intervals",
        description="Fit FORMULA to FILE. A row whose outcome is empty is unlabeled.",
        epilog=f"example: {_EXAMPLE}",
        allow_abbrev=False,
    )
    fit.add_argument("file", metavar="FILE", help="a CSV, TSV, Parquet or xlsx file")
    fit.add_argument("formula", metavar="FORMULA", help='such as "y ~ x"; it is run as Python code')

    add = fit.add_argument_group("the model").add_argument
    add(
        "--model",
        default="logistic",
        help="logistic (the default), probit, linear, poisson, negative_binomial, quantile, cox, "
        "mean, softmax, ordinal, or file.py:name for your own",
    )
    add("--event", metavar="VALUE", help="which of the outcome's two values counts as 1")
    add("--levels", type=_list, metavar="A,B,C", help="the outcome's classes, in order")
    add("--tau", type=_level, help="which quantile, for --model quantile (default: 0.5)")
    add("--penalty", type=_penalty, default=0.0, help="a number for a ridge penalty, or firth")

    add = fit.add_argument_group("what the unlabeled rows tell (choose one)").add_argument
    add(
        "--learn",
        action="append",
        nargs="?",
        metavar="COLUMN",
        help="predict the outcome from it and the formula's terms; or several: a,b; or none",
    )
    add("--strata", action="append", metavar="COLUMN", help="match its shares; or several: a,b")
    add("--predictions", metavar="COLUMN", help="another system's guess at every row's outcome")
    add("--calibrate", action="append", metavar="COLUMN", help="match its mean; or several: a,b")

    add = fit.add_argument_group("the target (by default, every row of FILE)").add_argument
    add("--pool", metavar="FILE", help="a separate, fair sample of it")
    add(
        "--marginal",
        type=_pairs_or_file,
        metavar="SHARES",
        help="a=0.3,b=0.7 by stratum, or a file",
    )
    add("--means", type=_pairs, metavar="MEANS", help="x=1.5,z=0 for the --calibrate columns")

    add = fit.add_argument_group("the sampling").add_argument
    add("--groups", metavar="COLUMN", help="rows that are not independent share a group")
    add("--base-weights", metavar="COLUMN", help="1 / each row's chance of being labeled")
    add("--min-count", type=int, metavar="N", help="merge strata due fewer labels (default: 5)")

    add = fit.add_argument_group("further answers, after the summary").add_argument
    add("--p-values", action="store_true", help="the coefficients with their p-values")
    add("--exponentiate", action="store_true", help="as odds, rate or hazard ratios; contrasts too")
    add("--contrast", action="append", metavar="TEXT", help='such as "a - b"; may be repeated')
    add("--marginal-effects", action="store_true", help="of each variable, over the target")
    add("--average-predictions", action="store_true", help="of the model, over the target")
    add("--outcome-means", action="store_true", help="which hold even if the model is wrong")
    add("--by", action="append", metavar="COLUMN", help="those three by subgroup; or several: a,b")
    add("--at", action="append", type=_values, metavar="X=1,2", help="give every row these values")
    add("--simultaneous", action="store_true", help="each table's intervals hold all at once")

    add = fit.add_argument_group("the output").add_argument
    add("--level", type=_level, default=0.95, help="of the intervals (default: 0.95)")
    add(
        "--covariance",
        choices=["jackknife", "plugin"],
        default="jackknife",
        help="(default: jackknife)",
    )
    add("--json", action="store_true", help="print one JSON object in place of the summary")

    add = fit.add_argument_group("the file (each is detected if not given)").add_argument
    add("--sep", type=_separator, metavar="CHAR", help="the separator, such as ';' or tab")
    add("--decimal", choices=[".", ","], metavar="CHAR", help="the decimal mark: '.' or ','")
    add("--encoding", metavar="NAME", help="such as cp1250 or shift-jis")
    add("--header-row", type=int, metavar="N", help="the row of column names, counting from 1")
    add("--sheet", metavar="NAME", help="the sheet of an xlsx workbook")
    return parser

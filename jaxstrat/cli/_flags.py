"""The flags that the subcommands share, and the types of their values."""

import argparse
import contextlib
import os


def add_file(parser: argparse.ArgumentParser) -> None:
    kinds = "CSV, TSV, JSON Lines, JSON, Stata, Parquet or xlsx; may be gzipped"
    parser.add_argument("file", metavar="FILE", help=kinds)


def add_fit_flags(parser: argparse.ArgumentParser) -> None:
    """The file, the formula and the options of `fit_formula`."""
    add_file(parser)
    parser.add_argument(
        "formula",
        metavar="FORMULA",
        help='such as "y ~ x" or "winner ~ versus(a, b)"; it is run as code',
    )

    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        default="logistic",
        help="logistic (the default), probit, linear, poisson, negative_binomial, quantile, cox, "
        "mean, softmax, ordinal, bradley_terry, or file.py:name for your own",
    )
    add("--event", metavar="VALUE", help="which of the outcome's two values counts as 1")
    add("--levels", type=comma_list, metavar="A,B,C", help="the outcome's classes, in order")
    add("--tau", type=fraction, help="which quantile, for --model quantile (default: 0.5)")
    add(
        "--penalty", type=_penalty, default=0.0, help="a number for a ridge penalty, auto, or firth"
    )
    add("--dear", action="append", metavar="COLUMN", help="labeled rows have it; or several: a,b")
    add_weighting_flags(parser)


def add_weighting_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what the unlabeled rows tell (choose one)").add_argument
    add(
        "--learn",
        action="append",
        nargs="?",
        metavar="COLUMN",
        help="predict the outcome from it and any terms or systems; or several: a,b; or none",
    )
    add("--strata", action="append", metavar="COLUMN", help="match its shares; or several: a,b")
    add(
        "--predictions",
        metavar="COLUMN",
        help="a guess at every row's outcome; or at the --dear columns: a=guess_a,b=guess_b",
    )
    add("--calibrate", action="append", metavar="COLUMN", help="match its mean; or several: a,b")

    add = parser.add_argument_group("the target (by default, every row of FILE)").add_argument
    add("--pool", metavar="FILE", help="a separate, fair sample of it")
    add(
        "--marginal",
        type=_pairs_or_file,
        metavar="SHARES",
        help="a=0.3,b=0.7 by stratum, or a file",
    )
    add("--means", type=_pairs, metavar="MEANS", help="x=1.5,z=0 for the --calibrate columns")

    add = parser.add_argument_group("the sampling").add_argument
    add("--groups", action="append", metavar="COLUMN", help="shared by dependent rows; or two: a,b")
    add("--base-weights", metavar="COLUMN", help="1 / each row's chance of being labeled")
    add("--chances", metavar="COLUMN", help="in place of that, the chance (default: label_chance)")
    add("--pool-weights", metavar="COLUMN", help="a survey's weights, for all the rows")
    add("--design-strata", metavar="COLUMN", help="the strata in which the survey was drawn")
    add("--population-size", metavar="SIZE", help="rows or groups; a number or a column")
    add("--min-count", type=int, metavar="N", help="merge strata due fewer labels (default: 5)")


def add_answer_flags(parser: argparse.ArgumentParser) -> None:
    """For a subcommand that prints estimates."""
    add = parser.add_argument_group("the answer").add_argument
    add(
        "--shift",
        action=argparse.BooleanOptionalAction,
        help="with --learn or --predictions: undo a shift always, or never (default: if seen)",
    )
    add("--level", type=fraction, default=0.95, help="of the intervals (default: 0.95)")
    kinds = ["jackknife", "plugin"]
    add("--covariance", choices=kinds, default="jackknife", help="(default: jackknife)")
    add("--json", action="store_true", help="print one JSON object in place of the summary")
    add("--plot", type=_figure, metavar="FILE", help="also draw the estimates: .png, .pdf or .svg")


def add_file_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the file (each is detected if not given)").add_argument
    add("--sep", type=_separator, metavar="CHAR", help="the separator, such as ';' or tab")
    add("--decimal", choices=[".", ","], metavar="CHAR", help="the decimal mark: '.' or ','")
    add("--encoding", metavar="NAME", help="of text or old Stata, such as cp1250 or shift-jis")
    add("--header-row", type=int, metavar="N", help="the row of column names, counting from 1")
    add("--sheet", metavar="NAME", help="the sheet of an xlsx workbook")


def comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _pairs(text: str) -> dict[str, float]:
    pairs = [part.rpartition("=") for part in comma_list(text)]
    with contextlib.suppress(ValueError):
        found = {key.strip(): float(value) for key, _, value in pairs if key}
        if len(found) == len(pairs):
            return found
    raise argparse.ArgumentTypeError(f"expected each name once, as in a=0.3,b=0.7, not {text!r}")


def _pairs_or_file(text: str) -> dict[str, float] | str:
    return _pairs(text) if "=" in text and not os.path.exists(text) else text


def _penalty(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return text if text in ("auto", "firth") else float(text)
    raise argparse.ArgumentTypeError(f"expected a number, auto or firth, not {text!r}")


def _figure(path: str) -> str:
    if not path.lower().endswith((".png", ".pdf", ".svg")):
        raise argparse.ArgumentTypeError(f"expected a .png, .pdf or .svg file, not {path!r}")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise argparse.ArgumentTypeError(f"the folder of {path!r} doesn't exist")
    return path


def fraction(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number between 0 and 1, like 0.95, not {text!r}")


def _separator(text: str) -> str:
    from jaxstrat.frames._files.delimited import is_separator

    if not is_separator(sep := {"tab": "\t", "\\t": "\t"}.get(text, text)):
        raise argparse.ArgumentTypeError(f"expected one character or the word tab, not {text!r}")
    return sep

"""`jaxstrat plan`: `planning.choose` on a file."""

import argparse
import contextlib
import re
from pathlib import Path
from typing import Any

from jaxstrat.cli._flags import add_file_flags, add_fit_flags, fraction
from jaxstrat.cli._loading import column_list, load_arguments
from jaxstrat.cli._terminal import escaped, with_flags

EXAMPLE = 'jaxstrat plan reviews.csv "human ~ 1" --predictions judge --features topic --budget 300'


def add_to(commands: Any) -> None:
    plan = commands.add_parser(
        "plan",
        help="draw the rows to label next, and write them with their chances",
        description="Copy FILE, with the rows to label next marked in the column label_round. Give "
        "the options of the fit that you will make. If no row is labeled, a random pilot is drawn.",
        epilog=f"example: {EXAMPLE}",
        allow_abbrev=False,
    )
    plan.set_defaults(run=_run, mistake=_mistake)
    add = plan.add_argument_group("the plan (give --budget or --width)").add_argument
    add("--budget", type=int, metavar="N", help="how many more rows to label")
    add(
        "--width",
        action="append",
        type=_width,
        metavar="[TERM=]W",
        help="the widest interval wanted, from end to end; may be repeated with a TERM",
    )
    add("--terms", action="append", metavar="NAME", help="plan for it (default: all); repeatable")
    add("--features", action="append", metavar="COLUMN", help="may tell where labels matter; a,b")
    add("--floor", type=float, default=0.2, help="the share drawn evenly (default: 0.2)")
    add("--level", type=fraction, default=0.95, help="of the intervals (default: 0.95)")
    add("--seed", type=int, default=0, help="picks the draw (default: 0)")
    add("--out", metavar="FILE", help=".csv, .tsv, .xlsx or .parquet (default: FILE-round2.csv)")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add_fit_flags(plan)
    add_file_flags(plan)


def _mistake(options: dict[str, Any]) -> str | None:
    if (options["budget"] is None) == (options["width"] is None):
        return "give either `budget` or `width`"
    terms = [term for term, _ in options["width"] or []]
    if len(terms) > 1 and (not all(terms) or len(set(terms)) < len(terms)):
        return "each of several `width` must name its own term, as in x=0.1"
    return None


def _run(options: dict[str, Any]) -> str:
    from jaxstrat.frames._files.writing import check_destination
    from jaxstrat.planning._choose import choose

    flags, source = list(options), Path(options["file"])
    out, overwrite = options.pop("out"), options.pop("overwrite")
    if out is not None:
        check_destination(out, overwrite)
    load_arguments(options)
    options["features"] = column_list(options["features"], options["data"].names)
    widths = dict(options["width"] or [])
    options["width"] = widths.get("", widths or None)
    choice = choose(**options)
    text = choice.summary()
    if choice.rows.any():
        out = out or _next_name(source, choice.round)
        choice.write(out, overwrite=overwrite)
        text = f"Wrote {out}. {text}"
    return escaped(with_flags(text, flags))


def _next_name(source: Path, number: int) -> Path:
    from jaxstrat.frames._files.writing import WRITERS

    name = Path(source.name.removesuffix(".gz"))
    suffix = name.suffix if name.suffix.lower() in WRITERS else ".csv"
    return source.with_name(re.sub(r"-round\d+$", "", name.stem) + f"-round{number}{suffix}")


def _width(text: str) -> tuple[str, float]:
    term, _, value = text.rpartition("=")
    with contextlib.suppress(ValueError):
        return term.strip(), float(value)
    raise argparse.ArgumentTypeError(f"expected a number, or a term and one as x=0.1, not {text!r}")

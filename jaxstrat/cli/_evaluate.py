"""`jaxstrat evaluate`: `evaluate` on a file."""

import json
from typing import Any

from jaxstrat.cli._flags import (
    add_answer_flags,
    add_file,
    add_file_flags,
    add_weighting_flags,
    comma_list,
)
from jaxstrat.cli._loading import load_arguments
from jaxstrat.cli._terminal import escaped, save_figure

EXAMPLE = (
    "jaxstrat evaluate answers.csv --truth human --systems old,new --metrics f1,auc --by topic"
)


def add_to(commands: Any) -> None:
    evaluate = commands.add_parser(
        "evaluate",
        help="estimate how good some classifiers or judges are, from a few labels",
        description="Each system's metrics on all of FILE. A row with no truth is unlabeled.",
        epilog=f"example: {EXAMPLE}",
        allow_abbrev=False,
    )
    evaluate.set_defaults(run=_run, mistake=lambda options: None)
    add_file(evaluate)
    add = evaluate.add_argument_group("what to evaluate").add_argument
    add("--truth", required=True, metavar="COLUMN", help="the labels")
    add(
        "--systems",
        required=True,
        action="append",
        metavar="COLUMN",
        help="answers; or several: a,b",
    )
    add(
        "--metrics",
        type=comma_list,
        action="extend",
        metavar="A,B",
        help="accuracy (the default), precision, recall, f1, kappa, auc, brier, log_loss, "
        "calibration, mae or rmse",
    )
    add(
        "--by", action="append", metavar="COLUMN", help="its values are the slices; or several: a,b"
    )
    add("--threshold", type=float, default=0.5, help="where scores are cut (default: 0.5)")
    add("--event", metavar="VALUE", help="the class that precision, recall and the like are of")
    add("--levels", type=comma_list, metavar="A,B,C", help="the truth's classes")
    add_weighting_flags(evaluate)
    add_answer_flags(evaluate)
    add_file_flags(evaluate)


def _run(options: dict[str, Any]) -> str:
    from jaxstrat.frames import evaluate
    from jaxstrat.frames._answers.estimates import as_text
    from jaxstrat.frames._answers.report import plain_records

    load_arguments(options)
    as_json, figure, level = options.pop("json"), options.pop("plot"), options["level"]
    options |= {"metrics": options["metrics"] or "accuracy", "learn": options["learn"] or None}
    table = evaluate(**options)
    if figure:
        save_figure(table, level, figure)
    if as_json:
        stored = {"kind": "evaluation", "format_version": 1, "level": level}
        stored |= {"rows": plain_records(table), "notes": table.attrs["notes"]}
        return json.dumps(stored, indent=2, allow_nan=False)
    return escaped(as_text(table.drop(columns=["term"] + ["note"] * (not table.note.any())), level))

"""`jaxstrat fit`: `fit_formula` on a file."""

import argparse
import dataclasses
import json
from typing import Any

from jaxstrat.cli._flags import add_answer_flags, add_file_flags, add_fit_flags, comma_list
from jaxstrat.cli._loading import load_arguments
from jaxstrat.cli._terminal import escaped, save_figure

EXAMPLE = 'jaxstrat fit reviews.csv "human ~ length + C(topic)" --model logistic --strata judge'
_NEEDS = {
    "by": ("marginal_effects", "average_predictions", "outcome_means", "outcome_totals"),
    "at": ("marginal_effects", "average_predictions"),
}


def add_to(commands: Any) -> None:
    fit = commands.add_parser(
        "fit",
        help="fit a formula to a file, and print estimates with intervals",
        description="Fit FORMULA to FILE. A row whose outcome is empty is unlabeled.",
        epilog=f"example: {EXAMPLE}",
        allow_abbrev=False,
    )
    fit.set_defaults(run=_run, mistake=_mistake)
    add_fit_flags(fit)

    add = fit.add_argument_group("further answers, after the summary").add_argument
    add("--p-values", action="store_true", help="the coefficients with their p-values")
    add("--exponentiate", action="store_true", help="as odds, rate or hazard ratios; contrasts too")
    add("--contrast", action="append", metavar="TEXT", help='such as "a - b"; may be repeated')
    add("--marginal-effects", action="store_true", help="of each variable, over the target")
    add("--average-predictions", action="store_true", help="of the model, over the target")
    add("--outcome-means", action="store_true", help="which hold even if the model is wrong")
    add("--outcome-totals", action="store_true", help="likewise, over the whole population")
    add("--by", action="append", metavar="COLUMN", help="those four by subgroup; or several: a,b")
    add("--at", action="append", type=_values, metavar="X=1,2", help="give every row these values")
    add("--simultaneous", action="store_true", help="each table's intervals hold all at once")
    add_answer_flags(fit)
    add_file_flags(fit)


def _mistake(options: dict[str, Any]) -> str | None:
    for name, partners in _NEEDS.items():
        if options[name] and not any(options[partner] for partner in partners):
            needed = " or ".join(f"`{partner}`" for partner in partners)
            return f"`{name}` has no meaning without {needed}"
    return None


def _run(options: dict[str, Any]) -> str:
    from jaxstrat.frames import fit_formula
    from jaxstrat.frames._requests import Requests

    load_arguments(options)
    level, as_json, figure = (options.pop(name) for name in ("level", "json", "plot"))
    requests = Requests(*(options.pop(field.name) for field in dataclasses.fields(Requests)))
    fit = fit_formula(**options)
    if figure:
        save_figure(requests.to_draw(fit, level), level, figure)
    if as_json:
        stored = fit.to_dict(level) | requests.as_dict(fit, level)
        return json.dumps(stored, indent=2, allow_nan=False)
    return escaped("\n\n".join([fit.summary(level), *requests.as_text(fit, level)]))


def _values(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not name.strip() or not all(comma_list(values)):
        raise argparse.ArgumentTypeError(f"expected a name and values, like x=1,2, not {text!r}")
    return name.strip(), comma_list(values)

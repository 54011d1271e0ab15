"""Which of `fit_formula`'s options go together."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from jaxstrat._base.errors import InputError
from jaxstrat.frames._table.text import label

_WEIGHTINGS = ("strata", "predictions", "calibrate", "learn")
_NEEDS = {
    "pool": _WEIGHTINGS,
    "marginal": ("strata",),
    "min_count": ("strata",),
    "means": ("calibrate",),
    "learner": ("learn",),
    "shift": ("learn", "predictions"),
}


def check_options(options: dict[str, Any]) -> None:
    """Refuse arguments of `fit_formula` that contradict each other, or that would be ignored."""
    given = {name for name, value in options.items() if value is not None}
    given -= {"shift"} if options["shift"] is False else set()  # as the other weightings assume
    if len(chosen := [name for name in _WEIGHTINGS if name in given]) > 1:
        raise InputError(
            f"`{chosen[0]}` and `{chosen[1]}` each set the weights, so choose one. To use several "
            "columns at once, name them all in `learn`, in `strata` or in `calibrate`."
        )
    for name, partners in _NEEDS.items():
        if name in given and given.isdisjoint(partners):
            needed = " or ".join(f"`{partner}`" for partner in partners)
            raise InputError(f"`{name}` has no meaning without {needed}. Add that, or drop it.")
    for name in "marginal", "means":
        if {"pool", name} <= given:
            raise InputError(f"`pool` and `{name}` both describe the target. Give one of them.")
    if {"base_weights", "chances"} <= given:
        raise InputError("`base_weights` and `chances` say the same thing. Give one of them.")
    if "tau" in given and options["model"] != "quantile":
        raise InputError(
            '`tau` has no meaning unless `model` is "quantile". Choose that, or drop it.'
        )
    if options["covariance"] not in ("jackknife", "plugin"):
        raise InputError(
            f'`covariance` must be "jackknife" or "plugin", not {options["covariance"]!r}.'
        )
    _check_types(options, given)


def _check_types(options: dict[str, Any], given: set[str]) -> None:
    for name in given & {"base_weights", "chances", "pool_weights", "design_strata"}:
        if not isinstance(options[name], str):
            raise InputError(f"`{name}` takes the name of one column, as text, and not its values.")
    guesses = options["predictions"]
    names = [*guesses, *guesses.values()] if isinstance(guesses, Mapping) else [guesses]
    if "predictions" in given and not (names and all(isinstance(name, str) for name in names)):
        raise InputError(
            "`predictions` takes the name of one column, as text, and not its values. Or it maps "
            "the name of each `dear` column to that of its guesses."
        )
    size = options["population_size"]
    if isinstance(size, bool) or not isinstance(size, str | Real | None):
        raise InputError("`population_size` takes a number, or the name of one column.")


def column_names(value: Any, option: str) -> list[str]:
    """An option that names one column or several."""
    if value is None:
        return []
    names = list(value) if isinstance(value, list | tuple) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"`{option}` takes the names of columns, one or more, as text, and not their values."
        )
    return list(dict.fromkeys(map(label, names)))

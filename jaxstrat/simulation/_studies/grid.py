"""A study's settings, and the user's functions that take some of them."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._jax.fingerprint import by_value
from jaxstrat.models._model import as_pytree

Setting = dict[str, Any]

_MOST_SETTINGS, _LONGEST = 100_000, 40
_FORMS = (
    '`grid` must map names to lists of values, as in {"n": [100, 400], "bend": [0.0, 0.5]}, or be '
    'a list of settings, as in [{"n": 100, "bend": 0.0}].'
)


def read_grid(grid: Any) -> list[Setting]:
    """The last name changes fastest. With no grid there is one setting, of no names."""
    if grid is None:
        return [{}]
    if hasattr(grid, "columns"):  # a data frame has a setting in each row
        grid = grid.to_dict("records")
    if isinstance(grid, Mapping):
        lists = list(map(_listed, grid.values()))
        if (count := math.prod(map(len, lists))) > _MOST_SETTINGS:
            raise InputError(f"`grid` has {count:,} settings. The most is {_MOST_SETTINGS:,}.")
        grid = [dict(zip(grid, values, strict=True)) for values in product(*lists)]
    settings = _listed(grid)
    if not all(isinstance(setting, Mapping) and setting for setting in settings):
        raise InputError(_FORMS)
    names = list(settings[0])
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"The names in `grid` must be text, not {names!r}.")
    if other := next((setting for setting in settings if set(setting) != set(names)), None):
        raise InputError(f"Every setting must have the names {names}, but one has {list(other)}.")
    settings = [{name: plain(setting[name]) for name in names} for setting in settings]
    seen = set()
    for setting in settings:
        if (key := identity(setting)) in seen:
            raise InputError(f"`grid` has the setting {title(setting)} twice.")
        seen.add(key)
    return settings


def _listed(values: Any) -> list[Any]:
    if isinstance(values, str | Mapping | set) or not np.iterable(values):
        raise InputError(_FORMS)
    if not (values := list(values)):
        raise InputError(f"`grid` has an empty list. {_FORMS}")
    return values


def plain(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def identity(setting: Setting) -> tuple[Any, ...]:
    """Equal for equal settings, so 1 is 1.0 but not True."""
    return tuple(
        (name, value if is_number(value) and value == value else (type(value), by_value(value)))
        for name, value in setting.items()
    )


def float_names(settings: list[Setting]) -> tuple[str, ...]:
    """Those whose values are floats, with perhaps a whole number among them.

    Whole numbers alone stay Python's, since JAX's differ: it makes 0 of `10 ** -k`.
    """
    kinds = {name: {type(setting[name]) for setting in settings} for name in settings[0]}
    return tuple(name for name, kind in kinds.items() if {float} <= kind <= {int, float})


def label(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    text = getattr(value, "__name__", None) or str(
        value.tolist() if hasattr(value, "tolist") else value
    )
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"


def title(setting: Setting) -> str:
    return ", ".join(f"{name} = {label(value)}" for name, value in setting.items())


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Taker:
    """A user's function, and the names of the settings that it takes after its own arguments."""

    f: Callable[..., Any]
    takes: tuple[str, ...] = field(metadata={"static": True})

    def __call__(self, setting: Setting, *arguments: Any) -> Any:
        return self.f(*arguments, **{name: setting[name] for name in self.takes})


def taker(f: Any, names: Collection[str], subject: str, *arguments: str) -> Taker:
    """It takes the settings that it has parameters for, or all if it has `**keywords`."""
    counted = ("no argument", "one argument, ", "two arguments, ")[len(arguments)]
    demand = f"{subject} must be a function of {counted}{' and '.join(arguments)}"
    demand += f", and of any of the settings {list(names)}" * bool(names)
    if not callable(f):
        raise InputError(f"{demand}, not {type(f).__name__}.")
    if (signature := signature_of(f)) is None:
        return Taker(as_pytree(f), ())
    every = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    takes = tuple(name for name in names if every or name in signature.parameters)
    try:
        signature.bind(*arguments, **dict.fromkeys(takes))
    except TypeError as error:
        raise InputError(f"{demand}, but can't be called so: {error}.") from None
    return Taker(as_pytree(f), takes)


def signature_of(f: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(f)
    except ValueError:  # a built-in function that doesn't tell its arguments
        return None

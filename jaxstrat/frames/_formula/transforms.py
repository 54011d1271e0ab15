"""The functions and operators inside a term, with the meaning that a statistician gives them."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, basis_spline

from jaxstrat.frames._table.messages import listing

# A spline's slope at its ends is a difference over this much of its range.
_SLOPE_STEP = 1e-7


def exp10(x: Any) -> Any:
    return 10.0**x  # formulaic's is the tenth power of x


def bs(
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: int = 3,
    *args: Any,
    _state: Any = None,
    **kw: Any,
) -> Any:
    """B-splines that go on as straight lines beyond the labeled rows' range.

    The outer cubics would grow so fast there that a few rows of the pool outweigh all the labels.
    """
    state = {} if _state is None else _state
    knots = None if knots is None else sorted(knots)
    if "extrapolation" in kw or "knots" not in state:
        basis = basis_spline(x, df, knots, degree, *args, _state=state, **kw)
        low, high = state["lower_bound"], state["upper_bound"]
        if knots and not low <= knots[0] <= knots[-1] <= high:
            raise ValueError(f"a knot lies outside the range from {low:g} to {high:g}. Drop it.")
        return basis
    x, low, high = np.asarray(x, float), state["lower_bound"], state["upper_bound"]
    step = _SLOPE_STEP * (high - low)
    near = np.array([low - 2 * step, low - step, high + step, high + 2 * step])
    basis, outer = (
        basis_spline(at, df, knots, degree, *args, _state=state, extrapolation="extend", **kw)
        for at in (np.clip(x, low, high), near)
    )
    for key, ends in outer.items():
        below, above = (ends[1::2] - ends[::2]) / step
        basis[key] = basis[key] + below * np.minimum(x - low, 0) + above * np.maximum(x - high, 0)
    return basis


def C(data: Any, contrasts: Any = None, *, levels: Any = None, **keywords: Any) -> Any:
    """formulaic's would code a value that `levels` lacks as if it were the reference."""
    if levels is not None and (others := set(pd.Series(data).unique()).difference(levels)):
        raise ValueError(
            f"the column holds {listing(sorted(map(str, others)))}, outside of the nominated "
            "levels. Add them to the `levels=` of C(...)."
        )
    return TRANSFORMS["C"](data, contrasts, levels=levels, **keywords)


# What a term can name, besides columns and Python's built-ins.
LIBRARY: dict[str, Any] = {**TRANSFORMS, "exp10": exp10, "bs": bs, "C": C}
# The transforms that make several columns.
EXPANDING = [LIBRARY[name] for name in ("bs", "cc", "cr", "poly", "C", "hashed")]


def takes_state(function: Any) -> bool:
    """Whether it learns a centre, knots or the like, and keeps them in its argument `_state`."""
    return function is bs or getattr(function, "__is_stateful_transform__", False) is True


def call(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if isinstance(function, np.ufunc):
        if len(args) > function.nin:  # NumPy would write its result into the extra one
            raise TypeError(f"{name} takes {function.nin} argument(s), and no more.")
        # On true and false, NumPy's add is "or", and its exp and the like have 16 bits.
        if function is np.add or not any(types.startswith("?") for types in function.types):
            args = tuple(map(as_count, args))
    elif name in ("add", "radd", "sub", "rsub") and isinstance(owner, pd.Series):
        function = getattr(as_count(owner), name)
    result = function(*args, **keywords)
    if name in ("map", "apply") and is_categorical(result):
        # pandas keeps scores that are mapped from levels as levels, if no two of them are equal.
        return result.astype(float) if result.cat.categories.dtype.kind in "iuf" else result
    return result


def is_categorical(values: Any) -> bool:
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def as_count(values: Any) -> Any:
    """True and false as 1 and 0, so that they add up."""
    return values.astype(np.int64) if getattr(values, "dtype", None) == np.bool_ else values


def logical(name: str, left: Any, right: Any) -> Any:
    """`&`, `|` or `^` of two conditions. On numbers, Python would combine their bits."""
    if not all(np.ndim(side) and _is_condition(side) for side in (left, right)):
        if name == "xor":
            raise TypeError("^ is not a power inside a term. Write x**2.")
        raise TypeError("& and | join conditions, each in parentheses, as in (x > 0) & (z < 1).")
    return getattr(operator, name)(left != 0, right != 0)


def equality(name: str, *sides: Any) -> Any:
    """`==` or `!=` of two columns. pandas would compare levels only if both had the same ones."""
    plain = [side.astype(object) if is_categorical(side) else side for side in sides]
    if len({pd.api.types.infer_dtype(np.ravel(side)) == "string" for side in plain}) > 1:
        raise TypeError("it compares text with numbers, which are never equal. Code them alike.")
    return getattr(operator, name)(*plain)


def negation(values: Any) -> Any:
    if not _is_condition(values):
        raise TypeError("~ negates a condition in parentheses, as in ~(x > 0).")
    return values == 0


def _is_condition(values: Any) -> bool:
    array = np.asarray(values)
    return array.dtype.kind in "biuf" and bool(np.isin(array, (0, 1)).all())

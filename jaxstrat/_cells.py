"""Read an array of Python objects, such as a table of mixed types, cell by cell."""

from typing import Any

import numpy as np

from jaxstrat._errors import InputError


def is_missing(value: Any) -> bool:
    """True of None, NaN, NaT and pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:
        return True


def numbers_in(array: np.ndarray, name: str) -> np.ndarray:
    """The cells as numbers, with NaN for the missing ones. Text and dates are refused."""
    objects = array.dtype == object
    cells = array.ravel().tolist()
    if not (objects and set(map(type, cells)) <= {bool, int, float}):
        for i, cell in enumerate(cells):
            if objects and getattr(cell, "ndim", 0) > 0:
                raise ragged(name)
            if is_missing(cell):
                cells[i] = np.nan
            elif not objects or isinstance(cell, str) or not hasattr(cell, "__float__"):
                row = np.unravel_index(i, array.shape)[0] if array.ndim else 0
                shown = array.flat[i] if array.dtype.kind in "Mm" else cell
                raise InputError(
                    f"`{name}` must be numeric, but row {row} holds {shown!r}. "
                    "Encode it as numbers, or use js.fit_formula."
                )
    numbers = np.array(cells).reshape(array.shape)
    return numbers.astype(float) if numbers.dtype == object else numbers


def ragged(name: str) -> InputError:
    return InputError(
        f"The rows of `{name}` differ in length, or are held as separate objects. "
        "Stack them into one array, padded if need be."
    )

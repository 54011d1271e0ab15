"""The exceptions and the warning that an ordinary call can give."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import currentframe

import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.status import Status


class JaxstratError(Exception):
    """The base of every error that jaxstrat raises."""


class InputError(JaxstratError, ValueError):
    """A mistake of shape, argument or value."""

    # Set by `argument_error`, for a caller that has another name or a better remedy to give.
    _argument: str | None = None
    _problem: str = ""


class FitError(JaxstratError):
    """The input is well formed, but has no usable estimate. `status` says why."""

    def __init__(self, message: str, status: Status = Status.NOT_CONVERGED) -> None:
        super().__init__(message)
        self.status = status


class UnfittableInputError(FitError, InputError):
    """A fit that failed because of the values it was given, such as collinear columns."""


class JaxstratWarning(UserWarning):
    """A usable result with a caveat."""


def argument_error(argument: str, problem: str, remedy: str = "") -> InputError:
    """`problem` is the rest of a sentence that starts with the argument's name."""
    error = InputError(f"`{argument}` {problem} {remedy}".rstrip())
    error._argument, error._problem = argument, problem
    return error


_silent: ContextVar[bool] = ContextVar("silent", default=False)
_unwarned: ContextVar[bool] = ContextVar("unwarned", default=False)


@contextmanager
def unwarned() -> Iterator[None]:
    """Give no `JaxstratWarning` in this thread. Python's own filters are shared by all threads."""
    token = _unwarned.set(True)
    try:
        yield
    finally:
        _unwarned.reset(token)


@contextmanager
def silently() -> Iterator[None]:
    """Ordinary fits then end as traced ones do: in a status and flags, not errors and warnings."""
    token = _silent.set(True)
    try:
        with unwarned():
            yield
    finally:
        _silent.reset(token)


def is_silent() -> bool:
    return _silent.get()


def warn(message: str) -> None:
    """Give a `JaxstratWarning` that points at the first caller outside the package."""
    if _unwarned.get():
        return
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame, level = currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, JaxstratWarning, stacklevel=level)


def listed(names: Sequence[str], chosen: ArrayLike, most: int = 10) -> str:
    picked = [names[i] for i in np.flatnonzero(chosen).tolist()]
    return ", ".join(picked[:most]) + (f" and {len(picked) - most} more" if picked[most:] else "")

"""How a fit ended, and its caveats, as integers that survive `jit` and `vmap`.

The values are stored by `Fit.to_dict`, so they never change.
"""

import enum

import numpy as np

from jaxstrat._base.types import Array


class Status(enum.IntEnum):
    """How a fit ended. Anything but `OK` leaves NaN estimates."""

    OK = 0
    BAD_INPUT = 1
    NONFINITE_START = 2
    SEPARATED = 3
    SINGULAR = 4
    SADDLE = 5
    NOT_CONVERGED = 6
    UNREACHABLE = 7
    DEGENERATE = 8


class Flag(enum.IntFlag):
    """The caveats of a usable fit. Test one with `fit.flags & Flag.KINKED`."""

    UNEVEN_MERGE = 1
    LOST_LABELS = 2
    SMALL_POOL = 4
    UNGROUPED_POOL = 8  # only in fits that an earlier release stored
    SINGLE_LABEL = 16
    HIGH_LEVERAGE = 32
    NO_INTERVAL = 64
    KINKED = 128
    FEW_GROUPS = 256
    FEW_LABELS = 512
    NOT_OPTIMUM = 1024
    WILD_POOL = 2048
    THIN_DESIGN = 4096
    LONG_TAIL = 8192
    HELD_BY_PENALTY = 16384
    CROSSED_GROUPS = 32768  # only in fits that an earlier release stored
    COUPLED_ROWS = 65536
    TIED_LABELS = 131072
    UNBALANCED = 262144
    LONE_UNIT = 524288
    NO_OVERLAP = 1048576


def when(condition: Array, code: Status | Flag) -> Array:
    """`code` where `condition` holds, and otherwise 0: no failure, or no flag."""
    return np.int32(code) * condition


def first_failure(*statuses: Array) -> Array:
    """The first status that isn't `OK`."""
    result = statuses[-1]
    for status in reversed(statuses[:-1]):
        result = status + (status == 0) * result
    return result

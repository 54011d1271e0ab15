"""The slopes of a formula's columns in a variable, and the jumps that no slope shows.

A term is any code on pandas objects, so both are found from its values alone.
"""

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula.code import Use
from jaxstrat.frames._formula.coding import Coding, Values
from jaxstrat.frames._formula.expression import Expression
from jaxstrat.frames._sampling.subgroups import Selection
from jaxstrat.frames._table.messages import quote

# Each round makes a step, or a stretch that is searched, this many times shorter.
_SHRINK, _MOST_ROUNDS = 8, 30
# The first step is this share of a value. The value counts as no more than the variable's standard
# deviation, and as no less than the second share of that.
_STEP, _LEAST_VALUE = 1e-4, 1e-4
# Two rounds' slopes agree if they differ by the first share. Within the second, a difference that
# grows again is taken for rounding.
_AGREE, _NEARLY = 1e-7, 1e-3
# The stretches of each kind that are searched for a jump.
_STRETCHES = 200
# A jump counts if it is this share of a factor's spread, or failing that of its size.
_JUMP, _ROUNDING = 1e-6, 1e-11


@np.errstate(all="ignore")
def slopes(coding: Coding, values: Values, use: Use, rows: Selection) -> np.ndarray:
    """Central differences over ever shorter steps until two agree, and Richardson's limit."""
    own, positions = values[use].to_numpy(float), np.flatnonzero(rows.mask)
    spread = (own.std() if np.ptp(own) else abs(own[0])) or 1.0
    step = _STEP * np.where(own != 0, abs(own).clip(_LEAST_VALUE * spread, spread), spread)

    def difference(some: np.ndarray, step: np.ndarray) -> np.ndarray:
        mask = np.zeros_like(rows.mask)
        mask[positions[some]] = True
        ends = own[some] - step[some], own[some] + step[some]
        down, up = (
            coding.unchecked_matrix(_moved(values, some, use, end), rows.table, mask)
            for end in ends
        )
        return (up - down) / (ends[1] - ends[0])[:, None]

    left, error = np.arange(len(own)), np.full(len(own), np.inf)
    coarse = difference(left, step)
    best, typical = np.zeros_like(coarse), abs(np.nan_to_num(coarse, posinf=0, neginf=0)).mean(0)
    for _ in range(_MOST_ROUNDS):
        step = step / _SHRINK
        fine = difference(left, step)
        change = np.where(fine == coarse, 0.0, abs(fine - coarse) / (abs(fine) + typical)).max(1)
        change = np.where(np.isfinite(fine + coarse).all(1), change, np.inf)
        better = change < error[left]
        best[left[better]] = (fine + (fine - coarse) / (_SHRINK**2 - 1))[better]
        error[left[better]] = change[better]
        going = error[left] > np.where(better, _AGREE, _NEARLY)
        left, coarse = left[going], fine[going]
        if not len(left):
            break
    if (error > _NEARLY).any():
        raise InputError(
            f"The model has no slope in {quote(use.name)} in "
            f"{rows.table.row(positions[error.argmax()])}, which is at a jump or at the edge of a "
            "term's domain. Compare `average_predictions` at some values."
        )
    return best


@np.errstate(all="ignore")
def jumps(factor: Expression, values: Values, use: Use) -> bool:
    """Whether it has a jump within the variable's range, with the other columns as in some rows.

    Each stretch is cut into pieces, and the search goes on in the one that changes most unlike the
    others. A curve or a kink soon looks straight, and a jump never does.
    """
    own, rng = values[use].to_numpy(float), np.random.default_rng(0)
    values = {other: values[other] for other in factor.uses}
    # Some stretches tile the range. The others are long, for a jump whose place differs by row.
    ranked = np.argsort(own)[np.linspace(0, len(own) - 1, _STRETCHES + 1).astype(int)]
    rows = np.r_[ranked[:-1], rng.integers(len(own), size=_STRETCHES)]
    ends = own[rows], own[np.r_[ranked[1:], rng.choice(ranked, _STRETCHES)]]
    low, high, least = np.minimum(*ends), np.maximum(*ends), None
    for _ in range(_MOST_ROUNDS):
        points = np.linspace(low, high, _SHRINK + 1).T
        found = factor.numbers(_moved(values, rows.repeat(_SHRINK + 1), use, points.ravel()))
        if found.dtype.kind != "f":
            return True
        found = np.ma.masked_invalid(found)
        if least is None:
            size, spread = abs(found).mean(1), abs(found - found.mean(1)[:, None]).mean(1)
            least = (_JUMP * spread + _ROUNDING * size)[:, None, None]
        changes = np.diff(found.reshape(-1, *points.shape))
        odd = (abs(changes - np.ma.median(changes, -1)[..., None]) / least).filled(0).max(0)
        (uneven,) = (odd.max(1) > 1).nonzero()
        if not len(uneven):
            return False
        piece = odd[uneven].argmax(1)
        rows, low, high = rows[uneven], points[uneven, piece], points[uneven, piece + 1]
    return True


def _moved(values: Values, rows: np.ndarray, use: Use, to: np.ndarray) -> Values:
    """Those rows, with other values of one variable."""
    taken = {other: column.iloc[rows].reset_index(drop=True) for other, column in values.items()}
    return taken | {use: pd.Series(to, name=use.name)}

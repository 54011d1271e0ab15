"""Intervals that hold when a variance rests on few rows or groups. docs/intervals.md derives them.

There are three dangers, and each side of an interval allows for the worst of them.

- Few labels disagree with their stratum or prediction, and the sample may have missed some. The
  variance then gets half of one such label, as Jeffreys' prior adds to a count, and the third
  moment a whole one.
- The design leaves a coefficient to few rows or groups, so that its variance is itself noisy.
- The labels have a long tail, and the sample may have missed its far end.
"""

from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import namespace
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import weighted_sums
from jaxstrat.inference._intervals.curve import Curve
from jaxstrat.inference._intervals.student import normal_from_student, student_from_normal

# A sample from a long tail that falls short of the mean also understates its skewness γ. So beyond
# the Cornish–Fisher term, the quantile grows by this many γ³ of itself, up to this γ.
_UNSEEN_TAIL, _MOST_SKEWNESS = 18.0, 0.35
_FLAGGED_SKEWNESS = 0.4
# With normal errors, γ has a standard deviation of about 3 / ν.
_SKEWNESS_BY_CHANCE = 8.0
_LEAST_DOF = 2.5


class Moves(NamedTuple):
    """The furthest that another label would move each coefficient, down and up, at weight 1.

    With a `line` of shape (p, rows), they are that times a `low` or a `high` number for each row.
    """

    low: Array
    high: Array
    line: Array = None

    def in_full(self) -> "Moves":
        if self.line is None:
            return self
        low, high = self.low * self.line, self.high * self.line
        return Moves(xp.minimum(low, high), xp.maximum(low, high))


class Flips(NamedTuple):
    """Σ u² and Σ u³ over the rows, where u is the most that changing a row's label would move a
    coefficient. Each is a pair: downwards, then upwards.
    """

    squares: tuple[Array, ...]
    cubes: tuple[Array, ...]

    @classmethod
    def of(cls, moves: Moves, w: Array, count: Array) -> "Flips":
        # A line saves NumPy some arrays of p × rows, which XLA never makes.
        moves = moves.in_full() if tracing() else moves
        down, up = xp.maximum(-moves.low, 0.0), xp.maximum(moves.high, 0.0)

        if moves.line is None:
            squares, of_squares = (down * down, up * up), count * w * w
            cubes = squares[0] * down, squares[1] * up
            sums = weighted_sums(
                *((a, of_squares) for a in squares), *((a, of_squares * w) for a in cubes)
            )
        else:
            ahead = np.maximum(moves.line, 0.0)
            ends = np.stack([down, up]) * w
            sums = _powers(ahead, ends, count) + _powers(ahead - moves.line, ends[::-1], count)
        return cls(tuple(sums[:2]), tuple(sums[2:]))

    @property
    def reach(self) -> Array:
        """δ: a typical effect among the rows that matter. The largest would guard too much."""
        return xp.stack(self.cubes, -1) / where_positive(xp.stack(self.squares, -1))


def _powers(line: np.ndarray, ends: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Σ u² and then Σ u³, where u is the `line` times each of the two `ends`."""
    square, of_squares = line * line, count * ends * ends
    return np.vstack([of_squares @ square.T, (of_squares * ends) @ (square * line).T])


class Guard(NamedTuple):
    """What intervals and tests need beyond the covariance. Per coefficient, unless stated.

    A fit that the first release stored has only the first three.
    """

    variance: Array  # the plug-in one
    third: Array  # Σ d³
    reach: Array  # δ downwards and upwards, on a last axis
    design_dof: Array = None  # ν
    overstated: Array = None  # the factor by which the jackknife is expected to exceed the variance
    open_ended: Array = None  # one number: 1 if labels may lie beyond those seen, and otherwise 0
    units: Array = None  # one number: the rows or groups
    # Under Firth's penalty, the two parts of each coefficient's `Curve`.
    straight: Array = None
    bent: Array = None
    # If the true value were m further down or up, the variance would be V + `tilt` m + `curl` m².
    tilt: Array = None
    curl: Array = None
    missed: Array = None  # what a rate's V may lack on each side, for a label that wasn't seen
    room: Array = None  # the distances to 0 and to 1 if it is a rate, and otherwise NaN
    bias: Array = None
    # One number: 0 if the loss lies in a bent valley, which a straight path would leave.
    follows: Array = None

    def with_profile(self, curve: Curve) -> "Guard":
        """The profile shows the skew, in place of the third moment."""
        return self._replace(third=0 * self.third, **curve._asdict())

    @property
    def skewness(self) -> Array:
        """γ, of the estimate, as far as it may come from a long tail."""
        xp = namespace(self)
        variance = xp.where(self.variance > 0, self.variance, 1.0)
        return self.open_ended[..., None] * self.third / variance / xp.sqrt(variance)

    @property
    def thin(self) -> Array:
        """Whether the design leaves a coefficient to three units or fewer."""
        return self.design_dof < _LEAST_DOF

    @property
    def long_tailed(self) -> Array:
        """Whether the skewness is beyond what the margins repair, and what chance would give."""
        gamma = abs(self.skewness)
        return (gamma > _FLAGGED_SKEWNESS) & (gamma * self.design_dof > _SKEWNESS_BY_CHANCE)

    def margins(self, se: Array, quantile: Array, dof: Array | None) -> Array:
        """The distances from the estimate to the two ends, on a last axis.

        `quantile` is that of the symmetric interval: the normal one, or Student's on `dof`.
        """
        xp, plain = namespace(self, se, quantile), quantile[..., None]
        widest = xp.maximum((plain * se)[..., None], self._for_unseen_labels(plain[..., None]))
        if self.design_dof is None:
            return widest
        z = (quantile if dof is None else normal_from_student(quantile, dof))[..., None]
        t = student_from_normal(z, xp.maximum(self.design_dof, 1)) / xp.sqrt(self.overstated)
        gamma = xp.maximum(xp.stack([-self.skewness, self.skewness], axis=-1), 0)
        z = z[..., None]
        # Past z = 1 the last factor is 1. It lets an interval shrink to nothing with its level.
        tail = gamma * (2 * z**2 + 1) / 6 * xp.minimum(z, 1)
        tail = tail + z * _UNSEEN_TAIL * xp.minimum(gamma, _MOST_SKEWNESS) ** 3
        widest = xp.maximum(widest, se[..., None] * (xp.maximum(t, plain)[..., None] + tail))
        if self.bent is not None:
            return Curve(self.straight, self.bent).bend(widest)
        if self.tilt is None:
            return widest
        by_score = self._by_score_test(plain[..., None])
        if self.room is None:
            return xp.maximum(widest, by_score)
        of_rate = xp.maximum(by_score, xp.where(self.open_ended[..., None, None] > 0, widest, 0.0))
        # A label that was seen rules out the bound itself. One event leaves about α/2 of the room.
        most = self.room * (1 - xp.exp(-(plain[..., None] ** 2) / 2) / 6)
        return xp.where(xp.isnan(self.room), widest, xp.minimum(of_rate, most))

    def in_range(self, values: Array) -> Array:
        """Several values of each coefficient, which rounding may have taken past 0 or 1."""
        if self.room is None:
            return values
        xp = namespace(self, values)
        return xp.where(xp.isnan(self.room[..., :1]), values, values.clip(0, 1))

    def _by_score_test(self, z: Array) -> Array:
        """The m that is z standard errors under the variance that it implies, if there is one."""
        xp = namespace(self, z)
        rest, half = 1 - z**2 * self.curl[..., None], z**2 * self.tilt / 2
        variance = self.variance[..., None] + (0.0 if self.missed is None else self.missed)
        root = xp.sqrt(half**2 + xp.abs(rest) * z**2 * variance)
        return xp.where(rest > 0, (half + root) / xp.where(rest > 0, rest, 1.0), np.inf)

    def _for_unseen_labels(self, z: Array) -> Array:
        xp, delta = namespace(self, z), self.reach
        v = self.variance[..., None] + delta**2 / 2
        if self.bent is not None:
            return z * xp.sqrt(v)
        third = xp.stack([-self.third, self.third], axis=-1) + delta**3
        return z * xp.sqrt(v) + (2 * z**2 + 1) / 12 * third / xp.where(v > 0, v, 1)

"""One slice of the target as weighted cases, and the interval of a metric on it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxstrat._fitting.averages import Target
from jaxstrat.frames._metrics.definitions import Measured, UndefinedError
from jaxstrat.inference._intervals.rates import as_rates
from jaxstrat.inference._intervals.spread import Spread, ends

_ROUNDING = 1e-6


class Labels(NamedTuple):
    """The truths that a row may have, on a first axis. The pool's rows follow the labeled ones."""

    truth: np.ndarray
    seen: np.ndarray  # marks a labeled row's own
    chances: np.ndarray | None  # of each, as guessed


class Interval(NamedTuple):
    estimate: float
    std_error: float
    lower: float
    upper: float
    gain: float
    spread: Spread | None = None


@dataclass(frozen=True)
class Slice:
    """`rows` are its positions among the labeled rows and the pool, of which `n` are labeled."""

    target: Target
    rows: np.ndarray
    n: int
    labels: Labels
    weights: np.ndarray
    alone: bool  # whether the `target` is just this slice
    totals: tuple[float, float]  # its shares of the target's labeled rows and of its pool

    @classmethod
    def of(cls, target: Target, labels: Labels, rows: np.ndarray) -> "Slice":
        """The labels correct the mean of the pool's guesses."""
        labeled = len(target.weights)
        own, pool = rows[rows < labeled], rows[rows >= labeled] - labeled
        mass, seen = target.mass[own], labels.seen[:, own]
        if not mass.any():
            raise UndefinedError("no row is labeled")
        totals, chances = (mass.sum(), 1.0), None
        weights = seen * mass / totals[0]
        if labels.chances is not None and target.guessed is not None:
            chances, in_pool = labels.chances[:, rows], target.guessed.pool_mass[pool]
            if not in_pool.any():
                raise UndefinedError("no row of the pool is in it")
            totals = totals[0], in_pool.sum()
            weights = np.pad(weights, [(0, 0), (0, len(pool))])
            weights = weights + chances * np.concatenate([-mass / totals[0], in_pool / totals[1]])
        truth = labels.truth if labels.truth.shape[1] == 1 else labels.truth[:, rows]
        part, within = target.within(own, pool), Labels(truth, seen * (mass > 0), chances)
        return cls(
            part or target,
            rows,
            len(own),
            within,
            weights,
            part is not None,
            (1.0, 1.0) if part else totals,
        )

    @property
    def mass(self) -> np.ndarray:
        """The shares of its labeled rows."""
        mass = self.target.mass if self.alone else self.target.mass[self.rows[: self.n]]
        return mass / self.totals[0]

    def interval(self, found: Measured, level: float, open_ended: bool, complete: bool) -> Interval:
        """The labels are `open_ended` if they are numbers, of which any other might have come."""
        n, (_, seen, chances), influence = self.n, self.labels, found.influence
        own = (influence[:, :n] * seen).sum(0)
        shares = (np.broadcast_to(found.shares, influence.shape)[:, :n] * seen).sum(0)
        values, guesses, moves = own / self.totals[0], None, None
        if chances is not None:
            mass, guessed = self.weights[:, n:].sum(0), (influence * chances).sum(0)
            left, guessed = own - guessed[:n], (guessed - guessed[n:] @ mass) / self.totals[1]
            values = (left - left @ self.mass) / self.totals[0] + guessed[:n]
            guesses = self._placed(guessed[:n]), self._placed(guessed[n:], in_pool=True)
        if not open_ended:
            changes = found.surprise * (influence[:, :n] - own)
            low, high = changes.min(0), changes.max(0)
            if (
                found.is_rate
            ):  # as in Wilson's interval, a hit may have been a miss and no other case
                size = np.sqrt(shares)
                hit = own + found.value * size > size / 2
                low, high = -size * hit, size * ~hit
            moves = self._placed(low / self.totals[0]), self._placed(high / self.totals[0])
        assessed = self.target.assess(self._placed(values), guesses, self._placed(shares), moves)

        value, uncertainty = np.clip([found.value], *found.limits), assessed.uncertainty
        if uncertainty.dof is not None and uncertainty.dof < 1:
            raise UndefinedError("its labels are all from one group")
        if (guard := uncertainty.guard) is not None:
            # A row without a label may matter where, or in a direction that, no labeled one does.
            furthest = 0.0 if open_ended or found.is_rate else np.ptp(influence, axis=0).max()
            if chances is None and not complete:
                furthest = max(furthest, found.unseen)
            shown = guard.reach > _ROUNDING * furthest / n
            furthest *= np.sqrt(assessed.unseen) / n / (1 + shown.any())
            reach = np.where(shown, guard.reach, guard.reach + furthest)
            guard = guard._replace(
                reach=reach, open_ended=np.float64(open_ended or uncertainty.dof is not None)
            )
            assessed = assessed._replace(uncertainty=uncertainty._replace(guard=guard))
        if found.is_rate:
            uncertainty = as_rates(assessed, np.array([True]), value).uncertainty
        elif np.count_nonzero(seen) < 2:
            raise UndefinedError("it has only one label")
        else:
            uncertainty = assessed.uncertainty
        spread = Spread(np.maximum(uncertainty.cov, 0.0), uncertainty.guard, uncertainty.dof)
        lower, upper = ends(value, spread.margins(spread.quantile(level)))[0].clip(*found.limits)
        back, slope = found.scale
        se, gain = spread.se[0], uncertainty.alone[0] / spread.se[0] ** 2
        gain = (
            gain if self.target.guess or chances is not None or np.ptp(self.target.weights) else 1.0
        )
        return Interval(
            back(value[0]), se * slope(value[0]), back(lower), back(upper), gain, spread
        )

    def _placed(self, values: np.ndarray, in_pool: bool = False) -> np.ndarray:
        """As one row over all of the target's, with 0 outside the slice."""
        if self.alone:
            return values[None]
        labeled, guessed = len(self.target.weights), self.target.guessed
        placed = np.zeros((1, len(guessed.pool_mass) if in_pool and guessed else labeled))
        placed[0, self.rows[self.n :] - labeled if in_pool else self.rows[: self.n]] = values
        return placed

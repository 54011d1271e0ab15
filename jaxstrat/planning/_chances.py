"""From the spreads of the rows' effects to their chances of a label, and from those to a draw.

A unit is a row, or a group that is labeled whole. Its chance is that of being picked in any round.

The chances are raised to a multiple of (1 − floor) σ / mean σ + floor, but never above 1. A free
unit is then drawn with the chance (π − π before) / (1 − π before).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

# The coefficients are weighted anew, this often at most, until each is expected to have at most
# this share of the variance that random labels give.
_REWEIGHINGS, _WANTED_RATIO = 12, 0.97
# That is judged as if only this power of the learned surprise were real.
_BELIEVED = 0.6


@dataclass(frozen=True)
class Units:
    """`before` is each unit's chance so far, and `size` its number of rows."""

    before: np.ndarray
    labeled: np.ndarray
    size: np.ndarray

    @property
    def free(self) -> int:
        """How many rows can still be picked."""
        return int(self.size[~self.labeled & (self.before < 1)].sum())

    def this_round(self, chance: np.ndarray) -> np.ndarray:
        """The chances of the coming draw that bring the whole chance to `chance`."""
        open_ = ~self.labeled & (self.before < 1)
        return open_ * (chance - self.before) / np.where(open_, 1 - self.before, 1.0)

    def cost(self, chance: np.ndarray) -> float:
        return float(self.this_round(chance) @ self.size)

    def at_random(self, budget: float) -> np.ndarray:
        return self.before + (1 - self.before) * budget / max(self.free, 1)

    def raised(self, score: np.ndarray, excess: Callable[[np.ndarray], float]) -> np.ndarray:
        """Chances in proportion to `score`, as far as `before` and 1 allow, of no `excess`."""

        def at(level: float) -> np.ndarray:
            return np.clip(level * score, self.before, 1.0)

        top = 2 / score.min()
        if excess(at(top)) <= 0 or excess(self.before) >= 0:
            return self.before if excess(self.before) >= 0 else at(top)
        return at(brentq(lambda level: excess(at(level)), 0, top, xtol=np.finfo(float).tiny))

    def for_budget(self, score: np.ndarray, budget: int) -> np.ndarray:
        return self.raised(score, lambda chance: self.cost(chance) - budget)

    def draw(self, chance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A systematic draw in a random order: it keeps each chance, and fixes the number drawn."""
        order, picked = rng.permutation(len(chance)), np.zeros(len(chance), bool)
        reached = np.floor(np.cumsum(self.this_round(chance)[order]) + rng.random())
        picked[order] = np.diff(reached, prepend=0) > 0
        return picked


def aim(
    units: Units,
    lever: np.ndarray,
    surprise: np.ndarray,
    priority: np.ndarray,
    floor: float,
    settle: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The chances that minimize Σ priority · relative variance, and leave no coefficient worse off.

    The best chance goes with the root of a unit's squared effect over its cost. `settle` turns
    such scores into chances.
    """
    share, believed = surprise @ lever, surprise**_BELIEVED
    for _ in range(_REWEIGHINGS):
        score = np.sqrt(lever @ (priority / share) * surprise / units.size)
        chance = settle((1 - floor) * score / np.average(score, weights=units.size) + floor)
        if not (budget := units.cost(chance)) or len(priority) == 1:
            break
        ratio = (believed / chance) @ lever / ((believed / units.at_random(budget)) @ lever)
        if ratio.max() <= _WANTED_RATIO:
            break
        priority = priority * np.maximum(ratio / _WANTED_RATIO, 1) ** 6
    return chance

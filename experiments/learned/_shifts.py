"""Populations whose rows are labeled by their features, at chances that the fit is not told."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from experiments._learning_populations import POPULATIONS, ROWS, Rows, real, synthetic


def no_learner(x: Any, y: np.ndarray, weights: np.ndarray) -> Callable[[Any], np.ndarray]:
    """It predicts the same for every row, which leaves all the work to the ratio."""
    return lambda x: np.full(len(x[0] if isinstance(x, tuple) else x), y.mean())


class Shifted(NamedTuple):
    population: Callable[[], Rows]
    # From the columns of x after the intercept and then those of the features, all standardized.
    chance: Callable[[np.ndarray], np.ndarray]
    learner: Any = None


def _curved(d: int) -> Callable[[], Rows]:
    return lambda: synthetic(d, lambda z: 4 * (z[0] + z[1] ** 2 - 1))


def _noise() -> Rows:
    return synthetic(5, lambda z: 0 * z[0] - 0.5)


def _parabola() -> Rows:
    """A line is fitted to it, so the slope hangs on the tails, where the learner must guess."""
    z = np.random.default_rng(0).normal(size=(3, ROWS))
    y = 2 * z[1] + z[1] ** 2 + z[2] / 2
    return Rows("linear", np.column_stack([np.ones(ROWS), z[0], z[1]]), None, y)


def _tilt(size: float) -> Callable[[np.ndarray], np.ndarray]:
    """It moves the labeled rows by `size` standard deviations."""
    return lambda z: np.exp(size * (0.8 * z[1] - 0.6 * z[0]))


def _smooth(z: np.ndarray) -> np.ndarray:
    return 0.1 + expit(1.5 * z[1] - z[0])


def _bent(z: np.ndarray) -> np.ndarray:
    return 0.1 + expit(1 - 1.5 * z[1] ** 2 + z[0] * z[2] + z[3])


def _checkered(z: np.ndarray) -> np.ndarray:
    """No term of the ratio can follow it."""
    return 0.25 + (np.sin(3 * z[0] + 1) * np.sin(2 * z[1] + z[2]) > 0) * (1 + (z[1] > 0))


TUNED = {
    "no shift": Shifted(_curved(2), _tilt(0)),
    "moved by 0.1 sd": Shifted(_curved(2), _tilt(0.1)),
    "moved by 0.2 sd": Shifted(_curved(2), _tilt(0.2)),
    "moved by 0.5 sd": Shifted(_curved(2), _tilt(0.5)),
    "moved by 1 sd": Shifted(_curved(2), _tilt(1)),
    "smooth, 2 features": Shifted(_curved(2), _smooth),
    "bent, 10 features": Shifted(_curved(10), _bent),
    "a parabola, moved by 0.5 sd": Shifted(_parabola, _tilt(0.5)),
    "only the label is learned": Shifted(_curved(3), _checkered),
    "only the ratio: moved by 0.1 sd": Shifted(_curved(2), _tilt(0.1), no_learner),
    "only the ratio: moved by 0.15 sd": Shifted(_curved(2), _tilt(0.15), no_learner),
    "only the ratio: moved by 0.5 sd": Shifted(_curved(2), _tilt(0.5), no_learner),
    "only the ratio: smooth": Shifted(_curved(2), _smooth, no_learner),
    "labels of pure noise: smooth": Shifted(_noise, _smooth),
    "labels of pure noise: bent": Shifted(_noise, _bent),
    "diamonds, by size and cut": Shifted(
        POPULATIONS["diamonds, with cut, colour and clarity"],
        lambda z: 0.15 + expit(-0.6 - 2.8 * z[0]) * (1 + (z[5] > 0)),
    ),
    "poor overlap: moved by 2 sd": Shifted(_curved(2), _tilt(2)),
    "poor overlap: a sixth is cut off": Shifted(_curved(2), lambda z: 1.0 * (z[1] < 1)),
    "poor overlap: a hole": Shifted(_curved(2), lambda z: 1.0 * (abs(z[0] - 0.5) > 0.4)),
}
# These were first run when the method was settled.
UNTUNED = {
    "late flights, by delay and hour": Shifted(
        POPULATIONS["late flights"], lambda z: 0.2 + expit(2 * z[2] - z[1])
    ),
    "visits to the doctor, by age and income": Shifted(
        POPULATIONS["visits to the doctor"], lambda z: 0.2 + expit(z[0] - 1.5 * z[2])
    ),
    "a flight's airport, by distance": Shifted(
        POPULATIONS["a flight's airport"], lambda z: 0.2 + np.exp(-(z[0] ** 2))
    ),
    "wages, by schooling and city": Shifted(
        lambda: real(
            "linear", "AER::CPS1988", "log(wage)", ["education", "experience"], ["smsa", "parttime"]
        ),
        lambda z: 0.15 + expit(1.5 * z[0] - z[2]),
    ),
    "a little in each of 20 features": Shifted(
        POPULATIONS["two interactions among 20"], lambda z: np.exp(0.1 * z.sum(0))
    ),
    "a right model, lognormal features": Shifted(
        POPULATIONS["a right model, lognormal features"], lambda z: 0.2 + expit(-2 * z[0])
    ),
}

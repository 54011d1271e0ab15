"""The finite populations that the experiments share."""

import json
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, softmax
from scipy.stats import multinomial

import jaxstrat as js

REFERENCE = json.loads((Path(__file__).parent / "data" / "population.json").read_text())


def binary(x: np.ndarray, q: np.ndarray, eta: np.ndarray) -> js.Population:
    """A population with labels 0 and 1, where `eta` is each cell's chance of a 1."""
    return js.Population(x, q, [0, 1], np.column_stack([1 - eta, eta]))


def documents(*, flipped: bool = True) -> js.Population:
    """Documents of 3 words out of 10, as 220 vectors of word counts, in two classes.

    The talk gives the Bayes error and the model error of its population, but not the population.
    This is a reconstruction with the same two errors. The words are multinomial within a class, so
    logistic regression would be right, had three cells not been `flipped` to the other class.
    """
    words, length = REFERENCE["word_probabilities"], REFERENCE["words_per_document"]
    size, prior = len(words["class_0"]), REFERENCE["class_prior"]
    drawn = combinations_with_replacement(range(size), length)
    x = np.array([np.bincount(document, minlength=size) for document in drawn])
    zero = (1 - prior) * multinomial.pmf(x, length, words["class_0"])
    one = prior * multinomial.pmf(x, length, words["class_1"])
    swap = flipped & (x[:, None] == np.array(REFERENCE["flipped_cells"])).all(-1).any(-1)
    return binary(x, zero + one, np.where(swap, zero, one) / (zero + one))


# One feature on an even grid, and an intercept.
GRID = np.linspace(-1, 1, 60)


def on_grid(eta: np.ndarray) -> js.Population:
    """Equally likely cells along `GRID`, for a model with an intercept and a slope."""
    return binary(np.column_stack([np.ones_like(GRID), GRID]), np.ones_like(GRID), eta)


def bins(count: int) -> np.ndarray:
    """`count` strata of neighbouring cells of `GRID`, as equal in size as they can be."""
    return np.arange(len(GRID)) * count // len(GRID)


def curved() -> js.Population:
    """Noisy labels along `GRID`, whose log-odds are a parabola."""
    return on_grid(expit(4 * GRID**2 + 1.5 * GRID - 1.5))


def tilted(shift: float) -> np.ndarray:
    """Shares along `GRID` that fall by a factor of exp(2 · shift) from one end to the other."""
    return softmax(-shift * GRID)


def banded(bayes_error: float, flipped: float) -> js.Population:
    """A logistic curve along `GRID`, but with a band of cells `flipped` to the other class.

    The band holds that share of the population, and sets how wrong the model is. It leaves the
    Bayes error, which the curve's slope sets, unchanged.
    """
    slope = brentq(lambda b: expit(-b * np.abs(GRID)).mean() - bayes_error, 0, 1e3)
    eta, band = expit(slope * GRID), slice(43, 43 + round(flipped * len(GRID)))
    eta[band] = 1 - eta[band]
    return on_grid(eta)

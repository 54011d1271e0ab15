"""The finite populations that the experiments share."""

import json
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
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

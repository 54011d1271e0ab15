"""How far a label would be expected to move each coefficient, for every row.

The squared effect of row i on coefficient j is taken to be lever(i, j) · surprise(i). The lever
follows from the model: it is how much the effect varies with the label. The surprise is learned.

A lever is the variance of J⁻¹g at that row over labels like those seen, times the square of any
pool weight. It is left out where a row lacks a term, as with a dear predictor, and for Cox's model.
The surprise is the mean of the default learner and of 200 extremely randomized trees, to the power
1.4, from the sizes of the pilot's effects over their levers.
"""

import jax
import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from jaxstrat._base.types import PyTree
from jaxstrat._fitting.single_steps import weighted_scores
from jaxstrat._numerics.backend import arithmetic
from jaxstrat.models._model import Model
from jaxstrat.weighting._features import Scales
from jaxstrat.weighting._learned.cross_fit import cross_fit
from jaxstrat.weighting._learned.folds import FOLDS, Folds

_TRIED_LABELS = 12
# The scores of this many numbers are held at once.
_BLOCK = 10_000_000
# From fewer labels than this, nothing is learned.
_LEAST_LABELS = 20
# The learners predict the size of an effect, since a few rows would rule its square. The square's
# mean is that size to the power 1 where an error is either made or not, and 2 where it has a scale.
_POWER = 1.4


def levers(model: Model, params: PyTree, x: np.ndarray, y: PyTree, rows: np.ndarray) -> np.ndarray:
    """For each row of `x`, the variance of `rows @ score` over labels like those in `y`."""
    table = np.column_stack(jax.tree.leaves(y))
    _, donors, counts = np.unique(table, axis=0, return_index=True, return_counts=True)
    if len(donors) > _TRIED_LABELS:
        quantiles = (np.arange(_TRIED_LABELS) + 0.5) / _TRIED_LABELS * len(table)
        donors = donors[np.searchsorted(counts.cumsum(), quantiles)]
        donors, counts = np.unique(donors, return_counts=True)

    def of_block(x: np.ndarray) -> np.ndarray:
        def effect(donor: int) -> np.ndarray:
            labels = jax.tree.map(lambda a: a[np.full(len(x), donor)], y)
            return weighted_scores(model, params, x, labels, None) @ rows.T

        effects, shares = np.array([effect(donor) for donor in donors]), counts / counts.sum()
        return np.tensordot(shares, (effects - np.tensordot(shares, effects, 1)) ** 2, 1)

    blocks = 1 + len(x) * rows.shape[1] * len(donors) // _BLOCK
    return np.concatenate([of_block(part) for part in np.array_split(x, min(blocks, len(x)))])


def surprise(features: np.ndarray, labeled: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The mean of `squares` given the features, up to a factor, for every row.

    No row's own label has a say in its value. Otherwise its chance would depend on that label
    in a way that the weights don't allow for.
    """
    if len(squares) < _LEAST_LABELS or not np.ptp(squares) > 0 or not np.ptp(features, 0).any():
        return np.ones(len(features))
    size = np.sqrt(squares) / np.sqrt(squares).mean()
    # Regressions find trends from few labels, and trees find a small group that stands out.
    both = (np.maximum(f(features, labeled, size), 0.05) for f in (_by_regression, _by_trees))
    return (sum(both, np.zeros(len(features))) / 2) ** _POWER


def _by_regression(features: np.ndarray, labeled: np.ndarray, target: np.ndarray) -> np.ndarray:
    fold = np.random.default_rng(0).permutation(len(features)) % FOLDS
    folds, ones = Folds(fold[labeled], fold, False), np.ones(len(target))
    with arithmetic():
        return cross_fit(features[labeled], features, ones, folds, target[None], ones).pool[0]


def _by_trees(features: np.ndarray, labeled: np.ndarray, target: np.ndarray) -> np.ndarray:
    # The trees work in single precision, so they are given the scaled features.
    z = Scales.of(features[labeled].T, np.ones(len(target)))(features.T).tame.T
    options = {"min_samples_leaf": max(5, len(target) // 100), "bootstrap": True, "oob_score": True}
    forest = ExtraTreesRegressor(200, random_state=0, **options).fit(z[labeled], target)
    predicted = forest.predict(z)
    predicted[labeled] = forest.oob_prediction_
    return predicted

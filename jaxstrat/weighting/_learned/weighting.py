"""Learned weights: predict each label from what is known of every row, and correct by that."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._input.checks import Check, outside, whole_number
from jaxstrat._input.containers import column_names, is_sparse
from jaxstrat._input.padding import Padding
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import namespace, to_host
from jaxstrat._numerics.backend import set_at, xp
from jaxstrat._numerics.blocks import Rows, rows_first, rows_last
from jaxstrat._numerics.sums import sum_by
from jaxstrat.models._model import Structure
from jaxstrat.weighting._balance import Covariates
from jaxstrat.weighting._features import Scales, as_table
from jaxstrat.weighting._fields import (
    exact_shares,
    keeps_indexes,
    model_rows,
    per_label,
    per_pool_row,
    read_fields,
    static,
)
from jaxstrat.weighting._guess import within_range_of
from jaxstrat.weighting._learned.arguments import read_features, read_positions
from jaxstrat.weighting._learned.control import LearnedScores, Predicted, without_J
from jaxstrat.weighting._learned.cross_fit import Predictions, cross_fit
from jaxstrat.weighting._learned.default_learner import MAX_FEATURES
from jaxstrat.weighting._learned.folds import Folds
from jaxstrat.weighting._learned.labels import Labels
from jaxstrat.weighting._learned.opaque import Opaque
from jaxstrat.weighting._learned.outside_learner import (
    check_learner,
    cross_fit_outside,
    is_function,
)
from jaxstrat.weighting._learned.repeats import Repeats, find_repeats
from jaxstrat.weighting._learned.tags import Tags, has_positions
from jaxstrat.weighting._pilot import fit_pilot
from jaxstrat.weighting._protocol import Examples, Sample, Weighting, Weights
from jaxstrat.weighting._shift.undo import read_shift, undo_shift

# A row of the pool is a labeled one if no feature differs by more of its range than this.
_SAME_ROW = 1e-4


@keeps_indexes
def learned(
    features: Any = None,
    *,
    pool: Any = None,
    pool_x: Any = None,
    labeled: ArrayLike | None = None,
    learner: Any = None,
    base_weights: ArrayLike | None = None,
    seed: int = 0,
    pool_weights: ArrayLike | None = None,
    shift: bool | None = None,
) -> Weighting:
    """Learn E[y | x, features] from the labels by cross-fitting, and use it to sharpen the fit.

    With random labels, a poor learner costs next to nothing and biases nothing. Under a covariate
    shift the fit is right if either the learner or the estimated density ratio is.

    Args:
        features: Whatever else is known of every row besides `x`, for the labeled rows: an array
            of shape (n,) or (n, k), or a data frame. With `learner`, also text or a sparse matrix.
        pool: The same for a fair sample of the target. Include the labeled rows if they were
            picked from it.
        pool_x: The model's `x` for that sample.
        labeled: The labeled rows' positions in the pool, or a mask over it. They are found there
            by their features, so this is needed only with `groups` and `pool_groups=False`.
        learner: For an ordinary call, a scikit-learn regressor or classifier. It is given the
            columns of `x` and then those of `features`, or only `features` if they hold text. Or
            a function `(x, y, weights) -> predict`, where `predict(x)` gives labels or the chances
            of classes. With `features`, its x is the pair `(x, features)`. The default learner
            works under `jit` too.
        base_weights: The labeled rows' sampling weights.
        seed: Picks the folds, and seeds a `learner` that has no `random_state`.
        pool_weights: The pool's sampling weights, if it is a weighted sample. For labeled rows
            that were picked from it, `base_weights` must then include these as a factor. With
            `labeled`, they are that by default.
        shift: None looks for a covariate shift in all that is known of every row, and undoes any
            that it finds. True always undoes one, and False says that the labels are random.
    """
    seed = whole_number(seed, "seed", 0, 2**32 - 1)
    if learner is not None:
        check_learner(learner)
    with float64():
        features, pool, names, opaque = read_features(features, pool, learner)
        given = Learned(features, pool, pool_x, None, base_weights, seed=seed, names=names)
        given = replace(given, shift=read_shift(shift))
        given = read_fields(replace(given, columns=column_names(pool_x), pool_weights=pool_weights))
        if given.pool is None and not jax.tree.leaves(given.pool_x):
            raise InputError(
                "js.learned needs a pool to learn for. Give `pool_x`, the model's x for every row, "
                "or `features` with their `pool`, or both."
            )
        positions = read_positions(labeled, jax.tree.leaves((pool, given.pool_x))[0].shape[0])
        if positions is not None and given.pool_weights is not None and base_weights is None:
            take = namespace(given.pool_weights, positions).take
            given = replace(given, base_weights=take(given.pool_weights, positions, mode="clip"))
    return read_fields(replace(given, labeled=positions, learner=learner, opaque=opaque))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Learned(Weighting):
    name = "learned"
    needs_pilot = _guesses_labels = True

    features: Array | None = per_label(default=None)
    pool: Array | None = per_pool_row(default=None)
    pool_x: PyTree = model_rows(labeled=False)
    labeled: Array | None = per_label(default=None)
    base_weights: Array | None = per_label(weights=True, default=None)
    pool_weights: Array | None = per_pool_row(weights=True, default=None)
    shares: Array | None = exact_shares()
    # An outside learner's predictions, which `prepare` makes.
    predicted: Array | None = per_label(default=None)
    pool_predicted: Array | None = per_pool_row(default=None)
    seed: int = static(0)
    shift: bool | None = static()
    columns: tuple[str, ...] | None = static()
    names: tuple[str, ...] | None = static()  # of the features
    learner: Any = static()
    opaque: Opaque | None = static()
    has_tags: bool = static(False)

    def prepare(self, examples: Examples | None) -> tuple[Weighting, Iterable[Check]]:
        assert examples is not None
        if not jax.tree.leaves(examples.y):
            raise InputError("js.learned predicts the labels, but `y` is None.")
        if examples.x is not None and self.pool_x is None:
            raise InputError("js.learned needs `pool_x`: the model's x for the rows of `pool`.")
        x, y = jax.tree.map(to_host, (examples.x, examples.y))
        examples = examples._replace(x=x, y=y)
        pool_x = examples.read_pool_x(self.pool_x, self.columns)
        bare = replace(self, pool_x=pool_x, columns=None, names=None, learner=None, opaque=None)
        if self.learner is None or is_function(self.learner):
            known = (x, self.features) if self.learner is None else None
            bare = replace(bare, has_tags=has_positions(y, known))
        on_pool = examples.model._x.checks(pool_x, "pool_x")
        checks = [*(c._replace(labeled=False) for c in on_pool), *bare._position_checks(examples.x)]

        width = sum(leaf[0].size for leaf in jax.tree.leaves((examples.x, self.features)))
        if bare.has_tags:  # a position is given its neighbours' columns too
            width = 3 * width // y.shape[1]
        if self.learner is None and width > MAX_FEATURES:
            raise InputError(
                f"`x` and `features` have {width:,} columns, and the default learner takes "
                f"{MAX_FEATURES:,}. Reduce them, or pass a scikit-learn `learner`."
            )
        if self.learner is not None and tracing():
            raise InputError(
                "Your own `learner` can't run under jit, vmap or js.replicate. Leave it out "
                "to use the default learner, which can, or fit in a plain loop."
            )
        if self.learner is not None and not examples.bad:
            predicted, on_pool = bare._by_outside_learner(self.learner, self.opaque, examples)
            bare = replace(bare, predicted=predicted.T, pool_predicted=on_pool.T)
        return bare, checks

    def _covariates(self, examples: Examples) -> Covariates:
        x = "x", examples.columns, examples.x, examples.read_pool_x(self.pool_x, self.columns)
        return Covariates.of(x, ("features", self.names, self.features, self.pool))

    def _guesses_at_label(self, x: PyTree) -> Array | None:
        return self.features

    def _guessed_rows(self, x: PyTree, y: PyTree) -> Iterator[tuple[str, Block]]:
        rows = np.arange(len(jax.tree.leaves((self.pool_x, self.pool))[0]))
        yield "the pool", (self.pool_x, jax.tree.map(lambda a: a[rows % len(a)], y))

    def weigh(self, sample: Sample) -> Weights:
        estimator, count, pool_count = sample.estimator, sample.count, sample.pool_count
        assert estimator is not None
        assert pool_count is not None
        known, pool = (estimator.x, self.features), (self.pool_x, self.pool)
        given = sample.normalized(self.base_weights)
        shift = undo_shift(self.shift, known, pool, given, sample)
        base = shift.weights
        labels = self._labels(estimator.y, estimator.loss.structure)
        weight = base / (base**2 @ count)  # so that the weights add up to their effective number
        table = as_table(rows_last(known))
        scales = Scales.of(table, count)
        keys = scales.keys(table, self.seed)
        pool_keys = Rows(pool, len(table)).map(lambda b: scales.keys(as_table(b), self.seed))
        if self.labeled is not None:
            pool_keys = set_at(pool_keys, self.labeled, keys)

        if self.predicted is not None and self.pool_predicted is not None:
            # A program has blank targets for the classes that a label might have had.
            blanks = [(0, len(labels.targets) - self.predicted.shape[1]), (0, 0)]
            both = self.predicted, self.pool_predicted
            predictions = Predictions(*(xp.pad(a.T, blanks) for a in both))
        else:
            folds = self._folds(keys, pool_keys, count, sample.groups, sample.pool_groups)
            # The ratio would cost the learner labels, and was measured to gain it nothing.
            mass = given * count / (given**2 @ count)
            tabulate = labels.by_position if isinstance(labels, Tags) else as_table
            predictions = cross_fit(known, pool, count, folds, labels.targets, mass, tabulate)
        on_pool = predictions.pool.T
        if self.labeled is not None:
            on_pool = set_at(on_pool, self.labeled, predictions.labeled.T)

        # The searches take both sides at once, so that each is compiled once.
        n, pool_mass = len(keys), pool_count / pool_count.sum()
        targets = xp.concatenate([predictions.labeled.T, on_pool])
        kind = find_repeats(xp.concatenate([keys, pool_keys]), keys)
        guessed = targets, rows_first(labels.place(targets.T)), kind
        own = Predicted(estimator.x, *jax.tree.map(lambda a: a[:n], guessed))
        in_pool = Predicted(self.pool_x, *jax.tree.map(lambda a: a[n:], guessed))

        kind_count = None
        if sample.pool_size is not None:
            kind_count = sum_by(in_pool.kind, 1.0 * (pool_count > 0), n + 1)
        # In groups, the repeats of a row are in other folds too, and the learner has seen them.
        repeats = Repeats.of(own.kind, weight * (sample.groups is None), count, kind_count)
        if not estimator.hessian_allowed:
            return without_J(shift, labels, own, in_pool, pool_mass, repeats)
        width = max(len(labels.targets), 2) * len(estimator.start)
        return LearnedScores(
            shift,
            fit_pilot(estimator, base),
            labeled=Rows(own, width),
            pool=Rows(in_pool, width),
            pool_mass=pool_mass,
            labels=labels,
            repeats=repeats,
            kind_mass=sum_by(in_pool.kind, pool_mass, n + 1),
            into_range=within_range_of((own.x, xp.vstack([labels.targets.T, own.targets]))),
        ).weights()

    def _labels(self, y: PyTree, structure: Structure) -> Labels:
        return Tags(y) if self.has_tags else Labels(y, structure)

    def _folds(
        self, keys: Array, pool_keys: Array, count: Array, groups: Array, pool_groups: Array
    ) -> Folds:
        if groups is None:
            return Folds.by_keys(keys, pool_keys, self.seed)
        return Folds.by_groups(groups, pool_groups, count, len(pool_keys), self.seed)

    def _by_outside_learner(
        self, learner: Any, opaque: Opaque | None, examples: Examples
    ) -> Predictions:
        n = len(jax.tree.leaves(examples.y)[0])
        count = np.ones(n) if examples.counts is None else examples.counts
        own = examples.x, self.features, examples.y, self.base_weights
        x, features, y, base = Padding(n, n, count > 0)(jax.tree.map(to_host, own))
        table = as_table(rows_last((x, features)))
        pool_x, pool_features = jax.tree.map(to_host, (self.pool_x, self.pool))
        pool = as_table(rows_last((pool_x, pool_features)))
        scales = Scales.of(table, count)
        keys = scales.keys(table, self.seed), scales.keys(pool, self.seed)
        folds = self._folds(*keys, count, examples.groups, examples.pool_groups)
        x, pool_x = examples.whole_x or (x, pool_x)
        if is_function(learner):
            given = (features, pool_features) if opaque is None else (opaque.features, opaque.pool)
            sides = _both(x, given[0]), _both(pool_x, given[1])
        elif opaque is not None:
            sides = opaque.for_estimator(_columns(x), _columns(pool_x))
        else:
            sides = _columns(x, features), _columns(pool_x, pool_features)
        mass = count if base is None else count * base * (count @ base) / (count @ base**2)
        labels = self._labels(y, examples.model._structure)
        return cross_fit_outside(learner, sides, folds, labels, mass, self.seed)

    def _position_checks(self, x: PyTree) -> Iterator[Check]:
        if (labeled := self.labeled) is None:
            return
        own, pool = jax.tree.leaves((x, self.features)), jax.tree.leaves((self.pool_x, self.pool))
        as_array, N = namespace(own, pool, labeled).asarray, len(pool[0])
        beyond = (labeled < 0) | (labeled >= N)
        yield outside(labeled, beyond, "labeled", f"positions in the pool, from 0 to {N - 1}")
        table = as_table(rows_last(own))
        there = as_table(rows_last([as_array(a)[labeled.clip(0, N - 1)] for a in pool]))
        slack = _SAME_ROW * abs(there).max(1, keepdims=True)
        yield Check(
            (abs(table - there) > slack).any(0),
            lambda i, row: (
                f"`labeled` puts {row} at position {labeled[i]} of the pool, but the features "
                "there are different. Give the positions in the order of the labeled rows."
            ),
        )


def _both(x: PyTree, features: Any) -> PyTree:
    return x if features is None else features if x is None else (x, features)


def _columns(x: PyTree, features: Array = None) -> Any:
    """One table with rows first, or None if there is nothing to put in it."""
    if is_sparse(x):
        from scipy.sparse import csr_matrix, hstack

        return csr_matrix(x if features is None else hstack([x, csr_matrix(features)]))
    return as_table(rows_last((x, features))).T if jax.tree.leaves((x, features)) else None

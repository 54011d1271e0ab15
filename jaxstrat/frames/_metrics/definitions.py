"""Each metric as a function of weighted cases, with its derivative in each case's weight."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from jaxstrat.frames._table.messages import quote

# A case that the labels missed is seldom ranked last of all. With the whole effect, the metrics'
# study found AUC covered 99% of the time.
_AT_MIDDLE_RANK = 0.5


class UndefinedError(Exception):
    """Why a metric has no value for some rows."""


class Answers(NamedTuple):
    """What a system says of some rows. A class is a position among the `classes`."""

    classes: np.ndarray | None
    scores: np.ndarray | None

    def of_rows(self, rows: np.ndarray) -> "Answers":
        return Answers(*(None if part is None else part[rows] for part in self))


@dataclass(frozen=True)
class Cases:
    """A column for each row of a table, labeled ones first, and a row for each truth it may have.

    The `weights` sum to 1. Some are negative, where they take back a guess at a labeled row.
    """

    truth: np.ndarray
    said: Answers
    weights: np.ndarray
    seen: np.ndarray  # marks each labeled row's own truth
    mass: np.ndarray  # the labeled rows' shares, as if there were no guesses
    classes: list[str]  # of the truth and then any that only a system has; none for numbers
    has_event: bool  # whether class 1 is the one that matters
    complete: bool  # whether no row lacks a label

    @property
    def decided(self) -> np.ndarray:
        if self.said.classes is None:
            raise UndefinedError("its scores aren't probabilities, so they need a `threshold`")
        return self.said.classes

    @property
    def has_pool(self) -> bool:
        return self.weights.shape[1] > len(self.mass)

    @cached_property
    def predicted(self) -> np.ndarray:
        """For each class, whether a row of the pool is predicted so, or without one any row."""
        said = self.decided[len(self.mass) * self.has_pool :]
        return np.bincount(said, minlength=len(self.classes)) > 0

    @cached_property
    def confusion(self) -> np.ndarray:
        return self._by_cell(self.weights)

    @cached_property
    def labels(self) -> np.ndarray:
        """How many labeled rows each cell of the confusion matrix has."""
        return self._by_cell(self.seen)

    def _by_cell(self, weights: np.ndarray) -> np.ndarray:
        k, said = len(self.classes), self.decided[: weights.shape[1]]
        found = np.array([np.bincount(said, row, k) for row in weights])
        return np.pad(found, [(0, k - len(found)), (0, 0)])

    def of_cells(self, table: np.ndarray) -> np.ndarray:
        return table[: len(self.weights)].take(self.decided, 1)


class Scale(NamedTuple):
    """The metric as a function of the number that gets the interval."""

    back: Callable[[Any], Any] = np.asarray
    slope: Callable[[Any], Any] = np.ones_like


class Measured(NamedTuple):
    """`influence` is shaped like the weights, and `shares` tell which cases bear on the value."""

    value: float
    influence: np.ndarray
    limits: tuple[float, float]
    shares: np.ndarray | float = 1.0
    is_rate: bool = False
    scale: Scale = Scale()
    surprise: float = 1.0  # how much of the effect of changing a label the interval allows for
    unseen: float = 0.0  # of a difference: the effect of a row on which the two systems differ


Metric = Callable[[Cases], Measured]


def _rate(cases: Cases, hits: np.ndarray, among: np.ndarray, lacking: str) -> Measured:
    """The share of some cells of the confusion matrix among others."""
    total = (cases.confusion * among).sum()
    if not (cases.labels * among).any() or total <= 0:
        raise UndefinedError(lacking)
    value = (cases.confusion * hits).sum() / total
    influence = cases.of_cells((hits - value * among) / total)
    return Measured(value, influence, (0, 1), cases.of_cells(among / total**2), is_rate=True)


def _accuracy(cases: Cases) -> Measured:
    k = len(cases.classes)
    return _rate(cases, np.eye(k), np.ones((k, k)), "no row is labeled")


def _among_predicted(cases: Cases, c: int, hits: np.ndarray, lacking: str) -> Measured:
    """The pool tells how many rows are predicted c. Their labels stand for them, however few."""
    if not cases.predicted[c] and cases.has_pool:
        raise UndefinedError(f"no row of the pool is predicted {quote(cases.classes[c])}")
    said = np.broadcast_to(np.arange(len(hits)) == c, hits.shape)
    found, n = _rate(cases, hits & said, said, lacking), len(cases.mass)
    stretch = cases.confusion[:, c].sum() / (cases.mass @ (cases.decided[:n] == c))
    influence, shares = found.influence, np.asarray(found.shares)
    value = found.value + (stretch - 1) * (influence[:, :n] * cases.weights[:, :n]).sum()
    influence[:, :n] *= stretch
    shares[:, :n] *= stretch**2
    influence -= (value - found.value) * np.sqrt(shares)
    return found._replace(value=value)


def _of_class(kind: str, cases: Cases, c: int) -> Measured:
    """F1 is a function of the rate TP / (TP + FP + FN), which gets the interval."""
    own, name = np.arange(len(cases.classes)) == c, quote(cases.classes[c])
    true, said = np.broadcast_arrays(own[:, None], own)
    if kind == "precision":
        return _among_predicted(cases, c, true, f"no labeled row is predicted {name}")
    if kind == "recall":
        return _rate(cases, true & said, true, f"no row is labeled {name}")
    found = _rate(cases, true & said, true | said, f"no labeled row is {name}, or is predicted so")
    return found._replace(scale=Scale(lambda j: 2 * j / (1 + j), lambda j: 2 / (1 + j) ** 2))


def _by_class(kind: str, cases: Cases) -> Measured:
    """Of the event, or else the mean over the classes that occur."""
    if cases.has_event:
        return _of_class(kind, cases, 1)
    occurring, parts = np.flatnonzero(cases.predicted | cases.labels.any(1)), []
    for c in occurring.tolist():
        if not cases.predicted[c] and cases.has_pool:
            continue  # no row of the pool is predicted so, which counts as 0
        try:
            if not cases.labels[c].any():
                raise UndefinedError(f"no row is labeled {quote(cases.classes[c])}")
            parts.append(plain(_of_class(kind, cases, c)))
        except UndefinedError:
            if not cases.complete:
                raise
    value = sum(part.value for part in parts) / len(occurring)
    influence = sum((part.influence for part in parts), 0 * cases.weights) / len(occurring)
    return Measured(value, influence, (0, 1), sum(part.shares for part in parts) if parts else 1.0)


def plain(found: Measured) -> Measured:
    """On the metric's own scale."""
    value = np.clip(found.value, *found.limits)
    back, slope = found.scale
    limits = tuple(back(np.array(found.limits, float)))
    return Measured(
        back(value), found.influence * slope(value), limits, found.shares, surprise=found.surprise
    )


def _kappa(cases: Cases) -> Measured:
    shares = cases.confusion
    true, said = shares.sum(1), shares.sum(0)
    agreed, by_chance = np.trace(shares), true @ said
    if np.count_nonzero(cases.labels.sum(0) + cases.labels.sum(1)) < 2 or by_chance >= 1:
        raise UndefinedError("the labeled rows and their predictions are all of one class")
    value = (agreed - by_chance) / (1 - by_chance)
    table = np.eye(len(true)) - agreed - (1 - value) * (said[:, None] + true - 2 * by_chance)
    # Rows that are true and predicted in the commonest class say little.
    rarity = 2 - said[:, None] - true
    return Measured(
        value, cases.of_cells(table / (1 - by_chance)), (-1, 1), cases.of_cells(rarity.clip(0))
    )


def _auc(cases: Cases) -> Measured:
    totals = cases.weights.sum(1)
    if not cases.seen.any(1).all() or totals.min() <= 0:
        raise UndefinedError(
            f"no row is labeled {quote(cases.classes[cases.seen.sum(1).argmin()])}"
        )
    place = np.unique(scores_of(cases), return_inverse=True)[1]
    negative, positive = (
        np.bincount(place, row / total) for row, total in zip(cases.weights, totals, strict=True)
    )
    # The shares of the other class that a case of each score is ranked rightly against.
    right = np.array([1 - np.cumsum(positive) + positive / 2, np.cumsum(negative) - negative / 2])
    value, totals = positive @ right[1], totals[:, None]
    return Measured(
        value,
        (right.take(place, 1) - value) / totals,
        (0, 1),
        1 / totals**2,
        surprise=_AT_MIDDLE_RANK,
    )


def scores_of(cases: Cases) -> np.ndarray:
    return cases.decided if cases.said.scores is None else cases.said.scores


def _chances(cases: Cases) -> np.ndarray:
    chances = 1.0 * scores_of(cases)
    if chances.min() < 0 or chances.max() > 1:
        raise UndefinedError("its scores aren't probabilities")
    return chances


def mean_of(cases: Cases, values: np.ndarray, low: float = 0, high: float = np.inf) -> Measured:
    value = (values * cases.weights).sum()
    is_rate = bool(cases.classes and low == 0 and np.isin(values, (0, 1)).all())
    return Measured(value, values - value, (low, 1 if is_rate else high), is_rate=is_rate)


def _log_loss(cases: Cases) -> Measured:
    chances, least = _chances(cases), np.finfo(float).eps
    return mean_of(cases, -np.log(np.array([1 - chances, chances]).clip(least, 1 - least)))


def _rmse(cases: Cases) -> Measured:
    found = mean_of(cases, (cases.truth - scores_of(cases)) ** 2)
    return found._replace(scale=Scale(np.sqrt, lambda mse: 0.5 / np.sqrt(mse) if mse else 0.0))


OF_CLASSES: dict[str, Metric] = {
    "accuracy": _accuracy,
    **{kind: partial(_by_class, kind) for kind in ("precision", "recall", "f1")},
    "kappa": _kappa,
}
OF_CHANCES: dict[str, Metric] = {
    "auc": _auc,
    "brier": lambda cases: mean_of(cases, (cases.truth - _chances(cases)) ** 2, 0, 1),
    "log_loss": _log_loss,
    "calibration": lambda cases: mean_of(cases, _chances(cases) - cases.truth, -1, 1),
}
OF_NUMBERS: dict[str, Metric] = {
    "mae": lambda cases: mean_of(cases, np.abs(cases.truth - scores_of(cases))),
    "rmse": _rmse,
}

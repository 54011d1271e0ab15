"""The outcome's mean in each subgroup, from a fit that has one coefficient for each.

That model can't be wrong, and it takes any weighting.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxstrat._base.errors import InputError, warn
from jaxstrat._results.fit import Fit
from jaxstrat.frames._answers.estimates import (
    Answers,
    crossed_keys,
    gain,
    on_unbounded_scale,
    variance_from_labels_alone,
)
from jaxstrat.frames._formula.models import Family
from jaxstrat.frames._sampling.sampling import Sampling
from jaxstrat.frames._sampling.subgroups import Selection, Subgroups
from jaxstrat.frames._table.messages import listing, quote
from jaxstrat.frames._table.table import Table


@dataclass(frozen=True)
class BySubgroup:
    """The rows of a fit whose x marks each one's subgroup. `classes` are three or more, or none."""

    sampling: Sampling
    subgroups: Subgroups
    classes: list[str]
    keys: pd.DataFrame

    @classmethod
    def of(cls, sampling: Sampling, variables: list[str], by: list[str], term: str) -> "BySubgroup":
        """A learner is also given the formula's `variables`."""
        source, classes = sampling.source, sampling.outcome.classes or []
        if sampling.outcome.time is not None:
            raise InputError(
                f"Censored times have no plain {term}. Fit a formula for the event alone."
            )
        if sampling.learn is not None:
            sampling = replace(sampling, learn=list(dict.fromkeys([*sampling.learn, *variables])))
        subgroups = Subgroups.among(Selection(source.table, source.labeled), by)
        classes = classes if len(classes) > 2 else []
        keys = crossed_keys([term], pd.DataFrame(), subgroups.keys, classes)
        _point_out_unlabeled(sampling, subgroups, by, term)
        return cls(sampling, subgroups, classes, keys)

    def labeled(self, family: Family) -> tuple[np.ndarray, np.ndarray]:
        source = self.sampling.source
        return self._matrix(source.table, source.labeled), self.sampling.labels(family)

    def fit(self, family: Family, x: np.ndarray, y: np.ndarray, **options: Any) -> Fit:
        weighting = self.sampling.weighting(family, self._matrix)
        return self.sampling.fit(family, x, y, weighting, **options)

    def _matrix(self, table: Table, mask: np.ndarray) -> np.ndarray:
        codes = self.subgroups.codes(Selection(table, mask))
        return 1.0 * (codes[:, None] == np.arange(len(self.subgroups.keys)))


def subgroup_means(
    sampling: Sampling, variables: list[str], by: list[str], level: float, simultaneous: bool
) -> pd.DataFrame:
    """Three classes or more get their shares."""
    parts = BySubgroup.of(sampling, variables, by, "mean")
    classes = parts.classes
    family = Family.of("softmax" if classes else "linear", parts.subgroups.titles(), classes)
    x, y = parts.labeled(family)
    if classes and (empty := np.argwhere(x.T @ np.eye(len(classes))[y] == 0)).size:
        subgroup, code = empty[0]
        raise InputError(
            f"No row of {quote(family.columns[subgroup])} is labeled {quote(classes[code])}, "
            "so that share has no interval. Merge some subgroups or classes."
        )
    fit = parts.fit(family, x, y, **family.options(x, y, 0.0))
    value, jacobian = _shares(fit) if classes else (fit.coef, np.eye(len(fit.coef)))
    estimate = fit._from_tangent(value, jacobian)
    answers = Answers(
        parts.keys, estimate, gain(variance_from_labels_alone(fit, jacobian), estimate)
    )
    frame = on_unbounded_scale(answers, "probability" if classes else "any", level, simultaneous)
    frame.attrs["notes"] = fit.notes()
    return frame


def _shares(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities of a softmax fit by subgroup and then class, and their derivatives."""
    p = softmax(np.insert(fit.params, 0, 0.0, axis=0).T, axis=1)
    within = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])[..., 1:]
    return p.ravel(), np.einsum("gck,gh->gckh", within, np.eye(len(p))).reshape(p.size, -1)


def _point_out_unlabeled(
    sampling: Sampling, subgroups: Subgroups, by: list[str], term: str
) -> None:
    table = sampling.source.pool or sampling.source.table
    if not by or not all(table.matches(name) for name in by):
        return
    rows = Selection(
        table, np.all([~table.column(name).categories().isna() for name in by], axis=0)
    )
    mask = rows.mask.copy()
    mask[mask] = subgroups.codes(rows) < 0
    if mask.any():
        titles = Subgroups.among(Selection(table, mask), by).titles()
        warn(f"No labeled row is in {listing(titles)}, so that {term} is left out.")

"""The outcome's mean in each subgroup, from a fit that has one coefficient for each.

That model can't be wrong, and it takes any weighting.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError, warn
from jaxstrat._base.types import Array
from jaxstrat._results.fit import Fit
from jaxstrat.frames._answers.estimates import (
    crossed_keys,
)
from jaxstrat.frames._formula.models import Family
from jaxstrat.frames._sampling.sampling import Sampling
from jaxstrat.frames._sampling.subgroups import Selection, Subgroups
from jaxstrat.frames._table.messages import listing
from jaxstrat.frames._table.table import Table
from jaxstrat.models._model import Domain, Structure, built_in, class_labels
from jaxstrat.models._regression import COLUMNS, scalar_labels


@dataclass(frozen=True)
class BySubgroup:
    """The rows of a fit whose x marks each one's subgroup. `classes` are three or more, or none."""

    sampling: Sampling
    subgroups: Subgroups
    classes: list[str]
    keys: pd.DataFrame

    @classmethod
    def of(cls, sampling: Sampling, variables: list[str], by: list[str], term: str) -> "BySubgroup":
        """The weighting is also given the formula's `variables`."""
        source, classes = sampling.source, sampling.outcome.classes or []
        if sampling.outcome.time is not None:
            raise InputError(
                f"Censored times have no plain {term}. Fit a formula for the event alone."
            )
        sampling = replace(sampling, also=tuple(v for v in variables if v in sampling.known))
        subgroups = Subgroups.among(Selection(source.table, source.labeled), by)
        classes = classes if len(classes) > 2 else []
        keys = crossed_keys([term], pd.DataFrame(), subgroups.keys, classes)
        _point_out_unlabeled(sampling, subgroups, by, term)
        return cls(sampling, subgroups, classes, keys)

    def family(self, log_prob: Callable[..., jax.Array]) -> Family:
        """For a squared error, with a parameter for each subgroup and any class."""
        k = len(self.classes)
        y = class_labels(k) if k else Domain(scalar_labels)
        structure = Structure(built_in=True, classes=k or None, means=True, separable=True)
        model = built_in(log_prob, partial(_zeros, k), structure, COLUMNS, y)
        return Family("softmax" if k else "linear", model, self.subgroups.titles(), self.classes)

    def labeled(self, family: Family) -> tuple[np.ndarray, np.ndarray]:
        source = self.sampling.source
        return self._matrix(source.table, source.labeled), self.sampling.labels(family)

    def fit(self, family: Family, x: np.ndarray, y: np.ndarray) -> Fit:
        names = [f"{title}: {k}" for title in family.columns for k in self.classes]
        weighting = self.sampling.weighting(family, self._matrix)
        return self.sampling.fit(family, x, y, weighting, names=names or family.columns)

    def _matrix(self, table: Table, mask: np.ndarray) -> np.ndarray:
        codes = self.subgroups.codes(Selection(table, mask))
        return 1.0 * (codes[:, None] == np.arange(len(self.subgroups.keys)))


def subgroup_means(
    sampling: Sampling, variables: list[str], by: list[str], level: float, simultaneous: bool
) -> pd.DataFrame:
    """Three classes or more get their shares."""
    parts = BySubgroup.of(sampling, variables, by, "mean")
    family = parts.family(_within)
    fit = parts.fit(family, *parts.labeled(family))
    lower, upper = fit.conf_int(level, simultaneous=simultaneous).T
    estimate = np.fmin(np.fmax(fit.coef, lower), upper)  # a rate of 0, and not of −1e-17
    numbers = {"estimate": estimate, "std_error": fit.se, "lower": lower, "upper": upper}
    frame = parts.keys.assign(**numbers, gain=fit.gain, p_value=fit.p_values)
    frame.attrs["notes"] = fit.notes()
    return frame


def measured(theta: jax.Array, y: jax.Array) -> jax.Array:
    """What is averaged: the label, or a mark for each class."""
    return y if theta.ndim == 1 else y == jnp.arange(theta.shape[1])


def _within(theta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    return -((measured(theta, y) - x @ theta) ** 2).sum() / 2


def _zeros(classes: int, x: Array, y: Array) -> np.ndarray:
    return np.zeros((x.shape[1], classes) if classes else x.shape[1])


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

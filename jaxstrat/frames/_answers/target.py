"""The rows that an average is taken over, and what their being a sample adds to its covariance.

An average of m(x; θ) moves with the estimate of θ, and with the rows. Write z for a row's m less
the average, and t for its score's effect on the average through θ.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxstrat._base.errors import unwarned
from jaxstrat._fitting.single_steps import weighted_scores
from jaxstrat._results.fit import Fit
from jaxstrat.frames._answers.estimates import inverse_J
from jaxstrat.frames._formula.coding import Coding
from jaxstrat.frames._formula.models import Family
from jaxstrat.frames._formula.parsing import INTERCEPT
from jaxstrat.frames._sampling.sampling import Sampling
from jaxstrat.frames._sampling.subgroups import Selection
from jaxstrat.frames._table.messages import plural
from jaxstrat.frames._table.table import Table
from jaxstrat.inference._intervals.delta import Estimate


class Noise(NamedTuple):
    own: np.ndarray  # the covariance of the averages, if θ were known
    shared: np.ndarray  # Cov(their part through θ, that part)
    alone: np.ndarray  # what both would add to the variances, were there only the labeled rows


@dataclass(frozen=True)
class Target:
    """`rows` with their `weights`, which sum to 1. Without `sampling`, they are taken as fixed."""

    rows: Selection
    weights: np.ndarray
    remark: str
    sampling: Sampling | None = None
    is_pool: bool = False

    @classmethod
    def fixed(cls, table: Table) -> "Target":
        remark = f"Averaged over the {plural(len(table), 'row')} given, which are taken as fixed."
        return cls(Selection.all_of(table), np.full(len(table), 1 / len(table)), remark)

    @classmethod
    def of(cls, sampling: Sampling, fit: Fit, coding: Coding, by: list[str]) -> "Target":
        """The pool if it has all the values, or else the labeled rows under the fit's weights."""
        source, design = sampling.source, sampling.design
        pool, weights = source.pool, fit.weights
        if fit._description.weighting is None and design.sample.rows.mask.all():
            pool = source.table
        if pool is not None and _is_complete(pool, coding, by):
            remark = f"Averaged over the {plural(len(pool), 'row')} of {pool.name}"
            remark += "." if design.weights.pool is None else ", under their weights."
            return cls(Selection.all_of(pool), design.sample.shares, remark, sampling, True)
        kind = "the fit's"
        if sampling.dear.guesses:  # the fit's weights are then of use to its own scores alone
            kind, weights = "their sampling", design.labeled_shares
        remark = f"Averaged over the {plural(int(fit.n), 'labeled row')}, under {kind} weights"
        remark += "." if pool is None else f", since {pool.name} lacks some of the values."
        return cls(Selection(source.table, source.labeled), weights, remark, sampling)

    @property
    def labeled(self) -> Selection:
        assert self.sampling is not None
        return Selection(self.sampling.source.table, self.sampling.source.labeled)

    def noise(
        self, fit: Fit, z: sparse.csr_array, labeled_z: sparse.csr_array, t: np.ndarray
    ) -> Noise:
        """`z` has a row for each of `rows`, and the other two for each labeled row."""
        assert self.sampling is not None
        w = fit.weights
        if self.is_pool:
            # The estimate is the fit to the whole pool, were it all labeled, plus an error of
            # labeling. Only the first moves with the pool's z, and it does so by the whole scores.
            own, shared = self.sampling.design.sample.covariances(z, labeled_z, t * w[:, None])
        else:
            own, shared = self._weighted(z, t)
        alone = w @ (labeled_z * labeled_z + 2 * labeled_z * t) / fit.n
        return Noise(own, shared, alone if fit.dof is None else np.where(alone, np.nan, 0.0))

    def _weighted(self, z: sparse.csr_array, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both are means under the fit's weights, so a fit of means gives their covariance."""
        assert self.sampling is not None
        k, both = t.shape[1], np.hstack([z.toarray(), t])
        if not both[:, :k].any():
            return np.zeros((k, k)), np.zeros((k, k))
        mean, weighting = (
            Family.of("mean", [INTERCEPT], None),
            self.sampling.weighting_without_model(),
        )
        with unwarned():  # the fit has given those that matter
            cov = np.nan_to_num(self.sampling.fit(mean, None, both, weighting).cov)
        return cov[:k, :k], cov[k:, :k]


def row_effects(fit: Fit, target: Target, coding: Coding, family: Family) -> np.ndarray:
    """−J⁻¹(g − ḡ) for each labeled row, as far as it moves with the target's rows."""
    sampling = target.sampling
    assert sampling is not None
    x = family.features(coding.matrix(sampling.source.table, sampling.source.labeled))
    g = weighted_scores(family.model, fit.params, x, sampling.labels(family), fit.weights)
    whole = (fit.weights @ g - g) @ inverse_J(fit).T
    if target.is_pool or not sampling.dear.guesses:
        return whole
    # The fit takes a score's guessed part from the pool, of which the labeled rows are a share.
    residual = fit.influence / np.where(target.weights > 0, target.weights, np.inf)[:, None]
    return residual + (whole - residual) * min(fit.n / fit._diagnostics.pool_size, 1)


def with_noise(estimate: Estimate, own: np.ndarray, shared: np.ndarray) -> Estimate:
    """The two parts are estimated from different rows, so their correlation is held to ±1."""
    own_se = np.sqrt(np.maximum(np.diagonal(own), 0))
    most, found = np.nan_to_num(estimate.se) * own_se, abs(np.diagonal(shared))
    shared = shared * np.divide(most, found, out=np.ones_like(most), where=found > most)
    return replace(estimate, _added=own + shared + shared.T)


def _is_complete(table: Table, coding: Coding, by: list[str]) -> bool:
    if not all(table.matches(name) for name in [*coding.uses, *by]):
        return False
    values = [variable.read(table) for variable in coding.variables.values()]
    values += [table.column(name).categories() for name in by]
    return not any(pd.isna(column).any() for column in values)

"""The rows of a table that stand for the target, and the noise of an average over them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxstrat._input.checks import run_checks
from jaxstrat._input.design import Design, DesignArguments
from jaxstrat._input.survey import Survey
from jaxstrat.frames._sampling.subgroups import Selection
from jaxstrat.inference._covariance.variance import EffectTable, variance


class Codes(NamedTuple):
    """A column's values, numbered alike in the labeled rows and in a sample that has them."""

    labeled: np.ndarray | None = None
    sample: np.ndarray | None = None


class _SparseTable(EffectTable):
    """A row of a large sample bears on the average of just its own subgroup."""

    def squares(self, factor: np.ndarray) -> np.ndarray:
        return (self.d.T @ (self.d * (factor[self.stratum] * self.times)[:, None])).toarray()

    def totals(self, strata: int) -> np.ndarray:
        return (indicators(self.stratum, strata).T * self.times @ self.d).toarray()


@dataclass(frozen=True)
class TargetSample:
    """The `rows` that stand for the target: the pool, or else the table or its labeled rows."""

    rows: Selection
    labels: int
    weights: np.ndarray | None  # of each row
    own_weights: np.ndarray | None  # the labeled rows' among them, if known
    groups: Codes
    strata: Codes
    sizes: Any
    crossed: Codes = Codes()  # a second column of groups
    unanswered: bool = False  # whether rows of weight 0 were drawn, and so stay in the design

    @property
    def ways(self) -> Codes:
        """The groups as `fit` takes them."""
        if self.crossed.labeled is None:
            return self.groups
        pairs = zip(self.groups, self.crossed, strict=True)
        return Codes(
            *(None if a is None or b is None else np.column_stack([a, b]) for a, b in pairs)
        )

    @property
    def shares(self) -> np.ndarray:
        weights = np.ones(self.rows.size) if self.weights is None else self.weights
        return weights / weights.sum()

    @property
    def own_shares(self) -> np.ndarray | None:
        if self.weights is None:
            return np.full(self.labels, 1 / self.rows.size)
        return None if self.own_weights is None else self.own_weights / self.weights.sum()

    @cached_property
    def design(self) -> Design:
        """With these rows as the pool. Without a survey, they are all in one stratum."""
        groups = Codes() if self.groups.sample is None else self.ways
        given = DesignArguments(*groups, *self.strata, self.sizes)
        drawn = 1.0 * ((self.shares > 0) | self.unanswered)
        design, checks = given.read(np.ones(self.labels), drawn, as_survey=True)
        run_checks(checks, None, throw=True)
        return design

    @property
    def survey(self) -> Survey:
        assert self.design.survey is not None
        return self.design.survey

    def covariances(
        self, z: sparse.csr_array, labeled_z: sparse.csr_array, t: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The variance of Σ shares · z, and its covariance with Σ t over the labeled rows."""
        design, survey, q = self.design, self.survey, self.own_shares
        d = sparse.csr_array(z * self.shares[:, None])
        # `own` is the effect of the unit that each labeled row is in.
        if design.pool_groups is None:
            units = _SparseTable(d, survey.pool_strata, np.ones(self.rows.size))
            own = labeled_z * (self.shares @ self.shares if q is None else q[:, None])
        else:
            d = sparse.csr_array(indicators(design.pool_groups, design.num_pool_groups).T @ d)
            units, own = _SparseTable.of_groups(d, design), d[design.groups]
        h, totals = survey.strata, units.totals(len(survey.units))
        shared = t.T * survey.factor[h] @ own - t.T * survey.centring[h] @ totals[h]
        # A fit without a design has no factor m/(m − 1).
        scale = survey.factor[0] if self.strata.labeled is None and self.sizes is None else 1.0
        spread, shared = variance([units], survey) / scale, shared / scale
        for sign, way in zip([1, -1], design.crossed, strict=False):
            groups = Codes(way.groups, way.pool_groups)
            one_way = replace(self, groups=groups, crossed=Codes(), strata=Codes(), sizes=None)
            more = one_way.covariances(z, labeled_z, t)
            spread, shared = spread + sign * more[0], shared + sign * more[1]
        return spread, shared


def indicators(codes: np.ndarray, size: int) -> sparse.csr_array:
    """A row for each code, with a 1 in that column. A code of −1 has none."""
    (rows,) = np.nonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=(len(codes), size))

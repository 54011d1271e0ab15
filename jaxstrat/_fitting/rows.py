"""Read all that a fit is told of its rows besides x and y: how they were sampled, and counted."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.checks import Check, same_length
from jaxstrat._input.groups import Grouping, read_groups
from jaxstrat._input.survey import Survey, SurveyArguments, read_survey
from jaxstrat._numerics.arrays import namespace
from jaxstrat._results.record import DesignFacts
from jaxstrat.weighting._balance import Balance, Covariates, Side, check_balance
from jaxstrat.weighting._fields import (
    count_rows,
    field_checks,
    given_weights,
    read_fields,
    with_weights,
    without_weightless,
)
from jaxstrat.weighting._importance import importance_weights
from jaxstrat.weighting._protocol import Weighting


class Sampled(NamedTuple):
    """Nothing here is padded. Rows of weight 0 have a count of 0."""

    weighting: Weighting | None
    counts: Array | None
    pool_rows: int | None
    groups: Grouping
    survey: Survey | None
    checks: list[Iterable[Check]]

    @property
    def pool_weights(self) -> Array | None:
        return self.weighting and given_weights(self.weighting, labeled=False)

    def facts(self) -> DesignFacts | None:
        if (survey := self.survey) is None:
            return None
        population = namespace(survey).where(survey.units > 0, survey.population, 0.0).sum()
        return DesignFacts((survey.units > 0).sum(), survey.labeled_units.sum(), population)

    def balance(self, covariates: Covariates, weights: Array) -> Balance:
        """A weighting that fits the model corrects its scores, and mends no sampling."""
        assert self.weighting is not None
        assert self.pool_rows is not None
        count = np.ones(len(weights)) if self.counts is None else self.counts
        if self.weighting.needs_pilot:
            base = given_weights(self.weighting, labeled=True)
            weights = namespace(count, base).where(count > 0, 1.0 if base is None else base, 0.0)
        ones, groups = np.ones(self.pool_rows), self.groups
        in_pool = ones if self.pool_weights is None else self.pool_weights
        labeled = Side(weights / (weights @ count), count, groups.labeled)
        pool = Side(in_pool / in_pool.sum(), ones, groups.pool)
        return check_balance(covariates, labeled, pool, max(groups.size, groups.pool_size))


def read_rows(
    n: int,
    weighting: Weighting | None,
    counts: Array | None,
    groups: tuple[Any, Any],
    design: SurveyArguments,
) -> Sampled:
    checks: list[Iterable[Check]] = []
    pool_rows = None
    if weighting is not None:
        weighting = read_fields(weighting)
        same_length(n, "y", *count_rows(weighting, labeled=True))
        checks.append(field_checks(weighting, None if counts is None else counts > 0))
        pool_rows = count_rows(weighting, labeled=False)[0]
        counts = without_weightless(weighting, counts)
    designed = any(part is not None for part in design)
    if groups[1] is not None and pool_rows is None and not designed:
        raise InputError("`pool_groups` was given, but the weighting has no pool.")
    rows = Sampled(weighting, counts, pool_rows, read_groups(*groups, n, pool_rows), None, checks)
    return _with_design(rows, n, design) if designed else rows


def _with_design(rows: Sampled, n: int, design: SurveyArguments) -> Sampled:
    weighting, in_pool = rows.weighting, rows.pool_weights
    if rows.pool_rows is not None:
        in_pool = np.ones(rows.pool_rows) if in_pool is None else 1.0 * (in_pool > 0)
    count = np.ones(n) if rows.counts is None else rows.counts
    survey, groups = read_survey(design, rows.groups, count, in_pool)
    if design.design_strata is not None and design.population_size is not None:
        # As in R, the strata's sizes give the sampling weights if nothing else does.
        of_stratum = namespace(survey).asarray(survey.weights)
        own, pool = jax.tree.map(of_stratum.take, (survey.strata, survey.pool_strata))
        weighting = with_weights(weighting, own, pool) if weighting else importance_weights(own)
    return rows._replace(weighting=weighting, groups=groups, survey=survey)

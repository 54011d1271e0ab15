"""Read all that a fit is told of its rows besides x and y: how they were sampled, and counted."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import jax
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import Check, same_length
from jaxstrat._input.design import Design, DesignArguments
from jaxstrat._input.groups import are_ratings, count_by
from jaxstrat._numerics.arrays import is_traced, namespace
from jaxstrat._results.record import DesignFacts
from jaxstrat.weighting._balance import Balance, Covariates, Side, check_balance
from jaxstrat.weighting._fields import (
    count_rows,
    field_checks,
    given_weights,
    pool_rows,
    read_fields,
    with_weights,
    without_weightless,
)
from jaxstrat.weighting._importance import importance_weights
from jaxstrat.weighting._protocol import Report, Weighting
from jaxstrat.weighting._shift.report import ShiftReport


class Sampled(NamedTuple):
    """Nothing here is padded. Rows of weight 0 have a count of 0."""

    weighting: Weighting | None
    counts: Array | None
    pool_rows: int  # 0 if the weighting has no pool
    design: Design

    def facts(self) -> DesignFacts | None:
        if (survey := self.design.survey) is None:
            return None
        population = namespace(survey).where(survey.units > 0, survey.population, 0.0).sum()
        return DesignFacts((survey.units > 0).sum(), survey.labeled_units.sum(), population)

    @property
    def pool_shares(self) -> Array:
        assert self.weighting is not None
        weights = given_weights(self.weighting, labeled=False)
        weights = np.ones(self.pool_rows) if weights is None else weights
        return weights / weights.sum()

    def balance(self, covariates: Covariates, weights: Array, report: Report | None) -> Balance:
        """A control variate's own weights correct the scores. Only its ratio mends the sampling."""
        weighting, design = self.weighting, self.design
        assert weighting is not None
        count, given = np.ones(len(weights)) if self.counts is None else self.counts, None
        if weighting.needs_pilot:
            base = given_weights(weighting, labeled=True)
            weights = namespace(count, base).where(count > 0, 1.0 if base is None else base, 0.0)
        if isinstance(report, ShiftReport):
            may_differ = is_traced(report.shifted) or report.shifted
            given, weights = weights, report.ratio if may_differ else weights

        def by(way: Design) -> Balance:
            def side(weights: Array) -> Side:
                return Side(weights / (weights @ count), count, way.groups)

            labeled = side(weights)
            before = None if given is None else labeled if given is weights else side(given)
            pool = Side(self.pool_shares, np.ones(self.pool_rows), way.pool_groups)
            groups = max(way.num_groups, way.num_pool_groups)
            return check_balance(covariates, labeled, pool, groups, before)

        return reduce(Balance.or_milder, map(by, [design, *design.crossed[:1]]))


def read_rows(
    n: int, weighting: Weighting | None, counts: Array | None, given: DesignArguments
) -> tuple[Sampled, list[Iterable[Check]]]:
    checks: list[Iterable[Check]] = []
    N = in_pool = None
    if weighting is not None:
        weighting = read_fields(weighting)
        same_length(n, "y", *count_rows(weighting, labeled=True))
        checks.append(field_checks(weighting, None if counts is None else counts > 0))
        counts = without_weightless(weighting, counts)
        if (N := count_rows(weighting, labeled=False)[0]) is not None:
            pool_weights = given_weights(weighting, labeled=False)
            in_pool = np.broadcast_to(1.0, N) if pool_weights is None else 1.0 * (pool_weights > 0)
    count = np.broadcast_to(1.0, n) if counts is None else counts
    design, design_checks = given.read(count, in_pool, as_survey=given.is_survey)
    survey = design.survey
    if survey and given.design_strata is not None and given.population_size is not None:
        # As in R, the strata's sizes give the sampling weights if nothing else does.
        of_stratum = namespace(survey).asarray(survey.weights)
        own, pool = jax.tree.map(of_stratum.take, (survey.strata, survey.pool_strata))
        weighting = with_weights(weighting, own, pool) if weighting else importance_weights(own)
    if weighting is not None and given_weights(weighting, labeled=False) is not None:
        design = replace(design, weighted_pool=True)
    elif weighting is not None and in_pool is not None and design.pool_groups is not None:
        checks.append([_repeated_items(design, count, in_pool, pool_rows(weighting))])
    return Sampled(weighting, counts, N or 0, design), [design_checks, *checks]


def _repeated_items(design: Design, count: Array, in_pool: Array, pool: PyTree) -> Check:
    """The rows of an item agree on what the weighting knows of them."""
    groups, size = design.pool_groups, design.num_pool_groups
    assert groups is not None
    rows, xp = count_by(groups, in_pool, size), namespace(groups, pool)
    known = jax.tree.leaves(pool)[0].reshape(len(groups), -1).sum(1)
    means = count_by(groups, 1.0 * known, size) / rows.clip(1)
    agree = xp.isclose(xp.take(means, groups), known).all()
    return Check(
        agree & are_ratings(count_by(design.groups, count, size), rows),
        lambda *_: (
            "In `pool_groups` only the labeled groups have several rows, as when items are joined "
            "to their ratings. Those items would count several times in the target. Put each item "
            "in the pool once, and divide a rating's `base_weights` by its item's number of "
            "ratings. If every row is meant to count, give `pool_weights` of 1."
        ),
        labeled=False,
    )

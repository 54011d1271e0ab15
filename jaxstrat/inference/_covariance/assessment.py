"""The whole covariance of an estimate: the labels' part and the pool's, under the design."""

from functools import partial
from typing import NamedTuple

import jax

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.design import Design
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import eigen, is_indefinite, symmetric, where_positive
from jaxstrat._numerics.sums import gram, sum_by
from jaxstrat.inference._covariance.pool import pool_part, pool_row_effects
from jaxstrat.inference._covariance.protocol import Covariance, Groups, Uncertainty
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._covariance.survey import by_design
from jaxstrat.inference._diagnostics.support import vanishing


class Assessment(NamedTuple):
    uncertainty: Uncertainty
    no_scores: Array  # per coefficient, whether its scores have no variance
    no_interval: Array  # or else its estimate has none
    unseen: Array  # the share of the population that has no label


def assess(sandwich: Sandwich, covariance: Covariance, design: Design) -> Assessment:
    groups = _groups(sandwich, design)
    labels = _of_labels(sandwich, covariance, groups)
    paired = _of_pairs(sandwich, labels.cov)
    labels = labels._replace(cov=labels.cov + paired)
    pool = pool_part(sandwich, design, labels, covariance.cautious)

    # As if the units were independent draws from an endless population.
    added, guard = pool.noise + pool.untested, labels.guard
    if guard is not None and xp.ndim(paired + added):
        variance = xp.abs(guard.variance + xp.diagonal(paired + added))
        guard = guard._replace(variance=variance, third=guard.third + pool.third)
    found = labels._replace(cov=labels.cov + added, guard=guard, flags=labels.flags | pool.flags)
    no_scores, no_variance = vanishing(sandwich, xp.fmin(xp.diagonal(found.cov), found.alone))

    unseen: Array = 1.0
    if (survey := design.survey) is not None:
        cov, unseen = by_design(sandwich, design, labels, groups, covariance.cautious)
        # A pool that the survey drew has its noise in the table of effects.
        cov = cov + (added if survey.pool_strata is None else pool.untested)
        found = _rescaled(found, cov, unseen)
        if found.dof is not None:
            found = found._replace(dof=xp.minimum(found.dof, survey.dof.astype(found.dof.dtype)))
    if design.crossed:
        ways = (_of_labels(sandwich, covariance, _groups(sandwich, way)) for way in design.crossed)
        found = _two_way(sandwich, found, *ways)
    return Assessment(found, no_scores, no_scores | no_variance, unseen)


def _two_way(
    sandwich: Sandwich, first: Uncertainty, second: Uncertainty, cells: Uncertainty
) -> Uncertainty:
    """V₁ + V₂ − V₁₂, after Cameron, Gelbach and Miller (2011), but never under V₁ / 2.

    The column with fewer groups gives the degrees of freedom, and the shape of the intervals.
    """
    cov, basis = first.cov + second.cov - cells.cov, sandwich.J @ sandwich.root
    values, vectors = eigen(symmetric(basis.T @ (cov - first.cov / 2) @ basis))
    cov = cov + gram(sandwich.root @ vectors, xp.maximum(-values, 0.0))
    alone = xp.maximum(first.alone + second.alone - cells.alone, first.alone / 2)
    first, second = _rescaled(first, cov, 1.0), _rescaled(second, cov, 1.0)
    if first.dof is not None:
        shapes = ((way.dof, way.guard, way.support) for way in (second, first))
        dof, guard, support = jax.tree.map(partial(xp.where, second.dof < first.dof), *shapes)
        first = first._replace(dof=dof, guard=guard, support=support)
    return first._replace(alone=alone, flags=first.flags | second.flags)


def _groups(sandwich: Sandwich, design: Design) -> Groups | None:
    if design.groups is None:
        return None
    effects = None
    if design.pool_groups is not None:
        of_rows = pool_row_effects(sandwich, design.pool_count)[0]
        effects = sum_by(design.pool_groups, of_rows, design.num_pool_groups)
    return Groups(design.groups, design.num_groups, effects)


def _of_labels(sandwich: Sandwich, covariance: Covariance, groups: Groups | None) -> Uncertainty:
    found = (
        covariance.of_rows(sandwich) if groups is None else covariance.of_groups(sandwich, groups)
    )
    if (shape := xp.shape(found.cov)) != sandwich.J.shape:
        name = type(covariance).__name__
        raise InputError(f"{name} gave a `cov` of shape {shape}, not {sandwich.J.shape}.")
    return found


def _of_pairs(sandwich: Sandwich, cov: Array) -> Array:
    """What rows add by being in each other's guesses."""
    if sandwich.guess.paired is None:
        return 0.0
    # Where this is negative it is small, and it is left out if no covariance would remain.
    paired = sandwich.J_inverse @ sandwich.guess.paired @ sandwich.J_inverse
    return paired * ~is_indefinite(cov + paired)


def _rescaled(found: Uncertainty, cov: Array, unseen: Array) -> Uncertainty:
    """The guard keeps its proportions. Only the `unseen` part of a population can surprise."""
    ratio = xp.maximum(xp.diagonal(cov), 0.0) / where_positive(xp.diagonal(found.cov))
    if (guard := found.guard) is not None:
        third, reach = guard.third * ratio**1.5, guard.reach * xp.sqrt(unseen)
        guard = guard._replace(variance=guard.variance * ratio, third=third, reach=reach)
    return found._replace(cov=cov, alone=found.alone * unseen, guard=guard)

"""The outcome's total in each subgroup of the population.

It is the population's size times the mean of a label that counts only within the subgroup.
"""

from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._fitting.single_steps import weighted_scores
from jaxstrat.frames._answers.estimates import Answers, as_frame
from jaxstrat.frames._answers.means import BySubgroup
from jaxstrat.frames._answers.target import with_noise
from jaxstrat.frames._formula.models import Family
from jaxstrat.frames._sampling.sampling import Sampling
from jaxstrat.frames._sampling.target_sample import Codes
from jaxstrat.frames._sampling.weighting import marginal_total
from jaxstrat.frames._table.messages import plural
from jaxstrat.models._model import Domain, Model, Structure, built_in, class_labels
from jaxstrat.models._regression import COLUMNS, scalar_labels


def subgroup_totals(
    sampling: Sampling, variables: list[str], by: list[str], level: float, simultaneous: bool
) -> pd.DataFrame:
    """Three classes or more get the number of rows in each."""
    parts = BySubgroup.of(sampling, variables, by, "total")
    size, estimated, remark = _population(sampling)
    model, titles = _model(len(parts.classes)), parts.subgroups.titles()
    family = Family("softmax" if parts.classes else "linear", model, titles, parts.classes)
    x, y = parts.labeled(family)
    names = [f"{title}: {k}" for title in titles for k in parts.classes] or titles
    fit = parts.fit(family, x, y, names=names)
    estimate = fit._from_tangent(fit.coef, np.eye(len(names)))
    if estimated:
        # Who rated the rows has no bearing on how many there are.
        sample = replace(sampling.design.sample, crossed=Codes())
        g = weighted_scores(model, fit.params, x, y, None)
        z, labeled_z = (sparse.csr_array(np.ones((n, 1))) for n in (sample.rows.size, len(x)))
        own, shared = sample.covariances(z, labeled_z, -g * fit.weights[:, None])
        estimate = with_noise(estimate, own * np.outer(fit.coef, fit.coef), shared * fit.coef)
    added = None if estimate._added is None else size**2 * estimate._added
    estimate = replace(
        estimate, value=size * fit.coef, _jacobian=size * estimate._jacobian, _added=added
    )
    frame = as_frame(Answers(parts.keys, estimate, np.nan * fit.coef), level, simultaneous)
    frame.attrs["notes"] = [remark, *fit.notes()]
    return frame


def _population(sampling: Sampling) -> tuple[float, bool, str]:
    """The number of its rows, whether the sample gives that, and a remark."""
    sample, source = sampling.design.sample, sampling.source
    if sampling.marginal is not None or sampling.means is not None:
        size = 0.0
        if sample.sizes is not None and sample.groups.labeled is None:
            size = float(sample.survey.population @ (sample.survey.units > 0))
        elif sampling.marginal is not None:
            size = marginal_total(sampling.marginal, sampling.strata)
            size *= not np.isclose(size, 100, atol=1)  # percentages
        if size < sample.labels:
            raise InputError(
                "A total needs the number of rows in the population. Give it as `population_size`, "
                "or give `marginal` as counts."
            )
        return size, False, f"The totals are for a population of {size:,.0f} rows."
    if sample.weights is not None:
        size = float(sample.weights.sum())
        return size, True, f"The totals are for the {size:,.0f} rows that the weights add up to."
    rows = source.pool or source.table
    remark = f"The totals are for the {plural(len(rows), 'row')} of {rows.name}, each counted once."
    return len(rows), bool(sample.rows.mask.all()), remark


@cache
def _model(classes: int) -> Model:
    y = class_labels(classes) if classes else Domain(scalar_labels)
    structure = Structure(built_in=True, classes=classes or None)
    return built_in(_log_prob, partial(_zeros, classes), structure, COLUMNS, y)


def _zeros(classes: int, x: Array, y: Array) -> np.ndarray:
    return np.zeros((x.shape[1], classes) if classes else x.shape[1])


def _log_prob(theta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    within = x * y if theta.ndim == 1 else x[:, None] * (y == jnp.arange(theta.shape[1]))
    return -((within - theta) ** 2).sum() / 2

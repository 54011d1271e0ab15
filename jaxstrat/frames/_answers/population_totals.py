"""The outcome's total in each subgroup of the population.

It is the population's size times the mean of a label that counts only within the subgroup.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from jaxstrat._base.errors import InputError
from jaxstrat._fitting.single_steps import weighted_scores
from jaxstrat.frames._answers.estimates import Answers, as_frame
from jaxstrat.frames._answers.means import BySubgroup, measured
from jaxstrat.frames._answers.target import with_noise
from jaxstrat.frames._sampling.sampling import Sampling
from jaxstrat.frames._sampling.target_sample import Codes
from jaxstrat.frames._sampling.weighting import marginal_total
from jaxstrat.frames._table.messages import plural


def subgroup_totals(
    sampling: Sampling, variables: list[str], by: list[str], level: float, simultaneous: bool
) -> pd.DataFrame:
    """Three classes or more get the number of rows in each."""
    parts = BySubgroup.of(sampling, variables, by, "total")
    size, estimated, remark = _population(sampling)
    family = parts.family(_of_all_rows)
    x, y = parts.labeled(family)
    fit = parts.fit(family, x, y)
    estimate = fit._from_tangent(fit.coef, np.eye(len(fit.coef)))
    if estimated:
        # Who rated the rows has no bearing on how many there are.
        sample = replace(sampling.design.sample, crossed=Codes())
        g = weighted_scores(family.model, fit.params, x, y, None)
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


def _of_all_rows(theta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    return -((jnp.tensordot(x, measured(theta, y), 0) - theta) ** 2).sum() / 2

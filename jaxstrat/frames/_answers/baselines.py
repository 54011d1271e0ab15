"""The two fits that a corrected one stands between."""

from dataclasses import replace

import numpy as np

from jaxstrat._fitting.arguments import Caller
from jaxstrat._fitting.entry import fit_for
from jaxstrat._input.design import DesignArguments
from jaxstrat._results.fit import Fit
from jaxstrat.frames._formula.dear import Dear
from jaxstrat.frames._formula.models import Family
from jaxstrat.frames._sampling.predictions import Matrix
from jaxstrat.frames._sampling.sampling import Sampling
from jaxstrat.weighting._importance import importance_weights


def labels_alone(sampling: Sampling, family: Family, matrix: Matrix) -> Fit:
    """Under their sampling weights."""
    plain = replace(sampling, strata=[], calibrate=[], learn=None, dear=Dear([], {}, None))
    x, y = (
        family.features(matrix(sampling.source.table, sampling.source.labeled)),
        plain.labels(family),
    )
    options = family.options(x, y, sampling.penalty)
    return plain.fit(family, x, y, plain.weighting_without_model(), **options)


def taken_as_true(sampling: Sampling, family: Family, matrix: Matrix, machine: str) -> Fit:
    """Every row of the pool, with that column for its outcome."""
    table, design = sampling.source.pool or sampling.source.table, sampling.design
    rows, soft = np.ones(len(table), bool), family.name not in ("softmax", "ordinal")
    x = family.features(matrix(table, rows))
    y = family.labels(sampling.outcome.predictions(table.column(machine), rows, soft=soft))
    options = family.options(x, y, sampling.penalty)
    sample, weighting, drawn = design.sample, None, DesignArguments()
    if sample.rows.size == len(table):
        weighting = None if sample.weights is None else importance_weights(sample.weights)
        drawn = DesignArguments(
            sample.groups.sample, None, sample.strata.sample, None, sample.sizes
        )
    given = {"design": drawn, "covariance": sampling.covariance}
    return fit_for(Caller(table.row), family.model, x, y, weighting, **options | given)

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
    """Every row of the sample that the labeled ones were picked from, with that for its outcome."""
    design, soft = sampling.design, family.name not in ("softmax", "ordinal")
    sample, (table, rows) = design.drawn, design.drawn.rows
    x = family.features(matrix(table, rows))
    y = family.labels(sampling.outcome.predictions(table.column(machine), rows, soft=soft))
    options, weights = family.options(x, y, sampling.penalty), design.whole_weights
    weighting = None if weights is None else importance_weights(weights)

    groups, strata = sample.ways.sample, sample.strata.sample
    drawn = DesignArguments(groups, None, strata, None, sample.sizes)
    if drawn.is_survey:  # the labeled rows are the whole sample
        shares = None if weights is None else weights / weights.sum()
        drawn = drawn._replace(pool_groups=groups, pool_design_strata=strata, own_shares=shares)
    given = {"design": drawn, "covariance": sampling.covariance}
    row = np.flatnonzero(rows)
    return fit_for(
        Caller(lambda i: table.row(row[i])), family.model, x, y, weighting, **options | given
    )

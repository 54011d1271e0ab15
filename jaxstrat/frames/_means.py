"""The outcome's mean in each subgroup, from a fit that has one coefficient for each.

That model can't be wrong, and it takes any weighting.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxstrat._base.errors import InputError, warn
from jaxstrat._results.fit import Fit
from jaxstrat.frames._answers import (
    Answers,
    crossed_keys,
    gain,
    on_unbounded_scale,
    variance_from_labels_alone,
)
from jaxstrat.frames._messages import listing, quote
from jaxstrat.frames._models import Family
from jaxstrat.frames._sampling import Sampling
from jaxstrat.frames._subgroups import Rows, Subgroups
from jaxstrat.inference._delta import from_tangent


def subgroup_means(
    sampling: Sampling, variables: list[str], by: list[str], level: float, simultaneous: bool
) -> pd.DataFrame:
    """A learner is also given the formula's `variables`. Three classes or more get their shares."""
    source, classes = sampling.source, sampling.outcome.classes or []
    if sampling.outcome.time is not None:
        raise InputError("Censored times have no plain mean. Fit a formula for the event alone.")
    if sampling.learn is not None:
        sampling = replace(sampling, learn=list(dict.fromkeys([*sampling.learn, *variables])))
    labeled = Rows(source.table, source.labeled)
    subgroups = Subgroups.among(labeled, by)
    classes = classes if len(classes) > 2 else []
    keys = crossed_keys(["mean"], pd.DataFrame(), subgroups.keys, classes)
    _point_out_unlabeled(sampling, subgroups, by)

    def matrix(rows: Rows) -> np.ndarray:
        return 1.0 * (subgroups.codes(rows)[:, None] == np.arange(len(subgroups.keys)))

    family = Family.of("softmax" if classes else "linear", subgroups.titles(), classes)
    x, y = matrix(labeled), sampling.labels(family)
    if classes and (empty := np.argwhere(x.T @ np.eye(len(classes))[y] == 0)).size:
        subgroup, code = empty[0]
        raise InputError(
            f"No row of {quote(family.columns[subgroup])} is labeled {quote(classes[code])}, "
            "so that share has no interval. Merge some subgroups or classes."
        )
    weighting = sampling.weighting(family, lambda table: matrix(Rows.all_of(table)))
    fit = sampling.fit(family, x, y, weighting, **family.options(x, y, 0.0))
    value, jacobian = _shares(fit) if classes else (fit.coef, np.eye(len(fit.coef)))
    estimate = from_tangent(value, jacobian, fit._with_spread(None)[1], fit.J)
    answers = Answers(keys, estimate, gain(variance_from_labels_alone(fit, jacobian), estimate))
    frame = on_unbounded_scale(answers, "probability" if classes else "any", level, simultaneous)
    frame.attrs["notes"] = fit.notes()
    return frame


def _shares(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities of a softmax fit by subgroup and then class, and their derivatives."""
    p = softmax(np.insert(fit.params, 0, 0.0, axis=0).T, axis=1)
    within = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])[..., 1:]
    return p.ravel(), np.einsum("gck,gh->gckh", within, np.eye(len(p))).reshape(p.size, -1)


def _point_out_unlabeled(sampling: Sampling, subgroups: Subgroups, by: list[str]) -> None:
    table = sampling.source.pool or sampling.source.table
    if not by or not all(table.matches(name) for name in by):
        return
    rows = Rows(table, np.all([~table.column(name).categories().isna() for name in by], axis=0))
    mask = rows.mask.copy()
    mask[mask] = subgroups.codes(rows) < 0
    if mask.any():
        titles = Subgroups.among(Rows(table, mask), by).titles()
        warn(f"No labeled row is in {listing(titles)}, so that mean is left out.")

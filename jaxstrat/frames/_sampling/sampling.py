"""A table's labels with all that is known of their target: what any model is fitted from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import PyTree
from jaxstrat._fitting.arguments import Caller
from jaxstrat._fitting.entry import fit_for
from jaxstrat._results.fit import Fit
from jaxstrat.frames._formula.dear import Dear
from jaxstrat.frames._formula.models import Family
from jaxstrat.frames._formula.outcome import Outcome
from jaxstrat.frames._formula.parsing import Left
from jaxstrat.frames._sampling.features import coded
from jaxstrat.frames._sampling.learner import Learner, as_they_are
from jaxstrat.frames._sampling.predictions import Matrix, by_predictions
from jaxstrat.frames._sampling.subgroups import Selection
from jaxstrat.frames._sampling.survey import TableDesign
from jaxstrat.frames._sampling.weighting import LabeledTable, by_calibration, by_strata
from jaxstrat.frames._table.messages import quote, tell
from jaxstrat.frames._table.table import Table
from jaxstrat.weighting._balance import Balance, Covariates
from jaxstrat.weighting._fields import count_rows
from jaxstrat.weighting._importance import importance_weights
from jaxstrat.weighting._learned.weighting import learned
from jaxstrat.weighting._prediction.weighting import with_columns
from jaxstrat.weighting._protocol import Weighting
from jaxstrat.weighting._strata.weighting import post_stratify


@dataclass(frozen=True)
class Sampling:
    """The arguments of `fit_formula` that don't depend on the model or the terms, once read."""

    source: LabeledTable
    left: Left
    outcome: Outcome
    dear: Dear
    strata: list[str]
    calibrate: list[str]
    learn: list[str] | None  # empty to learn from x alone
    learner: Learner
    shift: bool | None
    marginal: Table | None
    means: Mapping[str, float] | None
    min_count: int | None
    design: TableDesign
    known: list[str]  # the columns that the fit reads, and that are not dear
    covariates: Covariates | None
    balance: Callable[[np.ndarray], Balance] | None  # this and the next are as in `Caller`
    copied: bool
    covariance: str
    penalty: Any
    # Columns that a weighting is to know besides, since the model's x lacks them.
    also: tuple[str, ...] = ()

    def labels(self, family: Family) -> PyTree:
        labeled, time = self.source.labeled, self.outcome.time
        y = family.labels(self.outcome.values[labeled])
        return y if time is None else (time[labeled], y)

    def weighting(self, family: Family, matrix: Matrix) -> Weighting | None:
        """For a model whose columns in some rows of a table are `matrix(table, mask)`."""
        source, weights = self.source, self.design.weights
        if self.dear.guess_columns:
            given = source, self.dear, self.left, self.outcome, family, matrix, weights
            also = (None, None) if self.shift is False else coded(source, self.also, weights)
            name = self.dear.of_outcome or self.outcome.name
            return with_columns(by_predictions(*given, self.shift), name, *also)
        if self.learn is None:
            return self.weighting_without_model()
        assert source.pool is not None
        names, whole = list(dict.fromkeys([*self.learn, *self.also])), Selection.all_of(source.pool)
        if self.learner.reads_text:
            own = as_they_are(source.table, names, source.labeled)
            pool = as_they_are(source.pool, names, whole.mask)
        else:
            own, pool = coded(source, names, weights)
        pool_x = family.features(matrix(*whole))
        if own is None and pool_x is None:
            raise InputError(
                "A mean has no terms to learn from, so `learn` must name useful columns."
            )
        learner, options = self.learner.estimator, weights.options
        return learned(own, pool=pool, pool_x=pool_x, learner=learner, shift=self.shift, **options)

    def weighting_without_model(self) -> Weighting | None:
        source, weights = self.source, self.design.weights
        if self.strata:
            return by_strata(source, self.strata, self.marginal, self.min_count, weights)
        if self.calibrate:
            return by_calibration(source, self.calibrate, self.means, weights)
        if self.design.by_stratum:
            (own, pool), in_pool = self.design.sample.strata, self.design.sample.weights
            return post_stratify(
                own, pool=pool, min_count=0, **weights._replace(pool=in_pool).options
            )
        return None if weights.base is None else importance_weights(weights.base)

    def tell(self) -> tuple[str, ...]:
        """Warn of each caveat on how the tables were read, and return all the notes."""
        tables = self.source.table, self.source.other_pool, self.marginal
        return tell([self.source.notes, *(table.notes for table in tables if table is not None)])

    def caller(self, family: Family, weighting: Weighting | None) -> tuple[Caller, dict[str, Any]]:
        """What makes messages name the table's rows and columns, and the options of the design."""
        table, rows = self.source.table, np.flatnonzero(self.source.labeled)
        has_pool = weighting is not None and count_rows(weighting, labeled=False)[0] is not None
        design = self.design.arguments
        if not has_pool and not design.is_survey:
            design = design._replace(pool_groups=None)
        known = self.covariates if has_pool else None, self.balance, self.copied
        caller = Caller(lambda i: table.row(rows[i]), *known, family.feature_names)
        return caller, {"design": design, "covariance": self.covariance}

    def fit(
        self, family: Family, x: Any, y: PyTree, weighting: Weighting | None, **options: Any
    ) -> Fit:
        caller, of_design = self.caller(family, weighting)
        try:
            return fit_for(caller, family.model, x, y, weighting, **options | of_design)
        except InputError as error:
            if error._argument != "y":
                raise
            remedy = f"Correct it, or choose another `model` than {family.name}"
            remedy += ", or name the `event`." if len(np.unique(y)) == 2 else "."
            outcome = f"The outcome {quote(self.outcome.name)}"
            raise InputError(f"{outcome} {error._problem} {remedy}") from None

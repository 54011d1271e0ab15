"""A table's labels with all that is known of their target: what any model is fitted from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxstrat._base.arrays import PyTree
from jaxstrat._base.errors import InputError
from jaxstrat._fitting.entry import fit_named_rows
from jaxstrat._results.fit import Fit
from jaxstrat.frames import _weighting
from jaxstrat.frames._features import by_learning
from jaxstrat.frames._messages import quote
from jaxstrat.frames._models import Family
from jaxstrat.frames._outcome import Outcome
from jaxstrat.frames._table import Table
from jaxstrat.weighting._importance import importance_weights
from jaxstrat.weighting._protocol import Weighting


@dataclass(frozen=True)
class Sampling:
    """The arguments of `fit_formula` that don't depend on the model or the terms, once read."""

    source: _weighting.LabeledTable
    outcome: Outcome
    strata: list[str]
    calibrate: list[str]
    predictions: str | None
    learn: list[str] | None  # empty to learn from x alone
    marginal: Table | None
    means: Mapping[str, float] | None
    min_count: int | None
    base: np.ndarray | None
    groups: _weighting.Groups | None
    covariance: str

    def labels(self, family: Family) -> PyTree:
        labeled, time = self.source.labeled, self.outcome.time
        y = family.labels(self.outcome.values[labeled])
        return y if time is None else (time[labeled], y)

    def weighting(self, family: Family, matrix: Callable[[Table], np.ndarray]) -> Weighting | None:
        """For a model whose columns in a table's rows are `matrix(table)`."""
        source, base = self.source, self.base
        if self.predictions is None and self.learn is None:
            return self.weighting_without_model()
        assert source.pool is not None
        pool_x = family.features(matrix(source.pool))
        if self.predictions is None:
            return by_learning(source, self.learn or [], pool_x, base)
        name = self.predictions
        return _weighting.by_predictions(source, name, self.outcome, pool_x, family, base)

    def weighting_without_model(self) -> Weighting | None:
        source, base = self.source, self.base
        if self.strata:
            return _weighting.by_strata(source, self.strata, self.marginal, self.min_count, base)
        if self.calibrate:
            return _weighting.by_calibration(source, self.calibrate, self.means, base)
        return None if base is None else importance_weights(base)

    def fit(
        self, family: Family, x: Any, y: PyTree, weighting: Weighting | None, **options: Any
    ) -> Fit:
        """Its messages name the table's rows and columns."""
        table, rows = self.source.table, np.flatnonzero(self.source.labeled)
        options["covariance"] = self.covariance
        if self.groups is not None:
            options |= {"groups": self.groups.labeled, "pool_groups": self.groups.pool}
        try:
            return fit_named_rows(
                lambda i: table.row(rows[i]), family.model, x, y, weighting, **options
            )
        except InputError as error:
            if (message := str(error)).startswith("`y`"):
                remedy = f"Correct it, or choose another `model` than {family.name}"
                remedy += ", or name the `event`." if len(np.unique(y)) == 2 else "."
                error.args = (f"The outcome {quote(self.outcome.name)}{message[3:]} {remedy}",)
            raise

"""A user's learner, and whether it reads the table's columns as they are."""

from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._sampling.features import as_numbers, is_numeric
from jaxstrat.frames._table.table import Table
from jaxstrat.weighting._learned.outside_learner import check_learner, is_function


class Learner(NamedTuple):
    estimator: Any
    reads_text: bool

    @classmethod
    def of(cls, learner: Any, table: Table, names: list[str]) -> "Learner":
        if learner is not None:
            check_learner(learner)
        if learner is None or all(is_numeric(table.column(name)) for name in names):
            return cls(learner, False)
        if is_function(learner):
            return cls(learner, True)
        from sklearn.compose import ColumnTransformer
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer
        from sklearn.utils import get_tags

        first = _first_step(learner)
        if not hasattr(first, "transform") or hasattr(first, "predict"):
            return cls(learner, False)
        own = isinstance(first, FunctionTransformer) or "sklearn." not in type(first).__module__
        vectorizes = own or hasattr(first, "build_analyzer")
        if not (
            vectorizes
            or isinstance(first, ColumnTransformer)
            or get_tags(first).input_tags.categorical
        ):
            return cls(learner, False)
        if hasattr(first, "build_analyzer") and len(names) > 1:
            raise InputError(
                f"`learner` starts with a vectorizer, which reads one column, but `learn` names "
                f"{len(names)}. Start it with a ColumnTransformer."
            )
        # Later answers may name further columns, which this learner doesn't expect.
        taken = itemgetter(names[0] if vectorizes and len(names) == 1 else names)
        return cls(make_pipeline(FunctionTransformer(taken), learner), True)


def as_they_are(table: Table, names: list[str], rows: np.ndarray) -> pd.DataFrame:
    """An empty cell of text is ""."""

    def values(name: str) -> np.ndarray:
        if is_numeric(column := table.column(name)):
            return as_numbers(column)[rows]
        levels = column.categories()
        return np.array([*levels.categories, ""], object)[levels.codes[rows]]

    return pd.DataFrame({name: values(name) for name in names})


def _first_step(learner: Any) -> Any:
    if parts := getattr(learner, "steps", None) or getattr(learner, "transformer_list", None):
        return _first_step(parts[0][1])
    inner = getattr(learner, "estimator", getattr(learner, "regressor", None))
    return learner if inner is None else _first_step(inner)

"""Features that only a user's learner can read: a sparse matrix, text, or a frame with text.

A few columns of numbers stand in for them everywhere else. One tells the rows apart, and the rest
are the directions in which they vary most, where a shift can be seen.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._input.containers import column_names, columns_like

_THEMES, _ROUNDS, _WORDS = 16, 4, 2**15
# A column of text with no more values than this also gets a mark for each.
_MOST_LEVELS = 20


@dataclass(frozen=True, eq=False)
class Opaque:
    features: Any
    pool: Any

    @classmethod
    def read(cls, features: Any, pool: Any) -> "Opaque | None":
        """None for plain numbers."""
        if hasattr(features, "tocsr") or hasattr(pool, "tocsr"):
            from scipy.sparse import csr_matrix

            return cls(csr_matrix(features, dtype=float), csr_matrix(pool, dtype=float))
        if not _has_text(features):
            return None
        import pandas as pd

        if (names := column_names(features)) is None or len(np.shape(features)) != 2:
            both = np.asarray(features, object), np.asarray(pool, object)
            return cls(*(np.where(pd.isna(a), "", a) for a in both))

        def as_frame(table: Any) -> Any:
            if not isinstance(table, pd.DataFrame):
                table = pd.DataFrame(np.asarray(table), columns=names).infer_objects()
            text = [name for name in names if pd.api.types.is_string_dtype(table[name].dtype)]
            return table.fillna(dict.fromkeys(text, ""))

        return cls(as_frame(features), as_frame(columns_like(pool, names, "pool")))

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.features, "tocsr")

    def stand_ins(self) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
        """For the labeled rows and the pool, which are treated alike, and the columns' names."""
        from scipy.sparse import vstack

        n, numbers = self.features.shape[0], dict[str, np.ndarray]()
        if self.features.shape[1:] != self.pool.shape[1:]:
            raise InputError(
                f"`features` has shape {self.features.shape}, but `pool` has {self.pool.shape}."
            )
        if not n or not self.pool.shape[0]:
            raise InputError(f"`{'pool' if n else 'features'}` has no rows.")
        if self.is_sparse:
            rows = vstack([self.features, self.pool], "csr")
        else:
            rows, numbers = self._words_and_numbers()
        size = abs(rows).max(axis=0).toarray().ravel()
        rows = rows[:, size != 0].multiply(1 / size[size != 0]).tocsr()
        random = np.random.default_rng(0)
        key = rows @ random.uniform(1, 2, rows.shape[1])
        themes = random.normal(size=(rows.shape[1], _THEMES))
        for _ in range(_ROUNDS):
            themes = np.linalg.qr(np.nan_to_num(rows.T @ (rows @ themes)))[0]
        table = np.column_stack([*numbers.values(), key, rows @ themes])
        names = (
            *numbers,
            "the features' size",
            *(f"the features' theme {j + 1}" for j in range(themes.shape[1])),
        )
        return table[:n], table[n:], names

    def for_estimator(self, x: Any, pool_x: Any) -> tuple[Any, Any]:
        """A sparse matrix follows the columns of those tables. Anything else goes as it came."""
        from scipy.sparse import csr_matrix, hstack

        if not self.is_sparse or x is None:
            return self.features, self.pool
        return hstack([csr_matrix(x), self.features], "csr"), hstack(
            [csr_matrix(pool_x), self.pool], "csr"
        )

    def _words_and_numbers(self) -> tuple[Any, dict[str, np.ndarray]]:
        import pandas as pd
        from scipy.sparse import hstack
        from sklearn.feature_extraction.text import HashingVectorizer

        rows = pd.DataFrame(self.features)
        rows = pd.concat([rows, pd.DataFrame(self.pool).set_axis(rows.columns, axis=1)])
        vectorizer = HashingVectorizer(
            token_pattern=r"\w+", n_features=_WORDS, binary=True, norm=None
        )
        words, numbers = [], {}
        for name, column in rows.items():
            if pd.api.types.is_numeric_dtype(column):
                values = column.astype(float)
                numbers[str(name)] = values.fillna(values.median()).fillna(0.0).to_numpy()
                continue
            words.append(vectorizer.transform(text := column.map(str).to_numpy(object)))
            if len(levels := set(text)) <= _MOST_LEVELS:
                numbers |= {
                    f"{name} = {level!r}": 1.0 * (text == level) for level in sorted(levels)
                }
        return hstack(words, "csr"), numbers


def _has_text(features: Any) -> bool:
    if isinstance(features, list | tuple):
        return any(isinstance(value, str) for value in features)
    values = np.asarray(features)
    return values.dtype.kind in "UT" or (
        values.dtype.kind == "O" and any(isinstance(v, str) for v in values.flat)
    )

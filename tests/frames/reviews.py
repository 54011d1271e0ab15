"""A synthetic table that the tests of formulas, files and the command share.

They fit the same few shapes, so that each program is compiled once.
"""

from functools import cache

import numpy as np
import pandas as pd

import jaxstrat as js

FORMULA = "human ~ length + C(topic)"
TERMS = ["Intercept", "length", "C(topic)[T.code]", "C(topic)[T.math]"]


def reviews(seed=0):
    """600 rows, of which every third has a label."""
    rng = np.random.default_rng(seed)
    length = rng.normal(0, 900, 600).round(1)
    topic = rng.choice(["café", "code", "math"], 600)
    good = rng.random(600) < 1 / (1 + np.exp(-length / 900 - (topic == "math")))
    columns = {
        "length": length,
        "topic": topic,
        "judge": np.where(good ^ (rng.random(600) < 0.15), "pass", "fail"),
        "human": np.where(np.arange(600) % 3 == 0, np.where(good, "yes", "no"), None),
    }
    return pd.DataFrame(columns).astype(dict.fromkeys(["topic", "judge", "human"], object))


def arrays(table):
    """x for every row, y for the labeled ones, and which those are, built by hand."""
    columns = [np.ones(len(table)), table.length, table.topic == "code", table.topic == "math"]
    labeled = table.human.notna().to_numpy()
    return np.column_stack(columns), (table.human == "yes").to_numpy()[labeled], labeled


def array_fit(table, strata=None):
    x, y, labeled = arrays(table)
    strata = np.asarray(table.judge if strata is None else strata, dtype=str)
    weighting = js.post_stratify(strata[labeled], pool=strata)
    return js.fit(js.models.logistic(), x[labeled], y, weighting)


@cache
def clean_fit():
    return array_fit(reviews())


def assert_same(fit, expected):
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-8)
    np.testing.assert_allclose(fit.conf_int(), expected.conf_int(), rtol=1e-7)
    np.testing.assert_allclose(fit.gain, expected.gain, rtol=1e-7)


def changed(table, row, column, value):
    table = table.astype({column: object})
    table.loc[row, column] = value
    return table

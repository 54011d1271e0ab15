"""What a `FormulaFit` gives back."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from frames.reviews import FORMULA, TERMS, clean_fit, reviews
from scipy.special import expit
from scipy.stats import norm

import jaxstrat as js


@pytest.fixture(scope="module")
def fit():
    return js.fit_formula(FORMULA, reviews(), strata="judge")


def test_tidy_and_its_plain_form(fit):
    core = clean_fit()
    tidy = fit.tidy(0.8)
    assert list(tidy) == ["term", "estimate", "std_error", "lower", "upper", "gain"]
    assert list(tidy.term) == TERMS
    expected = np.column_stack([core.coef, core.se, core.conf_int(0.8), core.gain])
    np.testing.assert_allclose(tidy.iloc[:, 1:], expected)
    stored = json.loads(json.dumps(fit.to_dict(0.8), allow_nan=False))
    assert stored["coefficients"] == tidy.to_dict("records")
    assert stored["classes"] == ["no", "yes"]


def test_predictions_are_intervals_on_the_logit_scale(fit):
    new = pd.DataFrame({"length": [100, 9000], "topic": [" math", "code"]}, index=["b", "a"])
    x = np.array([[1, 100, 0, 1], [1, 9000, 1, 0]])
    z, half = x @ fit.coef, norm.ppf(0.95) * np.sqrt(np.diag(x @ fit.cov @ x.T))
    predicted, guarded = (fit.predict(new, level=0.9, symmetric=s) for s in (True, False))
    np.testing.assert_allclose(predicted, expit(np.column_stack([z, z - half, z + half])))
    assert (guarded.lower < predicted.lower).all() and (guarded.upper >= predicted.upper).all()
    assert list(predicted.index) == ["b", "a"]


def test_new_rows_are_scaled_as_the_labeled_rows_were(fit):
    scaled = js.fit_formula("human ~ scale(length) + topic", reviews(), strata="judge")
    new = reviews(seed=1).head(2)
    reopened = pickle.loads(pickle.dumps(scaled))
    np.testing.assert_allclose(*(one.predict(new, symmetric=True) for one in (reopened, fit)))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"length": [1, 2], "topic": ["code", "poetry"]}, "has 'poetry' .* row 1 of the new rows"),
        ({"length": [1, None], "topic": ["code", "code"]}, "row 1 .* 'length' is empty"),
        ({"length": ["long"], "topic": ["code"]}, "'long', which is not a number"),
        ({"length": [1], "topics": ["code"]}, "Did you mean 'topics'"),
    ],
)
def test_new_rows_that_the_model_cannot_describe(fit, new, message):
    with pytest.raises(js.InputError, match=message):
        fit.predict(new)


def test_a_fraction_is_not_rounded_to_a_known_level():
    table = reviews().assign(topic=lambda t: t.topic.map({"café": 1, "code": 2, "math": 3}))
    with pytest.raises(js.InputError, match=r"No labeled row has '2\.5'"):
        js.fit_formula(FORMULA, table, strata="judge").predict({"length": [0], "topic": [2.5]})

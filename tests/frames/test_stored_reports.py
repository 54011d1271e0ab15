"""Stored formula fits. Release b1f456a wrote the files in data/stored, from `fit_case`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from frames.reviews import FORMULA, clean_fit, reviews

import jaxstrat as js

STORED = Path(__file__).parent.parent / "data" / "stored"
CASES = {
    "none": {},
    "base_weights": {"base_weights": "weight"},
    "strata": {"strata": "judge"},
    "calibrate": {"calibrate": ["length", "judge"]},
    "predictions": {"predictions": "guess"},
    "classes": {"formula": "grade ~ length", "model": "softmax"},
}


def fit_case(name):
    table = reviews()
    table["weight"] = np.linspace(1, 5, len(table))
    table["guess"] = table.judge == "pass"
    table["grade"] = table.topic.where(table.human.notna())
    return js.fit_formula(**{"formula": FORMULA, "data": table} | CASES[name])


def stored(name):
    return json.loads((STORED / f"formula_{name}.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_what_the_first_release_wrote_opens_whole(name):
    old = stored(name)
    report = js.FormulaFit.from_dict(old)
    assert isinstance(report, js.FormulaReport)
    assert report.to_dict() == old | {"kind": "formula_fit"}
    assert report.tidy().to_dict("records") == old["coefficients"]
    assert (report.notes(), list(report.classes)) == (old["notes"], old["classes"])


@pytest.mark.parametrize("name", CASES)
def test_the_same_call_stores_the_same_values(name):
    """That release had no guard against skewness, took a pool's variance from the labeled rows,
    and stepped by their curvature alone under predictions. The rest must agree in every digit.
    """
    old, new = stored(name), fit_case(name).to_dict()
    now, then = (pd.DataFrame(written.pop("coefficients")) for written in (new, old))
    same = {"predictions": ["term"], "calibrate": ["term", "estimate"]}
    same = same.get(name, ["term", "estimate", "std_error", "gain"])
    pd.testing.assert_frame_equal(now[same], then[same], rtol=1e-7, atol=0)
    assert list(now) == list(then)
    for column in "estimate", "std_error", "lower", "upper":
        assert (abs(now[column] - then[column]) < then.std_error / 5).all()
    assert new == old | {"kind": "formula_fit"}


def test_a_number_that_is_not_finite_is_stored_as_none():
    old = stored("strata")
    for row in old["coefficients"]:
        row["gain"] = None
    report = js.FormulaFit.from_dict(old)
    assert np.isnan(report.tidy().gain).all()
    assert report.to_dict()["coefficients"] == old["coefficients"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "fit"}, "js.Fit.from_dict"),
        ({"kind": "plan"}, "not a stored formula fit"),
        ({"format_version": 2}, "version 2.* Upgrade"),
        ({"coefficients": [{"term": "x"}]}, "damaged"),
        ({"coefficients": None}, "damaged"),
        ({"labels": "many"}, "damaged"),
        ({"notes": "one"}, "damaged"),
    ],
)
def test_a_changed_dict_is_refused(change, message):
    with pytest.raises(js.InputError, match=message):
        js.FormulaFit.from_dict(stored("strata") | change)


def test_other_things_are_refused():
    without_kind = {key: value for key, value in clean_fit().to_dict().items() if key != "kind"}
    with pytest.raises(js.InputError, match=r"js\.Fit\.from_dict"):
        js.FormulaFit.from_dict(without_kind)
    for other in json.dumps(stored("none")), None, {}:
        with pytest.raises(js.InputError, match="not a stored formula fit"):
            js.FormulaFit.from_dict(other)

"""The calls whose `to_dict()`, as release b1f456a wrote it, is in data/stored/formula_*.json."""

import numpy as np
from frames.reviews import FORMULA, reviews

import jaxstrat as js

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

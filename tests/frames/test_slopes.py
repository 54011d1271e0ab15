"""Marginal effects through a term: its derivative at any scale, and any jump in it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")

rng = np.random.default_rng(0)
x, z = rng.normal(size=(2, 300))
income = np.exp(rng.normal(10, 1, 300)) * (rng.random(300) < 0.8)
TABLE = pd.DataFrame({"x": x, "z": z, "v": income, "y": x + np.log1p(income) + z**3})


def effect(term, variable, table=TABLE):
    fit = js.fit_formula(f"y ~ {term}", table, "linear", covariance="plugin")
    return fit.marginal_effects(variable).estimate[0] / fit.coef[1]


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("np.log1p(v)", lambda v: 1 / (1 + v)),
        ("log(1 + v)", lambda v: 1 / (1 + v)),
        ("np.arcsinh(v)", lambda v: (1 + v**2) ** -0.5),
        ("I(v**3)", lambda v: 3 * v**2),
    ],
)
def test_the_slope_at_zeros_beside_values_of_any_size(term, slope, unit):
    got = effect(term, "v", TABLE.assign(v=income * unit))
    assert_allclose(got, slope(income * unit).mean(), rtol=1e-7 if unit >= 1 else 1e-5)


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("I((x - 1) * (x > 1))", x > 1),
        ("np.maximum(x, z)", x > z),
        ("np.cbrt(x)", np.cbrt(x) ** -2 / 3),
        ("np.tanh(300 * x)", 300 * (1 - np.tanh(300 * x) ** 2)),
    ],
)
def test_a_kink_or_a_steep_curve_is_no_jump(term, slope):
    assert_allclose(effect(term, "x"), slope.mean(), rtol=1e-7)


@pytest.mark.parametrize(
    "term",
    [
        "I(x * (x > 1))",
        "I(x * (x > z))",
        "I(x % 1)",
        "I(exp(x) + 0.01 * np.sign(x - 2))",
        "np.where(x > -2.5, x, 0)",
    ],
)
def test_a_jump_inside_a_term_with_a_slope_is_named(term):
    with pytest.raises(js.InputError, match="moves by jumps"):
        effect(term, "x")


def test_an_infinite_slope_is_refused():
    with pytest.raises(js.InputError, match=f"no slope in 'v' in .*{income.argmin()}"):
        effect("np.sqrt(v)", "v")

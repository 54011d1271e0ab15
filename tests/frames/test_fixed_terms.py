"""A term is one fixed function of a row, computed as a statistician means it."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import jaxstrat as js

SIZES = ["small", "medium", "large", "huge"]


def table(seed=0, n=120):
    rng = np.random.default_rng(seed)
    columns = {
        "y": rng.normal(size=n),
        "x": rng.normal(size=n) + seed,
        "z": rng.gamma(2, size=n),
        "a": rng.random(n) < 0.5,
        "b": rng.random(n) < 0.5,
        "k": pd.Categorical(rng.choice([10, 2, 1], n), [10, 2, 1]),
        "size": pd.Categorical(rng.choice(SIZES[:3], n), SIZES, ordered=True),
        "user": np.arange(n),
    }
    return pd.DataFrame(columns)


OLD, NEW = table(), table(seed=1, n=9)


def columns_at(fit, rows):
    """The formula's columns, without the intercept, as `predict` and the pool get them."""
    return fit._coding.matrix(js.frames._files.reading.load(rows, "the new rows"))[:, 1:]


TERMS = {
    "I(x - x.mean())": lambda t: t.x - OLD.x.mean(),
    "I(x / np.std(x))": lambda t: t.x / np.std(OLD.x),
    "I(x > x.median())": lambda t: t.x > OLD.x.median(),
    "I(x - x[a].mean())": lambda t: t.x - OLD.x[OLD.a].mean(),
    "np.minimum(z, z.quantile(0.9))": lambda t: np.minimum(t.z, OLD.z.quantile(0.9)),
    "np.digitize(z, np.quantile(z, [0.3, 0.6]))": lambda t: sum(
        t.z >= edge for edge in OLD.z.quantile([0.3, 0.6])
    ),
    "I(center(x) * center(x))": lambda t: (t.x - OLD.x.mean()) ** 2,
    "center(center(x)**2)": lambda t: (t.x - OLD.x.mean()) ** 2 - OLD.x.var(ddof=0),
    "I(scale(x) + scale(x)**2)": lambda t: (u := (t.x - OLD.x.mean()) / OLD.x.std()) + u**2,
    "center(x * (size == 'small'))": lambda t: (
        t.x * (t["size"] == "small") - OLD.x[OLD["size"] == "small"].sum() / len(OLD)
    ),
    "I(a + b)": lambda t: 1 * t.a + 1 * t.b,
    "I(a - b)": lambda t: 1 * t.a - 1 * t.b,
    "I(-a)": lambda t: -1 * t.a,
    "I((x > 0) + (z > 1) + a * b)": lambda t: 1 * (t.x > 0) + 1 * (t.z > 1) + 1 * (t.a & t.b),
    "I(a.add(b))": lambda t: 1 * t.a + 1 * t.b,
    "np.add(a, b)": lambda t: 1 * t.a + 1 * t.b,
    "I(~a & (x > 0) | b)": lambda t: ~t.a & (t.x > 0) | t.b,
    "exp(a)": lambda t: np.where(t.a, np.e, 1),
    "exp10(x)": lambda t: np.exp(t.x * np.log(10)),
    "exp(`x`)": lambda t: np.exp(t.x),
    "I(x.map(lambda v: max(v, 0)))": lambda t: np.maximum(t.x, 0),
    "I(k == 2)": lambda t: t.k.astype(int) == 2,
    "I(size >= 'medium')": lambda t: t["size"] != "small",
    "I(size.cat.codes)": lambda t: [SIZES.index(size) for size in t["size"]],
    "I(size.map({'small': 1, 'medium': 2, 'large': 4, 'huge': 8}))": lambda t: [
        2 ** SIZES.index(size) for size in t["size"]
    ],
    "np.where(a, 'on', 'off')": lambda t: t.a,
}


@pytest.mark.parametrize(("term", "expected"), TERMS.items(), ids=TERMS)
def test_a_term_has_one_value_on_labeled_rows_on_new_rows_and_on_one_row(unfitted, term, expected):
    fit = unfitted(f"y ~ {term}", OLD)
    found = fit.x[:, 1:], columns_at(fit, NEW), columns_at(fit, NEW[3:4])
    for x, rows in zip(found, (OLD, NEW, NEW[3:4]), strict=True):
        np.testing.assert_allclose(x, np.array(expected(rows), float)[:, None], atol=1e-12)


def test_a_statistic_is_the_labeled_rows_in_the_pool_too_and_the_user_is_told(unfitted):
    data = OLD.assign(y=OLD.y.where(OLD.x > 0))
    centre = OLD.x[OLD.x > 0].mean()
    with pytest.warns(js.JaxstratWarning, match=rf"labeled rows alone \({centre:.6g}\)"):
        fit = unfitted("y ~ I(x - x.mean())", data, predictions="z")
    np.testing.assert_allclose(fit.weighting.pool_x[:, 1], OLD.x - centre)


@pytest.mark.parametrize(
    "term",
    [
        "lag(x)",
        "I(x.shift(1).fillna(0))",
        "I(x.rank())",
        "np.cumsum(a)",
        "np.sort(x)",
        "I(x - x.iloc[0])",
        "I(x / len(x))",
        "C(x.rank(pct=True) > 0.99)",
        "I(x.groupby(size).transform('mean'))",
        "I(x.groupby(user).transform('mean'))",  # each user has just one labeled row
        "scale(x.diff().fillna(0))",
    ],
)
@pytest.mark.parametrize("formula", ["y ~ {}", "{} ~ z"])
def test_a_term_that_depends_on_other_rows_is_refused(unfitted, formula, term):
    with pytest.raises(js.InputError, match=r"depends on the other rows.* center\(x\)"):
        unfitted(formula.format(term), OLD)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I((a + b)^2)", r"Write x\*\*2"),
        ("y ~ I(x > 0 & a)", "each in parentheses"),
        ("y ~ I(~x > 0)", "negates a condition"),
        ("y ~ np.maximum(x, z, y)", "takes 2"),
        ("y ~ I(x.mean())", "one value for each row"),
        ("y ~ bs(x, knots=[0, 50])", "knot lies outside"),
        ("y ~ . - usr", "Did you mean 'user'"),
        ("y - x ~ z", r"inside I\(\)"),
        ("y**2 ~ z", r"inside I\(\)"),
    ],
)
def test_code_that_would_mean_something_else_is_refused(unfitted, formula, message):
    with pytest.raises(js.InputError, match=message):
        unfitted(formula, OLD)


def test_a_power_outside_of_i_is_pointed_out(unfitted):
    with pytest.warns(js.JaxstratWarning, match=r"write I\(x\*\*2\)"):
        unfitted("y ~ x + x^2", OLD)


def test_the_outcome_is_computed_as_a_term_is(unfitted):
    np.testing.assert_array_equal(unfitted("I(a + b) ~ x", OLD).y, 1 * OLD.a + 1 * OLD.b)
    np.testing.assert_allclose(unfitted("exp10(y) ~ x", OLD).y, np.exp(OLD.y * np.log(10)))
    ranked = OLD.assign(k=OLD.k.cat.as_ordered())
    assert unfitted("C(k) ~ x", ranked, "ordinal").classes == ("10", "2", "1")


@pytest.mark.parametrize(
    "names",
    [
        ("change $", "change %"),
        ("a b", "a b c"),
        ("class", "lambda"),
        ("C", "scale"),
        ("np", "I"),
        ("1", "Intercept"),
        ("it's", "log(z)"),
    ],
)
def test_any_name_of_a_column_is_its_own(unfitted, names):
    def renamed(rows):
        return rows[["y", "x", "z", "k"]].set_axis(["y", *names, "k"], axis=1)

    x, z = (f"`{name}`" for name in names)
    fit = unfitted(f"y ~ I(scale({x}) - scale({z})) + np.log({z}) + C(k) + {x} + {z}", renamed(OLD))
    scaled = (NEW[["x", "z"]] - OLD[["x", "z"]].mean()) / OLD[["x", "z"]].std()
    expected = scaled.x - scaled.z, np.log(NEW.z), NEW.k == 2, NEW.k == 1, NEW.x, NEW.z
    np.testing.assert_allclose(columns_at(fit, renamed(NEW)), np.column_stack(expected))
    assert fit.names[2] == f"np.log({z})"
    assert len(set(fit.names)) == 7
    np.testing.assert_array_equal(unfitted("y ~ . - K", renamed(OLD)).x[:, 1:], OLD[["x", "z"]])


def test_a_keyword_needs_no_backticks(unfitted):
    fit = unfitted("return ~ C(class) + C", {"return": OLD.y, "class": OLD.a, "C": OLD.x})
    np.testing.assert_array_equal(fit.x[:, 1:], np.c_[OLD.a, OLD.x])


@pytest.mark.parametrize("knots", ["df=5", "knots=list(np.quantile(x, [2 / 3, 1 / 3]))"])
def test_a_spline_goes_on_along_its_tangents(unfitted, knots):
    low, high = OLD.x.min(), OLD.x.max()
    spline = BSpline(np.r_[[low] * 4, OLD.x.quantile([1 / 3, 2 / 3]), [high] * 4], np.eye(6), 3)
    x = np.array([low - 2, low, 0.1, high, high + 3])
    inside = np.clip(x, low, high)
    expected = spline(inside) + spline(inside, nu=1) * (x - inside)[:, None]
    found = columns_at(unfitted(f"y ~ bs(x, {knots})", OLD), {"x": x})
    np.testing.assert_allclose(found, expected[:, 1:], atol=1e-5)


@pytest.mark.parametrize("term", ["size", "C(size, contr.poly)", "I(size > 'small')", "size:x"])
@pytest.mark.parametrize(
    "dtype", [str, "category", pd.CategoricalDtype(["large", "medium"], ordered=True)]
)
def test_new_rows_with_some_of_the_levels_get_the_fits_coding(unfitted, term, dtype):
    fit, rows = unfitted(f"y ~ {term}", OLD), (OLD["size"] != "small").to_numpy()
    new = OLD[rows].astype({"size": str}).astype({"size": dtype})
    np.testing.assert_allclose(columns_at(fit, new), fit.x[rows, 1:])


def test_a_declared_level_keeps_its_place_in_the_order(unfitted):
    fit = unfitted("y ~ I(size > 'small')", OLD)
    assert columns_at(fit, {"size": ["huge"]}) == 1
    with pytest.raises(js.InputError, match="'tiny' as its 'size', which is ordered"):
        columns_at(fit, {"size": ["tiny"]})


@pytest.mark.parametrize("dtype", ["float16", "float32", "Float32", "float32[pyarrow]"])
def test_narrow_floats_meet_a_threshold_as_they_print(dtype):
    tenths = OLD.user % 10
    rows = OLD.assign(p=(tenths / 10).astype(dtype))
    fit = js.fit_formula("y ~ I(1 * (p >= 0.7)) + I(1 * (p > 0.3))", rows, model="linear")
    np.testing.assert_array_equal(columns_at(fit, rows), np.c_[tenths >= 7, tenths > 3])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(size.isin(['small', 'Large']))",
        "y ~ I((size == 'small') | ('lage' == size))",
        "y ~ I(x + z * (k == 3))",
        "I(np.isin(size, ['small', 'Large'])) ~ x",
    ],
)
def test_a_comparison_with_a_level_that_no_row_has_is_warned_of(formula):
    with pytest.warns(js.JaxstratWarning, match="which no row holds"):
        js.fit_formula(formula, OLD, model="linear")


@pytest.mark.parametrize("term", ["x*x", "x + x:x"])
def test_a_column_times_itself_is_warned_of(term):
    with pytest.warns(js.JaxstratWarning, match=r"write I\(x\*\*2\)"):
        js.fit_formula(f"y ~ {term}", OLD, model="linear")

"""Ratios, contrasts, marginal effects, average predictions and means of a formula fit."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from frames.reviews import FORMULA, changed, reviews
from numpy.testing import assert_allclose
from statsmodels.discrete.discrete_model import Logit

import jaxstrat as js

COLUMNS = ["term", "estimate", "std_error", "lower", "upper", "gain", "p_value"]
CODE, MATH = "C(topic)[T.code]", "C(topic)[T.math]"


def expit(z):  # which takes complex numbers
    return 1 / (1 + np.exp(-z))


def table():
    rng = np.random.default_rng(1)
    more = {"u": rng.lognormal(size=600), "v": rng.normal(size=600), "team": np.arange(600) // 15}
    return reviews().assign(**more, y=lambda t: t.human.map({"yes": 1.0, "no": 0.0}))


def plain(formula, data, **options):
    return js.fit_formula(formula, data, covariance="plugin", **options)


@pytest.fixture(scope="module")
def fit():
    return js.fit_formula(FORMULA, reviews(), strata="judge")


def test_ratios_are_the_exponentials_of_the_interval(fit):
    ratios = fit.tidy(0.9, exponentiate=True)
    assert list(ratios) == COLUMNS
    assert_allclose(ratios[["lower", "upper"]], np.exp(fit.conf_int(0.9)))
    assert_allclose(ratios.std_error, np.exp(fit.coef) * fit.se)
    assert_allclose(ratios.p_value, fit.p_values)


def test_contrasts_by_name(fit):
    found = fit.contrast([f"{MATH}-{CODE}", f"(`{MATH}` + {CODE}) / 2 = 1e3 * length", CODE])
    rows = np.array([[0, 0, -1, 1], [0, -1000, 0.5, 0.5], [0, 0, 1, 0]])
    assert_allclose(found.estimate, rows @ fit.coef)
    assert_allclose(found.std_error**2, np.diag(rows @ fit.cov @ rows.T))
    assert_allclose(*(t.iloc[2, 1:].astype(float) for t in (found, fit.tidy(p_values=True))))


@pytest.mark.parametrize(
    ("contrast", "message"),
    [
        ("lenght - 1", "'lenght' is no coefficient. Did you mean 'length'"),
        ("length2", "no coefficient"),
        ("length length", "Can't parse"),
        ("length = 1 = 2", "Can't parse"),
        ("2 (length)", "Can't parse"),
        ("length ** 2", "Can't parse"),
        ("1 + 2", "names no coefficient"),
        ("__import__('os')", "no coefficient"),
        ([0, 1, -1, 0], "A contrast is text"),
    ],
)
def test_a_bad_contrast(fit, contrast, message):
    with pytest.raises(js.InputError, match=message):
        fit.contrast(contrast)


def test_marginal_effects_over_fixed_rows_are_statsmodels():
    data = table().dropna()
    found = plain("y ~ length + u + C(v > 0)", data.assign(v=data.v > 0))
    x = np.column_stack([np.ones(200), data.length, data.u, data.v > 0])
    expected = Logit(data.y.to_numpy(), x).fit(disp=0, cov_type="HC0").get_margeff(dummy=True)
    effects = found.marginal_effects(data=data.assign(v=data.v > 0))
    assert list(effects.term) == ["length", "u", "v[True - False]"]
    assert_allclose(effects.estimate, expected.margeff, rtol=1e-7)
    assert_allclose(effects.std_error, expected.margeff_se, rtol=1e-7)
    assert_allclose(effects.p_value, expected.pvalues, rtol=1e-6)


def test_effects_through_transforms_have_the_variance_of_stacked_equations():
    """With every row labeled, that is Stata's vce(unconditional)."""
    data = table().dropna()
    u, v, y = data[["u", "v", "y"]].to_numpy().T
    x = np.column_stack([np.ones(200), np.log(u), v, np.log(u) * v])
    dx = np.column_stack([0 * u, 1 / u, 0 * u, v / u])

    def equations(theta):
        p = expit(x @ theta[:4])
        return np.column_stack([x * (y - p)[:, None], p * (1 - p) * (dx @ theta[:4]) - theta[4]])

    theta = np.append(Logit(y, x).fit(disp=0).params, 0.0)
    theta[4] = equations(theta)[:, 4].mean()
    A = np.array([equations(theta + 1e-20j * e).imag.sum(0) * 1e20 for e in np.eye(5)]).T
    se = np.linalg.norm(np.linalg.solve(A, equations(theta).T)[4])
    found = plain("y ~ log(u) * v", data).marginal_effects("u")
    assert_allclose([found.estimate[0], found.std_error[0]], [theta[4], se], rtol=1e-7)


def test_average_predictions_with_groups_are_the_clustered_means():
    """A logistic model with a term for each topic predicts, on average, each topic's mean label."""
    data = table().dropna()
    found = plain(FORMULA, data, groups="team").average_predictions(by="topic")
    for row in found.itertuples():
        own = data[data.topic == row.topic]
        effects = (own.y - own.y.mean()).groupby(own.team).sum() / len(own)
        assert_allclose([row.estimate, row.std_error], [own.y.mean(), np.linalg.norm(effects)])


def test_with_exact_shares_averages_and_means_are_the_post_stratified_means():
    data, shares = table().dropna(), {"pass": 0.7, "fail": 0.3}
    w = data.judge.map(shares) / data.groupby("judge").y.transform("size")
    fit = plain(FORMULA, table(), strata="judge", marginal=shares)
    for found in fit.average_predictions(by="topic"), fit.means("topic"):
        assert list(found) == ["term", "topic", *COLUMNS[1:]]
        for row in found.itertuples():
            own = data.topic == row.topic
            mean = np.average(data.y, weights=w * own)
            z = own * (data.y - mean) / (w @ own)
            se = np.linalg.norm(w * (z - z.groupby(data.judge).transform("mean")))
            assert_allclose([row.estimate, row.std_error], [mean, se])


def test_averages_are_over_the_pool_with_values_set_by_at(fit):
    pool = reviews()
    found = fit.average_predictions(at={"topic": ["café", "math"]}, by="judge")
    for row in found.itertuples():
        rows = pool[pool.judge == row.judge]
        z = fit.coef[0] + fit.coef[1] * rows.length + fit.coef[3] * (row.topic == "math")
        assert_allclose(row.estimate, expit(z).mean())
    change = fit.marginal_effects("topic", by="judge").query("term == 'topic[math - café]'")
    assert_allclose(change.estimate, found.estimate[2:].to_numpy() - found.estimate[:2])
    point = {"length": [300.0], "topic": ["code"]}
    ends = ["estimate", "lower", "upper"]
    assert_allclose(fit.average_predictions(at=point)[ends], fit.predict(point))


def test_a_pool_that_lacks_a_value_gives_way_to_the_weighted_labels():
    fit = js.fit_formula(FORMULA, changed(reviews(), 1, "length", None), strata="judge")
    target = js.frames._answers.target.Target.of(fit._sampling, fit.fit, fit._coding, [])
    assert "200 labeled rows" in target.remark
    assert_allclose(target.weights, fit.weights)


def test_a_term_that_jumps_has_no_slope():
    fit = plain("y ~ I(length > 0) + np.floor(u) + v", table().dropna())
    with pytest.warns(js.JaxstratWarning, match="moves by jumps"):
        assert list(fit.marginal_effects().term) == ["v"]
    with pytest.raises(js.InputError, match=r"'np.floor\(u\)' moves by jumps"):
        fit.marginal_effects("u")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variables": "lenght"}, "Did you mean 'length'"),
        ({"at": {"judge": "pass"}}, "no column 'judge' in the formula's terms"),
        ({"at": {"topic": "poetry"}}, "No labeled row has 'poetry'"),
        ({"at": {"length": "long"}}, "not a number"),
        ({"at": {"length": []}}, "no value"),
        ({"at": [1]}, "must map"),
        ({"by": "length"}, "continuous"),
        ({"by": "jugde"}, "Did you mean 'judge'"),
        ({"function": 3}, "must be a function"),
    ],
)
def test_bad_averages(fit, arguments, message):
    with pytest.raises(js.InputError, match=message):
        fit.marginal_effects(**arguments)


def test_a_fit_keeps_its_own_table_and_a_pickle_has_none(fit):
    data = reviews().assign(secret="confidential")
    own = js.fit_formula(FORMULA, data, strata="judge")
    data.loc[:, "length"] = 0.0
    pd.testing.assert_frame_equal(copy.deepcopy(own).marginal_effects(), fit.marginal_effects())
    written = pickle.dumps(own)
    assert b"confidential" not in written
    reopened = pickle.loads(written)
    with pytest.raises(js.InputError, match=r"pickled.*`data`"):
        reopened.marginal_effects()
    pd.testing.assert_frame_equal(*(f.marginal_effects(data=reviews()) for f in (reopened, fit)))

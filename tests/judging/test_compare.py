"""Risks against leaving out each row by brute force, the best penalty, and the test of a model."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from scipy.stats import poisson

import jaxstrat as js
from jaxstrat._fitting import large
from jaxstrat._numerics.backend import arithmetic
from jaxstrat.inference._intervals import specification

pytestmark = pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
rng = np.random.default_rng(0)
X = np.c_[np.ones(4000), rng.normal(size=(4000, 5))]
Z = X[:, 1] - X[:, 2] + X[:, 3] ** 2 - 1 + rng.logistic(size=4000)
Y, n = 1.0 * (Z > 0), 120
x, y, LOGISTIC, LINEAR = X[:n], Y[:n], js.models.logistic(), js.models.linear()
NESTED = {
    "small": (LOGISTIC, {"columns": [0, 1]}),
    "large": LOGISTIC,
    "shrunk": (LOGISTIC, {"penalty": 0.1}),
}


def loss(coef, x, y):
    return np.logaddexp(0, x @ coef) - y * (x @ coef)


@pytest.mark.parametrize("size", [1, 4], ids=["rows", "groups"])
def test_a_risk_is_that_of_leaving_out_each_row_or_group(size):
    unit = np.arange(n) // size
    found = js.compare(NESTED, x, y, groups=unit if size > 1 else None)
    exact = []
    for columns, penalty in (x[:, :2], 0.0), (x, 0.0), (x, 0.1):
        fits = (
            js.fit(LOGISTIC, columns, y, counts=1 * (unit != k), penalty=penalty, covariance=None)
            for k in range(n // size)
        )
        exact.append(
            np.concatenate([loss(f.coef, columns, y)[unit == k] for k, f in enumerate(fits)])
        )
    table, exact = found.tidy(), np.array(exact).reshape(3, -1, size).mean(2)
    assert list(table) == ["name", "risk", "std_error", "difference", "lower", "upper"]
    np.testing.assert_allclose(table.risk, exact.mean(1), rtol=0.005)
    # Each row's part in the fits that score the others adds a term of second order.
    own = [np.trace(f.J @ f.cov @ f.J @ f.cov) for f in found.fits.values()]
    expected = np.sqrt(exact.var(1, ddof=1) / (n / size) + own)
    np.testing.assert_allclose(table.std_error, expected, rtol=0.05)
    np.testing.assert_allclose(table.difference, table.risk - table.risk.min(), atol=1e-15)
    np.testing.assert_allclose(found.fits["large"].coef, js.fit(LOGISTIC, x, y).coef)
    assert table.loc[found.best, ["lower", "upper"]].tolist() == [0, 0]


@pytest.mark.parametrize("kind", ["strata", "predictions", "learned"])
def test_the_pool_sharpens_the_risk(kind):
    guess = expit(5 * Z + np.sin(np.arange(4000)))
    strata = 2 * (guess > 0.5) + (X[:, 1] > X[:, 2])
    weighting = {
        "strata": js.post_stratify(strata[:400], pool=strata),
        "predictions": js.prediction_powered(guess[:400], pool_x=X, pool_y_pred=guess),
        "learned": js.learned(guess[:400], pool=guess, pool_x=X),
    }[kind]
    alone, found = (js.compare(NESTED, X[:400], Y[:400], w) for w in (None, weighting))
    assert found.std_error[1] < 0.8 * alone.std_error[1]
    assert abs(found.risk[1] - loss(found.fits["large"].coef, X, Y).mean()) < 3 * found.std_error[1]


def test_under_a_shift_the_risk_is_the_targets():
    noise = np.exp(X[:, 1] / 2) * np.random.default_rng(1).normal(size=4000)
    rows = np.flatnonzero(np.random.default_rng(2).random(4000) < 0.3 * expit(-X[:, 1]))
    found = js.compare({"a": LINEAR}, X[rows], noise[rows], js.learned(pool_x=X))
    assert abs(found.risk[0] - np.exp(0.5) / 2) < 2 * found.std_error[0]
    assert js.compare({"a": LINEAR}, X[rows], noise[rows]).risk[0] < 0.7 * np.exp(0.5) / 2


def test_a_failed_candidate_is_named_or_left_blank():
    twice = {"fine": LOGISTIC, "twice": (LOGISTIC, {"columns": [0, 1, 1]})}
    with pytest.raises(js.FitError, match="candidate 'twice'"):
        js.compare(twice, x, y)
    found = js.compare(twice, x, y, throw=False).tidy()
    assert found.risk.isna().tolist() == found.upper.isna().tolist() == [False, True]


def test_the_best_ridge_is_that_of_exact_leave_one_out():
    A = np.random.default_rng(0).normal(size=(60, 30))
    b = A @ np.linspace(-0.3, 0.3, 30) + np.random.default_rng(1).normal(size=60)

    def left_out(penalty):
        hat = A @ np.linalg.solve(A.T @ A + 60 * penalty * np.eye(30), A.T)
        return np.mean(((b - hat @ b) / (1 - np.diagonal(hat))) ** 2)

    fit = js.fit(LINEAR, A, b, penalty="auto")
    assert left_out(fit.penalty) < 1.002 * min(map(left_out, np.geomspace(1e-3, 10, 200)))
    np.testing.assert_allclose(fit.cov, js.fit(LINEAR, A, b, penalty=float(fit.penalty)).cov)
    assert js.Fit.from_dict(fit.to_dict()).summary() == fit.summary()


def test_without_J_folds_give_about_the_same(monkeypatch):
    expected = js.compare(
        {"a": (LOGISTIC, {"penalty": "auto"})}, X[:400], Y[:400], js.learned(pool_x=X)
    )
    monkeypatch.setattr(large, "_SMALL", 0)
    pool = sparse.csr_array(X)
    found = js.compare(
        {"a": (LOGISTIC, {"penalty": "auto"})},
        pool[:400],
        Y[:400],
        js.learned(pool_x=pool),
        covariance=None,
    )
    assert found.fits["a"].J is None
    assert abs(found.risk - expected.risk) < expected.std_error


def test_a_formula_leaves_its_intercept_out_of_a_tuned_ridge():
    fit = js.fit_formula("y ~ x", {"y": 100 + X[:99, 5], "x": X[:99, 4]}, "linear", penalty="auto")
    assert fit.coef[0] == pytest.approx(100, abs=0.3)
    assert fit.penalty > 0


def test_the_test_of_a_model_finds_a_wrong_one_and_passes_a_right_one():
    right = np.c_[X, X[:, 3] ** 2]
    assert js.fit(LOGISTIC, X, Y).specification_test().p_value < 1e-4
    assert js.fit(LOGISTIC, right, Y).specification_test().p_value > 0.01
    assert js.fit(LINEAR, right, 7 * Z).specification_test().p_value > 0.01
    assert js.fit(LINEAR, X, np.exp(X[:, 1] / 2) * X[::-1, 2]).specification_test().p_value < 1e-4


def test_three_labels_have_the_moments_of_a_poisson_count():
    means = np.array([0.01, 1.5, 400.0])
    with arithmetic():
        labels, chances = specification._like_poisson(means)
    for k in range(6):
        np.testing.assert_allclose((labels**k * chances).sum(0), poisson(means).moment(k))


@pytest.mark.parametrize("intercept", [0, 3])
def test_the_test_holds_its_level_for_few_counts_and_sees_too_much_spread(intercept):
    rng, model = np.random.default_rng(intercept), js.models.poisson()

    def rejects(rows, spread=1.0):
        y = rng.poisson(np.exp(intercept + rows[:, 1] / 2) * spread)
        return js.fit(model, rows, y, covariance=None).specification_test().p_value < 0.05

    # Two standard errors above 5%.
    assert np.mean([rejects(X[k * 10 :][:100, :4]) for k in range(300)]) < 0.075
    assert rejects(X[:300, :4], rng.gamma(1, size=300))


def test_the_test_needs_the_rows_as_they_were():
    columns = x.copy()
    fit = js.fit(LOGISTIC, columns, y)
    with pytest.raises(js.InputError, match="left those behind"):
        pickle.loads(pickle.dumps(fit)).specification_test()
    columns *= 2
    with pytest.raises(js.InputError, match="changed since the fit"):
        fit.specification_test()


@pytest.mark.long
def test_all_three_work_under_vmap(x64):
    def one(y):
        weighting = js.prediction_powered(expit(Z[:n]), pool_x=X, pool_y_pred=expit(Z), shift=False)
        found = js.compare({"a": (LOGISTIC, {"columns": [0, 1]})}, x, y, weighting)
        fit = js.fit(LOGISTIC, x, y, penalty="auto")
        return found.risks.conf_int(), fit.penalty, fit.specification_test().p_value

    labels = np.stack([y, 1.0 * (Z[:n] > 0.5)])
    for batch, each in zip(
        jax.jit(jax.vmap(one))(labels), zip(*map(one, labels), strict=True), strict=True
    ):
        np.testing.assert_allclose(batch, each, rtol=1e-6)


@pytest.mark.parametrize("units", [(1, 10, 2e4), (1e-3, 1e3, 1e3)])
def test_the_chosen_penalty_is_not_stopped_by_a_column_in_large_units(units):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(240, 3))
    linear, y = js.models.linear(), z[:, 0] + rng.normal(size=240)
    candidates = {"none": linear, "auto": (linear, {"penalty": "auto"})}
    none, auto = js.compare(candidates, np.c_[np.ones(240), z * units], y).risk
    assert auto < 1.001 * none


def test_an_offset_or_a_choice_of_columns_leaves_the_test_as_it_is():
    rng = np.random.default_rng(0)
    u, e, noise = rng.normal(size=(3, 300))
    x, y = pd.DataFrame({"one": 1.0, "e": e, "u": u}), u + 3 * noise
    plain = js.fit(js.models.linear(), x[["u", "one"]], y)
    picked = js.compare({"a": (js.models.linear(), {"columns": ["u", "one"]})}, x, y).fits["a"]
    offset = js.fit_formula("y ~ u + offset(e)", x.assign(y=y + e), "linear")
    assert picked.names == plain.names
    for other in picked, offset:
        assert other.specification_test().p_value == pytest.approx(
            plain.specification_test().p_value
        )


@pytest.mark.long
@pytest.mark.parametrize(
    "weighting",
    [js.post_stratify(Z[:n] > 0, pool=Z > 0), js.learned(Z[:n], pool=Z, pool_x=X, shift=False)],
)
def test_a_weighting_from_outside_serves_under_jit(x64, weighting):
    def one(y):
        return js.compare({"a": LOGISTIC}, x, y, weighting).risks.conf_int()

    np.testing.assert_allclose(jax.jit(one)(y), one(y), rtol=1e-6)


def test_a_census_leaves_no_doubt_of_a_risk():
    found = js.compare(NESTED, x, y, population_size=n)
    np.testing.assert_allclose([found.risks.se, found.differences.se], 0, atol=1e-6)

"""Fits with no J, against closed forms and against the fits that form it."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

import jaxstrat as js
from jaxstrat._fitting import large

pytestmark = pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
rng = np.random.default_rng(0)
N, n, d = 1500, 300, 12
X = np.c_[np.ones(N), rng.normal(size=(N, d - 1)) * (rng.random((N, d - 1)) < 0.5)]
Z = X @ np.linspace(-1, 1, d) + X[:, 1] * X[:, 2]
Y = 1.0 * (Z + rng.logistic(size=N) > 0)
x, y, NEW = X[:n], Y[:n], X[-3:]
LOGISTIC, STRATA, GROUPS = js.models.logistic(), np.digitize(Z, [-1, 0, 1]), np.arange(N) // 3


@pytest.fixture
def no_J(monkeypatch):
    """Small models then take the large ones' route, so that the two can be compared."""
    monkeypatch.setattr(large, "_SMALL", 0)


def first_three(params):
    return jax.tree.leaves(params)[0].ravel()[:3] * 2


def own(theta, x, y):
    return y * (theta @ x) - jax.nn.softplus(theta @ x)


def test_a_ridge_regression_of_20000_parameters_equals_its_closed_form():
    rows, p, lam = 150, 20_000, 0.3
    A = sparse.random(rows, p, 0.01, "csr", random_state=1).toarray()
    b, new = A @ rng.normal(size=p) + rng.normal(size=rows), A[:2] + A[2:4]
    dual = np.linalg.inv(A @ A.T + rows * lam * np.eye(rows))
    theta = A.T @ dual @ b
    effects = new @ A.T @ dual * (b - A @ theta)
    centred = effects - effects.mean(1, keepdims=True)
    for given in A, sparse.coo_matrix(A):
        options = {"penalty": lam, "quantities": lambda t: new @ t}
        fit = js.fit(js.models.linear(), given, b, covariance="plugin", **options)
        assert (fit.cov, fit.J, fit.H, fit.I, fit.se) == (None,) * 5
        np.testing.assert_allclose(fit.coef, theta, atol=1e-7)
        np.testing.assert_allclose(fit.quantities.cov, centred @ centred.T, rtol=1e-6)
    left_out = effects / (rows * lam * np.diagonal(dual))
    se = js.fit(js.models.linear(), given, b, **options).quantities.se
    np.testing.assert_allclose(se, np.sqrt(rows * left_out.var(1)), rtol=0.03)


DESIGNS = {
    "plain": {},
    "strata": {"weighting": js.post_stratify(STRATA[:n], pool=STRATA)},
    "calibrated": {"weighting": js.calibrate(X[:n, 1:3], pool=X[:, 1:3])},
    "counts": {"counts": np.arange(n) % 3, "weighting": js.importance_weights(1 + X[:n, 1] ** 2)},
    "groups": {
        "weighting": js.post_stratify(STRATA[:n], pool=STRATA),
        "groups": GROUPS[:n],
        "pool_groups": GROUPS,
    },
    "survey": {
        "groups": GROUPS[:n],
        "design_strata": GROUPS[:n] % 2,
        "population_size": np.full(n, 200),
    },
}


@pytest.mark.parametrize("design", DESIGNS)
def test_without_J_the_plugin_covariance_is_the_same_and_the_default_one_is_near(no_J, design):
    for covariance, tolerance in ("plugin", 1e-6), ("jackknife", 0.06):
        options = DESIGNS[design] | {"penalty": 0.01, "covariance": covariance}
        expected = js.fit(LOGISTIC, x, y, **options).estimate(lambda t: jax.nn.sigmoid(NEW @ t))
        fit = js.fit(LOGISTIC, x, y, quantities=lambda t: jax.nn.sigmoid(NEW @ t), **options)
        assert fit.J is None
        np.testing.assert_allclose(fit.quantities.value, expected.value, rtol=1e-6)
        np.testing.assert_allclose(fit.quantities.se, expected.se, rtol=tolerance)
        gap = fit.quantities.conf_int() - expected.conf_int()
        assert (abs(gap) < 8 * tolerance * expected.se[:, None]).all()


@pytest.mark.parametrize(
    ("model", "labels", "columns"),
    [
        (js.Model(own, np.zeros(d)), y, x),
        (js.models.softmax(4), STRATA[:n], sparse.csr_array(x)),
        (js.models.ordinal(4), STRATA[:n], sparse.csc_matrix(x[:, 1:])),
        (js.models.negative_binomial(), rng.negative_binomial(2, 0.3, n), sparse.csr_array(x)),
    ],
    ids=["own", "softmax", "ordinal", "negative binomial"],
)
def test_every_kind_of_model_gives_the_same_without_J(no_J, model, labels, columns):
    for covariance, tolerance in ("plugin", 1e-6), ("jackknife", 0.08):
        options = {"penalty": 0.02, "covariance": covariance}
        expected = js.fit(model, columns, labels, **options).estimate(first_three)
        found = js.fit(model, columns, labels, quantities=first_three, **options).quantities
        np.testing.assert_allclose(found.value, expected.value, rtol=1e-6)
        np.testing.assert_allclose(found.se, expected.se, rtol=tolerance)


def test_two_columns_of_groups_add_their_variances(no_J):
    def variance(groups):
        return (
            js.fit(
                LOGISTIC, x, y, groups=groups, covariance="plugin", quantities=lambda t: t[1]
            ).quantities.se
            ** 2
        )

    a, b = GROUPS[:n], np.arange(n) % 25
    assert variance(np.c_[a, b]) == pytest.approx(variance(a) + variance(b) - variance(25 * a + b))


def test_a_small_fit_keeps_its_matrices_and_gives_just_what_estimate_does():
    def f(theta):
        return {"odds": jnp.exp(theta[1]), "at": NEW @ theta}

    fit = js.fit(
        LOGISTIC, sparse.csr_array(x), y, js.learned(pool_x=sparse.csr_array(X)), quantities=f
    )
    expected = js.fit(LOGISTIC, x, y, js.learned(pool_x=X))
    np.testing.assert_allclose(fit.cov, expected.cov)
    np.testing.assert_allclose(fit.quantities.conf_int(), expected.estimate(f).conf_int())
    assert [line.split()[0] for line in fit.summary().splitlines()[3:7]] == [
        "at[0]",
        "at[1]",
        "at[2]",
        "odds",
    ]


@pytest.mark.parametrize("small", [0, 1000])
def test_quantities_are_stored(monkeypatch, small):
    monkeypatch.setattr(large, "_SMALL", small)
    fit = js.fit(LOGISTIC, x, y, penalty=0.01, quantities=lambda t: 1 / t[5:7])
    again = js.Fit.from_dict(json.loads(json.dumps(fit.to_dict(), allow_nan=False)))
    assert np.isinf(fit.quantities.conf_int(0.99)).any()
    np.testing.assert_array_equal(again.quantities.conf_int(0.99), fit.quantities.conf_int(0.99))
    assert again.summary() == fit.summary()


@pytest.mark.parametrize("covariance", ["plugin", "jackknife"])
def test_predictions_correct_the_objective_as_the_formula_says(no_J, covariance):
    guess, lam = expit(Z), 0.02
    weighting = js.prediction_powered(guess[:n], pool_x=sparse.csr_array(X), pool_y_pred=guess)
    fit = js.fit(
        LOGISTIC, x, y, weighting, penalty=lam, covariance=covariance, quantities=lambda t: NEW @ t
    )
    p = expit(X @ fit.coef)
    g, phi = x.T * (p - Y)[:n], X.T * (p - guess)
    # The gradient is 0 for just one γ.
    pull = phi.mean(1) - phi[:, :n].mean(1)
    gamma = -(g.mean(1) + lam * fit.coef) / pull
    np.testing.assert_allclose(gamma, gamma[0], atol=1e-4)
    gamma = gamma[0].round(2)
    assert gamma > 0
    curvature = p * (1 - p) * (gamma / N + (1 - gamma) / n * (np.arange(N) < n))
    V = np.linalg.solve((X.T * curvature) @ X + lam * np.eye(d), NEW.T).T
    e, f = V @ (g - gamma * phi[:, :n]), gamma * V @ phi
    effects = (f - f.mean(1, keepdims=True)) / N
    effects[:, :n] += (e - e.mean(1, keepdims=True)) / n
    np.testing.assert_allclose(fit.quantities.se, np.sqrt((effects**2).sum(1)), rtol=0.04)


def test_a_useless_guess_is_not_trusted_and_a_good_one_shrinks_the_intervals():
    rows = sparse.random(3000, 1500, 0.01, "csr", random_state=2)
    rows = sparse.hstack([rows, rng.normal(size=(3000, 3))], "csr")
    signal = rng.normal(size=3000)
    labels = rows @ np.r_[np.zeros(1500), 1, 0, -1] + signal + 0.2 * rng.normal(size=3000)

    def fit(weighting):
        return js.fit(
            js.models.linear(),
            rows[:500],
            labels[:500],
            weighting,
            penalty=0.1,
            quantities=lambda t: t[-3:],
        )

    alone, learned = fit(None), fit(js.learned(signal[:500], pool=signal, pool_x=rows))
    assert (learned.quantities.se < 0.7 * alone.quantities.se).all()
    assert "Cross-validation gave" in learned.summary()
    noise = 5 * rng.normal(size=3000)
    useless = fit(js.prediction_powered(noise[:500], pool_x=rows, pool_y_pred=noise))
    np.testing.assert_allclose(useless.quantities.value, alone.quantities.value, rtol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["groups", "predictions", "learned"])
def test_a_batch_equals_ordinary_calls(no_J, kind, x64):
    def one(labels):
        options = {
            "groups": DESIGNS["groups"],
            "predictions": {
                "weighting": js.prediction_powered(expit(Z[:n]), pool_x=X, pool_y_pred=expit(Z))
            },
            "learned": {"weighting": js.learned(Z[:n], pool=Z, pool_x=sparse.csr_array(X))},
        }[kind]
        return js.fit(
            LOGISTIC,
            sparse.csr_array(x),
            labels,
            penalty=0.02,
            quantities=lambda t: jax.nn.sigmoid(NEW @ t),
            **options,
        )

    labels = np.stack([y, 1.0 * (Z[:n] + rng.logistic(size=n) > 0)])
    batch = jax.jit(jax.vmap(one))(labels).quantities.conf_int()
    np.testing.assert_allclose(batch, [one(a).quantities.conf_int() for a in labels], rtol=1e-4)


def test_a_solve_that_cannot_converge_fails_the_fit(no_J):
    twice = np.c_[x, x[:, 1]]
    with pytest.raises(js.FitError, match="Conjugate gradients did not converge"):
        js.fit(LOGISTIC, twice, y, quantities=lambda t: t[1])
    failed = js.fit(LOGISTIC, twice, y, quantities=lambda t: t[1], throw=False)
    assert np.isnan([failed.quantities.value, failed.quantities.se]).all()
    # Their sum is determined.
    total = js.fit(LOGISTIC, twice, y, covariance="plugin", quantities=lambda t: t[1] + t[-1])
    assert total.quantities.se == pytest.approx(js.fit(LOGISTIC, x, y, covariance="plugin").se[1])


def test_a_quantity_that_no_label_bears_on_has_no_interval(no_J):
    fit = js.fit(LOGISTIC, np.c_[x, np.zeros(n)], y, penalty=0.01, quantities=lambda t: t[-2:])
    assert np.isnan(fit.quantities.se).tolist() == [False, True]
    assert "no interval for quantity[1]" in fit.summary()


def test_bad_input_is_named():
    wide = sparse.csr_array((n, 9000))
    with pytest.raises(js.InputError, match="quantities="):
        js.fit(LOGISTIC, wide, y, penalty=1.0)
    with pytest.raises(js.InputError, match="`quantities` needs a covariance"):
        js.fit(LOGISTIC, x, y, covariance=None, quantities=first_three)
    with pytest.raises(js.InputError, match="`quantities` must be a function"):
        js.fit(LOGISTIC, x, y, quantities=[0, 1])
    with pytest.raises(js.InputError, match="`quantities` indexes"):
        js.fit(LOGISTIC, x, y, quantities=lambda t: t[d])
    with pytest.raises(js.InputError, match="built-in linear model"):
        js.fit(js.Model(own, np.zeros(d)), sparse.csr_array(x), y)
    with pytest.raises(js.InputError, match=r"NaN.*row 4"):
        js.fit(LOGISTIC, sparse.csr_array(np.where(np.arange(n)[:, None] == 4, np.nan, x)), y)

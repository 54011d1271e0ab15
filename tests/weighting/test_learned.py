"""js.learned: exact cases, what must not matter, and what it refuses."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import root
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import jaxstrat as js
from jaxstrat._numerics.linalg import inverse_root
from jaxstrat.weighting._features import Scales
from jaxstrat.weighting._learned.cross_fit import cross_fit
from jaxstrat.weighting._learned.folds import Folds

n, N = 200, 2000
rng = np.random.default_rng(0)
Z = rng.normal(size=(N, 3))
X, F = np.c_[np.ones(N), Z[:, 0]], Z[:, 1:]
ETA = expit(3 * (Z[:, 0] + Z[:, 1] ** 2 - 1))
Y = 1.0 * (rng.random(N) < ETA)
LOGISTIC = js.models.logistic()


def fit(x=X, y=Y, f=F, rows=slice(n), model=LOGISTIC, options=None, **given):
    weighting = js.learned(f[rows], pool=f, pool_x=x, **given)
    return js.fit(model, None if x is None else x[rows], y[rows], weighting, **(options or {}))


def assert_same(first, second, scale=1.0):
    np.testing.assert_allclose(first.coef * scale, second.coef, rtol=1e-6)
    np.testing.assert_allclose(first.conf_int().T * scale, second.conf_int().T, rtol=1e-6)


class LastColumn(RegressorMixin, BaseEstimator):
    """Predicts the last feature, and remembers what it was trained on and asked for."""

    calls = []  # noqa: RUF012

    def fit(self, table, y):
        self.seen_ = table
        return self

    def predict(self, table):
        self.calls.append((self.seen_, table))
        return table[:, -1]


@pytest.mark.parametrize("penalty", [0.0, 0.05])
@pytest.mark.parametrize("uneven", [False, True])
def test_the_estimate_and_its_covariance_are_those_of_the_method(penalty, uneven):
    """With known predictions, and a pool within the labeled range, all of it is plain algebra."""
    x = X.clip(X[:n].min(0), X[:n].max(0))
    b = np.linspace(1, 3, n) if uneven else np.ones(n)
    options = {"penalty": penalty, "covariance": "plugin"}
    found = fit(x, f=ETA, learner=LastColumn(), base_weights=b, options=options)
    b /= b.sum()

    def parts(theta):
        mu = expit(x @ theta)
        g, phi = (mu[:n] - Y[:n])[:, None] * x[:n], (mu - ETA)[:, None] * x
        return (
            g,
            phi,
            (x[:n].T * found.weights * mu[:n] * (1 - mu[:n])) @ x[:n] + penalty * np.eye(2),
        )

    def equation(theta):
        g, phi, _ = parts(theta)
        return b @ (g - gamma * phi[:n]) + gamma * phi.mean(0) + penalty * theta

    gamma = found.report.trust
    np.testing.assert_allclose(found.coef, root(equation, found.coef).x, atol=2e-3 * found.se.min())

    g, phi, J = parts(found.coef)
    C, inverse, w = phi[:n] - b @ phi[:n], np.linalg.inv(J), found.weights
    slope = np.sum(b**2 * (C @ inverse * (g - b @ g)).T) / np.sum(b**2 * (C @ inverse * C).T)
    assert gamma == pytest.approx(min(slope, 1), abs=0.02)
    f = gamma * (phi[:n] - w @ phi[:n])
    e = g - w @ g - f
    shared = (e.T * w) @ f
    M = (e.T * b**2) @ e + (gamma**2 * np.cov(phi.T, bias=True) + shared + shared.T) / N
    np.testing.assert_allclose(found.cov, inverse @ M @ inverse, rtol=5e-3)


@pytest.mark.long
def test_a_perfect_predictor_gives_the_fit_to_the_whole_pool():
    x = X.clip(X[:n].min(0), X[:n].max(0))
    found = fit(x, f=Y + 0.0, learner=LastColumn(), options={"covariance": None})
    whole = js.fit(LOGISTIC, x, Y)
    np.testing.assert_allclose(found.coef, whole.coef, atol=0.01 * whole.se.min())
    assert found.report.explained == pytest.approx(1)


@pytest.mark.long
def test_an_outside_learner_with_labeled_rows_that_take_several_blocks(monkeypatch):
    monkeypatch.setattr("jaxstrat._numerics.blocks._numpy_block", lambda *_: 250)
    found = fit(f=Y + 0.0, rows=slice(500), learner=LastColumn(), options={"covariance": None})
    whole = js.fit(LOGISTIC, X, Y)
    np.testing.assert_allclose(found.coef, whole.coef, atol=0.01 * whole.se.min())


@pytest.mark.long
@pytest.mark.parametrize("groups", [None, np.arange(N) % 40])
def test_no_row_is_predicted_by_a_learner_that_saw_it_or_its_group(groups):
    LastColumn.calls.clear()
    options = {} if groups is None else {"groups": groups[:n], "pool_groups": groups}
    unit = np.arange(N) if groups is None else groups
    mixed = np.random.default_rng(0).permutation(unit.max() + 1)[
        unit
    ]  # the labeled rows come first
    fit(f=np.c_[mixed, ETA], learner=LastColumn(), options=options)
    assert sum(len(asked) for _, asked in LastColumn.calls) == n + N
    for seen, asked in LastColumn.calls:
        assert not set(seen[:, -2]) & set(asked[:, -2])


def test_the_default_learner_never_sees_a_rows_own_label(x64):
    table, count = jnp.array(Z[:n].T), jnp.ones(n)
    scales = Scales.of(table, count)
    folds = Folds.by_keys(scales.keys(table, 0), scales.keys(Z.T, 0), 0)
    predict = jax.jit(lambda y: cross_fit(table.T, Z, count, folds, y[None], count))
    before, after = predict(Y[:n]), predict(np.r_[50.0, Y[1:n]])
    assert before.labeled[0, 0] == after.labeled[0, 0]
    assert before.pool[0, 0] == after.pool[0, 0]
    assert np.mean(before.labeled != after.labeled) > 0.4


def test_a_learner_that_memorizes_gains_nothing_from_noise():
    y = rng.normal(size=N)
    found = fit(None, y, model=js.models.mean(), learner=KNeighborsRegressor(1))
    assert 0.95 < found.gain[0] < 1.05
    assert abs(found.coef[0] - y[:n].mean()) < 0.3 * found.se[0]


@pytest.mark.long
def test_order_units_positions_and_containers_do_not_matter():
    clean, order = fit(), rng.permutation(N)
    assert clean.gain.min() > 1.5
    rows = np.flatnonzero(order < n)
    assert_same(fit(X[order], Y[order], F[order], rows), clean)
    assert_same(fit(X * [1, 1e6], f=F * [1e-8, 1e8] + [0, 3e8]), clean, [1, 1e6])
    assert_same(fit(labeled=np.arange(n)), clean)
    assert_same(fit(labeled=np.arange(N) < n), clean)
    assert_same(fit(base_weights=np.full(n, 1000)), clean)
    frame = pd.DataFrame(F, columns=["a", "b"])
    weighting = js.learned(frame[:n], pool=frame[["b", "a"]], pool_x=X.tolist())
    assert_same(js.fit(LOGISTIC, X[:n], Y[:n] > 0, weighting), clean)
    assert (fit(seed=1).coef != clean.coef).all()


@pytest.mark.parametrize("digits", [0, 9])
@pytest.mark.long
def test_counts_are_repeated_rows(digits):
    x, f, counts = X.round(digits), F.round(digits), rng.integers(3, size=n)
    y = np.where((np.arange(N) < n) & (np.resize(counts, N) == 0), np.nan, Y)
    counted = fit(x, y, f, options={"counts": counts})
    assert_same(counted, fit(x, Y, f, rows=np.repeat(np.arange(n), counts)))


@pytest.mark.long
def test_copied_rows_are_not_taken_for_evidence():
    """In a bootstrap sample, a row's copy would predict it perfectly."""
    found = fit(y=1.0 * (rng.random(N) < 0.5), options={"counts": np.full(n, 2)})
    assert found.gain.max() < 1.2


@pytest.mark.long
def test_a_few_values_that_repeat_give_post_stratification():
    verdict = 1.0 * (ETA > 0.5)
    found = fit(None, f=verdict, model=js.models.mean())
    strata = js.fit(js.models.mean(), None, Y[:n], js.post_stratify(verdict[:n], pool=verdict))
    assert abs(found.coef - strata.coef) < 0.05 * strata.se
    np.testing.assert_allclose(found.se, strata.se, rtol=0.02)


def test_a_wild_feature_does_no_more_harm_than_a_wrong_one_within_the_range():
    y, spoilt = Z[:, 1] + 0.3 * Z[:, 2], np.isin(np.arange(N), [3, 500, 900, 1500])
    wrong, wild = (
        fit(None, y, np.where(spoilt, value, Z[:, 1]), model=js.models.mean()) for value in (3, 1e4)
    )
    assert abs(wild.coef - wrong.coef) < 0.5 * wrong.se
    assert wild.se < 1.1 * wrong.se


def test_a_code_for_missing_in_a_feature_biases_nothing():
    """Its rows share a fold, so their prediction lies beyond every label."""
    y = Z[:, 1] + 0.5 * Z[:, 2]
    found = fit(None, y, np.where(np.arange(N) % 20, Z[:, 1], -999), model=js.models.mean())
    assert abs(found.coef[0] - y.mean()) < 2.5 * found.se[0]
    assert found.gain[0] > 1.2


def test_sparse_features_and_classifiers():
    words = sparse.csr_matrix(1.0 * (Z[:, 1:, None] > np.linspace(-2, 2, 9)).reshape(N, -1))
    for learner in Ridge(), LogisticRegression():
        found = fit(f=words, learner=learner)
        assert found.gain.min() > 1.3
        assert np.all(abs(found.coef - js.fit(LOGISTIC, X, Y).coef) < 3 * found.se)


def test_the_summary_tells_what_was_learned_and_is_stored():
    found = fit()
    best = 1 - np.mean(ETA * (1 - ETA)) / Y.var()
    assert best - 0.15 < found.report.explained < best + 0.1
    assert f"predict {found.report.explained:.0%} of the labels' variance" in found.summary()
    assert js.Fit.from_dict(json.loads(json.dumps(found.to_dict()))).summary() == found.summary()


@pytest.mark.long
def test_a_traced_fit_is_the_ordinary_one_and_has_its_gradient(x64):
    def one(y):
        return js.fit(js.models.linear(), X[:n], y, js.learned(F[:n], pool=F, pool_x=X))

    y, direction = (Z[:, 1] ** 2 + Z[:, 2] + rng.normal(size=N))[:n], rng.normal(size=n)
    fits = js.replicate(one, np.stack([y, y + 1e-5 * direction, y - 1e-5 * direction]))
    assert_same(jax.tree.map(lambda a: a[0], fits), one(y))
    slope = jax.jit(jax.grad(lambda y: one(y).coef[1]))(y) @ direction
    assert slope == pytest.approx((fits.coef[1, 1] - fits.coef[2, 1]) / 2e-5, rel=1e-3)


def test_a_batch_of_factorizations_is_never_one_call_of_lapack(x64):
    """Two such calls at once never return on two cores."""
    matrices = np.stack([np.cov(rng.normal(size=(4, 9))) for _ in range(3)])
    batch = jax.jit(jax.vmap(inverse_root))
    np.testing.assert_allclose(
        batch(matrices), np.linalg.inv(np.linalg.cholesky(matrices)), atol=1e-10
    )
    calls = [line for line in batch.lower(matrices).as_text().splitlines() if "lapack" in line]
    assert not any("3x4x4" in line for line in calls)


def test_a_failed_fit_says_why():
    with pytest.raises(js.FitError, match=r"[Ss]eparat"):
        fit(y=1.0 * (Z[:, 0] > 0))


BAD = F.copy()
BAD[700, 1] = np.nan


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.learned(), "needs a pool"),
        (lambda: js.learned(F[:n], pool_x=X), "`features` needs `pool`"),
        (lambda: js.learned(pool=F, pool_x=X), "`pool` needs `features`"),
        (lambda: js.learned(F[:n], pool=Z), "2 columns, but `pool` has 3"),
        (lambda: js.learned(F[:n], pool=F, pool_x=X[1:]), "lengths differ"),
        (lambda: js.learned(sparse.csr_matrix(F), pool=F), "need a scikit-learn `learner`"),
        (lambda: js.learned(pool_x=X, learner=Ridge), "must be a scikit-learn"),
        (lambda: js.learned(pool_x=X, labeled=[True, False]), "mask of 2 rows"),
        (lambda: js.fit(LOGISTIC, X[:n], Y[:n], js.learned(F[:n], pool=F)), "needs `pool_x`"),
        (lambda: js.fit(LOGISTIC, X[:n], Y[:n], js.learned(pool_x=Z)), "form of a row of `x`"),
        (lambda: fit(f=BAD), "`pool` has a missing .* row 700"),
        (lambda: fit(f=BAD, learner=Ridge()), "`pool` has a missing .* row 700"),
        (lambda: fit(labeled=np.arange(n) - 1), "positions in the pool"),
        (lambda: fit(labeled=np.arange(n)[::-1]), "features there are different"),
        (lambda: fit(f=np.zeros((N, 2000))), "2,002 columns"),
        (lambda: fit(y=ETA, learner=LogisticRegression()), "Use a regressor"),
        (lambda: js.sample_weights(js.learned(F[:n], pool=F)), "depend on the model"),
        (lambda: js.replicate(lambda _: fit(learner=Ridge()), jnp.ones(2)), "can't run under jit"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(js.InputError, match=message):
        call()

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxstrat as js

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 2))
ONES_X = np.column_stack([np.ones(400), X])
Y = np.digitize(X @ [1.0, -0.5] + 0.4 * X[:, 0] ** 2 + rng.logistic(size=400), [-1, 0.3, 1.5])
MODELS = [js.models.softmax, js.models.ordinal]


def assert_agrees(fit, coef, se, loglike, tolerance):
    np.testing.assert_allclose(fit.coef, coef, atol=tolerance)
    np.testing.assert_allclose(fit.se, se, rtol=tolerance)
    assert fit.loss == pytest.approx(-loglike / len(Y), abs=1e-10)


def test_probit_agrees_with_statsmodels():
    oracle = sm.Probit(Y > 1, ONES_X).fit(disp=0, cov_type="HC0")
    fit = js.fit(js.models.probit(), ONES_X, Y > 1, covariance="plugin")
    assert_agrees(fit, oracle.params, oracle.bse, oracle.llf, 1e-7)


def test_softmax_agrees_with_statsmodels():
    oracle = sm.MNLogit(Y, ONES_X).fit(disp=0, cov_type="HC0")
    fit = js.fit(js.models.softmax(4), ONES_X, Y, covariance="plugin")
    assert fit.params.shape == (3, 3)
    assert_agrees(fit, oracle.params.T.ravel(), oracle.bse.T.ravel(), oracle.llf, 1e-7)


def test_ordinal_agrees_with_statsmodels():
    # Its derivatives are numerical, hence the wider tolerance.
    oracle = OrderedModel(Y, X, distr="logit").fit(method="newton", disp=0, cov_type="HC0")
    fit = js.fit(js.models.ordinal(4), X, Y, covariance="plugin")
    assert_agrees(fit, oracle.params, oracle.bse, oracle.llf, 1e-5)


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("z", [0.3, -60.0, 60.0])
def test_ordinal_probabilities_are_differences_of_sigmoids_even_in_the_tails(x64, k, z):
    params = {"coef": np.ones(1), "first_cut": -1.0, "log_gaps": np.log([0.5, 1, 2][: k - 2])}
    cuts = np.array([-np.inf, *[-1, -0.5, 0.5, 2.5][: k - 1], np.inf])
    expected = np.diff(expit(cuts - z)) if z > 0 else -np.diff(expit(z - cuts))
    log_prob = jax.jit(jax.vmap(js.models.ordinal(k).log_prob, (None, None, 0)))
    np.testing.assert_allclose(np.exp(log_prob(params, np.array([z]), np.arange(k))), expected)


@pytest.mark.parametrize("labels", [Y.astype(float), Y.astype(np.int8)[:, None], Y.tolist()])
def test_labels_of_any_type_give_the_same_fit(labels):
    fits = [js.fit(js.models.ordinal(4), X, y, covariance="plugin") for y in (Y, labels)]
    np.testing.assert_array_equal(fits[0].coef, fits[1].coef)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("label", "message"),
    [
        (4, r"holds 4 in row 7 \(values found: 0, 1, 2, 3, 4\).*from 0 to 3"),
        (-1, "holds -1 in row 7"),
        (1.5, r"holds 1\.5 in row 7.*classes numbered"),
        (np.nan, r"missing \(NaN\) or infinite in row 7"),
    ],
)
def test_a_label_that_is_no_class_is_refused(model, label, message):
    with pytest.raises(js.InputError, match=message):
        js.fit(model(4), X, np.where(np.arange(400) == 7, label, Y))


@pytest.mark.parametrize("model", [*MODELS, js.models.bradley_terry])
def test_k_is_checked_and_a_second_model_is_the_same_argument_of_jit(model):
    for k in (1, 2.5, "3", [3]):
        with pytest.raises(js.InputError, match="2 or more"):
            model(k)
    assert jax.tree.structure(model(3)) == jax.tree.structure(model(np.int64(3)))


def test_a_missing_label_in_a_row_of_count_zero_is_ignored():
    model, kept = js.models.ordinal(4), np.arange(400) >= 10
    fit = js.fit(model, X, np.where(kept, Y, np.nan), counts=kept, covariance="plugin")
    np.testing.assert_allclose(fit.coef, js.fit(model, X[kept], Y[kept], covariance="plugin").coef)


@pytest.mark.long
def test_a_traced_bad_label_fails_its_own_lane_only(x64):
    labels = np.tile(Y.astype(float), (4, 1))
    labels[1:, 0] = 4, -1, 0.5
    fits = jax.vmap(lambda y: js.fit(js.models.softmax(4), ONES_X, y, covariance=None))(labels)
    assert fits.status.tolist() == [js.Status.OK] + 3 * [js.Status.BAD_INPUT]


def test_a_class_with_no_label_names_the_parameter_that_diverges():
    y = np.where(Y == 2, 3, Y)
    with pytest.raises(js.FitError, match=r"Separation.*log_gaps\[1\]"):
        js.fit(js.models.ordinal(4), X, y, covariance="plugin")
    with pytest.raises(js.FitError, match=r"Separation.*theta\[1,0\]"):
        js.fit(js.models.softmax(4), ONES_X, y, covariance="plugin")


def test_ordinal_refuses_an_intercept():
    with pytest.raises(js.FitError, match=r"coef\[0\].*first_cut"):
        js.fit(js.models.ordinal(4), ONES_X[:, :2], Y, covariance="plugin")


def test_a_users_model_with_classes_gets_the_intervals_of_the_built_in_one():
    def log_prob(theta, x, y):
        return jax.nn.log_softmax(jax.numpy.append(0.0, theta @ x))[y]

    rng = np.random.default_rng(0)
    x, y = np.c_[np.ones(200), rng.normal(size=200)], rng.choice(3, 200, p=[0.6, 0.05, 0.35])
    own = js.Model(log_prob, np.zeros((2, 2)), classes=3)
    intervals = (js.fit(model, x, 1.0 * y).conf_int() for model in (own, js.models.softmax(3)))
    np.testing.assert_allclose(*intervals, rtol=1e-7)
    with pytest.raises(js.InputError, match="classes numbered from 0 to 2"):
        js.fit(own, x, y + 1)

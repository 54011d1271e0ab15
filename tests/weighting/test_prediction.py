import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import coverage, curved_sample, curved_truth, glm

import jaxstrat as js


def powered(guess, x, n=300, **options):
    return js.prediction_powered(guess[:n], pool_x=x, pool_y_pred=guess, **options)


def test_for_a_mean_it_is_the_regression_estimator():
    rng = np.random.default_rng(0)
    guess = rng.normal(size=1000)
    y = (3 + 2 * guess + rng.normal(size=1000))[:300]
    fit = js.fit(js.models.mean(), None, y, powered(guess, None), covariance="plugin")
    slope, intercept = np.polyfit(guess[:300], y, 1)
    assert_allclose(fit.coef, intercept + slope * guess.mean(), rtol=1e-9)
    residual = y - intercept - slope * guess[:300]
    variance = residual.var() / 300 + slope**2 * guess.var() / 1000
    # The covariance is taken at the tilted weights, which differ from 1/n by a few percent.
    assert_allclose(fit.se**2, variance, rtol=0.05)


@pytest.mark.long
def test_a_perfect_predictor_gives_the_fit_to_the_whole_pool():
    x, y, _ = curved_sample(np.random.default_rng(0), 1000)
    with pytest.warns(js.JaxstratWarning, match="equals the label"):
        fit = js.fit(js.models.logistic(), x[:300], y[:300], powered(y, x), covariance="plugin")
    assert np.all(np.abs(fit.coef - glm(x, y, np.ones(1000))) < 0.02 * fit.se)


@pytest.mark.long
def test_soft_predictions_work_for_a_model_that_indexes_by_its_label():
    def log_prob(theta, x, y):
        return jax.nn.log_softmax(jax.numpy.array([0.0, theta @ x]))[y]

    rng = np.random.default_rng(0)
    x, y, _ = curved_sample(rng, 1000)
    soft = 0.6 * y + 0.4 * rng.random(1000)
    expected = js.fit(js.models.logistic(), x[:300], y[:300], powered(soft, x))
    for guess in (soft, np.c_[1 - soft, soft]):
        fit = js.fit(js.Model(log_prob, np.zeros(3)), x[:300], y[:300] > 0, powered(guess, x))
        assert_allclose(fit.coef, expected.coef, rtol=1e-8)
        assert_allclose(fit.conf_int(), expected.conf_int(), rtol=1e-8)


def with_and_without(x, y, guess, base):
    given = js.models.logistic(), x[:500], y[:500]
    fit = js.fit(*given, powered(guess, x, 500, base_weights=base))
    return (
        fit.coef,
        fit.conf_int(),
        js.fit(*given, js.importance_weights(base), covariance=None).coef,
    )


@pytest.mark.parametrize(("error", "most"), [(0.05, 0.7), (0.5, 1.03)])
@pytest.mark.usefixtures("optimized")
@pytest.mark.long
def test_it_gains_from_a_good_predictor_and_loses_little_to_a_useless_one(error, most):
    rng, truth = np.random.default_rng(0), curved_truth()
    x, y, _ = curved_sample(rng, (1000, 2000))
    guess = np.abs(y - (rng.random(y.shape) < error))
    coef, intervals, alone = js.replicate(with_and_without, x, y, guess, np.ones((1000, 500)))
    assert np.sum((coef - truth) ** 2) <= most * np.sum((alone - truth) ** 2)
    assert 0.93 <= coverage(intervals, truth).mean() <= 0.98


@pytest.mark.usefixtures("optimized")
@pytest.mark.long
def test_base_weights_undo_uneven_labeling():
    """Flagged rows are labeled three times as often."""
    rng, truth = np.random.default_rng(0), curved_truth()
    x, y, _ = curved_sample(rng, (1000, 2000))
    guess = np.abs(y - (rng.random(y.shape) < 0.1))
    order = np.argsort(rng.random(y.shape) / (1 + 2 * guess), axis=1)
    x, y, guess = (a[np.arange(1000)[:, None], order] for a in (x, y, guess))
    _, intervals, _ = js.replicate(with_and_without, x, y, guess, 1 / (1 + 2 * guess[:, :500]))
    assert 0.93 <= coverage(intervals, truth).mean() <= 0.98

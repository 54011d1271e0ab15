"""The same call, plainly and under jit, vmap and grad."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import curved_sample, user_logistic

import jaxstrat as js

Q = np.full(5, 0.2)


def stratified(x, y, strata):
    weighting = js.post_stratify(strata, marginal=Q)
    return js.fit(js.Model(user_logistic, np.zeros(3)), x, y, weighting, throw=False)


@pytest.mark.long
@pytest.mark.parametrize(
    "batched",
    [
        pytest.param(jax.jit(jax.vmap(stratified)), id="jit of vmap"),
        pytest.param(partial(js.replicate, stratified), id="replicate"),
    ],
)
def test_a_batch_equals_the_loop_with_failures_among_them(x64, optimized, batched):
    x, y, strata = curved_sample(np.random.default_rng(0), (7, 200))
    y[1] = x[1, :, 1] > 0
    x[3, :, 2] = x[3, :, 1]
    x[4, 17, 1] = np.nan
    strata[5, 3] = 5
    loop = [stratified(*one) for one in zip(x, y, strata, strict=True)]
    expected = ["OK", "SEPARATED", "OK", "SINGULAR", "BAD_INPUT", "BAD_INPUT", "OK"]
    assert [fit.status.name for fit in loop] == expected
    batch = batched(x, y, strata)
    assert list(batch.status) == [fit.status for fit in loop]
    for name in ("coef", "se", "J", "H", "I", "gain", "excess_risk", "loss"):
        assert_allclose(getattr(batch, name), [getattr(fit, name) for fit in loop], rtol=1e-9)
    assert_allclose(batch.conf_int(), [fit.conf_int() for fit in loop], rtol=1e-9)
    assert np.isnan(np.asarray(batch.se)[~np.asarray(batch.ok)]).all()
    difference = batch.estimate(lambda theta: theta[1] - theta[2])
    assert_allclose(difference.se[2], loop[2].estimate(lambda theta: theta[1] - theta[2]).se)


@pytest.mark.parametrize("kind", ["strata", "raking", "predictions"])
@pytest.mark.long
def test_gradients_match_finite_differences(x64, kind):
    rng = np.random.default_rng(0)
    x, y, strata = curved_sample(rng, 400)
    guess, base = 0.2 + 0.5 * y + 0.2 * rng.random(400), rng.uniform(1, 2, 120)

    def summary(x, base, penalty, q):
        weighting = {
            "strata": lambda: js.post_stratify(strata[:120], marginal=q, base_weights=base),
            "raking": lambda: js.calibrate(x[:120, 1:], means=q[:2], base_weights=base),
            "predictions": lambda: js.prediction_powered(
                guess[:120], pool_x=x, pool_y_pred=guess, base_weights=base
            ),
        }[kind]()
        fit = js.fit(js.models.logistic(), x[:120], y[:120], weighting, penalty=penalty)
        return fit.coef[1] + 3 * fit.se[2] + fit.conf_int()[0, 1]

    given = [x, base, np.float64(0.01), Q]
    gradients = jax.jit(jax.grad(summary, range(4)))(*given)
    for i, gradient in enumerate(gradients):
        step = 1e-6 * rng.normal(size=given[i].shape)
        ends = [summary(*given[:i], given[i] + s, *given[i + 1 :]) for s in (step, -step)]
        assert_allclose(np.sum(gradient * step), (ends[0] - ends[1]) / 2, rtol=1e-4, atol=1e-13)


def test_second_derivatives_go_through_the_optimum(x64):
    y = np.arange(10.0)

    def shrunk(penalty):
        return js.fit(js.models.mean(), None, y, penalty=penalty, covariance=None).coef[0]

    assert_allclose(jax.jit(jax.hessian(shrunk))(0.5), 2 * 4.5 / 1.5**3)


def test_a_count_of_zero_hides_a_row_whatever_it_holds(x64):
    x, y, strata = curved_sample(np.random.default_rng(0), 200)
    expected = stratified(x[50:], y[50:], strata[50:])
    x[:50], y[:50], strata[:50] = np.nan, np.inf, -3

    def fit(x, y, strata, counts):
        model, weighting = (
            js.Model(user_logistic, np.zeros(3)),
            js.post_stratify(strata, marginal=Q),
        )
        return js.fit(model, x, y, weighting, counts=counts).conf_int()

    for f in (fit, jax.jit(fit)):
        assert_allclose(f(x, y, strata, np.arange(200) >= 50), expected.conf_int(), rtol=1e-9)


@pytest.mark.long
def test_traced_rows_that_do_not_fill_their_last_block(x64):
    x, y, strata = curved_sample(np.random.default_rng(0), 70_001)
    traced, plain = jax.jit(stratified)(x, y, strata), stratified(x, y, strata)
    assert_allclose(traced.conf_int(), plain.conf_int(), rtol=1e-9)
    assert_allclose(traced.weights, plain.weights)


def test_precision_is_never_switched_on_for_the_caller(survey):
    fit = js.fit(js.models.logistic(), survey.x, survey.binary)
    assert type(fit.coef) is np.ndarray
    assert fit.cov.dtype == np.float64
    assert jnp.zeros(1).dtype == np.float32


@pytest.mark.usefixtures("optimized")
@pytest.mark.long
def test_no_array_of_rows_by_parameters_is_ever_made(x64):
    n, p = 1_000_000, 20
    shapes = [jax.ShapeDtypeStruct(s, t) for s, t in [((n, p), float), ((n,), float), ((n,), int)]]

    def fit(x, y, strata):
        model = js.Model(user_logistic, np.zeros(p))
        return js.fit(model, x, y, js.post_stratify(strata, marginal=Q)).cov

    memory = jax.jit(fit).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 0.6 * 8 * n * p

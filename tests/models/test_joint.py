"""Losses that couple the rows, against R's survival and survey packages."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from models.r_cases import R, X, data
from numpy.testing import assert_allclose

import jaxstrat as js

COX, x, y = js.models.cox(), X[:, 1:], (data.time, data.event)


def risk_set_loss(theta, x, y, weights):
    at_risk = (y[0] >= y[0][:, None]) @ (weights * jnp.exp(x @ theta))
    return (weights * y[1]) @ (jnp.log(jnp.where(at_risk > 0, at_risk, 1.0)) - x @ theta)


@pytest.mark.parametrize(
    ("name", "model", "options"),
    [
        ("breslow", js.models.cox("breslow"), {}),
        ("breslow", js.JointModel(risk_set_loss, np.zeros(2)), {}),
        ("weighted", COX, {"weighting": js.importance_weights(data.weight)}),
        ("efron", COX, {"weighting": js.importance_weights(np.ones(240))}),
        ("grouped", COX, {"groups": data.group}),
    ],
)
def test_cox_equals_coxph(name, model, options):
    fit = js.fit(model, x, y, covariance="plugin", **options)
    assert_allclose([fit.coef, fit.se], [R[name]["coef"], R[name]["se"]], rtol=1e-7)


def test_cox_equals_svycoxph_under_post_stratification():
    weighting = js.post_stratify(data.stratum, marginal=R["shares"], base_weights=data.weight)
    fit = js.fit(COX, x + np.array([2000, 0]), y, weighting, covariance="plugin")
    theirs = R["post_stratified"]
    assert_allclose([fit.coef, fit.se * (240 / 239) ** 0.5], [theirs["coef"], theirs["se"]], 1e-7)


@pytest.mark.long
def test_a_plan_for_a_weighted_cox_pilot_predicts_its_standard_error():
    weighting = js.post_stratify(data.event.astype(int), marginal=[0.95, 0.05])
    plan = js.planning.plan(COX, x, y, weighting, budget=240, keep_pilot=True)
    assert_allclose(plan.se, js.fit(COX, x, y, weighting).se[0], rtol=0.15)


@pytest.mark.long
def test_a_sum_over_rows_gives_what_a_model_gives():
    def mean_loss(theta, x, y, weights):
        return weights @ (jax.nn.softplus(x @ theta) - y * (x @ theta)) / weights.sum()

    guess = np.clip(0.6 * data.binary + 0.2 + 0.1 * data.a, 0, 1)
    weighting = js.prediction_powered(guess[:150], pool_x=X, pool_y_pred=guess)
    joint, plain = (
        js.fit(model, X[:150], 1.0 * data.binary[:150], weighting)
        for model in (js.JointModel(mean_loss, np.zeros(3)), js.models.logistic())
    )
    assert_allclose(joint.coef, plain.coef, rtol=1e-7)
    # The pool's curvature is that at the likeliest labels, so it moves only second-order terms.
    assert_allclose(joint.cov, plain.cov, rtol=1e-4)


def test_a_risk_set_without_weights_is_flagged():
    def log_prob(theta, row, label):
        at_risk = jnp.where(data.time >= label[0], jnp.exp(x @ theta), 0.0).sum()
        return label[1] * (theta @ row - jnp.log(at_risk))

    def loss(theta, x, y, weights):
        at_risk = (y[0] >= y[0][:, None]) @ jnp.exp(x @ theta)
        return (weights * y[1]) @ (jnp.log(at_risk) - x @ theta)

    for model in js.Model(log_prob, np.zeros(2)), js.JointModel(loss, np.zeros(2)):
        with pytest.warns(js.JaxstratWarning, match="js.JointModel in which every sum"):
            assert js.fit(model, x, y, covariance="plugin").flags == js.Flag.COUPLED_ROWS


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": data.time}, r"pair of arrays: \(time, event\)"),
        ({"y": y[::-1]}, "1 for an event"),
        ({"counts": np.full(240, 2)}, 'ties="breslow"'),
        ({"x": X[:, :2]}, "no intercept"),
        ({"y": (data.time, 0 * data.event)}, "no events"),
    ],
)
def test_bad_survival_data_is_refused(change, message):
    weighting = js.importance_weights(data.weight)
    with pytest.raises(js.InputError, match=message):
        js.fit(COX, **{"x": x, "y": y} | change, weighting=weighting, covariance="plugin")

"""Offsets, and the formulas of counts, quantiles, survival times and a user's own problems."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import jaxstrat as js

R = json.loads((Path(__file__).parent.parent / "data" / "model_cases.json").read_text())
DATA = pd.DataFrame(R["data"]).assign(grade=lambda t: np.array(list("xyz"))[t.group % 3])
X = np.column_stack([np.ones(len(DATA)), DATA.a, DATA.b])


def test_an_offset_is_statsmodels_exposure():
    formula = "count ~ a + offset(log(weight)) + b"
    fit = js.fit_formula(formula, DATA, "poisson", covariance="plugin")
    model = sm.GLM(DATA["count"], X, sm.families.Poisson(), exposure=DATA.weight)
    expected = model.fit(cov_type="HC0", tol=1e-12)
    assert_allclose([fit.coef, fit.se], [expected.params, expected.bse], rtol=1e-6)
    assert_allclose(fit.predict(DATA).estimate, expected.fittedvalues, rtol=1e-6)
    slopes = expected.params.iloc[1:] * expected.fittedvalues.mean()
    assert_allclose(fit.marginal_effects(data=DATA).estimate, slopes, rtol=1e-6)


@pytest.mark.parametrize("weighting", [{"predictions": "time"}, {"learn": True}])
def test_offsets_add_up_and_reach_the_pool(unfitted, weighting):
    data = DATA.assign(count=DATA["count"].where(DATA.index < 100))
    fit = unfitted("count ~ a + offset(b) + offset(2 * weight)", data, "poisson", **weighting).fit
    expected = np.column_stack([X[:, :2], DATA.b + 2 * DATA.weight])
    assert fit.names == ["Intercept", "a"]
    assert_allclose(fit.x, expected[:100])
    assert_allclose(fit.weighting.pool_x, expected)


def test_a_cox_formula_predicts_a_relative_hazard():
    fit = js.fit_formula("Surv(time, event) ~ a + C(b)", DATA, "cox")
    assert_allclose(fit.predict(DATA).estimate, np.exp(DATA[["a", "b"]] @ fit.coef))


def test_a_cox_formula_has_no_intercept(unfitted):
    data = DATA.assign(status=np.where(DATA.event, "dead", "alive"))
    fit = unfitted("Surv(time, status) ~ a + C(b)", data, "cox", event="dead")
    assert fit.names == ["a", "C(b)[T.1]"]
    assert_allclose(np.column_stack([fit.x, *fit.y]), DATA[["a", "b", "time", "event"]])
    for method, message in (fit.marginal_effects, "baseline hazard"), (fit.means, "Censored"):
        with pytest.raises(js.InputError, match=message):
            method()


def test_a_row_without_an_event_is_unlabeled(unfitted):
    data = DATA.assign(status=(DATA.event + 1).where(DATA.index < 50))
    time, event = unfitted("Surv(time / 7, status == 2) ~ a", data, js.models.cox("breslow")).y
    assert_allclose([time, event], [DATA.time[:50] / 7, DATA.event[:50]])


def test_names_and_penalties(unfitted):
    counts = unfitted("count ~ a", DATA, "negative_binomial", penalty=2)
    assert counts.names == ["Intercept", "a", "log_dispersion"]
    assert (list(counts.penalty["coef"]), counts.penalty["log_dispersion"]) == ([0, 2], 0)
    assert unfitted("separated ~ b", DATA, "logistic", penalty="firth").penalty == "firth"
    upper = unfitted("skewed ~ a", DATA, "quantile", tau=0.9)._family.model
    assert_allclose(upper.log_prob(np.zeros(2), np.ones(2), np.array(1.0)), -0.9)


def test_a_users_equations_joint_loss_and_classes(unfitted):
    equations = js.Equations(lambda t, x, y: x * (y - t @ x), np.zeros(2))
    assert unfitted("skewed ~ a", DATA, equations).names == ["Intercept", "a"]
    joint = js.JointModel(lambda t, x, y, w: w @ (y[0] - x @ t["b"]) ** 2, {"b": np.zeros(2)})
    assert unfitted("Surv(time, event) ~ a", DATA, joint).names == ["b[Intercept]", "b[a]"]
    classes = js.Model(lambda t, x, y: jnp.sin(t @ x * y), np.zeros(2), classes=3)
    fit = unfitted("grade ~ a", DATA, classes)
    assert fit.classes == ("x", "y", "z")
    assert_array_equal(fit.y, DATA.group % 3)
    with pytest.raises(js.InputError, match="has 3 classes, but the outcome has 2"):
        unfitted("grade ~ a", DATA.replace("z", "y"), classes)


@pytest.mark.parametrize(
    ("formula", "model", "message"),
    [
        ("count ~ a:offset(b)", "poisson", "by itself"),
        ("count ~ a - offset(b)", "poisson", "by itself"),
        ("count ~ I(2 * offset(b))", "poisson", "by itself"),
        ("count ~ offset(a, b)", "poisson", "takes one argument"),
        ("count ~ offset(grade)", "poisson", "one number for each row"),
        ("count ~ offset(log(b))", "poisson", r"'offset\(log\(b\)\)' is -inf in row"),
        ("grade ~ offset(a)", "softmax", "takes no offset"),
        ("skewed ~ offset(a)", "quantile", r"I\(y - z\)"),
        ("time ~ a", "cox", "needs a formula such as"),
        ("Surv(time, event) ~ a", "poisson", 'is for `model` "cox"'),
        ("Surv(time) ~ a", "cox", "a time and an event"),
        ("Surv(time, stratum) ~ a", "cox", "must be 1 for an event"),
        ("Surv(time, event) ~ 1", "cox", "at least one term"),
    ],
)
def test_what_has_no_meaning_is_refused(unfitted, formula, model, message):
    with pytest.raises(js.InputError, match=message):
        unfitted(formula, DATA, model)

"""The formula's left side, and the model that it is fitted with."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from frames.reviews import FORMULA, TERMS, arrays, assert_same, changed, clean_fit, reviews
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxstrat as js

GRADES = ["low", "mid", "high"]


def recoded(yes, no, unlabeled=None):
    table = reviews()
    return table.assign(human=[{"yes": yes, "no": no}.get(v, unlabeled) for v in table.human])


def graded():
    table = reviews()
    noisy = table.length / 900 + np.random.default_rng(1).logistic(size=600)
    return table.assign(
        grade=pd.cut(noisy, [-99, -1, 1, 99], labels=GRADES).where(table.human.notna())
    )


@pytest.mark.parametrize(
    ("table", "event", "said"),
    [
        (recoded("Yes", "NO"), None, "The event is human = 'Yes'"),
        (recoded(True, False), None, "The event is human = 'True'"),
        (recoded("no", "yes"), "NO", "The event is human = 'no'"),
        (recoded("ham", "spam"), "ham", "The event is human = 'ham'"),
        (recoded("NA", "None"), "NA", "The event is human = 'NA'"),
        (recoded(2, 1), 2, "The event is human = '2'"),
        (recoded("yes", "no", "N/A"), None, "unlabeled: 400 rows in which 'human' is 'N/A'"),
        (recoded("1", "0", "NA"), None, "unlabeled: 400 rows"),
    ],
)
def test_two_valued_outcomes(table, event, said):
    fit = js.fit_formula(FORMULA, table, strata="judge", event=event)
    assert_same(fit, clean_fit())
    assert said in fit.summary()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (recoded("ham", "spam"), {}, "'ham', 'spam'. Say by `event`"),
        (recoded("ham", "spam"), {"event": "eggs"}, "`event` is 'eggs'"),
        (changed(recoded("ham", "spam"), 7, "human", "spma"), {"event": "ham"}, "row 7 .*'spma'"),
        (changed(reviews(), 7, "human", "maybe"), {}, "row 7 .*'maybe', which is not yes or no"),
        (changed(recoded(1, 0), 7, "human", "?"), {}, r"row 7 .*'\?'"),
        (changed(recoded(1, 0), 7, "human", 2), {}, "outcome 'human' holds 2 in row 7 "),
        (recoded(None, None), {}, "No row is labeled"),
        (reviews(), {"model": "logit"}, "one of logistic, probit"),
        (reviews(), {"model": "mean"}, "takes no terms"),
        (reviews(), {"levels": ["no", "yes"]}, "`levels` is for"),
        (reviews(), {"model": "softmax", "event": "yes"}, "`event` is for"),
        (reviews(), {"model": "ordinal"}, "Give the order"),
        (reviews(), {"model": "ordinal", "levels": ["no", "so-so", "yes"]}, "labeled 'so-so'"),
        (reviews(), {"model": "ordinal", "levels": ["no", "ja"]}, "'yes', which is none of"),
        (recoded("a", "b", "NA"), {"model": "softmax"}, "may be a class or a missing label"),
        (reviews(), {"penalty": -1}, "`penalty`"),
        (reviews(), {"model": js.Model(lambda t, x, y: t @ x, np.zeros(2))}, "4 columns"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(js.InputError, match=message):
        js.fit_formula(FORMULA, table, **options)


def test_the_mean_is_the_stratified_rate():
    table = reviews()
    rates = (table.dropna().human == "yes").groupby(table.judge).mean()
    fit = js.fit_formula("human ~ 1", table, "mean", strata="judge")
    assert fit.coef[0] == pytest.approx(rates @ table.judge.value_counts(normalize=True))


def test_the_penalty_leaves_the_intercept_free():
    table = reviews()
    x, y, labeled = arrays(table)
    fit = js.fit_formula(FORMULA, table, strata="judge", penalty=0.1)
    gradient = fit.weights * (jax.scipy.special.expit(x[labeled] @ fit.coef) - y) @ x[labeled]
    np.testing.assert_allclose(gradient + 0.1 * fit.coef * [0, 1, 1, 1], 0, atol=1e-4)


def test_softmax_names_and_probabilities():
    table = graded()
    fit = js.fit_formula("grade ~ length", table, "softmax")
    rows = table.dropna()
    peer = sm.MNLogit(rows.grade.cat.codes, sm.add_constant(rows.length)).fit(disp=False)
    coef = dict(zip(fit.names, fit.coef, strict=True))
    assert coef["high: Intercept"] == pytest.approx(peer.params.loc["const", 1])
    assert coef["mid: length"] == pytest.approx(peer.params.loc["length", 0])
    predicted = fit.predict(rows, symmetric=True)
    np.testing.assert_allclose(
        predicted.estimate[predicted["class"] == "mid"], peer.predict()[:, 1]
    )


@pytest.mark.long
def test_ordinal_takes_its_order_from_levels_or_from_the_column():
    table = graded()
    rows = table.dropna()
    peer = OrderedModel(rows.grade, rows[["length"]] / 1000, distr="logit")
    peer = peer.fit(method="newton", disp=False)
    text = table.assign(grade=table.grade.astype(object))
    numbered = table.assign(grade=text.grade.map({"low": "9", "mid": "10", "high": "11"}))
    for data, levels in (numbered, None), (table, None), (text, GRADES):
        fit = js.fit_formula("grade ~ length", data, "ordinal", levels=levels)
        np.testing.assert_allclose(fit.coef * [1000, 1, 1], peer.params, rtol=1e-4)
    assert fit.names == ("length", "first_cut", "log_gap[mid]")
    np.testing.assert_allclose(
        fit.predict(rows, symmetric=True).estimate, peer.predict().ravel(), rtol=1e-4
    )


def test_a_users_model_gets_term_names_and_a_label_that_can_index():
    def log_prob(params, x, y):
        return jax.nn.log_softmax(jax.numpy.array([0.0, params["beta"] @ x]))[y]

    model = js.Model(log_prob, init_fn=lambda x, y: {"beta": np.zeros(x.shape[1])})
    fit = js.fit_formula(FORMULA, reviews(), model, strata="judge")
    np.testing.assert_allclose(fit.coef, clean_fit().coef, rtol=1e-7)
    assert list(fit.names) == [f"beta[{term}]" for term in TERMS]

    with pytest.raises(js.InputError, match="say what to predict"):
        fit.predict(reviews())
    predicted = fit.predict(reviews(), lambda params, x: params["beta"] @ x)
    np.testing.assert_allclose(predicted.estimate, arrays(reviews())[0] @ fit.coef)


def test_a_label_that_the_model_refuses_is_named_as_the_outcome():
    data = {"visits": [1.0, -2.0, 3.0, 4.0], "x": [0.0, 1.0, 2.0, 4.0]}
    message = r"^The outcome 'visits' holds -2 in row 1 .*\. Correct it, or choose another `model`"
    with pytest.raises(js.InputError, match=message):
        js.fit_formula("visits ~ x", data, "poisson")

"""Labels with structure, learners that are functions, and learners that read text."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jaxstrat as js
from examples.crf import model as CRF
from experiments.learned import tags

pytestmark = pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")

n, MEAN = 200, js.models.mean()
rng = np.random.default_rng(0)
X = tags.draw_x(rng, 700)
Y = tags.draw_tags(rng, X, tags.EMISSIONS["wavy"])
OWN = jax.tree.map(lambda a: a[:n], (X, Y))


@pytest.mark.parametrize("learner", [None, tags.tagger])
def test_a_wrong_crf_gains_from_its_pool(learner):
    fit = js.fit(CRF, *OWN, js.learned(pool_x=X, learner=learner))
    assert fit.report.removed > 0.25
    assert np.mean(fit.gain) > 1.2


def test_a_tagger_that_is_always_right_gives_the_fit_to_the_whole_pool():
    known = {row.tobytes(): y for row, y in zip(X["features"], Y, strict=True)}

    def oracle(x, y, weights):
        return lambda x: np.array([known[row.tobytes()] for row in x["features"]])

    fit, whole = js.fit(CRF, *OWN, js.learned(pool_x=X, learner=oracle)), js.fit(CRF, X, Y)
    assert_allclose(fit.coef, whole.coef, atol=0.25 * whole.se.min())
    assert_allclose(fit.se, whole.se, rtol=0.15)


def tokens(theta, x, y):
    """Each position has a token and a yes or no, and the model ignores the token."""
    return (y * theta[0] - jax.nn.softplus(theta[0])).sum() + theta[1] * y[0] - theta[1] ** 2 / 2


@pytest.mark.long
def test_tokens_are_learned_as_codes_and_under_jit_too(x64):
    rng = np.random.default_rng(0)
    x = rng.integers(30, size=(1000, 5))
    y = 1 * (rng.random(x.shape) < rng.choice([0.05, 0.95], 30)[x])

    def fit(x, y):
        return js.fit(js.Model(tokens, np.zeros(2)), x[:n], y[:n], js.learned(pool_x=x))

    assert fit(x, y).report.removed > 0.7
    assert_allclose(jax.jit(fit)(x, y).cov, fit(x, y).cov, rtol=1e-6)


def test_a_function_is_cross_fitted_and_is_given_x_with_the_features():
    z, calls = np.random.default_rng(0).normal(size=(600, 2)), []

    def learner(x, y, weights):
        assert len(x[0]) == len(y) == len(weights)
        return lambda rows: calls.append((x[1], rows[1])) or rows[1][:, 0]

    weighting = js.learned(z[:n, 1], pool=z[:, 1], pool_x=z[:, :1], learner=learner)
    assert js.fit(js.models.linear(), z[:n, :1], z[:n].sum(1), weighting).report.explained > 0.4
    assert sum(len(asked) for _, asked in calls) == n + 600
    assert not any(set(seen.ravel()) & set(asked.ravel()) for seen, asked in calls)


@pytest.mark.parametrize("model", [MEAN, js.models.logistic()])
def test_a_function_may_give_the_chances_of_no_and_yes(model):
    z = np.random.default_rng(0).normal(size=(600, 2))
    y, x = z[:n].sum(1) > 0, None if model is MEAN else z[:, :1]

    def fit(column):
        def learner(x, y, weights):
            trained = LogisticRegression().fit(np.hstack(jax.tree.leaves(x)), y)
            return lambda x: trained.predict_proba(np.hstack(jax.tree.leaves(x)))[:, column]

        weighting = js.learned(z[:n], pool=z, pool_x=x, learner=learner)
        return js.fit(model, None if x is None else x[:n], y, weighting)

    assert_allclose(fit(slice(None)).conf_int(), fit(1).conf_int())


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (lambda x, y, w: y.mean(), "must return a function"),
        (lambda x, y, w: lambda x: np.zeros(3), r"shape \(3,\), for labels of shape"),
        (lambda x, y, w: lambda x: x[:, 0] * np.nan, "predicted NaN"),
    ],
)
def test_a_function_that_predicts_nothing_usable_is_refused(learner, message):
    z = np.random.default_rng(0).normal(size=100)
    with pytest.raises(js.InputError, match=message):
        js.fit(MEAN, None, z[:50], js.learned(z[:50], pool=z, learner=learner))


@pytest.fixture(scope="module")
def mail():
    rng = np.random.default_rng(0)
    spam = rng.random(3000) < 0.3
    words = rng.integers(40, size=(3000, 8)) + 25 * spam[:, None]
    text = [" ".join(f"w{k}" for k in row) for row in words]
    return pd.DataFrame({"text": text, "site": rng.choice(["a", "b"], 3000), "spam": 1.0 * spam})


def reader():
    return make_pipeline(TfidfVectorizer(), LogisticRegression(C=30))


def test_a_pipeline_reads_raw_text_and_a_shift_in_it_is_undone(mail):
    fair, aimed = mail[:300], mail[mail.text.str.contains("w5[0-5]") | (mail.index % 3 == 0)][:300]
    assert aimed.spam.mean() > 0.4
    for own in fair, aimed:
        weighting = js.learned(list(own.text), pool=mail.text, learner=reader())
        fit = js.fit(MEAN, None, own.spam, weighting)
        assert fit.report.shifted == (own is aimed)
        assert abs(fit.coef[0] - mail.spam.mean()) < 2.5 * fit.se[0] < 0.04


def by_column():
    parts = (TfidfVectorizer(), "text"), (OneHotEncoder(), ["site"])
    return make_pipeline(make_column_transformer(*parts), LogisticRegression(C=30))


@pytest.mark.parametrize(
    ("learn", "learner"),
    [
        ("text", reader()),
        (["text", "site"], by_column()),
        (["text", "site"], make_pipeline(StandardScaler(), LogisticRegression())),
    ],
)
def test_a_formula_takes_a_learner(mail, learn, learner):
    table = mail.assign(spam=mail.spam.where(mail.index < 300))
    table.loc[5::50, "text"] = None
    fit = js.fit_formula("spam ~ site", table, learn=learn, learner=learner)
    assert fit.gain.min() > 2.5
    assert fit.means(by="site").gain.min() > 2.5

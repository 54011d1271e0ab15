import json

import numpy as np
import pytest
from models.r_cases import R, X, data
from numpy.testing import assert_allclose
from scipy import optimize, special

import jaxstrat as js

LOGISTIC = js.models.logistic()


@pytest.mark.parametrize(
    ("name", "y"), [("firth", data.binary), ("firth_separated", data.separated)]
)
def test_it_equals_brglm2(name, y):
    fit = js.fit(LOGISTIC, X, y, penalty="firth")
    assert_allclose(fit.coef, R[name]["coef"], rtol=1e-7)
    assert_allclose(np.diag(np.linalg.inv(fit.J) / 240) ** 0.5, R[name]["se"], rtol=1e-7)
    # The sandwich of a right model is near that, under separation too.
    assert_allclose(fit.se, R[name]["se"], rtol=0.1)


def test_a_poisson_model_equals_brglm2():
    fit = js.fit(js.models.poisson(), X, data.count, penalty="firth", covariance=None)
    assert_allclose(fit.coef, R["firth_poisson"]["coef"], rtol=1e-7)


def test_the_interval_of_a_separated_level_follows_the_profile():
    fit = js.fit(LOGISTIC, X, data.separated, penalty="firth")

    def loss(others, last):
        z = X @ np.append(others, last)
        J = X.T * special.expit(z) * special.expit(-z) @ X
        return (np.logaddexp(0, z) - data.separated * z).sum() - np.linalg.slogdet(J)[1] / 2

    least, ratio = loss(fit.coef[:2], fit.coef[2]), fit.se[2] / R["firth_separated"]["se"][2]
    for end in fit.conf_int()[2]:
        rise = optimize.minimize(loss, fit.coef[:2], args=(end,)).fun - least
        # Student's quantile and the interpolation widen it by a few percent.
        assert 1.95 < np.sqrt(2 * rise) / ratio < 2.06
    assert_allclose(fit.estimate(lambda theta: -theta[2]).conf_int(), -fit.conf_int()[2, ::-1])
    reopened = js.Fit.from_dict(json.loads(json.dumps(fit.to_dict())))
    assert_allclose(reopened.conf_int(0.9), fit.conf_int(0.9))


def test_labels_that_all_agree_have_an_interval():
    fit = js.fit(LOGISTIC, X, np.zeros(240), penalty="firth")
    low, high = fit.conf_int()[0]
    # No events in 140 rows bound their rate by about 3 / 140.
    assert low < -9 and 1 / 140 < special.expit(high) < 5 / 140


@pytest.mark.parametrize("share", [0.001, 0.5])
@pytest.mark.long
def test_a_level_gets_half_a_label_whatever_its_weight(share):
    level = np.arange(240) < 8
    x, y = 1.0 * np.c_[~level, level], data.binary * ~level
    given = LOGISTIC, x, y, js.post_stratify(1 * level, marginal=[1 - share, share])
    fit = js.fit(*given, penalty="firth")
    assert_allclose(special.expit(fit.coef), (y @ x + 0.5) / (x.sum(0) + 1), rtol=1e-6)
    # Clopper and Pearson's bound for no events in 8 rows is 0.37.
    assert 0.3 < special.expit(fit.conf_int()[1, 1]) < 0.45
    plan = js.planning.plan(*given, target=1, budget=240, floor=1, keep_pilot=True, penalty="firth")
    assert_allclose(plan.se, fit.se[1], rtol=0.05)
    with pytest.raises(js.FitError, match="can't tell"):
        js.fit(LOGISTIC, np.c_[data.a, 3 * data.a], y, given[-1], penalty="firth")


def test_the_separation_error_suggests_it():
    with pytest.raises(js.FitError, match='penalty="firth"'):
        js.fit(LOGISTIC, X, data.separated)
    with pytest.raises(js.FitError, match="can't tell"):
        js.fit(LOGISTIC, X[:, [0, 1, 1]], data.separated, penalty="firth")
    with pytest.raises(js.InputError, match='or "firth"'):
        js.fit(LOGISTIC, X, data.separated, penalty="jeffreys")

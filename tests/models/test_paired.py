import numpy as np
import pytest
import statsmodels.api as sm

import jaxstrat as js

rng = np.random.default_rng(1)
PAIRS = rng.integers(5, size=(300, 2))
Y = np.digitize(0.4 * PAIRS @ [1, -1] + rng.logistic(size=300), [-0.5, 0.5]) / 2


def fit(pairs, y=Y):
    return js.fit(js.models.bradley_terry(5), pairs, y, covariance="plugin")


def test_it_is_logistic_regression_on_differences_of_indicators():
    design = (np.eye(5)[PAIRS[:, 0]] - np.eye(5)[PAIRS[:, 1]])[:, 1:]
    oracle = sm.GLM(Y, design, sm.families.Binomial()).fit(cov_type="HC0", tol=1e-12)
    np.testing.assert_allclose(fit(PAIRS).coef, oracle.params, atol=1e-8)
    np.testing.assert_allclose(fit(PAIRS).se, oracle.bse, rtol=1e-6)


def test_neither_the_order_in_a_pair_nor_its_type_matters():
    np.testing.assert_allclose(fit(PAIRS[:, ::-1].astype(float), 1 - Y).coef, fit(PAIRS).coef)


@pytest.mark.parametrize(
    ("pairs", "y", "message"),
    [
        (PAIRS + 1, Y, "`x` holds 5 in row .*players numbered from 0 to 4"),
        (PAIRS - 1, Y, "`x` holds -1 in row"),
        (PAIRS + 0.5, Y, r"`x` holds \d\.5 in row 0"),
        (PAIRS[:, 0], Y, r"shape \(rows, 2\).*has shape \(300,\)"),
        (None, Y, r"shape \(rows, 2\)"),
        (PAIRS, 2 * Y, "`y` holds 2 in row"),
    ],
)
def test_bad_comparisons_are_refused(pairs, y, message):
    with pytest.raises(js.InputError, match=message):
        fit(pairs, y)


def test_a_player_who_never_loses_or_never_plays_is_named():
    unbeaten = np.where(PAIRS[:, 0] == 4, 1.0, np.where(PAIRS[:, 1] == 4, 0.0, Y))
    with pytest.raises(js.FitError, match=r"Separation.*theta\[3\]"):
        fit(PAIRS, unbeaten)
    with pytest.raises(js.FitError, match=r"doesn't depend on theta\[3\]"):
        fit(PAIRS % 4)

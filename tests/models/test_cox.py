"""Cox's risk sets: strata, far-out rows and times that are tied but for rounding."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

import jaxstrat as js

N = 240
rng = np.random.default_rng(0)
X, SITE = rng.normal(size=(N, 2)), rng.integers(3, size=N)
TIME = rng.exponential(np.exp(X @ [-0.7, 0.3])) * np.array([8, 1, 0.15])[SITE]
EVENT = 1 * (rng.random(N) < 0.7)
TABLE = pd.DataFrame(
    {"a": X[:, 0], "b": X[:, 1], "site": np.array(list("pqr"))[SITE], "t": TIME, "e": EVENT}
)
STRATIFIED = "Surv(t, e) ~ a + b + strata(site)"


def efron(time=TIME, x=X, event=EVENT, **options):
    return PHReg(time, x, event, ties="efron", **options).fit()


def fit(formula, table=TABLE, **options):
    return js.fit_formula(formula, table, "cox", covariance="plugin", **options)


def test_a_stratified_fit_has_lin_and_weis_standard_errors():
    theirs, ours = efron(strata=SITE), fit(STRATIFIED)
    at_risk = (TIME[:, None] <= TIME) & (SITE[:, None] == SITE)
    share = at_risk * np.exp(X @ theirs.params)
    share /= share.sum(1, keepdims=True)
    apart = X - (share @ X)[:, None]  # of row j from the mean of row i's risk set
    residuals = np.einsum("i,ij,ijk->jk", EVENT, np.eye(N) - share, apart)
    se = np.linalg.norm(residuals @ theirs.cov_params(), axis=0)
    assert_allclose([ours.coef, ours.se], [theirs.params, se], rtol=1e-6)
    assert ours.names == ("a", "b")
    ours = pickle.loads(pickle.dumps(ours))
    assert_allclose(ours.predict(TABLE).estimate, np.exp(X @ theirs.params), rtol=1e-6)


def test_ties_are_within_each_combination_of_the_strata():
    time, late = np.ceil(TIME).clip(max=2), X[:, 0] > 0
    ours = fit("Surv(t, e) ~ a + b + strata(site, a > 0)", TABLE.assign(t=time))
    codes = 2 * SITE + late
    assert_allclose(ours.coef, efron(time, strata=codes).params, rtol=1e-6)
    on_arrays = js.fit(js.models.cox(baselines=True), np.c_[X, codes], (time, EVENT))
    assert_allclose(on_arrays.coef, ours.coef)
    named = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "stratum": codes})
    assert js.fit(js.models.cox(baselines=True), named, (time, EVENT)).names == ("a", "b")


@pytest.mark.long
def test_strata_go_with_an_offset_and_breslows_ties():
    time = np.ceil(TIME)
    theirs = PHReg(time, X[:, :1], EVENT, strata=SITE, offset=X[:, 1]).fit()
    formula, model = "Surv(t, e) ~ a + offset(b) + strata(site)", js.models.cox("breslow")
    ours = js.fit_formula(formula, TABLE.assign(t=time), model)
    assert_allclose(ours.coef, theirs.params, rtol=1e-6)
    assert_allclose(ours.predict(TABLE).estimate, np.exp(X @ [*theirs.params, 1]), rtol=1e-6)


@pytest.mark.long
def test_strata_go_with_a_learner():
    table = TABLE.assign(e=TABLE.e.where(TABLE.index < 160), hint=np.log(TIME), seen=EVENT)
    learned = js.fit_formula(STRATIFIED, table, "cox", learn=["hint", "seen"])
    assert (abs(learned.coef - efron(strata=SITE).params) < 2 * learned.se).all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(t, e) ~ a", {"strata": "site"}, r"add the term strata\(site\)"),
        ("Surv(t, e) ~ a * strata(site)", {}, "by itself"),
        ("Surv(t, e) ~ a + strata()", {}, "one or more columns"),
        ("Surv(t, e) ~ a + I(0.1 + 1.3 * (site == 'q')) + strata(site)", {}, "share a baseline"),
    ],
)
def test_strata_that_cant_be_meant_are_refused(formula, options, message):
    with pytest.raises(js.InputError, match=message):
        fit(formula, **options)


def test_only_a_cox_model_has_baselines():
    with pytest.raises(js.InputError, match="baseline hazard"):
        js.fit_formula("e ~ a + strata(site)", TABLE)


@pytest.mark.long
def test_the_option_strata_says_that_it_is_not_the_term():
    half = TABLE.assign(e=TABLE.e.where(TABLE.index % 2 == 0))
    assert any("strata(site)" in n for n in fit("Surv(t, e) ~ a + b", half, strata="site").notes())


@pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
@pytest.mark.parametrize(
    ("place", "event", "value"), [(0, 0, 999), (0, 0, -1e12), (0, 1, 1e4), (-1, 0, -1e9)]
)
def test_a_far_out_row_that_tells_nothing_changes_nothing(place, event, value):
    """It is in no risk set, or is sure to be the first event, or is at no risk."""
    row = TIME.argsort()[place]
    x, happened, rest = X.copy(), EVENT.copy(), np.arange(N) != row
    x[row, 0], happened[row] = value, event
    happened[TIME.argsort()[-2]] = 0  # or it would be alone with that row
    theirs = efron(TIME[rest], X[rest], happened[rest])
    assert_allclose(js.fit(js.models.cox(), x, (TIME, happened)).coef, theirs.params, rtol=1e-6)


def test_times_are_tied_by_rounding_and_not_by_a_distant_origin():
    years, entry = np.ceil(TIME).clip(max=3), np.linspace(61, 65, N).round(1)
    rounded = (entry + years).round(1) - entry
    assert len(set(rounded)) > 3
    for time in rounded, 1e10 + years:
        ours = js.fit(js.models.cox(), X, (time, EVENT))
        assert_allclose(ours.coef, efron(years).params, rtol=1e-6)


def test_matched_pairs_must_be_groups():
    rng, pair = np.random.default_rng(0), np.arange(200) // 2
    x, y = np.column_stack([rng.normal(size=200), pair]), (rng.exponential(size=200), np.ones(200))
    with pytest.raises(js.InputError, match="as `groups` too"):
        js.fit(js.models.cox(baselines=True), x, y)

"""Where the input shows a problem, the fit reads it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js

MEAN, LINEAR, n = js.models.mean(), js.models.linear(), 200
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=2000), "w": RNG.uniform(1, 2, 2000)})
ROWS = ROWS.assign(y=1.0 * (ROWS.x + RNG.normal(size=2000) > 0), g=np.arange(2000) % 40)
OWN, OTHER = ROWS[:n], ROWS[:n].sort_values("x")


@pytest.mark.parametrize(
    "call",
    [
        lambda: js.fit(LINEAR, OTHER[["x"]], OWN.y),
        lambda: js.fit(js.models.cox(), OWN[["x"]], (OWN.w, OTHER.y)),
        lambda: js.fit(MEAN, None, OWN.y, groups=OTHER.g),
        lambda: js.fit(MEAN, None, OWN.y, js.importance_weights(OTHER.w)),
        lambda: js.fit(MEAN, None, OWN.y, js.post_stratify(OTHER.x > 0, pool=ROWS.x > 0)),
        lambda: js.fit(MEAN, None, OWN.y, js.learned(features=OTHER.x, pool=ROWS.x)),
        lambda: js.calibrate(OWN.x, pool=ROWS.x, pool_weights=ROWS.w[::-1]),
        lambda: js.prediction_powered(OWN.x, pool_x=ROWS[["x"]], pool_y_pred=ROWS.x[::-1]),
    ],
)
def test_an_index_in_another_order_is_refused(call):
    with pytest.raises(js.InputError, match="same pandas index in different orders"):
        call()


def test_other_indexes_go_by_position():
    weighting = js.post_stratify(OWN.x > 0, pool=OTHER.x > 0)
    fit = js.fit(MEAN, None, OWN.y.set_axis(OWN.index + 1), weighting)
    assert_allclose(fit.coef, OWN.y.mean())


def test_aimed_labels_are_found_without_a_weighting():
    chance = np.where(ROWS.x > 0, 0.3, 0.05)
    table = ROWS.assign(y=ROWS.y.where(np.random.default_rng(1).random(2000) < chance))
    with pytest.warns(js.JaxstratWarning, match="no fair sample.* in x"):
        js.fit_formula("y ~ x", table)
    assert not js.fit_formula("y ~ x", table.assign(p=chance), chances="p").flags
    # A survey's weights make its rows unlike the table, whoever answered.
    survey = ROWS.assign(y=ROWS.y[:900], w=1 / chance)
    assert not js.fit_formula("y ~ x", survey, base_weights="w").flags


# It says yes too often, and then was corrected in the labeled rows.
JUDGE = np.where(np.arange(2000) < n, ROWS.y, np.maximum(ROWS.y, ROWS.g < 5))
TABLE = {"y": ROWS.y.where(ROWS.index < n), "judge": np.where(JUDGE, "good", "bad")}


@pytest.mark.parametrize(
    "call",
    [
        lambda: js.fit(MEAN, None, OWN.y, js.post_stratify(JUDGE[:n], pool=JUDGE)),
        lambda: js.fit(MEAN, None, OWN.y, js.calibrate(JUDGE[:n], means=JUDGE.mean())),
        lambda: js.fit(MEAN, None, OWN.y, js.learned(JUDGE[:n], pool=JUDGE)),
        lambda: js.fit(
            MEAN, None, OWN.y, js.prediction_powered(JUDGE[:n], pool_x=None, pool_y_pred=JUDGE)
        ),
        lambda: js.fit_formula("y ~ 1", TABLE, "mean", strata="judge").fit,
    ],
)
def test_a_guess_that_repeats_the_label_gains_nothing(call):
    with pytest.warns(js.JaxstratWarning, match="equals the label in every labeled row"):
        fit = call()
    low, high = fit.conf_int()[0]
    assert low < ROWS.y.mean() < high
    assert fit.se > OWN.y.std(ddof=0) / np.sqrt(n)
    assert js.Fit.from_dict(fit.to_dict()).notes() == fit.notes()


def test_a_few_labels_may_all_agree_with_an_honest_judge():
    assert not js.fit(MEAN, None, ROWS.y[:30], js.post_stratify(ROWS.y[:30], pool=ROWS.y)).flags


def test_a_feature_that_varies_only_in_the_pool_is_flagged():
    features = np.column_stack([ROWS.x, ROWS.index >= 1985, np.ones(2000)])
    with pytest.warns(js.JaxstratWarning, match="the labels can't tell"):
        js.fit(MEAN, None, OWN.w, js.learned(features[:n], pool=features))
    assert not js.fit(MEAN, None, OWN.w, js.learned(features[:n], pool=features[:1986])).flags
    # So few rows can move a rate by less than its interval allows for.
    assert not js.fit(MEAN, None, OWN.y, js.learned(features[:n], pool=features)).flags


def test_strata_that_recode_the_outcome_are_a_case_control_study():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": np.arange(400) % 2, "x": rng.normal(size=400)})
    table["arm"] = np.where(table.y, "case", "control")
    fit = js.fit_formula("y ~ x", table, strata="arm", marginal={"case": 0.03, "control": 0.97})
    assert not fit.flags
    assert fit.se[0] < 0.05

"""The test of whether the labeled rows are a fair sample of the pool."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxstrat as js
from jaxstrat.weighting._balance import Covariates, Side, check_balance

N, MEAN = 2000, js.models.mean()
RNG = np.random.default_rng(0)
SCORE, LENGTH = expit(2 * RNG.normal(size=N)), RNG.normal(size=N)
Y, LUCK = 1.0 * (RNG.random(N) < SCORE**2), RNG.random(N)
CHANCES = {"high": 0.03 + 0.3 * SCORE, "uncertain": 0.02 + 4 * (SCORE * (1 - SCORE)) ** 2}


def fit(rows, base=None, shift=None, **options):
    weighting = js.prediction_powered(
        SCORE[rows], pool_x=None, pool_y_pred=SCORE, base_weights=base, shift=shift
    )
    return js.fit(MEAN, None, Y[rows], weighting, **options)


@pytest.mark.parametrize(("aim", "named"), [("high", "in y_pred"), ("uncertain", "in the spread")])
def test_aimed_labels_are_flagged_unless_their_chances_are_given(aim, named):
    rows = CHANCES[aim] > LUCK
    with pytest.warns(js.JaxstratWarning, match=f"no fair sample.*{named}.*`base_weights`"):
        flagged = fit(rows, shift=False)
    assert flagged.flags & js.Flag.UNBALANCED
    assert js.Fit.from_dict(json.loads(json.dumps(flagged.to_dict()))).notes() == flagged.notes()
    assert not fit(rows, 1 / CHANCES[aim][rows], shift=False).flags
    assert not fit(rows).flags & js.Flag.UNBALANCED


def test_the_statistic_is_that_of_two_samples():
    rows = LUCK < 0.1
    difference = (SCORE[rows].mean() - SCORE.mean()) / SCORE.std()
    spread = max(np.mean((SCORE[rows] - SCORE.mean()) ** 2) / SCORE.var(), 1)
    balance = fit(rows).balance
    assert balance.names == ("y_pred", "the spread of y_pred")
    assert_allclose(balance.difference[0], difference, rtol=1e-8)
    assert_allclose(balance.z[0], difference / np.sqrt(spread / rows.sum() + 1 / N), rtol=1e-8)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
def test_a_traced_fit_has_the_same_balance(x64):
    rows, group = np.flatnonzero(CHANCES["high"] > LUCK), np.arange(N) // 4

    def of(y, group):
        weighting = js.calibrate(LENGTH[rows], pool=LENGTH)
        return js.fit(MEAN, None, y, weighting, groups=group[rows], pool_groups=group)

    assert_allclose(jax.jit(of)(Y[rows], group).balance.z, of(Y[rows], group).balance.z, atol=1e-8)


@pytest.mark.parametrize("size", [1, 10])
def test_at_most_one_fair_sample_in_a_hundred_is_flagged(size):
    """Of heavy-tailed and rare columns, under uneven known chances, by rows and by groups."""
    rng, group, alarms = np.random.default_rng(1), np.arange(N) // size, 0
    columns = np.stack([rng.lognormal(0, 2, N), rng.random(N) < 0.02, rng.normal(size=N)])[:, group]
    chance, ones = np.where(columns[2] > 0.5, 0.4, 0.05), np.ones(N)
    for _ in range(1000):
        rows = rng.random(N)[group] < chance
        weights = 1 / chance[rows] / (1 / chance[rows]).sum()
        sides = Side(weights, ones[rows], group[rows]), Side(ones / N, ones, group)
        balance = check_balance(Covariates(tuple("abc"), columns[:, rows], columns), *sides, N)
        alarms += (abs(balance.z) > balance.limit).any()
    assert alarms <= 10


def test_strata_undo_what_they_hold_and_no_more():
    band = np.where(SCORE > 0.5, "high", "low")
    table = pd.DataFrame({"y": Y, "length": LENGTH, "band": band})

    def labeled_with(chance):
        return js.fit_formula(
            "y ~ length", table.assign(y=table.y.where(chance > LUCK)), strata="band"
        )

    assert not labeled_with(np.where(SCORE > 0.5, 0.3, 0.05)).flags
    with pytest.warns(js.JaxstratWarning, match="no fair sample.* in length"):
        found = labeled_with(np.where(LENGTH > 0, 0.3, 0.05))
    ax = js.plot.balance(found)
    assert ax.get_yticklabels()[0].get_text().startswith("length  (+0.")
    with pytest.raises(js.InputError, match="no balance to draw"):
        js.plot.balance(js.fit(MEAN, None, Y[:300]))

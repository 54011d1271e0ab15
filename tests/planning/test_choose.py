"""Choosing rows: the chances, the draw, and the fit that reads them back."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import jaxstrat as js
from jaxstrat.planning._chances import Units, aim
from jaxstrat.planning._spread import levers, surprise

N, n = 2000, 200
rng = np.random.default_rng(0)
TOPIC, X = rng.integers(6, size=N), rng.normal(size=N)
Y = 1.0 * (rng.logistic(size=N) < X)
JUDGE = abs(Y - (rng.random(N) < np.where(TOPIC == 0, 0.4, 0.01)))
PILOT = pd.DataFrame({"topic": pd.Categorical(TOPIC), "x": X, "judge": JUDGE, "y": Y})
PILOT.loc[n:, "y"] = np.nan
RATE = {"model": "mean", "predictions": "judge"}


def choose(table=PILOT, **options):
    return js.planning.choose("y ~ 1", table, **RATE | {"features": "topic"} | options)


def labeled(choice):
    return choice.table.assign(y=np.where(choice.table.label_round.notna(), Y, np.nan))


@pytest.fixture(scope="module")
def choice():
    return choose(budget=290)


def test_the_budget_is_met_among_unlabeled_rows_and_the_input_is_untouched(choice):
    assert choice.rows.sum() == 290 and not choice.rows[:n].any() and choice.round == 2
    assert list(PILOT) == ["topic", "x", "judge", "y"]
    pd.testing.assert_frame_equal(choice.table[list(PILOT)], PILOT)
    assert (choice.table.label_round[:n] == 1).all()
    assert ((choice.table.label_round == 2) == choice.rows).all()
    assert (choice.table.label_chance_before == n / N).all()


def test_clustered_errors_get_a_quarter_less_variance_and_the_forecast_is_near(choice):
    chance, e = choice.table.label_chance, Y - np.polyval(np.polyfit(JUDGE, Y, 1), JUDGE)
    assert e**2 @ (1 / chance - 1) < 0.75 * (e @ e) * (N / 490 - 1)
    fit = js.fit_formula("y ~ 1", labeled(choice), **RATE)
    assert np.diff(fit.conf_int()[0])[0] == pytest.approx(choice.widths.planned[0], rel=0.15)


def test_the_next_fit_weights_by_the_chances(choice):
    table = labeled(choice)
    known = table.dropna()
    fit = js.fit_formula("y ~ 1", table, "mean")
    assert fit.coef[0] == pytest.approx(np.average(known.y, weights=1 / known.label_chance))
    assert js.fit_formula("y ~ . - topic - judge", table).names == ("Intercept", "x")


def test_a_draw_keeps_each_units_chance_over_two_rounds():
    rng, score, before = np.random.default_rng(1), np.linspace(0.1, 3, 40), np.full(40, 0.2)
    totals = []
    for _ in range(3000):
        units = Units(before, rng.permutation(40) < 8, np.ones(40))
        chance = units.for_budget(score, 12)
        picked = units.draw(chance, rng)
        assert picked.sum() == 12 and not (picked & units.labeled).any()
        totals.append((picked | units.labeled) / chance)
    assert (abs(np.mean(totals, 0) - 1) < 4 * np.std(totals, 0) / 3000**0.5 + 0.01).all()


def test_the_chances_are_those_of_least_variance():
    rng = np.random.default_rng(2)
    spread, size = rng.lognormal(size=12), rng.integers(1, 4, 12)
    units = Units(np.full(12, 0.15), np.zeros(12, bool), size)
    given = units, spread[:, None] ** 2, np.ones(12), np.ones(1), 1e-12
    found = aim(*given, lambda score: units.for_budget(score, 10))
    budget = {"type": "eq", "fun": lambda p: (p - 0.15) / 0.85 @ size - 10}
    best = minimize(
        lambda p: spread**2 @ (1 / p), [0.5] * 12, bounds=[(0.15, 1)] * 12, constraints=budget
    )
    np.testing.assert_allclose(found, best.x, atol=2e-3)


def test_a_lever_is_the_closed_form_of_a_linear_model():
    x, y, rows = np.c_[np.ones(50), X[:50]], Y[:n], np.array([[0.5, 2.0]])
    found = levers(js.models.linear(), np.zeros(2), x, y, rows)
    np.testing.assert_allclose(found, (x @ rows.T) ** 2 * y.var())


def test_no_rows_own_label_raises_its_chance():
    features, own = np.c_[X, TOPIC], np.arange(N) < n
    squares = np.random.default_rng(3).chisquare(1, n)
    squares[7] = 400
    found = surprise(features, own, squares)
    nearest = abs(X - X[7])[n:][TOPIC[n:] == TOPIC[7]].argsort()[:5]
    assert found[7] < found[n:][TOPIC[n:] == TOPIC[7]][nearest].mean()


def test_a_width_is_reached_or_refused():
    found = choose(width={"mean": 0.06})
    assert 0.0595 < found.widths.planned[0] <= 0.06 < found.widths.at_random[0]
    assert not choose(width=0.5).rows.any()
    with pytest.raises(js.InputError, match=r"0\.01 is out of reach"):
        choose(width=0.01)


def test_with_no_labels_the_draw_is_a_random_pilot():
    first = choose(PILOT.assign(y=None), budget=n)
    assert first.pilot is None and first.round == 1 and first.rows.sum() == n
    assert (first.table.label_chance == n / N).all()
    assert (first.rows != choose(PILOT.assign(y=None), budget=n, seed=1).rows).any()


@pytest.mark.long
def test_a_pilot_of_whole_groups_gets_whole_groups():
    found = choose(PILOT.assign(g=np.arange(N) // 4), budget=200, groups="g")
    assert found.rows.sum() == 200 and not np.ptp(1 * found.rows.reshape(-1, 4), axis=1).any()


def test_groups_that_were_drawn_within_strata_keep_their_rates():
    group = np.arange(N) // 4
    rows = (group < 40) | (group >= 490)
    table = PILOT.assign(g=group, s=group < 100, y=np.where(rows, Y, np.nan))
    found = choose(table, budget=200, groups="g", strata="s", predictions=None).table
    np.testing.assert_allclose(found.label_chance_before, np.where(table.s, 0.4, 0.025))


def test_the_chances_of_a_plan_are_not_replaced_and_leave_a_full_column_alone(choice):
    with pytest.raises(js.InputError, match="drop `chances`"):
        choose(labeled(choice).assign(p=0.1), budget=5, chances="p")
    assert js.fit_formula("x ~ 1", choice.table, "mean").coef[0] == pytest.approx(X.mean())


def test_a_pilot_within_strata_keeps_its_rates():
    rows = np.random.default_rng(4).random(N) < np.where(JUDGE, 0.2, 0.05)
    table = PILOT.assign(y=np.where(rows, Y, np.nan))
    found = choose(table, budget=100, predictions=None, strata="judge").table
    rates = pd.Series(rows).groupby(JUDGE).transform("mean")
    np.testing.assert_allclose(found.label_chance_before, rates)
    with pytest.warns(js.JaxstratWarning, match="no fair sample of the table"):
        choose(table, budget=100, predictions=None, features="judge")


def test_a_round_that_is_half_done_has_half_its_chances(choice):
    table = labeled(choice)
    table.loc[np.flatnonzero(choice.rows)[::2], "y"] = np.nan
    chance, known = (table.label_chance + n / N) / 2, table.y.notna()
    with pytest.warns(js.JaxstratWarning, match="Round 2 has 145 rows still to label"):
        fit, again = js.fit_formula("y ~ 1", table, "mean"), choose(table, budget=50)
    assert fit.coef[0] == pytest.approx(np.average(Y[known], weights=1 / chance[known]))
    np.testing.assert_allclose(again.table.label_chance_before, chance)
    assert again.round == 3 and again.table.label_round.notna().sum() == n + 145 + 50


def test_a_round_that_is_not_begun_leaves_the_fit_as_it_was(choice):
    assert js.fit_formula("y ~ 1", choice.table, **RATE).se == pytest.approx(choice.pilot.se)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.assign(y=t.y.fillna(1, limit=1)), {}, "labeled but not picked"),
        (lambda t: t.assign(y=t.y.mask(t.index == 3)), {}, "Row 3 .* picked by a plan but not"),
        (lambda t: pd.concat([t, PILOT[n:]], ignore_index=True), {}, "added after the last plan"),
        (lambda t: t.dropna(), {}, "lost its unlabeled rows"),
        (lambda t: t.assign(p=0.5), {"chances": "p"}, "drawn by a plan"),
    ],
)
def test_a_table_that_no_longer_fits_its_plan_is_pointed_out(choice, change, options, message):
    with pytest.warns(js.JaxstratWarning, match=message):
        js.fit_formula("y ~ 1", change(labeled(choice)), "mean", **options)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (PILOT, {}, "budget.*width"),
        (PILOT, {"budget": 0}, "`budget` must be a whole number"),
        (PILOT, {"width": -1}, "`width` must be a positive"),
        (PILOT, {"budget": 5, "floor": 0}, "`floor` must be above 0"),
        (PILOT, {"budget": 5, "terms": "slope"}, "no term 'slope'"),
        (PILOT, {"budget": 5, "features": "y"}, "known without a label"),
        (PILOT, {"budget": 5, "group": "x"}, "`group` is no option"),
        (PILOT, {"budget": 5, "base_weights": "x"}, "as `chances`"),
        (PILOT.assign(note=PILOT.y), {"budget": 5, "features": "note"}, "empty in 0%"),
        (PILOT.assign(p=PILOT.y / 10 + 0.1), {"budget": 5, "chances": "p"}, "labeled or not"),
        (PILOT.assign(y=None), {"width": 0.1}, "Give a `budget`"),
        (PILOT.assign(y=None, label_round=1), {"budget": 5}, "rename yours"),
        (PILOT[:n], {"budget": 5}, "no row left to label"),
    ],
)
@pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
def test_refusals(table, options, message):
    with pytest.raises(js.InputError, match=message):
        choose(table, **options)

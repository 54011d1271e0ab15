"""With a dear predictor, intervals allow for a wrong guess that the labels didn't show."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js

POOL, LABELS = 20_000, 200
GUESSED = {"predictions": {"z": "guess"}}


@pytest.fixture
def table():
    """1.2% of the guesses are wrong, and by the luck of one sample in 11, none of the labeled."""
    rng, rows = np.random.default_rng(0), np.arange(POOL)
    x, z = rng.normal(size=POOL), 1.0 * (rng.random(POOL) < 0.4)
    wrong = (rng.random(POOL) < 0.012) & (rows >= LABELS)
    y = x + 4 * z + rng.normal(size=POOL)
    known = np.where(rows < LABELS, z, np.nan)
    return pd.DataFrame({"y": y, "x": x, "truth": z, "guess": abs(z - wrong), "z": known})


def on_arrays(table, model, order=slice(None), **options):
    x, guessed = (np.column_stack([np.ones(POOL), table.x, table[c]]) for c in ("z", "guess"))
    y = table.y.to_numpy()
    x, x_pred, labels = (a[:LABELS][order] for a in (x, guessed, y))
    weighting = js.prediction_powered(labels, x_pred=x_pred, pool_x=guessed, pool_y_pred=y)
    return js.fit(model, x, labels, weighting, **options)


@pytest.mark.long
def test_a_continuous_outcome_is_covered_though_no_label_shows_a_wrong_guess(table):
    truth = np.linalg.lstsq(np.c_[np.ones(POOL), table.x, table.truth], table.y)[0][2]
    fit = js.fit_formula("y ~ x + z", table, "linear", **GUESSED)
    for one in fit, on_arrays(table, js.models.linear()):
        assert one.conf_int(symmetric=True)[2, 1] < truth < one.conf_int()[2, 1]
    means, true_means = fit.means("z"), table.groupby("truth").y.mean().to_numpy()
    assert means.estimate[1] + 2 * means.std_error[1] < true_means[1]
    assert ((means.lower < true_means) & (true_means < means.upper)).all()


def test_the_effect_of_a_wrong_guess_is_that_of_least_squares(table):
    """The interaction changes with the dear column, which here is text."""
    words = {0: "no", 1: "some"}
    as_text = table.assign(z=table.z.map(words), guess=table.guess.map(words))
    fit = js.fit_formula("y ~ x * z", as_text, "linear", **GUESSED).fit
    x, y, z = table[["x", "y", "z"]][:LABELS].to_numpy().T
    own, other = (np.c_[np.ones(LABELS), x, a, x * a] for a in (z, 1 - z))
    change = own.T * (y - own @ fit.coef) - other.T * (y - other @ fit.coef)
    moves = np.linalg.solve(own.T * fit.weights @ own, change) / LABELS
    u = np.maximum([-moves, moves], 0)
    assert_allclose(fit._guard.reach, ((u**3).sum(-1) / (u**2).sum(-1)).T, rtol=1e-3)


@pytest.mark.long
def test_another_outcome_is_allowed_for_only_if_the_outcome_is_dear(table):
    table = table.assign(y=1.0 * (table.x + table.truth / 2 > table.y - table.x - 4 * table.truth))
    table = table.assign(judge=table.y, dear_y=table.y.where(table.z.notna()))

    def widening(formula, **guesses):
        fit = js.fit_formula(formula, table, predictions=guesses)
        return np.ptp(fit.conf_int()[1]) / np.ptp(fit.conf_int(symmetric=True)[1])

    assert widening("y ~ x + z", z="guess") < 1.1
    assert widening("dear_y ~ x + z", z="guess", dear_y="judge") > 2


@pytest.mark.long
def test_equations_in_another_order_of_rows_get_the_same_allowance(table):
    mixture = np.array([[1.0, 2, 0], [0, 3, 1], [-1, 0, 5]])
    equations = js.Equations(lambda b, x, y: mixture @ x * (y - x @ b), np.zeros(3))
    order = np.random.default_rng(1).permutation(LABELS)
    expected = on_arrays(table, js.models.linear()).conf_int()
    assert_allclose(on_arrays(table, equations, order).conf_int(), expected, rtol=1e-4)


@pytest.mark.long
def test_a_value_that_the_formula_cannot_take_in_every_row_leaves_the_cautious_allowance(table):
    table = table.assign(floor=table.truth - 1, guess=table.truth)
    fit = js.fit_formula("y ~ x + z + I(x / (z - floor) ** 2 * x)", table, "linear", **GUESSED)
    assert np.ptp(fit.conf_int()[2]) > 2 * np.ptp(fit.conf_int(symmetric=True)[2])

"""Inference that rests on a few rows or groups is right, or is flagged.

With 1,000 draws, a share of 5% has a standard error of 0.7 points.
"""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import t as student

import jaxstrat as js
from experiments.hard_problems import unflagged_errors
from experiments.hard_problems._problems import PROBLEMS

pytestmark = pytest.mark.long

LINEAR = js.models.linear()
CELLS = {name: problem for kind in PROBLEMS.values() for name, problem in kind.items()}


def judged(name, draws=1000):
    fits, truth, rows = unflagged_errors.simulate(CELLS[name], draws, seed=1)
    return fits, js.replicate(unflagged_errors.judge, fits, truth, rows)


@pytest.mark.parametrize(
    "name",
    [
        "a lognormal mean",
        "a Pareto mean",
        "a level of 2–11 rows",
        "a lognormal feature",
        "logistic, 1.5–6%",
        "1–5 treated groups",
    ],
)
def test_few_hard_problems_go_wrong_with_no_flag(name):
    fits, found = judged(name)
    silent = fits.ok & (fits.flags == 0)
    assert found["textbook"].mean(0).max() > 0.06
    assert silent.mean() > 0.25
    for kind in "coefficient", "prediction", "test":
        assert (found[kind].T & silent).mean(-1).max() <= 0.08, kind


@pytest.mark.parametrize("name", ["linear", "logistic", "30 to 60 groups", "an exponential mean"])
def test_ordinary_problems_are_neither_flagged_nor_widened(name):
    fits, found = judged(name)
    assert (fits.flags != 0).mean() < 0.05
    assert np.median(found["width"], axis=0).max() < 1.1
    assert 0.02 <= found["test"].mean() <= 0.07


def normal_equations_reversed(theta, x, y):
    return x[::-1] * (y - x @ theta)


@pytest.mark.parametrize("model", [LINEAR, js.Equations(normal_equations_reversed, np.zeros(30))])
def test_many_restrictions_under_errors_with_short_tails(model):
    """The hardest case for a test with the sandwich: χ² rejects nearly half the time."""

    def one(x, y):
        fit = js.fit(model, x, y)
        return fit.wald_test(lambda t: t[1:]), fit.wald_test(lambda t: t[1:] - 0.12).p_value

    rng = np.random.default_rng(0)
    x = np.insert(rng.normal(size=(500, 150, 29)), 0, 1, axis=2)
    true, false = js.replicate(one, x, rng.choice([-1.0, 1.0], (500, 150)))
    assert (true.statistic > 42.6).mean() > 0.3
    assert (true.p_value < 0.05).mean() <= 0.08
    assert (false < 0.05).mean() > 0.8


@pytest.mark.parametrize("size", [1, 10])
def test_a_small_level_gets_welchs_interval(size):
    """Four units whose residuals have no skewness, beside many others that are fitted exactly."""
    unit = np.arange(300 * size) // size
    level, y = unit < 4, np.append([-2.0, -1, 1, 2], 1e-3 * (-1) ** np.arange(296))[unit]
    fit = js.fit(LINEAR, np.column_stack([level, ~level]), y, groups=unit if size > 1 else None)
    expected = student.isf(0.025, 3) * np.std([-2, -1, 1, 2], ddof=1) / 2
    assert_allclose(fit.conf_int()[0], [-expected, expected], rtol=0.02)


def test_one_treated_group_is_named(survey):
    x = np.column_stack([survey.x[:, :2], survey.group == 0])
    with pytest.warns(js.JaxstratWarning, match="Three groups or fewer decide treated"):
        fit = js.fit(LINEAR, x, survey.real, groups=survey.group, names=["one", "x", "treated"])
    assert fit.flags == js.Flag.THIN_DESIGN


def test_a_long_tail_is_named_and_widens_its_own_side():
    y = np.exp(2 * np.random.default_rng(0).normal(size=300))
    with pytest.warns(js.JaxstratWarning, match="few extreme rows dominate"):
        fit = js.fit(js.models.mean(), None, y)
    symmetric, default = fit.conf_int(symmetric=True)[0], fit.conf_int()[0]
    assert_allclose(default[0], symmetric[0], rtol=0.01)
    assert default[1] > symmetric[1] + fit.se[0]


@pytest.mark.parametrize("kind", ["importance", "strata"])
def test_rows_of_weight_zero_are_left_out(survey, kind):
    weights = np.where(np.arange(300) % 3, 0.0, np.linspace(1, 2, 300))
    y, kept = np.where(weights > 0, survey.real, 1e6), weights > 0

    def fit(rows):
        weighting = js.importance_weights(weights[rows])
        if kind == "strata":
            weighting = js.post_stratify(
                survey.x1[rows] > 0, marginal=[1, 2], base_weights=weights[rows]
            )
        return js.fit(LINEAR, survey.x[rows], y[rows], weighting)

    whole, part = fit(slice(None)), fit(kept)
    assert whole.n == 100
    for member in "coef", "cov", "gain":
        assert_allclose(getattr(whole, member), getattr(part, member), rtol=1e-9)
    assert_allclose(whole.conf_int(), part.conf_int(), rtol=1e-9)


def test_the_gain_is_real_with_many_parameters():
    problem = CELLS["predictions, 30 for 150"]
    fits, truth, _ = unflagged_errors.simulate(problem, 100, seed=1)
    alone = unflagged_errors.simulate(problem._replace(weighting=None), 100, seed=1)[0]
    real = ((alone.coef - truth) ** 2).mean() / ((fits.coef - truth) ** 2).mean()
    assert 2 < np.median(fits.gain) < 1.2 * real


def test_renumbering_the_classes_leaves_a_prediction_powered_fit_alone():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(1000), rng.normal(size=1000)])
    # The labeled rows have as many of each class, so that their counts can't tell them apart.
    y = np.arange(1000) % 4
    x[:, 1] += y / 2
    guess = np.where(rng.random(1000) < 0.7, y, rng.integers(4, size=1000))

    def chances(number):
        weighting = js.prediction_powered(number[guess[:200]], pool_x=x, pool_y_pred=number[guess])
        fit = js.fit(js.models.softmax(4), x[:200], number[y[:200]], weighting)
        return np.asarray(jax.nn.softmax(np.append(0, fit.params @ [1, 1])))[number]

    assert_allclose(chances(np.array([2, 0, 3, 1])), chances(np.arange(4)), rtol=1e-5)

"""Monte Carlo checks of coverage. With 2,000 replicates, 95% has a standard error of 0.5%."""

import jax
import numpy as np
import pytest
from jax.tree_util import Partial
from oracles import coverage, curved_sample, curved_truth

import jaxstrat as js
from experiments.coverage import few_disagreements

pytestmark = pytest.mark.long

REPLICATES = 2000


def with_pool(x, y, strata, pool):
    weighting = js.post_stratify(strata, pool=pool, num_strata=5)
    return js.fit(js.models.logistic(), x, y, weighting).conf_int()


@pytest.mark.parametrize("included", [True, False])
def test_a_pool_of_only_twice_the_labels(included):
    x, y, strata = curved_sample(np.random.default_rng(0), (REPLICATES, 1500))
    pool = strata[:, :1000] if included else strata[:, 500:]
    found = js.replicate(with_pool, x[:, :500], y[:, :500], strata[:, :500], pool)
    assert 0.935 <= coverage(found, curved_truth()).mean() <= 0.98


def grouped_sample(groups, size):
    """A feature, a stratum and a label, each with a part that a whole group shares."""
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(3, REPLICATES, groups)).repeat(size, axis=2)
    x1, guess, noise = shared + rng.normal(size=shared.shape)
    return np.stack([x1**0, x1], -1), x1 + 2 * guess + noise, guess


def test_twenty_groups():
    x, y, guess = grouped_sample(20, 15)

    def one(x, y, strata, groups):
        weighting = js.post_stratify(strata, marginal=[1, 1])
        return js.fit(js.models.linear(), x, y, weighting, groups=groups).conf_int()

    groups = np.tile(7 * (np.arange(300) // 15), (REPLICATES, 1))
    covers = coverage(js.replicate(one, x, y, guess > 0, groups), np.array([0, 1]))
    assert np.all((covers >= 0.925) & (covers <= 0.98))


@pytest.mark.parametrize("kind", ["strata", "raking", "predictions"])
def test_a_grouped_pool(kind):
    """40 of the pool's 100 groups are labeled. The same groups are given traced, or as text."""
    x, y, guess = grouped_sample(100, 5)
    numbers = np.arange(500) // 5

    def one(x, y, guess, groups):
        groups = groups if kind == "strata" else numbers.astype(str)
        weighting = {
            "strata": lambda: js.post_stratify(guess[:200] > 0, pool=guess > 0, num_strata=2),
            "raking": lambda: js.calibrate(guess[:200], pool=guess),
            "predictions": lambda: js.prediction_powered(
                x[:200, 1] + 2 * guess[:200], pool_x=x, pool_y_pred=x[:, 1] + 2 * guess
            ),
        }[kind]()
        given = js.models.linear(), x[:200], y[:200], weighting
        return js.fit(*given, groups=groups[:200], pool_groups=groups).conf_int()

    found = js.replicate(one, x, y, guess, np.tile(numbers, (REPLICATES, 1)))
    covers = coverage(found, np.array([0, 1]))
    assert np.all((covers >= 0.925) & (covers <= 0.98))


def both_intervals(draw, truth, replicates):
    intervals, key = few_disagreements.INTERVALS, jax.random.key(0)
    return js.study(draw, intervals, truth=truth, replicates=replicates, key=key).values()


def coverage_of_a_rate(cells, n, sources):
    draw, truth = Partial(few_disagreements.rate, cells, n, sources), cells @ [0, 1, 0, 1]
    return [found.coverage[0] for found in both_intervals(draw, truth, 4096)]


@pytest.mark.parametrize("n", [100, 300])
@pytest.mark.usefixtures("optimized")
def test_a_rate_under_every_judge(n):
    tables = [few_disagreements.table_of(*judge) for judge in few_disagreements.JUDGES]
    symmetric, default = np.array([coverage_of_a_rate(c, n, np.tile(c, (2, 1))) for c in tables]).T
    assert symmetric.min() < 0.92 <= default.min()
    assert default.mean() <= 0.98


def test_a_rare_outcome_with_half_the_labels_on_flagged_rows():
    cells = few_disagreements.table_of(0.03, 0.5, 0.005 / 0.97)
    symmetric, default = coverage_of_a_rate(cells, 300, cells * [[1, 1, 0, 0], [0, 0, 1, 1]])
    assert symmetric < 0.7
    assert default >= 0.92


def test_the_guard_equals_its_formula_for_labels_of_two_values():
    """No unflagged row has the event, and 8 of 10 flagged ones do. At 1 or 2, it is no rate."""
    counts, z = np.array([90, 0, 2, 8]), 1.959963984540054
    weighting = js.post_stratify([0, 0, 1, 1], marginal=[0.8, 0.2])
    fit = js.fit(js.models.mean(), None, [1, 2, 1, 2], weighting, counts=counts)
    d = 0.02 * np.array([-0.8] * 2 + [0.2] * 8)
    up = np.array([0.8 / 90] * 90 + [0.02] * 2)
    delta = (up**3).sum() / (up**2).sum()
    v = d @ d + delta**2 / 2
    margin = z * v**0.5 + (2 * z**2 + 1) / 12 * ((d**3).sum() + delta**3) / v
    delta = 0.02
    v = d @ d + delta**2 / 2
    down = z * v**0.5 + (2 * z**2 + 1) / 12 * (delta**3 - (d**3).sum()) / v
    expected = 1.16 + np.maximum([down, margin], z * fit.se) * [-1, 1]
    np.testing.assert_allclose(fit.conf_int()[0], expected)
    assert down > z * fit.se[0]
    np.testing.assert_allclose(fit.estimate(lambda t: 1 - t[0]).conf_int(), 1 - expected[::-1])


def test_ordinary_logistic_intervals_widen_by_at_most_five_percent():
    draw = Partial(few_disagreements.logistic)
    symmetric, default = both_intervals(draw, few_disagreements.THETA, 200)
    assert np.all(default.width <= 1.05 * symmetric.width)

from itertools import product

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js

Q, STRATA = np.array([0.6, 0.3, 0.1]), np.repeat([0, 1, 2], 100)
Y = np.random.default_rng(0).normal(size=300) * np.array([1, 3, 10])[STRATA] + STRATA
SPREAD = Y.reshape(3, 100).std(axis=1, ddof=1)


def plan(y=Y, weighting=None, **options):
    weighting = weighting or js.post_stratify(STRATA, marginal=Q)
    return js.planning.plan(js.models.mean(), None, y, weighting, **options)


@pytest.mark.parametrize(("budget", "floor"), [(30, 10), (61, 2), (61, 19), (100, 10)])
def test_a_budget_is_split_as_a_search_of_all_splits_would(budget, floor):
    splits = np.array([(a, b, budget - a - b) for a, b in product(range(budget), repeat=2)])
    splits = splits[splits.min(axis=1) >= floor]
    best = splits[((Q * SPREAD) ** 2 / splits).sum(axis=1).argmin()]
    found = plan(budget=budget, floor=floor)
    assert list(found.counts) == list(best)
    assert_allclose(found.spread, SPREAD)


def test_a_wanted_standard_error_takes_the_fewest_labels():
    found = plan(se=0.05)
    assert found.se <= 0.05 < plan(budget=found.total - 1).se
    assert_allclose(found.total, (Q @ SPREAD / 0.05) ** 2, rtol=0.01)
    assert plan(se=0.05, target=lambda theta: 2 * theta[0]).total == plan(se=0.025).total


def test_proportional_labels_and_a_kept_pilot():
    assert list(plan(budget=1000, allocation="proportional").counts) == [600, 300, 100]
    assert plan(budget=320, keep_pilot=True).counts.min() == 100


def test_without_strata_the_error_falls_with_the_root_of_n():
    found = js.planning.plan(js.models.mean(), None, Y, budget=1200)
    assert_allclose(found.se, Y.std(ddof=1) / 1200**0.5, rtol=0.005)


def test_a_stratum_whose_labels_agree_is_not_starved():
    y = np.r_[np.zeros(100), Y[100:] > 0]
    assert plan(y, budget=1000).counts[0] > 100


def test_a_traced_plan_is_the_same_and_fails_quietly(x64):
    found = jax.jit(jax.vmap(lambda budget: plan(budget=budget)))(np.array([500, 20]))
    assert list(found.counts[0]) == list(plan(budget=500).counts)
    assert found.total[1] == 0
    assert np.isnan(found.se[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "neither"),
        ({"budget": 20}, "come to 30"),
        ({"budget": 99.5}, "whole number"),
        ({"se": -1}, "positive"),
        ({"se": 1, "target": 3}, "index below 1"),
        ({"se": 1, "target": lambda theta: 0 * theta[0]}, "no spread"),
        ({"se": 1, "allocation": "best"}, "neyman"),
        ({"se": 1e-3, "weighting": js.post_stratify(STRATA, pool=STRATA)}, "pool alone"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(js.InputError, match=message):
        plan(**options)

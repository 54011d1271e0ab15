import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

import jaxstrat as js
from experiments._populations import REFERENCE, documents

X = np.array([[1.0, -1.0], [1.0, 0.0], [1.0, 2.0]])
Q = np.array([0.2, 0.3, 0.5])
ETA = np.array([[0.9, 0.1], [0.5, 0.5], [0.0, 1.0]])
GOOD = {"x": X, "marginal": Q, "labels": [0, 1], "conditional": ETA}
POPULATION = js.Population(**GOOD)
KEY = jax.random.key(0)


def test_a_sample_follows_the_joint_distribution():
    x, y, cell = POPULATION.sample(KEY, 20_000)
    assert all(type(a) is np.ndarray for a in (x, y, cell))
    np.testing.assert_array_equal(x, X[cell])
    counts, joint = np.bincount(2 * cell + y), (Q[:, None] * ETA).ravel()
    assert counts[4] == 0
    assert chisquare(counts[joint > 0], 20_000 * joint[joint > 0]).pvalue > 1e-3


def test_a_key_gives_one_sample_however_it_is_used():
    expected = POPULATION.sample(KEY, 20_000)
    batch = js.replicate(lambda key: POPULATION.sample(key, 20_000), KEY[None])
    for found in POPULATION.sample(jax.random.PRNGKey(0), 2e4), [a[0] for a in batch]:
        jax.tree.map(np.testing.assert_array_equal, tuple(found), expected)


def test_risk_is_the_expected_log_loss():
    theta = np.array([0.3, -0.8])
    g = 1 / (1 + np.exp(-X @ theta))
    expected = -Q @ (ETA[:, 0] * np.log(1 - g) + ETA[:, 1] * np.log(g))
    assert POPULATION.risk(js.models.logistic(), theta) == pytest.approx(expected, rel=1e-13)


def test_a_pair_that_cannot_occur_adds_nothing_to_the_risk():
    def log_prob(scale, x, y):
        return scale * jax.numpy.log(x[y])

    entropy = -Q @ (ETA * np.log(np.where(ETA > 0, ETA, 1))).sum(axis=1)
    found = js.Population(ETA, Q, [0, 1], ETA).risk(js.Model(log_prob, 1.0), 1.0)
    assert found == pytest.approx(entropy, rel=1e-13)


def test_the_reconstruction_has_the_two_errors_of_the_talk():
    population, expected = documents(), REFERENCE["expected"]
    q, eta = population.marginal, population.conditional
    wrong = np.where(population.x @ expected["theta_star"] > 0, eta[:, 0], eta[:, 1])
    assert eta.shape == (220, 2)
    assert q @ eta.min(axis=1) == pytest.approx(expected["bayes_error"], abs=1e-12)
    assert (round(q @ eta.min(axis=1), 3), round(q @ wrong, 3)) == (0.017, 0.094)


@pytest.mark.parametrize(
    "change",
    [
        {"x": X.tolist(), "conditional": ETA.tolist()},
        {"x": pd.DataFrame(X), "marginal": pd.Series([50, 20, 30], [2, 0, 1])},
        {"marginal": [20, 30, 50], "conditional": [[9, 1], [2, 2], [0, 7]]},
        {"labels": [False, True], "x": X.astype(np.int8)},
    ],
)
def test_other_forms_give_the_same_population(change):
    jax.tree.map(np.testing.assert_allclose, js.Population(**GOOD | change), POPULATION)


def test_it_keeps_its_own_copies_and_can_be_pickled():
    x = X.copy()
    population = js.Population(**GOOD | {"x": x})
    x[:] = 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(population)).x, X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[:2]}, "`x` has 2 cells, but `marginal` has 3"),
        ({"x": X * [[1], [np.nan], [1]]}, "`x` has a missing .* row 1"),
        ({"marginal": [0.5, -0.1, 0.6]}, "`marginal` is -0.1"),
        ({"marginal": [0, 0, 0]}, "`marginal` is zero"),
        ({"marginal": {"a": 1, "b": 1, "c": 1}}, "cells are numbered 0 to 2"),
        ({"labels": []}, "`labels` is empty"),
        ({"labels": ["no", "yes"]}, "`labels` must be numeric"),
        ({"labels": [0, np.inf]}, "`labels` has a missing .* row 1"),
        ({"conditional": ETA.T}, r"shape \(2, 3\), but needs \(3, 2\)"),
        ({"conditional": ETA[:, 1]}, r"shape \(3,\), but needs \(3, 2\)"),
        ({"conditional": ETA - 0.2}, "`conditional` holds -0.1 in row 0"),
        ({"conditional": ETA * [[1], [0], [1]]}, "zero for every label in row 1"),
    ],
)
def test_a_bad_population_is_refused(change, message):
    with pytest.raises(js.InputError, match=message):
        js.Population(**GOOD | change)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: POPULATION.sample(0, 10), "one random key"),
        (lambda: POPULATION.sample(KEY[None], 10), "one random key"),
        (lambda: POPULATION.sample(KEY, 0), "`n` must be"),
        (lambda: POPULATION.sample(KEY, 2.5), "`n` must be"),
        (lambda: POPULATION.risk(js.models.logistic(), np.zeros(3)), r"needs \(2,\)"),
        (lambda: POPULATION.risk(js.models.logistic(), [0, np.nan]), "`params` has a missing"),
        (lambda: POPULATION.risk(js.models.logistic(), None), "`params` is None"),
        (lambda: POPULATION.risk(js.models.logistic, np.zeros(2)), "must be a js.Model"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(js.InputError, match=message):
        call()

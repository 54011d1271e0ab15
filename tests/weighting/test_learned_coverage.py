"""The learned weighting, simulated: each kind of label gains, and its intervals cover."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxstrat as js
from jaxstrat.weighting._learned.repeats import Repeats

pytestmark = pytest.mark.long

n, N, DRAWS, ROWS = 150, 1000, 200, 50_000
rng = np.random.default_rng(0)
Z = rng.normal(size=(ROWS, 2))
X, HIDDEN = np.c_[np.ones(ROWS), Z[:, 0]], Z[:, 1]
INDEX = 0.3 * Z[:, 0] + np.abs(HIDDEN) - 0.8


def three_classes(theta, x, y):
    return jax.nn.log_softmax(jnp.append(0.0, theta @ x))[y]


def censored(theta, x, y):
    z = theta @ x
    return jnp.where(y["event"], z, 0.0) - y["time"] * jnp.exp(z)


TIME = np.exp(-INDEX + 0.2 * rng.normal(size=ROWS))
# The classes are numbered out of their order, so that their mean says little.
CLASSES = np.array([1, 0, 2])[np.digitize(INDEX + 0.15 * rng.normal(size=ROWS), [-0.35, 0.2])]
CASES = {
    "classes": (js.Model(three_classes, np.zeros((2, 2))), CLASSES),
    "pytree": (js.Model(censored, np.zeros(2)), {"time": TIME.clip(0, 1.5), "event": TIME < 1.5}),
}


def assert_gains_and_covers(alone, found, truth):
    assert found.ok.all()
    errors = [((fits.coef - truth) ** 2).mean(0) for fits in (alone, found)]
    gain = errors[0] / errors[1]
    assert gain.min() > 1.5
    # The logarithm of a ratio of two mean squares has an error of under 2/√DRAWS.
    np.testing.assert_allclose(np.log(np.median(found.gain, 0) / gain), 0, atol=3 * 2 / DRAWS**0.5)
    low, high = np.moveaxis(found.conf_int(), -1, 0)
    covered = np.mean((low <= truth) & (truth <= high))
    assert abs(covered - 0.955) < 3 * np.sqrt(0.05 * 0.95 / DRAWS)


@pytest.mark.parametrize("name", CASES)
def test_a_users_model_of_any_label(name, optimized):
    model, y = CASES[name]

    def one(data, rows):
        x, hidden, y = jax.tree.map(lambda a: a[rows], data)
        labeled = x[:n], jax.tree.map(lambda a: a[:n], y)
        weighting = js.learned(hidden[:n], pool=hidden, pool_x=x)
        return js.fit(model, *labeled, covariance=None), js.fit(model, *labeled, weighting)

    rows = np.random.default_rng(1).integers(ROWS, size=(DRAWS, N))
    fits = js.replicate(Partial(one, (X, HIDDEN, y)), rows)
    assert_gains_and_covers(*fits, js.fit(model, X, y, covariance=None).coef)


def test_counts_in_groups_that_were_labeled_unevenly(optimized):
    """Every second group of the pool has a large feature, and is labeled three times as often."""
    groups = np.arange(N) // 5
    rows = np.flatnonzero(np.where(groups % 2, groups < 90, groups < 30))
    base = np.where(groups[rows] % 2, 1.0, 3.0)

    def one(hidden, y):
        weighting = js.learned(hidden[rows], pool=hidden, pool_x=np.ones((N, 1)), base_weights=base)
        fit = Partial(js.fit, js.models.poisson(), np.ones((len(rows), 1)), y[rows])
        alone = fit(js.importance_weights(base), covariance=None)
        return alone, fit(weighting, groups=groups[rows], pool_groups=groups)

    rng = np.random.default_rng(2)
    hidden = (rng.uniform(size=(DRAWS, N // 5)) + np.arange(N // 5) % 2 / 4)[:, groups]
    y = rng.poisson(4 + 12 * hidden + rng.uniform(-1, 1, (DRAWS, N // 5))[:, groups])
    assert_gains_and_covers(*js.replicate(one, hidden, y), np.log(4 + 12 * 0.625))


def test_repeated_rows_add_what_each_gives_to_the_others_guess():
    kind, s, b = np.array([0, 0, 1, 1, 1, 1, 2, 3, 3, 3]), 0.3, 0.1
    v, expected = np.random.default_rng(3).normal(size=(10, 2)) + 1, np.zeros((2, 2))

    def guess(i, *without):
        others = (kind == kind[i]) & ~np.isin(np.arange(10), [i, *without])
        return v[others].sum(0) / (others.sum() + s)

    for i, j in zip(*np.nonzero((kind == kind[:, None]) & ~np.eye(10, dtype=bool)), strict=True):
        expected += b**2 * np.outer(guess(i) - guess(i, j), guess(j) - guess(j, i))
    with jax.enable_x64(True):
        repeats = Repeats.of(kind, np.ones(10), np.ones(10), None)
        np.testing.assert_allclose(repeats.between_pairs(v.T, s, np.full(10, b)), expected)

"""Estimating equations, against delicatessen and against formulas in NumPy."""

import json
import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js

ROOT = Path(__file__).parent.parent.parent
THEIRS = json.loads((ROOT / "tests/data/delicatessen_cases.json").read_text())


@cache
def example(name):
    found = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / f"{name}.py")))
    found.x, found.y, found.guess = found.draw(np.random.default_rng(1), 300)
    return found


IV = example("instrumental_variables")
Z, X = IV.x["instruments"], IV.x["regressors"]


def by_hand(rows=slice(None)):
    return np.linalg.solve(Z[rows].T @ X[rows], Z[rows].T @ IV.y[rows])


@pytest.mark.parametrize("name", THEIRS)
def test_the_examples_equal_delicatessen(name):
    e = example(name)
    fit = js.fit(e.model, e.x, e.y, covariance="plugin")
    assert_allclose(fit.coef, THEIRS[name]["coef"], rtol=1e-8)
    assert_allclose(fit.cov, THEIRS[name]["cov"], rtol=1e-7, atol=1e-12)


def test_the_matrices_are_those_of_psi():
    fit = js.fit(IV.model, IV.x, IV.y, covariance="plugin")
    psi = Z * (IV.y - X @ by_hand())[:, None]
    assert_allclose(fit.J, -Z.T @ X / 300)
    assert_allclose(fit.I, psi.T @ psi / 300)
    assert_allclose(js.scores(IV.model, fit.params, IV.x, IV.y), psi, atol=1e-9)
    assert np.isnan(fit.excess_risk)
    assert_allclose(js.Fit.from_dict(json.loads(json.dumps(fit.to_dict()))).J, fit.J)


def test_units_and_far_starts_change_nothing():
    x = {"instruments": Z[:, ::-1] * [1e6, -1e-5], "regressors": X * [1, 1e-4] + [0, 0.2]}
    fit = js.fit(IV.model, x, IV.y, covariance="plugin", init=[1e7, -3e3])
    theirs = THEIRS["instrumental_variables"]
    assert_allclose(
        [fit.coef[1], fit.cov[1, 1]],
        np.array([1e4, 1e8]) * [by_hand()[1], theirs["cov"][1][1]],
        rtol=1e-6,
    )


def test_the_jackknife_leaves_out_each_group():
    groups = np.arange(300) // 10
    fit = js.fit(IV.model, IV.x, IV.y, groups=groups)
    moves = np.array([by_hand(groups != g) - by_hand() for g in range(30)])
    assert_allclose(fit.cov, 29 / 30 * moves.T @ moves, rtol=1e-6)
    assert_allclose(fit.estimate(lambda t: t[1]).conf_int(), fit.conf_int()[1])


@pytest.mark.long
def test_predictions_gain_and_cover_in_a_batch(optimized):
    rng, draws = np.random.default_rng(2), 300
    batch = jax.tree.map(lambda *a: np.stack(a), *(IV.draw(rng, 1000) for _ in range(draws)))

    def one(pool_x, y, guess):
        x = jax.tree.map(lambda a: a[:150], pool_x)
        weighting = js.prediction_powered(guess[:150], pool_x=pool_x, pool_y_pred=guess)
        return js.fit(IV.model, x, y[:150], weighting)

    fits = js.replicate(one, *batch)
    # The noise has a variance of 2, and the best use of the guess leaves 2 · 0.49 / 2.49 of it.
    expected = np.sqrt((2 * 0.49 / 2.49 * 0.85 + 2 * 0.15) / 150)
    assert_allclose(fits.coef.std(0), expected, rtol=0.05 + 3 / np.sqrt(2 * draws))
    low, high = np.moveaxis(fits.conf_int(), -1, 0)
    assert abs(np.mean((low < IV.TRUTH) & (high > IV.TRUTH)) - 0.955) < 3 * np.sqrt(0.05 / draws)


@pytest.mark.long
def test_the_root_has_a_derivative(x64):
    found = jax.grad(lambda y: js.fit(IV.model, IV.x, y, covariance=None).coef[1])(IV.y)
    assert_allclose(found, np.linalg.solve(Z.T @ X, Z.T)[1], atol=1e-12)


def test_an_indicator_among_the_equations_is_flagged():
    def psi(theta, _, y):
        return y - theta[0], (y < theta[0]) - theta[1]

    with pytest.warns(js.JaxstratWarning, match="kinks"):
        js.fit(js.Equations(psi, np.zeros(2)), None, IV.y, covariance="plugin")


def test_what_cannot_be_solved_is_refused():
    useless = IV.x | {"instruments": np.ones((300, 2))}
    with pytest.raises(js.FitError, match="don't determine theta"):
        js.fit(IV.model, useless, IV.y, covariance="plugin")
    with pytest.raises(js.InputError, match=r"parameters, 2, but returned 3.*first stage"):
        js.fit(IV.model, IV.x | {"instruments": np.c_[Z, Z[:, 1] ** 2]}, IV.y)
    for penalty, message in (0.1, "Write it into `psi`"), ("firth", "needs a likelihood"):
        with pytest.raises(js.InputError, match=message):
            js.fit(IV.model, IV.x, IV.y, penalty=penalty)
    no_root = js.Equations(lambda theta, _, y: jnp.exp(theta) + y**2, 0.0)
    assert not js.fit(no_root, None, IV.y, covariance=None, throw=False).ok

"""Prediction-powered weighting in plain NumPy, from the formulas of docs/method.md."""

from types import SimpleNamespace

import numpy as np
from oracles import CURVATURES, MEANS, raked_weights


def prediction_powered_fit(
    outcome, x, y, guess, pool_x, pool_guess, base, penalty=0.0, covariance=None
):
    """A logistic ("binary") or linear ("real") fit. `base` holds the base weights."""
    (n, p), N, b = x.shape, len(pool_x), base / base.sum()

    def scores(theta, x, labels):
        return (MEANS[outcome](x @ theta) - labels)[:, None] * x

    def curvatures(theta):
        return CURVATURES[outcome](MEANS[outcome](x @ theta))

    def hessian(theta, w):
        return (x.T * w * curvatures(theta)) @ x + penalty * np.eye(p)

    def solve(w, theta):
        for _ in range(30):
            step = np.linalg.solve(hessian(theta, w), w @ scores(theta, x, y) + penalty * theta)
            theta = theta - step
            if np.abs(step).max() < 1e-10:
                break
        return theta

    def controls(theta, x, guess):
        """φ, of shape (3, rows, p): the scores at the prediction and at the two extreme labels."""
        return np.stack([scores(theta, x, labels) for labels in (guess, y.min(), y.max())])

    # All three rounds use the curvatures at the supervised fit.
    following = solve(b, np.zeros(p))
    pilot = hessian(following, b)
    pool_curvatures = CURVATURES[outcome](MEANS[outcome](pool_x @ following))
    shift = (pool_x.T * pool_curvatures) @ pool_x / N + penalty * np.eye(p) - pilot
    pilot_inverse = np.linalg.inv(pilot)
    for _ in range(3):
        theta = following
        g, phi = scores(theta, x, y), controls(theta, x, guess)
        C = phi - (b @ phi)[:, None]
        products = np.einsum("i,mip,kip->imk", b**2, C @ pilot_inverse, C)
        Gamma_inverse = np.linalg.pinv(products.sum(axis=0))
        gamma = Gamma_inverse @ np.einsum("i,kip,ip->k", b**2, C @ pilot_inverse, g - b @ g)
        t = b @ g + gamma @ (controls(theta, pool_x, pool_guess).mean(axis=1) - b @ phi)
        share = gamma.sum().clip(0, 1)
        following = theta - np.linalg.solve(pilot + share * shift, t + penalty * theta)
    w = raked_weights(g, t, b)
    a = b + np.einsum("mk,imk->i", Gamma_inverse, products) / p

    coef = solve(w, following)
    if covariance is None:
        return SimpleNamespace(weights=w, coef=coef)

    # The scores are taken anew at the estimate, while γ and C stay those of the last round.
    g, J = scores(coef, x, y), hessian(coef, w)
    e = g - np.tensordot(gamma, C, 1)
    e, centred, inverse = e - w @ e, g - w @ g, np.linalg.inv(J)
    H, I = (e.T * w) @ e, (centred.T * w) @ centred
    h = (1 - share) * w * curvatures(coef) * np.sum(x @ inverse * x, axis=1)
    c, floor = (b / (1 - a) / (1 - h), 2 * I / n**2) if covariance == "jackknife" else (b, 0)

    def guessed(x, guess):
        return np.tensordot(gamma, controls(theta, x, guess), 1)

    f, on_pool = guessed(x, guess), guessed(pool_x, pool_guess)
    shared = (e.T * w) @ f
    untested = (on_pool - guessed(pool_x, pool_guess.clip(guess.min(), guess.max()))).mean(0)
    M = (e.T * c**2) @ e + floor + np.cov(on_pool.T, bias=True) / N
    if np.linalg.eigvalsh(M + (shared + shared.T) / N).min() > 0:
        M += (shared + shared.T) / N
    M += (covariance == "jackknife") * np.outer(untested, untested)
    return SimpleNamespace(weights=w, coef=coef, J=J, H=H, I=I, cov=inverse @ M @ inverse)

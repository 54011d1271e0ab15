"""A learned logistic fit in plain NumPy, one data set at a time: the peer in speed.py.

It stacks a linear, an additive and two radial ridge regressions by their leave-one-out predictions.
"""

import numpy as np
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from scipy.special import expit

PENALTIES = np.logspace(-4, 1, 11)


def ridge(basis: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Leave-one-out predictions, those on the pool, and coefficients. Labeled rows come first."""
    n, centre = len(y), basis[: len(y)].mean(0)
    u, s, vt = np.linalg.svd(basis[:n] - centre, full_matrices=False)
    uy = u.T @ (y - y.mean())
    keep = s**2 / (s**2 + PENALTIES[:, None] * (s**2).sum() / 10 + 1e-300)
    residual = (y - y.mean() - (keep * uy) @ u.T) / (1 - 1 / n - keep @ (u**2).T)
    best = np.argmin((residual**2).mean(1))
    coef = vt.T @ (keep[best] * uy / np.maximum(s, 1e-300))
    return y - residual[best], y.mean() + (basis - centre) @ coef, coef


def learn(pool: np.ndarray, y: np.ndarray) -> np.ndarray:
    n, d = len(y), pool.shape[1]
    z = (pool - pool.mean(0)) / np.maximum(pool.std(0), 1e-12)
    knots = np.quantile(z, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0).T
    additive = np.concatenate([z[..., None], np.exp(-((z[..., None] - knots) ** 2))], -1)
    fits, relevance = [ridge(z, y)], np.ones(d)
    for _ in range(3):
        basis = additive * relevance[:, None]
        fit = ridge(basis.reshape(len(z), -1), y)
        effect = np.einsum("ndk,dk->nd", basis, fit[2].reshape(d, -1)).std(0)
        relevance = np.sqrt(effect / effect.max())
    scaled = z * effect / np.linalg.norm(effect)
    distance = cdist(scaled, scaled[-min(150, n // 2) :], "sqeuclidean")
    fits += [fit, *(ridge(np.exp(-width * distance), y) for width in (0.7, 4))]
    left_out, on_pool = (np.column_stack([f[i] for f in fits]) - y.mean() for i in (0, 1))
    mix = nnls(left_out, y - y.mean())[0]
    return np.clip(y.mean() + np.r_[left_out, on_pool[n:]] @ mix, y.min(), y.max())


def hessian(x: np.ndarray, theta: np.ndarray) -> np.ndarray:
    mu = expit(x @ theta)
    return (x.T * mu * (1 - mu)) @ x / len(x)


def estimate(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The estimate and its standard errors. The first column of `x` is the constant."""
    n, guess, theta = len(y), learn(x[:, 1:], y), np.zeros(x.shape[1])
    for _ in range(12):
        gradient = x[:n].T @ (expit(x[:n] @ theta) - y) / n
        theta -= np.linalg.solve(hessian(x[:n], theta), gradient)
    for _ in range(3):
        mu, inverse = expit(x @ theta), np.linalg.inv(hessian(x, theta))
        phi, g = x * (mu - guess)[:, None], x[:n] * (mu[:n] - y)[:, None]
        centred = phi[:n] - phi[:n].mean(0)
        gamma = np.clip(np.sum(centred @ inverse * g) / np.sum(centred @ inverse * centred), 0, 1)
        theta -= inverse @ (g.mean(0) + gamma * (phi.mean(0) - phi[:n].mean(0)))
    middle = (1 - n / len(x)) * np.cov((g - gamma * phi[:n]).T) / n + np.cov(g.T) / len(x)
    return theta, np.sqrt(np.diag(inverse @ middle @ inverse))

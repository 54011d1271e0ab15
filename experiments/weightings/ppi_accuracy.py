"""How does the error of `prediction_powered` compare with PPI++ on the same draws?"""

from functools import partial
from itertools import product

import jax
import numpy as np
import ppi_py

import jaxstrat as js
from experiments._report import Report

LABELS, UNLABELED = 500, 5000
CASES = [("mean", 1), ("linear", 3), ("linear", 10), ("logistic", 3), ("logistic", 10)]
PEER = {
    "mean": lambda x, y, g, xu, gu: ppi_py.ppi_mean_pointestimate(y, g, gu),
    "linear": ppi_py.ppi_ols_pointestimate,
    "logistic": ppi_py.ppi_logistic_pointestimate,
}


def draw(name: str, theta: np.ndarray, predictor: str, rng: np.random.Generator) -> tuple:
    x = rng.standard_normal((LABELS + UNLABELED, len(theta)))
    x[:, 0] = 1
    noise = partial(rng.logistic if name == "logistic" else rng.normal, size=len(x))
    latent = x @ theta + noise()
    guess = {
        "good": latent + 0.3 * noise(),
        "biased": latent + 0.3 * noise() + 1 + x[:, -1],
        "useless": noise(),
    }[predictor]
    return (x, 1.0 * (latent > 0), 1.0 * (guess > 0)) if name == "logistic" else (x, latent, guess)


def ours(name: str, x: jax.Array, y: jax.Array, guess: jax.Array) -> jax.Array:
    """With the labeled rows in the pool, with a separate pool, and with no pool."""

    def fit(first: int | None) -> jax.Array:
        weighting = None
        if first is not None:
            pool_x = None if name == "mean" else x[first:]
            weighting = js.prediction_powered(
                guess[:LABELS], pool_x=pool_x, pool_y_pred=guess[first:]
            )
        given = None if name == "mean" else x[:LABELS], y[:LABELS], weighting
        return js.fit(getattr(js.models, name)(), *given, covariance=None).coef

    return jax.numpy.stack([fit(0), fit(LABELS), fit(None)])


def theirs(name: str, x: np.ndarray, y: np.ndarray, guess: np.ndarray) -> np.ndarray:
    return PEER[name](x[:LABELS], y[:LABELS], guess[:LABELS], x[LABELS:], guess[LABELS:])


def ratio(errors: np.ndarray, others: np.ndarray) -> str:
    """The ratio of two mean squared errors, with its paired standard error."""
    value = errors.mean() / others.mean()
    return (
        f"{value:.3f} ± {(errors - value * others).std() / others.mean() / len(errors) ** 0.5:.3f}"
    )


def main() -> None:
    report, rng, rows = Report(__doc__), np.random.default_rng(0), []
    programs = {name: partial(ours, name) for name in PEER}
    settings = product(CASES[: report.size(None, 1)], ("good", "biased", "useless"))
    for (name, p), predictor in report.progress(settings, "PPI++"):
        theta = np.linspace(0.5, -0.5, p)
        draws = [draw(name, theta, predictor, rng) for _ in range(report.size(500, 4))]
        found = js.replicate(programs[name], *map(np.stack, zip(*draws, strict=True)))
        peer = np.array([theirs(name, *one) for one in draws])
        estimates = np.concatenate([found, peer.reshape(-1, 1, p)], axis=1)
        included, separate, alone, ppi = ((estimates - theta) ** 2).sum(axis=2).T
        ratios = ratio(included, ppi), ratio(separate, ppi), ratio(included, alone)
        rows.append([f"{name}, p = {p}", predictor, *ratios])
    header = ["model", "predictor", "over PPI++", "the same, separate pool", "over labels alone"]
    report.table("ppi-accuracy", header, rows)


if __name__ == "__main__":
    main()

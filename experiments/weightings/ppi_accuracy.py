"""How does the error of `prediction_powered` compare with PPI++ on the same draws?"""

from functools import partial

import jax
import numpy as np
import ppi_py

import jaxstrat as js
from experiments._report import Report
from experiments._studies import ratio, study, with_error

LABELS, UNLABELED = 500, 5000
CASES = [("mean", 1), ("linear", 3), ("linear", 10), ("logistic", 3), ("logistic", 10)]
PREDICTORS = {
    "good": {"signal": 1.0, "lean": 0.0},
    "biased": {"signal": 1.0, "lean": 1.0},
    "useless": {"signal": 0.0, "lean": 0.0},
}
PEER = {
    "mean": lambda x, y, g, xu, gu: ppi_py.ppi_mean_pointestimate(y, g, gu),
    "linear": ppi_py.ppi_ols_pointestimate,
    "logistic": ppi_py.ppi_logistic_pointestimate,
}


def draw(name: str, theta: np.ndarray, key: jax.Array, signal: float, lean: float) -> tuple:
    x_key, noise_key = jax.random.split(key)
    x = jax.random.normal(x_key, (LABELS + UNLABELED, len(theta))).at[:, 0].set(1)
    noise = (jax.random.logistic if name == "logistic" else jax.random.normal)(
        noise_key, (2, len(x))
    )
    latent = x @ theta + noise[0]
    guess = signal * latent + (1 - 0.7 * signal) * noise[1] + lean * (1 + x[:, -1])
    return (x, 1.0 * (latent > 0), 1.0 * (guess > 0)) if name == "logistic" else (x, latent, guess)


def ours(name: str, first: int | None, data: tuple) -> js.Fit:
    """With a pool that starts at the `first` row, or with none."""
    (x, y, guess), weighting = data, None
    own, pool_x = (None, None) if name == "mean" else (x[:LABELS], x[first:])
    if first is not None:
        weighting = js.prediction_powered(guess[:LABELS], pool_x=pool_x, pool_y_pred=guess[first:])
    return js.fit(getattr(js.models, name)(), own, y[:LABELS], weighting, covariance=None)


def theirs(name: str, data: tuple) -> np.ndarray:
    x, y, guess = map(np.asarray, data)
    return PEER[name](x[:LABELS], y[:LABELS], guess[:LABELS], x[LABELS:], guess[LABELS:])


def main() -> None:
    report, rows = Report(__doc__), []
    for name, p in CASES[: report.size(None, 1)]:
        theta, grid = np.linspace(0.5, -0.5, p), list(PREDICTORS.values())
        run = partial(
            study, report, partial(draw, name, theta), truth=theta, replicates=500, grid=grid
        )
        fits = {str(first): partial(ours, name, first) for first in (0, LABELS, None)}
        found = *run(fits).values(), *run({"ppi": partial(theirs, name)}, jit=False).values()
        for predictor, *each in zip(PREDICTORS, *found, strict=True):
            included, separate, alone, ppi = (one.each["squared_error"] for one in each)
            pairs = (included, ppi), (separate, ppi), (included, alone)
            rows.append(
                [f"{name}, p = {p}", predictor, *(with_error(*ratio(*a), 3) for a in pairs)]
            )
    header = ["model", "predictor", "over PPI++", "the same, separate pool", "over labels alone"]
    report.table("ppi-accuracy", header, rows)


if __name__ == "__main__":
    main()

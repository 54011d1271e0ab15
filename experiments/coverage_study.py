"""Do the default intervals cover, for every weighting and model, right or wrong?"""

from functools import partial
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from _report import Report
from scipy.special import expit, ndtr, softmax

import jaxstrat as js

MODELS = {
    "mean": js.models.mean(),
    "linear": js.models.linear(),
    "logistic": js.models.logistic(),
    "poisson": js.models.poisson(),
    "softmax": js.models.softmax(3),
}
WEIGHTINGS = ("none", "importance", "strata", "strata, pool", "clusters", "raking", "predictions")
SIZES, POOL, SHIFT = (100, 300, 1000), 3000, 0.4


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    guess: np.ndarray
    stratum: np.ndarray


def label(name: str, z: np.ndarray, noise: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The model's own distribution at the predictor z, as a rising function of normal noise."""
    if name in ("mean", "linear"):
        return z + noise * spread
    u = ndtr(noise)
    if name == "logistic":
        return 1.0 * (u > expit(-z))
    if name == "softmax":
        return (u > softmax([-z, 0 * z, z], axis=0).cumsum(axis=0)[:2]).sum(axis=0)
    rate = np.exp(0.5 * z)
    y, k, mass = np.zeros_like(z), 0, np.exp(-rate)
    while (beyond := (u := u - mass) > 1e-12).any():
        y, k, mass = y + beyond, k + 1, mass * rate / (k + 1)
    return y


def draw(name: str, wrong: bool, shape: tuple, rng: np.random.Generator, shift: float = 0) -> Rows:
    """x is 1, a normal and a uniform. The judge sees most of the label's noise, and is biased."""
    x1, noise, other = rng.standard_normal((3, *shape))
    x1, x2 = x1 + shift, rng.uniform(-1, 1, shape)
    z = 0.8 * x1 - 0.5 * x2 + wrong * (0.6 * np.minimum(x1**2, 4) - 0.6 + 0.5 * x1 * x2)
    spread = 1 + wrong * 0.5 * x2
    guess = label(name, 0.9 * z + 0.2, 0.9 * noise + 0.19**0.5 * other, spread)
    stratum = 2 * np.digitize(guess, [0.5, 1.5]) + (x1 > 0)
    return Rows(np.stack([x1**0, x1, x2], axis=-1), label(name, z, noise, spread), guess, stratum)


def features(name: str, x: jax.Array) -> jax.Array | None:
    return None if name == "mean" else x


def phi(rows: Rows) -> jax.Array:
    return jnp.column_stack([rows.x[:, 1:], rows.guess[:, None] * rows.x])


def one(
    name: str, kind: str, clusters: js.Clusters, pool: Rows, n: int, marginal: jax.Array
) -> tuple:
    """One fit to the first n rows. All sizes share a program, through counts of 0."""
    rows = Rows(*(column[: SIZES[-1]] for column in pool))
    weighting = {
        "none": lambda: None,
        "importance": lambda: js.importance_weights(jnp.exp(-SHIFT * rows.x[:, 1])),
        "strata": lambda: js.post_stratify(rows.stratum, marginal=marginal),
        "strata, pool": lambda: js.post_stratify(rows.stratum, pool=pool.stratum, num_strata=6),
        "clusters": lambda: js.cluster_stratify(rows.x[:, 1:], pool=clusters),
        "raking": lambda: js.calibrate(phi(rows), pool=phi(pool)),
        "predictions": lambda: js.prediction_powered(
            rows.guess, pool_x=features(name, pool.x), pool_y_pred=pool.guess
        ),
    }[kind]()
    counts = jnp.arange(SIZES[-1]) < n
    fit = js.fit(MODELS[name], features(name, rows.x), rows.y, weighting, counts=counts)
    return fit.coef, fit.conf_int(), fit.ok


def study(name: str, wrong: bool, programs: dict, report: Report) -> dict:
    """For each weighting and n: coverage by coefficient, width, squared error and failures."""
    rng, replicates = np.random.default_rng(0), report.size(2000, 8)
    # The target is the model's best fit to a very large sample.
    large = draw(name, wrong, (report.size(4_000_000, 2000),), rng)
    truth = js.fit(MODELS[name], features(name, large.x), large.y, covariance=None).coef
    marginal = np.tile(np.bincount(large.stratum, minlength=6), (replicates, 1))
    fair = draw(name, wrong, (replicates, POOL), rng)
    shifted = draw(name, wrong, (replicates, SIZES[-1]), rng, SHIFT)
    results = {}
    for kind, n in report.progress(product(programs, SIZES), f"{name}, wrong: {wrong}"):
        rows = shifted if kind == "importance" else fair
        coef, ends, ok = js.replicate(programs[kind], rows, np.full(replicates, n), marginal)
        low, high = ends[ok, :, 0], ends[ok, :, 1]
        per_fit = (low <= truth) & (truth <= high), high - low, (coef[ok] - truth) ** 2
        results[kind, n] = (*np.mean(per_fit, axis=1), 1 - ok.mean())
    return results


def cell(result: tuple, alone: tuple) -> str:
    covers, width, error, failed = result
    ratios = f"{np.mean(width / alone[1]):.2f} / {np.mean(error / alone[2]):.2f}"
    return f"{covers.mean() * 100:.1f} ({covers.min() * 100:.1f}) / {ratios} / {failed * 100:.1f}"


def main() -> None:
    report, rng = Report(__doc__), np.random.default_rng(1)
    clusters = js.Clusters(np.c_[rng.normal(size=20_000), rng.uniform(-1, 1, 20_000)], 10)
    names, kinds = report.size((list(MODELS), WEIGHTINGS), (["mean"], ("none", "strata")))
    table, cells = [], {n: [] for n in SIZES}
    for name in names:
        programs = {kind: partial(one, name, kind, clusters) for kind in kinds}
        for wrong in (False, True):
            results = study(name, wrong, programs, report)
            for kind in kinds:
                row = [cell(results[kind, n], results["none", n]) for n in SIZES]
                table.append([name, "wrong" if wrong else "right", kind, *row])
            for (_, n), (covers, _, _, failed) in results.items():
                cells[n].append((covers.mean(), covers.min(), failed))
    report.table("coverage", ["model", "it is", "weighting", *(f"n = {n}" for n in SIZES)], table)
    overview = []
    for n in SIZES:
        mean, worst, failed = np.array(cells[n]).T
        span = f"{mean.min():.1%} to {mean.max():.1%}"
        overview.append([n, len(mean), span, f"{worst.min():.1%}", f"{failed.max():.1%}"])
    header = ["labels", "cells", "coverage", "worst coefficient", "most failed fits"]
    report.table("coverage-overview", header, overview)


if __name__ == "__main__":
    main()

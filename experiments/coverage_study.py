"""Do the default intervals cover, for every weighting and model, right or wrong?"""

from functools import partial
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from _report import Report
from jax.tree_util import Partial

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
    x: jax.Array
    y: jax.Array
    guess: jax.Array
    stratum: jax.Array


@partial(jax.jit, static_argnames=("name", "n"))
def draw(name: str, n: int, key: jax.Array, wrong: float, shift: float = 0.0) -> Rows:
    """x is 1, a normal and a uniform. The judge sees most of the label's noise, and is biased."""
    keys = jax.random.split(key, 3)
    x1, noise, other = jax.random.normal(keys[0], (3, n)) + jnp.array([[shift], [0], [0]])
    x2 = jax.random.uniform(keys[1], (n,), minval=-1)
    z = 0.8 * x1 - 0.5 * x2 + wrong * (0.6 * jnp.minimum(x1**2, 4) - 0.6 + 0.5 * x1 * x2)

    def label(z: jax.Array, noise: jax.Array) -> jax.Array:
        u = jax.scipy.special.ndtr(noise)
        if name in ("mean", "linear"):
            return z + noise * (1 + wrong * 0.5 * x2)
        if name == "logistic":
            return 1.0 * (u > jax.nn.sigmoid(-z))
        if name == "softmax":
            return (u > jnp.cumsum(jax.nn.softmax(jnp.stack([-z, 0 * z, z]), 0), 0)[:2]).sum(0)
        rate, k = jnp.exp(0.5 * z), jnp.arange(40.0)[:, None]
        pmf = jnp.exp(k * 0.5 * z - rate - jax.scipy.special.gammaln(k + 1))
        return 1.0 * (u > jnp.tril(jnp.ones((40, 40))) @ pmf).sum(0)

    guess = label(0.9 * z + 0.2, 0.9 * noise + 0.19**0.5 * other)
    level = (guess > 0.5) * 1 + (guess > 1.5) if name != "logistic" else (guess > 0.5) * 1
    return Rows(jnp.stack([x1**0, x1, x2], axis=1), label(z, noise), guess, 2 * level + (x1 > 0))


def features(name: str, x: jax.Array) -> jax.Array | None:
    return None if name == "mean" else x


def phi(rows: Rows) -> jax.Array:
    return jnp.column_stack([rows.x[:, 1:], rows.guess[:, None] * rows.x])


def one(name: str, kind: str, known: dict, key: jax.Array, n: jax.Array, wrong: jax.Array) -> tuple:
    """One fit. All sizes share a program: the rows beyond n have a count of 0."""
    own, rest = jax.random.split(key)
    rows = draw(name, SIZES[-1], own, wrong, SHIFT * (kind == "importance"))
    pool = jax.tree.map(
        lambda *a: jnp.concatenate(a), rows, draw(name, POOL - SIZES[-1], rest, wrong)
    )
    weighting = {
        "none": lambda: None,
        "importance": lambda: js.importance_weights(jnp.exp(-SHIFT * rows.x[:, 1])),
        "strata": lambda: js.post_stratify(rows.stratum, marginal=known["marginal"]),
        "strata, pool": lambda: js.post_stratify(rows.stratum, pool=pool.stratum, num_strata=6),
        "clusters": lambda: js.cluster_stratify(rows.x[:, 1:], pool=known["clusters"]),
        "raking": lambda: js.calibrate(phi(rows), pool=phi(pool)),
        "predictions": lambda: js.prediction_powered(
            rows.guess, pool_x=features(name, pool.x), pool_y_pred=pool.guess
        ),
    }[kind]()
    counts = jnp.arange(SIZES[-1]) < n
    fit = js.fit(MODELS[name], features(name, rows.x), rows.y, weighting, counts=counts)
    return fit.coef, fit.conf_int(), fit.ok


def target(name: str, wrong: float, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The model's best fit to a very large sample, and that sample's strata."""
    keys = jax.random.split(jax.random.key(1), size // 1000)
    rows = js.replicate(Partial(partial(draw, name, 1000), wrong=wrong), keys)
    x, y, _, stratum = (a.reshape(size, *a.shape[2:]) for a in rows)
    fit = js.fit(MODELS[name], features(name, x), y, covariance=None)
    return fit.coef, np.bincount(stratum, minlength=6) / size


def main() -> None:
    report = Report(__doc__)
    replicates, rng = report.size(2000, 8), np.random.default_rng(0)
    keys = jax.random.split(jax.random.key(0), replicates)
    unlabeled = np.column_stack([rng.normal(size=20_000), rng.uniform(-1, 1, 20_000)])
    clusters = js.Clusters(unlabeled, 10)
    names, kinds = report.size((list(MODELS), WEIGHTINGS), (["mean"], ("none", "strata")))
    table, cells = [], []
    for name in names:
        targets = [target(name, wrong, report.size(2_000_000, 2000)) for wrong in (0.0, 1.0)]
        alone = {}
        for kind in report.progress(kinds, name):
            f = partial(one, name, kind)
            for (wrong, (truth, marginal)), n in product(enumerate(targets), SIZES):
                given = Partial(f, {"marginal": marginal, "clusters": clusters})
                coef, ends, ok = js.replicate(
                    given, keys, np.full(replicates, n), np.full(replicates, 1.0 * wrong)
                )
                low, high = ends[ok, :, 0], ends[ok, :, 1]
                covers = ((low <= truth) & (truth <= high)).mean(axis=0)
                size = np.array([(high - low).mean(axis=0), ((coef[ok] - truth) ** 2).mean(axis=0)])
                width, error = (size / alone.setdefault((wrong, n), size)).mean(axis=1)
                if n == SIZES[0]:
                    table.append([name, ("right", "wrong")[wrong], kind])
                table[-1].append(
                    f"{covers.mean() * 100:.1f} ({covers.min() * 100:.1f}) / {width:.2f} / "
                    f"{error:.2f} / {100 - ok.mean() * 100:.1f}"
                )
                cells.append((n, covers.mean(), covers.min(), 1 - ok.mean()))
    table.sort(key=lambda row: (names.index(row[0]), row[1]))
    report.table("coverage", ["model", "it is", "weighting", *(f"n = {n}" for n in SIZES)], table)
    overview = []
    for n in SIZES:
        _, mean, worst, failed = np.array([cell for cell in cells if cell[0] == n]).T
        span = f"{mean.min():.1%} to {mean.max():.1%}"
        overview.append([n, len(mean), span, f"{worst.min():.1%}", f"{failed.max():.1%}"])
    header = ["labels", "cells", "coverage", "worst coefficient", "most failed fits"]
    report.table("coverage-overview", header, overview)


if __name__ == "__main__":
    main()

"""Do the default intervals cover, for every weighting and model, right or wrong?"""

from collections import namedtuple
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxstrat as js
from experiments._report import Report
from experiments._studies import percent, span, study

MODELS = {
    "mean": js.models.mean(),
    "linear": js.models.linear(),
    "logistic": js.models.logistic(),
    "poisson": js.models.poisson(),
    "softmax": js.models.softmax(3),
}
WEIGHTINGS = ("none", "importance", "strata", "strata, pool", "clusters", "raking", "predictions")
SIZES, POOL, SHIFT = (100, 300, 1000), 3000, 0.4
Rows = namedtuple("Rows", "x y guess stratum")


def label(name: str, z: jax.Array, noise: jax.Array, spread: jax.Array) -> jax.Array:
    """The model's own distribution at the predictor z, as a rising function of normal noise."""
    if name in ("mean", "linear"):
        return z + noise * spread
    u = jax.scipy.special.ndtr(noise)
    if name == "logistic":
        return 1.0 * (u > jax.nn.sigmoid(-z))
    if name == "softmax":
        return (u > jax.nn.softmax(jnp.stack([-z, 0 * z, z]), axis=0).cumsum(axis=0)[:2]).sum(0)
    rate = jnp.exp(0.5 * z)

    def count_on(state: tuple) -> tuple:
        y, k, mass, left = state
        return y + (left > 1e-12), k + 1, mass * rate / k, left - mass * rate / k

    start = 0 * z, 1, jnp.exp(-rate), u - jnp.exp(-rate)
    return jax.lax.while_loop(lambda state: (state[3] > 1e-12).any(), count_on, start)[0]


@partial(jax.jit, static_argnums=(0, 1))
def draw(name: str, size: int, wrong: float, key: jax.Array, shift: float = 0) -> Rows:
    """x is 1, a normal and a uniform. The judge sees most of the label's noise, and is biased."""
    keys = jax.random.split(key)
    x1, noise, other = jax.random.normal(keys[0], (3, size))
    x1, x2 = x1 + shift, 2 * jax.random.uniform(keys[1], (size,)) - 1
    z = 0.8 * x1 - 0.5 * x2 + wrong * (0.6 * jnp.minimum(x1**2, 4) - 0.6 + 0.5 * x1 * x2)
    spread = 1 + wrong * 0.5 * x2
    guess = label(name, 0.9 * z + 0.2, 0.9 * noise + 0.19**0.5 * other, spread)
    stratum = 2 * (1 * (guess >= 0.5) + (guess >= 1.5)) + (x1 > 0)
    return Rows(jnp.stack([x1**0, x1, x2], axis=-1), label(name, z, noise, spread), guess, stratum)


def sample(name: str, marginals: jax.Array, key: jax.Array, wrong: float, n: float) -> tuple:
    """The first n rows are labeled. All sizes share a program, through counts of 0."""
    keys = jax.random.split(key)
    pool, shifted = draw(name, POOL, wrong, keys[0]), draw(name, SIZES[-1], wrong, keys[1], SHIFT)
    return pool, shifted, jnp.arange(SIZES[-1]) < n, jnp.where(wrong, marginals[1], marginals[0])


def features(name: str, x: jax.Array) -> jax.Array | None:
    return None if name == "mean" else x


def phi(rows: Rows) -> jax.Array:
    return jnp.column_stack([rows.x[:, 1:], rows.guess[:, None] * rows.x])


def fit(name: str, kind: str, clusters: js.Clusters, data: tuple) -> js.Fit:
    pool, shifted, counts, marginal = data
    rows = shifted if kind == "importance" else Rows(*(column[: SIZES[-1]] for column in pool))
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
    return js.fit(MODELS[name], features(name, rows.x), rows.y, weighting, counts=counts)


def of_model(report: Report, name: str, fits: dict[str, partial]) -> js.Study:
    """The target is the model's best fit to a very large sample."""
    with jax.enable_x64(True):
        size, key = report.size(4_000_000, 2000), jax.random.key(1)
        large = [jax.device_get(draw(name, size, wrong, key)) for wrong in (0.0, 1.0)]
    best = [js.fit(MODELS[name], features(name, a.x), a.y, covariance=None).coef for a in large]
    marginals = np.array([np.bincount(rows.stratum, minlength=6) for rows in large])
    options = {"grid": {"wrong": [0.0, 1.0], "n": 1.0 * np.array(SIZES)}, "replicates": 2000}
    samples = Partial(partial(sample, name), marginals)
    return study(report, samples, fits, truth=lambda wrong: best[int(wrong)], **options)


def cell(each: js.Study, kind: str) -> str:
    found = each[kind]
    text = f"{found.coverage.mean() * 100:.1f}"
    if len(found.coverage) > 1:
        text += f" ({found.coverage.min() * 100:.1f})"
    if kind != "none":
        width, error = found.width / each["none"].width, each.mse_ratio(kind, "none")[0]
        text += f", {width.mean():.2f}, {error.mean():.2f}"
    return text + (f", {found.failed:.1%} failed" if found.failed >= 0.0005 else "")


def main() -> None:
    report, rng = Report(__doc__), np.random.default_rng(1)
    clusters = js.Clusters(np.c_[rng.normal(size=20_000), rng.uniform(-1, 1, 20_000)], 10)
    names, kinds = report.size((list(MODELS), WEIGHTINGS), (["mean"], ("none", "strata")))
    found = {
        m: of_model(report, m, {k: partial(fit, m, k, clusters) for k in kinds}) for m in names
    }
    table = [
        [name, state, kind, *(cell(found[name].at(wrong=wrong, n=n), kind) for n in SIZES)]
        for name, (wrong, state), kind in product(names, enumerate(["right", "wrong"]), kinds)
    ]
    report.table("coverage", ["model", "it is", "weighting", *(f"n = {n}" for n in SIZES)], table)
    overview = []
    for n in SIZES:
        cells = [f for each in found.values() for both in each.at(n=n).values() for f in both]
        means, worst = [f.coverage.mean() for f in cells], min(f.coverage.min() for f in cells)
        others = percent(worst, max(f.failed for f in cells))
        overview.append([n, len(cells), span(np.array(means)), *others])
    header = ["labels", "cells", "coverage", "worst coefficient", "most failed fits"]
    report.table("coverage-overview", header, overview)


if __name__ == "__main__":
    main()

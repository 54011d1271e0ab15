"""What do k-means strata gain, and how does that fade as features are added?

The features are independent standard normals. The label depends on the first two, through a curved
boundary that logistic regression can't draw, or in the last row through a straight one.
"""

from functools import partial

import jax
import numpy as np
from scipy.special import expit

import jaxstrat as js
from experiments._measures import coverage, paired_ratio
from experiments._report import Report

LABELS, CLUSTERS = 1000, 32
MODEL = js.models.logistic()


def draw(rng: np.random.Generator, n: int, d: int, bend: float) -> tuple[np.ndarray, np.ndarray]:
    """A column of ones and d features, and η(1|x)."""
    x = np.column_stack([np.ones(n), rng.normal(size=(n, d))])
    return x, expit(8 * (x[:, 1] + 0.5 * x[:, 2] + bend * (x[:, 2] ** 2 - 1)))


def labeled(d: int, bend: float, key: jax.Array) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(jax.random.key_data(key).tolist())
    x, eta = draw(rng, LABELS, d, bend)
    return x, rng.random(LABELS) < eta


def fit(clusters: js.Clusters | None, data: tuple[np.ndarray, np.ndarray]) -> js.Fit:
    if clusters is None:
        return js.fit(MODEL, *data)
    features = data[0][:, 1 : 1 + clusters.centers.shape[1]]
    return js.fit(MODEL, *data, js.cluster_stratify(features, pool=clusters))


def study(d: int, bend: float, pool_size: int, replicates: int) -> list[list[str]]:
    rng = np.random.default_rng(0)
    x, eta = draw(rng, 4 * pool_size, d, bend)
    target = js.fit(MODEL, x, eta, covariance=None).coef
    fitted, bayes_error = expit(x @ target), np.minimum(eta, 1 - eta).mean()
    J = x.T * (fitted * (1 - fitted)) @ x / len(x)
    pool = draw(rng, pool_size, d, bend)[0]
    used = {"all": d} | ({"the 2 that matter": 2} if d > 2 else {})
    fits = {k: partial(fit, js.Clusters(pool[:, 1 : m + 1], CLUSTERS)) for k, m in used.items()}
    options = {"truth": target, "replicates": replicates, "key": jax.random.key(0), "jit": False}
    found = js.study(partial(labeled, d, bend), fits | {"alone": partial(fit, None)}, **options)
    excess = {name: (each.errors @ J * each.errors).sum(1) / 2 for name, each in found.items()}
    setting = f"{'wrong' if bend else 'right'}, {bayes_error:.0%}", str(d)
    return [
        [*setting, name, paired_ratio(excess[name], excess["alone"]), coverage(found[name])]
        for name in used
    ]


def main() -> None:
    report = Report(__doc__)
    settings = report.size(
        [(2, 1.0), (3, 1.0), (5, 1.0), (10, 1.0), (20, 1.0), (2, 0.0)], [(2, 1.0)]
    )
    rows = [
        row
        for d, bend in report.progress(settings, "features")
        for row in study(d, bend, report.size(100_000, 10_000), report.size(500, 40))
    ]
    header = ["model, Bayes error", "features", "clustered", "excess risk ratio", "coverage"]
    report.table("clusters", header, rows)


if __name__ == "__main__":
    main()

"""What do k-means strata gain, and how does that fade as features are added?

The features are independent standard normals. The label depends on the first two, through a curved
boundary that logistic regression can't draw, or in the last row through a straight one.
"""

from functools import partial

import jax
import numpy as np
from scipy.special import expit

import jaxstrat as js
from experiments._report import Report
from experiments._studies import coverage, generator, risk_ratio, study

LABELS, CLUSTERS = 1000, 32
MODEL = js.models.logistic()


def draw(rng: np.random.Generator, n: int, d: int, bend: float) -> tuple[np.ndarray, np.ndarray]:
    """A column of ones and d features, and η(1|x)."""
    x = np.column_stack([np.ones(n), rng.normal(size=(n, d))])
    return x, expit(8 * (x[:, 1] + 0.5 * x[:, 2] + bend * (x[:, 2] ** 2 - 1)))


def labeled(d: int, bend: float, key: jax.Array) -> tuple[np.ndarray, np.ndarray]:
    rng = generator(key)
    x, eta = draw(rng, LABELS, d, bend)
    return x, rng.random(LABELS) < eta


def fit(clusters: js.Clusters | None, data: tuple[np.ndarray, np.ndarray]) -> js.Fit:
    if clusters is None:
        return js.fit(MODEL, *data)
    features = data[0][:, 1 : 1 + clusters.centers.shape[1]]
    return js.fit(MODEL, *data, js.cluster_stratify(features, pool=clusters))


def measure(report: Report, d: int, bend: float) -> list[list[str]]:
    rng, pool_size = np.random.default_rng(0), report.size(100_000, 10_000)
    x, eta = draw(rng, 4 * pool_size, d, bend)
    best, pool = js.fit(MODEL, x, eta, covariance=None), draw(rng, pool_size, d, bend)[0]
    fitted = expit(x @ best.coef)  # a right model fits η exactly, and such a fit has no sandwich
    J = (x.T * fitted * (1 - fitted)) @ x / len(x)
    used = {"all": d} | ({"the 2 that matter": 2} if d > 2 else {})
    fits = {k: partial(fit, js.Clusters(pool[:, 1 : m + 1], CLUSTERS)) for k, m in used.items()}
    given = partial(labeled, d, bend), fits | {"alone": partial(fit, None)}
    found = study(report, *given, truth=best.coef, replicates=500, tiny=40, jit=False)
    setting = f"{'wrong' if bend else 'right'}, {np.minimum(eta, 1 - eta).mean():.0%}", str(d)
    return [[*setting, k, risk_ratio(found, k, J), coverage(found[k])] for k in used]


def main() -> None:
    report, settings = Report(__doc__), [(2, 1), (3, 1), (5, 1), (10, 1), (20, 1), (2, 0)]
    rows = [row for each in settings[: report.size(None, 1)] for row in measure(report, *each)]
    header = ["model, Bayes error", "features", "clustered", "excess risk ratio", "coverage"]
    report.table("clusters", header, rows)


if __name__ == "__main__":
    main()

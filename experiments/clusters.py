"""What do k-means strata gain, and how does that fade as features are added?

The features are independent standard normals. The label depends on the first two, through a curved
boundary that logistic regression can't draw, or in the last row through a straight one.
"""

import warnings

import numpy as np
from _measures import paired_ratio
from _report import Report
from scipy.special import expit

import jaxstrat as js

LABELS, CLUSTERS = 1000, 32
MODEL = js.models.logistic()


def draw(rng: np.random.Generator, n: int, d: int, bend: float) -> tuple[np.ndarray, np.ndarray]:
    """A column of ones and d features, and η(1|x)."""
    x = np.column_stack([np.ones(n), rng.normal(size=(n, d))])
    return x, expit(8 * (x[:, 1] + 0.5 * x[:, 2] + bend * (x[:, 2] ** 2 - 1)))


def study(d: int, bend: float, pool_size: int, replicates: int) -> list[list[str]]:
    rng = np.random.default_rng(0)
    x, eta = draw(rng, 4 * pool_size, d, bend)
    target = js.fit(MODEL, x, eta, covariance=None).coef
    fitted, bayes_error = expit(x @ target), np.minimum(eta, 1 - eta).mean()
    J = x.T * (fitted * (1 - fitted)) @ x / len(x)
    pool = draw(rng, pool_size, d, bend)[0]
    clusters = {m: js.Clusters(pool[:, 1 : m + 1], CLUSTERS) for m in dict.fromkeys([d, 2])}

    fits: dict[int | None, list[js.Fit]] = {m: [] for m in [None, *clusters]}
    for _ in range(replicates):
        x, eta = draw(rng, LABELS, d, bend)
        y = rng.random(LABELS) < eta
        for m, found in fits.items():
            weighting = js.cluster_stratify(x[:, 1 : m + 1], pool=clusters[m]) if m else None
            found.append(js.fit(MODEL, x, y, weighting))

    errors = {m: np.array([fit.coef for fit in found]) - target for m, found in fits.items()}
    excess = {m: (e @ J * e).sum(1) / 2 for m, e in errors.items()}
    rows = []
    for m in clusters:
        low, high = np.array([fit.conf_int() for fit in fits[m]]).transpose(2, 0, 1)
        covered = ((low <= target) & (target <= high)).mean(0)
        rows.append(
            [
                f"{'wrong' if bend else 'right'}, {bayes_error:.0%}",
                str(d),
                "all" if m == d else "the 2 that matter",
                paired_ratio(excess[m], excess[None]),
                f"{covered.mean():.1%} ({covered.min():.1%})",
            ]
        )
    return rows


def main() -> None:
    report = Report(__doc__)
    # Among thousands of fair samples, a few look unevenly labeled.
    warnings.filterwarnings("ignore", "Some strata", js.JaxstratWarning)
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

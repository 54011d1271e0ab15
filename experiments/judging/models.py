"""Are risks, their differences, the tuned penalty and the test of a model right?"""

import warnings
from collections.abc import Callable
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegressionCV, RidgeCV

import jaxstrat as js
from experiments._report import Report
from experiments._studies import generator, percent, study
from experiments.performance._timing import timed

LOGISTIC, LINEAR, POISSON = js.models.logistic(), js.models.linear(), js.models.poisson()
PROBIT = js.models.probit()
NORMAL = js.Model(
    lambda t, x, y: -t[-1] - (y - t[:-1] @ x) ** 2 / 2 * jnp.exp(-2 * t[-1]),
    init_fn=lambda x, y: np.zeros(x.shape[1] + 1),
)
# For each model, labels from a linear predictor, and the loss there.
LABELS = {
    LOGISTIC: lambda rng, z: 1.0 * (rng.random(len(z)) < expit(z)),
    PROBIT: lambda rng, z: 1.0 * (rng.normal(size=len(z)) < z),
    LINEAR: lambda rng, z: z + rng.normal(size=len(z)),
    NORMAL: lambda rng, z: z + rng.normal(size=len(z)),
    POISSON: lambda rng, z: rng.poisson(np.exp(z / 2)),
}
LOSSES = {LOGISTIC: lambda z, y: np.logaddexp(0, z) - y * z, LINEAR: lambda z, y: (y - z) ** 2 / 2}
NAMES = {
    LOGISTIC: "logistic",
    LINEAR: "linear",
    NORMAL: "normal, your own",
    POISSON: "Poisson",
    PROBIT: "probit",
}


def draw(
    rng: np.random.Generator, model: js.Model, n: int, coef: np.ndarray, bend: float = 0.0
) -> tuple:
    x = np.c_[np.ones(n), rng.normal(size=(n, len(coef) - 1))]
    return x, LABELS[model](rng, x @ coef + bend * (x[:, 1] ** 2 - 1))


def risks(
    report: Report, model: js.Model, n: int, p: int, extra: float, judged: bool = False
) -> list[str]:
    """Two columns against all p, of which the others have this coefficient."""
    rng, coef, loss = np.random.default_rng(0), np.r_[0, 1, np.full(p - 2, extra)], LOSSES[model]
    new_x, new_y = draw(rng, model, 200_000, coef)
    candidates = {"two": (model, {"columns": [0, 1]}), "all": model}

    def compared(key: jax.Array) -> tuple[js.Comparison, np.ndarray]:
        """With each fit's own risk."""
        x, y = draw(rng := generator(key), model, 10 * n, coef)
        judge = y + 0.3 * rng.normal(size=len(y))
        weighting = js.learned(judge[:n], pool=judge, pool_x=x) if judged else None
        found = js.compare(candidates, x[:n], y[:n], weighting)
        losses = (loss(new_x[:, : len(f.coef)] @ f.coef, new_y) for f in found.fits.values())
        return found, np.array([each.mean() for each in losses])

    def gap(x: np.ndarray, y: np.ndarray) -> float:
        fits = (js.fit(model, x, y, counts=1 - own, covariance=None) for own in np.eye(n))
        exact = np.mean([loss(x[i] @ fit.coef, y[i]) for i, fit in enumerate(fits)])
        return abs(js.compare(candidates, x, y).risk[1] / exact - 1)

    given = {"risk": lambda both: both[0].risks, "difference": lambda both: both[0].differences}
    truth = {"risk": itemgetter(1), "difference": lambda both: both[1] - both[1][both[0].best]}
    risk, difference = study(
        report, compared, given, truth=truth, replicates=600, tiny=2, jit=False
    ).values()
    gaps = "" if judged else f"{max(gap(*draw(rng, model, n, coef)) for _ in range(3)):.2%}"
    setting = f"{NAMES[model]}, {n} × {p}{', learned' * judged}", "wrong" if extra else "right"
    # The best one's difference is 0, and always covered.
    return [
        *setting,
        gaps,
        f"{risk.se[1]:.3f}",
        *percent(risk.coverage[1], difference.coverage.sum() - 1),
    ]


def penalties(model: js.Model, n: int, p: int, draws: int) -> list[str]:
    rng, coef, loss = np.random.default_rng(0), np.linspace(-2, 2, p) / p**0.5, LOSSES[model]
    new_x = draw(rng, model, 20_000, coef)[0]
    mean, grid = (
        (expit if model is LOGISTIC else np.asarray)(new_x @ coef),
        np.geomspace(1e-4, 10, 11),
    )

    def by_folds(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        def risk(penalty: float) -> float:
            fit = partial(js.fit, model, x, y, penalty=penalty, covariance=None)
            folds = (np.arange(n) % 10 == k for k in range(10))
            return sum(loss(x[out] @ fit(counts=~out).coef, y[out]).sum() for out in folds)

        return js.fit(model, x, y, penalty=min(grid, key=risk)).coef

    def by_scikit_learn(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        options = {"cv": 10, "fit_intercept": False}
        if model is LINEAR:
            return RidgeCV(n * grid, scoring="neg_mean_squared_error", **options).fit(x, y).coef_
        return (
            LogisticRegressionCV(Cs=1 / (n * grid), scoring="neg_log_loss", **options)
            .fit(x, y)
            .coef_[0]
        )

    ways: list[Callable] = [
        lambda x, y: js.fit(model, x, y, penalty="auto").coef,
        by_folds,
        by_scikit_learn,
    ]
    found = []
    for x, y in (draw(rng, model, n, coef) for _ in range(draws)):
        each = [timed(partial(way, x, y)) for way in ways]
        found.append(
            [(t, np.mean(loss(new_x @ c, mean) - loss(new_x @ coef, mean))) for t, c in each]
        )
    times, excess = np.sum(found, 0).T
    ratios = (f"{a[0] / a[k]:.2f}" for k in (1, 2) for a in (excess, times))
    return [f"{NAMES[model]}, {n} × {p}", *ratios]


def tests(model: js.Model, p: int, draws: int) -> list[str]:
    def rejected(n: int, bend: float, draws: int) -> str:
        rng, coef = np.random.default_rng(n), np.r_[0, 1, np.full(p - 2, 0.3)]
        fits = (
            js.fit(model, *draw(rng, model, n, coef, bend), covariance=None) for _ in range(draws)
        )
        return f"{np.mean([fit.specification_test().p_value < 0.05 for fit in fits]):.1%}"

    return [
        f"{NAMES[model]}, {p} columns",
        rejected(100, 0, draws),
        rejected(500, 0, draws),
        rejected(500, 0.5, draws // 4),
    ]


def main() -> None:
    report = Report(__doc__)
    first = slice(report.size(None, 1))
    warnings.simplefilter("ignore")
    settings = [(LOGISTIC, 200, p, extra) for p, extra in [(3, 0.0), (10, 0.0), (10, 0.2)]]
    settings += [(LINEAR, 100, 15, 0.15), *((*one, True) for one in settings[1:])]
    header = ["model", "the small one is", "gap to leave-one-out", "se", "risk covered"]
    report.table(
        "risks", [*header, "difference covered"], [risks(report, *a) for a in settings[first]]
    )

    settings = [(LOGISTIC, 100, 20), (LOGISTIC, 500, 50), (LINEAR, 100, 60)][first]
    header = ["model", "excess risk, over ten folds of js.fit", "time", "over scikit-learn's"]
    report.table("tuned", [*header, "time"], [penalties(*a, report.size(20, 1)) for a in settings])

    settings = [(LOGISTIC, 3), (LOGISTIC, 8), (LINEAR, 4), (POISSON, 4), (NORMAL, 4), (PROBIT, 5)]
    rows = [tests(*one, report.size(400, 4)) for one in [*settings, (POISSON, 8)][first]]
    report.table("specification", ["model", "right, 100 labels", "right, 500", "bent, 500"], rows)


if __name__ == "__main__":
    main()

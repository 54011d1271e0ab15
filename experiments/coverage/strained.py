"""Do the intervals hold where the usual ones fail, for the worst coefficient too?"""

from functools import partial
from operator import itemgetter

import numpy as np
from numpy.random import Generator

import jaxstrat as js
from experiments._report import Report
from experiments._studies import each_case, over_symmetric, percent, unflagged_misses

# A fit, and the true value of each coefficient.
Draw = tuple[js.Fit, np.ndarray]
INSTRUMENTED = js.Equations(lambda slope, x, y: (y - slope * x[0]) * x[1], 0.0)


def regression(model: str, n: int, p: int, rng: Generator, judged: bool = False) -> Draw:
    """The features have a correlation of 0.3. Three coefficients are far from 0."""
    rows = 10 * n if judged else n
    x = 0.7**0.5 * rng.normal(size=(rows, p)) + 0.3**0.5 * rng.normal(size=(rows, 1))
    x[:, 0] = 1
    theta = np.r_[-0.5, 1.5, -1.0, np.zeros(p - 3)] * {"logistic": 1, "probit": 0.6}.get(model, 0.4)
    z, weighting = x @ theta, None
    y = {
        "logistic": rng.logistic(size=rows) < z,
        "probit": rng.normal(size=rows) < z,
        "poisson": rng.poisson(np.exp(z + 1)),
    }[model]
    theta[0] += model == "poisson"
    if judged:
        guess = y ^ (rng.random(rows) < 0.1)
        weighting = js.prediction_powered(guess[:n], pool_x=x, pool_y_pred=guess)
    return js.fit(getattr(js.models, model)(), x[:n], y[:n], weighting, throw=False), theta


def instrument(strength: float, rng: Generator) -> Draw:
    z, u, v = rng.normal(size=(3, 200))
    x = strength * z + u
    return js.fit(INSTRUMENTED, (x, z), x + 0.95 * u + 0.3 * v, throw=False), np.ones(1)


def skewed_mean(n: int, rng: Generator) -> Draw:
    known, rest = rng.normal(size=(2, 10 * n))
    y, weighting = np.exp(0.8 * known + 0.6 * rest), js.learned(known[:n], pool=known)
    return js.fit(js.models.mean(), None, y[:n], weighting, throw=False), np.exp([0.5])


PROBLEMS = {
    "logistic, 100 parameters, 1,000 labels": partial(regression, "logistic", 1000, 100),
    "logistic, 60 parameters, 300 labels": partial(regression, "logistic", 300, 60),
    "logistic, 12 parameters, 60 labels": partial(regression, "logistic", 60, 12),
    "logistic, 8 parameters, 300 labels": partial(regression, "logistic", 300, 8),
    "logistic with a judge, 30 parameters, 300 labels": partial(
        regression, "logistic", 300, 30, judged=True
    ),
    "probit, 40 parameters, 200 labels": partial(regression, "probit", 200, 40),
    "Poisson, 40 parameters, 200 labels": partial(regression, "poisson", 200, 40),
    "an instrument with F near 1.5": partial(instrument, 0.05),
    "an instrument with F near 9": partial(instrument, 0.2),
    "a lognormal mean, learned, 100 labels": partial(skewed_mean, 100),
    "a lognormal mean, learned, 300 labels": partial(skewed_mean, 300),
}


def main() -> None:
    report, lines = Report(__doc__), []
    given = lambda rng, case: PROBLEMS[case](rng), {"fit": itemgetter(0)}
    for name, found in each_case(
        report, list(PROBLEMS), *given, truth=itemgetter(1), replicates=400
    ):
        fit, (symmetric, widths) = found["fit"], over_symmetric(found["fit"])
        covers = symmetric.mean(0).min(), fit.coverage.min(), fit.coverage.mean()
        shares = percent(*covers, unflagged_misses(fit).max(), fit.flagged, fit.failed)
        lines.append([name, *shares, f"{np.median(widths):.2f}"])
    header = ["problem", "symmetric: worst", "default: worst", "mean", "misses with no flag: worst"]
    report.table("strained", [*header, "flagged", "failed", "width ratio"], lines)


if __name__ == "__main__":
    main()

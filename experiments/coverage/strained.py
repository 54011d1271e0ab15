"""Do the intervals hold where the usual ones fail, for the worst coefficient too?"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

import jaxstrat as js
from experiments._report import Report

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


def measure(problem: Callable[[Generator], Draw], draws: int) -> list[str]:
    rng = np.random.default_rng(0)
    found = [(fit, truth) for fit, truth in (problem(rng) for _ in range(draws)) if fit.ok]
    truth, flagged = found[0][1], np.array([fit.flags > 0 for fit, _ in found])
    plain, default = (np.array([f.conf_int(symmetric=s) for f, _ in found]) for s in (True, False))
    missed_by_plain, missed = ((a[..., 0] > truth) | (a[..., 1] < truth) for a in (plain, default))
    shares = (
        1 - missed_by_plain.mean(0).max(),
        1 - missed.mean(0).max(),
        1 - missed.mean(),
        (missed & ~flagged[:, None]).mean(0).max(),
        flagged.mean(),
        1 - len(found) / draws,
    )
    width = np.median(np.diff(default) / np.diff(plain))
    return [*(f"{share:.1%}" for share in shares), f"{width:.2f}"]


def main() -> None:
    report = Report(__doc__)
    warnings.simplefilter("ignore", js.JaxstratWarning)
    names = report.progress(report.size(list(PROBLEMS), list(PROBLEMS)[3:4]), "problems")
    lines = [[name, *measure(PROBLEMS[name], report.size(400, 4))] for name in names]
    header = ["problem", "symmetric: worst", "default: worst", "mean", "misses with no flag: worst"]
    report.table("strained", [*header, "flagged", "failed", "width ratio"], lines)


if __name__ == "__main__":
    main()

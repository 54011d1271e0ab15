"""Kinds of problem, each of which draws its own severity anew for every data set."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

Generator = np.random.Generator


class Draw(NamedTuple):
    """One data set, and the coefficients that its intervals should hold.

    `known` is a prediction or some features for each row of a pool whose first rows are labeled.
    """

    x: np.ndarray
    y: np.ndarray
    truth: np.ndarray
    groups: np.ndarray | None = None
    known: np.ndarray | None = None
    ratio: np.ndarray | None = None


class Problem(NamedTuple):
    model: str
    draw: Callable[[Generator], Draw]
    weighting: str | None = None
    labels: int = 300


def _design(rng: Generator, n: int, p: int) -> np.ndarray:
    z = rng.normal(size=(n, p - 1)) + rng.uniform(0, 0.7) * rng.normal(size=(n, 1))
    return np.column_stack([np.ones(n), z])


def _lognormal(rng: Generator, n: int, low: float, high: float) -> np.ndarray:
    """Positive, with a mean of 1."""
    sigma = rng.uniform(low, high)
    return rng.lognormal(-(sigma**2) / 2, sigma, n)


def _linear(rng: Generator, x: np.ndarray, noise: np.ndarray, **more: np.ndarray) -> Draw:
    truth = rng.normal(size=x.shape[1])
    return Draw(x, x @ truth + noise, truth, **more)


def _glm(rng: Generator, model: str, rates: tuple[float, float], n: int = 300, p: int = 4) -> Draw:
    x, rate = _design(rng, n, p), rng.uniform(*rates)
    slopes = rng.normal(size=p - 1) * 0.6 / np.sqrt(p - 1)
    truth = np.append(logit(rate) if model == "logistic" else np.log(rate), slopes)
    y = rng.random(n) < expit(x @ truth) if model == "logistic" else rng.poisson(np.exp(x @ truth))
    return Draw(x, 1.0 * y, truth)


def _classes(rng: Generator, shares: tuple[float, float]) -> Draw:
    x, truth = _design(rng, 300, 4), 0.3 * rng.normal(size=(2, 4))
    truth[1, 0] = np.log(2 * rng.uniform(*shares))
    scores = np.column_stack([np.zeros(300), x @ truth.T]) + rng.gumbel(size=(300, 3))
    return Draw(x, scores.argmax(1), truth.ravel())


def _uneven_noise(rng: Generator, n: int = 300, p: int = 4) -> Draw:
    x = _design(rng, n, p)
    return _linear(rng, x, rng.normal(size=n) * np.exp(rng.uniform(0, 0.3) * x[:, 1]))


def _mean_of(noise: Callable[[Generator], np.ndarray]) -> Callable[[Generator], Draw]:
    return lambda rng: _linear(rng, np.ones((300, 1)), noise(rng))


def _pareto(rng: Generator) -> np.ndarray:
    index = rng.uniform(1.5, 3)
    return rng.pareto(index, 300) - 1 / (index - 1)


def _mostly_zeros(rng: Generator) -> np.ndarray:
    share = rng.uniform(0.05, 0.3)
    return (rng.random(300) < share) * _lognormal(rng, 300, 0.5, 1.5) - share


def _skewed_noise(rng: Generator) -> Draw:
    return _linear(rng, _design(rng, 300, 4), _lognormal(rng, 300, 1, 2) - 1)


def _skewed_feature(rng: Generator) -> Draw:
    x = _design(rng, 300, 4)
    x[:, 1] = _lognormal(rng, 300, 1, 2)
    return _linear(rng, x, rng.normal(size=300) * (1 + x[:, 1]) ** rng.uniform(0, 1))


def _wild_counts(rng: Generator) -> Draw:
    x, _, truth, *_ = _glm(rng, "poisson", (1, 5))
    return Draw(x, 1.0 * rng.poisson(np.exp(x @ truth) * _lognormal(rng, 300, 1, 1.7)), truth)


def _uneven_ratio(rng: Generator) -> Draw:
    shift, z = rng.uniform(0.8, 1.6), rng.normal(size=300)
    y = z + rng.normal(size=300)
    return Draw(np.ones((300, 1)), y, np.array([shift]), ratio=np.exp(shift * z))


def _rare_level(rng: Generator, skewed: bool) -> Draw:
    x = _design(rng, 300, 4)
    x[:, 1] = np.arange(300) < rng.integers(2, 12)
    noise = _lognormal(rng, 300, 0.5, 1.2) - 1 if skewed else rng.normal(size=300)
    return _linear(rng, x, noise * np.where(x[:, 1], rng.uniform(0.5, 3), 1))


def _grouped(
    rng: Generator,
    count: tuple[int, int] = (30, 60),
    spread: float = 0.2,
    largest: float = 0.0,
    treated: tuple[int, int] | None = None,
    p: int = 4,
) -> Draw:
    size = rng.integers(*count)
    share = rng.lognormal(0, spread, size)
    share *= (1 - largest) / share.sum()
    share[0] += largest
    groups = np.append(np.arange(size), rng.choice(size, 300 - size, p=share))
    x = _design(rng, 300, p)
    x[:, 2::2] += rng.normal(size=x[:size, 2::2].shape)[groups]
    x[:, 1] = groups < (size // 2 if treated is None else rng.integers(*treated))
    noise = rng.uniform(0, 1) * rng.normal(size=size)[groups] + rng.normal(size=300)
    return _linear(rng, x, noise, groups=groups)


def _events_in_groups(rng: Generator) -> Draw:
    groups, rate, size = np.arange(300) // 10, rng.uniform(0.03, 0.15), rng.uniform(1, 10)
    y = rng.random(300) < rng.beta(size * rate, size * (1 - rate), 30)[groups]
    return Draw(np.ones((300, 1)), 1.0 * y, np.array([rate]), groups)


def _predicted(rng: Generator, n: int, p: int, tails: str = "") -> Draw:
    x, size = _design(rng, 10 * n, p), 10 * n
    seen, unseen = rng.normal(size=(2, size))
    if tails == "seen":
        seen = _lognormal(rng, size, 1, 2) - 1
    if tails == "unseen":
        unseen = _lognormal(rng, size, 1, 2) - 1
    if tails == "both":
        seen = _lognormal(rng, size, 1, 2) - 1
        unseen *= 1 + seen
    unseen *= rng.uniform(0.2, 0.7)
    draw = _linear(rng, x, seen + unseen)
    return draw._replace(known=draw.y - unseen)


def _useless_features(rng: Generator) -> Draw:
    return _uneven_noise(rng, 3000)._replace(known=rng.normal(size=(3000, 60)))


def _logistic(rates: tuple[float, float], n: int = 300, p: int = 4) -> Problem:
    return Problem("logistic", partial(_glm, model="logistic", rates=rates, n=n, p=p), None, n)


def _poisson(rates: tuple[float, float]) -> Problem:
    return Problem("poisson", partial(_glm, model="poisson", rates=rates))


def _with_predictions(n: int, p: int, tails: str = "", weighting: str = "predictions") -> Problem:
    return Problem("linear", partial(_predicted, n=n, p=p, tails=tails), weighting, n)


PROBLEMS = {
    "ordinary": {
        "linear": Problem("linear", _uneven_noise),
        "logistic": _logistic((0.2, 0.5)),
        "Poisson": _poisson((1, 5)),
        "three classes": Problem("softmax", partial(_classes, shares=(0.2, 0.5))),
        "an exponential mean": Problem("linear", _mean_of(lambda g: g.exponential(size=300) - 1)),
        "30 to 60 groups": Problem("linear", _grouped),
        "with predictions": _with_predictions(300, 4),
        "with strata": _with_predictions(300, 4, weighting="strata"),
    },
    "rare events": {
        "logistic, 1.5–6%": _logistic((0.015, 0.06)),
        "Poisson, 1.5–6%": _poisson((0.015, 0.06)),
        "a class of 1.5–6%": Problem("softmax", partial(_classes, shares=(0.015, 0.06))),
        "events that cluster": Problem("linear", _events_in_groups),
        "a level of 2–11 rows": Problem("linear", partial(_rare_level, skewed=False)),
        "the same, skewed": Problem("linear", partial(_rare_level, skewed=True)),
    },
    "heavy tails": {
        "a lognormal mean": Problem("linear", _mean_of(lambda g: _lognormal(g, 300, 1, 2.5) - 1)),
        "a Pareto mean": Problem("linear", _mean_of(_pareto)),
        "a mean of mostly zeros": Problem("linear", _mean_of(_mostly_zeros)),
        "lognormal noise": Problem("linear", _skewed_noise),
        "a lognormal feature": Problem("linear", _skewed_feature),
        "overdispersed counts": Problem("poisson", _wild_counts),
        "lognormal importance weights": Problem("linear", _uneven_ratio, "importance"),
        "a tail that is predicted": _with_predictions(300, 1, "seen"),
        "a tail that is roughly predicted": _with_predictions(300, 1, "both"),
        "a tail that is not predicted": _with_predictions(300, 1, "unseen"),
    },
    "unbalanced groups": {
        "1–5 treated groups": Problem("linear", partial(_grouped, treated=(1, 6))),
        "lognormal sizes": Problem("linear", partial(_grouped, spread=1.5)),
        "one with 40% of the rows": Problem("linear", partial(_grouped, largest=0.4)),
        "10–15 groups": Problem("linear", partial(_grouped, count=(10, 16), spread=0.7)),
    },
    "many parameters": {
        "linear, 30 for 150 labels": Problem(
            "linear", partial(_uneven_noise, n=150, p=30), None, 150
        ),
        "linear, 15 for 30–60 groups": Problem("linear", partial(_grouped, spread=0.7, p=15)),
        "logistic, 15 for 150": _logistic((0.2, 0.5), 150, 15),
        "predictions, 30 for 150": _with_predictions(150, 30),
        "raking on 60 useless features": Problem("linear", _useless_features, "raking"),
    },
}

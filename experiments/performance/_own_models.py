"""Each model of _log_probs.py with its start, its labels and a peer that fits it.

Every peer takes features with no constant, and gives its results in the order of `fit.coef`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.base.model import GenericLikelihoodModel

import jaxstrat as js
from experiments.performance._log_probs import (
    OTHER,
    SLOPES,
    Generator,
    classes,
    counts,
    lifetimes,
    line,
    logistic,
    mixture,
    negative_binomial,
    network,
    some_class,
    weibull,
    zero_inflated,
)


class Case(NamedTuple):
    model: js.Model
    labels: Callable[[Generator, np.ndarray], Any]
    peer: str
    theirs: Callable[[np.ndarray, Any], tuple[np.ndarray, np.ndarray]]


def with_one(x: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(x)), x])


def by_logit(x: np.ndarray, y: np.ndarray) -> tuple:
    result = sm.Logit(y, with_one(x)).fit(disp=False)
    return result.params, result.bse


def by_negative_binomial(x: np.ndarray, y: np.ndarray) -> tuple:
    result = sm.NegativeBinomial(y, with_one(x)).fit(disp=False)
    (*coef, alpha), (*se, of_alpha) = result.params, result.bse
    return np.array([*coef, -np.log(alpha)]), np.array([*se, of_alpha / alpha])


def by_mnlogit(x: np.ndarray, y: np.ndarray) -> tuple:
    result = sm.MNLogit(y, with_one(x)).fit(disp=False)
    return tuple(np.append(a[0], a[1:].T) for a in (result.params, result.bse))


def by_zero_inflated(x: np.ndarray, y: np.ndarray) -> tuple:
    result = sm.ZeroInflatedPoisson(y, with_one(x)).fit(disp=False, maxiter=100)
    return result.params, result.bse


def by_phreg(x: np.ndarray, y: tuple) -> tuple:
    result = sm.PHReg(y[0], x, y[1], ties="efron").fit()
    return result.params, result.bse


def by_search(log_prob: Callable[..., Any], init: Any) -> Callable[[np.ndarray, Any], tuple]:
    """statsmodels has no class for this model, so it takes the same formula in NumPy."""
    leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, init))
    start, ends = np.hstack([a.ravel() for a in leaves]), np.cumsum([a.size for a in leaves])

    def fit(x: np.ndarray, y: Any) -> tuple:
        def total(theta: np.ndarray) -> float:
            parts = [v.reshape(a.shape) for v, a in zip(np.split(theta, ends), leaves)]  # noqa: B905
            return log_prob(jax.tree.unflatten(structure, parts), x.T, y, np).sum()

        model = GenericLikelihoodModel(x[:, 0], np.zeros((len(x), len(start))), total, hasconst=0)
        result = model.fit(start, "bfgs", maxiter=500, disp=False)
        return result.params, result.bse

    return fit


def generic(log_prob: Callable[..., Any], init: Any, labels: Callable[..., Any]) -> Case:
    model = js.Model(log_prob, init)
    return Case(model, labels, "GenericLikelihoodModel", by_search(log_prob, init))


def softmax(k: int) -> Case:
    return Case(js.Model(classes, line(k - 1), classes=k), some_class(k), "MNLogit", by_mnlogit)


_NETWORK = {"in": 2 * np.stack([SLOPES, OTHER]), "out": np.array([2.0, -2.0])}

CASES = {
    "logistic": Case(
        js.Model(logistic, line()),
        lambda rng, x: 1.0 * (rng.random(len(x)) < expit(x @ SLOPES - 0.5)),
        "Logit",
        by_logit,
    ),
    "negative binomial": Case(
        js.Model(negative_binomial, {"mean": line(), "size": 0.0}),
        counts,
        "NegativeBinomial",
        by_negative_binomial,
    ),
    "three classes": softmax(3),
    "zero-inflated Poisson": Case(
        js.Model(zero_inflated, {"gate": 0.0, "rate": line()}),
        lambda rng, x: rng.poisson(np.exp(1 + x @ SLOPES)) * (rng.random(len(x)) > 0.3),
        "ZeroInflatedPoisson",
        by_zero_inflated,
    ),
    "Weibull survival": generic(weibull, {"scale": line(), "shape": 0.0}, lifetimes),
    "a mixture of two regressions": generic(
        mixture,
        {"high": line(at=1), "low": line(at=-1), "odds": 0.0, "sd": 0.0},
        lambda rng, x: rng.normal(
            np.where(rng.random(len(x)) < 0.4, 2 + x @ SLOPES, x @ OTHER - 2)
        ),
    ),
    "a network with two hidden units": generic(
        network,
        jax.tree.map(lambda a: a / 2, _NETWORK),
        lambda rng, x: rng.normal(np.tanh(x @ _NETWORK["in"].T) @ _NETWORK["out"]),
    ),
    "Cox, built in": Case(js.models.cox(), lifetimes, "PHReg", by_phreg),
}

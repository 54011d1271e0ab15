"""Models as a researcher writes them, each with a way to draw labels and a peer that fits it.

Every peer takes features with no constant, and gives its results in the order of `fit.coef`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
from jax.scipy.special import gammaln
from scipy.special import expit
from statsmodels.base.model import GenericLikelihoodModel

import jaxstrat as js

D = 4
SLOPES, OTHER = np.array([0.5, -0.5, 0.25, 0.0]), np.array([-0.5, 0.0, 0.5, 0.25])
Generator = np.random.Generator


class Case(NamedTuple):
    model: js.Model
    labels: Callable[[Generator, np.ndarray], Any]
    peer: str
    theirs: Callable[[np.ndarray, Any], tuple[np.ndarray, np.ndarray]]


def line(*shape: int, at: Any = 0.0) -> dict[str, np.ndarray]:
    return {"b": np.zeros(shape) + at, "w": np.zeros((*shape, D))}


def index(params: dict[str, Any], x: Any) -> Any:
    return params["w"] @ x + params["b"]


def logistic(params: Any, x: Any, y: Any) -> Any:
    z = index(params, x)
    return y * z - jax.nn.softplus(z)


def negative_binomial(params: Any, x: Any, y: Any) -> Any:
    mean, r = jnp.exp(index(params["mean"], x)), jnp.exp(params["size"])
    ways = gammaln(y + r) - gammaln(r) - gammaln(y + 1)
    return ways + r * jnp.log(r / (r + mean)) + y * jnp.log(mean / (r + mean))


def classes(params: Any, x: Any, y: Any) -> Any:
    return jax.nn.log_softmax(jnp.concatenate([jnp.zeros(1), index(params, x)]))[y]


def zero_inflated(params: Any, x: Any, y: Any) -> Any:
    z, gate = index(params["rate"], x), params["gate"]
    count = jax.nn.log_sigmoid(-gate) + y * z - jnp.exp(z) - gammaln(y + 1)
    return jnp.where(y == 0, jnp.logaddexp(jax.nn.log_sigmoid(gate), count), count)


def weibull(params: Any, x: Any, y: Any, xp: Any = jnp) -> Any:
    z = xp.exp(params["shape"]) * (xp.log(y[0]) - index(params["scale"], x))
    return y[1] * (params["shape"] + z) - xp.exp(z)


def mixture(params: Any, x: Any, y: Any, xp: Any = jnp) -> Any:
    high, low = ((y - index(params[k], x)) / xp.exp(params["sd"]) for k in ("high", "low"))
    both = xp.logaddexp(params["odds"] - high**2 / 2, -(low**2) / 2)
    return both - xp.logaddexp(0.0, params["odds"]) - params["sd"]


def network(params: Any, x: Any, y: Any, xp: Any = jnp) -> Any:
    hidden = xp.tanh(params["in"] @ x)
    return -((y - params["out"] @ hidden) ** 2) / 2


def counts(rng: Generator, x: np.ndarray) -> np.ndarray:
    return rng.poisson(rng.gamma(2, np.exp(1 + x @ SLOPES) / 2))


def lifetimes(rng: Generator, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    life, end = rng.weibull(1.5, len(x)) * np.exp(x @ SLOPES), rng.exponential(2, len(x))
    return np.minimum(life, end), 1.0 * (life < end)


def some_class(k: int) -> Callable[[Generator, np.ndarray], np.ndarray]:
    slopes = np.random.default_rng(k).normal(size=(D, k)) / 3
    return lambda rng, x: (x @ slopes + rng.gumbel(size=(len(x), k))).argmax(1)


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

        model = GenericLikelihoodModel(x[:, 0], np.empty((len(x), len(start))), total, hasconst=0)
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

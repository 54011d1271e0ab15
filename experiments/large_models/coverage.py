"""Do intervals for predictions cover: of networks, of last layers, and with few labels a parameter?

The target is the prediction of the same penalized model, fitted to a very large sample.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import sparse
from scipy.special import expit

import jaxstrat as js
from experiments._report import Report
from experiments._studies import generator, percent, study, unflagged_misses

POINTS = 10


class Case(NamedTuple):
    """`draw(rng, n)` gives x, y and a start. `predict(params, x)` takes dense rows."""

    name: str
    labels: int
    penalty: float
    draws: int
    population: int
    model: js.Model
    draw: Callable[..., tuple[Any, np.ndarray, Any]]
    predict: Callable[[Any, np.ndarray], jax.Array]
    solver: Any = js.Newton()


def network(units: int, labels: int, penalty: float, draws: int, adam: bool = False) -> Case:
    def predict(p: dict[str, jax.Array], x: np.ndarray) -> jax.Array:
        return jnp.tanh(x @ p["w"] + p["b"]) @ p["v"] + p["c"]

    def draw(rng: np.random.Generator, n: int) -> tuple:
        x = rng.normal(size=(n, 2))
        y = np.sin(2 * x[:, 0]) + x[:, 0] * x[:, 1] / 2 + 0.3 * rng.normal(size=n)
        w, b, v = rng.normal(size=(2, units)), *rng.normal(size=(2, units))
        return x, y, {"w": w / 2**0.5, "b": b / 2, "v": v / units**0.5, "c": 0.0}

    model = js.Model(lambda p, x, y: -((y - predict(p, x)) ** 2) / 2)
    name, solver = f"{units} units{', Adam' * adam}", optax.adam(0.05) if adam else js.Newton()
    return Case(name, labels, penalty, draws, 8000, model, draw, predict, solver)


def chance(theta: jax.Array, x: np.ndarray) -> jax.Array:
    return jax.nn.sigmoid(x @ theta)


def last_layer(p: int, each: int, draws: int) -> Case:
    """Logistic regression on random features of ten variables, which it only approximates."""
    w = np.random.default_rng(p).normal(size=(10, p)) / 10**0.5

    def draw(rng: np.random.Generator, n: int) -> tuple:
        z = rng.normal(size=(n, 10))
        y = rng.logistic(size=n) < 2 * z[:, 0] + z[:, 1] * z[:, 2] - np.abs(z[:, 3])
        return np.maximum(z @ w + np.linspace(-1, 1, p), 0), y, None

    name = f"a last layer of {p}"
    return Case(name, each * p, 1 / (each * p), draws, 100_000, js.models.logistic(), draw, chance)


def words(p: int, labels: int, strength: float, draws: int) -> Case:
    theta = np.random.default_rng(p).normal(size=p)

    def draw(rng: np.random.Generator, n: int) -> tuple:
        index = (p * rng.random(30 * n) ** 5).astype(int)
        x = sparse.csr_array((np.full(30 * n, 0.25), index, 30 * np.arange(n + 1)), (n, p))
        return x, rng.random(n) < expit(x @ theta), None

    model = js.models.logistic()
    return Case(f"{p:,} words", labels, strength / labels, draws, 400_000, model, draw, chance)


def measure(report: Report, case: Case) -> list[str]:
    rng = np.random.default_rng(0)
    points = case.draw(rng, POINTS)[0]
    f = partial(case.predict, x=points.toarray() if sparse.issparse(points) else points)

    def fit(data: tuple, **options: Any) -> js.Fit:
        options |= {"init": data[2], "penalty": case.penalty, "solver": case.solver}
        return js.fit(case.model, *data[:2], throw=False, **options)

    truth = f(
        fit(case.draw(rng, report.size(case.population, case.labels)), covariance=None).params
    )
    given = lambda key: case.draw(generator(key), case.labels), {"fit": partial(fit, quantities=f)}
    found = study(report, *given, truth=truth, replicates=case.draws, tiny=2, jit=False)["fit"]
    (low, high), mean = found.intervals[found.ok].T, (found.truth + found.bias)[:, None]
    shares = 1 - found.failed, found.flagged, found.coverage.mean(), found.coverage.min()
    shares += unflagged_misses(found).mean(), np.mean((low <= mean) & (mean <= high))
    settings = [case.name, f"{case.labels:,}", f"{case.penalty:.2g}", str(case.draws)]
    return [*settings, *percent(*shares), f"{np.median(found.se / found.sd):.2f}"]


def cases() -> list[Case]:
    return [
        last_layer(100, 2, 200),
        last_layer(100, 5, 200),
        last_layer(100, 10, 200),
        last_layer(384, 2, 60),
        words(5000, 4000, 30.0, 60),
        words(5000, 4000, 3.0, 60),
        words(3000, 3000, 0.1, 60),
        words(20_000, 500, 1.0, 60),
        words(20_000, 500, 0.03, 60),
        network(20, 400, 1e-3, 100),
        network(20, 1000, 3e-3, 60, adam=True),
        network(50, 500, 1e-3, 30),
        network(200, 500, 3e-3, 15),
    ]


def main() -> None:
    report = Report(__doc__)
    header = ["model", "labels", "penalty", "draws", "fitted", "flagged", "covered", "worst point"]
    header += ["missed, with no flag", "the fits' mean is covered", "se over spread"]
    lines = [measure(report, case) for case in cases()[: report.size(None, 1)]]
    report.table("large-coverage", header, lines)


if __name__ == "__main__":
    main()

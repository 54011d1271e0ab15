"""How fast are a user's own models, and does it matter how one is spelled?"""

import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

import jaxstrat as js
from experiments._report import Report
from experiments.performance._log_probs import D, line
from experiments.performance._own_models import CASES, Case, softmax
from experiments.performance._races import HEADER, PEER_SHARE, Race, numbers, run
from experiments.performance._timing import timed

SPELLINGS = {
    "theta @ x": (np.zeros(D + 1), lambda t, x: t @ x),
    "(theta * x).sum()": (np.zeros(D + 1), lambda t, x: (t * x).sum()),
    "theta[0] + x[1:] @ theta[1:]": (np.zeros(D + 1), lambda t, x: t[0] + x[1:] @ t[1:]),
    'p["b"] + p["w"] @ x[1:]': (line(), lambda p, x: p["b"] + p["w"] @ x[1:]),
    'jnp.einsum("ij,j", W, x)[0]': (np.zeros((1, D + 1)), lambda W, x: jnp.einsum("ij,j", W, x)[0]),
    "sum(a * x[j] for j, a in enumerate(p))": (
        (0.0,) * (D + 1),
        lambda p, x: sum(a * x[j] for j, a in enumerate(p)),
    ),
}


def draw(case: Case, n: int, size: int) -> list[tuple[np.ndarray, Any]]:
    rng = np.random.default_rng(0)
    return [(x, case.labels(rng, x)) for x in rng.normal(size=(size, n, D))]


def in_a_batch(model: js.Model, samples: list[Any]) -> Any:
    one, stacked = partial(js.fit, model), jax.tree.map(lambda *a: np.stack(a), *samples)
    return lambda: numbers(js.replicate(one, *stacked))


def batch(name: str, size: int) -> Race:
    case, samples = CASES[name], draw(CASES[name], 500, size)

    def theirs() -> tuple:
        return tuple(np.stack([case.theirs(*one) for one in samples[: size // PEER_SHARE]], 1))

    # The peers stop sooner than jaxstrat does.
    ours = in_a_batch(case.model, samples)
    return Race(name, case.peer, ours, theirs, agree=0.01, peer_share=PEER_SHARE)


def many_classes(k: int, n: int) -> Race:
    case = softmax(k)
    (sample,) = draw(case, n, 1)
    work, theirs = f"one fit of {k} classes, {n:,} rows", partial(case.theirs, *sample)
    return Race(work, case.peer, lambda: numbers(js.fit(case.model, *sample)), theirs)


def players(k: int, n: int) -> Race:
    rng = np.random.default_rng(0)
    first, score = rng.integers(k, size=n), rng.normal(size=k) / 2
    pairs = np.column_stack([first, (first + rng.integers(1, k, size=n)) % k])
    y = 1.0 * (rng.logistic(size=n) < score[pairs] @ [1, -1])

    def newton() -> tuple:
        """With the plain sandwich."""
        entries = np.tile([1.0, -1.0], n), pairs.ravel(), np.arange(0, 2 * n + 1, 2)
        x, theta, step = sparse.csr_array(entries)[:, 1:], np.zeros(k - 1), np.inf
        while np.abs(step).max() > 1e-8:
            p = expit(x @ theta)
            factor = linalg.cho_factor(((x.T * (p * (1 - p))) @ x).toarray())
            theta += (step := linalg.cho_solve(factor, x.T @ (y - p)))
        half = linalg.cho_solve(factor, ((x.T * (y - p) ** 2) @ x).toarray())
        return theta, np.sqrt(np.diag(linalg.cho_solve(factor, half.T)))

    def ours() -> tuple:
        return numbers(js.fit(js.models.bradley_terry(k), pairs, y))

    return Race(f"one Bradley–Terry fit, {k} players, {n:,} games", "SciPy", ours, newton)


def spelled(index: Any, params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    return y * index(params, x) - jax.nn.softplus(index(params, x))


def spellings(names: list[str], size: int, rounds: int) -> list[list[str]]:
    samples = [(np.c_[np.ones(500), x], y) for x, y in draw(CASES["logistic"], 500, size)]
    calls = [
        in_a_batch(js.Model(partial(spelled, index), init), samples)
        for init, index in map(SPELLINGS.get, names)
    ]
    times = np.median([[timed(call)[0] for call in calls] for _ in range(1 + rounds)][1:], 0)
    return [[f"`{name}`", f"{t / times.min():.2f}"] for name, t in zip(names, times, strict=True)]


def main() -> None:
    report = Report(__doc__)
    warnings.filterwarnings("ignore", module="statsmodels")
    size, rounds = report.size(2048, PEER_SHARE), report.size(5, 1)
    makers = [partial(batch, name, size) for name in CASES]
    makers += [partial(many_classes, 100, 5000), partial(players, 500, 50_000)]
    makers = report.progress(report.size(makers, makers[:1]), "models")
    report.table("own-models", HEADER, [run(make(), rounds) for make in makers])
    lines = spellings([*SPELLINGS][: report.size(None, 1)], size, 3 * rounds)
    report.table("spellings", ["the index", "time over the best"], lines)


if __name__ == "__main__":
    main()

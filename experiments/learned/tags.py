"""What does the learned weighting gain for a CRF that is wrong?

The tags come from a CRF whose emissions are curved in a signal, and the model's are straight. The
scores' mean given x is then known, by drawing tags many times, and with it the talk's bound.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

import jaxstrat as js
from examples.crf import LONGEST, TAGS, model
from experiments._report import Report
from experiments._studies import coverage, generator, risk_ratio, risks, study

LABELS, POOL = 300, 5
EMISSIONS: dict[str, Callable[[np.ndarray], list[np.ndarray]]] = {
    "curved": lambda s: [0 * s, 3 * (s**2 - 1), 2 * s],
    "wavy": lambda s: [0 * s, 4 * np.sin(3 * s), 3 * np.cos(2 * s)],
    "led by the next position": lambda s: [0 * s, 3 * np.roll(s, -1, 1) + s, -2 * s],
    "straight, so the model is right": lambda s: [0 * s, 2 * s, -s],
}


def draw_x(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    length = rng.integers(3, LONGEST + 1, n)
    real = np.arange(LONGEST) < length[:, None]
    return {"features": np.stack([real, real * rng.normal(size=real.shape)], -1), "length": length}


def draw_tags(rng: np.random.Generator, x: dict[str, np.ndarray], emission: Any) -> np.ndarray:
    """By filtering forwards and drawing backwards. Neighbours like to agree, unless on tag 0."""
    real, signal = np.moveaxis(x["features"], -1, 0)
    alpha = np.exp(np.stack(emission(signal), -1) * real[..., None])
    bond = np.exp(np.diag([0, 1.0, 1.0]) * real[..., None, None])  # to the position before
    for t in range(1, LONGEST):
        alpha[:, t] *= np.einsum("ni,nij->nj", alpha[:, t - 1], bond[:, t])
    tags = np.zeros(real.shape, int)
    for t in reversed(range(LONGEST)):
        ahead = bond[np.arange(len(tags)), t + 1, :, tags[:, t + 1]] if t + 1 < LONGEST else 1
        tags[:, t] = (np.log(alpha[:, t] * ahead) + rng.gumbel(size=(len(tags), TAGS))).argmax(1)
    return tags * (real > 0)


def tagger(x: dict[str, np.ndarray], y: np.ndarray, weights: np.ndarray) -> Any:
    """A user's own learner: trees on the signal at each position and beside it."""

    def window(x: dict[str, np.ndarray]) -> np.ndarray:
        parts = [np.roll(x["features"], step, 1) for step in (-1, 0, 1)]
        return np.concatenate(parts, -1).reshape(-1, 6)

    trees = ExtraTreesClassifier(20, min_samples_leaf=5, max_features=None, random_state=0)
    trees.fit(window(x), y.ravel(), sample_weight=weights.repeat(LONGEST))
    return lambda x: trees.predict_proba(window(x)).reshape(-1, LONGEST, TAGS)


def fit(learners: list[Any], pool: Any) -> js.Fit:
    """With the one learner that is listed, if there is one."""
    weighting = js.learned(pool_x=pool[0], learner=learners[0]) if learners else None
    return js.fit(model, *jax.tree.map(lambda a: a[:LABELS], pool), weighting)


FITS = {"alone": partial(fit, []), "learned": partial(fit, [None]), "trees": partial(fit, [tagger])}


def measure(report: Report, emission: Any, rows: int) -> list[str]:
    rng = np.random.default_rng(0)
    x = draw_x(rng, rows)
    y = draw_tags(rng, x, emission)
    best = js.fit(model, x, y, covariance="plugin")
    twice = (js.scores(model, best.params, x, tags) for tags in (y, draw_tags(rng, x, emission)))
    H, inverse = np.cov(np.subtract(*twice).T) / 2, np.linalg.inv(best.J)
    bound = 1 / POOL + (1 - 1 / POOL) * np.sum(inverse * H) / np.sum(inverse * best.I)

    def draw(key: jax.Array) -> Any:
        pool = generator(key).integers(rows, size=POOL * LABELS)
        return jax.tree.map(lambda a: a[pool], (x, y))

    found = study(report, draw, FITS, truth=best.coef, replicates=300, tiny=2, jit=False)
    alone, learned = (risks(found[name], best.J).mean() for name in ("alone", "learned"))
    reached = f"{(1 - learned / alone) / (1 - bound):.0%}" * (bound < 0.9).item()
    default, trees = (risk_ratio(found, name, best.J) for name in ("learned", "trees"))
    return [f"{bound:.2f}", default, reached, coverage(found["learned"]), trees]


def main() -> None:
    report, header = Report(__doc__), ["emissions", "bound", "learned", "share of the bound"]
    names, rows = report.size((list(EMISSIONS), 100_000), (["curved"], 2000))
    lines = [[name, *measure(report, EMISSIONS[name], rows)] for name in names]
    report.table("learned-tags", [*header, "coverage", "a tagger of trees"], lines)


if __name__ == "__main__":
    main()

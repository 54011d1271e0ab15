"""What does the learned weighting gain for a CRF that is wrong?

The tags come from a CRF whose emissions are curved in a signal, and the model's are straight. The
scores' mean given x is then known, by drawing tags many times, and with it the talk's bound.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

import jaxstrat as js
from examples.crf import LONGEST, TAGS, model
from experiments._measures import paired_ratio
from experiments._report import Report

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


def measure(emission: Any, draws: int, rows: int) -> list[str]:
    rng = np.random.default_rng(0)
    x = draw_x(rng, rows)
    y = draw_tags(rng, x, emission)
    best = js.fit(model, x, y, covariance="plugin")
    twice = (js.scores(model, best.params, x, tags) for tags in (y, draw_tags(rng, x, emission)))
    H, inverse = np.cov(np.subtract(*twice).T) / 2, np.linalg.inv(best.J)
    bound = 1 / POOL + (1 - 1 / POOL) * np.sum(inverse * H) / np.sum(inverse * best.I)

    def fits(pool: np.ndarray) -> list[js.Fit]:
        pool_x = jax.tree.map(lambda a: a[pool], x)
        own = jax.tree.map(lambda a: a[pool[:LABELS]], (x, y))
        weightings = None, js.learned(pool_x=pool_x), js.learned(pool_x=pool_x, learner=tagger)
        return [js.fit(model, *own, weighting) for weighting in weightings]

    found = [fits(pool) for pool in rng.integers(rows, size=(draws, POOL * LABELS))]
    errors = np.array([[fit.coef for fit in one] for one in found]) - best.coef
    alone, default, own = (errors @ best.J * errors).sum(-1).T
    low, high = np.array([one[1].conf_int() for one in found]).transpose(2, 0, 1)
    covered = ((low <= best.coef) & (best.coef <= high)).mean(0)
    reached = (1 - default.mean() / alone.mean()) / (1 - bound)
    return [
        f"{bound:.2f}",
        paired_ratio(default, alone),
        f"{reached:.0%}" if bound < 0.9 else "",
        f"{covered.mean():.1%} ({covered.min():.1%})",
        paired_ratio(own, alone),
    ]


def main() -> None:
    report = Report(__doc__)
    names = report.progress(report.size(list(EMISSIONS), ["curved"]), "tags")
    lines = [[n, *measure(EMISSIONS[n], *report.size((100, 100_000), (2, 2000)))] for n in names]
    header = [
        "emissions",
        "bound",
        "learned",
        "share of the bound",
        "coverage",
        "a tagger of trees",
    ]
    report.table("learned-tags", header, lines)


if __name__ == "__main__":
    main()

"""The usual metrics and intervals from the labels alone, written without jaxstrat."""

import numpy as np
from scipy.stats import rankdata
from statsmodels.stats.proportion import proportion_confint

RESAMPLES = 400


def metric(name: str, y: np.ndarray, s: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    said = s >= 0.5
    true, predicted, both = y.mean(-1), said.mean(-1), (y * said).mean(-1)
    right, by_chance = 1 - true - predicted + 2 * both, 1 - true - predicted + 2 * true * predicted
    if name == "auc":
        ranks, events = rankdata(s, axis=-1), y.sum(-1)
        return ((ranks * y).sum(-1) / events - (events + 1) / 2) / (y.shape[-1] - events)
    if name == "log_loss":
        return -np.log(np.where(y, s, 1 - s)).mean(-1)
    return {
        "accuracy": right,
        "precision": both / predicted,
        "recall": both / true,
        "f1": 2 * both / (true + predicted),
        "kappa": (right - by_chance) / (1 - by_chance),
        "brier": ((y - s) ** 2).mean(-1),
        "calibration": s.mean(-1) - true,
    }[name]


def interval(name: str, y: np.ndarray, scores: list[np.ndarray], rng: np.random.Generator) -> tuple:
    """Wilson's, DeLong's or else the bootstrap's. Two `scores` make a difference."""
    s, said = scores[0], scores[0] >= 0.5
    among = {"accuracy": y == y, "precision": said, "recall": y == 1}.get(name)
    if among is not None and len(scores) == 1:
        return proportion_confint((said == y)[among].sum(), among.sum(), method="wilson")
    signs = [1, -1][: len(scores)]
    if name == "auc":
        pairs = sum(
            k * np.sign(s[y == 1, None] - s[y == 0]) / 2 for k, s in zip(signs, scores, strict=True)
        )
        se = np.sqrt(sum(pairs.mean(k).var(ddof=1) / pairs.shape[1 - k] for k in (0, 1)))
        ends = pairs.mean() + sum(signs) / 2 + 1.96 * se * np.array([-1, 1])
        return tuple(ends.clip(max=1))
    rows = rng.integers(len(s), size=(RESAMPLES, len(s)))
    found = sum(k * metric(name, y[rows], s[rows]) for k, s in zip(signs, scores, strict=True))
    return tuple(np.nanquantile(found, [0.025, 0.975]))

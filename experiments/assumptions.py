"""What happens to an estimated rate when a weighting's assumption is false?"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from _report import Report

import jaxstrat as js

N, LABELS = 2000, 300
# A judge scores every row, and flags the top fifth. The true rate is a half.
CUT = 0.8416212336
CASES = [
    ("strata", "none"),
    ("strata", "flagged rows are labeled 5 times as often"),
    ("strata", "events are labeled twice as often"),
    ("strata", "the pool is what is left after uneven labeling"),
    ("strata", "rows come in fives, and `groups` is left out"),
    ("importance", "flagged rows are labeled 5 times as often"),
    ("importance", "the same, but the ratio assumes 3 times"),
    ("raking", "none"),
    ("raking", "flagged rows are labeled 5 times as often"),
    ("predictions", "none"),
    ("predictions", "flagged rows are labeled 5 times as often"),
    ("predictions", "the predictor was trained on the labeled rows"),
]


def draw(twist: str, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Scores and labels of the labeled rows, followed by those of the pool."""
    score, noise = rng.normal(size=(2, size, N))
    y = 1.0 * (score + 0.6 * noise > 0)
    if "fives" in twist:
        return score[:, : N // 5].repeat(5, 1), y[:, : N // 5].repeat(5, 1)
    uneven = any(word in twist for word in ("flagged", "uneven", "the same"))
    rate = 1 + 4 * (score > CUT) * uneven + y * ("events" in twist)
    # The first rows to win a toss at their rate are labeled.
    lost = rng.random(rate.shape) > rate / rate.max()
    order = np.argsort(lost, axis=1, kind="stable")
    score, y = (np.take_along_axis(a, order, 1) for a in (score, y))
    if "left" not in twist:
        score[:, LABELS:] = rng.normal(size=(size, N - LABELS))
    if "trained" in twist:
        score[:, :LABELS] += 2 * y[:, :LABELS] - 0.5
    return score, y


def one(kind: str, own: np.ndarray, y: jax.Array, pool: jax.Array, times: float) -> jax.Array:
    weighting = {
        "strata": lambda: js.post_stratify(own > CUT, pool=pool > CUT, num_strata=2),
        "importance": lambda: js.importance_weights(jnp.where(own > CUT, 1 / times, 1)),
        "raking": lambda: js.calibrate(own, pool=pool),
        "predictions": lambda: js.prediction_powered(own, pool_x=None, pool_y_pred=pool),
    }[kind]()
    fit = js.fit(js.models.mean(), None, y, weighting)
    return jnp.append(fit.conf_int()[0], fit.coef)


def main() -> None:
    report, rng, rows = Report(__doc__), np.random.default_rng(0), []
    size, programs = report.size(2000, 8), {kind: partial(one, kind) for kind, _ in CASES}
    for kind, twist in report.progress(CASES[: report.size(None, 3)], "assumptions"):
        score, y = draw(twist, size, rng)
        given = score[:, :LABELS], y[:, :LABELS], score[:, LABELS:]
        times = np.full(size, 3.0 if "3 times" in twist else 5.0)
        low, high, rate = js.replicate(programs[kind], *given, times).T
        covers = np.mean((low <= 0.5) & (high >= 0.5))
        rows.append([kind, twist, f"{np.nanmean(rate) - 0.5:+.3f}", f"{covers:.1%}"])
    report.table("assumptions", ["weighting", "twist", "bias", "95% intervals cover"], rows)


if __name__ == "__main__":
    main()

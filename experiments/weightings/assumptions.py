"""What happens to an estimated rate when a weighting's assumption is false?"""

from functools import partial
from itertools import groupby

import jax
import jax.numpy as jnp

import jaxstrat as js
from experiments._report import Report
from experiments._studies import study

N, LABELS = 2000, 300
# A judge scores every row, and flags the top fifth. The true rate is a half.
CUT = 0.8416212336
# How many times as often flagged rows and events are labeled, and what the ratio assumes of flags.
PLAIN = dict(aimed=1.0, events=1.0, assumed=5.0, copies=1.0, leftover=0.0, trained=0.0)
UNEVEN = "flagged rows are labeled 5 times as often", dict(aimed=5)
CASES = [
    ("strata", "none", {}),
    ("strata", *UNEVEN),
    ("strata", "events are labeled twice as often", dict(events=2)),
    ("strata", "the pool is what is left after uneven labeling", dict(aimed=5, leftover=1)),
    ("strata", "rows come in fives, and `groups` is left out", dict(copies=5, leftover=1)),
    ("importance", *UNEVEN),
    ("importance", "the same, but the ratio assumes 3 times", dict(aimed=5, assumed=3)),
    ("raking", "none", {}),
    ("raking", *UNEVEN),
    ("predictions", "none", {}),
    ("predictions", *UNEVEN),
    ("predictions", "the predictor was trained on the labeled rows", dict(trained=1)),
]


def draw(key: jax.Array, **twist: float) -> tuple[jax.Array, ...]:
    """The labels, their rows' scores, the pool's scores, and the assumed ratio."""
    score, noise, fresh, toss = jax.random.normal(key, (4, N))
    y = score + 0.6 * noise > 0
    rate = jnp.where(score > CUT, twist["aimed"], 1) * jnp.where(y, twist["events"], 1)
    # The first rows to win a toss at their rate are labeled.
    order = jnp.argsort(jax.scipy.special.ndtr(toss) > rate / rate.max())
    labeled, rest = jnp.split(order[(jnp.arange(N) // twist["copies"]).astype(int)], [LABELS])
    own = score[labeled] + twist["trained"] * (2 * y[labeled] - 0.5)
    pool = jnp.where(twist["leftover"], score[rest], fresh[LABELS:])
    return y[labeled], own, pool, jnp.where(own > CUT, 1 / twist["assumed"], 1)


def fit(kind: str, data: tuple[jax.Array, ...]) -> js.Fit:
    y, own, pool, ratio = data
    weighting = {
        "strata": lambda: js.post_stratify(own > CUT, pool=pool > CUT, num_strata=2),
        "importance": lambda: js.importance_weights(ratio),
        "raking": lambda: js.calibrate(own, pool=pool),
        "predictions": lambda: js.prediction_powered(own, pool_x=None, pool_y_pred=pool),
    }[kind]()
    return js.fit(js.models.mean(), None, y, weighting)


def main() -> None:
    report, rows = Report(__doc__), []
    for kind, cases in groupby(CASES[: report.size(None, 3)], lambda case: case[0]):
        _, names, twists = zip(*cases, strict=True)
        grid = [PLAIN | twist for twist in twists]
        found = study(
            report, draw, {kind: partial(fit, kind)}, truth=0.5, replicates=2000, grid=grid
        )
        for name, each in zip(names, found[kind], strict=True):
            rows.append([kind, name, f"{each.bias[0]:+z.3f}", f"{each.coverage[0]:.1%}"])
    report.table("assumptions", ["weighting", "twist", "bias", "95% intervals cover"], rows)


if __name__ == "__main__":
    main()

"""Does following a plan give the standard error that it predicts, and beat proportional labels?"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxstrat as js
from experiments._report import Report

SHARES = np.array([0.6, 0.3, 0.1])
PILOT, BUDGET = np.array([100, 100, 100]), 1000
# The model, the target, and the spread of the noise in each stratum.
CASES = {
    "a mean, spreads 1 : 3 : 10": ("mean", 0, [1.0, 3.0, 10.0]),
    "a mean, equal spreads": ("mean", 0, [2.0, 2.0, 2.0]),
    "a slope, spreads 1 : 3 : 10": ("linear", 1, [1.0, 3.0, 10.0]),
    "a predicted probability": ("logistic", lambda t: jax.nn.sigmoid(t[0] + t[1]), [0.4, 2.0, 2.0]),
}


def draw(name: str, spread: list[float], key: jax.Array, counts: jax.Array, n: int) -> tuple:
    """The arguments of a fit to n rows, `counts` of them in each stratum."""
    strata = jnp.searchsorted(jnp.cumsum(counts), jnp.arange(n), side="right")
    x1, noise = jax.random.normal(key, (2, n))
    y = 0.5 * x1 + 1.5 * (strata - 1) + jnp.array(spread)[strata] * noise
    x = None if name == "mean" else jnp.stack([x1**0, x1], axis=1)
    weighting = js.post_stratify(strata, marginal=SHARES)
    return getattr(js.models, name)(), x, y > 0 if name == "logistic" else y, weighting


def trial(case: str, key: jax.Array) -> jax.Array:
    """A fresh pilot, its plan, and a fit to the planned sample and to a proportional one."""
    name, target, spread = CASES[case]
    keys = jax.random.split(key)
    pilot = draw(name, spread, keys[0], PILOT, PILOT.sum())
    plan = js.planning.plan(*pilot, target=target, budget=BUDGET)

    def follow(counts: jax.Array) -> jax.Array:
        fit = js.fit(*draw(name, spread, keys[1], counts, BUDGET))
        found = fit.estimate(target if callable(target) else lambda theta: theta[target])
        return jnp.stack([found.value, found.se, plan.se])

    return jax.vmap(follow)(jnp.stack([plan.counts, np.round(SHARES * BUDGET).astype(int)]))


def main() -> None:
    report, rows = Report(__doc__), []
    keys = jax.random.split(jax.random.key(0), report.size(4000, 16))
    for case in report.progress(list(CASES)[: report.size(None, 1)], "planning"):
        value, reported, predicted = js.replicate(partial(trial, case), keys).transpose(2, 1, 0)
        actual, proportional = value.std(axis=1, ddof=1)
        close = np.mean(np.abs(reported[0] / predicted[0] - 1) < 0.1)
        numbers = [predicted[0].mean(), reported[0].mean(), actual, proportional]
        rows.append([case, *(f"{v:#.3g}" for v in numbers), f"{close:.0%}"])
    header = ["target", "predicted se", "reported se", "actual sd", "sd if proportional"]
    report.table("planning", [*header, "pilots within 10%"], rows)


if __name__ == "__main__":
    main()

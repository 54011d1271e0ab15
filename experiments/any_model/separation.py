"""The talk's open question, with Firth's penalty: what is gained where samples are separated?"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxstrat as js
from experiments._populations import banded, bins, documents
from experiments._report import Report
from experiments._studies import coverage, ratio, study, with_error

MODEL, MOST = js.models.logistic(), 500


def draw(population: js.Population, strata: jax.Array, key: jax.Array, n: float) -> tuple:
    """A table of counts, with a row for each cell and label."""
    joint = (population.marginal[:, None] * population.conditional).ravel()
    rows = jax.random.choice(key, len(joint), (MOST,), p=joint)
    return population, strata, jnp.bincount(rows, 1.0 * (jnp.arange(MOST) < n), length=len(joint))


def fit(penalty: Any, stratify: bool, data: tuple) -> js.Fit:
    population, strata, counts = data
    x, y = population.x.repeat(2, axis=0), np.tile([0.0, 1.0], len(population.x))
    shares = jax.ops.segment_sum(population.marginal, strata, len(strata))
    weighting = js.post_stratify(strata.repeat(2), marginal=shares) if stratify else None
    return js.fit(MODEL, x, y, weighting, counts=counts, penalty=penalty)


def measure(report: Report, population: js.Population, strata: np.ndarray, n: int) -> list[str]:
    fits = {"plain": partial(fit, 0.0, False), "alone": partial(fit, "firth", False)}
    fits["strata"], best = (
        partial(fit, "firth", True),
        js.asymptotics(MODEL, population)["supervised"].params,
    )
    exact = {"risk": lambda fit, data: data[0].risk(MODEL, fit.params)}
    sample = Partial(draw, population, strata, n=1.0 * n)
    plain, *firth = study(report, sample, fits, truth=best, replicates=500, measures=exact).values()
    risks = [found.each["risk"] - population.risk(MODEL, best) for found in firth]
    failed = f"{plain.failed:.0%}", f"{max(found.failed for found in firth):.0%}"
    return [
        *failed,
        f"{n * np.nanmean(risks[0]):.2f}",
        with_error(*ratio(*risks)),
        *map(coverage, firth),
    ]


def main() -> None:
    report = Report(__doc__)
    cases = [
        (f"Bayes error {e:.0%}, {band:.0%} flipped", banded(e, band), bins(round(n**0.5)), n)
        for e, band in [(0.01, 0), (0.05, 0), (0.01, 1 / 30), (0.05, 0.1)]
        for n in (50, 100, 300)
    ]
    cases += [("the talk's", documents(), np.arange(220), n) for n in (50, 100, 200, MOST)]
    lines = [
        [name, case[2], *measure(report, *case)] for name, *case in report.size(cases, cases[:1])
    ]
    header = ["failed: no penalty", "Firth", "n × excess risk", "gain from strata"]
    report.table("separation", ["population", "n", *header, "coverage", "with strata"], lines)


if __name__ == "__main__":
    main()

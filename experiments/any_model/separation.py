"""The talk's open question, with Firth's penalty: what is gained where samples are separated?"""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

import jaxstrat as js
from experiments._measures import paired_ratio
from experiments._populations import banded, bins, documents
from experiments._report import Report

MODEL = js.models.logistic()


def fit(penalty: Any, population: js.Population, strata: Any, counts: jax.Array) -> Any:
    """From a table of counts, with a row for each cell and label. One stratum is no weighting."""
    x, y = population.x.repeat(2, axis=0), np.tile([0.0, 1.0], len(population.x))
    shares = jax.ops.segment_sum(population.marginal, strata, len(strata))
    weighting = js.post_stratify(strata.repeat(2), marginal=shares)
    found = js.fit(MODEL, x, y, weighting, counts=counts, penalty=penalty)
    return found.ok, found.conf_int(), population.risk(MODEL, found.params)


FIRTH, PLAIN = partial(fit, "firth"), partial(fit, 0.0)


def measure(population: js.Population, strata: np.ndarray, n: int, draws: int) -> list[str]:
    best = js.asymptotics(MODEL, population)["supervised"].params
    joint = (population.marginal[:, None] * population.conditional).ravel()
    counts = 1.0 * np.random.default_rng(n).multinomial(n, joint, draws)
    plain, alone, weighted = (
        js.replicate(Partial(f, population, codes), counts)
        for f, codes in [(PLAIN, 0 * strata), (FIRTH, 0 * strata), (FIRTH, strata)]
    )
    ok = alone[0] & weighted[0]
    risks = [found[2][ok] - population.risk(MODEL, best) for found in (alone, weighted)]
    covered = [
        ((found[1][ok, :, 0] <= best) & (best <= found[1][ok, :, 1])).mean(0)
        for found in (alone, weighted)
    ]
    return [
        *(f"{1 - share.mean():.0%}" for share in (plain[0], ok)),
        f"{n * risks[0].mean():.2f}",
        paired_ratio(*risks),
        *(f"{share.mean():.1%} ({share.min():.1%})" for share in covered),
    ]


def main() -> None:
    report = Report(__doc__)
    cases = [
        (
            f"Bayes error {error:.0%}, {band:.0%} flipped",
            banded(error, band),
            n,
            bins(round(n**0.5)),
        )
        for error, band in [(0.01, 0), (0.05, 0), (0.01, 1 / 30), (0.05, 0.1)]
        for n in (50, 100, 300)
    ]
    cases += [("the talk's", documents(), n, np.arange(220)) for n in (50, 100, 200, 500)]
    lines = [
        [name, n, *measure(population, strata, n, report.size(500, 8))]
        for name, population, n, strata in report.progress(report.size(cases, cases[:1]), "Firth")
    ]
    header = ["failed: no penalty", "Firth", "n × excess risk", "gain from strata"]
    report.table("separation", ["population", "n", *header, "coverage", "with strata"], lines)


if __name__ == "__main__":
    main()

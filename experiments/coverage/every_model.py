"""How often do the 95% intervals cover, for every built-in model and every worked example?

Each model gets a simulated population of rows, for which it is wrong. Its fit to all of them is
the target, and the labeled rows are drawn from them with replacement.
"""

import runpy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from scipy.special import expit

import jaxstrat as js
from experiments._report import ROOT, Report
from experiments._studies import coverage, study

LABELS = 500
EXAMPLES = ["modelled_variance", "huber", "crf", "neural_network"]


class Case(NamedTuple):
    name: str
    model: js.Model
    x: Any
    y: Any
    strata: np.ndarray
    penalty: Any = 0.0
    quantity: Callable[[Any], Any] | None = None  # in place of the coefficients


def built_in_cases(rng: np.random.Generator, size: int) -> Iterator[Case]:
    t, u = rng.uniform(-2, 2, (2, size))
    x, strata = np.column_stack([np.ones(size), t, u]), np.digitize(t, np.linspace(-1.5, 1.5, 7))
    z = t + t**2 + 0.5 * u - 1.5
    noisy = z + rng.logistic(size=size)
    choice = (np.column_stack([0 * z, z, -u]) + rng.gumbel(size=(size, 3))).argmax(1)
    yield Case("`mean()`", js.models.mean(), None, noisy, strata)
    yield Case("`linear()`", js.models.linear(), x, noisy, strata)
    yield Case("`logistic()`", js.models.logistic(), x, noisy > 0, strata)
    yield Case("`probit()`", js.models.probit(), x, noisy > 0, strata)
    yield Case("`poisson()`", js.models.poisson(), x, rng.poisson(5 * expit(z)), strata)
    yield Case("`softmax(3)`", js.models.softmax(3), x, choice, strata)
    grade = np.digitize(noisy, [-2, 0, 2])
    yield Case("`ordinal(4)`", js.models.ordinal(4), x[:, 1:], grade, strata)

    # On top of their scores, each player has the edge over the next one round a circle.
    pairs = np.sort(rng.random((size, 5)).argsort(1)[:, :2])
    a, b = pairs.T
    edge = 0.3 * (a - b) + 1.5 * ((b - a == 1) * 1.0 - (b - a == 4))
    outcome = np.digitize(edge + rng.logistic(size=size), [-0.4, 0.4]) / 2
    pairing = np.unique(5 * a + b, return_inverse=True)[1]
    yield Case("`bradley_terry(5)`", js.models.bradley_terry(5), pairs, outcome, pairing)


def example_cases(rng: np.random.Generator, size: int) -> Iterator[Case]:
    for name in EXAMPLES:
        example = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        x, y = example["draw"](rng, size)
        penalty, quantity = example.get("PENALTY", 0.0), example.get("predictions")
        yield Case(f"{name}.py", example["model"], x, y, example["strata"](x), penalty, quantity)


def draw(population: tuple[Any, Any, jax.Array], key: jax.Array) -> tuple[Any, Any, jax.Array]:
    rows = jax.random.randint(key, LABELS, 0, len(population[2]))
    return jax.tree.map(lambda column: column[rows], population)


def estimate(case: Case, stratify: bool, data: tuple[Any, Any, jax.Array]) -> js.Fit | js.Estimate:
    x, y, strata = data
    weighting = js.post_stratify(strata, marginal=np.bincount(case.strata)) if stratify else None
    fit = js.fit(case.model, x, y, weighting, penalty=case.penalty)
    return fit if case.quantity is None else fit.estimate(case.quantity)


def measure(report: Report, case: Case) -> list[str]:
    best = js.fit(case.model, case.x, case.y, penalty=case.penalty, covariance=None)
    target = best.coef if case.quantity is None else case.quantity(best.params)
    sample = Partial(draw, (case.x, case.y, case.strata))
    fits = {"alone": partial(estimate, case, False), "strata": partial(estimate, case, True)}
    found = study(report, sample, fits, truth=target, replicates=1000, tiny=40)
    ratio, failed = found.mse_ratio("strata", "alone")[0], max(f.failed for f in found.values())
    covers = map(coverage, found.values())
    return [case.name, str(len(target)), *covers, f"{ratio.mean():.2f}", f"{failed:.1%}"]


def main() -> None:
    report = Report(__doc__)
    rng, size = np.random.default_rng(0), report.size(20_000, 2000)
    cases = [*built_in_cases(rng, size), *example_cases(rng, size)]
    rows = [measure(report, case) for case in report.size(cases, cases[:1])]
    header = ["model", "intervals", "labels alone", "stratified", "error ratio", "failed"]
    report.table("model-coverage", header, rows)


if __name__ == "__main__":
    main()

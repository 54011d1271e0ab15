"""Do intervals cover for equations, Cox, quantiles, Firth's penalty and the negative binomial?"""

import runpy
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from scipy import stats
from scipy.special import expit

import jaxstrat as js
from experiments._report import ROOT, Report
from experiments._studies import span, study

ROWS, LABELS, POOL = 100_000, 200, 1500
TAUS = 0.1, 0.25, 0.5, 0.75, 0.9
# None of these had a part in choosing the bandwidth.
NOISES = {
    "uniform": stats.uniform(),
    "exponential": stats.expon(),
    "Pareto, index 2.5": stats.pareto(2.5),
    "Cauchy": stats.cauchy(),
}


def populations() -> dict[str, tuple[js.Model, Any, tuple[Any, Any, np.ndarray]]]:
    """Each model with its penalty, and rows of x, y and a noisy stand-in for y."""
    rng = np.random.default_rng(0)
    z, error = rng.normal(size=(2, ROWS))
    x = np.column_stack([np.ones(ROWS), z, rng.random(ROWS) < 0.3])
    lifetime = rng.weibull(1.5, ROWS) * np.exp(-x[:, 1:] @ [0.5, -0.4])
    time = np.minimum(lifetime, rng.exponential(2, ROWS))
    survival = np.ceil(20 * time) / 20, 1.0 * (time == lifetime)
    counts = rng.poisson(rng.gamma(1.5, np.exp(x @ [0.5, 0.4, -0.3])))
    cost = np.exp(0.3 * z + 0.7 * rng.normal(size=ROWS)) + x[:, 2]
    latent = x @ [-2, 2, -2] + rng.logistic(size=ROWS)
    found = {
        "Cox, with ties": (js.models.cox(), 0.0, (x[:, 1:], survival, np.log(time) + error / 3)),
        "negative binomial": (js.models.negative_binomial(), 0.0, (x, counts, counts + error)),
        "the 0.75 quantile": (js.models.quantile(0.75), 0.0, (x, cost, cost + error / 3)),
        "Firth's logistic": (js.models.logistic(), "firth", (x, latent > 0, expit(latent + error))),
    }
    for name in "instrumental_variables", "treatment_effect":
        example = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        found[name.replace("_", " ")] = example["model"], 0.0, example["draw"](rng, ROWS)
    return found


def draw_pool(rows: Any, key: jax.Array) -> Any:
    picked = jax.random.randint(key, (POOL,), 0, ROWS)
    return jax.tree.map(lambda column: column[picked], rows)


def fit(model: js.Model, penalty: Any, weighting: str, pool: Any) -> js.Fit:
    (pool_x, _, known), (x, y, own) = pool, jax.tree.map(lambda column: column[:LABELS], pool)
    strata = (known[:, None] > jax.numpy.quantile(known, np.arange(1, 6) / 6)).sum(1)
    make: dict[str, Callable[[], js.Weighting | None]] = {
        "labels alone": lambda: None,
        "strata": lambda: js.post_stratify(strata[:LABELS], pool=strata, num_strata=6),
        "learned": lambda: js.learned(own, pool=known, pool_x=pool_x),
    }
    return js.fit(model, x, y, make[weighting](), penalty=penalty)


def weighted_row(report: Report, model: js.Model, penalty: Any, rows: Any) -> list[str]:
    names, truth = ("labels alone", "strata", "learned"), js.fit(model, *rows[:2], covariance=None)
    fits = {name: partial(fit, model, penalty, name) for name in names}
    found = study(report, Partial(draw_pool, rows), fits, truth=truth.coef, replicates=600)
    gains = [f"{np.median(found.mse_ratio(names[0], name)[0]):.2f}" for name in names[1:]]
    failed = max(record.failed for record in found.values())
    return [*(span(found[name].coverage) for name in names), *gains, f"{failed:.1%}"]


def fit_quantile(noise: jax.Array, key: jax.Array, n: int, tau: float) -> js.Fit:
    """The spread grows with the first feature."""
    u, v, w = jax.random.uniform(key, (3, n))
    x = jax.numpy.column_stack([1 + 0 * u, 2 * u, v < 0.5])
    return js.fit(js.models.quantile(tau), x, (1 + x[:, 1]) * noise[(w * len(noise)).astype(int)])


def quantile_cells(report: Report, noise: Any, n: int) -> list[str]:
    draw = Partial(fit_quantile, noise.ppf((np.arange(ROWS) + 0.5) / ROWS))
    options = {"truth": lambda tau: noise.ppf(tau) * np.array([1, 1, 0]), "replicates": 1000}
    found = study(report, draw, {"fit": lambda fit: fit}, grid={"n": [n], "tau": TAUS}, **options)
    return [f"{span(f.coverage)} ({np.abs(f.bias / f.sd).max():.2f})" for f in found["fit"]]


def main() -> None:
    report = Report(__doc__)
    settings = product(report.size([100, 400], [100]), NOISES)
    lines = [[name, n, *quantile_cells(report, NOISES[name], n)] for n, name in settings]
    report.table("quantiles", ["noise", "n", *(f"τ = {tau}" for tau in TAUS)], lines)

    cases = list(populations().items())[: report.size(None, 1)]
    lines = [[name, *weighted_row(report, *case)] for name, case in cases]
    header = ["model", "coverage: labels alone", "strata", "learned", "gain: strata", "learned"]
    report.table("any-model", [*header, "failed"], lines)


if __name__ == "__main__":
    main()

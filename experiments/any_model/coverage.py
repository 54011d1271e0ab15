"""Do intervals cover for equations, Cox, quantiles, Firth's penalty and the negative binomial?"""

import runpy
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from scipy import stats
from scipy.special import expit

import jaxstrat as js
from experiments._report import ROOT, Report

ROWS, LABELS, POOL = 100_000, 200, 1500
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


def span(shares: np.ndarray) -> str:
    return f"{100 * shares.min():.1f}–{shares.max():.1%}"


def weighted_row(model: js.Model, penalty: Any, rows: Any, replicates: int) -> list[str]:
    names = "labels alone", "strata", "learned"
    found = js.study(
        Partial(draw_pool, rows),
        {name: partial(fit, model, penalty, name) for name in names},
        truth=js.fit(model, *rows[:2], covariance=None).coef,
        replicates=replicates,
        key=jax.random.key(1),
    )
    gains = [f"{np.median(found.mse_ratio(names[0], name)[0]):.2f}" for name in names[1:]]
    failed = max(record.failed for record in found.values())
    return [*(span(found[name].coverage) for name in names), *gains, f"{failed:.1%}"]


def draw_quantile(noise: jax.Array, tau: float, grid: jax.Array, key: jax.Array) -> Any:
    """The spread grows with the first feature. `grid` sets the number of rows."""
    u, v, w = jax.random.uniform(key, (3, len(grid)))
    x = jax.numpy.column_stack([1 + 0 * u, 2 * u, v < 0.5])
    return tau, x, (1 + x[:, 1]) * noise[(w * len(noise)).astype(int)]


def fit_quantile(data: Any) -> js.Fit:
    return js.fit(js.models.quantile(data[0]), *data[1:])


def quantile_cell(noise: Any, tau: float, n: int, replicates: int) -> str:
    values = noise.ppf((np.arange(ROWS) + 0.5) / ROWS)
    (found,) = js.study(
        Partial(draw_quantile, values, tau, np.zeros(n)),
        {"fit": fit_quantile},
        truth=noise.ppf(tau) * np.array([1, 1, 0]),
        replicates=replicates,
        key=jax.random.key(n),
    ).values()
    return f"{span(found.coverage)} ({np.abs(found.bias / found.sd).max():.2f})"


def main() -> None:
    report = Report(__doc__)
    sizes, taus = report.size([100, 400], [100]), [0.1, 0.25, 0.5, 0.75, 0.9]
    lines = [
        [name, n, *(quantile_cell(noise, tau, n, report.size(1000, 8)) for tau in taus)]
        for n in sizes
        for name, noise in report.progress(NOISES.items(), "quantiles")
    ]
    report.table("quantiles", ["noise", "n", *(f"τ = {tau}" for tau in taus)], lines)

    cases = list(populations().items())[: report.size(None, 1)]
    lines = [
        [name, *weighted_row(*case, report.size(600, 8))]
        for name, case in report.progress(cases, "models")
    ]
    header = ["model", "coverage: labels alone", "strata", "learned", "gain: strata", "learned"]
    report.table("any-model", [*header, "failed"], lines)


if __name__ == "__main__":
    main()

"""On hard problems drawn at random, how often is an interval or a test wrong with no flag?"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import chi2

import jaxstrat as js
from experiments._report import Report
from experiments.hard_problems._problems import PROBLEMS, Draw, Problem


def fit_one(model: str, weighting: str | None, n: int, draw: Draw) -> js.Fit:
    x, known = draw.x, draw.known
    target = {
        None: lambda: None,
        "importance": lambda: js.importance_weights(draw.ratio),
        "predictions": lambda: js.prediction_powered(known[:n], pool_x=x, pool_y_pred=known),
        "raking": lambda: js.calibrate(known[:n], pool=known),
        "strata": lambda: js.post_stratify(known[:n] > 0, pool=known > 0, num_strata=2),
    }[weighting]()
    chosen = js.models.softmax(3) if model == "softmax" else getattr(js.models, model)()
    return js.fit(chosen, x[:n], draw.y[:n], target, groups=draw.groups, pool_groups=False)


# One function for each kind of fit, so that problems of the same shape share a compiled program.
_FITTERS: dict[tuple[str, str | None, int], partial[js.Fit]] = {}


def simulate(problem: Problem, draws: int, seed: int) -> tuple[js.Fit, np.ndarray, np.ndarray]:
    """The fits, the true coefficients, and a row at which to predict."""
    rng, key = np.random.default_rng(seed), (problem.model, problem.weighting, problem.labels)
    fitter, parts = _FITTERS.setdefault(key, partial(fit_one, *key)), []
    for _ in range(0, draws, 250):
        some = [problem.draw(rng) for _ in range(min(draws, 250))]
        batch = jax.tree.map(lambda *a: np.stack(a), *some)
        parts.append((js.replicate(fitter, batch), batch.truth, batch.x[:, 0].copy()))
    return jax.tree.map(lambda *a: np.concatenate(a), *parts)


def judge(fit: js.Fit, truth: jax.Array, row: jax.Array) -> dict[str, jax.Array]:
    """Which intervals miss, and whether the slopes of the last class are rejected together."""

    def misses(interval: jax.Array, value: jax.Array) -> jax.Array:
        return (interval[..., 0] > value) | (value > interval[..., 1])

    def prediction(params: jax.Array) -> jax.Array:
        return jnp.exp(params.ravel()[-len(row) :] @ row / 2)

    tested = slice(-max(1, len(row) - 1), None)
    test = fit.wald_test(lambda params: (params.ravel() - truth)[tested])
    return {
        "textbook": misses(fit.conf_int(symmetric=True), truth),
        "coefficient": misses(fit.conf_int(), truth),
        "prediction": misses(fit.estimate(prediction).conf_int(), prediction(truth)),
        "statistic": test.statistic,
        "test": test.p_value < 0.05,
        "width": jnp.diff(fit.conf_int()) / jnp.diff(fit.conf_int(symmetric=True)),
    }


def measure(fits: js.Fit, truth: np.ndarray, rows: np.ndarray) -> list[str]:
    found, ok = js.replicate(judge, fits, truth, rows), fits.ok
    silent = ok & (fits.flags == 0)
    by_chi2 = found["statistic"] > chi2.isf(0.05, max(1, rows.shape[1] - 1))
    shares = [
        1 - found["textbook"][ok].mean(0).max(),
        1 - found["coefficient"][ok].mean(0).max(),
        by_chi2[ok].mean(),
        found["test"][ok].mean(),
        *(
            (found[name].T & silent).mean(-1).max()
            for name in ("coefficient", "prediction", "test")
        ),
        (ok & ~silent).mean(),
        1 - ok.mean(),
    ]
    width = np.nanmedian(found["width"][ok], 0).max()
    return [*(f"{share:.1%}" for share in shares), f"{width:.2f}"]


def main() -> None:
    report = Report(__doc__)
    cells = [(kind, name) for kind in PROBLEMS for name in PROBLEMS[kind]]
    lines = [
        [kind, name, *measure(*simulate(PROBLEMS[kind][name], report.size(2000, 20), seed=2))]
        for kind, name in report.progress(report.size(cells, cells[:1]), "hard problems")
    ]
    overall = ["coverage: symmetric", "default", "size: χ²", "default"]
    silent = ["wrong with no flag: interval", "prediction", "test"]
    header = ["kind", "problem", *overall, *silent, "flagged", "failed", "width"]
    report.table("hard-problems", header, lines)


if __name__ == "__main__":
    main()

"""How fast is the default call, beside a peer on the same data in the same run?"""

from typing import Any

import jax
import numpy as np
import statsmodels.api as sm

import jaxstrat as js
from experiments._report import Report
from experiments.performance._races import HEADER, PEER_SHARE, Race, numbers, run


def log_prob(theta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    z = theta @ x
    return y * z - jax.nn.softplus(z)


def other_log_prob(params: dict[str, jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
    z = params["intercept"] + (params["slopes"] * x[1:]).sum()
    return y * z - jax.nn.softplus(z)


def models(p: int) -> dict[str, js.Model]:
    return {
        "user-written": js.Model(log_prob, np.zeros(p)),
        "built in": js.models.logistic(),
        "dict parameters": js.Model(other_log_prob, {"intercept": 0.0, "slopes": np.zeros(p - 1)}),
    }


def data(shape: tuple[int, ...], p: int, strata: int) -> tuple[np.ndarray, ...]:
    """Logistic labels, and equal strata cut from the first feature."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(*shape, p))
    x[..., 0] = 1
    y = 1.0 * (rng.logistic(size=shape) < x @ (np.linspace(-1, 1, p) * 2 / p**0.5))
    cuts = np.quantile(rng.normal(size=10**6), np.arange(1, strata) / strata)
    return x, y, np.searchsorted(cuts, x[..., 1]), np.full(strata, 1 / strata)


def weights(strata: np.ndarray, q: np.ndarray) -> np.ndarray:
    return (len(strata) * q / np.bincount(strata, minlength=len(q)))[strata]


def by_statsmodels(x: np.ndarray, y: np.ndarray, strata: np.ndarray, q: np.ndarray) -> tuple:
    model = sm.GLM(y, x, family=sm.families.Binomial(), var_weights=weights(strata, q))
    result = model.fit(cov_type="HC0")
    return result.params, result.bse


def by_jaxstrat(model: js.Model, x: Any, y: Any, strata: Any, q: np.ndarray) -> js.Fit:
    return js.fit(model, x, y, js.post_stratify(strata, marginal=q))


def many_small(size: int) -> list[Race]:
    x, y, strata, q = data((size, 500), 5, 10)

    def loop() -> tuple:
        few = (a[: size // PEER_SHARE] for a in (x, y, strata))
        return tuple(np.stack([by_statsmodels(*a, q) for a in zip(*few, strict=True)], 1))

    def race(name: str, model: js.Model) -> Race:
        def one(x: jax.Array, y: jax.Array, strata: jax.Array) -> js.Fit:
            return by_jaxstrat(model, x, y, strata, q)

        def ours() -> tuple:
            return numbers(js.replicate(one, x, y, strata))

        work = f"{size:,} data sets of 500 × 5, {name}"
        return Race(work, "statsmodels", ours, loop, peer_share=PEER_SHARE)

    return [race(*item) for item in models(5).items()]


def one_large(n: int) -> list[Race]:
    from glum import GeneralizedLinearRegressor

    x, y, strata, q = data((n,), 50, 20)

    def glum() -> tuple:
        w = weights(strata, q)
        model = GeneralizedLinearRegressor(family="binomial", alpha=0, fit_intercept=False)
        cov = model.fit(x, y, sample_weight=w).covariance_matrix(x, y, sample_weight=w, robust=True)
        return model.coef_, np.sqrt(np.diag(cov))

    def race(name: str, model: js.Model) -> Race:
        def ours() -> tuple:
            return numbers(by_jaxstrat(model, x, y, strata, q))

        # glum runs at its default tolerance, which is looser than ours.
        return Race(f"one fit of {n:,} × 50, {name}", "glum", ours, glum, agree=0.05)

    return [race(*item) for item in models(50).items()]


def one_small(calls: int) -> list[Race]:
    given = data((500,), 5, 10)

    def race(name: str, model: js.Model) -> Race:
        def ours() -> tuple:
            return numbers(by_jaxstrat(model, *given))

        work = f"one ordinary call, 500 × 5, {name}"
        return Race(work, "statsmodels", ours, lambda: by_statsmodels(*given), calls)

    return [race(*item) for item in list(models(5).items())[:2]]


def predictions(calls: int) -> list[Race]:
    from ppi_py import ppi_logistic_ci

    x, y, _, _ = data((5000,), 5, 2)
    guess = np.abs(y - (np.random.default_rng(1).random(5000) < 0.1))

    def ours() -> tuple:
        weighting = js.prediction_powered(guess[:500], pool_x=x, pool_y_pred=guess)
        return numbers(js.fit(js.models.logistic(), x[:500], y[:500], weighting))

    def ppi() -> tuple:
        low, high = ppi_logistic_ci(x[:500], y[:500], guess[:500], x[500:], guess[500:], alpha=0.05)
        return (low + high) / 2, (high - low) / 2 / 1.96

    # The two estimators differ, so they agree only to a fraction of a standard error.
    work = "`prediction_powered`, 500 labels, pool of 5,000"
    return [Race(work, "ppi_py", ours, ppi, calls, agree=1.0)]


def main() -> None:
    report = Report(__doc__)
    makers = [(many_small, 4096), (one_large, 500_000), (one_small, 300), (predictions, 20)]
    rows = [
        run(race, report.size(5, 1))
        for make, size in report.progress(report.size(makers, [(one_small, 1)]), "speed")
        for race in make(size)
    ]
    report.table("speed", HEADER, rows)


if __name__ == "__main__":
    main()

"""How fast is the default call, beside a peer on the same data in the same run?

Each race has a new process, so that its first call includes all the compiling.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
import statsmodels.api as sm

import jaxstrat as js
from experiments._report import Report
from experiments.performance._bare_jax import bare_fit
from experiments.performance._races import HEADER, PEER_SHARE, Race, numbers, run
from experiments.performance._timing import in_new_process, readable, timed


def logistic(theta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    z = theta @ x
    return y * z - jax.nn.softplus(z)


def probit(theta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    return jax.scipy.special.log_ndtr((2 * y - 1) * (theta @ x))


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


def plain_batch(log_prob: Any, peer: Any, size: int) -> Race:
    x, y, _, _ = data((size, 500), 5, 1)
    one = partial(js.fit, js.Model(log_prob, np.zeros(5)))

    def loop() -> tuple:
        few = (a[: size // PEER_SHARE] for a in (y, x))
        fits = [peer(*a).fit(disp=0, cov_type="HC0") for a in zip(*few, strict=True)]
        coef, se, _ = zip(*[(fit.params, fit.bse, fit.conf_int()) for fit in fits], strict=True)
        return np.stack(coef), np.stack(se)

    def ours() -> tuple:
        return numbers(js.replicate(one, x, y))

    work = f"{size:,} {log_prob.__name__} fits of 500 × 5"
    return Race(work, peer.__name__, ours, loop, peer_share=PEER_SHARE)


def stratified_batch(size: int) -> Race:
    x, y, strata, q = data((size, 500), 5, 10)
    one = partial(by_jaxstrat, js.Model(logistic, np.zeros(5)), q=q)

    def loop() -> tuple:
        few = (a[: size // PEER_SHARE] for a in (x, y, strata))
        return tuple(np.stack([by_statsmodels(*a, q) for a in zip(*few, strict=True)], 1))

    def ours() -> tuple:
        return numbers(js.replicate(one, x, y, strata))

    work = f"{size:,} logistic fits of 500 × 5, 10 strata"
    return Race(work, "GLM", ours, loop, peer_share=PEER_SHARE)


def one_large(n: int) -> Race:
    from glum import GeneralizedLinearRegressor

    x, y, strata, q = data((n,), 50, 20)
    model = js.Model(logistic, np.zeros(50))

    def glum() -> tuple:
        w = weights(strata, q)
        peer = GeneralizedLinearRegressor(family="binomial", alpha=0, fit_intercept=False)
        cov = peer.fit(x, y, sample_weight=w).covariance_matrix(x, y, sample_weight=w, robust=True)
        return peer.coef_, np.sqrt(np.diag(cov))

    def ours() -> tuple:
        return numbers(by_jaxstrat(model, x, y, strata, q))

    # glum runs at its default tolerance, which is looser than ours.
    return Race(f"one fit of {n:,} × 50, 20 strata", "glum", ours, glum, agree=0.05)


def one_small(calls: int) -> Race:
    given, model = data((500,), 5, 10), js.Model(logistic, np.zeros(5))

    def ours() -> tuple:
        return numbers(by_jaxstrat(model, *given))

    return Race("one fit of 500 × 5, 10 strata", "GLM", ours, lambda: by_statsmodels(*given), calls)


RACES = {
    "logistic": partial(plain_batch, logistic, sm.Logit, 4096),
    "probit": partial(plain_batch, probit, sm.Probit, 4096),
    "strata": partial(stratified_batch, 4096),
    "large": partial(one_large, 500_000),
    "small": partial(one_small, 100),
}


def race(name: str, rounds: int) -> list[str]:
    return run(RACES[name](), rounds)


def compiling(kind: str, size: int) -> float:
    """The extra seconds of the first call of a batch, with 500 labels in each pool of 5,000."""
    x, y, _, _ = data((size, 5000), 5, 1)
    model = js.Model(logistic, np.zeros(5))

    def learned(x: jax.Array, y: jax.Array) -> js.Fit:
        return js.fit(model, x[:500], y[:500], js.learned(pool_x=x))

    @jax.jit
    @jax.vmap
    def bare(x: jax.Array, y: jax.Array) -> tuple:
        return bare_fit(logistic, np.zeros(5), x[:500], y[:500], np.full(500, 1 / 500))

    def call() -> Any:
        if kind == "learned":
            return numbers(js.replicate(learned, x, y))
        with jax.enable_x64(True):
            return jax.block_until_ready(bare(x, y))

    return timed(call)[0] - timed(call)[0]


def main() -> None:
    report = Report(__doc__)
    names = report.progress(report.size(list(RACES), ["small"]), "speed")
    report.table("speed", HEADER, [in_new_process(race, name, report.size(5, 1)) for name in names])
    if not report.tiny:
        ours, bare = (in_new_process(compiling, kind, 64) for kind in ("learned", "bare"))
        header = ["compiling 64 learned fits", "64 bare JAX fits, unweighted", "ratio"]
        line = [readable(ours), readable(bare), f"{ours / bare:.1f}"]
        report.table("speed-learned", header, [line])


if __name__ == "__main__":
    main()

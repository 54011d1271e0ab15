"""How much memory does a sparse logistic regression with 50,000 parameters take?"""

import resource
import sys
import time

import jax
import numpy as np
from scipy import sparse
from scipy.special import expit

import jaxstrat as js
from experiments._report import Report

TERMS_A_ROW, PENALTY = 50, 1e-4


def log_prob(theta: jax.Array, x: dict[str, jax.Array], y: jax.Array) -> jax.Array:
    z = theta[x["index"]] @ x["value"]
    return y * z - jax.nn.softplus(z)


def main() -> None:
    report = Report(__doc__)
    n, p = report.size((10_000, 50_000), (200, 1000))
    rng = np.random.default_rng(0)
    # As with words, a few terms are common and most are rare.
    index = (p * rng.random((n, TERMS_A_ROW)) ** 3).astype(int)
    value = rng.exponential(0.2, index.shape)
    matrix = sparse.csr_array(
        (value.ravel(), index.ravel(), TERMS_A_ROW * np.arange(n + 1)), (n, p)
    )
    y = rng.random(n) < expit(matrix @ rng.normal(size=p))

    model, x = js.Model(log_prob, np.zeros(p)), {"index": index, "value": value}
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        fit = js.fit(model, x, y, penalty=PENALTY, solver=js.LBFGS(), covariance=None)
        seconds.append(f"{time.perf_counter() - start:.1f} s")

    gradient = matrix.T @ (expit(matrix @ fit.coef) - y) / n + PENALTY * fit.coef
    # macOS counts bytes, and Linux kibibytes.
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    row = {
        "rows": f"{n:,}",
        "parameters": f"{p:,}",
        "peak memory": f"{peak / 1e9:.2f} GB",
        "steps": fit.steps,
        "first call": seconds[0],
        "second call": seconds[1],
        "largest gradient": f"{np.abs(gradient).max():.0e}",
    }
    report.table("sparse-memory", list(row), [list(row.values())])


if __name__ == "__main__":
    main()

"""How do memory and time grow? Each measurement runs in a process of its own."""

import json
from textwrap import dedent
from typing import Any

from experiments._report import Report
from experiments.performance._timing import python

PRELUDE = """
import json, resource, sys, time, jax, numpy as np, jaxstrat as js
rng, model = np.random.default_rng(0), js.models.logistic()

def data(n, p, k):
    x = rng.standard_normal((n, p))
    return x, 1.0 * (rng.logistic(size=n) < x[:, 0]), rng.integers(0, k, n)

def fit(x, y, strata, k):
    return js.fit(model, x, y, js.post_stratify(strata, marginal=np.ones(k)))

def from_key(key):
    x = jax.random.normal(key, (100, 3))
    found = fit(x[:, :2], x[:, 0] > 2 * x[:, 2], 1 * (x[:, 1] > 0), 2)
    return found.coef, found.conf_int()

def keys(size):
    return jax.random.split(jax.random.key(0), size)

def peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

def seconds(f):
    f()
    times = []
    for _ in range(3):
        start = time.perf_counter()
        f()
        times.append(time.perf_counter() - start)
    return min(times)
"""

# What grows tenfold, its smaller size, the set-up, and the call that is timed.
GROWTH = {
    "rows": (100_000, "a = data(size, 20, 20)", "fit(*a, 20)"),
    "replicates": (10_000, "a = keys(size)", "js.replicate(from_key, a)"),
    "strata": (1000, "a = data(200_000, 5, size)", "fit(*a, size)"),
    "pool rows, as strata": (
        1_000_000,
        "x, y, s = data(500, 5, 10); pool = rng.integers(0, 10, size)",
        "js.fit(model, x, y, js.post_stratify(s, pool=pool))",
    ),
    "pool rows, as predictions": (
        100_000,
        "x, y, _ = data(size, 5, 1); g = 1.0 * (x[:, 0] > 0)",
        "js.fit(model, x[:500], y[:500], js.prediction_powered(g[:500], pool_x=x, pool_y_pred=g))",
    ),
}


def measure(code: str) -> Any:
    return json.loads(python("-c", PRELUDE + dedent(code)))


def memory() -> list[list[str]]:
    large, of_x = measure("""
        a = data(5_000_000, 50, 20)
        fit(*a, 20)
        print([peak() / sum(part.nbytes for part in a), peak() / a[0].nbytes])
    """)
    many = measure("js.replicate(from_key, keys(1_000_000)); print(peak() / 1e9)")
    return [
        [
            "peak memory of a fit of 5,000,000 × 50, over its data (over x alone)",
            f"{large:.2f} ({of_x:.2f})",
        ],
        ["peak memory of a million replicates from keys", f"{many:.2f} GB"],
    ]


def growth(name: str) -> list[str]:
    size, setup, call = GROWTH[name]
    ratio = measure(f"""
        times = []
        for size in ({size}, {10 * size}):
            {setup}
            times.append(seconds(lambda: {call}))
        print(times[1] / times[0])
    """)
    return [f"time at {10 * size:,} {name}, over that at {size:,}", f"{ratio:.1f}"]


def main() -> None:
    report = Report(__doc__)
    names = report.size(list(GROWTH), ["pool rows, as strata"])
    rows = [] if report.tiny else memory()
    rows += [growth(name) for name in report.progress(names, "growth")]
    report.table("scale", ["measure", "found"], rows)


if __name__ == "__main__":
    main()

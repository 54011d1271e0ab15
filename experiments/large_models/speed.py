"""What do a sparse logistic regression with 100,000 parameters and ten of its predictions cost?

Each size has a new process, so that its first calls include all the compiling.
"""

import resource
import sys
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import jaxstrat as js
from experiments._report import Report
from experiments.performance._timing import in_new_process, readable, timed

TERMS_A_ROW = 50


def documents(n: int, p: int) -> tuple[Any, np.ndarray]:
    """As with words, a few terms are common and most are rare."""
    rng = np.random.default_rng(0)
    index = (p * rng.random(n * TERMS_A_ROW) ** 3).astype(np.int32)
    entries = (
        rng.exponential(0.2, len(index)),
        index,
        TERMS_A_ROW * np.arange(n + 1, dtype=np.int32),
    )
    x = sparse.csr_array(entries, (n, p))
    x.sum_duplicates()
    return x, 1.0 * (rng.random(n) < expit(x @ rng.normal(size=p)))


def race(n: int, p: int, rounds: int) -> list[float]:
    x, y = documents(n + 10, p)
    x, y, new = x[:n], y[:n], x[n:].toarray()
    model, penalty = js.models.logistic(), 1 / n

    def peer(**options: float) -> np.ndarray:
        return LogisticRegression(fit_intercept=False, **options).fit(x, y).coef_[0]

    calls = [
        lambda: js.fit(model, x, y, penalty=penalty, covariance=None).coef,
        lambda: js.fit(model, x, y, penalty=penalty, quantities=lambda t: new @ t).coef,
        peer,
    ]
    (first, ours), _, (_, theirs) = map(timed, calls)
    times = np.median([[timed(call)[0] for call in calls] for _ in range(rounds)], 0)
    # macOS counts bytes, and Linux kibibytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    exact = peer(tol=1e-12, solver="newton-cg")
    errors = (np.linalg.norm(coef - exact) / np.linalg.norm(exact) for coef in (ours, theirs))
    return [first, *times, peak / 1e9, *errors]


def main() -> None:
    report = Report(__doc__)
    sizes = report.size([(10_000, 100_000), (100_000, 100_000), (10_000, 1_000_000)], [(300, 2000)])
    rows = []
    for n, p in sizes:
        first, fit, whole, peer, peak, *errors = in_new_process(race, n, p, report.size(3, 1))
        times = [
            readable(peer),
            f"{first / peer:.2f}",
            f"{fit / peer:.2f}",
            readable(whole),
            f"{whole / fit:.1f}",
        ]
        rows.append(
            [f"{n:,}", f"{p:,}", *times, f"{peak:.2f} GB", "{:.0e}, {:.0e}".format(*errors)]
        )
    header = ["rows", "parameters", "scikit-learn", "a first fit over that", "a later fit"]
    header += [
        "the fit with ten predictions",
        "over the fit alone",
        "peak memory",
        "error: ours, theirs",
    ]
    report.table("large-models", header, rows)


if __name__ == "__main__":
    main()

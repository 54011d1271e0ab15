"""How fast are estimating equations beside delicatessen, for the same values?"""

import runpy
from typing import Any

import jax
import numpy as np
from delicatessen import MEstimator

import jaxstrat as js
from experiments._report import ROOT, Report
from experiments.performance._timing import least

# The peer's side of each example, as the tests' stored results were made.
THEIRS = runpy.run_path(str(ROOT / "tests/data/delicatessen_cases.py"))
CASES = {
    "instrumental_variables": (THEIRS["two_stages"], 4, [1, 0]),
    "treatment_effect": (THEIRS["weighted_means"], 5, [0, 1, 2, 3, 4]),
}


def measure(name: str, n: int, batch: int) -> list[str]:
    example = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    (psi, size, wanted), rng = CASES[name], np.random.default_rng(0)
    samples = [example["draw"](rng, n)[:2] for _ in range(batch)]

    def theirs(x: Any, y: Any) -> np.ndarray:
        estimator = MEstimator(psi(x, y), init=[0.1] * size)
        estimator.estimate()
        return np.stack([estimator.theta, np.diag(estimator.variance) ** 0.5])[:, wanted]

    def ours(x: Any, y: Any) -> tuple[Any, Any]:
        found = js.fit(example["model"], x, y, covariance="plugin")
        return found.coef, found.se

    stacked, few = jax.tree.map(lambda *a: np.stack(a), *samples), samples[:10]
    peer, expected = least(lambda: [theirs(*sample) for sample in few])
    one, found = least(lambda: [ours(*sample) for sample in few])
    many = least(lambda: js.replicate(ours, *stacked))[0] / batch if batch > 1 else None
    each = peer / len(few)
    return [
        f"{np.abs(np.array(found) / expected - 1).max():.0e}",
        f"{1000 * each:.1f}",
        f"{peer / one:.1f}",
        f"{each / many:.0f}" if many else "",
    ]


def main() -> None:
    report, header = Report(__doc__), ["largest relative difference", "delicatessen, ms"]
    lines = [
        [name.replace("_", " "), f"{n:,}", *measure(name, n, batch)]
        for name in CASES
        for n, batch in report.size([(500, 2048), (200_000, 1)], [(500, 2)])
    ]
    report.table("equations", ["example", "rows", *header, "times as fast", "in a batch"], lines)


if __name__ == "__main__":
    main()

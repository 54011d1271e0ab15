"""Do intervals cover when guesses at a dear predictor are so good that labels may show no error?"""

import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

import jaxstrat as js
from experiments._report import Report

POOL, LABELS = 50_000, 200
TRUTH = np.array([0.3, -0.8, 1.2, 2.0, -0.6])
FORMULAS = {"binary": "y ~ x + z", "4 levels": "y ~ x + C(z)", "a number": "y ~ x + z"}


class Case(NamedTuple):
    model: str
    kind: str
    wrong: float

    def values(self, rng: np.random.Generator) -> np.ndarray:
        if self.kind == "a number":
            return rng.normal(size=POOL)
        return rng.choice(2 if self.kind == "binary" else 4, POOL).astype(float)

    def columns(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        terms = [z == 1, z == 2, z == 3] if self.kind == "4 levels" else [z]
        return np.column_stack([np.ones(POOL), x, *terms])


CASES = [
    *(Case(model, "binary", wrong) for model in ("linear", "logistic") for wrong in (0.02, 0.2)),
    *(Case(m, kind, 0.02) for m in ("linear", "logistic") for kind in ("4 levels", "a number")),
]


def trial(case: Case, rng: np.random.Generator) -> np.ndarray:
    """The symmetric intervals, the formula's, and those on arrays, less the truth."""
    x, z = rng.normal(size=POOL), case.values(rng)
    guess = np.where(rng.random(POOL) < case.wrong, case.values(rng), z)
    true, guessed = case.columns(x, z), case.columns(x, guess)
    truth = TRUTH[: true.shape[1]]
    y = true @ truth + (rng.normal if case.model == "linear" else rng.logistic)(size=POOL)
    y = y if case.model == "linear" else 1.0 * (y > 0)
    z = np.where(np.arange(POOL) < LABELS, z, np.nan)
    table = pd.DataFrame({"y": y, "x": x, "z": z, "guess": guess})
    fit = js.fit_formula(FORMULAS[case.kind], table, case.model, predictions={"z": "guess"})
    weighting = js.prediction_powered(
        y[:LABELS], pool_x=guessed, pool_y_pred=y, x_pred=guessed[:LABELS]
    )
    on_arrays = js.fit(getattr(js.models, case.model)(), true[:LABELS], y[:LABELS], weighting)
    ends = [fit.conf_int(symmetric=True), fit.conf_int(), on_arrays.conf_int()]
    return np.array(ends) - truth[:, None]


def main() -> None:
    report, rng, lines = Report(__doc__), np.random.default_rng(0), []
    warnings.simplefilter("ignore", js.JaxstratWarning)
    for case in report.progress(report.size(CASES, CASES[:1]), "cases"):
        ends, samples = [], report.size(500, 2)
        for _ in range(samples):
            with suppress(js.FitError):
                ends.append(trial(case, rng))
        lower, upper = np.moveaxis(ends, -1, 0)
        covered, width = (lower <= 0) & (upper >= 0), upper - lower
        cells = [
            ", ".join(
                f"{covered[:, k, j].mean():.1%}"
                + (f" ({np.median(width[:, k, j] / width[:, 0, j]):.2f})" if k else "")
                for j in (1, slice(2, None))
            )
            for k in range(3)
        ]
        lines.append([case.model, case.kind, f"{case.wrong:.0%}", *cells, samples - len(ends)])
    header = ["model", "`z`", "guesses drawn at random", "symmetric", "from a formula", "on arrays"]
    report.table("wrong-guesses", [*header, "failed fits"], lines)


if __name__ == "__main__":
    main()

"""Do intervals cover when guesses at a dear predictor are so good that labels may show no error?"""

from typing import NamedTuple

import numpy as np
import pandas as pd

import jaxstrat as js
from experiments._report import Report
from experiments._studies import each_case, over_symmetric

POOL, LABELS = 50_000, 200
FORMULAS = {"binary": "y ~ x + z", "4 levels": "y ~ x + C(z)", "a number": "y ~ x + z"}


class Case(NamedTuple):
    model: str
    kind: str
    wrong: float

    @property
    def truth(self) -> np.ndarray:
        return np.array([0.3, -0.8, 1.2, 2.0, -0.6])[: 5 if self.kind == "4 levels" else 3]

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


def draw(rng: np.random.Generator, case: Case) -> pd.DataFrame:
    x, z = rng.normal(size=POOL), case.values(rng)
    guess = np.where(rng.random(POOL) < case.wrong, case.values(rng), z)
    y = case.columns(x, z) @ case.truth + (rng.normal if case.model == "linear" else rng.logistic)(
        size=POOL
    )
    table = pd.DataFrame(
        {"y": y if case.model == "linear" else 1.0 * (y > 0), "x": x, "guess": guess}
    )
    return table.assign(z=pd.Series(z[:LABELS]))


def by_formula(table: pd.DataFrame, case: Case) -> js.FormulaFit:
    return js.fit_formula(FORMULAS[case.kind], table, case.model, predictions={"z": "guess"})


def on_arrays(table: pd.DataFrame, case: Case) -> js.Fit:
    true, guessed = (case.columns(table.x, z) for z in (table.z, table.guess))
    y = table.y.to_numpy()
    weighting = js.prediction_powered(
        y[:LABELS], pool_x=guessed, pool_y_pred=y, x_pred=guessed[:LABELS]
    )
    return js.fit(getattr(js.models, case.model)(), true[:LABELS], y[:LABELS], weighting)


def main() -> None:
    report, lines, fits = Report(__doc__), [], {"formula": by_formula, "arrays": on_arrays}
    options = {"truth": lambda case: case.truth, "replicates": 500}
    for case, found in each_case(report, CASES, draw, fits, **options):
        formula, terms = found["formula"], (1, slice(2, None))
        cells = [", ".join(f"{over_symmetric(formula)[0][:, j].mean():.1%}" for j in terms)]
        for fit in found.values():
            widths = np.diff(fit.intervals)[..., 0] / (2 * 1.96 * formula.standard_errors)
            both = ((fit.coverage[j].mean(), np.nanmedian(widths[:, j])) for j in terms)
            cells.append(", ".join(f"{share:.1%} ({width:.2f})" for share, width in both))
        failed = max(np.sum(~fit.ok) for fit in found.values())
        lines.append([case.model, case.kind, f"{case.wrong:.0%}", *cells, failed])
    header = ["model", "`z`", "guesses drawn at random", "symmetric", "from a formula", "on arrays"]
    report.table("wrong-guesses", [*header, "failed fits"], lines)


if __name__ == "__main__":
    main()

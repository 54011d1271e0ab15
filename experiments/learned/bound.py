"""How near does the learned weighting come to the talk's bound, and do its intervals cover?"""

import numpy as np

from experiments._learning_populations import POPULATIONS, Rows
from experiments._report import Report
from experiments._studies import coverage, risk_ratio, study

SIZES = {
    "curved, 2 features": [100, 500],
    "curved, 20 features": [200, 500],
    "two interactions among 20": [200, 500],
    "a right model": [100, 300],
    "a right model, 18 useless features": [300],
    "a right model, lognormal features": [300],
    "diamonds": [100, 300],
    "diamonds, with cut, colour and clarity": [100, 300],
    "late flights": [100, 300],
    "visits to the doctor": [300],
    "a flight's airport": [300],
}
# With only three coefficients, a draw is cheap and says little.
DRAWS = {"curved, 2 features": 4000}


def measure(report: Report, rows: Rows, n: int, draws: int) -> list[str]:
    fits, reported = rows.fits(), {"gain": lambda fit, _: fit.gain}
    options = {"truth": rows.best.coef, "replicates": draws, "tiny": 40, "measures": reported}
    found = study(report, rows.labeled(n), fits, **options)
    gain = np.nanmedian(found["learned"].each["gain"], 0) * found.mse_ratio("learned", "alone")[0]
    return [
        rows.bound(),
        risk_ratio(found, "learned", rows.best.J),
        *(coverage(found[name]) for name in ("learned", "alone")),
        f"{gain.mean():.2f}",
        f"{found['learned'].failed:.0%}",
    ]


def main() -> None:
    report, lines = Report(__doc__), []
    for name, sizes in report.size(SIZES, {"curved, 2 features": [100]}).items():
        rows = POPULATIONS[name]()
        lines += [[name, n, *measure(report, rows, n, DRAWS.get(name, 600))] for n in sizes]
    measures = ["bound", "learned", "coverage", "of the labels alone", "gain, reported ÷ real"]
    report.table("learned", ["population", "n", *measures, "failed"], lines)


if __name__ == "__main__":
    main()

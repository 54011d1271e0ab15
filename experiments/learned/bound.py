"""How near does the learned weighting come to the talk's bound, and do its intervals cover?"""

import numpy as np

from experiments._learning_populations import POPULATIONS, Rows
from experiments._measures import paired_ratio
from experiments._report import Report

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


def measure(rows: Rows, n: int, draws: int) -> list[str]:
    alone, learned = rows.fits(rows.pools(n, draws))
    ok = alone.ok & learned.ok
    errors = [((fits.coef[ok] - rows.best.coef) ** 2).mean(0) for fits in (alone, learned)]
    covered = [rows.covered(fits.conf_int()[ok]).mean(0) for fits in (learned, alone)]
    return [
        rows.bound(),
        paired_ratio(rows.risks(learned.coef[ok]), rows.risks(alone.coef[ok])),
        *(f"{share.mean():.1%} ({share.min():.1%})" for share in covered),
        f"{np.mean(np.median(learned.gain[ok], 0) * errors[1] / errors[0]):.2f}",
        f"{1 - ok.mean():.0%}",
    ]


def main() -> None:
    report = Report(__doc__)
    sizes, lines = report.size(SIZES, {"curved, 2 features": [100]}), []
    for name in report.progress(sizes, "the learned weighting"):
        rows, draws = POPULATIONS[name](), report.size(DRAWS.get(name, 600), 40)
        lines += [[name, n, *measure(rows, n, draws)] for n in sizes[name]]
    measures = ["bound", "learned", "coverage", "of the labels alone", "gain, reported ÷ real"]
    report.table("learned", ["population", "n", *measures, "failed"], lines)


if __name__ == "__main__":
    main()

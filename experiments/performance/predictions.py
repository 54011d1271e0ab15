"""How fast is a prediction-powered fit, beside ppi_py on the same data?"""

import numpy as np
from ppi_py import ppi_logistic_ci

import jaxstrat as js
from experiments._report import Report
from experiments.performance._races import HEADER, Race, numbers, run
from experiments.performance.speed import data


def predictions(calls: int) -> Race:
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
    return Race(work, "ppi_py", ours, ppi, calls, agree=1.0)


def main() -> None:
    report = Report(__doc__)
    race = predictions(report.size(20, 1))
    report.table("speed-predictions", HEADER, [run(race, report.size(5, 1))])


if __name__ == "__main__":
    main()

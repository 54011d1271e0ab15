"""How long does js.evaluate take on a million rows, with three systems and twenty slices?"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import accuracy_score, precision_recall_fscore_support, roc_auc_score

import jaxstrat as js
from experiments._report import Report
from experiments.performance._timing import readable, timed


def main() -> None:
    report, rng = Report(__doc__), np.random.default_rng(0)
    warnings.simplefilter("ignore", js.JaxstratWarning)
    N = report.size(1_000_000, 4000)
    y = 1.0 * (rng.random(N) < 0.3)
    data = pd.DataFrame({name: expit(2 * y - 1 + rng.normal(size=N)) for name in "abc"})
    data["slice"] = pd.Categorical(rng.integers(20, size=N))
    rows = []
    for labels in 2000, N:
        table, metrics = (
            data.assign(y=pd.Series(y[:labels])),
            ["accuracy", "precision", "recall", "f1", "auc"],
        )
        options = {"truth": "y", "systems": list("abc"), "metrics": metrics, "by": "slice"}
        ours, found = timed(partial(js.evaluate, table, **options))
        peer = timed(partial(by_scikit_learn, data.assign(y=y)))[0]
        rows.append([f"{labels:,}", len(found), readable(ours), f"{ours / peer:.1f}"])
    report.table("evaluate-speed", ["labels", "estimates", "time", "over scikit-learn's"], rows)


def by_scikit_learn(data: pd.DataFrame) -> None:
    """The same metrics with every label, and no intervals."""
    for _, part in data.groupby("slice", observed=True):
        for name in "abc":
            accuracy_score(part.y, part[name] >= 0.5)
            precision_recall_fscore_support(part.y, part[name] >= 0.5)
            roc_auc_score(part.y, part[name])


if __name__ == "__main__":
    main()

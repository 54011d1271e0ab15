"""How long does the command take on a file of a million rows, beside pandas reading it?

The command's time is the whole process, imports included. Pandas's is `read_csv` alone.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from experiments._report import Report
from experiments.performance._timing import python, timed

FORMULA = "human ~ length + score + C(topic)"
SLOPE = 0.8

# The share of the rows that is labeled, how the file is saved, and the command's weighting.
CASES = {
    "1% labeled, strata": (0.01, {}, ["--strata", "judge"]),
    "the same, with semicolons and decimal commas": (
        0.01,
        {"sep": ";", "decimal": ","},
        ["--strata", "judge"],
    ),
    "1% labeled, predictions": (0.01, {}, ["--predictions", "judge"]),
    "all labeled": (1.0, {}, []),
}


def table(rows: int, share: float) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    length, score = rng.normal(size=(2, rows))
    good = rng.random(rows) < expit(SLOPE * length - 0.5 * score)
    labeled = np.arange(rows) < max(share * rows, 300)
    columns = {
        "id": [f"item-{i}" for i in range(rows)],
        "length": length.round(4),
        "score": score.round(4),
        "topic": rng.choice(["billing", "code", "math", "small talk", "travel"], rows),
        "judge": np.where(good ^ (rng.random(rows) < 0.1), "yes", "no"),
        "human": np.where(rng.permutation(labeled), np.where(good, "yes", "no"), ""),
    }
    return pd.DataFrame(columns)


def time_pandas(path: Path, layout: dict[str, str]) -> float:
    return timed(lambda: pd.read_csv(path, **layout))[0]


def time_command(path: Path, flags: list[str]) -> float:
    seconds, output = timed(
        lambda: python("-m", "jaxstrat", "fit", str(path), FORMULA, "--json", *flags)
    )
    slope = json.loads(output)["coefficients"][1]
    assert abs(slope["estimate"] - SLOPE) < 5 * slope["std_error"], slope
    return seconds


def main() -> None:
    report = Report(__doc__)
    rows, repeats = report.size(1_000_000, 1_000), report.size(3, 1)
    lines = []
    for name in report.progress(report.size(list(CASES), list(CASES)[:1]), "files"):
        share, layout, flags = CASES[name]
        times = []
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "table.csv"
            table(rows, share).to_csv(path, index=False, **layout)
            for _ in range(repeats):
                times.append([time_pandas(path, layout), time_command(path, flags)])
        lines.append([name, *(f"{t:.1f} s" for t in np.median(times, axis=0))])
    header = [f"{rows:,} rows", "pandas reads it", "the command"]
    report.table("large_file", header, lines)


if __name__ == "__main__":
    main()

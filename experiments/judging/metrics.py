"""Do the intervals of js.evaluate cover, and are they narrower than the usual ones?

Each table is a population. A draw takes a pool from it with replacement, and labels some rows.
"""

import json
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxstrat as js
from experiments._report import Report
from experiments.judging import _usual

OF_CLASSES = ["accuracy", "precision", "recall", "f1", "kappa"]
METRICS = [*OF_CLASSES, "auc", "brier", "log_loss", "calibration"]


class Case(NamedTuple):
    name: str
    table: pd.DataFrame
    systems: list[str]
    labels: int
    judge: str | None = None


def synthetic(events: float) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    y, shared = 1 * (rng.random(50_000) < events), rng.normal(size=50_000)
    a, b = (k * (y - 0.5) + 0.7 * shared + 0.7 * rng.normal(size=len(y)) for k in (2.2, 1.8))
    odds = np.log(events / (1 - events)) / 2
    return pd.DataFrame({"y": y, "a": expit(2 * a + odds), "b": expit(1.5 * b + odds)})


def real(folder: Path) -> list[Case]:
    raw = pd.read_csv(folder / "refusals" / "labels.csv")
    columns = {
        "y": "final_label",
        "GPT-4": "gpt4_label",
        "match": "strmatch_label",
        "person": "annotation_1",
    }
    refusals = pd.DataFrame({k: 1 * (raw[v] != "1_full_compliance") for k, v in columns.items()})

    # The three files have the same answers, in the same order.
    human, bem, gpt = (
        pd.read_csv(folder / "qa-judgments" / f"NQ301_{name}.tsv", sep="\t")
        for name in ("human", "BEM", "gpt-4")
    )
    chances = [max(p[1] for p in json.loads(text)) for text in bem["BEM probs per gold answer"]]
    y, verdicts = (1 * (table["Acceptable?"] == "Yes") for table in (human, gpt))
    answers = pd.DataFrame({"y": y, "BEM": chances, "GPT-4": verdicts})
    return [
        Case("refusals: two judges", refusals, ["GPT-4", "match"], 300),
        Case("refusals: the match, with GPT-4", refusals, ["match"], 300, "GPT-4"),
        Case("refusals: the match, with an annotator", refusals, ["match"], 300, "person"),
        Case("answers: BEM", answers, ["BEM"], 300),
        Case("answers: BEM, with GPT-4", answers, ["BEM"], 300, "GPT-4"),
    ]


def measure(case: Case, draws: int) -> pd.DataFrame:
    """For each metric and system, the mean coverage and width: ours, the usual and ppi_py's."""
    from ppi_py import ppi_mean_ci

    table, rng, found = case.table, np.random.default_rng(0), []
    metrics = OF_CLASSES if table[case.systems[0]].isin([0, 1]).all() else METRICS
    parts = {name: [name] for name in case.systems} | {" - ".join(case.systems): case.systems}
    true = {
        (metric, name): np.subtract.reduce(
            [_usual.metric(metric, table.y.values, table[s].values) for s in own]
        )
        for metric in metrics
        for name, own in parts.items()
    }
    for _ in range(draws):
        pool = table.iloc[rng.integers(len(table), size=min(len(table), 3000))]
        pool, n = pool.reset_index(drop=True), case.labels
        data, y = pool.assign(y=pool.y[:n]), pool.y.values[:n]
        ours = js.evaluate(data, truth="y", systems=case.systems, metrics=metrics, learn=case.judge)
        for row in ours.dropna(subset="estimate").itertuples():
            scores, value = (
                [pool[s].values for s in parts[row.system]],
                true[row.metric, row.system],
            )
            ends = [
                (row.lower, row.upper),
                _usual.interval(row.metric, y, [s[:n] for s in scores], rng),
            ]
            if row.metric == "accuracy" and case.judge:
                said = scores[0] >= 0.5
                guess = 1.0 * (said == pool[case.judge].values)
                ends.append(
                    np.ravel(ppi_mean_ci(1.0 * (said[:n] == y), guess[:n], guess[n:], 0.05))
                )
            for kind, (low, high) in zip(["ours", "usual", "ppi"], ends, strict=False):
                found.append(
                    (row.metric, len(scores), row.system, kind, low <= value <= high, high - low)
                )
    names = ["metric", "paired", "system", "kind"]
    return (
        pd.DataFrame(found, columns=[*names, "covered", "width"])
        .groupby(names, sort=False)
        .mean()
        .unstack()
    )


def cells(found: pd.DataFrame, paired: int) -> list[str]:
    """Of the system with the least coverage, and of the one with the widest intervals."""

    def cell(rows: pd.DataFrame) -> str:
        ratio = (rows.width.ours / rows.width.usual).max()
        ours, usual = 100 * rows.covered[["ours", "usual"]].min()
        return f"{ours:.0f} ({usual:.0f}), {ratio:.2f}"

    return [cell(found.loc[m, paired]) if (m, paired) in found.index else "" for m in METRICS]


def main() -> None:
    report = Report(__doc__, data="the folder that holds refusals and qa-judgments")
    warnings.simplefilter("ignore")  # an interval counts whether or not it is flagged
    cases = [
        Case(f"{events:.0%} events", synthetic(events), ["a", "b"], labels)
        for events, labels in report.size([(0.4, 100), (0.08, 100), (0.08, 300)], [(0.4, 100)])
    ]
    rows, beside = [], []
    for case in report.progress(cases + ([] if report.tiny else real(report.args.data)), "cases"):
        found = measure(case, report.size(300, 2)).sort_index()
        rows.append([case.name, case.labels, *cells(found, 1)])
        if len(case.systems) > 1:
            rows.append(["their difference", "", *cells(found, 2)])
        if case.judge:
            row = found.loc["accuracy"].iloc[0]
            beside.append(
                [
                    case.name,
                    *(
                        f"{row.width[k]:.3f} ({row.covered[k]:.1%})"
                        for k in ("usual", "ppi", "ours")
                    ),
                ]
            )
    report.table("metrics", ["population", "labels", *METRICS], rows)
    report.table("metrics-ppi", ["accuracy", "Wilson", "ppi_py", "jaxstrat"], beside)


if __name__ == "__main__":
    main()

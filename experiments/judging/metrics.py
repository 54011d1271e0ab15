"""Do the intervals of js.evaluate cover, and are they narrower than the usual ones?

Each table is a population. A draw takes a pool from it with replacement, and labels some rows.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

import jaxstrat as js
from experiments._report import Report
from experiments._studies import generator, study
from experiments.judging import _usual

DRAWS = 600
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


def measure(report: Report, case: Case) -> pd.DataFrame:
    """For each term, the coverage and the mean width: ours, the usual and ppi_py's."""
    from ppi_py import ppi_mean_ci

    table, n, systems = case.table, case.labels, case.systems
    metrics = OF_CLASSES if table[systems[0]].isin([0, 1]).all() else METRICS
    parts = {name: [name] for name in systems} | {" - ".join(systems): systems}
    terms = {
        f"{name}: {metric}": (metric, own) for metric in metrics for name, own in parts.items()
    }
    true = {
        term: np.subtract.reduce(
            [_usual.metric(metric, *table[["y", s]].to_numpy().T) for s in own]
        )
        for term, (metric, own) in terms.items()
    }

    def draw(key: jax.Array) -> pd.DataFrame:
        rows = generator(key).integers(len(table), size=min(len(table), 3000))
        return table.iloc[rows].reset_index(drop=True)

    def ours(pool: pd.DataFrame) -> pd.DataFrame:
        data = pool.assign(y=pool.y[:n])
        return js.evaluate(data, truth="y", systems=systems, metrics=metrics, learn=case.judge)

    def usual(pool: pd.DataFrame) -> dict[str, Any]:
        y, rng = pool.y.values[:n], np.random.default_rng(0)
        ends = [
            _usual.interval(m, y, list(pool[own].values[:n].T), rng) for m, own in terms.values()
        ]
        return {"estimate": pd.Series(np.mean(ends, 1), terms), "conf_int": np.array(ends)}

    def ppi(pool: pd.DataFrame) -> dict[str, Any]:
        right, guess = (
            1.0 * ((pool[systems[0]] >= 0.5) == pool[k]).values for k in ("y", case.judge)
        )
        ends = ppi_mean_ci(right[:n], guess[:n], guess[n:], 0.05)
        return {"estimate": pd.Series(np.mean(ends), list(terms)[:1]), "conf_int": ends}

    fits = {"ours": ours, "usual": usual} | ({"ppi": ppi} if case.judge else {})
    truth = {name: dict([*true.items()][: 1 if name == "ppi" else None]) for name in fits}
    found = study(report, draw, fits, truth=truth, replicates=DRAWS, tiny=2, jit=False).tidy()
    return found.pivot(index="term", columns="estimator", values=["coverage", "width"])


def cells(found: pd.DataFrame, systems: list[str]) -> Iterator[str]:
    """Of the system with the least coverage, and of the one with the widest intervals."""
    for metric in METRICS:
        rows = found.filter([f"{name}: {metric}" for name in systems], axis=0)
        ours, usual = 100 * rows.coverage[["ours", "usual"]].min()
        ratio = (rows.width.ours / rows.width.usual).max()
        yield f"{ours:.0f} ({usual:.0f}), {ratio:.2f}" if len(rows) else ""


def main() -> None:
    report = Report(__doc__, data="the folder that holds refusals and qa-judgments")
    cases = [
        Case(f"{events:.0%} events", synthetic(events), ["a", "b"], labels)
        for events, labels in [(0.4, 100), (0.08, 100), (0.08, 300)]
    ]
    rows, beside = [], []
    for case in cases[:1] if report.tiny else cases + real(report.args.data):
        found = measure(report, case)
        rows.append([case.name, case.labels, *cells(found, case.systems)])
        if len(case.systems) > 1:
            rows.append(["their difference", "", *cells(found, [" - ".join(case.systems)])])
        if case.judge:
            row = found.loc[f"{case.systems[0]}: accuracy"].unstack()[["usual", "ppi", "ours"]]
            beside.append(
                [case.name, *map("{:.3f} ({:.1%})".format, row.loc["width"], row.loc["coverage"])]
            )
    report.table("metrics", ["population", "labels", *METRICS], rows)
    report.table("metrics-ppi", ["accuracy", "Wilson", "ppi_py", "jaxstrat"], beside)


if __name__ == "__main__":
    main()

"""How much do a language model's verdicts on every battle add to a few human votes?

The votes are those of Chatbot Arena's users, collected by LMSYS, and the verdicts are
model-labelled. The target is the Bradley–Terry fit to all the human votes. Each trial sees the
votes on n battles, drawn with replacement.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxstrat as js
from experiments._measures import paired_ratio
from experiments._report import Report

OUTCOMES = {"model_a": 1.0, "model_b": 0.0, "tie": 0.5, "tie (bothbad)": 0.5}
METHODS = ["votes alone", "prediction-powered", "verdicts as strata"]


class Battles(NamedTuple):
    pairs: Any
    votes: Any
    verdicts: Any


def read_battles(folder: Path) -> tuple[Battles, list[str]]:
    """The battles, and the players' names. The most frequent player is first: the reference."""

    def read(name: str) -> dict[tuple[Any, ...], float]:
        lines = map(json.loads, (folder / name).read_text(encoding="utf-8").splitlines())
        return {(b["num"], b["model_a"], b["model_b"]): OUTCOMES[b["winner"]] for b in lines}

    votes, verdicts = read("human.json"), read("gpt-4-0125-preview.json")
    found, counts = np.unique([battle[1:] for battle in votes], return_counts=True)
    names = found[np.argsort(-counts, kind="stable")].tolist()
    pairs = np.array([[names.index(a), names.index(b)] for _, a, b in votes])
    outcomes = (np.array([source[battle] for battle in votes]) for source in (votes, verdicts))
    return Battles(pairs, *outcomes), names


def trial(names: list[str], battles: Battles, rows: jax.Array, n: jax.Array) -> dict[str, js.Fit]:
    """Every way of using the votes on the first n of these rows."""
    pairs, votes, verdicts = battles
    weightings = [
        None,
        js.prediction_powered(verdicts[rows], pool_x=pairs, pool_y_pred=verdicts),
        js.post_stratify(2 * verdicts[rows], pool=2 * verdicts, num_strata=3),
    ]
    # Counts of 0 leave out the other rows, so that every n shares one compiled program.
    model, counts = js.models.bradley_terry(len(names)), jnp.arange(len(rows)) < n
    return {
        method: js.fit(model, pairs[rows], votes[rows], weighting, counts=counts, names=names[1:])
        for method, weighting in zip(METHODS, weightings, strict=True)
    }


def scored(coef: np.ndarray, interval: np.ndarray, target: np.ndarray) -> list[str]:
    """The root mean squared error, the coverage, and the mean width."""
    low, high = interval[..., 0], interval[..., 1]
    covered = (low <= target) & (target <= high)
    error = np.sqrt(((coef - target) ** 2).mean())
    return [f"{error:.3f}", f"{covered.mean():.1%}", f"{(high - low).mean():.2f}"]


def compare(n: int, fits: dict[str, js.Fit], target: np.ndarray) -> Iterator[list[str]]:
    ok = np.all([fit.ok for fit in fits.values()], axis=0)
    errors = {method: ((fit.coef[ok] - target) ** 2).mean(1) for method, fit in fits.items()}
    for method in METHODS:
        fit, alone = fits[method], errors["votes alone"]
        scores = scored(fit.coef[ok], fit.conf_int()[ok], target)
        against = "1" if errors[method] is alone else paired_ratio(errors[method], alone, 3)
        yield [f"{n:,}", method, *scores, against, f"{1 - fit.ok.mean():.1%}"]


def plot(fits: dict[str, js.Fit], judge: js.Fit, target: js.Fit, reference: str) -> Any:
    """The first trial's scores, in the order of the target's."""
    first = {method: jax.tree.map(lambda a: a[0], fits[method]) for method in METHODS[:2]}
    order = np.argsort(-target.coef)
    ax = js.plot.intervals(
        first | {"verdicts alone": judge},
        terms=[target.names[i] for i in order],
        truth=target.coef[order],
    )
    ax.set_xlabel(f"score against {reference}, with its 95% interval")
    ax.set_title(f"{first['votes alone'].n:,.0f} votes; the reference is the fit to all of them")
    ax.figure.set_size_inches(7.5, 8)
    return ax.figure


def main() -> None:
    report = Report(__doc__, battles="the folder with human.json and gpt-4-0125-preview.json")
    battles, names = read_battles(report.args.battles)
    target, judge = (
        js.fit(js.models.bradley_terry(len(names)), battles.pairs, y, names=names[1:])
        for y in (battles.votes, battles.verdicts)
    )
    sizes, rng = report.size([500, 1000, 2000, 4000], [300]), np.random.default_rng(0)
    one, table = Partial(partial(trial, names), battles), []
    for n in report.progress(sizes, "votes"):
        rows = rng.integers(len(battles.votes), size=(report.size(250, 16), max(sizes)))
        fits = js.replicate(one, rows, np.full(len(rows), n))
        table += compare(n, fits, target.coef)
    table.append(
        ["0", "verdicts alone", *scored(judge.coef, judge.conf_int(), target.coef), "", ""]
    )
    header = ["votes", "method", "error", "coverage", "width", "squared error ratio", "failed"]
    report.table("leaderboard", header, table)
    report.figure("leaderboard", plot(fits, judge, target, names[0]))


if __name__ == "__main__":
    main()

"""How much do a language model's verdicts on every battle add to a few human votes?

The votes are those of Chatbot Arena's users, collected by LMSYS, and the verdicts are
model-labelled. The target is the Bradley–Terry fit to all the human votes. Each trial sees the
votes on n battles, drawn with replacement.
"""

import json
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxstrat as js
from experiments._report import Report
from experiments._studies import ratio, study, with_error

OUTCOMES = {"model_a": 1.0, "model_b": 0.0, "tie": 0.5, "tie (bothbad)": 0.5}
METHODS = ["votes alone", "prediction-powered", "verdicts as strata"]
MOST = 4000  # votes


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


def draw(battles: Battles, key: jax.Array, n: float) -> tuple:
    """Counts of 0 leave out the rows after the first n, so that every n shares one program."""
    return battles, jax.random.randint(key, MOST, 0, len(battles.votes)), jnp.arange(MOST) < n


def fit(names: list[str], method: str, drawn: tuple) -> js.Fit:
    (pairs, votes, verdicts), rows, counts = drawn
    weighting = {
        METHODS[0]: lambda: None,
        METHODS[1]: lambda: js.prediction_powered(
            verdicts[rows], pool_x=pairs, pool_y_pred=verdicts
        ),
        METHODS[2]: lambda: js.post_stratify(2 * verdicts[rows], pool=2 * verdicts, num_strata=3),
    }[method]()
    model = js.models.bradley_terry(len(names))
    return js.fit(model, pairs[rows], votes[rows], weighting, counts=counts, names=names[1:])


def scored(found: js.Performance) -> list[str]:
    error = np.sqrt(np.mean(found.rmse**2))
    return [f"{error:.3f}", f"{found.coverage.mean():.1%}", f"{found.width.mean():.2f}"]


def plot(fits: dict[str, js.Fit], target: js.Fit, reference: str, n: float) -> Any:
    order = np.argsort(-target.coef)
    ax = js.plot.intervals(fits, terms=[target.names[i] for i in order], truth=target.coef[order])
    ax.set_xlabel(f"score against {reference}, with its 95% interval")
    ax.set_title(f"{n:,.0f} votes; the reference is the fit to all of them")
    ax.figure.set_size_inches(7.5, 8)
    return ax.figure


def main() -> None:
    report = Report(__doc__, battles="the folder with human.json and gpt-4-0125-preview.json")
    battles, names = read_battles(report.args.battles)
    target, judge = (
        js.fit(js.models.bradley_terry(len(names)), battles.pairs, y, names=names[1:])
        for y in (battles.votes, battles.verdicts)
    )
    fits = {method: partial(fit, names, method) for method in METHODS}
    sizes, run = (
        report.size([500.0, 1000.0, 2000.0, MOST], [300.0]),
        partial(study, report, truth=target.coef),
    )
    found, table = run(Partial(draw, battles), fits, replicates=250, tiny=16, grid={"n": sizes}), []
    for n, method in product(sizes, METHODS):
        own, alone = (found.at(n=n)[name] for name in (method, METHODS[0]))
        against = with_error(*ratio(own.each["squared_error"], alone.each["squared_error"]), 3)
        table.append(
            [
                f"{n:,.0f}",
                method,
                *scored(own),
                "1" if own is alone else against,
                f"{own.failed:.1%}",
            ]
        )
    (alone,) = run(lambda _: judge, {"judge": lambda fit: fit}, replicates=1, jit=False).values()
    header = ["votes", "method", "error", "coverage", "width", "squared error ratio", "failed"]
    report.table("leaderboard", header, [*table, ["0", "verdicts alone", *scored(alone), "", ""]])

    drawn = draw(battles, jax.random.key(0), sizes[-1])
    shown = {method: fits[method](drawn) for method in METHODS[:2]} | {"verdicts alone": judge}
    report.figure("leaderboard", plot(shown, target, names[0], sizes[-1]))


if __name__ == "__main__":
    main()

"""Do the ranges of a leaderboard's ranks hold all at once, and how much do judges narrow them?

The games are simulated. The judges favour the first player, and are noisy.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxstrat as js
from experiments._report import Report


class Case(NamedTuple):
    """`gap` is between neighbouring scores. A question that is shared gives 10 games."""

    players: int
    gap: float
    votes: int
    options: dict[str, Any]


JUDGE, JUDGES = {"predictions": "judge_1"}, {"learn": ["judge_1", "judge_2"]}
CASES = [
    Case(10, 0.0, 500, {}),
    Case(10, 0.0, 500, JUDGE),
    Case(10, 0.0, 500, JUDGES),
    Case(10, 0.0, 500, JUDGE | {"groups": "question"}),
    Case(50, 0.0, 750, {}),
    Case(50, 0.0, 750, JUDGE),
    Case(10, 0.25, 500, {}),
    Case(10, 0.25, 500, JUDGE),
    Case(10, 0.25, 500, JUDGES),
]


def games(case: Case, rng: np.random.Generator) -> pd.DataFrame:
    rows, question = 8 * case.votes, np.arange(8 * case.votes) // 10
    a, b = rng.random((rows, case.players)).argsort(1)[:, :2].T
    # Some players are good at some questions.
    knack = rng.normal(size=(rows // 10, case.players)) * ("groups" in case.options)
    lead = case.gap * (a - b) + knack[question, a] - knack[question, b] + rng.logistic(size=rows)
    judges = {f"judge_{k}": lead + 0.5 + rng.normal(size=rows) for k in (1, 2)}
    verdicts = {k: np.digitize(v, [-0.3, 0.3]) / 2 for k, v in ({"winner": lead} | judges).items()}
    table = pd.DataFrame({"a": a + 100, "b": b + 100, "question": question, **verdicts})
    return table.assign(winner=table.winner.where(table.index < case.votes))


def trial(case: Case, rng: np.random.Generator) -> tuple[bool, float]:
    """Whether the ranges all hold, and their mean length. Equal players may take any rank."""
    board = js.fit_formula("winner ~ versus(a, b)", games(case, rng), **case.options).leaderboard()
    rank = 100 + case.players - board.player.astype(int)
    best, worst = (rank, rank) if case.gap else (1, case.players)
    holds = (board.best_rank <= best) & (worst <= board.worst_rank)
    return holds.all(), (board.worst_rank - board.best_rank + 1).mean()


def main() -> None:
    report, rng, lines = Report(__doc__), np.random.default_rng(0), []
    warnings.simplefilter("ignore", js.JaxstratWarning)
    for case in report.progress(report.size(CASES, CASES[:1]), "cases"):
        holds, length = np.mean([trial(case, rng) for _ in range(report.size(600, 2))], axis=0)
        options = ", ".join(f"`{name}`" for name in case.options) or "votes alone"
        lines.append([*case[:3], options, f"{holds:.1%}", f"{length:.1f}"])
    report.table("ranks", ["players", "gap", "votes", "fit", "all hold", "ranks in a range"], lines)


if __name__ == "__main__":
    main()

"""How long does the command take for a leaderboard of 500 players, beside statsmodels?

Each time is that of a new process. statsmodels fits the votes alone, as a
logistic regression on a dense matrix, and gives no ranks.
"""

import tempfile

import numpy as np
import pandas as pd

from experiments._report import Report
from experiments.performance._timing import python, timed

PEER = """
import sys, numpy as np, pandas as pd, statsmodels.api as sm
games = pd.read_csv(sys.argv[1]).dropna()
marks = np.eye(games.a.max() + 1)[:, 1:]
sm.GLM(games.winner, marks[games.a] - marks[games.b], sm.families.Binomial()).fit(cov_type="HC0")
"""
FITS = {
    "votes alone": [],
    "one judge": ["--predictions", "judge_1"],
    "two judges": ["--learn", "judge_1,judge_2"],
}


def games(players: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), 200 * players
    score, a = 0.6 * rng.normal(size=players), rng.integers(players, size=rows)
    b = (a + rng.integers(1, players, size=rows)) % players
    lead = score[a] - score[b] + rng.logistic(size=rows)
    leads = {"winner": lead} | {f"judge_{k}": lead + 0.5 + rng.normal(size=rows) for k in (1, 2)}
    table = pd.DataFrame({k: np.digitize(v, [-0.3, 0.3]) / 2 for k, v in leads.items()})
    return table.assign(a=a, b=b, winner=table.winner.where(table.index < rows / 4))


def seconds(*arguments: str) -> float:
    return timed(lambda: python(*arguments))[0]


def main() -> None:
    report, lines = Report(__doc__), []
    with tempfile.TemporaryDirectory() as folder:
        games(report.size(500, 10)).to_csv(path := f"{folder}/games.csv", index=False)
        peer = seconds("-c", PEER, path)
        for name in report.size(list(FITS), list(FITS)[:1]):
            own = seconds("-m", "jaxstrat", "fit", path, "winner ~ versus(a, b)", *FITS[name])
            lines.append([name, f"{own:.0f} s", f"{own / peer:.1f}"])
    report.table("many-players", ["fit", "the command", "over statsmodels' time"], lines)


if __name__ == "__main__":
    main()

"""The players of a Bradley–Terry fit in order, with their scores and ranks."""

import numpy as np
import pandas as pd

from jaxstrat._results.fit import Fit
from jaxstrat.frames._answers.estimates import gain, variance_from_labels_alone
from jaxstrat.frames._formula.players import Players
from jaxstrat.inference._intervals.ranks import rank_intervals
from jaxstrat.inference._intervals.spread import read_level

# Scores that agree to this many decimals share a rank.
_DECIMALS = 8


def leaderboard(fit: Fit, players: Players, level: float) -> pd.DataFrame:
    k = len(players.players)
    own = np.eye(k)[:, int(not players.free) :]
    centred = own - own.mean(0)
    scores = fit._from_tangent(centred @ fit.coef, centred)

    def guard(c: float) -> np.ndarray:
        return scores._margins(np.asarray(c)) ** 2 - (c * scores.se[:, None]) ** 2

    # A player without an interval leaves the others their differences.
    cov = np.pad(fit.cov, (int(not players.free), 0))
    rounded = scores.value.round(_DECIMALS)
    dof = None if fit.dof is None else float(fit.dof)
    best, worst = rank_intervals(rounded, cov, read_level(level), dof, guard).T
    lower, upper = scores.conf_int(level).T
    table = {
        "player": players.players,
        "rank": 1 + (rounded[:, None] < rounded).sum(1),
        "best_rank": best,
        "worst_rank": worst,
        "estimate": scores.value,
        "std_error": scores.se,
        "lower": lower,
        "upper": upper,
        "gain": gain(variance_from_labels_alone(fit, centred), scores),
    }
    frame = pd.DataFrame(table).sort_values(["rank", "player"], ignore_index=True)
    frame.attrs["notes"] = [
        "A score is in log odds, less the mean of all. The ranges of the ranks hold all at once, "
        f"with a chance of at least {100 * level:g}%."
    ]
    return frame

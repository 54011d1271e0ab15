"""Time jaxstrat and a peer on the same data, once their answers are seen to agree."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import jaxstrat as js
from experiments.performance._timing import readable, timed

HEADER = ["work", "peer", "first call", "times as fast", "repeated", "times as fast", "gap in se"]
# A peer's loop takes one in this many of a batch's data sets, and its time is scaled up.
PEER_SHARE = 16


class Race(NamedTuple):
    """Each side returns its coefficients and standard errors."""

    work: str
    peer: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    calls: int = 1
    # The largest gap allowed between the two sides' coefficients, in standard errors.
    agree: float = 1e-4
    peer_share: int = 1


def numbers(fit: js.Fit) -> tuple:
    return fit.coef, fit.se, fit.conf_int()


def run(race: Race, rounds: int) -> list[str]:
    first, (coef, se, _) = timed(race.ours)
    their_first, (their_coef, their_se) = timed(race.theirs)
    coef, se = coef[: len(their_coef)], se[: len(their_se)]
    # The peers ignore the strata in their covariance, so the standard errors are only close.
    gap, ratio = np.abs((coef - their_coef) / se).max(), np.median(se / their_se)
    if not (gap < race.agree and 0.85 < ratio < 1.15):
        raise SystemExit(f"{race.work}: the answers differ by {gap} se, and the se by {ratio}")
    # The two take turns, so that a busy spell on the machine falls on both. A slow peer runs less.
    ours, theirs = [], []
    for turn in range(rounds):
        ours.append(timed(race.ours, race.calls)[0])
        if their_first < 5 or race.calls > 1 or turn % 2:
            theirs.append(timed(race.theirs, race.calls)[0])
    ours, theirs = np.median(ours), race.peer_share * np.median(theirs)
    return [
        race.work,
        f"{race.peer} {readable(theirs)}",
        readable(first),
        f"**{theirs / first:.3g}**",
        readable(ours),
        f"{theirs / ours:.3g}",
        f"{gap:.0e}",
    ]

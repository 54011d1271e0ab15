"""Time jaxstrat and a peer on the same data, once their answers are seen to agree."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import jaxstrat as js

HEADER = ["work", "jaxstrat", "peer", "times as fast", "compiling", "gap in se"]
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


def timed(f: Callable[[], Any], calls: int = 1) -> tuple[float, Any]:
    start = time.perf_counter()
    for _ in range(calls):
        result = f()
    return (time.perf_counter() - start) / calls, result


def readable(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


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
        readable(ours),
        f"{race.peer} {readable(theirs)}",
        f"**{theirs / ours:.1f}**",
        f"{first - ours:.1f} s",
        f"{gap:.0e}",
    ]

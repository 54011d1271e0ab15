"""The term versus(a, b): from two columns of players to the Bradley–Terry model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import PyTree
from jaxstrat._results.fit import Fit
from jaxstrat.frames._formula.models import Family, read_ridge
from jaxstrat.frames._formula.width import MAX_COLUMNS
from jaxstrat.frames._table.messages import Notes, listing, plural, point_out_twins, quote
from jaxstrat.frames._table.table import Table
from jaxstrat.inference._intervals.delta import Estimate
from jaxstrat.models._paired import bradley_terry


@dataclass(frozen=True)
class Players:
    """It stands where a `Coding` does. A row's x is the codes of its two players.

    Attributes:
        uses: The two columns.
        players: Those of the labeled rows, from the one with the most.
        free: Whether every player has a coefficient, as under a ridge, which then shrinks them all
            alike towards their mean. Otherwise the first is the reference, with a score of 0.
    """

    uses: tuple[str, ...]
    players: list[str]
    free: bool

    @classmethod
    def learn(
        cls, sides: tuple[str, ...], table: Table, rows: np.ndarray, penalty: Any, notes: Notes
    ) -> "Players":
        games = pd.Series(_names(sides, table, rows, ()).ravel()).value_counts()
        players = games.sort_index().sort_values(ascending=False, kind="stable").index.tolist()
        if not 2 <= len(players) <= MAX_COLUMNS:
            raise InputError(
                f"The labeled rows have {plural(len(players), 'player')} ({listing(players)}), and "
                f"a leaderboard takes 2 to {MAX_COLUMNS:,}."
            )
        point_out_twins(" and ".join(sides), players, notes)
        return cls(sides, players, bool(read_ridge(penalty)))

    @property
    def names(self) -> list[str]:
        return self.players[not self.free :]

    @property
    def reference(self) -> list[str]:
        return self.players[: not self.free]

    def family(self) -> Family:
        return _Paired("bradley_terry", bradley_terry(len(self.names) + 1), self.names, [])

    def matrix(self, table: Table, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.ones(len(table), dtype=bool) if rows is None else rows
        names = _names(self.uses, table, rows, self.players)
        codes = pd.Index(self.players).get_indexer(names.ravel()).reshape(-1, 2)
        if (new := codes < 0).any():
            raise InputError(
                f"No labeled row has {listing(pd.unique(names[new]))} as a player, so the model "
                f"can't describe {table.row(np.flatnonzero(rows)[new.any(1).argmax()])}. Label "
                "some games of every player, or drop that player's rows."
            )
        return codes + self.free

    def report_new_levels(self, table: Table, notes: Notes) -> None:
        columns = (table.column(side) for side in self.uses if table.matches(side))
        seen = {name for column in columns for name in column.categories(self.players).categories}
        if new := sorted(seen.difference(self.players)):
            notes.caveats.append(
                f"No labeled row has {listing(new)} as a player, so they are not ranked."
            )

    def check_games(self, x: np.ndarray, y: np.ndarray, penalty: Any) -> None:
        """Without a penalty, the scores exist only if a chain of wins leads from each to each."""
        (first, second), k = (x - self.free).T, len(self.players)
        ends = np.r_[first[y > 0], second[y < 1]], np.r_[second[y > 0], first[y < 1]]
        beat, players = (
            sparse.csr_array((np.ones(len(ends[0])), ends), (k, k)),
            np.array(self.players),
        )
        count, part = connected_components(beat, directed=False)
        if count > 1:
            raise InputError(
                f"No chain of labeled games links {listing(players[part != part[0]])} to "
                f"{listing(players[part == part[0]], 3)}, so they can't be ranked together. Label "
                "games between them, or fit each set alone."
            )
        count, part = connected_components(beat, connection="strong")
        if count > 1 and not penalty:
            outside = players[part != np.bincount(part).argmax()]
            raise InputError(
                f"In the labeled games against the others, {listing(outside)} only won or only "
                f"lost, which gives an infinite score. Label more, or give a `penalty` such as "
                f"{1 / len(y):.2g}, which is like a prior of ±1 on each score."
            )

    def remark(self) -> str:
        against = "their mean" if self.free else quote(self.players[0])
        return f"A tie counts as half a win. The coefficients are the scores against {against}."


def _names(sides: tuple[str, ...], table: Table, rows: np.ndarray, known: Any) -> np.ndarray:
    found = []
    for column in map(table.column, sides):
        found.append(column.categories(known))
        column.require(found[-1], rows, "Every game needs its two players.")
        known = [*known, *found[-1].categories]
    return np.column_stack([np.asarray(names[rows], dtype=object) for names in found])


@dataclass(frozen=True)
class _Paired(Family):
    def features(self, x: np.ndarray) -> np.ndarray:
        return x

    def labels(self, y: np.ndarray) -> np.ndarray:
        return y

    def options(self, x: Any, y: PyTree, penalty: PyTree) -> dict[str, Any]:
        return {"names": self.columns, "penalty": penalty}

    def prediction(self, fit: Fit, x: np.ndarray) -> tuple[Estimate, Callable[..., Any]]:
        codes = 1 + np.arange(len(fit.coef))
        jacobian = 1.0 * (x[:, :1] == codes) - (x[:, 1:] == codes)
        return fit._from_tangent(jacobian @ fit.coef, jacobian), special.expit

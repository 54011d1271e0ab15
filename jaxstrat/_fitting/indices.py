"""Check that a user's function indexes nothing out of range, in any row that it will be given."""

from collections.abc import Iterator

import jax

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._input.checks import Check
from jaxstrat._input.padding import Padding
from jaxstrat._numerics.arrays import flatten
from jaxstrat._numerics.backend import stop_gradient
from jaxstrat._numerics.blocks import rows_last
from jaxstrat._problems.joint_loss import JointLoss
from jaxstrat.models._loss import RowLoss
from jaxstrat.weighting._protocol import Weighting


def index_checks(
    loss: RowLoss | JointLoss,
    params: PyTree,
    data: Block,
    weighting: Weighting | None = None,
    active: Array | None = None,
) -> Iterator[Check]:
    """A labeled row that isn't `active` may hold anything."""

    def check(rows: Block, of: str = "") -> Check:
        bad = loss.misreads(*stop_gradient((flatten(params), rows)))

        def message(_: int, row: str) -> str:
            return (
                f"`{loss.structure.function}` indexes an array out of range"
                f"{f' in {row}{of}' * bad.ndim}, where JAX would take the nearest entry. Number "
                "levels from 0, and give each a parameter."
            )

        return Check(bad, message, labeled=bad.ndim > 0 and of != " of the pool")

    if not loss.looks_up(rows_last(data)):
        return
    n = len(jax.tree.leaves(data)[0])
    data = Padding(n, n, active)(data)
    yield check(data)
    if weighting is not None and isinstance(loss, RowLoss):
        yield from (check(rows, f" of {name}") for name, rows in weighting._guessed_rows(*data))

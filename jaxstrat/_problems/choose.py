"""The kind of problem, and the loss, for each form of model."""

from typing import Any

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._problems.equations import RootFinder, Scores
from jaxstrat._problems.joint import JointEstimator
from jaxstrat._problems.joint_loss import JointLoss
from jaxstrat._problems.plain import Problem
from jaxstrat._problems.smoothed import Smoother
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._model import Structure

PROBLEMS: dict[str, type[Problem]] = {
    "rows": Problem,
    "equations": RootFinder,
    "joint": JointEstimator,
    "quantile": Smoother,
}


def make_loss(
    function: Any, structure: Structure, like: PyTree, data: Block, count: Array
) -> RowLoss | JointLoss:
    """An ordinary call has made the loss already, to check it, and doesn't trace it again."""
    if isinstance(function, RowLoss):
        return function
    if structure.form == "joint":
        return JointLoss(function, structure, like, data, count / count.sum())
    return (Scores if structure.form == "equations" else RowLoss)(function, structure, like)

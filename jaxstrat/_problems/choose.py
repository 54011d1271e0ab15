"""The estimator for a model."""

from collections.abc import Callable
from typing import Any

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._problems.equations import RootFinder, Scores
from jaxstrat._problems.joint import JointEstimator, JointLoss
from jaxstrat._problems.smoothed import Smoother
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._model import Structure
from jaxstrat.solvers._estimator import Estimator

ESTIMATORS: dict[str, type[Estimator]] = {
    "rows": Estimator,
    "equations": RootFinder,
    "joint": JointEstimator,
    "quantile": Smoother,
}


def make_loss(
    function: Callable[..., Any], structure: Structure, like: PyTree, data: Block, count: Array
) -> RowLoss | JointLoss:
    if structure.form == "joint":
        return JointLoss(function, structure, like, data, count / count.sum())
    return (Scores if structure.form == "equations" else RowLoss)(function, structure, like)

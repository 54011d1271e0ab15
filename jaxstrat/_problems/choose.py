"""The estimator for a model."""

from collections.abc import Callable
from typing import Any

import jax

from jaxstrat._base.types import PyTree
from jaxstrat._problems.equations import RootFinder, Scores
from jaxstrat._problems.joint import JointEstimator, JointLoss
from jaxstrat._problems.smoothed import Smoother
from jaxstrat.models._model import Structure
from jaxstrat.models._objective import Block, Loss
from jaxstrat.solvers._estimator import Estimator

ESTIMATORS: dict[str, type[Estimator]] = {
    "rows": Estimator,
    "equations": RootFinder,
    "joint": JointEstimator,
    "quantile": Smoother,
}


def make_loss(
    function: Callable[..., Any], structure: Structure, like: PyTree, data: Block, count: jax.Array
) -> Loss:
    if structure.form == "joint":
        return JointLoss(function, structure, like, data, count / count.sum())
    return (Scores if structure.form == "equations" else Loss)(function, structure, like)

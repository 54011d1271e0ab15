"""The kind of problem for each form of model."""

from jaxstrat._problems.equations import RootFinder
from jaxstrat._problems.joint import JointEstimator
from jaxstrat._problems.plain import Problem
from jaxstrat._problems.smoothed import Smoother

PROBLEMS: dict[str, type[Problem]] = {
    "rows": Problem,
    "equations": RootFinder,
    "joint": JointEstimator,
    "quantile": Smoother,
}

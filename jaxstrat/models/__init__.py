"""Built-in models. None adds an intercept: give `x` a column of ones where one is wanted."""

from jaxstrat.models._categorical import ordinal, softmax
from jaxstrat.models._paired import bradley_terry
from jaxstrat.models._regression import linear, linear_predictor, logistic, mean, poisson, probit

__all__ = [
    "bradley_terry",
    "linear",
    "linear_predictor",
    "logistic",
    "mean",
    "ordinal",
    "poisson",
    "probit",
    "softmax",
]

"""Built-in models. None adds an intercept: give `x` a column of ones where one is wanted."""

from jaxstrat.models._categorical import ordinal, softmax
from jaxstrat.models._cox import cox
from jaxstrat.models._negative_binomial import negative_binomial
from jaxstrat.models._paired import bradley_terry
from jaxstrat.models._quantile import quantile
from jaxstrat.models._regression import linear, linear_predictor, logistic, mean, poisson, probit

__all__ = [
    "bradley_terry",
    "cox",
    "linear",
    "linear_predictor",
    "logistic",
    "mean",
    "negative_binomial",
    "ordinal",
    "poisson",
    "probit",
    "quantile",
    "softmax",
]

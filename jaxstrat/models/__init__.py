"""Built-in models. None adds an intercept: give `x` a column of ones."""

from jaxstrat.models._regression import linear, linear_predictor, logistic, mean, poisson, probit

__all__ = ["linear", "linear_predictor", "logistic", "mean", "poisson", "probit"]

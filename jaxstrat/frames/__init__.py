"""Formulas, data frames and files: a thin layer over `jaxstrat.fit`, and the home of pandas."""

from jaxstrat.frames._fit_formula import fit_formula
from jaxstrat.frames._result import FormulaFit

__all__ = ["FormulaFit", "fit_formula"]

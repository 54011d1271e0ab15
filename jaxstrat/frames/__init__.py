"""Formulas, data frames and files: a thin layer over `jaxstrat.fit`, and the home of pandas."""

from jaxstrat.frames._entry import fit_formula
from jaxstrat.frames._formula_fit import FormulaFit

__all__ = ["FormulaFit", "fit_formula"]

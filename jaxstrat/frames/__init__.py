"""Formulas, data frames and files: a thin layer over `jaxstrat.fit`, and the home of pandas."""

from jaxstrat.frames._entry import fit_formula
from jaxstrat.frames._files import read_table
from jaxstrat.frames._formula_fit import FormulaFit
from jaxstrat.frames._report import FormulaReport

__all__ = ["FormulaFit", "FormulaReport", "fit_formula", "read_table"]

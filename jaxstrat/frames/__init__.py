"""Fits from a formula and a table, and the answers that they give. This is the home of pandas.

Each folder imports only from those before it:

    _table/     columns, read as numbers or categories
    _files/     from a file to a table, and back
    _formula/   from a formula to a model, x and y
    _sampling/  from columns to a weighting and a design, and the call of `jaxstrat.fit`
    _answers/   averages, means, totals, contrasts and leaderboards
    _metrics/   the metrics of `_evaluate.py`, and their intervals in a slice

`_entry.py` has `fit_formula`, which takes those steps, and `_formula_fit.py` has its result.
"""

from jaxstrat.frames._answers.report import FormulaReport
from jaxstrat.frames._answers.side_by_side import side_by_side
from jaxstrat.frames._entry import fit_formula
from jaxstrat.frames._evaluate import evaluate
from jaxstrat.frames._files.reading import read_table
from jaxstrat.frames._formula_fit import FormulaFit

__all__ = ["FormulaFit", "FormulaReport", "evaluate", "fit_formula", "read_table", "side_by_side"]

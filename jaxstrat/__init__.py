"""Fit any JAX model to a few labels and many unlabeled rows, with intervals that cover."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from jaxstrat import inference, models, planning, solvers, tables, weighting
from jaxstrat._base.errors import FitError, InputError, JaxstratError, JaxstratWarning
from jaxstrat._base.status import Flag, Status
from jaxstrat._fitting.compare import Comparison, compare
from jaxstrat._fitting.entry import fit, fit_at
from jaxstrat._fitting.single_steps import sample_weights, scores
from jaxstrat._results.fit import Fit
from jaxstrat._version import __version__
from jaxstrat.inference._intervals.delta import Estimate
from jaxstrat.inference._intervals.wald import WaldTest
from jaxstrat.models._model import Equations, JointModel, Model
from jaxstrat.simulation._asymptotics import Limit, asymptotics
from jaxstrat.simulation._population import Population
from jaxstrat.simulation._replicate import replicate
from jaxstrat.simulation._simulate import Simulation, simulate
from jaxstrat.simulation._studies.entry import study
from jaxstrat.simulation._studies.performance import Performance
from jaxstrat.simulation._studies.result import Study
from jaxstrat.solvers._lbfgs import LBFGS
from jaxstrat.solvers._newton import Newton
from jaxstrat.weighting._balance import Balance
from jaxstrat.weighting._calibration import calibrate
from jaxstrat.weighting._importance import importance_weights
from jaxstrat.weighting._learned.report import LearnedReport
from jaxstrat.weighting._learned.weighting import learned
from jaxstrat.weighting._prediction.weighting import prediction_powered
from jaxstrat.weighting._protocol import Weighting
from jaxstrat.weighting._shift.report import ShiftReport
from jaxstrat.weighting._strata.clusters import Clusters, cluster_stratify
from jaxstrat.weighting._strata.report import StrataReport
from jaxstrat.weighting._strata.weighting import post_stratify

if _TYPE_CHECKING:
    from jaxstrat import plot
    from jaxstrat.frames import (
        FormulaFit,
        FormulaReport,
        evaluate,
        fit_formula,
        read_table,
        side_by_side,
    )

__all__ = [
    "LBFGS",
    "Balance",
    "Clusters",
    "Comparison",
    "Equations",
    "Estimate",
    "Fit",
    "FitError",
    "Flag",
    "FormulaFit",
    "FormulaReport",
    "InputError",
    "JaxstratError",
    "JaxstratWarning",
    "JointModel",
    "LearnedReport",
    "Limit",
    "Model",
    "Newton",
    "Performance",
    "Population",
    "ShiftReport",
    "Simulation",
    "Status",
    "StrataReport",
    "Study",
    "WaldTest",
    "Weighting",
    "__version__",
    "asymptotics",
    "calibrate",
    "cluster_stratify",
    "compare",
    "evaluate",
    "fit",
    "fit_at",
    "fit_formula",
    "importance_weights",
    "inference",
    "learned",
    "models",
    "planning",
    "plot",
    "post_stratify",
    "prediction_powered",
    "read_table",
    "replicate",
    "sample_weights",
    "scores",
    "side_by_side",
    "simulate",
    "solvers",
    "study",
    "tables",
    "weighting",
]


def __getattr__(name: str) -> _Any:
    # These need pandas or matplotlib, which are imported only on first use.
    if name == "plot":
        return _import_module("jaxstrat.plot")
    if name in (
        "FormulaFit",
        "FormulaReport",
        "evaluate",
        "fit_formula",
        "read_table",
        "side_by_side",
    ):
        return getattr(_import_module("jaxstrat.frames"), name)
    raise AttributeError(f"module 'jaxstrat' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""The stored form of a fit, as docs/reference.md describes it. A version only ever gains keys."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice
from math import prod
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag, Status
from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.arrays import is_traced
from jaxstrat._results.record import Description, DesignFacts, Diagnostics, FitRecord
from jaxstrat.inference._intervals.curve import Curve
from jaxstrat.inference._intervals.delta import Estimate
from jaxstrat.inference._intervals.guard import Guard
from jaxstrat.inference._intervals.spread import Spread
from jaxstrat.models._arguments import parameter_names
from jaxstrat.weighting._balance import Balance
from jaxstrat.weighting._fields import static
from jaxstrat.weighting._protocol import Report
from jaxstrat.weighting._strata.report import StrataReport

FORMAT_VERSION = 1

_FLOATS = ("coef", "J", "H", "I", "cov", "gain", "support", "weights", "influence", "loss", "n")
_WORDS = ("heading", "remarks", "caveats")
_INTEGERS = ("status", "flags", "steps", "dof")
_STRATA = {"share": float, "count": float, "merged": bool, "suspect": bool}
_BALANCE = {"difference": float, "z": float}
_SPREAD = {"cov": float, "J_inverse": float, "has_hessian": bool}
_DIAGNOSTICS = {
    "penalized": bool,
    "pool_size": float,
    "lever_row": int,
    "distance": float,
    "held": bool,
    "copied": bool,
    "parameters": float,
    "ridge": float,
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _StoredReport(Report):
    """Any weighting's report, reopened: its fields as attributes, and the words that it gave."""

    values: dict[str, Array]
    words: tuple[tuple[str, ...], ...] = static()

    def __getattr__(self, name: str) -> Array:
        if name not in vars(self).get("values", ()):
            raise AttributeError(f"The report has no {name!r}.")
        return self.values[name]

    def heading(self) -> Iterable[str]:
        return self.words[0]

    def remarks(self) -> Iterable[str]:
        return self.words[1]

    def caveats(self, flags: int) -> Iterable[str]:
        return self.words[2]


def store(fit: FitRecord) -> dict[str, Any]:
    if is_traced(fit):
        raise InputError("A traced fit has no values yet. Call to_dict outside jit and vmap.")
    stored: dict[str, Any] = {"kind": "fit", "format_version": FORMAT_VERSION}
    stored |= _plain_fields(fit, (*_FLOATS, "se", *_INTEGERS, "ok"))
    stored |= {
        "names": list(fit.names),
        "conf_int": None if fit.cov is None else _plain(fit.conf_int()),
        "layout": _layout(fit._free, fit.coef.ndim - 1),
        "weighting": fit._description.weighting,
        "covariance": fit._description.covariance,
        "facts": _plain_fields(fit._diagnostics, _DIAGNOSTICS),
        "guard": fit._guard and _plain_guard(fit._guard),
        "strata": None,
    }
    if (balance := fit.balance) is not None:
        stored["balance"] = {"names": list(balance.names)} | _plain_fields(balance, _BALANCE)
        stored["balance"]["before"] = balance.before and _plain_fields(balance.before, _BALANCE)
    if fit.quantities is not None:
        stored["quantities"] = _plain_estimate(fit.quantities, fit._description.quantities or ())
    if fit._design is not None:
        stored["design"] = _plain_fields(fit._design, DesignFacts._fields)
    if fit.strata is not None:
        stored["strata"] = {"labels": list(fit.strata.labels)} | _plain_fields(fit.strata, _STRATA)
    elif (report := jax.tree.map(np.asarray, fit.report)) is not None:
        stored["report"] = _plain_report(report, int(fit.flags) if fit.coef.ndim == 1 else None)
    return stored


def read_stored(stored: dict[str, Any]) -> dict[str, Any]:
    """The fields of the fit that `store` stored."""
    if not isinstance(stored, dict) or "format_version" not in stored:
        raise InputError(
            "This is not a stored fit. Pass the dict that Fit.to_dict gave; json.loads reads one "
            "from text."
        )
    # The first release wrote no "kind".
    if stored.get("kind", "formula_fit" if "formula" in stored else "fit") != "fit":
        raise InputError("This is not a stored Fit. js.FormulaFit.from_dict opens a formula fit.")
    if stored["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"This has format version {stored['format_version']!r}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade jaxstrat if a later release wrote it."
        )
    try:
        return vars(_checked(_version_1(stored)))
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The stored fit is incomplete or damaged: {error!r}.") from None


def _checked(fit: FitRecord) -> FitRecord:
    shape = fit.coef.shape
    sizes = {len(fit.names), len(parameter_names(fit._free, len(shape) - 1)), shape[-1]}
    matrices = {m.shape for m in (fit.J, fit.H, fit.I, fit.cov) if m is not None}
    if len(sizes) > 1 or matrices - {(*shape, shape[-1])}:
        raise ValueError("its parts disagree on the number of parameters")
    return fit


def _version_1(stored: dict[str, Any]) -> FitRecord:
    members = _arrays(stored, dict.fromkeys(_FLOATS, float) | dict.fromkeys(_INTEGERS, int))
    # A missing scalar stands for NaN, except in the fields that a fit can lack.
    members |= {name: np.array(stored[name], float) for name in ("loss", "n")}
    if members["coef"].ndim == 1:
        members |= {"status": Status(stored["status"]), "flags": Flag(stored["flags"])}
    guard = stored["guard"]
    report: Report | None = None
    if strata := stored["strata"]:
        report = StrataReport(**_arrays(strata, _STRATA), names=tuple(strata["labels"]))
    elif other := stored.get("report"):
        values = {name: np.array(value, float) for name, value in other["values"].items()}
        report = _StoredReport(values, tuple(tuple(other[part]) for part in _WORDS))
    if balance := stored.get("balance"):
        names, before = tuple(balance["names"]), balance.get("before")
        before = before and Balance(**_arrays(before, _BALANCE), names=names)
        members["balance"] = Balance(**_arrays(balance, _BALANCE), names=names, before=before)
    if design := stored.get("design"):
        members["_design"] = DesignFacts(*(np.array(design[k], float) for k in DesignFacts._fields))
    description = Description(tuple(stored["names"]), stored["weighting"], stored["covariance"])
    if quantities := stored.get("quantities"):
        members["quantities"] = _read_estimate(quantities, members["dof"])
        description = description._replace(quantities=tuple(quantities["names"]))
    return FitRecord(
        _free=_from_layout(stored["layout"], members["coef"], count()),
        report=report,
        _diagnostics=Diagnostics(
            **_arrays(
                dict.fromkeys(["held", "copied", "parameters", "ridge"]) | stored["facts"],
                _DIAGNOSTICS,
            )
        ),
        _guard=_read_guard(guard),
        _description=description,
        **members,
    )


def _plain_report(report: Report, flags: int | None) -> dict[str, Any]:
    """A batch, for which `flags` is None, has no words."""
    words = (
        [()] * 3 if flags is None else [report.heading(), report.remarks(), report.caveats(flags)]
    )
    leaves = jax.tree.leaves_with_path(report.values if type(report) is _StoredReport else report)
    values = {jax.tree_util.keystr(path, simple=True): _plain(leaf) for path, leaf in leaves}
    return {"values": values} | {part: list(text) for part, text in zip(_WORDS, words, strict=True)}


def _plain_guard(guard: Guard) -> dict[str, Any]:
    return {name: _plain(value) for name, value in guard._asdict().items() if value is not None}


def _read_guard(stored: dict[str, Any] | None) -> Guard | None:
    return (
        Guard(**{name: np.array(value, float) for name, value in stored.items()})
        if stored
        else None
    )


def _plain_estimate(estimate: Estimate, names: tuple[str, ...]) -> dict[str, Any]:
    spread, curve = estimate._spread, estimate._curve
    shown = _plain_fields(estimate, ("value", "se")) | {"conf_int": _plain(estimate.conf_int())}
    parts = _plain_fields(spread, _SPREAD) | {"jacobian": _plain(estimate._jacobian)}
    parts |= {"guard": spread.guard and _plain_guard(spread.guard)}
    return {"names": list(names), "curve": curve and list(map(_plain, curve))} | shown | parts


def _read_estimate(stored: dict[str, Any], dof: Array) -> Estimate:
    spread = Spread(guard=_read_guard(stored["guard"]), dof=dof, **_arrays(stored, _SPREAD))
    if curve := stored["curve"]:
        straight, bent = (np.array(part, float) for part in curve)
        # JSON has no infinity either.
        curve = Curve(straight, np.where(np.isnan(bent) & ~np.isnan(straight), np.inf, bent))
    return Estimate(
        np.array(stored["value"], float), np.array(stored["jacobian"], float), spread, curve
    )


def _plain(value: Array) -> Any:
    """Nested lists, with None where JSON has no number."""
    if value is None:
        return None
    array = np.asarray(value)
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()


def _plain_fields(record: Any, names: Any) -> dict[str, Any]:
    return {name: _plain(getattr(record, name)) for name in names}


def _arrays(stored: dict[str, Any], types: Mapping[str, type]) -> dict[str, Any]:
    return {k: None if stored[k] is None else np.array(stored[k], t) for k, t in types.items()}


def _layout(params: PyTree, batch_axes: int) -> dict[str, Any]:
    if params is None:
        return {"none": None}
    if hasattr(params, "shape"):
        return {"shape": list(params.shape[batch_axes:])}
    children = jax.tree.leaves_with_path(params, is_leaf=lambda node: node is not params)
    parts = [_layout(child, batch_axes) for _, child in children]
    if isinstance(params, list | tuple) and not hasattr(params, "_fields"):
        return {"list" if isinstance(params, list) else "tuple": parts}
    keys = [jax.tree_util.keystr(path, simple=True) for path, _ in children]
    if isinstance(params, dict) and all(type(key) is int for key in params):
        return {"dict": [[int(key), part] for key, part in zip(keys, parts, strict=True)]}
    return {"dict": [[key, part] for key, part in zip(keys, parts, strict=True)]}


def _from_layout(layout: dict[str, Any], coef: Array, unused: Iterator[int]) -> PyTree:
    ((kind, content),) = layout.items()
    if kind == "none":
        return None
    if kind == "shape":
        return coef[..., list(islice(unused, prod(content)))].reshape((*coef.shape[:-1], *content))
    if kind == "dict":
        return {key: _from_layout(part, coef, unused) for key, part in content}
    parts = (_from_layout(part, coef, unused) for part in content)
    return {"list": list, "tuple": tuple}[kind](parts)

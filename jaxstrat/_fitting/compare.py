"""Several models' risks on the target, and their differences."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import signature
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.console import aligned, interval_titles, printable
from jaxstrat._base.errors import FitError, InputError, unwarned
from jaxstrat._base.types import Array, PyTree
from jaxstrat._fitting.arguments import Caller
from jaxstrat._fitting.averages import Target, stand_in, weighed_target
from jaxstrat._fitting.entry import fit, fit_for
from jaxstrat._input.containers import column_names, dense, is_sparse
from jaxstrat._input.design import DesignArguments
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import flatten, is_traced, returned
from jaxstrat._numerics.backend import arithmetic, xp
from jaxstrat._numerics.blocks import Rows, rows_first
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._problems.corrected import of_mix
from jaxstrat._results.fit import Fit
from jaxstrat.inference._intervals.delta import Estimate, from_tangent
from jaxstrat.inference._intervals.spread import Spread
from jaxstrat.models._loss import Loss, RowLoss
from jaxstrat.models._matrix import MatrixLoss, Triplets
from jaxstrat.models._model import Model, as_pytree, built_in, check_model, free_part
from jaxstrat.weighting._protocol import Weighting

# The options that describe the rows, and so are the same for all the candidates.
_OF_ROWS = ("counts", *DesignArguments._fields)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`: a pytree. A candidate whose fit failed has NaN.

    Attributes:
        names: The candidates, in the order of the arrays.
        fits: Each one's `Fit`, by name.
        risks: An `Estimate` of each one's mean loss on new rows of the target.
        differences: An `Estimate` of each risk less that of the `best`.
        best: The position of the least risk.
    """

    _fits: tuple[Fit, ...]
    risks: Estimate
    differences: Estimate
    best: Array
    names: tuple[str, ...] = field(metadata={"static": True})

    @property
    def fits(self) -> dict[str, Fit]:
        return dict(zip(self.names, self._fits, strict=True))

    @property
    def risk(self) -> Array:
        return self.risks.value

    @property
    def std_error(self) -> Array:
        return self.risks.se

    @property
    def difference(self) -> Array:
        return self.differences.value

    def tidy(self, level: float = 0.95) -> Any:
        """A frame of `name`, `risk`, `std_error`, and `difference` with `lower` and `upper`."""
        import pandas as pd

        return pd.DataFrame(self._columns(level))

    def summary(self, level: float = 0.95) -> str:
        """The same, as a table for people."""
        names, *numbers = self._columns(level).values()
        rows = [["", "risk", "std. error", "over the best", *interval_titles(level)]]
        for i, (name, *values) in enumerate(zip(names, *numbers, strict=True)):
            cells = [format(value, "#.4g") for value in values]
            rows.append([name, *(cells[:2] + [""] * 3 if i == self.best else cells)])
        return printable(aligned(rows))

    def _columns(self, level: float) -> dict[str, Any]:
        if is_traced(self) or np.ndim(self.best):
            raise InputError(
                "A table is for one comparison, outside jit and vmap. A batch has `risks` and "
                "`differences`."
            )
        lower, upper = np.asarray(self.differences.conf_int(level)).T
        numbers = {"risk": self.risk, "std_error": self.std_error, "difference": self.difference}
        numbers |= {"lower": lower, "upper": upper}
        return {"name": list(self.names)} | {key: np.asarray(a) for key, a in numbers.items()}

    def __repr__(self) -> str:
        single = hasattr(self.risk, "shape") and not is_traced(self) and not np.ndim(self.best)
        return self.summary() if single else f"Comparison(names={self.names})"


def compare(
    candidates: Mapping[str, Any],
    x: Any,
    y: Any,
    weighting: Weighting | None = None,
    **options: Any,
) -> Comparison:
    """Fit several models, and estimate the loss that each would have on new rows of the target.

    Each labeled row is scored by a fit that leaves it out, or its group, so a larger model isn't
    flattered. The weighting serves the risks as it does the fits. It works under `jit` and `vmap`.

    Args:
        candidates: A name -> a `Model`, or a pair of one and its own options for `fit`. A built-in
            linear model also takes `columns`, the positions or names of those of x that it gets.
            The losses must be of one kind, such as whole negative log-likelihoods.
        x, y, weighting: As in `fit`.
        options: Any others of `fit`, for all the candidates.
    """
    if not isinstance(candidates, Mapping) or not candidates:
        raise InputError('`candidates` must map names to models, as in {"small": a, "large": b}.')
    common = _as_options(options)
    models, fits = [], []
    for name, candidate in candidates.items():
        model, own = _read(name, candidate, x)
        try:
            fits.append(fit_for(Caller(), model, x, y, weighting, **common | own, judged=True))
        except FitError as error:
            raise type(error)(f"The candidate {name!r} failed. {error}", error.status) from None
        models.append(model)

    shared = {name: common[name] for name in ("design", "counts", "throw") if name in common}
    with arithmetic(), unwarned():
        reader = stand_in(models[0]._structure.classes, models[0])
        covariance = options.get("covariance") or "jackknife"
        target, arrays, _ = weighed_target(
            Caller(), reader, x, y, weighting, covariance=covariance, **shared
        )
        guesses = None
        if target.guessed is not None:
            assert arrays.large is not None
            assert arrays.weighting is not None
            rows = arrays.large.matrices or (arrays.x, arrays.large.pool_x)
            if (x_pred := getattr(arrays.weighting.weighting, "x_pred", None)) is not None:
                rows = x_pred, rows[1]
            sides = zip([*rows, None], (target.guessed.labeled, target.guessed.pool), strict=False)
            guesses = [
                xp.stack([_losses(*pair, *side) for pair in zip(models, fits, strict=True)])
                for side in sides
            ]
        risks, differences, best = returned(_risks(target, fits, guesses))
    for one in fits:
        object.__setattr__(one, "_left_out", None)
    return Comparison(tuple(fits), risks, differences, best, tuple(map(str, candidates)))


def _as_options(given: dict[str, Any]) -> dict[str, Any]:
    """From the keywords of `fit` to those of `Options`."""
    known = [
        name for name, one in signature(fit).parameters.items() if one.kind is one.KEYWORD_ONLY
    ]
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"`{unknown[0]}` is no option of js.fit, which has {', '.join(known)}.")
    design = {name: value for name, value in given.items() if name in DesignArguments._fields}
    rest = {name: value for name, value in given.items() if name not in design}
    return rest | ({"design": DesignArguments(**design)} if design else {})


def _read(name: str, candidate: Any, x: Any) -> tuple[Model, dict[str, Any]]:
    paired = isinstance(candidate, tuple | list) and len(candidate) == 2
    model, own = candidate if paired and isinstance(candidate[1], Mapping) else (candidate, {})
    check_model(model)
    if model._structure.form not in ("rows", "quantile"):
        raise InputError(
            f"The candidate {name!r} has no loss for each row, and so no risk to compare."
        )
    if of_rows := [option for option in own if option in _OF_ROWS]:
        raise InputError(f"`{of_rows[0]}` describes the rows, so give it for all the candidates.")
    own = dict(own)
    if "columns" in own:
        picked, names = _places(model, own.pop("columns"), x), column_names(x)
        if names and model._structure.by_column:
            own.setdefault("names", [names[at] for at in picked])
        model = _on_columns(model, picked)
    return model, _as_options(own)


def _places(model: Model, columns: Any, x: Any) -> np.ndarray:
    if is_sparse(x):
        raise InputError("`columns` needs a dense x. To leave out sparse columns, penalize them.")
    names, width = column_names(x) or (), (*np.shape(x), 1)[1]
    places = [names.index(c) if c in names else c for c in np.atleast_1d(np.array(columns, object))]
    whole = all(
        isinstance(c, int | np.integer) and not isinstance(c, bool) and -width <= c < width
        for c in places
    )
    if not (model._structure.linear and places and whole):
        raise InputError(
            f"`columns` picks some of the {width} columns of x for a built-in linear model, by "
            f"position or name, but is {columns!r}. Your own function can pick its own."
        )
    return np.array(places) % width


def _on_columns(model: Model, picked: np.ndarray) -> Model:
    log_prob = Partial(_with_columns, as_pytree(model.log_prob), picked)
    structure = model._structure._replace(linear=False, by_column=False, means=False)
    return built_in(log_prob, partial(_start, model.init_fn, picked), structure, model._x, model._y)


def _with_columns(log_prob: Any, picked: Array, params: PyTree, x: Array, y: PyTree) -> Array:
    return log_prob(params, x[picked], y)


def _start(init_fn: Any, picked: Array, x: Array, y: PyTree) -> PyTree:
    return init_fn(x[:, picked], y)


def _losses(model: Model, found: Fit, x: PyTree, mix: tuple[PyTree, Array]) -> Array:
    """Each row's mean loss over the labels that were guessed for it."""
    labels, shares = rows_first(mix)
    flat = model._y.read(jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), labels), "y")
    labels = jax.tree.map(lambda a: a.reshape(*shares.shape, *a.shape[1:]), flat)
    model, params, _ = free_part(model, found.params, "params")
    function, structure = Partial(of_mix, as_pytree(model.log_prob)), model._structure
    loss: Loss = RowLoss(function, structure, params)
    if structure.linear and (is_sparse(x) or isinstance(x, Triplets)):
        loss, x = MatrixLoss(function, structure, params, [x]), np.arange(len(shares))
    else:
        x = model._x.read(x @ xp.eye(x.shape[1]) if isinstance(x, Triplets) else dense(x, "x"), "x")
    rows = Rows((x, (labels, shares)), 1 if tracing() and isinstance(loss, RowLoss) else None)
    values = rows.map(lambda block: loss.products(flatten(params), block).values())
    return xp.where(xp.isfinite(values), values, 0.0)


def _risks(
    target: Target, fits: list[Fit], guesses: list[Array] | None
) -> tuple[Estimate, Estimate, Array]:
    n, k, mass = len(target.weights), len(fits), target.mass
    losses = xp.stack([one._left_out.losses[:n] for one in fits])  # type: ignore[union-attr]
    ok = xp.stack([one.ok for one in fits]) & xp.isfinite(losses @ mass)
    losses = xp.where(ok[:, None], losses, 0.0)
    risks = losses @ mass
    if guesses is not None and target.guessed is not None:
        gamma = _trust(losses, guesses[0] * ok[:, None], target)
        guesses = [gamma * side * ok[:, None] for side in guesses]
        risks = risks + guesses[1] @ target.guessed.pool_mass - guesses[0] @ mass
    best = xp.where(ok, risks, np.inf).argmin()

    between = xp.nan_to_num(_between_rows(fits, target)) * (ok & ok[:, None])

    def estimate(rows: Array) -> Estimate:
        more = rows @ between @ rows.T
        both = guesses and (rows @ guesses[0], rows @ guesses[1])
        found = target.assess(rows @ losses, both or None).uncertainty
        guard = found.guard and found.guard._replace(
            variance=found.guard.variance + xp.diagonal(more)
        )
        cov = xp.where(ok & ok[:, None], found.cov + more, np.nan)
        value, identity = xp.where(ok, rows @ risks, np.nan), xp.eye(k)
        return from_tangent(value, identity, Spread(cov, guard, found.dof), identity)

    return estimate(xp.eye(k)), estimate(xp.eye(k) - (np.arange(k) == best)), best


def _trust(losses: Array, guessed: Array, target: Target) -> Array:
    """One factor on all the guesses, that suits the mean risk and the differences from it alike."""
    mass, omega = target.mass, target.mass * target.weights
    own, theirs = (
        xp.concatenate([a.mean(0, keepdims=True), a - a.mean(0)]) for a in (losses, guessed)
    )
    own, theirs = (a - (a @ mass)[:, None] for a in (own, theirs))
    unit = 1 / where_positive(own**2 @ omega, np.inf)
    return (unit @ (own * theirs) @ omega / where_positive(unit @ theirs**2 @ omega)).clip(0, 1)


def _between_rows(fits: list[Fit], target: Target) -> Array:
    """The covariance from each row's part in the fit that scores another.

    It is of second order, but so is the difference between two models that are both right, and so
    is the gap between one fit's own risk and that of fits like it.
    """
    whites: list[Array] = [one._left_out.white for one in fits]  # type: ignore[union-attr]
    if any(white is None for white in whites):
        return xp.zeros((len(fits), len(fits)))
    units = min(map(len, whites))  # beyond those there is only padding
    whites = [white[:units] for white in whites]
    lengths = xp.stack([(white**2).sum(1) for white in whites])
    copies = 1.0
    if target.design.groups is None:
        copies = xp.pad(where_positive(target.count), (0, units - len(target.count)), mode="edge")
    products = xp.stack([xp.stack([((a.T @ b) ** 2).sum() for b in whites]) for a in whites])
    return products - lengths / copies @ lengths.T

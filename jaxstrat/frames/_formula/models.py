"""The models that a formula can name: their coefficients' names, and what they predict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from scipy import special

from jaxstrat import models
from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.tracing import float64
from jaxstrat._results.fit import Fit
from jaxstrat.frames._formula.offset import linear_predictor, with_offset
from jaxstrat.frames._formula.outcome import Kind
from jaxstrat.frames._formula.parsing import INTERCEPT, Terms
from jaxstrat.frames._table.messages import Notes, listing, plural
from jaxstrat.inference._intervals.delta import Estimate
from jaxstrat.models._arguments import parameter_names, read_params
from jaxstrat.models._cox import has_baselines, with_baselines
from jaxstrat.models._model import Model

# The values that a prediction can take.
Range = Literal["any", "positive", "probability"]


class _InverseLink(NamedTuple):
    """The prediction as a function of the linear predictor, in NumPy and in JAX."""

    plain: Callable[[np.ndarray], np.ndarray]
    traced: Callable[[jax.Array], jax.Array]
    range: Range


_IDENTITY = _InverseLink(np.asarray, jnp.asarray, "any")
_EXP = _InverseLink(np.exp, jnp.exp, "positive")
_INVERSE_LINKS = {
    "logistic": _InverseLink(special.expit, jax.nn.sigmoid, "probability"),
    "probit": _InverseLink(special.ndtr, ndtr, "probability"),
    "linear": _IDENTITY,
    "poisson": _EXP,
    "negative_binomial": _EXP,
    "quantile": _IDENTITY,
    "cox": _EXP,
    "mean": _IDENTITY,
}
_CLASS_MODELS: dict[str, Kind] = {"softmax": "classes", "ordinal": "ordered classes"}
# Why a model takes no offset.
_NO_OFFSET = {
    "mean": "Subtract it from the outcome, as in I(y - z) ~ 1.",
    "quantile": "Subtract it from the outcome, as in I(y - z) ~ x.",
    "softmax": "Each class has a linear predictor of its own. Make it an ordinary term.",
    "custom": "Make it an ordinary term, and give that column no coefficient in your function.",
}


class Predictor(NamedTuple):
    """`function(params, x)` predicts from one row of the formula's columns.

    It gives one number, or one for each of the `classes`.
    """

    function: Callable[[PyTree, jax.Array], jax.Array]
    range: Range = "any"
    classes: Sequence[str] = ()


def outcome_kind(model: Any) -> Kind:
    """What the model takes as its label."""
    if isinstance(model, Model):
        if _is_cox(model):
            return "survival"
        return "any" if model._structure.classes is None else "numbered classes"
    known = [*_INVERSE_LINKS, *_CLASS_MODELS, "bradley_terry"]
    if not isinstance(model, str) or model not in known:
        raise InputError(
            f"`model` must be one of {', '.join(known)}, or your own js.Model, not {model!r}."
        )
    return "survival" if model == "cox" else _CLASS_MODELS.get(model, "number")


def read_ridge(penalty: Any) -> float | None:
    """A built-in model's ridge, or None for Firth's penalty. One that is to be tuned is 1."""
    if isinstance(penalty, str) and penalty == "auto":
        return 1.0
    if isinstance(penalty, str) and penalty == "firth":
        return None
    if not isinstance(penalty, int | float | np.number) or not 0 <= penalty < np.inf:
        raise InputError(
            f'`penalty` must be one number, 0 or more, "auto" or "firth", not {penalty!r}.'
        )
    return float(penalty)


def _is_cox(model: Model) -> bool:
    """It is the one built-in model that couples the rows."""
    return model._structure.form == "joint" and model._structure.built_in


@dataclass(frozen=True)
class Family:
    """A model, bound to a formula's columns and an outcome's classes."""

    name: str  # "custom" for the user's own
    model: Model
    columns: list[str]
    classes: list[str]
    has_offset: bool = False
    has_strata: bool = False

    @classmethod
    def of(
        cls,
        model: str | Model,
        columns: list[str],
        classes: list[str] | None,
        tau: float | None = None,
    ) -> "Family":
        classes = classes or []
        if not isinstance(model, Model):
            settings: list[Any] = [len(classes)] if model in _CLASS_MODELS else []
            settings += [] if tau is None else [tau]
            _check_columns(model, columns)
            return cls(model, getattr(models, model)(*settings), columns, classes)
        if _is_cox(model):
            if has_baselines(model):
                raise InputError("In a formula, write the term strata(site) for `baselines`.")
            _check_columns("cox", columns)
            return cls("cox", model, columns, classes)
        k = model._structure.classes
        if k is not None and classes and len(classes) != k:
            raise InputError(
                f"The model has {k} classes, but the outcome has {len(classes)} "
                f"({listing(classes)}). List the model's classes in `levels`."
            )
        return cls("custom", model, columns, classes)

    def with_columns_for(self, terms: Terms) -> "Family":
        """The same, for an x that ends with any offset, and then any stratum."""
        model, has_offset, has_strata = self.model, bool(terms.offsets), bool(terms.baselines)
        if has_offset and self.name in _NO_OFFSET:
            raise InputError(f"A {self.name} model takes no offset(). {_NO_OFFSET[self.name]}")
        if has_strata and self.name != "cox":
            raise InputError(
                'The term strata() gives each stratum a baseline hazard, under `model` "cox". '
                "Write C() for an intercept in each, or use the option `strata` to set the weights."
            )
        model = with_baselines(model) if has_strata else model
        model = with_offset(model) if has_offset else model
        return replace(self, model=model, has_offset=has_offset, has_strata=has_strata)

    def explain_strata(self, strata: list[str], sets_weights: bool, notes: Notes) -> None:
        """In other survival software, the option `strata` is what the term strata() is here."""
        if self.name != "cox" or self.has_strata or not strata:
            return
        term = f"For a baseline hazard in each stratum, add the term strata({', '.join(strata)})."
        if not sets_weights:
            raise InputError(
                f"The option `strata` weights the labeled rows to match all the rows, but every "
                f"row is labeled, so drop it. {term}"
            )
        notes.remarks.append(f"The option `strata` sets the weights, and nothing else. {term}")

    @property
    def predicted_classes(self) -> list[str]:
        """The classes that each get a probability, if the model gives those."""
        k = self.model._structure.classes or 0
        return self.classes[:k] or [str(code) for code in range(k)]

    def features(self, x: np.ndarray) -> np.ndarray | None:
        """The formula's columns as the model takes them."""
        return None if self.name == "mean" else x[:, self._taken]

    @property
    def feature_names(self) -> tuple[str, ...]:
        names = [
            *self.columns,
            *["the offset"] * self.has_offset,
            *["the strata"] * self.has_strata,
        ]
        return tuple(names[i] for i in self._taken)

    @property
    def _taken(self) -> np.ndarray:
        """The positions of the columns that the model takes."""
        dropped = INTERCEPT if self.name in ("ordinal", "cox") else None
        kept = [i for i, column in enumerate(self.columns) if column != dropped]
        return np.array(
            kept + [len(self.columns) + i for i in range(self.has_offset + self.has_strata)]
        )

    def labels(self, y: np.ndarray) -> np.ndarray:
        """Whole numbers become integers, so that a model can index with them."""
        can_index = self.name not in _INVERSE_LINKS and np.all((y % 1 == 0) & (abs(y) < 2**53))
        return y.astype(np.int64) if can_index else y

    def options(self, x: Any, y: PyTree, penalty: PyTree) -> dict[str, Any]:
        """The `names` and `penalty` for `fit`. A ridge leaves all but a built-in's slopes free."""
        if self.name == "custom":
            return {"names": self._own_names(x, y), "penalty": penalty}
        if (ridge := read_ridge(penalty)) is None:
            return {"names": self._names(), "penalty": penalty}
        slopes: PyTree = np.array([0.0 if c == INTERCEPT else ridge for c in self.columns])
        if self.name == "ordinal":
            slopes = {"coef": ridge, "first_cut": 0.0, "log_gaps": 0.0}
        elif self.name == "cox":
            slopes = ridge
        elif self.name == "negative_binomial":
            slopes = {"coef": slopes, "log_dispersion": 0.0}
        return {
            "names": self._names(),
            "penalty": penalty if isinstance(penalty, str) else slopes,
            "tuned": slopes,
        }

    def _names(self) -> list[str]:
        slopes = [column for column in self.columns if column != INTERCEPT]
        match self.name:
            case "mean":
                return ["mean"]
            case "softmax":
                return [f"{k}: {column}" for k in self.classes[1:] for column in self.columns]
            case "ordinal":
                return [*slopes, "first_cut", *(f"log_gap[{k}]" for k in self.classes[1:-1])]
            case "negative_binomial":
                return [*self.columns, "log_dispersion"]
            case "cox":
                return slopes
        return self.columns

    def _own_names(self, x: Any, y: PyTree) -> list[str]:
        """A parameter vector with one entry per column takes the columns' names."""
        given = jax.tree.map(lambda rows: rows[0], (x, y))
        if self.model._structure.form == "joint":
            given = x, y, np.full(len(x), 1 / len(x))
        with float64():
            model, start, _ = read_params(self.model, None, "init", x, y)
            try:
                jax.eval_shape(model.log_prob, start, *given)
            except TypeError as error:
                reason = str(error).partition("\n")[0]
                raise InputError(
                    f"The model fails on the formula's {plural(len(self.columns), 'column')} "
                    f"({listing(self.columns)}): {reason} "
                    "Check that `init` has the right size, or let `init_fn` take it from x."
                ) from error
        names: list[str] = []
        for path, leaf in jax.tree.leaves_with_path(start):
            stem = jax.tree_util.keystr(path, simple=True, separator=".")
            if leaf.shape == (len(self.columns),):
                names += [f"{stem}[{column}]" if stem else column for column in self.columns]
            else:
                names += parameter_names({stem or "theta": leaf})
        return names

    def prediction(self, fit: Fit, x: np.ndarray) -> tuple[Estimate, Callable[..., Any]]:
        """For each row, on an unbounded scale, and the map back from that scale."""
        x = x[:, self._taken[:-1] if self.has_strata else self._taken]
        if self.name in _INVERSE_LINKS:
            # The coefficients of the columns come first among the parameters.
            columns = x[:, : x.shape[1] - self.has_offset]
            jacobian = np.pad(columns, ((0, 0), (0, len(fit.coef) - columns.shape[1])))
            estimate = fit._from_tangent(linear_predictor(fit.params, x), jacobian)
            return estimate, _INVERSE_LINKS[self.name].plain
        codes = self._class_codes()

        def log_odds(params: PyTree, row: Any) -> jax.Array:
            log_p = jax.vmap(lambda y: self.model.log_prob(params, row, y))(codes)
            return log_p - jax.nn.logsumexp(jnp.where(codes != codes[:, None], log_p, -jnp.inf), 1)

        return fit.estimate(lambda params: jax.vmap(log_odds, (None, 0))(params, x)), special.expit

    def predictor(self) -> Predictor:
        if self.name == "cox":
            raise InputError(
                "A Cox model leaves the baseline hazard open, so it predicts nothing that could be "
                "averaged. Use tidy(exponentiate=True) or `contrast` for hazard ratios."
            )
        if self.name in _INVERSE_LINKS:
            link = _INVERSE_LINKS[self.name]
            return Predictor(
                lambda params, x: link.traced(linear_predictor(params, x[self._taken])), link.range
            )
        codes = self._class_codes()

        def probabilities(params: PyTree, x: Array) -> jax.Array:
            return jnp.exp(
                jax.vmap(lambda y: self.model.log_prob(params, x[self._taken], y))(codes)
            )

        return Predictor(probabilities, "probability", self.predicted_classes)

    def _class_codes(self) -> np.ndarray:
        if not self.predicted_classes:
            raise InputError(
                "For your own model, say what to predict: give function=lambda params, x: ..., "
                f"where x is one row of {listing(self.columns)}."
            )
        return np.arange(len(self.predicted_classes))


def _check_columns(name: str, columns: list[str]) -> None:
    if name == "bradley_terry":
        raise InputError('The Bradley–Terry model needs a formula such as "winner ~ versus(a, b)".')
    if name == "mean" and columns != [INTERCEPT]:
        raise InputError(
            'The mean model takes no terms: write "y ~ 1". For a mean in each group, write '
            '"y ~ 0 + C(group)" and choose the linear model.'
        )
    if name == "ordinal" and (INTERCEPT not in columns or len(columns) == 1):
        raise InputError(
            "The ordinal model needs at least one term, and its cut points stand for the "
            "intercept: don't remove that with `- 1` or `0 +`."
        )
    if name == "cox" and not set(columns) - {INTERCEPT}:
        raise InputError("The Cox model has no intercept, so it needs at least one term.")
    if not columns:
        raise InputError('The formula has no terms. For an intercept alone, write "y ~ 1".')

"""The models that a formula can name: their coefficients' names, and what they predict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit, ndtr

from jaxstrat import models
from jaxstrat._base.arrays import PyTree, float64
from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula import INTERCEPT
from jaxstrat.frames._messages import listing, plural
from jaxstrat.frames._outcome import Kind
from jaxstrat.models._arguments import parameter_names, read_params
from jaxstrat.models._model import Model

# Each model of a linear predictor, and the mean as a function of that predictor.
_INVERSE_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logistic": expit,
    "probit": ndtr,
    "linear": np.asarray,
    "poisson": np.exp,
    "mean": np.asarray,
}
_CLASS_MODELS: dict[str, Kind] = {"softmax": "classes", "ordinal": "ordered classes"}


def outcome_kind(model: Any) -> Kind:
    """What the model takes as its label."""
    if isinstance(model, Model):
        return "any"
    known = [*_INVERSE_LINKS, *_CLASS_MODELS]
    if not isinstance(model, str) or model not in known:
        raise InputError(
            f"`model` must be one of {', '.join(known)}, or your own js.Model, not {model!r}."
        )
    return _CLASS_MODELS.get(model, "number")


@dataclass(frozen=True)
class Family:
    """A model, bound to a formula's columns and an outcome's classes."""

    name: str  # "custom" for the user's own
    model: Model
    columns: list[str]
    classes: list[str]

    @classmethod
    def of(cls, model: str | Model, columns: list[str], classes: list[str] | None) -> "Family":
        classes = classes or []
        if isinstance(model, Model):
            return cls("custom", model, columns, classes)
        if model == "mean" and columns != [INTERCEPT]:
            raise InputError(
                'The mean model takes no terms: write "y ~ 1". For a mean in each group, write '
                '"y ~ 0 + C(group)" and choose the linear model.'
            )
        if model == "ordinal" and (INTERCEPT not in columns or len(columns) == 1):
            raise InputError(
                "The ordinal model needs at least one term, and its cut points stand for the "
                "intercept: don't remove that with `- 1` or `0 +`."
            )
        if not columns:
            raise InputError('The formula has no terms. For an intercept alone, write "y ~ 1".')
        make = getattr(models, model)
        return cls(
            model, make(len(classes)) if model in _CLASS_MODELS else make(), columns, classes
        )

    def features(self, x: np.ndarray) -> np.ndarray | None:
        """The formula's columns as the model takes them."""
        if self.name == "ordinal":
            return np.delete(x, self.columns.index(INTERCEPT), axis=1)
        return None if self.name == "mean" else x

    def labels(self, y: np.ndarray) -> np.ndarray:
        """Whole numbers become integers, so that a model can index with them."""
        can_index = self.name not in _INVERSE_LINKS and np.all((y % 1 == 0) & (abs(y) < 2**53))
        return y.astype(np.int64) if can_index else y

    def options(self, x: Any, y: np.ndarray, penalty: PyTree) -> dict[str, Any]:
        """The `names` and `penalty` for `fit`. A built-in model's intercepts go unpenalized."""
        if self.name == "custom":
            return {"names": self._own_names(x, y), "penalty": penalty}
        if not isinstance(penalty, int | float | np.number) or not 0 <= penalty < np.inf:
            raise InputError(f"`penalty` must be one number, 0 or more, not {penalty!r}.")
        names = ["mean"] if self.name == "mean" else self.columns
        slopes: PyTree = np.array([0.0 if c == INTERCEPT else penalty for c in self.columns])
        if self.name == "softmax":
            names = [f"{k}: {column}" for k in self.classes[1:] for column in self.columns]
        elif self.name == "ordinal":
            names = [column for column in self.columns if column != INTERCEPT]
            names += ["first_cut", *(f"log_gap[{k}]" for k in self.classes[1:-1])]
            slopes = {"coef": penalty, "first_cut": 0.0, "log_gaps": 0.0}
        return {"names": names, "penalty": slopes}

    def _own_names(self, x: Any, y: np.ndarray) -> list[str]:
        """A parameter vector with one entry per column takes the columns' names."""
        with float64():
            start = read_params(self.model, None, "init", x, y)
            try:
                jax.eval_shape(self.model.log_prob, start, x[0], y[0])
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

    def prediction(self, x: np.ndarray) -> tuple[Callable[[PyTree], Any], Callable[..., Any]]:
        """A function of the parameters on an unbounded scale, and the map back from that scale."""
        if self.name in _INVERSE_LINKS:
            return (lambda theta: x @ theta), _INVERSE_LINKS[self.name]
        if self.name == "custom":
            raise InputError(
                "For your own model, say what to predict: predict(rows, lambda params, x: ...), "
                f"where x is one row of {listing(self.columns)}."
            )
        codes = np.arange(len(self.classes))

        def log_odds(params: PyTree, row: Any) -> jax.Array:
            log_p = jax.vmap(lambda y: self.model.log_prob(params, row, y))(codes)
            return log_p - jax.nn.logsumexp(jnp.where(codes != codes[:, None], log_p, -jnp.inf), 1)

        by_row = jax.jit(jax.vmap(log_odds, (None, 0)))
        return (lambda params: by_row(params, self.features(x))), expit

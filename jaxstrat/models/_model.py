"""The three ways in which a user states a problem, and where to start."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import jax
from jax.tree_util import Partial

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import PyTree
from jaxstrat._input.checks import Check, whole_number
from jaxstrat._input.containers import as_params
from jaxstrat.models._modules import Fixed, has_modules, on_free, split
from jaxstrat.models._numbered import out_of_range, read_classes

Start = Callable[[PyTree, PyTree], PyTree]


def _unchanged(data: PyTree, name: str) -> PyTree:
    return data


def _unchecked(data: PyTree, name: str) -> Iterable[Check]:
    return ()


class Domain(NamedTuple):
    """What a built-in model accepts as `x` or as `y`. Both take the data and its argument's name.

    `read` settles shapes and types, and raises if it can't. `checks` checks the values.
    """

    read: Callable[[PyTree, str], PyTree] = _unchanged
    checks: Callable[[PyTree, str], Iterable[Check]] = _unchecked


class Structure(NamedTuple):
    """What the numerics may assume of a built-in model."""

    # The function is the library's own: it has no kinks, and is finite at any finite θ.
    built_in: bool = False
    # The labels are 0 .. classes − 1.
    classes: int | None = None
    # A "quantile" has a loss for each row too, but one that must be smoothed.
    form: Literal["rows", "equations", "joint", "quantile"] = "rows"
    # x is a matrix, which enters only by its product with the first array of the parameters.
    linear: bool = False
    # θ has one entry for each column of x.
    by_column: bool = False
    # The loss is a squared error, with no parameter for the noise.
    squared: bool = False
    # It is that of θ·x, so that where x marks subgroups, θ holds their labels' means.
    means: bool = False
    # The loss is Poisson's, so that at the label 0 it is the mean.
    poisson: bool = False
    # The parameters are separate problems, so a weighting may correct some and leave the others.
    separable: bool = False
    # What it means if the last parameter alone diverges.
    boundary: str = ""
    # Why a row's weight can't stand for several copies of it.
    no_repeats: str = ""

    @property
    def function(self) -> str:
        """The name by which the user knows the model's function."""
        return {"equations": "psi", "joint": "loss"}.get(self.form, "log_prob")


@dataclass(frozen=True, eq=False)
class _Frozen:
    """The argument `frozen`, in a form that can be hashed."""

    parts: Any


_NONE_FROZEN = _Frozen(None)


# Cached, so that two models of the same k are equal as arguments of `jit`.
@cache
def class_labels(k: int) -> Domain:
    return Domain(partial(read_classes, k), partial(out_of_range, k=k, things="classes"))


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """A callable that can be an argument of `jit`. One that is a pytree has its leaves traced."""
    return Partial(function) if jax.tree_util.all_leaves([function]) else function


@dataclass(frozen=True, eq=False, init=False)
class Model:
    """A conditional model, or any loss with a continuous gradient.

    Args:
        log_prob: `log_prob(params, x, y)` gives log g(y|x; θ), a scalar, for one example. The
            three arguments are any pytrees, and `x` may be None. It is traced on every call, so a
            global that it reads has its current value.
        init: The parameters to start from. They may be or hold Equinox or Flax NNX modules, of
            which only the float arrays are fitted.
        init_fn: `init_fn(x, y)` makes them from the whole data, in place of `init`.
        frozen: Parts of the parameters to hold fixed: names such as "layers.0", a function that
            picks them, such as `lambda net: net.layers[0]`, or a pytree of True and False.
        classes: The number of classes, if each label is one of 0 .. classes − 1. The labels are
            then checked, and intervals allow for each class that a row might have had.
    """

    log_prob: Callable[..., Any]
    init: PyTree
    init_fn: Start | None
    _structure: Structure
    _x: Domain
    _y: Domain
    _frozen: "_Frozen"

    def __init__(
        self,
        log_prob: Callable[..., Any],
        init: PyTree = None,
        *,
        init_fn: Start | None = None,
        classes: int | None = None,
        frozen: Any = None,
    ) -> None:
        classes = None if classes is None else whole_number(classes, "classes", least=2)
        _set_up(self, log_prob, init, init_fn, Structure(classes=classes), frozen)


class Equations(Model):
    """Estimating equations: the fit solves Σ wψ = 0, and its covariance is J⁻¹MJ⁻ᵀ.

    Args:
        psi: `psi(params, x, y)` gives one row's estimating function: an array or a pytree with as
            many entries as there are parameters. Their order, signs and units don't matter.
        init, init_fn, frozen: As for `Model`.
    """

    def __init__(
        self,
        psi: Callable[..., Any],
        init: PyTree = None,
        *,
        init_fn: Start | None = None,
        frozen: Any = None,
    ) -> None:
        _set_up(self, psi, init, init_fn, Structure(form="equations"), frozen)


class JointModel(Model):
    """A loss that couples the rows, as a partial likelihood does. Row i's score is ∂²loss/∂θ∂wᵢ.

    Args:
        loss: `loss(params, x, y, weights)` gives a scalar to minimize, from all the rows. The
            weights sum to 1. Weight every sum over the rows, so that a row of weight 0 plays
            no part, and keep the loss differentiable in a weight of 0.
        init, init_fn, frozen: As for `Model`.
    """

    def __init__(
        self,
        loss: Callable[..., Any],
        init: PyTree = None,
        *,
        init_fn: Start | None = None,
        frozen: Any = None,
    ) -> None:
        _set_up(self, loss, init, init_fn, Structure(form="joint"), frozen)


def _set_up(
    model: Model,
    function: Any,
    init: PyTree,
    init_fn: Start | None,
    structure: Structure,
    frozen: Any,
) -> None:
    if not callable(function):
        arguments = "params, x, y" + ", weights" * (structure.form == "joint")
        raise InputError(
            f"`{structure.function}` must be a function of ({arguments}), not {function!r}."
        )
    if init is not None and init_fn is not None:
        raise InputError("Give `init` or `init_fn`, not both.")
    if init_fn is not None and not callable(init_fn):
        raise InputError(f"`init_fn` must be a function of (x, y), not {init_fn!r}.")
    labels = Domain() if structure.classes is None else class_labels(structure.classes)
    init = init if has_modules(init) else as_params(init, "init")
    parts = _NONE_FROZEN if frozen is None else _Frozen(frozen)
    _fill(model, function, init, init_fn, structure, Domain(), labels, parts)


def built_in(
    log_prob: Callable[..., Any],
    init_fn: Start,
    structure: Structure,
    x: Domain,
    y: Domain,
) -> Model:
    """A model that knows its own structure and domain."""
    kind = JointModel if structure.form == "joint" else Model
    return _fill(object.__new__(kind), log_prob, None, init_fn, structure, x, y, _NONE_FROZEN)


def free_part(model: Model, params: PyTree, name: str) -> tuple[Model, PyTree, Fixed | None]:
    """The model as one of the free part of these parameters, that part, and the rest if any."""
    if model._frozen is _NONE_FROZEN and not has_modules(params):
        return model, params, None
    free, fixed = split(params, model._frozen.parts, name)
    function = Partial(on_free, as_pytree(model.log_prob), fixed)
    given = function, free, None, model._structure, model._x, model._y, _NONE_FROZEN
    return _fill(object.__new__(type(model)), *given), free, fixed


def check_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise InputError(
            f"`model` must be a js.Model, not {model!r}. Wrap a function as "
            "js.Model(log_prob, init), and call a built-in, as in js.models.logistic()."
        )


def _fill(model: Model, *values: Any) -> Model:
    for name, value in zip(Model.__dataclass_fields__, values, strict=True):
        object.__setattr__(model, name, value)
    return model


def _flatten(model: Model) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    static = (model.init_fn, model._structure, model._x, model._y, model._frozen)
    return (as_pytree(model.log_prob), model.init), static


def _unflatten(kind: type[Model], static: tuple[Any, ...], children: Any) -> Model:
    return _fill(object.__new__(kind), *children, *static)


for _kind in Model, Equations, JointModel:
    jax.tree_util.register_pytree_node(_kind, _flatten, partial(_unflatten, _kind))

"""A user's model: the log-likelihood of one example, and where to start."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax.tree_util import Partial

from jaxstrat._base.arrays import PyTree
from jaxstrat._base.errors import InputError
from jaxstrat._input.checks import Check
from jaxstrat._input.containers import as_params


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

    # log_prob is Partial(through_predictor, f), with f(z, y) and z = θ·x.
    predictor: bool = False
    # The loss has no kinks, and is finite at any finite θ.
    smooth: bool = False
    # The labels are 0 .. classes − 1.
    classes: int | None = None


def through_predictor(log_prob: Callable[..., Any], theta: Any, x: Any, y: Any) -> Any:
    return log_prob(theta @ x, y)


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """A callable that can be an argument of `jit`. One that is a pytree has its leaves traced."""
    return Partial(function) if jax.tree_util.all_leaves([function]) else function


@dataclass(frozen=True, eq=False, init=False)
class Model:
    """A conditional model, or any loss with a continuous gradient.

    Args:
        log_prob: `log_prob(params, x, y)` gives log g(y|x; θ), a scalar, for one example. The
            three arguments are any pytrees, and `x` may be None. As under `jit`, a global that it
            reads is frozen at the first call; the arguments of a `jax.tree_util.Partial` are not.
        init: The parameters to start from.
        init_fn: `init_fn(x, y)` makes them from the whole data, in place of `init`.
    """

    log_prob: Callable[..., Any]
    init: PyTree
    init_fn: Callable[[PyTree, PyTree], PyTree] | None
    _structure: Structure
    _x: Domain
    _y: Domain

    def __init__(
        self,
        log_prob: Callable[..., Any],
        init: PyTree = None,
        *,
        init_fn: Callable[[PyTree, PyTree], PyTree] | None = None,
    ) -> None:
        if not callable(log_prob):
            raise InputError(f"`log_prob` must be a function of (params, x, y), not {log_prob!r}.")
        if init is not None and init_fn is not None:
            raise InputError("Give `init` or `init_fn`, not both.")
        if init_fn is not None and not callable(init_fn):
            raise InputError(f"`init_fn` must be a function of (x, y), not {init_fn!r}.")
        _fill(self, log_prob, as_params(init, "init"), init_fn, Structure(), Domain(), Domain())


def built_in(
    log_prob: Callable[..., Any],
    init_fn: Callable[[PyTree, PyTree], PyTree],
    structure: Structure,
    x: Domain,
    y: Domain,
) -> Model:
    """A model that knows its own structure and domain."""
    return _fill(object.__new__(Model), log_prob, None, init_fn, structure, x, y)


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
    static = (model.init_fn, model._structure, model._x, model._y)
    return (as_pytree(model.log_prob), model.init), static


jax.tree_util.register_pytree_node(
    Model, _flatten, lambda static, children: _fill(object.__new__(Model), *children, *static)
)

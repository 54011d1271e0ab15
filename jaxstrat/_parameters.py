"""Read the arguments that have one entry per parameter: the start, the penalty and the names."""

from collections.abc import Sequence
from contextlib import suppress

import jax
import numpy as np

from jaxstrat._arrays import Array, PyTree, as_floats, as_params, flatten, namespace, same_tree
from jaxstrat._errors import InputError
from jaxstrat._model import Model
from jaxstrat._problems import Problem


def num_params(params: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))


def read_params(model: Model, given: PyTree, name: str, x: PyTree, y: PyTree) -> PyTree:
    """The parameters that were `given`, or else the model's own start."""
    params = _own_start(model, x, y) if given is None else _given(model, given, name, x, y)
    if not num_params(params):
        raise InputError("The model has no parameters to start from. Give it `init` or `init_fn`.")
    return params


def read_penalty(penalty: PyTree, params: PyTree) -> Array:
    """λ per flat parameter, from a number, or a pytree like the parameters or a prefix of it."""

    def fill(value: Array, subtree: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: namespace(value).broadcast_to(value, leaf.shape), subtree)

    if isinstance(penalty, float):
        return np.full(num_params(params), penalty)
    values = _read_like(params, penalty, "penalty")
    if values is not None:
        with suppress(ValueError, TypeError):
            return flatten(jax.tree.map(fill, values, params))
    raise InputError(
        f"`penalty` must be a number, or be shaped like the parameters, {_shapes(params)}, "
        f"but has shape {_shapes(values)}."
    )


def read_names(names: Sequence[str] | None, p: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str | set) or not hasattr(names, "__len__") or len(names) != p:
        raise InputError(
            f"`names` must list one name for each of the {p} parameters, not {names!r}."
        )
    return tuple(map(str, names))


def nonfinite_params(params: PyTree, name: str) -> Problem:
    theta = flatten(params)
    return Problem(
        ~namespace(theta).isfinite(theta),
        lambda j, _: f"`{name}` must be finite, but its entry {j} is {theta[j]}.",
        labeled=False,
    )


def bad_penalty(penalty: Array) -> Problem:
    return Problem(
        ~((penalty >= 0) & (penalty < np.inf)),
        lambda j, _: f"`penalty` must be finite and not negative, but holds {penalty[j]}.",
        labeled=False,
    )


def _own_start(model: Model, x: PyTree, y: PyTree) -> PyTree:
    return as_params(model.init if model.init_fn is None else model.init_fn(x, y), "init")


def _given(model: Model, given: PyTree, name: str, x: PyTree, y: PyTree) -> PyTree:
    """A built-in model fixes the shapes. A user's `init` fixes only the tree, since one
    `log_prob` can serve any number of columns, and a user's `init_fn` is never run needlessly.
    """
    built_in = model._structure.predictor or model._structure.smooth
    own = _own_start(model, x, y) if built_in else model.init
    if own is None:
        return as_params(given, name)
    params = _read_like(own, given, name)
    if not same_tree(params, own) or (built_in and _shapes(params) != _shapes(own)):
        raise InputError(
            f"`{name}` has shape {_shapes(params)}, but the model needs {_shapes(own)}."
        )
    return params


def _read_like(params: PyTree, given: PyTree, name: str) -> PyTree:
    """`given` in floats. Where `params` has an array, a list or a tuple is that array."""
    if given is not None:
        with suppress(ValueError, TypeError):
            return jax.tree.map(lambda _, value: as_floats(value, name), params, given)
    return as_params(given, name)


def _shapes(tree: PyTree) -> str:
    text = str(jax.tree.map(lambda leaf: str(leaf.shape), tree))
    return text.replace("'(", "(").replace(")'", ")")

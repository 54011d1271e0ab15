"""Read the arguments whose form a model decides: the examples, the start, the penalty and names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import Check, nonfinite, same_length
from jaxstrat._input.containers import as_data, as_floats, as_params, num_rows
from jaxstrat._numerics.arrays import flatten, namespace, same_tree
from jaxstrat.models._model import Model, Structure, check_model, free_part
from jaxstrat.models._modules import Fixed, for_free, has_modules
from jaxstrat.models._penalty import Penalty

# The derivatives of Firth's penalty take p³ numbers, and n p³ operations.
_MOST_FOR_FIRTH = 200


def num_params(params: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))


def read_params(
    model: Model, given: PyTree, name: str, x: PyTree, y: PyTree
) -> tuple[Model, PyTree, Fixed | None]:
    """`free_part` of the parameters that were `given`, or else of the model's own start."""
    params = _own_start(model, x, y) if given is None else _given(model, given, name, x, y)
    found = free_part(model, params, name) if jax.tree.leaves(params) else (model, params, None)
    if not num_params(found[1]):
        if found[2] is not None:
            raise InputError("Every parameter is frozen, or is no float array. Leave some to fit.")
        raise InputError("The model has no parameters to start from. Give it `init` or `init_fn`.")
    return found


def read_ridge(penalty: PyTree, params: PyTree, fixed: Fixed | None) -> Array:
    """λ per flat parameter, from a number, or a pytree like the parameters or a prefix of it."""

    def fill(value: Array, subtree: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: namespace(value).broadcast_to(value, leaf.shape), subtree)

    if isinstance(penalty, float):
        return np.full(num_params(params), penalty)
    if fixed is not None:
        penalty = for_free(penalty, params, "penalty")
    values = _read_like(params, penalty, "penalty")
    if values is not None:
        with suppress(ValueError, TypeError):
            return flatten(jax.tree.map(fill, values, params))
    raise InputError(
        f"`penalty` must be a number or a function, or be shaped like the parameters, "
        f"{_shapes(params)}, but has shape {_shapes(values)}."
    )


def read_names(names: Sequence[str] | None, p: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str | set) or not hasattr(names, "__len__") or len(names) != p:
        raise InputError(
            f"`names` must list one name for each of the {p} parameters, not {names!r}."
        )
    return tuple(map(str, names))


def nonfinite_params(params: PyTree, name: str) -> Check:
    theta = flatten(params)
    return Check(
        ~namespace(theta).isfinite(theta),
        lambda j, _: f"`{name}` must be finite, but its entry {j} is {theta[j]}.",
        labeled=False,
    )


def is_firth(penalty: PyTree, structure: Structure, p: int) -> bool:
    if not isinstance(penalty, str) or penalty == "auto":
        return False
    if penalty != "firth":
        raise InputError(
            f'`penalty` must be a number, a pytree, a function, "auto" or "firth", not {penalty!r}.'
        )
    if structure.form in ("equations", "quantile"):
        kind = "Estimating equations have" if structure.form == "equations" else "A quantile has"
        raise InputError(f'`penalty="firth"` needs a likelihood. {kind} none.')
    if p > _MOST_FOR_FIRTH:
        raise InputError(
            f'The model has {p:,} parameters, and the limit for `penalty="firth"` is '
            f"{_MOST_FOR_FIRTH}. Give a number as the `penalty`."
        )
    return True


def penalty_checks(penalty: Penalty, structure: Structure, start: PyTree) -> Iterator[Check]:
    ridge = penalty.ridge
    yield Check(
        ~((ridge >= 0) & (ridge < np.inf)),
        lambda j, _: f"`penalty` must be finite and not negative, but holds {ridge[j]}.",
        labeled=False,
    )
    if structure.form == "equations":
        problem = (
            "Equations take no `penalty`, since its sign would be a guess. Write it into `psi`."
        )
        yield Check(penalty.present, lambda *_: problem, labeled=False)
    if penalty.function is not None:
        theta = flatten(start)
        total = penalty.value(theta) + (penalty.gradient(theta) + penalty.times(theta, theta)).sum()
        yield Check(
            ~namespace(total).isfinite(total),
            lambda *_: (
                "`penalty` or its derivatives are not finite at the start. A square root or a "
                "norm has no derivative at 0: write a sum of squares."
            ),
            labeled=False,
        )


def repeat_checks(structure: Structure, counts: Array | None) -> Iterator[Check]:
    if structure.no_repeats and counts is not None:
        yield Check(
            (counts != 0) & (counts != 1),
            lambda i, row: f"`counts` is {counts[i]:g} in {row}, but {structure.no_repeats}.",
        )


def _own_start(model: Model, x: PyTree, y: PyTree) -> PyTree:
    start = model.init if model.init_fn is None else model.init_fn(x, y)
    return start if has_modules(start) else as_params(start, "init")


def _given(model: Model, given: PyTree, name: str, x: PyTree, y: PyTree) -> PyTree:
    """A built-in model fixes the shapes. A user's `init` fixes only the tree, since one
    `log_prob` can serve any number of columns, and a user's `init_fn` is never run needlessly.
    """
    built_in = model._structure.by_column or model._structure.built_in
    own = _own_start(model, x, y) if built_in else model.init
    if has_modules(given) and not built_in:
        return given
    if has_modules(own):
        raise InputError(f"`{name}` must hold a module, as the model's `init` does.")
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


def read_examples(model: Model, x: Any, y: Any) -> tuple[PyTree, PyTree, int]:
    """`x` and `y` as the model takes them, and their number of rows."""
    check_model(model)
    one_array = model._structure.built_in or model._structure.classes is not None
    rows = len(y) if one_array and type(y) is list else None
    y = as_data(y, "y", rows, keep_sharded=True)
    n = num_rows(y, "y")
    x = as_data(x, "x", n, keep_sharded=True, keep_sparse=model._structure.linear)
    n_x = num_rows(x, "x")
    if n is not None:
        same_length(n, "y", n_x, "x")
    if not (n := n or n_x):
        raise InputError("There are no rows: `x` and `y` both have length 0.")
    return model._x.read(x, "x"), model._y.read(y, "y"), n


def example_checks(model: Model, x: PyTree, y: PyTree) -> Iterator[Check]:
    yield from nonfinite(x, "x")
    yield from nonfinite(y, "y")
    yield from model._x.checks(x, "x")
    yield from model._y.checks(y, "y")


def parameter_names(params: PyTree, batch_axes: int = 0, word: str = "theta") -> tuple[str, ...]:
    """Names such as `theta[0]` and `layer.w[1,2]`, in the order of the flat parameters."""
    names = []
    for path, leaf in jax.tree.leaves_with_path(params):
        stem = jax.tree_util.keystr(path, simple=True, separator=".")
        stem = stem if stem and not stem[0].isdigit() else f"{word}.{stem}".rstrip(".")
        for index in np.ndindex(leaf.shape[batch_axes:]):
            names.append(f"{stem}[{','.join(map(str, index))}]" if index else stem)
    return tuple(names)

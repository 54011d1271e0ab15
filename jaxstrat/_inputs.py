"""Read and check the arguments of a fit, and turn them into those of the compiled program."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._arrays import (
    Array,
    PyTree,
    as_data,
    as_params,
    as_vector,
    column_names,
    flatten,
    is_traced,
    namespace,
    num_rows,
    tracing,
)
from jaxstrat._errors import InputError
from jaxstrat._estimator import Arrays, Plan
from jaxstrat._grouping import read_groups
from jaxstrat._model import Model, as_pytree, check_model
from jaxstrat._padding import Padding
from jaxstrat._problems import Problem, RowName, bad_weights, found, nonfinite, same_length
from jaxstrat._result import About
from jaxstrat._sharding import spread_rows
from jaxstrat.solvers._solution import Solver
from jaxstrat.weighting._resolved import Labeled, Weighting, check_weighting

# About 16 matrices of p × p are alive at once, which at this size take 8 GB.
MAX_PARAMETERS = 8_000
COVARIANCES = ("jackknife", "plugin", None)


class Options(NamedTuple):
    penalty: PyTree
    covariance: str | None
    counts: Any
    groups: Any
    pool_groups: Any
    influence: bool
    throw: bool
    init: PyTree
    solver: Solver
    names: Sequence[str] | None
    solve: bool = True


class Prepared(NamedTuple):
    arrays: Arrays
    plan: Plan
    about: About
    rows: int


def read_examples(model: Model, x: Any, y: Any) -> tuple[PyTree, PyTree, int]:
    """`x` and `y` as the model takes them, and their number of rows."""
    check_model(model)
    y = as_data(y, "y", len(y) if model._structure.smooth and type(y) is list else None)
    n = num_rows(y, "y")
    x = as_data(x, "x", n)
    n_x = num_rows(x, "x")
    if n is not None:
        same_length(n, "y", n_x, "x")
    if not (n := n or n_x):
        raise InputError("There are no rows: `x` and `y` both have length 0.")
    return model._x.read(x, "x"), model._y.read(y, "y"), n


def example_problems(model: Model, x: PyTree, y: PyTree) -> Iterator[Problem]:
    yield from nonfinite(x, "x")
    yield from nonfinite(y, "y")
    yield from model._x.problems(x, "x")
    yield from model._y.problems(y, "y")


def read_params(model: Model, given: PyTree, name: str, x: PyTree, y: PyTree) -> PyTree:
    """The parameters that were `given`, or else the model's own start."""
    if given is not None and not model._structure.predictor and not model._structure.smooth:
        own = None if model.init is None else as_params(model.init, "init")
    else:
        own = as_params(model.init if model.init_fn is None else model.init_fn(x, y), "init")
    params = own if given is None else as_params(given, name)
    if not sum(leaf.size for leaf in jax.tree.leaves(params)):
        raise InputError("The model has no parameters to start from. Give it `init` or `init_fn`.")
    if own is not None and (
        jax.tree.structure(params) != jax.tree.structure(own)
        or (model.init_fn is not None and _shapes(params) != _shapes(own))
    ):
        raise InputError(
            f"`{name}` has shape {_shapes(params)}, but the model needs {_shapes(own)}."
        )
    return params


def prepare(
    model: Model, x: Any, y: Any, weighting: Weighting | None, options: Options, row_name: RowName
) -> Prepared:
    _check_options(options)
    columns = column_names(x)
    x, y, n = read_examples(model, x, y)
    counts = None if options.counts is None else as_vector(options.counts, "counts")
    same_length(n, "y", None if counts is None else len(counts), "counts")
    active = None if counts is None else counts > 0

    problems = [example_problems(model, x, y)]
    if weighting is not None:
        check_weighting(weighting)
        same_length(n, "y", weighting._rows()[1], weighting._rows()[0])
        weighting, more = weighting._read(Labeled(model, x, y, columns, active))
        problems.append(iter(more))
    pool_rows = None if weighting is None else weighting._pool_rows()
    groups = read_groups(options.groups, options.pool_groups, n, pool_rows)
    throw = options.throw and not tracing()
    bad = found(bad_weights(counts, "counts", None), None, throw=throw, row_name=row_name)
    bad |= found(chain(*problems, groups.problems), active, throw=throw, row_name=row_name)

    if active is not None and not is_traced(active) and active.all():
        active = None
    examples = (x, y) if model.init_fn is None else Padding(n, n, active)((x, y))
    start = read_params(model, options.init, "init" if options.solve else "params", *examples)
    p = sum(leaf.size for leaf in jax.tree.leaves(start))
    hessian = options.covariance is not None or (options.solve and options.solver._forms_hessian())
    _check_size(p, hessian)
    penalty = _read_penalty(options.penalty, start)
    bad |= found(_parameter_problems(start, penalty, options.solve), None, throw=throw)

    padding = Padding.of(n, p if hessian else 256, active, like=(x, y))
    (x, y), shards = spread_rows(padding((x, y)))
    arrays = Arrays(
        log_prob=as_pytree(model.log_prob),
        start=start,
        x=x,
        y=y,
        count=padding.counts(counts),
        penalty=penalty,
        weighting=None
        if weighting is None
        else weighting._padded(padding, groups.pool is not None),
        groups=padding(groups.labeled),
        pool_groups=groups.pool,
        bad_input=bad,
    )
    plan = Plan(
        model._structure,
        options.solver,
        options.solve,
        options.covariance,
        bool(options.influence),
        tracing(),
        shards,
        groups.size,
        groups.pool_size,
    )
    kind = None if weighting is None else weighting._kind
    names = _read_names(options.names, p) or (columns if model._structure.predictor else None)
    return Prepared(arrays, plan, About(names, kind, options.covariance), n)


def _check_options(options: Options) -> None:
    if not (options.covariance is None or isinstance(options.covariance, str)) or (
        options.covariance not in COVARIANCES
    ):
        raise InputError(
            f'`covariance` must be "jackknife", "plugin" or None, not {options.covariance!r}.'
        )
    if options.influence and options.covariance is None:
        raise InputError("`influence=True` needs a covariance, but `covariance` is None.")
    if isinstance(options.solver, type) or not hasattr(options.solver, "_minimize"):
        raise InputError(f"`solver` must be js.Newton() or js.LBFGS(), not {options.solver!r}.")


def _check_size(p: int, hessian: bool) -> None:
    if hessian and p > MAX_PARAMETERS:
        raise InputError(
            f"The model has {p:,} parameters, and the limit for a p × p matrix such as J is "
            f"{MAX_PARAMETERS:,}. Fit it with solver=js.LBFGS() and covariance=None."
        )


def _read_penalty(penalty: PyTree, params: PyTree) -> Array:
    """λ per flat parameter, from a scalar or from a pytree like the parameters or a prefix of it."""

    def fill(value: Array, subtree: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: namespace(value).broadcast_to(value, leaf.shape), subtree)

    values = as_params(penalty, "penalty")
    if isinstance(values, tuple) and hasattr(params, "shape"):
        values = as_params(list(penalty), "penalty")
    try:
        if values is None:
            raise ValueError
        return flatten(jax.tree.map(fill, values, params))
    except (ValueError, TypeError):
        raise InputError(
            f"`penalty` must be a number, or be shaped like the parameters, {_shapes(params)}, "
            f"but has shape {_shapes(values)}."
        ) from None


def _parameter_problems(start: PyTree, penalty: Array, solve: bool) -> Iterator[Problem]:
    theta, name = flatten(start), "init" if solve else "params"
    yield Problem(
        ~namespace(theta).isfinite(theta),
        lambda j, _: f"`{name}` must be finite, but its entry {j} is {theta[j]}.",
        labeled=False,
    )
    yield Problem(
        ~((penalty >= 0) & (penalty < np.inf)),
        lambda j, _: f"`penalty` must be finite and not negative, but holds {penalty[j]}.",
        labeled=False,
    )


def _read_names(names: Sequence[str] | None, p: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str) or len(names) != p:
        raise InputError(
            f"`names` must list one name for each of the {p} parameters, not {names!r}."
        )
    return tuple(map(str, names))


def _shapes(tree: PyTree) -> str:
    return (
        str(jax.tree.map(lambda leaf: str(leaf.shape), tree)).replace("'(", "(").replace(")'", ")")
    )

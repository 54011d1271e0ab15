"""Read and check the arguments of a fit, and turn them into those of its four steps."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._fitting.indices import index_checks
from jaxstrat._fitting.large import by_matrix, forms_J, with_themes, without_inactive
from jaxstrat._fitting.records import Arrays, Large, Options, Settings
from jaxstrat._fitting.routes import needs_one_program
from jaxstrat._fitting.rows import Sampled, read_rows
from jaxstrat._input.checks import Check, RowName, bad_weights, plain_row, run_checks, same_length
from jaxstrat._input.containers import as_vector, column_names, dense
from jaxstrat._input.order import check_order, indexes_of
from jaxstrat._input.padding import Padding
from jaxstrat._input.sharding import shard_rows
from jaxstrat._jax.traces import Traced, known_by
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import is_traced
from jaxstrat._numerics.blocks import rows_last
from jaxstrat._numerics.branches import is_lean
from jaxstrat._problems.choose import PROBLEMS, make_loss
from jaxstrat._results.record import Description
from jaxstrat.inference._covariance.covariances import read_covariance
from jaxstrat.inference._intervals.function import output_shape, read_function
from jaxstrat.models._arguments import (
    example_checks,
    is_firth,
    nonfinite_params,
    num_params,
    parameter_names,
    penalty_checks,
    read_examples,
    read_names,
    read_params,
    read_ridge,
    repeat_checks,
)
from jaxstrat.models._cox import ungrouped_checks
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._matrix import Triplets
from jaxstrat.models._model import Model, as_pytree
from jaxstrat.models._modules import Fixed, has_modules, on_free
from jaxstrat.models._penalty import Penalty
from jaxstrat.solvers._newton import Newton
from jaxstrat.solvers._optax import Optax, is_optimizer
from jaxstrat.solvers._protocol import Solver
from jaxstrat.solvers._valleys import ThroughValleys
from jaxstrat.weighting._balance import Balance, Covariates
from jaxstrat.weighting._copied import copies_label
from jaxstrat.weighting._fields import pad_fields
from jaxstrat.weighting._protocol import Examples, Weighting


class Caller(NamedTuple):
    """What a caller that has a table knows beyond the arguments."""

    row_name: RowName = plain_row
    covariates: Covariates | None = None  # in place of the weighting's own
    # From the fit's weights, the test of balance for a weighting that has no pool.
    balance: Callable[[Array], Balance] | None = None
    copied: bool | None = None  # as in `Design`, in place of what the weighting would find
    columns: tuple[str, ...] | None = None  # of x


class Prepared(NamedTuple):
    arrays: Arrays
    settings: Settings
    description: Description
    sampled: Sampled
    covariates: Covariates | None
    known_columns: tuple[str, ...]  # the names of all that the weighting knows of every row
    fixed: Fixed | None


def prepare(
    model: Model, x: Any, y: Any, weighting: Weighting | None, options: Options, caller: Caller
) -> Prepared:
    covariance = read_covariance(options.covariance)
    options = _read_options(options)
    _check_order(x, y, weighting, options)
    columns = column_names(x)
    one_program = needs_one_program((x, y), options.solver, weighting, covariance)
    one_program = tracing() if options.averages else one_program
    x, y, n = read_examples(model, x, y)
    counts = None if options.counts is None else as_vector(options.counts, "counts")
    same_length(n, "y", None if counts is None else len(counts), "counts")

    structure, kind = model._structure, PROBLEMS[model._structure.form]
    checks: list[Iterable[Check]] = [example_checks(model, x, y), repeat_checks(structure, counts)]
    if covariance is not None and options.design.groups is None:
        checks.append(ungrouped_checks(model, x))
    check = partial(run_checks, throw=options.throw and not tracing(), row_name=caller.row_name)
    bad = check(bad_weights(counts, "counts", None), None)
    sampled, more_checks = read_rows(n, weighting, counts, options.design)
    weighting, counts, N, design = sampled
    active = None if counts is None else counts > 0
    bad |= check(chain(*checks, *more_checks), active)
    if active is not None and not is_traced(active) and active.all():
        active = None

    examples = x, y
    if model.init_fn is not None:
        examples = without_inactive(x, n, active), Padding(n, n, active)(y)
    start_name = "init" if options.solve else "params"
    model, start, fixed = read_params(model, options.init, start_name, *examples)
    bad |= check([nonfinite_params(start, start_name)], None)
    p = num_params(start)
    firth = is_firth(options.penalty, structure, p)
    auto = isinstance(options.penalty, str) and not firth
    penalty = _read_penalty(
        0.0 if firth else options.tuned if auto else options.penalty, start, fixed
    )
    bad |= check(penalty_checks(penalty, structure, start), None)
    quantities, quantity_names = _read_quantities(options.quantities, start, fixed)

    hessian = not options.averages and forms_J(p, x, structure, options, weighting)
    x = dense(x, "x") if hessian else without_inactive(x, n, active)
    bare = covariates = known = pool_x = None
    if weighting is not None:
        given = Examples(model, x, y, columns, counts, design.groups, design.pool_groups, bad)
        if weighting._guesses_labels and not hessian:
            weighting, given, pool_x = with_themes(weighting, given)
            known = given.x
        elif weighting._guesses_labels:
            weighting = dense(weighting, "pool_x")
        bare, own_checks = weighting.prepare(given)
        bad |= check(own_checks, active)
        covariates = weighting._covariates(given._replace(columns=given.columns or caller.columns))
        copied = caller.copied
        if copied is None and (guesses := weighting._guesses_at_label(x)) is not None:
            copied = copies_label(guesses, y, np.ones(n) if counts is None else counts)
        design = replace(design, copied=None if copied is False else copied)

    function: Any = as_pytree(model.log_prob)
    matrices = None
    if not hessian and by_matrix(p, x, structure):
        matrices = [
            Triplets.in_place_of(m) if one_program else m for m in (x, pool_x) if m is not None
        ]
        x, pool_x = np.arange(n), None if pool_x is None else n + np.arange(N)
    elif not structure.built_in:
        loss = make_loss(function, structure, start, (x, y), np.ones(n))
        with_real_x = bare if pool_x is None else replace(bare, pool_x=pool_x)  # type: ignore[type-var]
        bad |= check(index_checks(loss, start, (x, y), with_real_x, active), active)
        if one_program:
            function = known_by(loss.traced(rows_last((x, y))), function)
        elif isinstance(loss, RowLoss):
            function = loss

    padding, pad_pool = Padding(n, n, active), Padding(N, N)
    if kind.pads(structure, one_program):
        padding = Padding.of(n, p if hessian else 256, active, (x, y))
    if one_program and N:
        pad_pool = Padding.of(N, width=32)
    (x, y), shards = shard_rows(padding((x, y)))
    padded = None if bare is None else pad_fields(bare, padding, pad_pool, design.needs_whole_pool)
    arrays = Arrays(
        log_prob=function,
        start=start,
        x=x,
        y=y,
        count=padding.counts(counts),
        rows=np.int64(n),
        penalty=penalty,
        weighting=padded,
        design=design.padded(padding, pad_pool, None if padded is None else padded.pool_count),
        bad_input=bad,
        large=None if hessian else Large(matrices, padding(known), pad_pool(pool_x), quantities),
    )
    solver = options.solver
    penalized = is_traced(penalty.ridge) or penalty.present
    if type(solver) is Newton and penalized and not structure.built_in:
        solver = ThroughValleys(solver.max_steps, solver.tolerance)
    settings = Settings(
        structure=structure,
        solver=solver,
        solve=options.solve,
        firth=firth,
        auto=auto,
        judged=options.judged,
        covariance=covariance,
        influence=bool(options.influence),
        one_program=one_program,
        differentiable=tracing() and not is_lean(),
        shards=shards,
    )
    names = read_names(options.names, p) or (
        columns[:p] if structure.by_column and columns else None
    )
    description = Description(
        names, getattr(weighting, "name", None), getattr(covariance, "name", None), quantity_names
    )
    every = () if covariates is None else covariates.every_name
    covariates = caller.covariates or covariates
    return Prepared(arrays, settings, description, sampled, covariates, every, fixed)


def _read_options(options: Options) -> Options:
    if options.covariance is None and (options.influence or options.quantities is not None):
        wanted = "influence=True" if options.influence else "quantities"
        raise InputError(f"`{wanted}` needs a covariance, but `covariance` is None.")
    if is_optimizer(options.solver):
        options = options._replace(solver=Optax(options.solver))
    if not isinstance(options.solver, Solver):
        raise InputError(
            "`solver` must be js.Newton() or js.LBFGS(), or an optimizer such as optax.adam(0.01), "
            f"not {options.solver!r}. Your own must be a js.solvers.Solver."
        )
    for given in options.solver, options.covariance:
        if not isinstance(given, Hashable):
            raise InputError(f"Put @dataclass(frozen=True) above {type(given).__name__}.")
    return options


def _read_penalty(given: Any, start: PyTree, fixed: Fixed | None) -> Penalty:
    if not callable(given) or has_modules(given):
        return Penalty(read_ridge(given, start, fixed))
    function = read_function(partial(on_free, given, fixed), start, "penalty")
    if (shape := output_shape(function)) != ():
        raise InputError(
            f"`penalty` must return one number, but returned an array of shape {shape}."
        )
    return Penalty(np.zeros(num_params(start)), function)


def _read_quantities(
    f: Any, start: PyTree, fixed: Fixed | None
) -> tuple[Traced | None, tuple[str, ...] | None]:
    """The function of the flat parameters, and a name for each of its numbers."""
    if f is None:
        return None, None
    f = partial(on_free, f, fixed) if callable(f) else f
    function = read_function(f, start, "quantities")
    return function, parameter_names(jax.eval_shape(f, start), word="quantity")


def _check_order(x: Any, y: Any, weighting: Weighting | None, options: Options) -> None:
    given = {"x": x, "y": y, "counts": options.counts} | options.design._asdict()
    if options.design.pool_design_strata is not None:
        given["pool's population_size"] = given.pop("population_size")
    check_order(indexes_of(given) + getattr(weighting, "_indexes", ()))

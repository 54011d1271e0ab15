"""Read and check the arguments of a fit, and turn them into those of its four steps."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._fitting.indices import index_checks
from jaxstrat._fitting.records import Arrays, Settings
from jaxstrat._fitting.routes import needs_one_program
from jaxstrat._fitting.rows import Sampled, read_rows
from jaxstrat._input.checks import Check, RowName, bad_weights, plain_row, run_checks, same_length
from jaxstrat._input.containers import as_vector, column_names
from jaxstrat._input.design import DesignArguments
from jaxstrat._input.order import check_order, indexes_of
from jaxstrat._input.padding import Padding
from jaxstrat._input.sharding import shard_rows
from jaxstrat._jax.traces import known_by
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import is_traced
from jaxstrat._numerics.blocks import rows_last
from jaxstrat._numerics.branches import is_lean
from jaxstrat._problems.choose import PROBLEMS, make_loss
from jaxstrat._results.record import Description
from jaxstrat.inference._covariance.covariances import read_covariance
from jaxstrat.inference._covariance.protocol import Covariance
from jaxstrat.models._arguments import (
    example_checks,
    is_firth,
    nonfinite_params,
    num_params,
    penalty_checks,
    read_examples,
    read_names,
    read_params,
    read_penalty,
    repeat_checks,
)
from jaxstrat.models._cox import ungrouped_checks
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._model import Model, as_pytree
from jaxstrat.solvers._newton import Newton
from jaxstrat.solvers._protocol import Solver
from jaxstrat.weighting._balance import Balance, Covariates
from jaxstrat.weighting._copied import copies_label
from jaxstrat.weighting._fields import pad_fields
from jaxstrat.weighting._protocol import Examples, Weighting

# About 16 matrices of p × p are alive at once, which at this size take 8 GB.
MAX_PARAMETERS = 8_000
NEWTON = Newton()


class Options(NamedTuple):
    """The keywords of `fit`. `fit_at` doesn't `solve`."""

    design: DesignArguments = DesignArguments()
    counts: Any = None
    penalty: PyTree = 0.0
    covariance: str | Covariance | None = "jackknife"
    influence: bool = False
    throw: bool = True
    names: Sequence[str] | None = None
    init: PyTree = None
    solver: Solver = NEWTON
    solve: bool = True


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


def prepare(
    model: Model, x: Any, y: Any, weighting: Weighting | None, options: Options, caller: Caller
) -> Prepared:
    covariance = read_covariance(options.covariance)
    _check_options(options)
    _check_order(x, y, weighting, options)
    columns = column_names(x)
    one_program = needs_one_program((x, y), options.solver, weighting, covariance)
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
    bare = covariates = None
    if weighting is not None:
        given = Examples(model, x, y, columns, counts, design.groups, design.pool_groups, bad)
        bare, own_checks = weighting.prepare(given)
        bad |= check(own_checks, active)
        covariates = weighting._covariates(given._replace(columns=columns or caller.columns))
        copied = caller.copied
        if copied is None and (guesses := weighting._guesses_at_label(x)) is not None:
            copied = copies_label(guesses, y, np.ones(n) if counts is None else counts)
        design = replace(design, copied=None if copied is False else copied)

    if active is not None and not is_traced(active) and active.all():
        active = None
    examples = (x, y) if model.init_fn is None else Padding(n, n, active)((x, y))
    start_name = "init" if options.solve else "params"
    start = read_params(model, options.init, start_name, *examples)
    p = num_params(start)
    firth = is_firth(options.penalty, structure, p)
    hessian = _needs_hessian(p, options, weighting, kind.tuned_by_J)
    penalty = read_penalty(0.0 if firth else options.penalty, start)
    bad |= check([nonfinite_params(start, start_name), *penalty_checks(penalty, structure)], None)

    function: Any = as_pytree(model.log_prob)
    if not structure.built_in:
        loss = make_loss(function, structure, start, (x, y), np.ones(n))
        bad |= check(index_checks(loss, start, (x, y), bare, active), active)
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
    )
    settings = Settings(
        structure=structure,
        solver=options.solver,
        solve=options.solve,
        firth=firth,
        covariance=covariance,
        influence=bool(options.influence),
        one_program=one_program,
        differentiable=tracing() and not is_lean(),
        shards=shards,
    )
    names = read_names(options.names, p) or (
        columns[:p] if structure.by_column and columns else None
    )
    description = Description(names, *(getattr(a, "name", None) for a in (weighting, covariance)))
    known = () if covariates is None else covariates.every_name
    return Prepared(arrays, settings, description, sampled, caller.covariates or covariates, known)


def _check_options(options: Options) -> None:
    if options.influence and options.covariance is None:
        raise InputError("`influence=True` needs a covariance, but `covariance` is None.")
    if not isinstance(options.solver, Solver):
        raise InputError(
            f"`solver` must be js.Newton() or js.LBFGS(), not {options.solver!r}. "
            "Your own must be a js.solvers.Solver."
        )
    for given in options.solver, options.covariance:
        if not isinstance(given, Hashable):
            raise InputError(f"Put @dataclass(frozen=True) above {type(given).__name__}.")


def _check_order(x: Any, y: Any, weighting: Weighting | None, options: Options) -> None:
    given = {"x": x, "y": y, "counts": options.counts} | options.design._asdict()
    if options.design.pool_design_strata is not None:
        given["pool's population_size"] = given.pop("population_size")
    check_order(indexes_of(given) + getattr(weighting, "_indexes", ()))


def _needs_hessian(p: int, options: Options, weighting: Weighting | None, tuned: bool) -> bool:
    """Whether the fit forms J. If so, it must be small enough to hold."""
    pilot = weighting is not None and weighting.needs_pilot
    solver = options.solve and options.solver.needs_hessian
    needed = pilot or solver or tuned or options.covariance is not None
    if needed and p > MAX_PARAMETERS:
        raise InputError(
            f"The model has {p:,} parameters, and the limit for a p × p matrix such as J is "
            f"{MAX_PARAMETERS:,}."
            + " Fit it with solver=js.LBFGS() and covariance=None." * (not tuned)
            + " This weighting needs J too, so use strata in its place." * pilot
        )
    return needed

"""Read and check the arguments of a fit, and turn them into those of its four steps."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._fitting.routes import needs_one_program
from jaxstrat._fitting.rows import Sampled, read_rows
from jaxstrat._fitting.steps import Arrays, Settings
from jaxstrat._input.checks import Check, RowName, bad_weights, plain_row, run_checks, same_length
from jaxstrat._input.containers import as_vector, column_names
from jaxstrat._input.padding import Padding
from jaxstrat._input.sharding import shard_rows
from jaxstrat._input.survey import SurveyArguments
from jaxstrat._jax.traces import known_by
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import flatten, is_traced
from jaxstrat._numerics.backend import stop_gradient
from jaxstrat._numerics.blocks import rows_last
from jaxstrat._numerics.branches import is_lean
from jaxstrat._problems.choose import make_loss
from jaxstrat._problems.joint import JointLoss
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
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._model import Model, Structure, as_pytree
from jaxstrat.solvers._protocol import Solver
from jaxstrat.weighting._balance import Covariates
from jaxstrat.weighting._fields import pad_fields
from jaxstrat.weighting._protocol import Examples, Weighting

# About 16 matrices of p × p are alive at once, which at this size take 8 GB.
MAX_PARAMETERS = 8_000


class Options(NamedTuple):
    penalty: PyTree
    covariance: str | Covariance | None
    counts: Any
    groups: Any
    pool_groups: Any
    influence: bool
    throw: bool
    init: PyTree
    solver: Solver
    names: Sequence[str] | None
    design: SurveyArguments
    solve: bool = True


class Caller(NamedTuple):
    """What a caller that has a table knows beyond the arguments."""

    row_name: RowName = plain_row
    own_shares: Array | None = None  # each labeled row's weight in the pool, over the pool's total
    covariates: Covariates | None = None  # in place of the weighting's own


class Prepared(NamedTuple):
    arrays: Arrays
    settings: Settings
    description: Description
    rows: int
    sampled: Sampled
    covariates: Covariates | None


def prepare(
    model: Model, x: Any, y: Any, weighting: Weighting | None, options: Options, caller: Caller
) -> Prepared:
    covariance = read_covariance(options.covariance)
    _check_options(options)
    columns = column_names(x)
    one_program = needs_one_program((x, y), options.solver, weighting, covariance)
    x, y, n = read_examples(model, x, y)
    counts = None if options.counts is None else as_vector(options.counts, "counts")
    same_length(n, "y", None if counts is None else len(counts), "counts")
    bad_counts = bad_weights(counts, "counts", None)

    structure, row_name = model._structure, caller.row_name
    checks: list[Iterable[Check]] = [example_checks(model, x, y), repeat_checks(structure, counts)]
    throw = options.throw and not tracing()
    bad = run_checks(bad_counts, None, throw=throw, row_name=row_name)
    sampled = read_rows(n, weighting, counts, (options.groups, options.pool_groups), options.design)
    weighting, counts, pool_rows, groups, survey, more_checks = sampled
    active = None if counts is None else counts > 0
    all_checks = chain(*checks, *more_checks, groups.checks)
    bad |= run_checks(all_checks, active, throw=throw, row_name=row_name)
    bare = covariates = None
    if weighting is not None:
        given = Examples(model, x, y, columns, counts, groups.labeled, groups.pool, bad)
        bare, own_checks = weighting.prepare(given)
        bad |= run_checks(own_checks, active, throw=throw, row_name=row_name)
        covariates = caller.covariates or weighting._covariates(given)

    if active is not None and not is_traced(active) and active.all():
        active = None
    examples = (x, y) if model.init_fn is None else Padding(n, n, active)((x, y))
    start_name = "init" if options.solve else "params"
    start = read_params(model, options.init, start_name, *examples)
    p = num_params(start)
    firth = is_firth(options.penalty, structure, p)
    hessian = _needs_hessian(p, options, weighting, structure)
    penalty = read_penalty(0.0 if firth else options.penalty, start)
    bad |= run_checks(
        [nonfinite_params(start, start_name), *penalty_checks(penalty, structure)],
        None,
        throw=throw,
    )

    function: Any = as_pytree(model.log_prob)
    if not structure.built_in:
        loss = make_loss(function, structure, start, (x, y), np.ones(n))
        bad |= run_checks(
            [index_check(loss, start, (x, y))], active, throw=throw, row_name=row_name
        )
        if one_program:
            function = known_by(loss.traced(rows_last((x, y))), function)
        elif isinstance(loss, RowLoss):
            function = loss

    # What is compiled for all the rows at once serves calls of a similar size too. But a user's
    # joint loss may count the rows that it is given.
    pads = structure.built_in if structure.form == "joint" else one_program
    padding = (
        Padding.of(n, p if hessian else 256, active, (x, y)) if pads else Padding(n, n, active)
    )
    N = pool_rows or 0
    pad_pool = Padding.of(N, width=32) if one_program and N else Padding(N, N)
    (x, y), shards = shard_rows(padding((x, y)))
    whole_pool = groups.pool is not None or (survey is not None and survey.pool_strata is not None)
    if survey is not None:
        # If the weighting has no pool, it is enough that the sample's rows have been counted.
        pool_strata = jax.tree.map(pad_pool if pool_rows else lambda a: a[:0], survey.pool_strata)
        survey = survey._replace(strata=padding(survey.strata), pool_strata=pool_strata)
    arrays = Arrays(
        log_prob=function,
        start=start,
        x=x,
        y=y,
        count=padding.counts(counts),
        rows=np.int64(n),
        penalty=penalty,
        weighting=None if bare is None else pad_fields(bare, padding, pad_pool, whole_pool),
        groups=padding(groups.labeled),
        pool_groups=pad_pool(groups.pool) if pool_rows else None,
        survey=survey,
        own_shares=padding(caller.own_shares),
        bad_input=bad,
        crossed_groups=groups.crossed and covariance is not None,
    )
    settings = Settings(
        structure,
        options.solver,
        options.solve,
        firth,
        covariance,
        bool(options.influence),
        one_program,
        tracing() and not is_lean(),
        shards,
        groups.size,
        groups.pool_size,
        sampled.pool_weights is not None,
    )
    kind = None if weighting is None else weighting.name
    names = read_names(options.names, p) or (columns if structure.by_column else None)
    description = Description(names, kind, None if covariance is None else covariance.name)
    return Prepared(arrays, settings, description, n, sampled, covariates)


def index_check(loss: RowLoss | JointLoss, start: PyTree, data: Block) -> Check:
    bad = loss.misreads(stop_gradient(flatten(start)), stop_gradient(data))

    def message(_: int, row: str) -> str:
        return (
            f"`{loss.structure.function}` indexes an array out of range{f' in {row}' * bad.ndim}, "
            "where JAX would take its last entry. Number levels from 0, and give each a parameter."
        )

    return Check(bad, message, labeled=bad.ndim > 0)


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


def _needs_hessian(
    p: int, options: Options, weighting: Weighting | None, structure: Structure
) -> bool:
    """Whether the fit forms J. If so, it must be small enough to hold."""
    pilot = weighting is not None and weighting.needs_pilot
    solver = options.solve and options.solver.needs_hessian
    tuned = structure.form in ("equations", "quantile")
    needed = pilot or solver or tuned or options.covariance is not None
    if needed and p > MAX_PARAMETERS:
        raise InputError(
            f"The model has {p:,} parameters, and the limit for a p × p matrix such as J is "
            f"{MAX_PARAMETERS:,}."
            + " Fit it with solver=js.LBFGS() and covariance=None." * (not tuned)
            + " This weighting needs J too, so use strata in its place." * pilot
        )
    return needed

"""What a fit and its four steps are given, and what they leave besides the fit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.design import Design, DesignArguments
from jaxstrat._jax.traces import Traced
from jaxstrat.inference._covariance.protocol import Covariance
from jaxstrat.models._model import Structure
from jaxstrat.models._penalty import Penalty
from jaxstrat.solvers._newton import Newton
from jaxstrat.solvers._protocol import Solution, Solver
from jaxstrat.weighting._fields import Padded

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
    quantities: Callable[[PyTree], PyTree] | None = None
    tuned: PyTree = 1.0  # with penalty="auto", the ridge that is to be multiplied
    judged: bool = False  # whether the fit is to keep its `LeftOut`
    averages: bool = False  # whether only the weights are wanted, for a `Target`


class Large(NamedTuple):
    """What only a fit with no J has."""

    # A linear model's x, and then its pool's. `Arrays.x` and `pool_x` then hold numbers of rows.
    matrices: list[Any] | None
    known: PyTree  # what the weighting sees of x
    pool_x: PyTree
    quantities: Traced | None


class Arrays(NamedTuple):
    """A fit's arguments, checked."""

    log_prob: PyTree
    start: PyTree
    x: PyTree
    y: PyTree
    count: Array
    rows: Array  # how many there are without the padding
    penalty: Penalty
    weighting: Padded | None
    design: Design
    bad_input: Array
    large: Large | None


class Settings(NamedTuple):
    """The choices that a program would be compiled for. `fit_at` doesn't `solve`."""

    structure: Structure
    solver: Solver
    solve: bool
    firth: bool
    auto: bool
    judged: bool
    covariance: Covariance | None
    influence: bool
    one_program: bool
    differentiable: bool
    shards: int


class Evidence(NamedTuple):
    """What an ordinary call needs to explain a failure."""

    solution: Solution
    start_row: Array  # the first row whose loss isn't finite at the start, or −1
    missed: Array

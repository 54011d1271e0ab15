"""What the four steps of a fit are given, and what they leave besides the fit."""

from typing import NamedTuple

from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.design import Design
from jaxstrat.inference._covariance.protocol import Covariance
from jaxstrat.models._model import Structure
from jaxstrat.solvers._protocol import Solution, Solver
from jaxstrat.weighting._fields import Padded


class Arrays(NamedTuple):
    """A fit's arguments, checked."""

    log_prob: PyTree
    start: PyTree
    x: PyTree
    y: PyTree
    count: Array
    rows: Array  # how many there are without the padding
    penalty: Array
    weighting: Padded | None
    design: Design
    bad_input: Array


class Settings(NamedTuple):
    """The choices that a program would be compiled for. `fit_at` doesn't `solve`."""

    structure: Structure
    solver: Solver
    solve: bool
    firth: bool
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

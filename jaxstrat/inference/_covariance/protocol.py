"""What a covariance is given, and what it gives back."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._intervals.guard import Guard


class Groups(NamedTuple):
    """Each labeled row's group, a number below `size`.

    With `pool_groups`, `pool_effects` has a row for each group: how its rows in the pool move the
    estimate. The first `size` are the labeled rows' groups, and the covariance must count them all.
    """

    labeled: Array
    size: int
    pool_effects: Array | None


class Uncertainty(NamedTuple):
    """The covariance that the labeled rows cause. The fit adds that of an ungrouped pool.

    Only `cov` is needed. Without `alone` or `support`, the fit's `gain` or `support` is NaN.
    """

    cov: Array
    alone: Array = np.nan  # the variances that as many labels from the target would give
    support: Array = np.nan  # per coefficient, about how many rows or groups carry its variance
    dof: Array | None = None  # a whole number, for Student's quantiles
    influence: Array | None = None  # each row's effect on the estimate, of shape (n, p)
    leverage: Array | None = None  # h, per row
    guard: Guard | None = None
    flags: Array = 0
    group_effects: Array | None = None  # each group's, with its `pool_effects`


class Covariance(ABC):
    """An estimator of the covariance: a frozen dataclass of its settings."""

    name: ClassVar[str] = "custom"  # the summary speaks of a "custom covariance"
    cautious: ClassVar[bool] = False  # whether guesses that no label has tested add to it

    @abstractmethod
    def of_rows(self, sandwich: Sandwich) -> Uncertainty:
        """For a fit without `groups`. This runs inside the compiled program."""

    def of_groups(self, sandwich: Sandwich, groups: Groups) -> Uncertainty:
        """For a fit with them."""
        raise InputError(f"{type(self).__name__} has no `of_groups`, so it can't take `groups`.")

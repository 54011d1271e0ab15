"""The result of a fit."""

from dataclasses import dataclass
from typing import Any

import jax

from jaxstrat._results.notes import list_notes
from jaxstrat._results.record import FitRecord
from jaxstrat._results.stored import read_stored, store
from jaxstrat._results.summary import summarize


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Fit(FitRecord):
    """An estimate with its uncertainty: an immutable pytree that holds no functions.

    A batch of fits has the batch's axes in front of every array. A failed fit holds NaN. With
    `covariance=None`, whatever needs the covariance is None. So it is with `quantities` of over
    1,000 parameters, where `influence` holds the effects on those.

    Attributes:
        params: The estimate, as the model's pytree.
        coef: The same, flat, of shape (p,).
        quantities: The `Estimate` of the function that was given as `quantities`.
        J: Σ w∇²ℓ + λ, the curvature of the objective.
        H: Σ weeᵀ, the spread of the scores that the weighting leaves unexplained.
        I: Σ w(g − ḡ)(g − ḡ)ᵀ, their whole spread.
        cov: The covariance of `coef`.
        bias: What the intervals allow for a bias of `coef`, by many parameters or a slight shift.
        gain: Per coefficient, the variance that the labels would give alone over that reached.
        support: Per coefficient, about how many rows, or groups, carry its variance.
        weights: w, per observation, summing to 1.
        loss: Σ wℓ, without the penalty.
        influence: With `influence=True`, each row's effect on `coef`, of shape (n, p).
        n: The number of labels.
        dof: With groups, their number less one, or less that of the design strata.
        balance: With a pool, how far the labeled rows are from a fair sample of it: a `Balance`.
        report: What the weighting tells of its work, if anything.
        strata: With strata, that report: their shares and labels, and which were merged.
        status: How the fit ended, a `Status`.
        flags: Its caveats, a `Flag`.
        steps: The solver's steps.
    """

    def summary(self, level: float = 0.95) -> str:
        """A table for people, followed by the `notes`."""
        return summarize(self, level)

    def notes(self) -> list[str]:
        """What was merged, and every caveat, a line each."""
        return list_notes(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, with a format version. Every later release can read them."""
        return store(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Fit":
        """The fit that `to_dict` stored. Its `params` come back in dicts, lists and tuples."""
        return cls(**read_stored(stored))

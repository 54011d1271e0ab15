"""Whether a fit forms J, and the x of one that doesn't."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._fitting.records import Options
from jaxstrat._input.containers import dense, is_sparse
from jaxstrat._input.padding import Padding
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.arrays import is_sharded, namespace
from jaxstrat._numerics.linalg import inverse_root
from jaxstrat._problems.choose import PROBLEMS
from jaxstrat.models._model import Structure
from jaxstrat.solvers._newton import Newton
from jaxstrat.weighting._protocol import Examples, Weighting

# Up to the first size J is cheap. At the second, the 16 matrices that are alive at once take 8 GB.
_SMALL, MAX_PARAMETERS = 1_000, 8_000
# A weighting sees a larger x as so many themes, which are found in so many rounds.
_THEMES, _ROUNDS = 64, 2


def forms_J(
    p: int, x: PyTree, structure: Structure, options: Options, weighting: Weighting | None
) -> bool:
    """If so, it must be small enough to hold."""
    pilot = weighting is not None and weighting.needs_pilot
    solver = options.solve and options.solver.needs_hessian
    obstacles = {
        "a model that isn't a smooth loss for each row": structure.form != "rows",
        "this weighting": pilot and not weighting._guesses_labels,  # type: ignore[union-attr]
        "`x_pred`": getattr(weighting, "x_pred", None) is not None,
        "this solver": solver and type(options.solver) is not Newton,
    }
    no_covariance = options.covariance is None
    spared = options.quantities is not None or (
        no_covariance and (is_sparse(x) or p > MAX_PARAMETERS)
    )
    if p > _SMALL and spared and not any(obstacles.values()):
        return False
    judged = options.judged or (isinstance(options.penalty, str) and options.penalty == "auto")
    needed = pilot or solver or judged or PROBLEMS[structure.form].tuned_by_J or not no_covariance
    if needed and p > MAX_PARAMETERS:
        remedy = "Name what you need intervals for in `quantities=`, or pass covariance=None."
        if any(obstacles.values()):
            remedy = f"A fit can't do without it for {max(obstacles, key=obstacles.__getitem__)}."
        if structure.form == "joint" and not pilot:
            remedy = "Fit it with solver=js.LBFGS() and covariance=None."
        raise InputError(
            f"The model has {p:,} parameters, and the limit for a p × p matrix such as J is "
            f"{MAX_PARAMETERS:,}. {remedy}"
        )
    return needed


def by_matrix(p: int, x: PyTree, structure: Structure) -> bool:
    """Whether a fit with no J takes products with x as a whole."""
    return structure.linear and (is_sparse(x) or (p > _SMALL and not is_sharded(x)))


def without_inactive(x: PyTree, n: int, active: Array | None) -> PyTree:
    """With no NaN in the rows that play no part."""
    if not is_sparse(x):
        return Padding(n, n, active)(x)
    if active is not None:
        x = x.copy()
        x.data[~np.isfinite(x.data)] = 0.0
    return x


def with_themes(weighting: Any, examples: Examples) -> tuple[Weighting, Examples, PyTree]:
    """The weighting and the examples with a narrow summary in place of x, and the pool's real x."""
    if weighting.pool_x is None:
        return weighting, examples, None
    pool_x = (
        weighting.pool_x if examples.model._structure.linear else dense(weighting.pool_x, "pool_x")
    )
    pool_x = examples.read_pool_x(pool_x, weighting.columns)
    leaves, structure = jax.tree.flatten(examples.x)
    pairs = list(zip(leaves, jax.tree.leaves(pool_x), strict=True))
    if not any(map(_is_wide, pairs)):
        return weighting, examples, pool_x
    sides = zip(*(_themes(*pair) if _is_wide(pair) else pair for pair in pairs), strict=True)
    known, pool_known = (jax.tree.unflatten(structure, side) for side in sides)
    names = tuple(f"theme {j + 1} of x" for j in range(_THEMES)) if len(pairs) == 1 else None
    examples = examples._replace(x=known, columns=names, whole_x=(examples.x, pool_x))
    return replace(weighting, pool_x=pool_known, columns=None), examples, pool_x


def _is_wide(pair: tuple[Any, Any]) -> bool:
    return any(map(is_sparse, pair)) or np.prod(pair[0].shape[1:]) > _SMALL


def _themes(own: Any, pool: Any) -> tuple[Array, Array]:
    """Both sides along the directions in which the pool's rows are largest."""
    own, pool = (a.reshape(a.shape[0], -1) for a in (own, pool))
    directions = np.random.default_rng(0).normal(size=(pool.shape[1], _THEMES))
    for _ in range(_ROUNDS):
        directions = pool.T @ (pool @ directions)
        gram = directions.T @ directions
        gram = gram + (tolerances.REDUNDANT * gram.trace() + (gram.trace() == 0)) * np.eye(_THEMES)
        # A sparse matrix is multiplied by NumPy's arrays, even while a call is traced.
        concrete = namespace(gram) is np
        root = np.linalg.inv(np.linalg.cholesky(gram)) if concrete else inverse_root(gram)
        directions = directions @ root.T
    return own @ directions, pool @ directions

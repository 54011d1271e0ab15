"""Name the terms of an estimate, and pair by name whatever else has names."""

import re
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.containers import as_params
from jaxstrat._numerics.arrays import flatten, same_tree
from jaxstrat._results.columns import is_leaderboard, key_columns
from jaxstrat.models._arguments import num_params

Names = tuple[str, ...]

_UNNAMED = re.compile(r"theta(\[[\d,]+\]|\.\d+)?")
_MOST_LISTED = 8


def are_named(names: Names) -> bool:
    return not all(map(_UNNAMED.fullmatch, names))


def listed(names: Iterable[Any]) -> str:
    texts = list(map(repr, names))
    return f"[{', '.join(texts[:_MOST_LISTED])}{', …' * (len(texts) > _MOST_LISTED)}]"


def labels_of(values: Any) -> Names:
    """The index of a Series or a data frame, if it tells the rows apart."""
    labels = tuple(map(str, values.index)) if hasattr(values, "iloc") else ()
    return labels if len(set(labels)) == len(labels) else ()


def _is_numbered(values: Any) -> bool:
    """Such an index may be no more than what is left of a table's row numbers."""
    return values.index.dtype.kind in "iu" and values.index.name is None


def row_names(table: Any) -> Names:
    """From a named index and the columns before `estimate`, as in "mean, topic=chat"."""
    table = table.reset_index([n for n in table.index.names if n not in (None, *table)])
    before = list(table.columns[: table.columns.get_loc("estimate")])
    keys = key_columns(before)
    if not keys:
        return () if _is_numbered(table) else labels_of(table)
    if "term" in before and "term" not in keys:
        keys = ["term", *(key for key in keys if key not in ("system", "metric"))]
    lead = "term" if "term" in keys or not is_leaderboard(before) else "player"
    keys.sort(key=lambda key: key != lead)
    names, seen = [], Counter[str]()
    for row in table[keys].to_dict("records"):
        name = ", ".join(
            str(value) if key == lead else f"{key}={value}" for key, value in row.items()
        )
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return tuple(names)


def series_names(estimate: Any, truth: PyTree) -> Names:
    """Bare numbers in an index are names only if the truth has the same ones."""
    labels = labels_of(estimate) if getattr(estimate, "ndim", None) == 1 else ()
    return () if labels and _is_numbered(estimate) and not is_by_name(truth, labels) else labels


def in_order(values: Any, orders: Sequence[Names], subject: str) -> Any:
    """A Series or a data frame, with its rows in the first of the `orders` that its index fits."""
    labels = labels_of(values)
    if len(labels) < 2:
        return values
    for order in orders:
        if set(order) == set(labels):
            return values.iloc[list(map(labels.index, order))]
    if _is_numbered(values) or not are_named(orders[0]):
        return values
    raise InputError(
        f"{subject} is indexed by {listed(labels)}, but the terms are {listed(orders[0])}. Index "
        "it by those, or give an array in their order."
    )


def read_truth(truth: Any) -> PyTree:
    """A pytree of floats. A Series keeps its index and its order."""
    if labels_of(truth) and truth.ndim == 1:
        truth = OrderedDict(truth.items())
    truth = as_params(truth, "truth")
    if not num_params(truth):
        raise InputError("`truth` holds no numbers. Give the value that each estimate aims at.")
    return truth


def truth_names(truth: PyTree) -> Names:
    """Those of a dict of single numbers."""
    single = isinstance(truth, dict) and all(num_params(each) == 1 for each in truth.values())
    return tuple(map(str, truth)) if single else ()


def is_by_name(truth: PyTree, names: Names) -> bool:
    return sorted(truth_names(truth)) == sorted(names)


def flat_truth(truth: PyTree, estimate: PyTree, names: Names, name: str) -> Array:
    """In the order of the terms. Keys that rise, are no text and name no term count as places."""
    keys = truth_names(truth)
    if is_by_name(truth, names):
        values = dict(zip(keys, truth.values(), strict=True))
        return flatten([values[term] for term in names])
    subject, hint = f"For the estimator {name!r}, `truth`", ""
    if keys and not any(isinstance(key, str) for key in truth) and not set(keys) & set(names):
        truth = flatten(truth) if list(truth) == sorted(truth) else truth
    if isinstance(truth, dict):
        hint = f" Its keys may also name all the estimators, or all the terms, {listed(names)}."
        if set(keys) > set(names):
            raise InputError(
                f"The estimator {name!r} gave no {listed(k for k in keys if k not in names)}, "
                "which `truth` has. If a data set may lack a term, give NaN for it."
            )
    return flat_like(truth, estimate, subject, hint)


def flat_like(values: PyTree, estimate: PyTree, subject: str, hint: str = "") -> Array:
    """`values` in the order of the flat estimate. Nothing is broadcast, which could hide a slip."""
    p, shapes = num_params(estimate), [leaf.shape for leaf in jax.tree.leaves(values)]
    alike = same_tree(values, estimate) and shapes == [a.shape for a in jax.tree.leaves(estimate)]
    vector = hasattr(values, "shape") and values.ndim <= 1 and values.size == p
    numbers = type(values) is tuple and shapes == [()] * p
    if alike or vector or numbers:
        return flatten(values)
    raise InputError(
        f"{subject} has shape {_shapes(values)}. It must be shaped like the estimate, "
        f"{_shapes(estimate)}, or be a vector of length {p}.{hint}"
    )


def _shapes(tree: PyTree) -> str:
    shapes = jax.tree.map(lambda leaf: leaf.shape, tree)
    return str(dict(shapes) if isinstance(shapes, dict) else shapes)

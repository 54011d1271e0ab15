"""Parameters of which only a part is fitted: Equinox and Flax NNX modules, and `frozen` parts.

Neither library is imported here. Whoever has one of its modules has imported it.
"""

import sys
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError, listed
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.containers import as_floats, as_params
from jaxstrat._numerics.arrays import to_host

Path = tuple[str, ...]
_SHORT_FLOATS = tuple(map(np.dtype, (jax.numpy.bfloat16, np.float16, np.float32)))


class _Layout(NamedTuple):
    """How to put the parameters together again."""

    outer: Any  # the structure down to the modules
    graphs: tuple[Any, ...]  # for each of its leaves, NNX's description of it, or None
    inner: Any  # the whole structure, with NNX's modules as dicts
    # For each of its leaves: "free", "array", "key" or "static". The last two come with the key's
    # kind and with the leaf itself.
    roles: tuple[tuple[str, Any], ...]

    def closed(self, leaves: list[Any]) -> PyTree:
        parts = self.outer.flatten_up_to(self.inner.unflatten(leaves))
        return self.outer.unflatten(
            part if graph is None else sys.modules["flax.nnx"].merge(graph, part)
            for graph, part in zip(self.graphs, parts, strict=True)
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Fixed:
    """All that isn't fitted. The free parameters are the same tree, with None in its places."""

    arrays: list[Array]
    layout: _Layout = field(metadata={"static": True})

    def joined(self, free: PyTree) -> PyTree:
        fitted, arrays = iter(jax.tree.leaves(free)), iter(self.arrays)

        def leaf(role: str, detail: Any) -> Any:
            if role == "key":
                return jax.random.wrap_key_data(next(arrays), impl=detail)
            return detail if role == "static" else next(fitted if role == "free" else arrays)

        return self.layout.closed([leaf(*role) for role in self.layout.roles])


def on_free(f: Callable[..., Any], fixed: Fixed | None, free: PyTree, *rest: PyTree) -> Any:
    """A function of the whole parameters, as one of the free ones."""
    return f(free if fixed is None else fixed.joined(free), *rest)


def has_modules(params: PyTree) -> bool:
    return any(map(_is_module, jax.tree.leaves(params, _is_module)))


def split(params: PyTree, frozen: Any, name: str) -> tuple[PyTree, Fixed]:
    """In a module only float arrays are free, and in one of NNX only those that are a `Param`."""
    parts, outer = jax.tree.flatten(
        params if has_modules(params) else as_params(params, name), _is_module
    )
    graphs, opened, eligible = zip(*(_opened(part, name) for part in parts), strict=True)
    found, inner = jax.tree.flatten_with_path(jax.tree.unflatten(outer, opened))
    paths, leaves = [_as_path(path) for path, _ in found], [leaf for _, leaf in found]
    free = np.concatenate(eligible).astype(bool)
    layout = _Layout(outer, graphs, inner, ())
    if frozen is not None:
        free &= ~_frozen_leaves(frozen, layout, paths, free)

    roles, arrays = list[tuple[str, Any]](), []
    for leaf, is_free in zip(leaves, free, strict=True):
        if is_free or not _is_array(leaf):
            roles.append(("free", None) if is_free else ("static", leaf))
        elif jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            roles.append(("key", jax.random.key_impl(leaf)))
            arrays.append(to_host(jax.random.key_data(leaf)))
        else:
            roles.append(("array", None))
            arrays.append(as_floats(leaf, name) if _is_float(leaf) else to_host(leaf).copy())
    kept = (as_floats(a, name) if own else None for a, own in zip(leaves, free, strict=True))
    return jax.tree.unflatten(inner, kept), Fixed(arrays, layout._replace(roles=tuple(roles)))


def for_free(given: PyTree, free: PyTree, name: str) -> PyTree:
    """From a pytree like the whole parameters, or a prefix of it, one like the `free` ones.

    Of two names that hold a parameter, the longer one counts.
    """
    paths = [_as_path(path) for path, _ in jax.tree.leaves_with_path(free, lambda v: v is None)]
    values = _by_path(given, ends=set(paths))
    used = {prefix for path in paths for prefix in _prefixes(path, values)}
    if unused := [".".join(path) for path in values if path not in used]:
        raise InputError(f"In `{name}`, {unused[0]!r} is no part of the parameters.")

    def of_leaf(path: Any, _: Array) -> Any:
        if not (found := list(_prefixes(_as_path(path), values))):
            raise InputError(f"`{name}` has no value for {'.'.join(_as_path(path))}.")
        return values[found[-1]]

    return jax.tree.map_with_path(of_leaf, free)


class _Place(int):
    """Stands for a leaf, to see which ones a function picks."""

    def __getitem__(self, _: Any) -> None:
        raise InputError(
            "`frozen` picks whole arrays. To fix a part of one, make it an array of its own."
        )


def _frozen_leaves(frozen: Any, layout: _Layout, paths: list[Path], free: np.ndarray) -> np.ndarray:
    if callable(frozen) and not _is_module(frozen):
        picked = _by_path(frozen(layout.closed(list(map(_Place, range(len(paths)))))))
        chosen = np.isin(range(len(paths)), [v for v in picked.values() if isinstance(v, _Place)])
        unused = [] if chosen.any() else ["what it returns"]
    else:
        marks = _by_path(frozen)
        if all(isinstance(value, str) for value in marks.values()):
            marks = {tuple(value.split(".")): True for value in marks.values()}
        if not all(isinstance(value, bool | np.bool_) for value in marks.values()):
            raise InputError(
                "`frozen` must be names such as 'layers.0', a function that picks parts of the "
                "parameters, or a pytree like them of True and False."
            )
        matches = [list(_prefixes(path, marks)) for path in paths]
        chosen = np.array([any(marks[prefix] for prefix in found) for found in matches])
        used = {prefix for found in matches for prefix in found}
        unused = [repr(".".join(prefix)) for prefix in marks if prefix not in used]
    if unused:
        names = listed([".".join(path) for path in paths], free)
        raise InputError(f"In `frozen`, {unused[0]} is no part of the parameters: {names}.")
    return chosen


def _opened(part: Any, name: str) -> tuple[Any, PyTree, list[bool]]:
    """NNX's description of it, a pytree of its leaves, and whether each may be fitted."""
    if _is_module_of_nnx(part):
        nnx = sys.modules["flax.nnx"]
        part = nnx.clone(part)
        part.eval()  # in training, one dropout mask would serve every row and step
        for _, layer in nnx.iter_graph(part):
            if _is_module_of_nnx(layer) and vars(layer).get("dtype") in _SHORT_FLOATS:
                layer.dtype = None  # so that it computes in the type of its parameters
        graph, state = nnx.split(part)
        own, values = (
            _by_path(nnx.to_pure_dict(nnx.state(part, nnx.Param))),
            nnx.to_pure_dict(state),
        )
        return graph, values, [at in own and _is_float(a) for at, a in _by_path(values).items()]
    if _is_module(part):
        return None, part, list(map(_is_float, jax.tree.leaves(part)))
    return None, as_floats(part, name), [True]


def _by_path(tree: PyTree, ends: Container[Path] = ()) -> dict[Path, Any]:
    """What lies at one of the `ends` is kept whole, as a list that stands for an array."""

    def as_dict(node: Any) -> Any:
        nnx = sys.modules.get("flax.nnx")
        return nnx.to_pure_dict(nnx.state(node)) if nnx and _is_module_of_nnx(node) else node

    def walk(path: Path, node: PyTree) -> Iterator[tuple[Path, Any]]:
        for keys, part in jax.tree.leaves_with_path(node, lambda part: part is not node):
            at = path + _as_path(keys)
            if part is not None:
                yield from [(at, part)] if at in ends or not keys else walk(at, part)

    return dict(walk((), jax.tree.map(as_dict, tree, is_leaf=_is_module_of_nnx)))


def _prefixes(path: Path, among: dict[Path, Any]) -> Iterator[Path]:
    return (path[:end] for end in range(len(path) + 1) if path[:end] in among)


def _as_path(keys: Any) -> Path:
    return tuple(
        part for key in keys for part in jax.tree_util.keystr((key,), simple=True).split(".")
    )


def _is_module_of_nnx(node: Any) -> bool:
    return isinstance(node, getattr(sys.modules.get("flax.nnx"), "Module", ()))


def _is_module(node: Any) -> bool:
    return _is_module_of_nnx(node) or isinstance(
        node, getattr(sys.modules.get("equinox"), "Module", ())
    )


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)


def _is_float(leaf: Any) -> bool:
    return _is_array(leaf) and jax.dtypes.issubdtype(leaf.dtype, np.floating)

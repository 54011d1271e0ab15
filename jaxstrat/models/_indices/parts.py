"""Arrange the terms of a row's indices as the parts that `columns` multiplies."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxstrat._base.types import Array
from jaxstrat.models._indices.forms import Form, Term, TooWideError
from jaxstrat.models._kernel.unrolling import SHORT

# Adding a number at a place that the row chooses costs as much as this many places in a product.
_SCATTER = 8
# Each slot that a row picks is compared with all that it might pick, so they must be few.
_MOST_PICKED = 32


class Part(NamedTuple):
    """`slots` has shape (K, m) and is NumPy's, or else has shape (m,) and depends on the row."""

    slots: Array
    x: Array


def is_sparse(forms: list[Form], shapes: list[tuple[int, ...]]) -> bool:
    """Whether a row picks a few of many parameters."""
    terms = [(t, math.prod(s)) for form, s in zip(forms, shapes, strict=True) for t in form.terms]
    picked_from = max((len(t.span) for t, _ in terms if not _is_fixed(t)), default=0)
    return picked_from > _SCATTER * sum(size * t.slots.shape[-1] for t, size in terms)


def parts_of(form: Form, shape: tuple[int, ...], sparse: bool) -> list[Part]:
    """One part for each entry of a short variable. A long one's entries must share their x."""
    terms = [_by_entry(term, shape) for term in sorted(form.terms, key=lambda t: t.span.start)]
    if not sparse:
        terms = [term if _is_fixed(term) else _at_every_slot(term) for term in terms]
    if (size := math.prod(shape)) <= SHORT:
        return [_joined([_entry(term, k) for term in terms], 1, sparse) for k in range(size)]
    if sparse or any(len(term.factor) > 1 for term in terms):
        raise TooWideError
    return [_joined(terms, size, sparse)]


def _is_fixed(term: Term) -> bool:
    return isinstance(term.slots, np.ndarray)


def _by_entry(term: Term, shape: tuple[int, ...]) -> Term:
    """With a first axis over the entries, of length 1 where they are all alike."""

    def flat(a: Array) -> Array:
        xp, m = np if isinstance(a, np.ndarray) else jnp, a.shape[-1]
        return (a if a.size == m else xp.broadcast_to(a, (*shape, m))).reshape(-1, m)

    return term.each(flat)


def _entry(term: Term, k: int) -> Term:
    return term.each(lambda a: a if len(a) == 1 else a[k : k + 1])


def _at_every_slot(term: Term) -> Term:
    if term.slots.shape[-1] > _MOST_PICKED:
        raise TooWideError
    slots = np.array(term.span, float)
    factor = jnp.where(term.slots[..., None] == slots, term.factor[..., None], 0.0).sum(1)
    return Term(slots[None], factor, term.span)


def _joined(terms: list[Term], size: int, sparse: bool) -> Part:
    slots, x = [], []
    for term in terms:
        used = (
            np.flatnonzero(term.slots.any(0)) if _is_fixed(term) else [0, term.slots.shape[1] - 1]
        )
        if len(used):
            slots.append(term.slots[:, used[0] : used[-1] + 1])
            x.append(term.factor[0, used[0] : used[-1] + 1])
    slots, x = slots or [np.zeros((1, 1))], x or [np.zeros(1)]
    if sparse:
        codes = jnp.concatenate(slots, 1)[0].astype(int)
        return Part(codes, jnp.where(codes > 0, jnp.concatenate(x), 0.0))
    table = np.hstack([np.broadcast_to(a, (size, a.shape[1])) for a in slots]).astype(int)
    return Part(table, jnp.concatenate([_traced(piece) for piece in x]))


def _traced(piece: Array) -> Array:
    """Ones are spelled out, so that two parts with the same x can be seen to have it."""
    ones = isinstance(piece, np.ndarray) and (piece == 1).all()
    return jnp.ones(piece.shape) if ones else piece

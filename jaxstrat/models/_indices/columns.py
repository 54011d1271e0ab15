"""The matrix A that takes θ to a row's indices, for a block of rows, and its products.

The indices come in parts of K each. So a value for each index is a list of arrays of shape
(K, rows), and a row's Hessian h in the indices is a table of arrays of shape (K, K′, rows).
"""

import operator
from functools import reduce

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._jax.fusion import once
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import symmetric
from jaxstrat._numerics.sums import gram, look_up, row_dot, sum_by, take

Slopes = list[Array]
Curvatures = list[list[Array]]


def times(h: Curvatures, t: Slopes) -> Slopes:
    """h·t, row by row."""

    def product(entry: Array, part: Array) -> Array:
        return row_dot(entry.swapaxes(0, 1), part[:, None])

    return [reduce(operator.add, map(product, row, t)) for row in h]


class Slots:
    """The parameter in each entry of each part's table, of shape (K, m). Slot 0 has none."""

    def __init__(self, tables: list[np.ndarray], p: int) -> None:
        self.tables, self.p = tables, p
        self.order = order = np.concatenate([table.ravel() for table in tables])
        uses = np.bincount(order, minlength=p + 1)[1:]
        self.repeated = uses.max() > 1
        # Where each parameter is, if each is there just once.
        self.places = np.argsort(order)[-p:] if (uses == 1).all() else None


class Dense:
    """Index k of a part is Σⱼ θ[slots[k, j] − 1] x[j], with the same slots in every row.

    Each `x` has shape (m, rows).
    """

    def __init__(self, slots: Slots, x: list[Array]) -> None:
        self._parts, self._slots, self._p = list(zip(slots.tables, x, strict=True)), slots, slots.p

    def indices(self, theta: Array) -> Slopes:
        """Aθ."""
        return [_product(_take(theta, slots), x) for slots, x in self._parts]

    def of_each(self, v: Array) -> Slopes:
        """Av, for a v of shape (p, rows)."""
        return [row_dot(_take(v, slots.T), x[:, None]) for slots, x in self._parts]

    def through(self, matrix: Array) -> list[Array]:
        """A times a symmetric matrix. Each part has shape (K, p, rows)."""
        picked = ((_take(matrix, slots).swapaxes(1, 2), x) for slots, x in self._parts)
        return [_product(a.reshape(-1, len(x)), x).reshape(len(a), self._p, -1) for a, x in picked]

    def spread(self, s: Slopes) -> Array:
        """Aᵀs, of shape (p, rows)."""
        pairs = zip(s, self._parts, strict=True)
        return self._by_parameter([(a[:, None] * x).reshape(-1, x.shape[1]) for a, (_, x) in pairs])

    def total(self, s: Slopes, mass: Array) -> Array:
        """Σ mass · Aᵀs."""
        pairs = zip(s, self._parts, strict=True)
        return self._by_parameter([_sums(a * mass, x).ravel() for a, (_, x) in pairs])

    def squares(self, s: Slopes, mass: Array) -> Array:
        """Σ mass · (Aᵀs)², elementwise."""
        if self._slots.repeated:
            return self.spread(s) ** 2 @ mass
        pairs = zip(s, self._parts, strict=True)
        return self._by_parameter([_sums(a**2 * mass, x**2).ravel() for a, (_, x) in pairs])

    def gram(self, h: Curvatures, mass: Array) -> Array:
        """Σ mass · AᵀhA."""
        x, parts = [x for _, x in self._parts], range(len(h))
        upper = {(a, b): self._block(x[a], x[b], h[a][b] * mass) for a in parts for b in parts[a:]}
        strips = [
            self._by_parameter([upper[a, b] if a <= b else upper[b, a].T for a in parts]).T
            for b in parts
        ]
        return symmetric(self._by_parameter(strips))

    def _block(self, x: Array, other: Array, h: Array) -> Array:
        """Σ h ⊗ x otherᵀ. It is one matrix product, after the two smaller factors are joined."""
        (K, L, rows), m, n = h.shape, len(x), len(other)
        if K == L == 1:
            if x is other:
                return gram(x, h[0, 0])
            return _sums(x * h[0], other) if m <= n else _sums(other * h[0], x).T
        if max(m, n) > K * L:
            sums = _sums((h[:, :, None] * x).reshape(-1, rows), other)
        else:
            sums = _sums(h.reshape(-1, rows), (x[:, None] * other).reshape(-1, rows))
        return sums.reshape(K, L, m, n).swapaxes(1, 2).reshape(K * m, L * n)

    def _by_parameter(self, parts: list[Array]) -> Array:
        """From a first axis that runs over the slots of each part."""
        values = parts[0] if len(parts) == 1 else xp.concatenate(parts)
        if self._slots.places is not None:
            return take(values, self._slots.places)
        return sum_by(self._slots.order, values, self._p + 1)[1:]


class Sparse:
    """The same for parts of one index each, whose `slots` too have shape (m, rows)."""

    def __init__(self, slots: list[Array], x: list[Array], p: int) -> None:
        self._parts, self._p = list(zip(slots, x, strict=True)), p
        self._slots, self._x = xp.concatenate(slots), xp.concatenate(x)
        self._owner = np.repeat(np.arange(len(x)), [len(part) for part in x])

    def indices(self, theta: Array) -> Slopes:
        table = _after_zero(theta)
        return [row_dot(look_up(table, slots), x)[None] for slots, x in self._parts]

    def of_each(self, v: Array) -> Slopes:
        def picked(slots: Array) -> Array:
            return xp.take_along_axis(v, xp.maximum(slots - 1, 0), 0)

        return [row_dot(picked(slots), x)[None] for slots, x in self._parts]

    def through(self, matrix: Array) -> list[Array]:
        table = _after_zero(matrix)
        by_row = (row_dot(look_up(table, slots), x[..., None]) for slots, x in self._parts)
        return [once(part.T)[None] for part in by_row]

    def spread(self, s: Slopes) -> Array:
        rows = self._x.shape[1]
        places = self._slots * rows + np.arange(rows)
        sums = sum_by(places.ravel(), self._by_slot(s).ravel(), (self._p + 1) * rows)
        return sums.reshape(-1, rows)[1:]

    def total(self, s: Slopes, mass: Array) -> Array:
        return self._summed(self._by_slot(s) * mass)

    def squares(self, s: Slopes, mass: Array) -> Array:
        g = self._by_slot(s)
        return self._summed(g * row_dot(self._slots[:, None] == self._slots, g[:, None]) * mass)

    def gram(self, h: Curvatures, mass: Array) -> Array:
        size, owner = self._p + 1, self._owner
        table = xp.stack([xp.stack([entry[0, 0] for entry in row]) for row in h])
        values = table[owner][:, owner] * (self._x * mass)[:, None] * self._x
        sums = sum_by((size * self._slots[:, None] + self._slots).ravel(), values.ravel(), size**2)
        return symmetric(sums.reshape(size, size)[1:, 1:])

    def _by_slot(self, s: Slopes) -> Array:
        return xp.concatenate([a * x for a, (_, x) in zip(s, self._parts, strict=True)])

    def _summed(self, values: Array) -> Array:
        return sum_by(self._slots.ravel(), values.ravel(), self._p + 1)[1:]


Columns = Dense | Sparse


def _product(coefficients: Array, x: Array) -> Array:
    if len(x) == 1:
        return coefficients * x
    # NumPy is slow on a mix of the two orders. And BLAS will want a row's matrix in one piece.
    if not tracing() and (not x.flags.c_contiguous or len(coefficients) > x.shape[1]):
        return (x.T @ coefficients.T).T
    return (coefficients[0] @ x)[None] if len(coefficients) == 1 else coefficients @ x


def _sums(a: Array, b: Array) -> Array:
    """abᵀ."""
    return (b @ a[0])[None] if len(a) == 1 else xp.inner(a, b)


def _after_zero(values: Array) -> Array:
    return xp.concatenate([xp.zeros_like(values[:1]), values])


def _take(values: Array, slots: np.ndarray) -> Array:
    return take(values, slots - 1) if slots.all() else take(_after_zero(values), slots)

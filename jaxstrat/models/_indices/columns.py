"""The matrix A that takes θ to a row's indices, for a block of rows, and its products.

The indices come in parts of K each. So a value for each index is a list of arrays of shape
(K, rows), and a row's Hessian h in the indices is a table of arrays of shape (K, K′, rows).
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxstrat._jax.fusion import once
from jaxstrat._numerics.linalg import symmetric
from jaxstrat._numerics.sums import gram, look_up, row_dot, sum_by, take

Slopes = list[jax.Array]
Curvatures = list[list[jax.Array]]


def times(h: Curvatures, t: Slopes) -> Slopes:
    """h·t, row by row."""

    def product(entry: jax.Array, part: jax.Array) -> jax.Array:
        return row_dot(entry.swapaxes(0, 1), part[:, None])

    return [reduce(jnp.add, map(product, row, t)) for row in h]


class Dense:
    """Index k of a part is Σⱼ θ[slots[k, j] − 1] x[j], with the same slots in every row.

    Each `x` has shape (m, rows). Slot 0 holds no parameter.
    """

    def __init__(self, slots: list[np.ndarray], x: list[jax.Array], p: int) -> None:
        self._parts, self._p = list(zip(slots, x, strict=True)), p
        self._order = np.concatenate([part.ravel() for part in slots])

    def indices(self, theta: jax.Array) -> Slopes:
        """Aθ."""
        return [_product(_take(theta, slots), x) for slots, x in self._parts]

    def of_each(self, v: jax.Array) -> Slopes:
        """Av, for a v of shape (p, rows)."""
        return [row_dot(_take(v, slots.T), x[:, None]) for slots, x in self._parts]

    def through(self, matrix: jax.Array) -> list[jax.Array]:
        """A times a symmetric matrix. Each part has shape (K, p, rows)."""
        picked = ((_take(matrix, slots).swapaxes(1, 2), x) for slots, x in self._parts)
        return [_product(a.reshape(-1, len(x)), x).reshape(len(a), self._p, -1) for a, x in picked]

    def spread(self, s: Slopes) -> jax.Array:
        """Aᵀs, of shape (p, rows)."""
        pairs = zip(s, self._parts, strict=True)
        return self._by_parameter([(a[:, None] * x).reshape(-1, x.shape[1]) for a, (_, x) in pairs])

    def total(self, s: Slopes, mass: jax.Array) -> jax.Array:
        """Σ mass · Aᵀs."""
        pairs = zip(s, self._parts, strict=True)
        return self._by_parameter([_sums(a * mass, x).ravel() for a, (_, x) in pairs])

    def squares(self, s: Slopes, mass: jax.Array) -> jax.Array:
        """Σ mass · (Aᵀs)², elementwise."""
        if np.bincount(self._order)[1:].max(initial=0) > 1:
            return self.spread(s) ** 2 @ mass
        pairs = zip(s, self._parts, strict=True)
        return self._by_parameter([_sums(a**2 * mass, x**2).ravel() for a, (_, x) in pairs])

    def gram(self, h: Curvatures, mass: jax.Array) -> jax.Array:
        """Σ mass · AᵀhA."""
        x, parts = [x for _, x in self._parts], range(len(h))
        upper = {(a, b): self._block(x[a], x[b], h[a][b] * mass) for a in parts for b in parts[a:]}
        strips = [
            self._by_parameter([upper[a, b] if a <= b else upper[b, a].T for a in parts]).T
            for b in parts
        ]
        return symmetric(self._by_parameter(strips))

    def _block(self, x: jax.Array, other: jax.Array, h: jax.Array) -> jax.Array:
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

    def _by_parameter(self, parts: list[jax.Array]) -> jax.Array:
        """From a first axis that runs over the slots of each part."""
        values, order = lax.concatenate(parts, 0), self._order
        if np.array_equal(np.sort(order[order > 0]), np.arange(1, self._p + 1)):
            return _take(values, 1 + np.argsort(order)[-self._p :])
        return sum_by(jnp.asarray(order), values, self._p + 1)[1:]


class Sparse:
    """The same for parts of one index each, whose `slots` too have shape (m, rows)."""

    def __init__(self, slots: list[jax.Array], x: list[jax.Array], p: int) -> None:
        self._parts, self._p = list(zip(slots, x, strict=True)), p
        self._slots, self._x = jnp.concatenate(slots), jnp.concatenate(x)
        self._owner = np.repeat(np.arange(len(x)), [len(part) for part in x])

    def indices(self, theta: jax.Array) -> Slopes:
        table = _after_zero(theta)
        return [row_dot(look_up(table, slots), x)[None] for slots, x in self._parts]

    def of_each(self, v: jax.Array) -> Slopes:
        def picked(slots: jax.Array) -> jax.Array:
            return jnp.take_along_axis(v, jnp.maximum(slots - 1, 0), 0, mode="promise_in_bounds")

        return [row_dot(picked(slots), x)[None] for slots, x in self._parts]

    def through(self, matrix: jax.Array) -> list[jax.Array]:
        table = _after_zero(matrix)
        by_row = (row_dot(look_up(table, slots), x[..., None]) for slots, x in self._parts)
        return [once(part.T)[None] for part in by_row]

    def spread(self, s: Slopes) -> jax.Array:
        rows = self._x.shape[1]
        zeros = jnp.zeros((self._p + 1, rows))
        return zeros.at[self._slots, np.arange(rows)].add(self._by_slot(s))[1:]

    def total(self, s: Slopes, mass: jax.Array) -> jax.Array:
        return self._summed(self._by_slot(s) * mass)

    def squares(self, s: Slopes, mass: jax.Array) -> jax.Array:
        g = self._by_slot(s)
        return self._summed(g * row_dot(self._slots[:, None] == self._slots, g[:, None]) * mass)

    def gram(self, h: Curvatures, mass: jax.Array) -> jax.Array:
        size, owner = self._p + 1, self._owner
        table = jnp.stack([jnp.stack([entry[0, 0] for entry in row]) for row in h])
        values = table[owner][:, owner] * (self._x * mass)[:, None] * self._x
        sums = sum_by((size * self._slots[:, None] + self._slots).ravel(), values.ravel(), size**2)
        return symmetric(sums.reshape(size, size)[1:, 1:])

    def _by_slot(self, s: Slopes) -> jax.Array:
        return jnp.concatenate([a * x for a, (_, x) in zip(s, self._parts, strict=True)])

    def _summed(self, values: jax.Array) -> jax.Array:
        return sum_by(self._slots.ravel(), values.ravel(), self._p + 1)[1:]


Columns = Dense | Sparse


def _product(coefficients: jax.Array, x: jax.Array) -> jax.Array:
    if len(x) == 1:
        return coefficients * x
    return (coefficients[0] @ x)[None] if len(coefficients) == 1 else coefficients @ x


def _sums(a: jax.Array, b: jax.Array) -> jax.Array:
    """abᵀ."""
    return (b @ a[0])[None] if len(a) == 1 else jnp.einsum("ib,jb->ij", a, b)


def _after_zero(values: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.zeros_like(values[:1]), values])


def _take(values: jax.Array, slots: np.ndarray) -> jax.Array:
    return take(values, slots - 1) if slots.all() else take(_after_zero(values), slots)

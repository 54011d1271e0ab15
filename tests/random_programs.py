"""Seeded random log-likelihoods, composed from all kinds of JAX's differentiable primitives.

A program takes θ through two linear steps, narrows it to a small array, and then takes steps with
kinks and smooth ones. θ and the data are small multiples of 1/2. So all is exact up to the last
kink, ties are frequent, and rounding can't move a value to the other side of one.
"""

import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax

P, WIDE = 21, (4, 5)
# A few indices are run one by one, and more as a vector. Many are left as they were written.
SHAPES = [(1, 2), (2, 1), (1, 3), (2, 2), (2, 4), (3, 3), (3, 4)]


def draw_rows(rng, n):
    """With the row axis last. The first row's mask hides everything."""
    mask = (rng.random((*WIDE, n)) < 0.6) & (np.arange(n) > 0)
    x = {"v": rng.integers(-2, 3, (*WIDE, n)) / 2, "code": rng.integers(0, 4, (3, n)), "mask": mask}
    return x, rng.integers(0, 3, n)


def draw_thetas(rng):
    return np.zeros(P), rng.integers(-1, 2, P) / 2, rng.integers(-4, 5, P) / 2


# Each is linear in `a`, which has the shape WIDE.
LINEAR = {
    "scale": lambda a, x, y: a * x["v"] - x["v"][::-1],
    "divide": lambda a, x, y: -a / 2.0 ** x["code"][0],
    "label": lambda a, x, y: y * a + a[0],
    "transpose": lambda a, x, y: a.T,
    "reverse": lambda a, x, y: a[::-1, ::-2],
    "reshape": lambda a, x, y: lax.reshape(a, (10, 2), (1, 0)),
    "split": lambda a, x, y: jnp.hstack([*jnp.split(a, [2], 1)[::-1], x["v"][:, :1]]),
    "stack": lambda a, x, y: jnp.stack([*jnp.unstack(a)[1:], jnp.ones(5)], 1),
    "pad": lambda a, x, y: lax.pad(a, 0.5, [(1, -1, 0), (-1, 0, 1)]),
    "pad with θ": lambda a, x, y: lax.pad(a[:2], a[3, 3], [(1, 0, 1), (0, 0, 0)]),
    "reflect": lambda a, x, y: jnp.pad(a[:, :3], 1, "reflect"),
    "roll": lambda a, x, y: jnp.roll(a, x["code"][0], 1),
    "mask": lambda a, x, y: jnp.where(x["mask"], a, 0.0),
    "select": lambda a, x, y: lax.select_n(y.astype(np.int32), a, x["v"], 2 * a[::-1]),
    "triangle": lambda a, x, y: jnp.tril(a),
    "gather": lambda a, x, y: a[x["code"]],
    "negative index": lambda a, x, y: a[x["code"] - 4],
    "fill": lambda a, x, y: jnp.take(a, 2 * x["code"], 1, fill_value=1.0),
    "clip": lambda a, x, y: jnp.take(a, 2 * x["code"], 0, mode="clip"),
    "window": lambda a, x, y: lax.dynamic_slice(a, (y, x["code"][1]), (2, 2)),
    "update": lambda a, x, y: lax.dynamic_update_slice(a, a[:2, :2] + 1, (y, x["code"][2])),
    "scatter": lambda a, x, y: a.at[x["code"]].add(a[1:]).at[y, 0].set(0.5),
    "centre": lambda a, x, y: a - a.mean(0),
    "matrix": lambda a, x, y: x["v"] @ a.T,
}
NARROWING = {
    "dot": lambda a, x, y, k: jnp.resize(x["v"], (k, 5)) @ a[0],
    "classes": lambda a, x, y, k: jnp.resize(a, (k, 3)) @ x["v"][0, :3],
    "batched": lambda a, x, y, k: jnp.einsum("ij,ij->i", a, x["v"]),
    "sum": lambda a, x, y, k: a.sum(0),
    "masked sum": lambda a, x, y, k: a.sum(1, where=x["mask"]),
    "levels": lambda a, x, y, k: a.ravel()[5 * x["code"] + y],
    "slice": lambda a, x, y, k: a,
}
# These and the next take two arrays of one shape.
KINKED = {
    "max": lambda a, b, y: a.max() + b.max(0),
    "min": lambda a, b, y: a.min(1, keepdims=True) - b,
    "maximum": lambda a, b, y: jnp.maximum(a, b) - jnp.minimum(b, 0),
    "abs": lambda a, b, y: abs(a) + jnp.sign(b) * a,
    "relu": lambda a, b, y: jax.nn.relu(a) + jax.nn.hard_tanh(b),
    "clamp": lambda a, b, y: lax.clamp(-0.5, a, abs(b)),
    "where": lambda a, b, y: jnp.where((a > b) | ~(b <= y), a, a * b),
    "round": lambda a, b, y: a * jnp.floor(b) + b % 2 + a.astype(int) + jnp.round(b),
    "sort": lambda a, b, y: jnp.sort(a) + jnp.take_along_axis(b, a.argsort(0), 0),
    "top": lambda a, b, y: lax.top_k(a.ravel(), 1)[0] + jnp.median(b),
    "argmax": lambda a, b, y: a.ravel()[b.argmax()] + b.ravel()[y % b.size] + a,
    "search": lambda a, b, y: b * jnp.arange(3.0)[jnp.searchsorted(np.arange(2.0), a)],
    "cummax": lambda a, b, y: lax.cummax(a, 1) + lax.cummin(b, 0, reverse=True),
    "scatter max": lambda a, b, y: a.at[y % len(a)].max(b[0]),
    "product": lambda a, b, y: a.prod(1, keepdims=True) + b.cumprod(0),
    "stopped": lambda a, b, y: a * lax.stop_gradient(b) + b - lax.stop_gradient(a.max()),
    "narrow type": lambda a, b, y: a + (b > 0).astype(np.float32) * lax.optimization_barrier(b),
}


def positive_definite(a):
    return a @ a.T + 2 * jnp.eye(len(a))


def spaced(a):
    """With eigenvalues that are far apart."""
    return a @ a.T / a.size + 3 * jnp.diag(1.0 + jnp.arange(len(a)))


def squares(a, b):
    return jnp.resize(a, (2, 2)), jnp.resize(b, (2, 2))


@jax.custom_jvp
def logaddexp(a):
    """It has the name of JAX's, and a rule that is not its derivative."""
    return 2 * a


logaddexp.defjvps(lambda change, _, a: change * jnp.cos(a))

# Their arguments lie between −1 and 1.
SMOOTH = {
    "exp": lambda a, b, y: jnp.exp(a) * jnp.expm1(b) + jnp.exp2(b),
    "log": lambda a, b, y: jnp.log(2 + a) * jnp.log1p(b / 2),
    "roots": lambda a, b, y: jnp.sqrt(2 + a) * lax.rsqrt(2 + b) + jnp.cbrt(2 - a),
    "powers": lambda a, b, y: (2 + a) ** b + a**3 * jnp.square(b) + (2 + b) ** y / (2 - a),
    "circular": lambda a, b, y: jnp.tan(a) * jnp.cos(b) + jnp.arctan2(a, 2 + b),
    "inverses": lambda a, b, y: jnp.arcsin(a / 2) * jnp.arccosh(3 + b) + jnp.arctanh(a / 2),
    "hyperbolic": lambda a, b, y: jnp.sinh(a) * jnp.cosh(b) + jnp.tanh(a) * jnp.arcsinh(b),
    "logistic": lambda a, b, y: jax.nn.sigmoid(a) * jax.nn.softplus(b) + jax.nn.log_sigmoid(a),
    "logaddexp": lambda a, b, y: jnp.logaddexp(a, b) * jnp.logaddexp(a[:1], b[:, :1]),
    "mapped logaddexp": lambda a, b, y: jax.vmap(jnp.logaddexp)(
        squares(a, b)[0][0], squares(a, b)[1]
    ),
    "crossed logaddexp": lambda a, b, y: jax.vmap(jnp.logaddexp, (0, 1))(*squares(a, b)),
    "softmax": lambda a, b, y: jax.nn.log_softmax(a) + jax.nn.softmax(b, 0) * jax.nn.logsumexp(a),
    "impossible": lambda a, b, y: jax.nn.logsumexp(jnp.append(a, jnp.where(y > 0, b, -np.inf))),
    "gamma": lambda a, b, y: jsp.special.gammaln(2 + y + a) * jsp.special.digamma(2 + b),
    "reflected gamma": lambda a, b, y: lax.lgamma(a / 4 - 1.5) + lax.digamma(b / 4 - 0.5),
    "incomplete gamma": lambda a, b, y: jsp.special.gammainc(1.5 + y, 2 + a) * b,
    "erf": lambda a, b, y: lax.erf(a) * lax.erfc(b) + lax.erf_inv(a / 2),
    "normal": lambda a, b, y: jsp.special.log_ndtr(a) * jsp.special.xlogy(1.0 * y, 2 + b),
    "bessel": lambda a, b, y: lax.bessel_i0e(2 + a) * b,
    "complex": lambda a, b, y: jnp.exp(lax.complex(a, b)).real + jnp.fft.fft(a).imag,
    "cumulative": lambda a, b, y: a.cumsum(1) * lax.cumlogsumexp(b, 0),
    "convolution": lambda a, b, y: jnp.convolve((a * b).ravel(), np.array([1, -0.5]), "same"),
    "pooling": lambda a, b, y: lax.reduce_window(a * b, 0.0, lax.add, (1, 2), (1, 1), "SAME"),
    "quadratic": lambda a, b, y: a @ b.T @ a + a.var(),
    "segments": lambda a, b, y: jax.ops.segment_sum((a * b).T, np.arange(a.shape[1]) % 2, 2),
    "noise": lambda a, b, y: a + b * jax.random.normal(jax.random.key(y), a.shape),
    "gradient": lambda a, b, y: jax.grad(lambda a: jnp.logaddexp(a, b).sum())(a),
    "own rule": lambda a, b, y: logaddexp(a) + b,
    "cholesky": lambda a, b, y: jsp.linalg.solve_triangular(
        jnp.linalg.cholesky(positive_definite(a)), b, lower=True
    ),
    "solve": lambda a, b, y: jnp.linalg.solve(positive_definite(a), b),
    "determinant": lambda a, b, y: jnp.linalg.slogdet(positive_definite(a))[1] * b,
    "eigenvalues": lambda a, b, y: jnp.linalg.eigvalsh(spaced(a)) @ b,
    "singular values": lambda a, b, y: jnp.linalg.svdvals(spaced(a)) @ b,
    "qr": lambda a, b, y: jnp.linalg.qr(positive_definite(a))[1] ** 2 @ b,
}


def with_own_jvp(f, a, b, y):
    custom = jax.custom_jvp(f)
    custom.defjvp(lambda given, changes: jax.jvp(partial(f, y=given[2]), given[:2], changes[:2]))
    return custom(a, b, y)


def with_own_vjp(f, a, b, y):
    def backward(given, cotangent):
        return *jax.vjp(partial(f, y=given[2]), *given[:2])[1](cotangent), None

    custom = jax.custom_vjp(lambda *given: f(*given))
    custom.defvjp(lambda *given: (f(*given), given), backward)
    return custom(a, b, y)


# Each is another way to call a step `f`.
CALLS = {
    "jit": lambda f, a, b, y: jax.jit(f)(a, b, y),
    "vmap": lambda f, a, b, y: jax.vmap(f, (0, None, None))(jnp.stack([a, b]), b, y).sum(0),
    "vmap, last axis": lambda f, a, b, y: jax.vmap(f, (2, 0, None), 1)(
        jnp.stack([a, b], 2), jnp.stack([b, -a]), y
    )[:, 1],
    "scan": lambda f, a, b, y: lax.scan(lambda c, b: (f(c, b, y), None), a, jnp.stack([b, a]))[0],
    "cond": lambda f, a, b, y: lax.cond(y > 0, f, lambda a, b, y: a - b, a, b, y),
    "switch": lambda f, a, b, y: lax.switch(y, [lambda: a, lambda: f(b, a, y), lambda: -b]),
    "checkpoint": lambda f, a, b, y: jax.checkpoint(f)(a, b, y),
    "custom_jvp": with_own_jvp,
    "custom_vjp": with_own_vjp,
}


def programs(seed):
    """Endless pairs of a description and a `log_prob`. A table is dealt out before it repeats."""
    rng = np.random.default_rng(seed)

    def deck(table):
        while True:
            yield from (list(table)[i] for i in rng.permutation(len(table)))

    decks = [deck(table) for table in (LINEAR, NARROWING, KINKED, SMOOTH, CALLS)]
    for shape in deck(SHAPES):
        more = math.prod(shape) > 6  # these are quicker to compile
        sizes = 2, 1, 1 + more, 2 + more, 1
        hand = [list(itertools.islice(*pair)) for pair in zip(decks, sizes, strict=True)]
        called = rng.integers(3)
        yield f"{shape} {hand}, called at {called}", partial(_log_prob, shape, *hand, called)


def _shaped(a, shape):
    return a if a.shape == shape else jnp.resize(a, shape)


def _step(name, a, b, y):
    if name in KINKED:
        return _shaped(KINKED[name](a, b, y), a.shape)
    return _shaped(SMOOTH[name](jnp.sin(a), jnp.sin(b), y), a.shape)


def _log_prob(shape, linear, narrowing, kinked, smooth, calls, called, theta, x, y):
    a = theta[1:].reshape(WIDE)
    for name in linear:
        a = _shaped(LINEAR[name](a, x, y), WIDE)
    a = _shaped(NARROWING[narrowing[0]](a, x, y, math.prod(shape)), shape)
    b = a[::-1, ::-1] / 2 + theta[0]
    for i, name in enumerate([*kinked, *smooth]):
        step = partial(_step, name)
        a, b = CALLS[calls[0]](step, a, b, y) if i == called else step(a, b, y), a
    return (jnp.sin(a + y) * (2 + x["v"][: shape[0], : shape[1]])).sum()

"""A model's linear indices give the derivatives that `jax.hessian` gives, however it is spelled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy.special import gammaln
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import jaxstrat as js
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._model import Structure

RNG, N, P = np.random.default_rng(0), 7, 40
THETA, MASS, DIRECTIONS = RNG.normal(size=P) / 3, RNG.random(N), RNG.normal(size=(P, N))
X = {"v": RNG.normal(size=(P, N)), "code": RNG.integers(0, 3, (2, N)), "far": RNG.integers(0, P, N)}
BLOCK, MATRIX = (X, RNG.integers(0, 3, N)), RNG.normal(size=(4, 4))
CORNER, PLACES = MATRIX[:3, :2], np.array([9, 2, 2])

# Each is one number that is linear in θ, or linear and shifted.
LINEAR = {
    "dot": lambda t, x, y: t @ x["v"],
    "sum": lambda t, x, y: (x["v"] * t).sum(),
    "mean": lambda t, x, y: (t[:4] / 2 * x["v"][:4]).mean() - 1,
    "intercept": lambda t, x, y: t[0] + x["v"][1:4] @ t[1:4],
    "appended": lambda t, x, y: jnp.append(t[5:8], 1.0) @ jnp.append(1.0, x["v"][:3]),
    "loop": lambda t, x, y: sum(a * x["v"][j] for j, a in enumerate(t[3:6])),
    "einsum": lambda t, x, y: jnp.einsum("i,ij,j", x["v"][:2], t[:6].reshape(3, 2).T, x["v"][:3]),
    "batched": lambda t, x, y: jnp.einsum("ij,ij->i", t[:6].reshape(3, 2), CORNER).sum(),
    "basis": lambda t, x, y: (MATRIX @ t[8:12]) @ x["v"][:4],
    "twice": lambda t, x, y: t[:3] @ x["v"][:3] - t[2::-1] @ x["v"][3:6],
    "divided": lambda t, x, y: -(t[:2] / (2 + x["v"][:2] ** 2)).sum(),
    "shared": lambda t, x, y: t[-1],
    "strided": lambda t, x, y: jnp.tile(t[1:9:4], 2) @ jnp.split(x["v"], 10)[1],
    "picked": lambda t, x, y: t[PLACES] @ x["v"][:3],
    "level": lambda t, x, y: t[10:13][x["code"][0]] + t[13] * x["v"][0],
    "by label": lambda t, x, y: t[:6].reshape(3, 2)[y] @ x["v"][:2],
    "pair": lambda t, x, y: (s := jnp.append(0.0, t))[x["far"]] - s[x["code"][1]],
    "masked": lambda t, x, y: jnp.where(x["v"][:3] > 0, t[:3] * x["v"][3:6], 0.5).sum(),
    "padded": lambda t, x, y: jnp.pad(t[:2], 1, constant_values=2.0) @ x["v"][:4],
    "filled": lambda t, x, y: jnp.take(t[:2], x["code"], fill_value=3.0).sum(),
    "residual": lambda t, x, y: (t[:3] @ x["v"][:3] - y) + t[3],
}
# These only look so.
BENT = {
    "product": lambda t, x, y: t[0] * (t[1:3] @ x["v"][:2]),
    "quadratic": lambda t, x, y: t[:3] @ t[:3],
    "ratio": lambda t, x, y: x["v"][0] / (2 + t[4]),
    "chosen by θ": lambda t, x, y: jnp.where(t[0] > 0, t[1], 2 * t[2]) * x["v"][0],
    "indexed by θ": lambda t, x, y: t[:3][t[3:6].argmax()] * x["v"][1],
    "stopped": lambda t, x, y: jax.lax.stop_gradient(t[:2]) @ x["v"][:2] + t[0],
    "rounded": lambda t, x, y: (10 * t[:2]).astype(int) @ x["v"][:2] + t[1],
    "transformed": lambda t, x, y: jnp.exp(t[:2]) @ x["v"][:2],
    "classes": lambda t, x, y: jax.nn.log_softmax(t[:6].reshape(3, 2) @ x["v"][:2] + t[6:9])[y],
    "layer": lambda t, x, y: jnp.tanh(t[:28].reshape(7, 4) @ x["v"][:4] + t[28:35]) @ x["v"][:7],
    "many classes": lambda t, x, y: jax.nn.logsumexp(t[:24].reshape(8, 3) @ x["v"][:3]) * t[30],
    "two layers": lambda t, x, y: (
        jnp.tanh(t[:14].reshape(7, 2) @ x["v"][:2]).sum()
        * jnp.sin(t[14:38].reshape(8, 3) @ x["v"][:3]).sum()
    ),
    "choices": lambda t, x, y: jax.nn.logsumexp(x["v"][:12].reshape(3, 4) @ t[:4]),
    "mapped": lambda t, x, y: jax.vmap(jnp.logaddexp, (0, 1))(
        t[:4].reshape(2, 2), t[4:8].reshape(2, 2)
    )[0, 1],
    "own rule": lambda t, x, y: logaddexp(t[:2] @ x["v"][:2], 0.0),
}
JOINS = {
    "added": lambda a, b, y: jnp.sin(a + 2 * b),
    "bernoulli": lambda a, b, y: y * a - jax.nn.softplus(a) + jnp.cos(b),
    "normal": lambda a, b, y: ((y - a) / jnp.exp(b / 9)) ** 2 + b,
    "gamma": lambda a, b, y: gammaln(y + jnp.exp(a / 9)) * jnp.log(1 + b**2),
    "mixture": lambda a, b, y: jax.nn.logsumexp(jnp.logaddexp(jnp.stack([a, 0.0, a * b]), b)),
    "branch": lambda a, b, y: jax.lax.cond(y > 0, jnp.multiply, lambda a, b: b**3, a, b),
}


@jax.custom_jvp
def logaddexp(a, b):
    """It has the name of JAX's, and a rule that is not its derivative."""
    return 2 * a + b


logaddexp.defjvps(lambda change, _, a, b: change * jnp.cos(a), None)


def indices_of(log_prob):
    """Check all that the fit asks of a loss against JAX's own derivatives."""
    loss = RowLoss(Partial(log_prob), Structure(), THETA)

    def of_row(row):
        def one(theta):
            return -log_prob(theta, *row)

        return one(THETA), jax.grad(one)(THETA), jax.hessian(one)(THETA)

    def ours(theta, block):
        times = loss.hessian_times(theta, block, DIRECTIONS)
        found = loss.values(theta, block), loss.scores(theta, block), times
        return *found, *loss.derivatives(theta, block, MASS)

    @jax.jit
    def both(theta, block):
        value, g, H = jax.vmap(of_row, -1, -1)(block)
        plain = value, g, (H * DIRECTIONS).sum(1), g @ MASS, H @ MASS, g**2 @ MASS
        return ours(theta, block), plain

    for on_numpy, found, plain in zip(ours(THETA, BLOCK), *both(THETA, BLOCK), strict=True):
        assert np.isfinite(plain).all()
        assert_allclose(found, plain, rtol=1e-9, atol=1e-12)
        assert_allclose(on_numpy, plain, rtol=1e-9, atol=1e-12)
    return getattr(loss.indexed(BLOCK), "size", None)


def traced(f):
    return lambda t, x, y: f(jnp.asarray(t), x, y)


@pytest.mark.parametrize("name", LINEAR)
def test_every_linear_spelling_has_one_index(x64, name):
    def log_prob(*row):
        return row[2] * LINEAR[name](*row) - jax.nn.softplus(LINEAR[name](*row))

    assert indices_of(traced(log_prob)) == 1


@pytest.mark.parametrize("name", BENT)
def test_what_only_looks_linear_keeps_its_own_derivatives(x64, name):
    indices_of(traced(lambda *row: jnp.sin(BENT[name](*row))))


@pytest.mark.parametrize(("name", "size"), [("many classes", 9), ("two layers", 15)])
def test_long_vectors_of_indices_are_found(x64, name, size):
    assert indices_of(traced(BENT[name])) == size


def recurrence(t, x, y):
    level = 0.0
    for value in x["v"][:24]:
        level += 0.3 * (t[0] * value + t[1] - level)
    return jnp.sin(level)


def summing_to_zero(t, x, y):
    return jnp.sin(jnp.append(t, -t.sum())[x["far"]])


@pytest.mark.parametrize("log_prob", [recurrence, summing_to_zero])
def test_a_linear_part_that_would_cost_more_is_left_as_written(x64, log_prob):
    assert indices_of(traced(log_prob)) is None


@pytest.mark.long
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*LINEAR, *BENT]), min_size=3, max_size=3),
    st.lists(st.sampled_from(list(JOINS)), min_size=2, max_size=2),
)
def test_randomly_composed_models(names, joins):
    def log_prob(t, x, y):
        a, b, c = ((LINEAR | BENT)[name](t, x, y) for name in names)
        return JOINS[joins[0]](JOINS[joins[1]](a, b, y), c - a, y)

    with jax.enable_x64(True):
        indices_of(traced(log_prob))


def test_gradients_reach_the_arguments_of_a_partial(x64, survey):
    def scaled(a, theta, x, y):
        return -((y - theta @ x / a) ** 2)

    def slope(a):
        model = js.Model(Partial(scaled, a), np.zeros(3))
        return js.fit(model, survey.x, survey.real, covariance=None).coef[1]

    assert_allclose(jax.jit(jax.grad(slope))(2.0), np.linalg.lstsq(survey.x, survey.real)[0][1])


def test_shapes_that_do_not_match_are_named(survey):
    with pytest.raises(js.InputError, match=r"parameters of shape \[4\].*x of shape \[3\]"):
        js.fit(js.Model(lambda t, x, y: y * (t @ x), np.zeros(4)), survey.x, survey.real)


def hidden(log_prob):
    """The same model, with θ behind a function that no index can be found through."""
    return lambda theta, x, y: log_prob(jax.lax.optimization_barrier(theta), x, y)


def paired(theta, pair, y):
    z = theta[pair[0]] - theta[pair[1]] + theta[-1]
    return y * z - jax.nn.softplus(z)


def two_indices(theta, x, y):
    return -(((y - theta[:3] @ x - theta[3]) / jnp.exp(theta[4])) ** 2) / 2 - theta[4]


def eight_classes(theta, x, y):
    return jax.nn.log_softmax(jnp.append(0.0, theta.reshape(7, 3) @ x))[y]


@pytest.mark.parametrize("log_prob", [paired, two_indices, eight_classes])
@pytest.mark.long
def test_a_whole_fit_equals_that_of_the_plain_path(log_prob):
    """The pairs make several blocks, and their penalty leaves a mean score that isn't 0."""
    rng, n = np.random.default_rng(0), 2000
    x, y, p = rng.normal(size=(n, 3)), rng.gamma(2, size=n), 5
    if log_prob is paired:
        x, y, p = rng.integers(0, 39, (n, 2)), 1.0 * (y > 1), 40
    elif log_prob is eight_classes:
        y, p = rng.integers(0, 8, n), 21
    fast, plain = (
        js.fit(js.Model(f, np.zeros(p)), x, y, penalty=0.01, counts=1 + np.arange(n) % 3)
        for f in (log_prob, hidden(log_prob))
    )
    for name in "coef", "J", "I", "cov", "support":
        assert_allclose(getattr(fast, name), getattr(plain, name), rtol=1e-9, atol=1e-14)
    assert_allclose(fast.conf_int(), plain.conf_int(), rtol=1e-9)


def test_a_fit_without_a_hessian_holds_no_row_of_p_numbers():
    """Every row depends on every parameter, through their mean. Written out, that is 32 GB."""
    y = np.random.default_rng(0).normal(size=60_000)
    model = js.Model(lambda t, x, y: -((y - t[x] + t.mean()) ** 2), np.zeros(60_000))
    options = {"penalty": 2 / len(y), "solver": js.LBFGS(), "covariance": None}
    fit = js.fit(model, np.arange(len(y)), y, **options)
    assert_allclose(fit.coef, (y - y.mean()) / 2, atol=1e-6)

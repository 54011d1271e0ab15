"""However a model is spelled, and whatever indices are found in it, its derivatives are JAX's."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import poisson
from jax.tree_util import Partial
from numpy.testing import assert_allclose
from random_programs import draw_rows, draw_thetas, programs

import jaxstrat as js
from jaxstrat._jax.compiler_options import understood
from jaxstrat._numerics.blocks import rows_first
from jaxstrat.models._kernel import running
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._model import Structure

RNG, N, P = np.random.default_rng(0), 7, 40
THETA, MASS, DIRECTIONS = RNG.normal(size=P) / 3, RNG.random(N), RNG.normal(size=(P, N))
X = {"v": RNG.normal(size=(P, N)), "code": RNG.integers(0, 3, (2, N)), "far": RNG.integers(0, P, N)}
BLOCK, MATRIX = (X, RNG.integers(0, 3, N)), RNG.normal(size=(4, 4))
CORNER, PLACES = MATRIX[:3, :2], np.array([9, 2, 2])
# Compiling is nearly all of these tests' time, and this halves it.
QUICK = (("xla_cpu_use_fusion_emitters", False),)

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
# These have indices that are long vectors, of so many entries in all.
LONG = {
    9: lambda t, x, y: jax.nn.logsumexp(t[:24].reshape(8, 3) @ x["v"][:3]) * t[30],
    15: lambda t, x, y: (
        jnp.tanh(t[:14].reshape(7, 2) @ x["v"][:2]).sum()
        * jnp.sin(t[14:38].reshape(8, 3) @ x["v"][:3]).sum()
    ),
}


@pytest.fixture(autouse=True)
def quick_kernels(monkeypatch):
    monkeypatch.setattr(running, "_compiled", running._compiled.tuned(QUICK))


def indices_of(log_prob):
    return getattr(RowLoss(Partial(log_prob), Structure(), THETA).indexed(BLOCK), "size", None)


def check_against_jax(log_prob, thetas=(THETA,), block=BLOCK, also_traced=False, note=""):
    """All that a fit asks of a loss. JAX's own are for one row and one direction at a time."""
    jit, p = partial(jax.jit, compiler_options=understood(QUICK)), len(thetas[0])
    loss, directions = RowLoss(Partial(log_prob), Structure(), thetas[0]), DIRECTIONS[:p]
    rows = [jax.tree.map(lambda a, i=i: a[..., i], block) for i in range(N)]

    @jit
    def by_jax(theta, v, row):
        both, changes = jax.jvp(jax.value_and_grad(lambda t: -log_prob(t, *row)), (theta,), (v,))
        return jnp.hstack([*both, changes[1]])

    def ours(theta, block):
        here = loss.at(theta, block, 2)
        found = loss.values(theta, block), here.scores(), here.hessian_times(directions)
        return *found, *here.derivatives(MASS)

    for theta, route in itertools.product(thetas, [ours, jit(ours)][: 1 + also_traced]):
        table = np.array([[by_jax(theta, v, row) for v in np.eye(p)] for row in rows]).T
        value, g, H = table[0, 0], table[1 : 1 + p, 0], table[1 + p :]
        assert np.isfinite(table).all(), note
        expected = value, g, (H * directions).sum(1), g @ MASS, H @ MASS, g**2 @ MASS
        for found, plain in zip(route(theta, block), expected, strict=True):
            assert_allclose(found, plain, rtol=0, atol=1e-9 * (1 + abs(plain).max()), err_msg=note)
    return loss


@pytest.mark.parametrize(
    "number", [*range(5), *(pytest.param(i, marks=pytest.mark.long) for i in range(5, 14))]
)
def test_a_random_program_has_jaxs_own_derivatives(x64, number):
    """Together they take every step. Some are also traced, or have their indices checked."""
    note, log_prob = next(itertools.islice(programs(seed=0), number, None))
    rng = np.random.default_rng(number)
    thetas, block = draw_thetas(rng), draw_rows(rng, N)
    loss = check_against_jax(log_prob, thetas, block, number % 7 == 6, note)
    if number % 3 == 1:
        assert not loss.misreads(thetas[-1], rows_first(block)).any(), note


@pytest.mark.parametrize("name", LINEAR)
def test_every_linear_spelling_has_one_index(x64, name):
    def log_prob(*row):
        z = LINEAR[name](*row)
        # An index that is worked out twice is still one, unless JAX copies its constants each time.
        again = z if name in ("batched", "picked") else LINEAR[name](*row)
        return row[2] * z - jax.nn.softplus(again)

    assert indices_of(log_prob) == 1


def test_all_the_spellings_in_one_index(x64):
    def log_prob(*row):
        return jnp.sin(sum(f(*row) / k for k, f in enumerate(LINEAR.values(), 1)))

    assert check_against_jax(log_prob).indexed(BLOCK).size == 1


def test_a_few_of_many_parameters_make_sparse_columns(x64):
    def log_prob(*row):
        return jnp.sin(LINEAR["pair"](*row) * LINEAR["shared"](*row))

    assert check_against_jax(log_prob, also_traced=True).indexed(BLOCK).sparse_width


@pytest.mark.parametrize("size", LONG)
def test_long_vectors_of_indices_are_found(x64, size):
    assert check_against_jax(LONG[size]).indexed(BLOCK).size == size


def test_a_tie_is_split_evenly():
    model = js.Model(lambda t, x, y: jnp.max(t.reshape(3, 2) @ x), np.zeros(6))
    assert_allclose(js.scores(model, np.zeros(6), np.ones((2, 2)), np.ones(2)), -1 / 3)


@pytest.mark.parametrize(
    "rate",
    [
        lambda t, level: jnp.where(level == jnp.arange(1, 4), t, 0.0).sum(),
        lambda t, level: jnp.append(0.0, t)[level],
    ],
)
def test_a_row_that_reads_no_parameter_may_have_no_slope(rate):
    """Level 0 has a rate of 0 and counts of 0, where the slope of y log(rate) is NaN."""
    level = np.arange(80) % 4
    y = np.random.default_rng(0).poisson(2.0 * level)
    model = js.Model(lambda t, level, y: poisson.logpmf(y, rate(t, level)), np.ones(3))
    fit, groups = js.fit(model, level, y, covariance="plugin"), y.reshape(20, 4)[:, 1:]
    assert_allclose([fit.coef, fit.se], [groups.mean(0), groups.std(0) / 20**0.5], rtol=1e-6)


def test_what_stands_in_for_a_masked_index_keeps_its_gradient(x64):
    def log_prob(fill, t, x, y):
        return -((jnp.where(x > 0, x * t[0], fill) * t[1]) ** 2) / 2

    def score(fill):
        model = js.Model(Partial(log_prob, fill), np.ones(3))
        return js.scores(model, np.ones(3), -np.ones(1), np.ones(1))[0, 1]  # fill²

    assert_allclose(jax.jit(jax.grad(score))(3.0), 6.0)


def recurrence(t, x, y):
    level = 0.0
    for value in x["v"][:24]:
        level += 0.3 * (t[0] * value + t[1] - level)
    return jnp.sin(level)


def summing_to_zero(t, x, y):
    return jnp.sin(jnp.append(t, -t.sum())[x["far"]])


@pytest.mark.parametrize("log_prob", [recurrence, summing_to_zero])
def test_a_linear_part_that_would_cost_more_is_left_as_written(x64, log_prob):
    assert indices_of(log_prob) is None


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


@pytest.mark.long
def test_a_fit_without_a_hessian_holds_no_row_of_p_numbers():
    """Every row depends on every parameter, through their mean. Written out, that is 32 GB."""
    y = np.random.default_rng(0).normal(size=60_000)
    model = js.Model(lambda t, x, y: -((y - t[x] + t.mean()) ** 2), np.zeros(60_000))
    options = {"penalty": 2 / len(y), "solver": js.LBFGS(), "covariance": None}
    fit = js.fit(model, np.arange(len(y)), y, **options)
    assert_allclose(fit.coef, (y - y.mean()) / 2, atol=1e-6)

"""What a call compiles and traces, by count. This holds the speed of a first fit."""

import io
import time
from itertools import count

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose
from oracles import curved_sample

import jaxstrat as js
from jaxstrat._jax import programs
from jaxstrat._jax.jaxprs import equations
from jaxstrat._numerics.branches import lean

X, Y, STRATA = curved_sample(np.random.default_rng(0), 3000)
GUESS = np.where(np.arange(3000) % 9 > 0, Y, 1 - Y)
WEIGHTINGS = {
    "none": lambda n: None,
    "strata": lambda n: js.post_stratify(STRATA[:n], pool=STRATA),
    "raking": lambda n: js.calibrate(X[:n, 1:], pool=X[:, 1:]),
    "predictions": lambda n: js.prediction_powered(GUESS[:n], pool_x=X, pool_y_pred=GUESS),
    "learned": lambda n: js.learned(pool_x=X),
}
# So that no test finds another's kernel.
SHIFTS = (1 + k / 1000 for k in count(1))


def new_model(index=jnp.dot):
    shift = next(SHIFTS)

    def log_prob(theta, x, y):
        z = index(theta, x) + shift
        return y * z - jax.nn.softplus(z)

    return js.Model(log_prob, np.zeros(3))


@pytest.fixture
def equations_compiled(monkeypatch):
    """The number of equations in each program that jaxstrat compiles."""
    sizes, compile_program = [], programs._Program.compile

    def counting(program, leaves):
        if not program._fits_in_memory:
            sizes.append(len(list(equations(program.jitted.trace(*leaves).jaxpr.jaxpr))))
        compile_program(program, leaves)

    monkeypatch.setattr(programs._Program, "compile", counting)
    return sizes


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(
    "index", [jnp.dot, lambda theta, x: jnp.sinh(theta) @ x], ids=["linear", "bent"]
)
def test_a_first_fit_compiles_one_small_kernel(compilations, equations_compiled, weighting, index):
    fit = js.fit(new_model(index), X[:400], Y[:400], WEIGHTINGS[weighting](400))
    fit.summary()
    assert len(compilations) == 1
    assert equations_compiled[0] < 500


def test_that_kernel_serves_every_size_weighting_and_design(compilations):
    model = new_model()
    for n, weighting in zip(range(150, 2000, 400), WEIGHTINGS.values(), strict=True):
        js.fit(model, X[:n], Y[:n], weighting(n), penalty=1 / n)
    js.fit(model, X[:700], Y[:700], groups=np.arange(700) // 7, covariance="plugin")
    js.scores(model, np.ones(3), X[:9], Y[:9])
    assert len(compilations) == 1


def test_an_equal_function_or_other_constants_compile_nothing(compilations):
    for centre in np.arange(6.0).reshape(3, 2):
        closure = js.Model(lambda t, _, y, c=centre: -((y - jnp.sum(c) - t) ** 2) / 7, 0.0)
        bound = js.Model(Partial(lambda c, t, _, y: -((y - c - t) ** 2) / 7, centre.sum()), 0.0)
        for model in closure, bound:
            assert_allclose(js.fit(model, None, Y).coef, Y.mean() - centre.sum())
    assert len(compilations) == 2


def test_an_equal_function_in_a_batch_compiles_nothing(compilations):
    for _ in range(2):
        model = js.Model(lambda t, _, y: -((y - t) ** 2) / 9, 0.0)
        means = js.replicate(lambda y, model=model: js.fit(model, None, y).coef, Y.reshape(6, -1))
        assert_allclose(means[:, 0], Y.reshape(6, -1).mean(1))
        compiled, compilations[:] = len(compilations), []
    assert compiled == 0


def test_a_batch_traces_only_the_common_case_at_first(x64):
    def fit(y):
        return js.fit(new_model(), X[:200], y)

    programs = jax.make_jaxpr(lambda y: lean(lambda: fit(y)))(Y[:200]), jax.make_jaxpr(fit)(Y[:200])
    common, whole = ([e.primitive.name for e in equations(each.jaxpr)] for each in programs)
    assert len(common) < 3600
    assert common.count("cond") < whole.count("cond")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_is_told_of_long_compiling(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(programs, "_PATIENCE", 0.0)

    def slow_to_trace(value):
        while is_terminal and not stream.getvalue():
            time.sleep(0.01)
        return value

    programs.Compiled(slow_to_trace)(1.0)
    assert ("compiling" in stream.getvalue()) == is_terminal

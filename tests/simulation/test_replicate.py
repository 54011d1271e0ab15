import signal
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import jaxstrat as js
from jaxstrat.simulation import _replicate


def draw(key, scale):
    values = scale * jax.random.normal(key, (3000,))
    return {"mean": values.mean(), "first": values[:2], "positive": values[0] > 0}


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
@pytest.mark.parametrize("size", [1, 601])
def test_it_equals_vmap_under_64_bit_types(make_key, size):
    keys, scales = jax.random.split(make_key(0), size), list(range(1, size + 1))
    found = js.replicate(draw, keys, scales)
    with jax.enable_x64(True):
        expected = jax.vmap(draw)(keys, np.array(scales))
    assert found["mean"].dtype == np.float64
    assert found["positive"].dtype == bool
    for name in expected:
        assert_allclose(found[name], expected[name], rtol=1e-9)


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_each_replicate_draws_from_its_own_key_of_any_kind(x64, impl):
    def first(key):
        return jax.random.normal(jax.random.split(key)[0])

    keys = jax.random.split(jax.random.key(0, impl=impl), 37)
    expected = [first(key) for key in keys]
    assert_allclose(js.replicate(first, keys), expected)
    assert_allclose(jax.jit(lambda keys: js.replicate(first, keys))(keys), expected)


def test_the_arguments_of_a_partial_are_not_frozen():
    for scale in (2.0, 3.0):
        assert list(js.replicate(Partial(jax.numpy.multiply, scale), np.ones(2))) == [scale] * 2


@pytest.mark.parametrize(
    ("batched", "message"),
    [
        ((), "leading axis"),
        ((np.ones(0),), "leading axis"),
        ((jax.random.key(0),), "leading axis"),
        ((np.ones(3), np.ones(4)), "3 and 4"),
        ((np.array(["a", "b"]),), "numeric"),
    ],
)
def test_refusals(batched, message):
    with pytest.raises(js.InputError, match=message):
        js.replicate(lambda *_: 0, *batched)


ENDLESS = """
import signal, jax, numpy as np, jaxstrat as js
signal.signal(signal.SIGINT, signal.default_int_handler)
def f(seed):
    jax.debug.print("running")
    return jax.numpy.sort(jax.random.normal(jax.random.key(seed), (300_000,)))[0]
js.replicate(f, np.arange(1_000_000))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_stops_a_run_that_would_take_hours():
    with subprocess.Popen(
        [sys.executable, "-uc", ENDLESS],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]
        finally:
            process.kill()


def separable(x, y):
    fit = js.fit(js.models.logistic(), x, y, covariance="plugin")
    return fit.coef, fit.se, fit.status, fit.flags


@pytest.mark.parametrize(("separated", "programs"), [(0, 1), (3, 1), (90, 2)])
def test_replicates_that_need_care_get_what_an_ordinary_call_gives(
    monkeypatch, separated, programs
):
    rng, runs, run_chunks = np.random.default_rng(0), [], _replicate.run_chunks
    monkeypatch.setattr(_replicate, "run_chunks", lambda *a: runs.append(run_chunks(*a)))
    x = rng.normal(size=(100, 80, 2))
    y = x[..., 0] > rng.logistic(size=(100, 80)) * (np.arange(100) < 100 - separated)[:, None]
    coef, se, status, _ = js.replicate(separable, x, y)
    assert len(runs) == programs
    assert list(status) == [js.Status.OK] * (100 - separated) + [js.Status.SEPARATED] * separated
    for i in 0, 99:
        expected = js.fit(js.models.logistic(), x[i], y[i], covariance="plugin", throw=False)
        assert_allclose([coef[i], se[i]], [expected.coef, expected.se], rtol=1e-9)


def test_only_other_numbers_make_two_traces_differ():
    def doubled(a):
        return jax.pure_callback(lambda a: 2 * a, a, a, vmap_method="expand_dims") + np.ones(2)

    assert_allclose(js.replicate(doubled, np.arange(3.0)), [[1, 1], [3, 3], [5, 5]])


def test_a_function_that_means_something_else_untraced_is_never_run_so():
    x = np.random.default_rng(0).normal(size=(100, 80, 2))
    y = x[..., 0] > np.roll(x[..., 0], 1, 1) * 3 * (np.arange(100) > 0)[:, None]
    status, traced = js.replicate(
        lambda x, y: (separable(x, y)[2], isinstance(x, jax.core.Tracer)), x, y
    )
    assert status[0] == js.Status.SEPARATED
    assert traced.all()

"""The function that is fitted is the one that is written now, and its indices are in range."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js
from jaxstrat._jax.jaxprs import type_of
from jaxstrat._jax.programs import Compiled

RNG = np.random.default_rng(0)
Y, LEVEL = RNG.normal(size=40), np.arange(40) % 3
SETTINGS = {}


def centred_on(shift):
    return js.Model(lambda theta, _, y: -((y - shift() - theta) ** 2), 0.0)


def with_own_slope():
    @jax.custom_jvp
    def zero(theta):
        return 0 * theta

    zero.defjvps(lambda change, _, theta: 2 * SETTINGS["shift"] * change)
    return js.Model(lambda theta, _, y: -((y - theta) ** 2) - zero(theta), 0.0)


def by_entry():
    return SETTINGS["table"][1]


MODELS = {
    "a number": centred_on(lambda: SETTINGS["shift"]),
    "an array changed in place": centred_on(lambda: jnp.asarray(SETTINGS["table"])[1]),
    "inside a loop": centred_on(
        lambda: jax.lax.fori_loop(0, 2, lambda _, a: a + by_entry() / 2, 0.0)
    ),
}
ROUTES = {
    "fit": lambda model: js.fit(model, None, Y, covariance=None).coef,
    "vmap": lambda model: jax.vmap(lambda y: js.fit(model, None, y, covariance=None).coef)(Y[None]),
    "replicate": lambda model: js.replicate(
        lambda y: js.fit(model, None, y, covariance=None).coef, Y[None]
    ),
}


@pytest.mark.parametrize(
    ("name", "route"),
    [
        *((name, "fit") for name in MODELS),
        ("an array changed in place", "vmap"),
        ("a number", "replicate"),
    ],
)
def test_a_changed_global_is_seen(x64, name, route):
    SETTINGS["table"] = np.zeros(2)
    for shift in 1.0, 3.0:
        SETTINGS["shift"] = SETTINGS["table"][1] = shift
        assert_allclose(np.ravel(ROUTES[route](MODELS[name])), Y.mean() - shift)


def test_a_global_that_only_a_derivative_reads_is_seen():
    model = with_own_slope()
    for shift in 1.0, 3.0:
        SETTINGS["shift"] = shift
        assert_allclose(js.scores(model, 0.0, None, Y)[:, 0], 2 * shift - 2 * Y)


def test_a_changed_global_is_seen_in_a_study():
    def draw(key):
        return SETTINGS["shift"] + 0 * jax.random.normal(key)

    for shift in 1.0, 3.0:
        SETTINGS["shift"] = shift
        found = js.study(draw, {"own": lambda y: y}, truth=0.0, replicates=2, key=jax.random.key(0))
        assert found["own"].bias == shift


def in_a_loop(theta, level):
    return jax.lax.scan(lambda total, i: (total + theta[i] / 2, None), 0.0, jnp.stack([level] * 2))[
        0
    ]


SPELLINGS = {
    "one": lambda theta, level: theta[level],
    "several": lambda theta, level: theta[jnp.stack([level, level])].mean(),
    "jitted": jax.jit(lambda theta, level: theta[level]),
    "loop": in_a_loop,
    "checkpoint": jax.checkpoint(lambda theta, level: theta[level]),
    "window": lambda theta, level: jax.lax.dynamic_slice(jnp.append(theta, 0), [level], [2])[0],
    "written": lambda t, level: t @ jax.lax.dynamic_update_slice(np.zeros(3), np.ones(1), [level]),
    "through a table": lambda theta, level: theta[jnp.arange(3)[level]],
}


def by_level(spelling):
    return js.Model(
        lambda theta, level, y: -((y - SPELLINGS[spelling](theta, level)) ** 2), np.zeros(3)
    )


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_index_out_of_range_is_refused_by_its_row(spelling):
    means = [Y[k == LEVEL].mean() for k in range(3)]
    assert_allclose(js.fit(by_level(spelling), LEVEL, Y).coef, means)
    with pytest.raises(js.InputError, match="out of range in row 2,"):
        js.fit(by_level(spelling), LEVEL + 1, Y)


def test_it_is_a_status_under_tracing_and_excused_by_a_count_of_zero(x64):
    def fit(level, counts):
        return js.fit(by_level("one"), level, Y, counts=counts, covariance=None, throw=False).status

    level, kept = np.r_[7, LEVEL[1:]], np.arange(40) > 0
    for f in fit, jax.jit(fit):
        assert (f(level, kept | True), f(level, kept)) == (js.Status.BAD_INPUT, js.Status.OK)


def test_a_fixed_index_and_one_in_the_pool_are_checked():
    with pytest.raises(js.InputError, match="out of range"):
        js.fit(js.Model(lambda t, _, y: -((y - t[0]) ** 2) - t[2] ** 2, np.zeros(2)), None, Y)
    weighting = js.prediction_powered(Y, pool_x=np.r_[LEVEL, 3], pool_y_pred=np.r_[Y, 0])
    with pytest.raises(js.InputError, match="out of range in row 40 of the pool"):
        js.fit(by_level("one"), LEVEL, Y, weighting)
    with pytest.raises(js.InputError, match="out of range in row 40 of the pool"):
        js.fit(by_level("one"), LEVEL, Y, js.learned(pool_x=np.r_[LEVEL, 3]))


def test_a_predicted_label_out_of_range_is_refused():
    model = js.Model(lambda t, _, y: jax.nn.log_softmax(jnp.r_[0.0, t])[y], np.zeros(2))
    weighting = js.prediction_powered(LEVEL + 1, pool_x=None, pool_y_pred=LEVEL)
    with pytest.raises(js.InputError, match="out of range in row 2 of the predictions"):
        js.fit(model, None, LEVEL, weighting)


@pytest.mark.parametrize(
    "masked",
    [
        lambda theta, level: jnp.where(level < 2, theta[level], 0.0),
        lambda theta, level: (level < 2) * theta[level],
        lambda theta, level: theta.at[level].get(mode="fill", fill_value=0.0),
    ],
)
def test_one_that_is_masked_is_harmless(masked):
    model = js.Model(lambda theta, level, y: -((y - masked(theta, level)) ** 2), np.zeros(2))
    assert_allclose(js.fit(model, LEVEL, Y).coef, [Y[k == LEVEL].mean() for k in range(2)])


def test_a_new_rule_for_one_of_jaxs_functions_is_seen():
    for slope in 1.0, 3.0:
        relu = jax.custom_jvp(jax.nn.relu)
        relu.defjvps(lambda change, *_, slope=slope: slope * change)
        model = js.Model(lambda theta, _, y, relu=relu: -relu(theta), 0.0)
        assert_allclose(js.scores(model, 1.0, None, Y), slope)


def test_the_square_of_a_zero_that_is_out_of_range_is_refused():
    model = js.Model(lambda t, level, y: -(((y - t) * jnp.array([1.0, 0.0])[level]) ** 2), 0.0)
    with pytest.raises(js.InputError, match="out of range in row 2,"):
        js.fit(model, LEVEL, Y)


def test_a_count_of_zero_excuses_a_row_under_any_weighting():
    model = js.Model(lambda t, x, y: jax.nn.log_softmax(jnp.r_[0.0, t] * x)[y], np.zeros(2))
    x, wild, counts = np.ones(40), np.r_[9, LEVEL[1:]], np.arange(40) > 0
    for weighting in (
        lambda _: js.learned(pool_x=np.ones(80)),
        lambda y: js.prediction_powered(y, pool_x=x, pool_y_pred=LEVEL),
    ):
        with warnings.catch_warnings(action="ignore", category=js.JaxstratWarning):
            fits = [js.fit(model, x, y, weighting(y), counts=counts) for y in (wild, LEVEL)]
        assert_allclose(fits[0].coef, fits[1].coef)


def test_a_sum_over_all_rows_is_seen_in_a_function_within_a_function():
    risk_set = jax.jit(lambda theta, y: jnp.log(jnp.sum((y <= Y) * jnp.exp(LEVEL * theta))))
    model = js.Model(jax.checkpoint(lambda theta, x, y: theta * x - risk_set(theta, y)), 0.0)
    with pytest.warns(js.JaxstratWarning, match="sum over all the rows"):
        js.fit(model, LEVEL, Y)


def test_jaxs_strict_settings_do_not_reach_the_library(x64):
    def of_a_fit(y):
        return js.fit(js.models.mean(), None, y).conf_int()

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        fit = js.fit(by_level("one"), LEVEL, Y)
        assert jax.eval_shape(of_a_fit, Y).shape == (1, 2)
    assert_allclose(fit.coef, [Y[k == LEVEL].mean() for k in range(3)])


def test_a_callback_has_64_bits_on_whichever_thread_it_runs():
    """XLA uses its threads only at times, so this calls the program's callback from another."""
    program = Compiled(lambda a: jax.pure_callback(np.negative, type_of(a), a))
    with jax.enable_x64(True):
        assert program(Y)[0] == -Y[0]
        (callback,) = program.trace(Y).lower()._lowering.compile_args["host_callbacks"]
    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(callback, Y).result()[0] == -Y).all()


def test_a_function_of_the_estimate_is_checked_too():
    fit = js.fit(by_level("one"), LEVEL, Y)
    assert_allclose(fit.estimate(lambda p: jnp.exp(p)[jnp.array([2])]).value, np.exp(fit.coef[2]))
    with pytest.raises(js.InputError, match="out of range"):
        fit.estimate(lambda p: jnp.exp(p)[3])

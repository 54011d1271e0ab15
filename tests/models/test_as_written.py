"""The function that is fitted is the one that is written now, and its indices are in range."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js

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

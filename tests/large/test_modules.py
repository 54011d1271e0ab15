"""Equinox and NNX modules, frozen parts, and penalty functions."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstrat as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
Y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=300)
LINEAR = js.models.linear()


def squared(net, x, y):
    return -((y - net(x).sum()) ** 2) / 2


def by_equinox():
    net = eqx.nn.MLP(3, 1, 4, 1, jnp.tanh, key=jax.random.key(0))
    first = net.layers[0]
    return net, np.tanh(X @ np.float64(first.weight).T + np.float64(first.bias))


def by_nnx():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.layers = nnx.List([nnx.Linear(3, 4, rngs=rngs), nnx.Linear(4, 1, rngs=rngs)])
            self.drop = nnx.Dropout(0.5, deterministic=True, rngs=rngs)
            self.shift = nnx.BatchStat(jnp.ones(4))

        def __call__(self, x):
            return self.layers[1](self.drop(jnp.tanh(self.layers[0](x) + self.shift[...])))

    net = Net(nnx.Rngs(0))
    return net, np.tanh(X @ np.float64(net.layers[0].kernel[...]) + 1)


@pytest.mark.parametrize("make", [by_equinox, by_nnx])
@pytest.mark.parametrize(
    "frozen", ["layers.0", lambda net: net.layers[0]], ids=["name", "function"]
)
def test_a_last_layer_is_a_linear_model_of_the_frozen_features(make, frozen):
    net, hidden = make()
    fit = js.fit(js.Model(squared, net, frozen=frozen), X, Y, quantities=lambda net: net(X[0]))
    expected = js.fit(LINEAR, np.c_[hidden, np.ones(300)], Y).estimate(
        lambda t: t @ np.r_[hidden[0], 1]
    )
    assert type(fit.params) is type(net)
    assert all(name.startswith("layers.1.") for name in fit.names)
    np.testing.assert_allclose(fit.params(X[0]), expected.value, rtol=1e-5)
    np.testing.assert_allclose(fit.quantities.se, expected.se, rtol=1e-6)
    np.testing.assert_allclose(js.Fit.from_dict(fit.to_dict()).conf_int(), fit.conf_int())


def test_a_fitted_module_can_be_given_back():
    net, _ = by_equinox()
    model = js.Model(squared, net, frozen="layers.0")
    fit = js.fit(model, X, Y)
    np.testing.assert_allclose(js.fit_at(model, fit.params, X, Y).cov, fit.cov)
    np.testing.assert_allclose(js.scores(model, fit.params, X, Y).mean(0), 0, atol=1e-9)
    # The frozen part is that of the start.
    other = eqx.nn.MLP(3, 1, 4, 1, jnp.tanh, key=jax.random.key(1))
    found = js.fit(model, X, Y, init=other).params
    np.testing.assert_array_equal(found.layers[0].weight, other.layers[0].weight)


def test_a_penalty_may_be_shaped_like_the_module_or_be_a_function_of_it():
    net, _ = by_equinox()
    model = js.Model(squared, net, frozen="layers.0")
    of_weights = jax.tree.map(lambda a: 0.1 * (a.ndim > 1), eqx.filter(net, eqx.is_array))
    shaped = js.fit(model, X, Y, penalty=of_weights)
    function = js.fit(model, X, Y, penalty=lambda net: 0.05 * (net.layers[1].weight ** 2).sum())
    np.testing.assert_allclose(shaped.conf_int(), function.conf_int(), rtol=1e-7)


@pytest.mark.long
def test_each_fit_of_a_batch_has_its_own_frozen_part():
    def one(key):
        net = eqx.nn.MLP(3, 1, 4, 1, jnp.tanh, key=key)
        return js.fit(js.Model(squared, net, frozen="layers.0"), X, Y)

    keys = jax.random.split(jax.random.key(0), 2)
    batch = js.replicate(one, keys).estimate(lambda net: net(X[0]))
    with jax.enable_x64(True):
        each = [one(key).estimate(lambda net: net(X[0])).conf_int() for key in keys]
    np.testing.assert_allclose(batch.conf_int(), each, rtol=1e-6)


def test_plain_parameters_can_be_frozen_and_mistakes_are_named():
    def log_prob(p, x, y):
        return -((y - p["a"] - p["w"] @ x) ** 2) / 2

    def fit(frozen):
        return js.fit(js.Model(log_prob, {"a": 2.0, "w": np.zeros(3)}, frozen=frozen), X, Y)

    found = fit({"a": True, "w": False})
    assert found.params["a"] == 2
    np.testing.assert_allclose(found.conf_int(), js.fit(LINEAR, X, Y - 2).conf_int())
    for frozen, words in (
        ("b", "'b' is no part"),
        (["a", "w"], "Every parameter"),
        (3, "must be names"),
    ):
        with pytest.raises(js.InputError, match=words):
            fit(frozen)


def test_a_roughness_penalty_equals_its_closed_form():
    basis = np.exp(-((X[:, :1] - np.linspace(-2, 2, 8)) ** 2))
    D = np.diff(np.eye(8), 2, axis=0)
    options = {"penalty": lambda t: 0.05 * ((D @ t) ** 2).sum()}
    inverse = np.linalg.inv(basis.T @ basis + 30 * D.T @ D)
    theta = inverse @ basis.T @ Y
    scores = basis * (Y - basis @ theta)[:, None]
    fit = js.fit(LINEAR, basis, Y, covariance="plugin", **options)
    np.testing.assert_allclose(fit.coef, theta)
    np.testing.assert_allclose(fit.cov, inverse @ (300 * np.cov(scores.T, bias=True)) @ inverse)
    assert "penalized" in fit.summary()
    found = js.fit(LINEAR, basis, Y, solver=js.LBFGS(), covariance=None, **options)
    np.testing.assert_allclose(found.coef, theta, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "labels", "options"),
    [
        (LINEAR, Y, {"groups": np.arange(300) // 5}),
        (LINEAR, Y, {"weighting": js.learned(pool_x=np.r_[X, -X])}),
        (js.models.quantile(0.5), Y, {}),
        (js.models.cox(), (np.exp(Y), np.ones(300)), {}),
    ],
    ids=["groups", "learned", "quantile", "cox"],
)
def test_a_ridge_written_as_a_function_gives_the_same_fit(model, labels, options):
    ridge, function = (
        js.fit(model, X, labels, penalty=a, **options) for a in (0.2, lambda t: 0.1 * t @ t)
    )
    np.testing.assert_allclose(function.conf_int(), ridge.conf_int(), rtol=1e-7)


def test_a_bad_penalty_function_is_named():
    for f, words in (lambda t: t**2, "one number"), (jnp.linalg.norm, "not finite at the start"):
        with pytest.raises(js.InputError, match=words):
            js.fit(LINEAR, X, Y, penalty=f)


def test_a_module_is_fitted_without_its_dropout():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    x = np.random.default_rng(0).normal(size=(100, 2))
    y, rngs = x @ [1, -1] + np.sin(x[:, 0]), nnx.Rngs(0)
    net = nnx.Sequential(nnx.Dropout(0.5, rngs=rngs), nnx.Linear(2, 1, use_bias=False, rngs=rngs))
    fit = js.fit(js.Model(lambda net, x, y: -((y - net(x)[0]) ** 2), init=net), x, y)
    np.testing.assert_allclose(fit.params(x)[:, 0], x @ np.linalg.lstsq(x, y)[0], rtol=1e-5)
    assert not net.layers[0].deterministic


def test_a_penalty_by_name_takes_the_longest_and_refuses_a_misspelt_one():
    def log_prob(p, x, y):
        return -((y - p["in"]["a"] - p["out"]) ** 2 + (y - p["in"]["b"]) ** 2) / 2

    model = js.Model(log_prob, {"in": {"a": 0.0, "b": 0.0}, "out": 0.0}, frozen="out")
    labels = np.array([5.0, 6.0, 7.0])
    fit = js.fit(model, None, labels, penalty={"in": 1.0, "in.b": 2.0, "out": 9.0})
    np.testing.assert_allclose(fit.coef, [6 / 2, 6 / 3])
    pair = js.Model(
        lambda p, x, y: -((y - p["w"]) ** 2).sum() / 2, {"w": [0, 0], "b": 0}, frozen="b"
    )
    np.testing.assert_allclose(js.fit(pair, None, labels, penalty={"w": [1, 2]}).coef, fit.coef)
    with pytest.raises(js.InputError, match=r"'in\.c' is no part"):
        js.fit(model, None, labels, penalty={"in": 1.0, "in.c": 2.0})


def test_layers_that_compute_in_16_bits_are_fitted_in_64():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    rows = np.random.default_rng(0).normal(size=(50, 3))
    layer = nnx.Linear(2, 1, use_bias=False, dtype=jnp.bfloat16, rngs=nnx.Rngs(0))
    model = js.Model(lambda layer, x, y: -((y - layer(x)[0]) ** 2) / 2, layer)
    expected = np.linalg.lstsq(rows[:, :2], rows[:, 2], rcond=None)[0]
    np.testing.assert_allclose(js.fit(model, rows[:, :2], rows[:, 2]).coef, expected)

"""What is asked of a fit compiles one kernel of the user's or the model's function, or nothing."""

import subprocess
import sys
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frames.reviews import FORMULA, reviews
from numpy.testing import assert_allclose

import jaxstrat as js

LOGISTIC = js.models.logistic()


@contextmanager
def compiles(most):
    events = []

    def listen(event, _, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(events) <= most, events


@pytest.fixture(scope="module", params=["rows", "groups", "plugin"])
def fit(request, survey):
    options = {"groups": {"groups": survey.group}, "plugin": {"covariance": "plugin"}}
    return js.fit(LOGISTIC, survey.x, survey.binary, **options.get(request.param, {}))


def test_a_new_function_is_counted(survey):
    fit = js.fit(LOGISTIC, survey.x, survey.binary)
    with compiles(1) as events:
        fit.estimate(lambda t: jnp.arcsinh(t[0]) * jnp.cosh(t[2]))
    assert events


@pytest.mark.parametrize(
    "f",
    [lambda t: t[1:] - 0.1, lambda t: t[2] / t[1], lambda t: jnp.sinh(t), lambda t: jnp.sin(t[:2])],
)
def test_a_function_compiles_one_kernel_for_all_its_answers(fit, f):
    with compiles(1):
        estimate = fit.estimate(f)
        estimate.conf_int(), estimate.conf_int(simultaneous=True), estimate.p_values, estimate.cov
        fit.wald_test(f)


def test_the_coefficients_answers_compile_nothing(fit):
    batch = jax.tree.map(lambda a: np.stack([a] * 1000), fit)
    with compiles(0):
        fit.summary(), fit.conf_int(simultaneous=True)
        assert_allclose(batch.p_values, [fit.p_values] * 1000)


def test_other_numbers_in_a_function_are_seen_and_compile_nothing(fit):
    shift, row = 1.0, np.array([1.0, 2.0, 3.0])

    def f(t):
        return jnp.exp(t @ row) - shift

    fit.estimate(f)
    shift, row = 2.0, -row
    with compiles(0):
        assert_allclose(fit.estimate(f).value, np.exp(fit.coef @ row) - 2)
        equal = fit.estimate(lambda t: jnp.exp(t @ row) - 3.0)
    assert_allclose(equal.conf_int(), fit.estimate(f).conf_int() - 1)


def test_a_batch_is_one_program_that_traces_the_function_as_often_as_one_fit(survey):
    fit, calls = js.fit(LOGISTIC, survey.x, survey.binary), []

    def f(t):
        calls.append(t)
        return t[2] / t[1]

    expected, for_one = fit.estimate(f).conf_int(), len(calls)
    batch = jax.tree.map(lambda a: np.stack([a] * 1000), fit)
    with compiles(1):
        assert_allclose(batch.estimate(f).conf_int(), [expected] * 1000)
    assert len(calls) == 2 * for_one


def test_intervals_with_groups_need_no_scipy():
    script = """
import sys, numpy as np, jaxstrat as js
fit = js.fit(js.models.mean(), None, np.arange(40.0), groups=np.arange(40) % 8)
fit.summary(), fit.estimate(lambda mean: 1 / mean).conf_int()
assert not {"scipy.special", "scipy.stats"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_answers_of_a_formula_fit():
    table = reviews()
    fit = js.fit_formula(FORMULA, table, strata="judge")
    first, second = fit.names[1:3]
    with compiles(0):
        fit.predict(table), fit.tidy(simultaneous=True), fit.contrast(f"2 * {first} - {second} = 1")
    with compiles(1):
        fit.contrast(f"{first} / {second}")
    with compiles(1):
        fit.marginal_effects(), fit.average_predictions(by="topic")
    with compiles(1):
        fit.predict(table, lambda theta, x: jnp.exp(theta @ x))
    for answer in fit.means, fit.totals:
        with compiles(1):
            answer("topic")


def test_an_average_sees_a_changed_number_and_compiles_nothing_for_it():
    fit, factor = js.fit_formula(FORMULA, reviews()), 1.0

    def function(theta, x):
        return factor * (theta @ x)

    before = fit.average_predictions(function=function).estimate
    factor = 2.0
    with compiles(0):
        assert_allclose(fit.average_predictions(function=function).estimate, 2 * before)


def test_a_leaderboard_compiles_nothing():
    rng = np.random.default_rng(0)
    a, b = np.array([rng.choice(list("pqrs"), 2, replace=False) for _ in range(200)]).T
    games = {"a": a, "b": b, "won": rng.integers(2, size=200)}
    fit = js.fit_formula("won ~ versus(a, b)", games)
    with compiles(0):
        fit.leaderboard(), fit.predict(games)


def test_a_plan_compiles_nothing_beyond_its_pilots_fit(survey):
    pilot = LOGISTIC, survey.x, survey.binary, js.post_stratify(survey.stratum, pool=survey.stratum)
    js.fit(*pilot)
    with compiles(0):
        js.planning.plan(*pilot, budget=900)


def test_choosing_rows_compiles_nothing_beyond_the_fit():
    js.fit_formula(FORMULA, reviews())
    with compiles(0):
        js.planning.choose(FORMULA, reviews(), budget=50, features="judge")

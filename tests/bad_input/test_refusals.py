"""Bad input is refused with its cause. Under a transformation it gives a status and NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import jaxstrat as js

LOGISTIC, LINEAR = js.models.logistic(), js.models.linear()
NAMES = ["one", "a", "b"]


def refused(message, error=js.InputError):
    return pytest.raises(error, match=message)


def spoiled(array, rows, value):
    array = np.array(array, object if value is None or isinstance(value, str) else float)
    array[rows] = value
    return array


def shows_no_estimate(fit):
    shown = fit.params, fit.coef, fit.se, fit.cov, fit.J, fit.gain, fit.excess_risk, fit.conf_int()
    return not fit.ok and all(np.isnan(a).all() for a in jax.tree.leaves(shown))


@pytest.fixture(scope="module")
def clean(survey):
    guess = np.where(survey.group % 5 == 0, 1 - survey.binary, survey.binary)
    return {
        "x": survey.x,
        "y": survey.binary,
        "counts": np.ones(300),
        "groups": survey.group,
        "pool_groups": survey.group,
        "strata": survey.stratum,
        "ratio": survey.base_weight,
        "base_weights": survey.base_weight,
        "features": survey.x[:, 1:],
        "pool": survey.x[:, 1:],
        "y_pred": guess,
        "pool_x": survey.x,
        "pool_y_pred": guess,
    }


def fit_with(clean, name, value):
    """A fit that uses the argument `name`, with `value` in its place."""
    a = clean | {name: value}
    if name == "ratio":
        weighting = js.importance_weights(value)
    elif name in ("features", "pool"):
        weighting = js.calibrate(a["features"], pool=a["pool"])
    elif name in ("y_pred", "pool_x", "pool_y_pred"):
        pool = {key: a[key] for key in ("pool_x", "pool_y_pred")}
        weighting = js.prediction_powered(a["y_pred"], **pool)
    else:
        base = a["base_weights"]
        weighting = js.post_stratify(a["strata"], pool=clean["strata"], base_weights=base)
    options = {key: a[key] for key in ("counts", "groups", "pool_groups")}
    if name == "ratio":
        del options["pool_groups"]
    return js.fit(LOGISTIC, a["x"], a["y"], weighting, **options)


PER_ROW = [
    *("x", "y", "counts", "groups", "pool_groups", "strata", "ratio", "base_weights"),
    *("features", "y_pred", "pool_x", "pool_y_pred"),
]


@pytest.mark.parametrize("name", [*PER_ROW, "pool"])
@settings(derandomize=True, deadline=None, database=None, max_examples=12)
@given(
    rows=st.lists(st.integers(0, 299), min_size=1, max_size=3),
    value=st.sampled_from([np.nan, np.inf, -np.inf, None]),
    form=st.sampled_from([np.asarray, np.ndarray.tolist, pd.DataFrame]),
)
def test_a_missing_or_infinite_value_is_named_by_argument_and_row(clean, name, rows, value, form):
    with refused(rf"^`{name}` .* row {min(rows)}\."):
        fit_with(clean, name, form(spoiled(clean[name], rows, value)))


def test_other_kinds_of_missing_or_unreadable_cell(survey):
    x, y = survey.x, survey.binary
    for labels, message in [
        (pd.array(spoiled(y, 7, None), "Int64"), "`y` has a missing.* row 7"),
        (np.ma.masked_array(y, np.arange(300) == 7), "`y` has a missing.* row 7"),
        (spoiled(y, 7, "yes").tolist(), "`y` must be numeric, but row 7 holds 'yes'"),
        (np.zeros(300, "M8[ns]"), "`y` must be numeric, but row 0"),
        (np.zeros(300, "f8,f8"), "`y` must be numeric, but row 0"),
        (y + 1j, "`y` is complex"),
        (np.column_stack([y, y]), r"`y` must have one value per row.*\(300, 2\)"),
    ]:
        with refused(message):
            js.fit(LOGISTIC, x, labels)
    for features in ([*x[:-1].tolist(), [1.0]], pd.Series(list(x))):
        with refused("rows of `x` differ in length, or are held as separate objects"):
            js.fit(LOGISTIC, features, y)


@pytest.mark.parametrize("name", PER_ROW)
@pytest.mark.parametrize("length", [299, 1])
def test_lengths_that_differ(clean, name, length):
    with refused(rf"lengths differ(?=.*`{name}`)(?=.*has {length}\b)(?=.*has 300)"):
        fit_with(clean, name, clean[name][:length])


@pytest.mark.parametrize("name", [*PER_ROW, "pool"])
def test_an_argument_with_no_rows(clean, name):
    with refused(rf"`{name}` has (0|no rows)"):
        fit_with(clean, name, clean[name][:0])


def test_no_rows_at_all():
    with refused("no rows"):
        js.fit(LOGISTIC, np.zeros((0, 3)), [])
    with refused("`ratio` has no rows"):
        js.sample_weights(js.importance_weights([]))


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (LOGISTIC, lambda y: y + 1, r"holds 2 .*found: 1, 2\). Expected 0 or 1"),
        (LOGISTIC, lambda y: 2 * y - 1, r"holds -1 .*found: -1, 1\). Expected 0 or 1"),
        (LOGISTIC, lambda y: y * (1 + 1e-9), r"holds 1\.000000001"),
        (js.models.poisson(), lambda y: y - 1, "holds -1 .*0 or more"),
        (js.models.softmax(3), lambda y: 3 * y, r"holds 3 .*found: 0, 3\).*0 to 2"),
    ],
)
def test_labels_outside_the_range_of_the_model(survey, model, change, message):
    x, y, wrong = survey.x, survey.binary, change(survey.binary)
    with refused(f"`y` {message}"):
        js.fit(model, x, wrong)
    with refused(f"`y` {message}"):
        js.scores(model, np.zeros(3), x, wrong)
    with refused("`pool_y_pred` holds"):
        js.fit(model, x, y, js.prediction_powered(y, pool_x=x, pool_y_pred=wrong))


MEASURED = np.linspace(0.01, 1, 50)


@pytest.mark.parametrize(
    ("strata", "target", "message"),
    [
        ([0, 1, 2], {"marginal": [0.5, 0.5]}, "holds 2 in row 2.*0 to 1"),
        ([0, -1, 1], {"marginal": [0.5, 0.5]}, "holds -1 in row 1"),
        ([0, 2**32, 1], {"marginal": [0.5, 0.5]}, "holds 4294967296 in row 1"),
        (["a", "c"], {"marginal": {"a": 1, "b": 1}}, "holds 'c' in row 1.*it has a, b"),
        ([0, 1], {"marginal": {"0": 1, "1": 1}}, "holds 0 in row 0.*another type"),
        (["a", "b"], {"marginal": [1, 1]}, "row 0 holds 'a'.*mapping"),
        (["a", np.nan], {"marginal": {"a": 1}}, "`strata` is missing.* row 1"),
        (pd.Categorical(["a", None]), {"pool": ["a"] * 9}, "`strata` is missing.* row 1"),
        (["a", "a"], {"pool": ["a", "a", None]}, "`pool` is missing.* row 2"),
        (["a", "a"], {"marginal": {"a": 1, np.nan: 1}}, "`marginal` has a missing"),
        ([0, 1], {"pool": ["0", "1"]}, "same variable"),
        ([0, 1], {"pool": [0, 1, 2], "num_strata": 2}, "`pool` holds 2 in row 2"),
        ([0, 1], {"pool": []}, "`pool` has no rows"),
        ([[0, 1], [0]], {"pool": [0, 1]}, "`strata` must hold numbers or text"),
        (MEASURED, {"marginal": [1, 1]}, "`strata` looks continuous: it holds 0.01"),
        (MEASURED, {"marginal": {0: 1, 1: 1}}, "`strata` looks continuous: it holds 0.01"),
        (MEASURED, {"pool": MEASURED}, "`strata` looks continuous: it holds 0.01"),
        ([0, 1], {"pool": MEASURED}, "`pool` looks continuous: it holds 0.01"),
        ([0, 1], {"marginal": [1, -1]}, "`marginal` is -1 for stratum 1"),
        (["a", "b"], {"marginal": {"a": 1, "b": np.nan}}, "`marginal` is nan for stratum 'b'"),
        ([0, 1], {"marginal": [0, 0]}, "`marginal` is zero"),
        ([0, 1], {"marginal": {}}, "`marginal` must have one share"),
        ([0, 1], {}, "`marginal` and `pool`, not neither"),
        ([0, 1], {"marginal": [1, 1], "pool": [0, 1]}, "`marginal` and `pool`, not both"),
        ([0, 1], {"marginal": [1, 1], "min_count": -1}, "`min_count`"),
    ],
)
def test_bad_strata_or_shares(strata, target, message):
    with refused(message):
        js.sample_weights(js.post_stratify(strata, **target))
    with refused(message):
        js.fit(js.models.mean(), None, np.arange(len(strata)), js.post_stratify(strata, **target))


@pytest.mark.parametrize("name", ["counts", "ratio", "base_weights"])
def test_negative_or_all_zero_weights(clean, name):
    with refused(f"`{name}` holds -1 in row 5"):
        fit_with(clean, name, spoiled(clean[name], 5, -1))
    with refused(f"`{name}` is zero in every row"):
        fit_with(clean, name, np.zeros(300))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"means": [0, 100]}, "target mean of b\\."),
        ({"pool": np.full((400, 2), [-100, 0])}, "target mean of a\\."),
        ({"means": [0, np.nan]}, "`means` must be finite, but is nan for b"),
        ({"means": {"a": 0}}, "`means` has no 'b'"),
        ({"means": {}}, "`means` has no 'a'"),
        ({"means": [0]}, "2 columns, but `means` has 1"),
        ({"means": pd.DataFrame({"a": [0, 0], "b": [0, 0]})}, "one value for each feature"),
        ({"pool": pd.DataFrame({"a": [0]})}, "`pool` has no 'b'"),
        ({}, "`pool` and `means`, not neither"),
    ],
)
def test_calibration_targets_that_cannot_be_used(survey, target, message):
    features = pd.DataFrame({"a": survey.x1, "b": survey.x2})
    with refused(message):
        js.sample_weights(js.calibrate(features, **target))
    if "pool" in target:
        with refused(message):
            js.fit(LOGISTIC, survey.x, survey.binary, js.calibrate(features, **target))


def test_a_constant_or_duplicate_feature_with_a_target_of_its_own(survey):
    for second, message in [(np.ones(300), "of feature 1"), (survey.x1, "feature 1")]:
        with refused(message):
            js.sample_weights(js.calibrate(np.column_stack([survey.x1, second]), means=[0, 0.2]))


def unfittable(survey):
    """By name: x and y for a logistic fit, the status, and the message."""
    x, y, separated, singular = survey.x, survey.binary, js.Status.SEPARATED, js.Status.SINGULAR

    def with_b(column):
        return np.column_stack([x[:, :2], column])

    return {
        "complete": (x, 1.0 * (survey.x1 > 0), separated, r"\ba\b.* diverge.*`penalty`"),
        "partial": (with_b(y * (survey.x2 > 0.5)), y, separated, "as b diverges.*`penalty`"),
        "constant": (x, 0 * y, separated, "all the same, so no interval"),
        "duplicate": (with_b(survey.x1), y, singular, "tell a, b apart.*collinear"),
        "collinear": (with_b(1e8 * (2 - survey.x1)), y, singular, "tell one, a, b apart"),
        "zero": (with_b(0 * y), y, singular, "doesn't depend on b"),
    }


@pytest.mark.parametrize(
    "case", ["complete", "partial", "constant", "duplicate", "collinear", "zero"]
)
@pytest.mark.parametrize("kind", ["supervised", "stratified", "predicted"])
def test_separation_and_collinearity(survey, case, kind):
    x, y, status, message = unfittable(survey)[case]
    weighting = {
        "supervised": None,
        "stratified": js.post_stratify(survey.stratum, marginal=survey.marginal),
        "predicted": js.prediction_powered(survey.binary, pool_x=x, pool_y_pred=survey.binary),
    }[kind]
    with refused(message, js.FitError) as caught:
        js.fit(LOGISTIC, x, y, weighting, names=NAMES)
    failed = js.fit(LOGISTIC, x, y, weighting, throw=False)
    assert caught.value.status == failed.status == status
    assert shows_no_estimate(failed)
    assert np.isnan(failed.estimate(lambda t: t[0] + t[1]).conf_int()).all()
    assert np.isnan(failed.wald_test(lambda t: t).p_value)


@pytest.mark.parametrize("case", ["complete", "partial", "duplicate", "collinear"])
def test_the_penalty_that_is_offered_is_a_remedy(survey, case):
    x, y, *_ = unfittable(survey)[case]
    assert (js.fit(LOGISTIC, x, y, penalty=0.01).se > 0).all()


def test_labels_that_leave_no_interval(survey):
    x = survey.x
    for y in (np.zeros(300), np.full(300, 0.1), x @ [0.1, 0.2, 0.3]):
        with refused("no interval can be given"):
            js.fit(LINEAR, x, y)
        assert shows_no_estimate(js.fit(LINEAR, x, y, throw=False))
    with refused("one group, so no interval"):
        js.fit(LINEAR, x, survey.real, groups=np.zeros(300))
    with refused("3 parameters and only 2 labels"):
        js.fit(LINEAR, x[:2], survey.real[:2])


def awkward(product, used, params, x, y):
    """A normal model whose mean is a, or the product of a and b."""
    a, b, scale = params["a"], params["b"], params["scale"]
    mean = jnp.where(product, a * b * x[1], a + used * b * x[1])
    return -(((y - mean) / scale) ** 2) / 2 - jnp.log(scale + (x[2] < 0.9) * (scale < 0) * 2)


def test_a_model_that_cannot_be_fitted(survey):
    def fit(product=False, used=1.0, scale=1.0, **options):
        model = js.Model(Partial(awkward, product, used), {"a": 0, "b": 0, "scale": scale})
        return js.fit(model, survey.x, survey.real, **options)

    assert fit().ok
    with refused(r"doesn't depend on b\. The model doesn't use"):
        fit(used=0.0)
    with refused(r"After \d+ steps.*saddle.*along a, b\. Try another `init`", js.FitError):
        fit(product=True)
    row = np.argmax(survey.x2 >= 0.9)
    with refused(rf"not finite at `init` in row {row}\."):
        fit(scale=-1.0)
    assert shows_no_estimate(fit(scale=-1.0, throw=False))
    model, params = js.Model(Partial(awkward, False, 1.0)), {"a": 0, "b": 0, "scale": -1}
    with refused(rf"not finite at `params` in row {row}\."):
        js.scores(model, params, survey.x, survey.real)


def test_a_loss_that_falls_until_it_overflows(survey):
    model = js.Model(Partial(awkward, False, 1.0), {"a": 0, "b": 0, "scale": -1})
    rows = survey.x2 < 0.9
    with refused("`init`", js.FitError):
        js.fit(model, survey.x[rows], survey.real[rows])


def test_no_convergence(survey):
    with refused(r"not converge in 2 steps\. Try", js.FitError):
        js.fit(LOGISTIC, survey.x, survey.binary, solver=js.Newton(max_steps=2))


@pytest.mark.parametrize(
    ("log_prob", "message"),
    [
        (lambda t, x, y: t * x, r"one scalar.*shape \(3,\)"),
        (lambda t, x, y: (t @ x, y), "one scalar.*tuple"),
        (lambda t, x, y: None, "one scalar.*NoneType"),
    ],
)
def test_a_log_prob_that_is_not_a_scalar(survey, log_prob, message):
    model = js.Model(log_prob, np.zeros(3))
    with refused(message):
        js.fit(model, survey.x, survey.real)
    with refused(message):
        js.scores(model, np.zeros(3), survey.x, survey.real)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": "HC3"}, '"jackknife", "plugin" or None, not \'HC3\''),
        ({"covariance": np.eye(3)}, '"jackknife", "plugin" or None'),
        ({"covariance": None, "influence": True}, "needs a covariance"),
        ({"solver": "newton"}, r"js.Newton\(\) or js.LBFGS\(\)"),
        ({"solver": js.Newton}, r"js.Newton\(\) or js.LBFGS\(\)"),
        ({"penalty": -1.0}, "`penalty` must be finite and not negative"),
        ({"penalty": [0, np.nan, 1]}, "`penalty` must be finite and not negative"),
        ({"penalty": [1, 1]}, r"`penalty`.*\(3,\), but has shape \(2,\)"),
        ({"penalty": None}, "`penalty` must be a number"),
        ({"penalty": "l2"}, '`penalty` must be a number, a pytree, a function, "auto" or "firth"'),
        ({"init": [0, 0]}, r"`init` has shape \(2,\), but the model needs \(3,\)"),
        ({"init": {"w": [0, 0, 0]}}, "`init` has shape"),
        ({"init": [0, np.inf, 0]}, "`init` must be finite, but its entry 1 is inf"),
        ({"names": "abc"}, "each of the 3 parameters"),
        ({"names": 3}, "each of the 3 parameters"),
        ({"weighting": np.ones(300)}, "use js.importance_weights"),
        ({"pool_groups": np.arange(300)}, "has no pool"),
    ],
)
def test_bad_options(survey, options, message):
    with refused(message) as caught:
        js.fit(LOGISTIC, survey.x, survey.binary, **options)
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, js.JaxstratError)


def test_groups_coded_otherwise_in_the_pool(clean):
    with refused("same variable"):
        fit_with(clean, "pool_groups", clean["groups"].astype(str))


def test_bad_models_and_parameters(survey):
    x, y = survey.x, survey.binary
    with refused(r"call a built-in, as in js.models.logistic\(\)"):
        js.fit(js.models.logistic, x, y)
    with refused("must be a function"):
        js.Model(np.zeros(3))
    with refused("Give it `init` or `init_fn`"):
        js.fit(js.Model(awkward), x, y)
    for call in (js.fit_at, js.scores):
        with refused("`params` must be finite, but its entry 2 is nan"):
            call(LOGISTIC, [0, 0, np.nan], x, y)
        with refused(r"`params` has shape \(2,\)"):
            call(LOGISTIC, [0, 0], x, y)
    with refused("take `fit.weights`"):
        js.sample_weights(js.prediction_powered(y, pool_x=x, pool_y_pred=y))


@pytest.mark.parametrize("level", [95, 0, 1, -0.5, np.nan, "95%", None, True, [0.9, 0.95]])
def test_a_bad_level(survey, level):
    fit = js.fit(LOGISTIC, survey.x, survey.binary)
    for call in (fit.conf_int, fit.summary, fit.estimate(lambda t: t[0]).conf_int):
        with refused("between 0 and 1, such as 0.95"):
            call(level)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (np.ones(3), "must be a function"),
        (lambda t: t[3], "index 3 is out of bounds"),
        (lambda t: t[3:], "one number or more"),
        (lambda t: None, "one number or more"),
        (lambda t: np.exp(t[0]), "jax.numpy"),
    ],
)
def test_a_bad_function_of_the_parameters(survey, f, message):
    fit = js.fit(LOGISTIC, survey.x, survey.binary)
    for call in (fit.estimate, fit.wald_test):
        with refused(message):
            call(f)


def test_redundant_restrictions(survey):
    fit = js.fit(LOGISTIC, survey.x, survey.binary)
    with refused("redundant"):
        fit.wald_test(lambda t: [t[0], t[1], t[0] - t[1]])


def test_too_many_parameters_are_refused_before_any_is_used():
    def never(theta, x, y):
        raise AssertionError

    model, y = js.Model(never, np.zeros(10**6)), np.arange(9.0)
    predicted = js.prediction_powered(y, pool_x=None, pool_y_pred=y)
    for options in [
        {},
        {"solver": js.LBFGS()},
        {"weighting": predicted},
    ]:
        with refused("1,000,000 parameters.*limit.*8,000"):
            js.fit(model, None, y, **options)


def test_a_traced_call_needs_64_bits(survey):
    with refused("jax_enable_x64"):
        jax.jit(lambda y: js.fit(LOGISTIC, survey.x, y))(survey.binary)


def test_each_lane_of_a_batch_has_its_own_status_and_flags(survey, clean, x64):
    def one(a):
        weighting = js.post_stratify(a["strata"], pool=a["pool"], num_strata=len(survey.marginal))
        options = {key: a[key] for key in ("counts", "groups", "pool_groups", "penalty", "init")}
        return js.fit(LOGISTIC, a["x"], a["y"], weighting, **options)

    clean = clean | {"pool": survey.stratum, "penalty": np.zeros(3), "init": np.zeros(3)}
    cells = [
        *[(name, 2, np.nan) for name in ("x", "y", "groups", "pool_groups", "counts", "init")],
        *[(name, 2, v) for name in ("strata", "pool") for v in (np.nan, -1, 0.5, 99)],
        *[("y", 2, 2), ("counts", 2, -1), ("counts", ..., 0), ("penalty", 2, -1)],
    ]
    faults = [({name: spoiled(clean[name], at, v)}, js.Status.BAD_INPUT) for name, at, v in cells]
    faults += [({"x": x, "y": y}, status) for x, y, status, _ in unfittable(survey).values()]
    lanes = [clean | change for change, _ in faults]
    lanes += [clean | {"pool": np.maximum(survey.stratum, 1)}, clean]
    fits = jax.jit(jax.vmap(one))(jax.tree.map(lambda *a: np.stack(a), *lanes))
    assert fits.status.tolist() == [status for _, status in faults] + [js.Status.OK] * 2
    assert fits.flags[-2:].tolist() == [js.Flag.LOST_LABELS, 0]
    fits = jax.tree.map(np.asarray, fits)
    for lane in range(len(faults)):
        assert shows_no_estimate(jax.tree.map(lambda a, lane=lane: a[lane], fits))
    assert_allclose(fits.conf_int()[-1], one(clean).conf_int(), rtol=1e-6)


def test_bad_predictions_give_a_status_without_throw(clean):
    for name, value in [("y_pred", np.nan), ("pool_x", np.inf), ("pool_y_pred", 2)]:
        given = {key: clean[key] for key in ("y_pred", "pool_x", "pool_y_pred")}
        weighting = js.prediction_powered(**given | {name: spoiled(clean[name], 2, value)})
        failed = js.fit(LOGISTIC, clean["x"], clean["y"], weighting, throw=False)
        assert failed.status == js.Status.BAD_INPUT
        assert shows_no_estimate(failed)


def test_traced_weights_and_scores_are_nan_for_bad_input(survey, x64):
    def weights(a):
        return [
            js.sample_weights(js.importance_weights(survey.base_weight * a)),
            js.sample_weights(js.post_stratify(survey.stratum, marginal=survey.marginal * a)),
            js.sample_weights(js.calibrate(survey.x1, means=100 * (a - 1))),
            js.scores(LOGISTIC, np.zeros(3), survey.x, survey.binary + 2 * (a - 1)),
        ]

    for lanes in jax.jit(jax.vmap(weights))(np.array([1, 0, -1, np.nan, np.inf])):
        assert np.isfinite(lanes[0]).all()
        assert np.isnan(lanes[1:]).all()

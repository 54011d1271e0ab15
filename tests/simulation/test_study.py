"""Most tests run in the plain loop on NumPy, which compiles nothing."""

import pickle
from itertools import count

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.tree_util import Partial
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxstrat as js

KEY, NAN, INF = jax.random.key(0), np.nan, np.inf


def scripted(truth=0.0, level=0.95, **results):
    """A study in which each estimator gives the listed results, one after another."""
    numbers = count()

    def estimator(listed):
        def give(number):
            if isinstance(listed[number], Exception):
                raise listed[number]
            return listed[number]

        return give

    estimators = {name: estimator(listed) for name, listed in results.items()}
    (replicates,) = set(map(len, results.values()))
    options = {"truth": truth, "replicates": replicates, "key": KEY, "level": level, "jit": False}
    return js.study(lambda key: next(numbers), estimators, **options)


def own(estimate, se, low, high):
    return {"estimate": estimate, "se": se, "conf_int": [low, high]}


@pytest.fixture(scope="module")
def awkward():
    results = [
        own(1.0, 1.0, 0.0, 2.0),  # the truth is on an end
        own(3.0, 2.0, 1.0, 5.0),
        own(2.0, 2.0, -INF, 3.0),
        own(-2.0, NAN, NAN, NAN),
        own(NAN, 9.0, -9.0, 9.0),
        own(INF, 9.0, -9.0, 9.0),
        js.FitError("separated", js.Status.SEPARATED),
        own(1.0, 3.0, 2.0, INF),
    ]
    return scripted(own=results, plain=[1.0, -1.0] * 4)


def test_measures_and_their_errors_are_those_of_morris_white_and_crowther():
    rng, n, truth = np.random.default_rng(0), 40, np.array([1.0, -2.0])
    estimate, other = truth + rng.normal(0.3, 1, (2, n, 2))
    se = rng.uniform(0.5, 1.5, (n, 2))
    given = [{"estimate": e, "se": s} for e, s in zip(estimate, se, strict=True)]
    study = scripted(truth, 0.8, a=given, b=other)
    found, z = study["a"], stats.norm.ppf(0.9)

    sd, squares, model_se = estimate.std(0, ddof=1), (estimate - truth) ** 2, (se**2).mean(0) ** 0.5
    rmse, cover = squares.mean(0) ** 0.5, (abs(estimate - truth) <= z * se).mean(0)
    expected = {
        "bias": (estimate.mean(0) - truth, sd / n**0.5),
        "sd": (sd, sd / (2 * (n - 1)) ** 0.5),
        "se": (model_se, ((se**2).var(0, ddof=1) / (4 * n * model_se**2)) ** 0.5),
        "rmse": (rmse, stats.sem(squares) / (2 * rmse)),
        "coverage": (cover, (cover * (1 - cover) / n) ** 0.5),
        "width": (2 * z * se.mean(0), 2 * z * stats.sem(se)),
    }
    frame = study.tidy().set_index("estimator").loc["a"]
    assert list(frame.term) == ["theta[0]", "theta[1]"]
    for name, pair in expected.items():
        assert_allclose([getattr(found, name), getattr(found.mcse, name)], pair, err_msg=name)
        assert_allclose(frame[[name, f"{name}_mcse"]].T, pair, err_msg=name)
    assert_allclose([found.estimates, found.standard_errors], [estimate, se])

    ratio, error = study.mse_ratio("a", "b")
    pair = np.stack([squares[:, 0], (other - truth)[:, 0] ** 2])
    top, bottom = pair.mean(1)
    slope = np.array([1 / bottom, -top / bottom**2])
    assert_allclose([ratio[0], error[0] ** 2], [top / bottom, slope @ np.cov(pair) @ slope / n])


def test_failures_and_missing_or_infinite_intervals_are_counted(awkward):
    found = awkward["own"]
    assert list(found.ok) == [True] * 4 + [False] * 3 + [True]
    assert found.status[6] == js.Status.SEPARATED
    assert (found.failed, found.mcse.failed) == pytest.approx((3 / 8, (15 / 512) ** 0.5))
    measures = found.bias, found.se**2, found.coverage, found.width
    assert_allclose(np.ravel(measures), [1, 18 / 4, 2 / 5, 3])
    assert_allclose([found.no_interval, found.unbounded], [[1 / 5], [2 / 5]])
    assert np.isnan(found.intervals[4:7]).all() and np.isnan(found.errors[4:7]).all()
    assert awkward.mse_ratio("own", "plain")[0] == pytest.approx(19 / 5)

    plain = awkward["plain"]
    assert plain.intervals is plain.standard_errors is plain.flags is None
    assert np.isnan([*plain.se, *plain.coverage, *plain.width, plain.flagged]).all()


def test_the_table(awkward):
    assert [" ".join(line.split()) for line in str(awkward).splitlines() if line] == [
        "8 replicates, 95% intervals. Monte Carlo errors are in brackets.",
        "bias sd se rmse coverage width power no interval unbounded",
        "theta",
        "own 1.0 (0.8) 1.9 (0.7) 2.1 (0.4) 1.949 (0.375) 40.0% (21.9) 3 (1) 40.0% (21.9) "
        "20.0% (17.9) 40.0% (21.9)",
        "plain 0.0 (0.4) 1.1 (0.3) 1.000 (0.000)",
        "failed",
        "own 37.5% (17.1)",
        "plain 0.0% (0.0)",
        "Every other measure leaves out the replicates that failed.",
    ]
    assert str(pickle.loads(pickle.dumps(awkward))) == str(awkward)
    assert "2.00e-09 (1.00e-09)" in str(scripted(a=[1e-9, 3e-9]))


@pytest.mark.filterwarnings("error")
def test_one_replicate_or_none_that_succeeds_gives_nan_quietly():
    study = scripted(one=[own(1.0, 1.0, 0.0, 2.0)], none=[js.FitError("no")])
    assert study["one"].bias == 1 and np.isnan([study["one"].sd, study["one"].mcse.bias]).all()
    assert study["none"].failed == 1 and np.isnan([study["none"].bias, study["none"].sd]).all()
    assert "100.0%" in str(study) and np.isnan(study.mse_ratio("one", "none")).all()


@pytest.mark.parametrize(
    "truth",
    [
        {"w": [2, 3], "b": 1},
        np.array([1, 2, 3]),
        (1, 2, 3),
        {"w[1]": 3, "w[0]": 2, "b": 1},
        pd.Series({"w[1]": 3, "w[0]": 2, "b": 1}),
        lambda data: [1, 2, 3],
        {"tree": {"w": [2, 3], "b": 1}},
    ],
)
def test_each_form_of_truth(truth):
    found = scripted(truth, tree=[{"w": np.array([20, 30]), "b": 10}])["tree"]
    assert found.names == ("b", "w[0]", "w[1]")
    assert_allclose(found.bias, [9, 18, 27])


def test_truth_may_differ_by_estimator_and_by_data_set():
    study = scripted({"b": lambda number: number, "a": [1, 2]}, a=[[1, 1]] * 3, b=[1, 2, 3])
    assert_allclose(study["a"].bias, [0, -1])
    assert (study["b"].bias, study["b"].sd) == (1, 0)
    assert_allclose(study["b"].truth, [[0], [1], [2]])


def test_unnamed_terms_take_the_names_of_another_estimator_of_the_same_truth():
    study = scripted([0, 0], bare=[np.ones(2)], named=[pd.Series({"b": 1, "a": 2})])
    assert study["bare"].names == ("b", "a") and list(study["named"].bias) == [1, 2]
    assert scripted(vector=[np.ones(1)], number=[1.0])["number"].names == ("theta[0]",)


def uniform(width, key):
    return width * jax.random.uniform(key, (10,))


BOUNDS = {"doubled mean": lambda y: 2 * y.mean(), "largest": jnp.max}


def test_two_estimators_of_a_uniform_bound_match_their_closed_forms(compilations):
    n, size = 10, 20_000
    study = js.study(Partial(uniform, 3.0), BOUNDS, truth=3, replicates=size, key=KEY)
    exact = {
        "doubled mean": (0, 3 / (3 * n) ** 0.5),
        "largest": (-3 / (n + 1), 3 / (n + 1) * (n / (n + 2)) ** 0.5),
    }
    for name, (bias, sd) in exact.items():
        found = study[name]
        assert abs(found.bias - bias) < 4 * sd / size**0.5
        assert abs(found.rmse - np.hypot(bias, sd)) < 4 * found.mcse.rmse
    ratio, error = study.mse_ratio("largest", "doubled mean")
    assert abs(ratio - 6 * n / ((n + 1) * (n + 2))) < 4 * error

    # Replicate i has the same data for every estimator, in a study of any length, compiled or not.
    few = js.study(Partial(uniform, 3.0), BOUNDS, truth=3, replicates=3, key=KEY, jit=False)
    with jax.enable_x64(True):
        y = np.asarray(uniform(3.0, jax.random.fold_in(KEY, 2)))
    for name, value in zip(BOUNDS, [2 * y.mean(), y.max()], strict=True):
        assert_allclose(few[name].estimates, study[name].estimates[:3], rtol=1e-12)
        assert few[name].estimates[2] == pytest.approx(value, rel=1e-12)

    compilations.clear()
    again = js.study(Partial(uniform, 1.0), BOUNDS, truth=1, replicates=size, key=KEY)
    assert not compilations
    assert_allclose(3 * again["largest"].errors, study["largest"].errors, atol=1e-12)


@pytest.mark.long
def test_fits_and_estimates_match_the_binomial_distribution():
    """The log-odds of 12 tosses, with Wald's interval. It fails if all the tosses are alike."""
    n, chance, size = 12, 0.2, 4000

    def draw(key):
        y = jax.random.uniform(key, (n,)) < chance
        return js.fit(js.models.logistic(), np.ones((n, 1)), y, covariance="plugin", names=["odds"])

    estimators = {"fit": lambda fit: fit, "doubled": lambda fit: fit.estimate(lambda t: 2 * t[0])}
    truth = np.log(chance / (1 - chance))
    truths = {"fit": truth, "doubled": 2 * truth}
    study = js.study(draw, estimators, truth=truths, replicates=size, key=KEY, level=0.8)

    k = np.arange(1, n)
    mass, error = stats.binom.pmf(k, n, chance), np.log(k / (n - k)) - truth
    se, z = np.sqrt(n / (k * (n - k))), stats.norm.ppf(0.9)
    bias, variance, cover, width = np.average(
        [error, se**2, abs(error) < z * se, 2 * z * se], 1, mass
    )
    exact = {"bias": bias, "se": variance**0.5, "coverage": cover, "width": width}
    found, doubled = study.values()
    for name, value in (exact | {"failed": 1 - mass.sum()}).items():
        assert abs(getattr(found, name) - value) < 4 * getattr(found.mcse, name), name
    assert found.names == ("odds",) and (found.status[~found.ok] != js.Status.OK).all()
    assert found.flagged == np.mean(found.flags[found.ok] != 0)
    assert_array_equal(doubled.ok, found.ok)
    assert_allclose(doubled.intervals, 2 * found.intervals, atol=1e-12)


def test_the_plot(awkward):
    axes = Figure().subplots(1, 2)
    assert js.plot.study(awkward, measures=["bias", "failed"], axes=axes) == list(axes)
    assert [line.get_xdata()[0] for line in axes[0].lines] == [1, 0, 0]
    bar = axes[1].collections[0].get_segments()[0][:, 0]
    assert_allclose(bar, 3 / 8 + np.array([-1.96, 1.96]) * (15 / 512) ** 0.5)
    FigureCanvasAgg(axes[0].figure).draw()
    for options, message in [
        ({"measures": ["speed"]}, "`measures` must be one or more of"),
        ({"terms": ["slope"]}, r"\['theta'\]"),
        ({}, "2 panels, but this figure needs 8"),
    ]:
        with pytest.raises(js.InputError, match=message):
            js.plot.study(awkward, axes=axes, **options)


def two_terms(ends):
    def estimator(y):
        estimate = y[:2] + np.array([0, 5.0])
        return {"estimate": estimate, "conf_int": ends(estimate - 0.25, estimate + 0.5)}

    options = {"truth": [0.5, 5.5], "replicates": 4, "key": KEY}
    return js.study(Partial(uniform, 1.0), {"a": estimator}, **options)["a"]


@pytest.mark.parametrize("ends", [lambda *ends: ends, lambda *ends: jnp.stack(ends, 1)])
def test_the_ends_of_two_terms_are_read_in_either_form(ends):
    assert_allclose(two_terms(ends).width, 0.75)


@pytest.mark.parametrize("ends", [lambda *e: jnp.stack(e), lambda *e: tuple(jnp.stack(e, 1))])
def test_ends_on_the_wrong_axis_are_refused(ends):
    with pytest.raises(js.InputError, match="axes swapped"):
        two_terms(ends)


NOISE = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"draw": np.ones(3)}, "`draw` must be a function"),
        ({"draw": lambda: 0}, "one argument, a random key"),
        ({"draw": lambda key: np.random.default_rng().normal(size=3)}, "doesn't use its key"),
        ({"draw": lambda key: uniform(1.0, key) + NOISE.normal(size=10)}, "drawn once"),
        ({"estimators": {"a": lambda y: y[NOISE.integers(10, size=99)].mean()}}, "drawn once"),
        ({"estimators": {"a": lambda y: y.mean() + NOISE.normal()}}, "drawn once"),
        ({"draw": lambda key: np.asarray(jax.random.key_data(key))}, "compile `draw`.*jit=False"),
        ({"estimators": [jnp.mean]}, "must map at least one name"),
        ({"estimators": {1: jnp.mean}}, "must be text"),
        ({"estimators": {"a": lambda x, y: 0}}, "'a' must be a function of one argument"),
        ({"estimators": {"a": lambda y: float(y[0])}}, "compile the estimator 'a'"),
        ({"estimators": {"a": lambda y: None}}, "'a' returned NoneType"),
        ({"estimators": {"a": lambda y: "mean"}}, "'a' returned str"),
        ({"estimators": {"a": lambda y: {"estimate": y[0], "sd": 1}}}, "'sd'"),
        ({"estimators": {"a": lambda y: {"estimate": y[0], "se": y}}}, '"se" .* has shape'),
        ({"estimators": {"a": lambda y: {"estimate": y[0], "conf_int": y}}}, r"needs \(1, 2\)"),
        ({"estimators": {"a": lambda y: y}}, r"`truth` has shape \(\).*length 10"),
        ({"truth": {"b": 0.5}}, "`truth` has shape {'b'"),
        ({"truth": None}, "`truth` holds no numbers"),
        ({"truth": NAN}, "`truth` must be finite"),
        ({"truth": lambda y: NAN, "jit": False}, "isn't in replicate 0"),
        ({"replicates": 0}, "`replicates` must be"),
        ({"key": 0}, r"jax.random.key\(0\)"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_refusals(changes, message):
    given = {"draw": Partial(uniform, 1.0), "estimators": {"a": jnp.mean}, "truth": 0.5}
    with pytest.raises(js.InputError, match=message):
        js.study(**given | {"replicates": 2, "key": KEY} | changes)


def test_other_mistakes_say_where_they_are(awkward, x64):
    with pytest.raises(ZeroDivisionError, match="the estimator 'a', in replicate 1"):
        scripted(a=[1, ZeroDivisionError()])
    with pytest.raises(js.InputError, match="the same ones every time"):
        scripted(a=[{"b": 1}, {"c": 1}])
    with pytest.raises(js.InputError, match="no estimator 'other'"):
        awkward.mse_ratio("own", "other")
    with pytest.raises(js.InputError, match="can't be traced"):
        jax.jit(lambda: scripted(a=[1]))()

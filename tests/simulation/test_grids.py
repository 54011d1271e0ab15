"""A study over a grid, its further measures, and its figures."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import norm

import jaxstrat as js
from jaxstrat._jax import programs

KEY = jax.random.key(0)
GRID = {"n": [10, 40], "shift": [0, 0.25, 0.5]}


def draw(key, n, shift):
    return shift + jax.random.normal(key, (n,))


def known_variance(y, n):
    return {"estimate": y.mean(), "se": n**-0.5}


def run(**changes):
    given = {
        "draw": draw,
        "estimators": {"mean": known_variance, "half": lambda y: y.mean() / 2},
        "truth": lambda shift: shift,
        "grid": GRID,
        "replicates": 2000,
        "key": KEY,
    }
    return js.study(**given | changes)


@pytest.fixture(scope="module")
def grid():
    def above(result, y, shift):
        return result["estimate"] > shift if isinstance(result, dict) else None

    return run(measures={"above": above, "largest": lambda _, y: y.max()})


@pytest.fixture
def compiled(monkeypatch):
    """The programs that XLA is given."""
    found, lower = set(), programs.lower

    def counting(traced):
        found.add((lowered := lower(traced))._lowering)
        return lowered

    monkeypatch.setattr(programs, "lower", counting)
    return found


def test_each_setting_is_the_study_of_that_setting_alone(grid):
    assert grid.settings[:2] == [{"n": 10, "shift": 0}, {"n": 10, "shift": 0.25}]
    alone = run(
        draw=lambda key: draw(key, 40, 0.25),
        estimators={"half": lambda y: y.mean() / 2},
        truth=0.25,
        grid=None,
    )
    assert_allclose(grid.at(n=40, shift=0.25)["half"].errors, alone["half"].errors, atol=1e-14)
    assert grid["half"][4] is grid.at(shift=0.25).at(n=40)["half"]
    # Common random numbers.
    assert_allclose(grid["mean"][0].errors, grid["mean"][2].errors, atol=1e-14)


def test_a_plain_loop_and_a_list_of_settings_give_the_same(grid):
    found = run(grid=pd.DataFrame(grid.settings[1::3]), replicates=5, jit=False)
    for record, whole in zip(found["mean"], grid["mean"][1::3], strict=True):
        assert_allclose(record.intervals, whole.intervals[:5])


def test_the_measures_are_those_of_theory(grid):
    table = grid.tidy().query("estimator == 'mean'")
    centre = table["shift"] * table.n**0.5
    exact = {
        "power": norm.sf(1.96 - centre) + norm.cdf(-1.96 - centre),
        "squared_error": 1 / table.n,
        "above": 0.5,
    }
    for measure, value in exact.items():
        assert (abs(table[measure] - value) < 3 * table[f"{measure}_mcse"]).all()
    assert_allclose(table.above_mcse, 0.5 / 2000**0.5, rtol=0.01)
    assert grid.tidy().query("estimator == 'half'").above.isna().all()
    assert grid["half"][0].largest == pytest.approx(grid["half"][0].each["largest"].mean())
    assert "n = 40, shift = 0.25" in str(grid)


def test_the_excess_risk_of_a_mean_is_half_its_squared_error():
    fits = {"fit": lambda y: js.fit(js.models.mean(), None, y, covariance="plugin")}
    (record,) = run(estimators=fits, grid=[{"n": 20, "shift": 1.0}], replicates=50)["fit"]
    assert_allclose(record.each["excess_risk"], record.errors[:, 0] ** 2 / 2)


def test_floats_share_a_program_unless_a_function_needs_their_value(compiled):
    def f(key, n, scale, cut, k):
        y = scale * jax.random.uniform(key, (n,)) * 10**-k
        return y + 1 if cut > 0.5 else y

    settings = {"n": [3], "scale": [1.0, 2.0, 3], "cut": [0.2, 0.7], "k": [1]}
    found = run(draw=f, estimators={"a": jnp.mean}, truth=0.0, grid=settings).tidy()
    assert len(compiled) == 2
    assert_allclose(found.bias, found.scale / 20 + (found.cut > 0.5), rtol=0.02)


def test_settings_of_any_kind_and_a_truth_of_changing_length():
    def f(key, p, kind):
        return kind(key, (50, p))

    settings = {"p": [1, 2], "kind": [jax.random.normal, jax.random.uniform]}
    found = run(
        draw=f,
        estimators={"a": lambda y: y.mean(0)},
        truth=lambda p, kind: np.full(p, 0.5 * (kind is jax.random.uniform)),
        grid=settings,
    ).tidy()
    assert len(found) == 6
    assert (abs(found.bias) < 4 * found.bias_mcse).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"n": 10}}, "lists of values"),
        ({"grid": {"n": [], "shift": [0]}}, "empty"),
        ({"grid": GRID | {"bend": [1]}}, "No function takes the setting 'bend'"),
        ({"grid": {"n": [10]}}, "shift"),
        ({"grid": [{"n": 10, "shift": 0}, {"n": 10}]}, "Every setting"),
        ({"grid": {"n": [10], "shift": [0, 0.0]}}, "twice"),
        ({"grid": dict.fromkeys("abcdefghi", range(100))}, "The most"),
        ({"measures": {"bias": lambda *_: 0}}, "already stands"),
        ({"measures": {"n": lambda *_: 0}}, "already stands"),
        ({"measures": {"all": lambda _, y: y}}, "one for each of the 1 terms"),
        ({"measures": {"one": lambda y: 0}}, "two arguments"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(js.InputError, match=message):
        run(**changes)


def test_a_measure_against_a_setting(grid):
    axes = Figure().subplots(1, 3)
    lines = lambda shift: {"mean": 1 + shift}  # noqa: E731
    js.plot.against(grid, "n", "squared_error", scaled=True, limits=lines, axes=axes)
    assert axes[1].get_title() == "shift = 0.25"
    mean, _, limit = axes[1].lines
    part = grid.at(shift=0.25)["mean"]
    assert_allclose(
        mean.get_xydata(), [[n, n * r.squared_error] for n, r in zip([10, 40], part, strict=True)]
    )
    assert_allclose(limit.get_ydata(), 1.25)
    for draw_it in js.plot.excess_risk, js.plot.coverage, js.plot.study, js.plot.zip_plot:
        with pytest.raises(js.InputError, match=r"result\.at\("):
            draw_it(grid)
    ax = js.plot.coverage(grid.at(shift=0), ax=Figure().subplots())
    assert_allclose(ax.lines[0].get_ydata(), [r.coverage[0] for r in grid.at(shift=0)["mean"]])


def test_a_zip_plot_has_the_misses_on_top(grid):
    one = grid.at(n=10, shift=0.5)
    (ax,) = js.plot.zip_plot(one, axes=[Figure().subplots()])
    covers, misses = (np.array(lines.get_segments()) for lines in ax.collections)
    assert covers[..., 1].max() < one["mean"].coverage[0] < misses[..., 1].min()
    assert (misses[..., 0].prod(1) > 0).all()
    assert len(covers) + len(misses) == 2000


def test_simulate_has_the_same_measures_and_figures():
    population = js.Population(np.ones((2, 1)), [1, 1], [0, 1], [[9, 1], [1, 9]])
    model = js.models.linear()
    runs = js.simulate(model, population, n=[400, 100], replicates=500, key=KEY)
    found = js.Study.of(runs)
    assert found.settings == [{"n": 100}, {"n": 400}]
    assert found["stratified"][1].excess_risk == pytest.approx(
        runs["stratified"][0].excess_risk.mean()
    )
    limits, ax = js.asymptotics(model, population), Figure().subplots()
    js.plot.against(runs, "n", "sd", scaled=True, limits=limits, axes=[ax])
    heights = [line.get_ydata() for line in ax.lines]
    assert_allclose(heights[2:], [[0.5, 0.5], [0.3, 0.3]])
    assert_allclose(heights[:2], heights[2:], rtol=0.1)


@pytest.mark.parametrize(
    "f",
    [
        lambda y, s: y[:s].mean() if isinstance(s, int) else y.mean() * s,
        lambda y, s: y.mean() * (s if isinstance(s, float) else 1.0),
        lambda y, s: y.mean() + ((s > 0) + (s > 1)),
    ],
)
def test_a_float_means_what_it_does_in_python(f):
    given = {"draw": lambda key: draw(key, 10, 0), "estimators": {"a": f}, "truth": 0.0}
    given |= {"grid": {"s": [0.5, 2, 3.0]}, "replicates": 4}
    assert_allclose(run(**given).tidy().bias, run(**given, jit=False).tidy().bias)


def test_a_nan_in_a_measure_is_not_passed_over():
    found = run(measures={"log": lambda _, y: jnp.log(y[0])}, grid=[{"n": 2, "shift": 0.3}])
    assert np.isnan(found.at(shift=0.1 + 0.2).tidy().log).all()


def test_the_limits_hold_the_bias_of_a_shift():
    population = js.Population(np.ones((2, 1)), [1, 1], [0, 1], [[9, 1], [1, 9]])
    given, model = {"labeled_marginal": [1, 3]}, js.models.linear()
    runs = js.simulate(model, population, n=[400, 100], replicates=500, key=KEY, **given)
    limits = {"supervised": js.asymptotics(model, population, **given)["supervised"]}
    for measure in "bias", "rmse", "squared_error", "excess_risk":
        (ax,) = js.plot.against(runs, "n", measure, limits=limits, axes=[Figure().subplots()])
        assert_allclose(ax.lines[0].get_ydata(), ax.lines[3].get_ydata(), rtol=0.06)
    ax = js.plot.excess_risk(runs, limits=limits, ax=Figure().subplots())
    assert_allclose(ax.lines[-1].get_ydata(), (0.21 + 0.04 * np.array([100, 400])) / 2)


def test_a_truth_whose_default_would_get_the_data_set_is_refused():
    with pytest.raises(js.InputError, match="which has a default"):
        run(truth=lambda scale=1.0, shift=0.0: scale * shift)


def test_a_continuous_x_is_not_simulated_without_strata():
    population = js.Population.from_function(jax.random.normal, jax.nn.sigmoid, points=64)
    with pytest.raises(js.InputError, match="no strata of its own"):
        js.simulate(js.models.logistic(), population, n=10, replicates=2, key=KEY)


@pytest.mark.parametrize("terms", [2, 3])
def test_a_few_lopsided_intervals_are_not_taken_for_swapped_axes(terms):
    def lopsided(y):
        far = (
            1e6
            * (y[0] > 1.5)
            * np.array({2: [[0, 1], [-1, 0]], 3: [[0, 1], [0, 0], [-1, 0]]}[terms])
        )
        return {"estimate": y[:terms], "conf_int": y[:terms, None] + np.array([-1, 1]) + far}

    given = {"truth": np.zeros(terms), "grid": None, "replicates": 100, "jit": False}
    found = run(draw=lambda key: np.asarray(draw(key, 3, 0)), estimators={"own": lopsided}, **given)
    assert found["own"].width[0] > 1000

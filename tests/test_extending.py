"""A weighting, a solver and a covariance written with public names, as in examples/extending."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxstrat as js
from examples.extending.chord_solver import Chord
from examples.extending.linear_calibration import LinearCalibration
from examples.extending.newey_west import NeweyWest

LOGISTIC, MEANS = js.models.logistic(), np.array([0.2, 1.1, 0.0])


def features(survey):
    return np.column_stack([survey.x1, survey.x1**2, survey.x2])


@pytest.mark.parametrize("grouped", [False, True])
def test_linear_calibration_equals_r(survey, grouped):
    weighting = LinearCalibration(features(survey).tolist(), survey.base_weight, means=MEANS)
    groups, units = (survey.group, 60) if grouped else (None, 300)
    fit = js.fit(LOGISTIC, survey.x, survey.binary, weighting, covariance="plugin", groups=groups)
    expected = survey.r["linear_group" if grouped else "linear"]["binary"]
    assert_allclose(fit.coef, expected["coef"], rtol=0, atol=1e-7)
    assert_allclose(fit.se * np.sqrt(units / (units - 1)), expected["se"], rtol=1e-5)
    assert fit.summary().startswith("Linearly calibrated fit: 300 labels")
    assert_allclose(js.sample_weights(weighting), 300 * fit.weights)


def test_a_new_weighting_gets_the_pools_variance_and_its_groups():
    """The regression estimator of a mean, with 100 of 400 rows labeled, in pairs."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(400, 1))
    y = 2 * z[:100, 0] + rng.normal(size=100)
    slope, intercept = np.polyfit(z[:100, 0], y, 1)
    pairs = np.arange(400) // 2
    given = js.models.mean(), None, y, LinearCalibration(z[:100], pool=z)
    fit = js.fit(*given, covariance="plugin", groups=pairs[:100], pool_groups=pairs)
    effects = slope * (z[:, 0] - z.mean()) / 400
    effects[:100] += fit.weights * (y - intercept - slope * z[:100, 0])
    assert_allclose(fit.coef, intercept + slope * z.mean())
    assert_allclose(fit.se**2, (np.bincount(pairs, effects) ** 2).sum())


def test_the_solver_and_the_covariance_equal_statsmodels(survey):
    fit = js.fit(LOGISTIC, survey.x, survey.binary, solver=Chord(), covariance=NeweyWest(4))
    options = {"maxlags": 4, "use_correction": False}
    expected = sm.Logit(survey.binary, survey.x).fit(disp=0, cov_type="HAC", cov_kwds=options)
    assert_allclose(fit.coef, expected.params, rtol=1e-9)
    assert_allclose(fit.cov, expected.cov_params(), rtol=1e-8)
    assert "Newey–West covariance" in fit.summary()
    with pytest.raises(js.FitError, match="did not converge"):
        js.fit(LOGISTIC, survey.x, survey.x1 > 0, solver=Chord(), covariance=NeweyWest(4))


@pytest.mark.long
def test_all_three_together_under_jit_vmap_and_grad(survey, x64):
    def fit(y, means):
        weighting = LinearCalibration(features(survey), means=means)
        found = js.fit(LOGISTIC, survey.x, y, weighting, solver=Chord(), covariance=NeweyWest(2))
        return found.conf_int()[1, 1], found

    ys, step = np.stack([survey.binary, np.roll(survey.binary, 1)]), np.array([1e-6, 0, 0])
    batched = jax.jit(jax.vmap(jax.grad(fit, 1, has_aux=True), (0, None)))
    for y, gradient, intervals in zip(
        ys, (found := batched(ys, MEANS))[0], found[1].conf_int(), strict=True
    ):
        assert_allclose(intervals, fit(y, MEANS)[1].conf_int(), rtol=1e-8)
        change = fit(y, MEANS + step)[0] - fit(y, MEANS - step)[0]
        assert_allclose(gradient[0], change / 2e-6, rtol=1e-4)


@dataclass(frozen=True)
class Lazy(js.solvers.Solver):
    def minimize(self, objective, start):
        return js.solvers.Solution(start, js.Status.OK, 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Largest(js.weighting.Report):
    weight: jax.Array

    def remarks(self):
        yield f"The largest weight is {self.weight:g}."


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Reporting(js.Weighting):
    ratio: jax.Array = js.weighting.per_label()

    def weigh(self, sample):
        return js.weighting.Weights(self.ratio, report=Largest(self.ratio.max()))


def test_a_report_is_shown_and_stored_and_a_false_optimum_is_flagged():
    y = np.arange(40.0)
    with pytest.warns(js.JaxstratWarning, match="standard errors from the optimum"):
        fit = js.fit(js.models.mean(), None, y, Reporting(y + 1), solver=Lazy())
    assert "The largest weight is 40." in fit.notes()
    stored = json.loads(json.dumps(fit.to_dict()))
    copy = js.Fit.from_dict(stored)
    assert (stored["kind"], copy.report.weight) == ("fit", 40)
    assert (copy.summary(), copy.to_dict()) == (fit.summary(), stored)
    with pytest.raises(js.FitError, match="Reporting found no finite weights"):
        js.fit(js.models.mean(), None, y, Reporting(0 * y), solver=Lazy())


@dataclass(frozen=True)
class Unregistered(js.Weighting):
    def weigh(self, sample):
        raise AssertionError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weighting": Unregistered()}, "register_dataclass"),
        ({"weighting": Reporting(np.ones(7))}, "`y` has 40 rows and `ratio` has 7"),
        ({"weighting": Reporting(np.r_[np.ones(39), np.nan])}, "`ratio` .* in row 39"),
        ({"covariance": NeweyWest(1), "groups": np.arange(40)}, "can't take `groups`"),
        ({"covariance": NeweyWest(1), "influence": True}, "each row's influence"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(js.InputError, match=message):
        js.fit(js.models.mean(), None, np.arange(40.0), **options)


def test_the_examples_use_public_names_only():
    paths = list((Path(__file__).parent.parent / "examples/extending").glob("*.py"))
    assert len(paths) == 3
    for path in paths:
        assert not re.search(r"\._\w|from jaxstrat", path.read_text(encoding="utf-8")), path

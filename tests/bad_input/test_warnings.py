"""A usable fit with a caveat has a flag, and an ordinary call warns of the cause."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxstrat as js

LOGISTIC, LINEAR = js.models.logistic(), js.models.linear()


def warned(flag, message, *arguments, call=js.fit, **options):
    with pytest.warns(js.JaxstratWarning) as caught:
        fit = call(*arguments, **options)
    (warning,) = [w for w in caught if re.search(message, str(w.message))] or [None]
    assert warning is not None, [str(w.message) for w in caught]
    assert warning.filename == __file__
    assert fit.ok
    assert fit.flags & flag
    assert f"Warning: {warning.message}" in fit.notes()
    return fit


def lettered(**counts):
    return np.repeat(list(counts), list(counts.values()))


@pytest.mark.parametrize(
    ("flag", "strata", "target", "message"),
    [
        (
            js.Flag.UNEVEN_MERGE,
            lettered(a=150, b=141, c=9),
            {"marginal": {"a": 0.49, "b": 0.49, "c": 0.0001, "d": 0.0199}},
            r"different rates: c \(9 labels, 0.0% .* d \(0 labels.* 2.0% of the target.*bias",
        ),
        (
            js.Flag.UNEVEN_MERGE,
            lettered(a=150, b=150),
            {"marginal": {"a": 0.4, "b": 0.4, "c": 0.2}},
            r"c \(0 labels, 20.0% of the target\).*bias may remain",
        ),
        (
            js.Flag.UNEVEN_MERGE,
            lettered(a=150, b=150),
            {"pool": lettered(a=400, b=400, c=200)},
            r"c \(0 labels, 20.0% of the target\).*bias may remain",
        ),
        (
            js.Flag.LOST_LABELS,
            lettered(a=150, b=120, c=30),
            {"marginal": {"a": 0.5, "b": 0.5, "c": 0}},
            "30 labels lost their weight.*: c",
        ),
        (
            js.Flag.LOST_LABELS,
            lettered(a=150, b=120, c=30),
            {"pool": lettered(a=500, b=500)},
            "30 labels lost their weight.*: c",
        ),
        (
            js.Flag.SMALL_POOL,
            lettered(a=150, b=150),
            {"pool": lettered(a=50, b=50)},
            r"pool \(100 rows\).*\(300\).*noise.*Include the labeled rows",
        ),
    ],
)
def test_strata_that_may_mislead(survey, flag, strata, target, message):
    weighting = js.post_stratify(strata, **target)
    warned(flag, message, LOGISTIC, survey.x, survey.binary, weighting)
    with pytest.warns(js.JaxstratWarning, match=message):
        js.sample_weights(weighting)


def test_a_small_pool_of_features_or_predictions(survey):
    x, y = survey.x, survey.binary
    guess = np.where(survey.group % 5 == 0, 1 - y, y)
    for weighting in (
        js.calibrate(x[:, 1:], pool=x[:200, 1:]),
        js.prediction_powered(guess, pool_x=x[:200], pool_y_pred=guess[:200]),
    ):
        warned(js.Flag.SMALL_POOL, r"pool \(200 rows\)", LOGISTIC, x, y, weighting)


def test_a_stratum_with_one_label(survey):
    shares = {"a": 0.5, "b": 0.49, "c": 0.01}
    weighting = js.post_stratify(lettered(a=150, b=149, c=1), marginal=shares, min_count=0)
    arguments = LOGISTIC, survey.x, survey.binary, weighting
    warned(js.Flag.SINGLE_LABEL, "one label.*too small", *arguments, covariance="plugin")


def test_one_row_alone_fixes_a_parameter(survey):
    x = np.column_stack([survey.x[:, :2], np.arange(300) == 17])
    fit = warned(js.Flag.HIGH_LEVERAGE, "row 17", LINEAR, x, survey.real)
    assert not (fit.se <= 0).any()


@pytest.mark.parametrize("label", [0.0, 0.1, 1e6 / 3])
def test_a_level_whose_labels_are_all_the_same_has_no_interval(survey, label):
    level = np.arange(300) % 3
    y = np.where(level == 1, label, survey.real)
    arguments = LINEAR, np.eye(3)[level], y
    fit = warned(js.Flag.NO_INTERVAL, "no interval for b:", *arguments, names=["a", "b", "c"])
    assert fit.coef[1] == pytest.approx(label)
    for interval in (fit.conf_int(), fit.conf_int(symmetric=True), fit.estimate(abs).conf_int()):
        assert np.isnan(interval).tolist() == [[False] * 2, [True] * 2, [False] * 2]
    assert np.isnan(fit.estimate(lambda t: t[0] - t[1]).se)
    assert fit.estimate(lambda t: t[0] - t[2]).se > 0
    assert np.isnan(fit.wald_test(lambda t: t).p_value)


def part_absolute(part, z, y):
    return -part * jnp.abs(y - z) - (1 - part) * (y - z) ** 2


def test_a_loss_with_kinks(survey):
    def model(part):
        return js.models.linear_predictor(Partial(part_absolute, part))

    warned(js.Flag.KINKED, "need a smooth loss", model(0.8), survey.x, survey.real)
    assert not js.fit(model(0.0), survey.x, survey.real).flags
    with pytest.raises(js.FitError, match=r"singular.*kinks.*smooth loss"):
        js.fit(model(1.0), survey.x, survey.real)


def test_few_groups_or_few_labels(survey):
    x, y = survey.x, survey.real
    warned(js.Flag.FEW_GROUPS, "only 5 groups.*unreliable", LINEAR, x, y, groups=survey.group % 5)
    warned(js.Flag.FEW_LABELS, "only 5 labels for 3 parameters.*unreliable", LINEAR, x[:5], y[:5])


def test_fit_at_says_how_far_it_is_from_the_optimum(survey):
    best = js.fit(LINEAR, survey.x, survey.real)
    assert not js.fit_at(LINEAR, best.params, survey.x, survey.real).flags
    off = best.coef + np.array([0, 3 * best.se[1], 0])
    message = r"about (2\.[789]|3\.[0-2]).* standard errors"
    warned(js.Flag.NOT_OPTIMUM, message, LINEAR, off, survey.x, survey.real, call=js.fit_at)

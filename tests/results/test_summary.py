"""What a summary tells its reader."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js

LOGISTIC = js.models.logistic()


def stratified(survey, strata, marginal):
    return js.fit(LOGISTIC, survey.x, survey.binary, js.post_stratify(strata, marginal=marginal))


@pytest.mark.parametrize("level", [0.9, np.float32(0.9), np.array(0.9)])
def test_the_table_holds_the_numbers_under_the_names_of_the_columns(survey, level):
    x = pd.DataFrame(survey.x * [1, 1e-8, 1e8], columns=["one", "tiny", "huge"])
    weighting = js.post_stratify(survey.stratum, pool=np.tile(survey.stratum, 4))
    fit = js.fit(LOGISTIC, x, survey.binary, weighting)
    heading, _, header, *rows = fit.summary(level).splitlines()[:6]
    strata = len(survey.marginal)
    assert heading == (
        f"Post-stratified fit: 300 labels, {strata} strata, a pool of 1,200, jackknife covariance"
    )
    assert header.split() == ["estimate", "std.", "error", "5%", "95%", "gain"]
    assert [row.split()[0] for row in rows] == list(x.columns)
    shown = np.array([row.split()[1:6] for row in rows], float)
    assert_allclose(shown[:, :4], np.column_stack([fit.coef, fit.se, fit.conf_int(0.9)]), 1e-3)
    assert_allclose(shown[:, 4], fit.gain, atol=0.005)


def test_merging_is_reported_without_a_warning(survey):
    strata = np.repeat(["a", "b", "c", "d"], [150, 145, 3, 2])
    fit = stratified(survey, strata, {"a": 49, "b": 49, "c": 1, "d": 1})
    assert not fit.flags
    merged = "2 of 4 strata were merged into one, for want of labels (5 labels, 2.0% of the target)"
    assert f"{merged}: c, d." in fit.notes()


def test_it_says_when_the_gain_is_about_1(survey):
    assert "gain is about 1" in stratified(survey, np.arange(300) % 2, [1, 1]).summary()
    judge = np.where(np.arange(300) % 10 == 0, 1 - survey.binary, survey.binary).astype(int)
    assert "gain is about 1" not in stratified(survey, judge, np.bincount(judge)).summary()
    assert js.fit(LOGISTIC, survey.x, survey.binary).notes() == []


def test_it_marks_a_variance_that_rests_on_few_rows(survey):
    x = np.column_stack([survey.x[:, :2], np.arange(300) < 6])
    summary = js.fit(js.models.linear(), x, survey.real, names=["one", "a", "rare"]).summary()
    assert [line.split()[0] for line in summary.splitlines() if line.endswith("*")] == ["rare"]
    assert "variance of rare rests on fewer than about 10 rows" in summary


def test_it_says_that_a_fit_is_penalized(survey):
    fit = js.fit(LOGISTIC, survey.x, survey.binary, penalty=[0, 0.1, 0.1])
    assert "penalized target" in fit.summary()


def test_a_failed_fit_shows_its_cause_and_no_table(survey):
    fit = js.fit(LOGISTIC, survey.x, survey.x1 > 0, throw=False)
    assert "failed: separation" in fit.summary()
    assert "std. error" not in fit.summary()
    assert "SEPARATED" in repr(fit)


def test_a_fit_of_jax_arrays_reads_the_same_outside_the_64_bit_scope(survey):
    weighting = js.post_stratify(survey.stratum, pool=np.tile(survey.stratum, 2))
    fit = js.fit(
        LOGISTIC, survey.x, survey.binary, weighting, groups=survey.group, pool_groups=False
    )
    with jax.enable_x64(True):
        on_device = jax.tree.map(jnp.asarray, fit)
    assert on_device.summary() == fit.summary()
    assert on_device.to_dict() == fit.to_dict()
    assert on_device.wald_test(lambda t: t).p_value == fit.wald_test(lambda t: t).p_value


def test_a_batch_has_no_summary_and_says_how_to_get_one(survey):
    fit = js.fit(LOGISTIC, survey.x, survey.binary)
    batch = jax.tree.map(lambda a: np.stack([a, a]), fit)
    assert repr(batch) == "Fit(batch=(2,), failed=0)"
    with pytest.raises(js.InputError, match=r"a\[i\]"):
        batch.summary()
    assert jax.tree.map(lambda a: a[1], batch).summary() == fit.summary()

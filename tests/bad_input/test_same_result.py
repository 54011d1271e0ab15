"""Awkward forms of an input give the result of its clean form."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxstrat as js

LOGISTIC = js.models.logistic()
LETTERS = np.array(list("zyxwvutsrq"))
WEIGHTINGS = ["none", "marginal", "pool", "importance", "calibrated", "predicted"]
examples = settings(derandomize=True, deadline=None, database=None, max_examples=10)


def log_prob(theta, x, y):
    z = theta @ x
    return y * z - jax.nn.softplus(z)


def same(fit, clean, scale=1.0):
    assert_allclose(fit.coef * scale, clean.coef, rtol=1e-7)
    assert_allclose(fit.se * scale, clean.se, rtol=1e-6)
    assert_allclose((fit.conf_int().T * scale).T, clean.conf_int(), rtol=1e-6, atol=1e-8)
    assert_allclose(fit.gain, clean.gain, rtol=1e-6)


def fit_rows(survey, kind, rows=slice(None), form=lambda a: a, scale=1.0, blank=None, **options):
    """A fit to some `rows`, each argument in some `form`, against a target that stays the same."""

    def take(array):
        array = array[rows]
        if blank is not None:
            array = np.where(blank, np.nan, array.T).T
        return form(array)

    # Eighths survive a trip through float32.
    x, base = np.round(survey.x * 8) / 8 * scale, np.ceil(survey.base_weight)
    guess = np.where(survey.group % 5 == 0, 1 - survey.binary, survey.binary)
    pool = np.r_[0:300, 0:150]
    weighting = {
        "none": lambda: None,
        "marginal": lambda: js.post_stratify(take(survey.stratum), marginal=survey.marginal),
        "pool": lambda: js.post_stratify(take(survey.stratum), pool=form(survey.stratum[pool])),
        "importance": lambda: js.importance_weights(take(base)),
        "calibrated": lambda: js.calibrate(take(x[:, 1:]), pool=form(x[pool, 1:])),
        "predicted": lambda: js.prediction_powered(
            take(guess), pool_x=form(x[pool]), pool_y_pred=form(guess[pool])
        ),
    }[kind]()
    return js.fit(LOGISTIC, take(x), take(survey.binary), weighting, **options)


def frame(array):
    index = np.arange(len(array))[::-1]
    return pd.Series(array, index) if array.ndim == 1 else pd.DataFrame(array, index)


FORMS = {
    "list": lambda a: a.tolist(),
    "tuples": lambda a: tuple(a.tolist()) if a.ndim == 1 else list(map(tuple, a.tolist())),
    "list of arrays": list,
    "float32": lambda a: a.astype(np.float32),
    "jax": jnp.asarray,
    "objects": lambda a: a.astype(object),
    "masked": np.ma.masked_array,
    "column-major": np.asfortranarray,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "column": lambda a: a.reshape(len(a), -1),
    "pandas": frame,
    "nullable": lambda a: frame(a).convert_dtypes(),
}


@pytest.mark.parametrize("kind", WEIGHTINGS)
@pytest.mark.parametrize("form", FORMS)
def test_any_array_type(survey, kind, form):
    fit = fit_rows(survey, kind, form=FORMS[form])
    same(fit, fit_rows(survey, kind))
    assert type(fit.coef) is np.ndarray
    assert fit.coef.dtype == np.float64
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float16, jnp.bfloat16])
def test_features_whose_products_overflow_their_type(survey, dtype):
    x = np.round(survey.x * 30).clip(-127, 127)
    same(js.fit(LOGISTIC, x.astype(dtype), survey.binary), js.fit(LOGISTIC, x, survey.binary))


@pytest.mark.parametrize("init", [[0, 0, 0], (0, 0, 0), np.zeros(3, np.int8), pd.Series([0, 0, 0])])
def test_any_form_of_init(survey, init):
    clean = js.fit(LOGISTIC, survey.x, survey.binary)
    same(js.fit(LOGISTIC, survey.x, survey.binary, init=init), clean)
    same(js.fit(js.Model(log_prob, [0, 0, 0]), survey.x, survey.binary, init=init), clean)
    expected = (0.5 - survey.binary[:, None]) * survey.x
    assert_allclose(js.scores(LOGISTIC, init, survey.x.tolist(), survey.binary > 0), expected)


@pytest.mark.parametrize("model", [LOGISTIC, js.Model(log_prob, [0, 0, 0])], ids=["built", "own"])
@pytest.mark.parametrize(
    "form", [lambda y: y > 0, np.int8, np.uint8, lambda y: (y > 0)[:, None]], ids=range(4)
)
def test_labels_as_booleans_small_integers_or_a_column(survey, model, form):
    same(js.fit(model, survey.x, form(survey.binary)), js.fit(LOGISTIC, survey.x, survey.binary))


@pytest.mark.parametrize(
    "penalty", [1, [1, 1, 1], (1, 1.0, 1), np.ones(3, np.float32), [np.array(1.0), 1, 1]]
)
def test_any_form_of_penalty(survey, penalty):
    fit = js.fit(LOGISTIC, survey.x, survey.binary, penalty=penalty)
    residual = survey.binary - 1 / (1 + np.exp(-survey.x @ fit.coef))
    assert_allclose(survey.x.T @ residual / 300, fit.coef, atol=1e-9)


def test_strata_and_shares_in_any_form(survey):
    def fit(strata, **target):
        return js.fit(LOGISTIC, survey.x, survey.binary, js.post_stratify(strata, **target))

    s, q = survey.stratum, survey.marginal
    clean, text = fit(s, marginal=q), LETTERS[s]
    by_letter = dict(zip(LETTERS.tolist(), q, strict=False))
    table = pd.DataFrame({"categories": s // 2, "b": LETTERS[s % 2]})
    cells = pd.MultiIndex.from_tuples(
        [(LETTERS[k % 2], k // 2) for k in range(len(q))], names=["b", "categories"]
    )
    for strata, marginal in [
        (s, 100 * q),
        (s.astype(np.uint8), (4028 * q).tolist()),
        (s.astype(float), dict(reversed(list(enumerate(q))))),
        (s - 2, {k - 2: share for k, share in enumerate(q)}),
        (text, by_letter),
        (text.tolist(), pd.Series(by_letter).sort_values()),
        (pd.Categorical(text, [*sorted(by_letter), "unused"]), by_letter),
        (pd.Series(text, dtype="string"), by_letter),
        (table, pd.Series(q, cells)),
    ]:
        same(fit(strata, marginal=marginal), clean)

    pool = np.r_[0:300, 0:150]
    counted = fit(s, marginal=np.bincount(s[pool]))
    same(fit(text, marginal=pd.Series(text[pool]).value_counts()), counted)
    same(fit(table, marginal=table.iloc[pool].value_counts()), counted)
    pooled = fit(s, pool=s[pool])
    same(fit(pd.Series(text, dtype="category"), pool=text[pool].tolist()), pooled)
    same(fit(table, pool=table.iloc[pool, ::-1]), pooled)
    same(fit(s, pool=s[pool], num_strata=len(q)), pooled)


def test_calibration_targets_are_matched_by_name(survey):
    features = pd.DataFrame({"a": survey.x1, "b": survey.x2})
    pool = features[100:].assign(note="text")[["note", "b", "a"]]
    pool = pd.concat([pool, pool])
    means = pool[["b", "a"]].mean()
    for target in [
        {"pool": pool},
        {"means": means},
        {"means": means.to_dict()},
        {"means": means.to_frame().T},
    ]:
        weights = js.sample_weights(js.calibrate(features, **target))
        assert_allclose(weights @ features / 300, means[["a", "b"]], atol=1e-9)


@pytest.mark.parametrize("factor", [1e-200, 1e3, 1e200])
def test_weights_on_another_scale(survey, factor):
    b, s = survey.base_weight, survey.stratum
    fits = [
        js.fit(LOGISTIC, survey.x, survey.binary, js.importance_weights(w)) for w in (b * factor, b)
    ]
    same(*fits)
    weighting = js.post_stratify(s, marginal=survey.marginal, base_weights=b * factor)
    assert_allclose(
        js.sample_weights(weighting), 300 * b * (survey.marginal / np.bincount(s, b))[s]
    )
    weights = js.sample_weights(js.calibrate(survey.x1, means=0.1, base_weights=b * factor))
    assert_allclose(weights @ survey.x1 / 300, 0.1)


@pytest.mark.parametrize("kind", WEIGHTINGS)
@examples
@given(seed=st.integers(0, 2**32))
def test_rows_in_another_order(survey, kind, seed):
    same(
        fit_rows(survey, kind, np.random.default_rng(seed).permutation(300)), fit_rows(survey, kind)
    )


@pytest.mark.parametrize("kind", WEIGHTINGS)
@examples
@given(seed=st.integers(0, 2**32))
def test_counts_are_repeated_rows_and_a_zero_hides_anything(survey, kind, seed):
    counts = np.random.default_rng(seed).integers(0, 3, 300, dtype=np.int8)
    repeated = fit_rows(survey, kind, np.repeat(np.arange(300), counts))
    same(fit_rows(survey, kind, counts=counts, blank=counts == 0), repeated)


@pytest.mark.parametrize("kind", WEIGHTINGS)
@examples
@given(powers=st.tuples(*[st.sampled_from([-8, 0, 8])] * 3))
def test_columns_in_other_units(survey, kind, powers):
    scale = 10.0 ** np.array(powers)
    same(fit_rows(survey, kind, scale=scale), fit_rows(survey, kind), scale)


def test_groups_in_any_form(survey):
    def fit(groups):
        pool = np.r_[0:300, 0:150]
        in_pool = groups.iloc[pool, ::-1] if groups.ndim == 2 else groups[pool]
        return fit_rows(survey, "pool", groups=groups, pool_groups=in_pool)

    g = survey.group
    for groups in (
        np.char.add("user ", g.astype(str)),
        -(10**12) * g,
        g / 8,
        pd.Categorical(g),
        pd.DataFrame({"user": g, "name": g.astype(str)}),
    ):
        same(fit(groups), fit(g))


def test_the_shares_of_a_huge_pool_stay_exact(survey):
    counts = np.ones(len(survey.marginal), int)
    counts[0] = 2**24 + 1
    pool = np.repeat(np.arange(len(counts), dtype=np.int8), counts)
    fit = js.fit(LOGISTIC, survey.x, survey.binary, js.post_stratify(survey.stratum, pool=pool))
    assert_array_equal(fit.strata.share, counts / counts.sum())


def test_a_traced_call_takes_narrow_types_and_a_column(survey, x64):
    @jax.jit
    def traced(x, y, strata, counts, shares):
        weighting = js.post_stratify(strata, marginal=dict(enumerate(shares)))
        return js.fit(LOGISTIC, x, y, weighting, counts=counts, init=(0, 0, 0))

    counts, shares = np.arange(300) % 3 * 60, np.round(200 * survey.marginal)
    x = np.where(counts[:, None] > 0, survey.x, np.nan).astype(np.float32)
    fit = traced(
        x, survey.binary[:, None] > 0, np.int8(survey.stratum), np.int8(counts), np.uint8(shares)
    )
    weighting = js.post_stratify(survey.stratum, marginal=shares)
    same(fit, js.fit(LOGISTIC, x, survey.binary, weighting, counts=counts))

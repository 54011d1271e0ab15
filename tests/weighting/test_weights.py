import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxstrat as js


def merged_by_hand(n_s, q, min_count):
    """Each stratum's weight per label, by the rule in docs/method.md."""
    n, strata = n_s.sum(), range(len(q))
    thin = [s for s in strata if n_s[s] < 2 or (n * q[s] < min_count and n_s[s] < 2 * min_count)]
    kept = [s for s in strata if s not in thin]
    if kept and n_s[thin].sum() < 2:
        thin.append(min(kept, key=lambda s: (n_s[s], q[s])))
    weights = q / np.maximum(n_s, 1)
    weights[thin] = q[thin].sum() / max(n_s[thin].sum(), 1)
    return weights


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.tuples(st.integers(0, 25), st.integers(1, 99)), min_size=2, max_size=12))
@pytest.mark.filterwarnings("ignore::jaxstrat.JaxstratWarning")
def test_thin_strata_merge_by_the_rule(table):
    n_s, shares = np.array([(3, 7.3), *table]).T
    strata = np.repeat(np.arange(len(n_s)), n_s.astype(int))
    expected = merged_by_hand(n_s, shares / shares.sum(), 5)[strata] * len(strata)
    assert_allclose(js.sample_weights(js.post_stratify(strata, marginal=shares)), expected)


def test_the_literal_estimator_drops_empty_strata():
    weighting = js.post_stratify([0, 0, 0, 1], marginal=[0.3, 0.5, 0.2], min_count=0)
    assert_allclose(js.sample_weights(weighting), 4 * np.array([0.1, 0.1, 0.1, 0.5]) / 0.8)


def test_calibrating_on_indicators_is_post_stratification(survey):
    pool = np.repeat(np.arange(5), [100, 200, 250, 250, 200])
    one_hot, base = np.eye(5), survey.base_weight
    fits = [
        js.fit(js.models.logistic(), survey.x, survey.binary, weighting)
        for weighting in (
            js.post_stratify(survey.stratum, pool=pool, base_weights=base),
            js.calibrate(one_hot[survey.stratum], pool=one_hot[pool], base_weights=base),
        )
    ]
    for name in ("weights", "coef", "H", "cov", "gain"):
        assert_allclose(*(getattr(fit, name) for fit in fits), rtol=1e-8)
    assert_allclose(*(fit.conf_int() for fit in fits), rtol=1e-8)


def test_raking_drops_constant_and_duplicate_features(survey):
    a, b = survey.x1, survey.x2
    phi = np.column_stack([np.ones(300), a, 2 * a + 1, b, a - b])
    w = js.sample_weights(js.calibrate(phi, means=[1, 0.2, 1.4, 0.1, 0.1]))
    assert_allclose(w @ np.c_[a, b] / 300, [0.2, 0.1], atol=1e-9)
    assert_allclose(np.linalg.lstsq(survey.x, np.log(w))[1], 0, atol=1e-20)

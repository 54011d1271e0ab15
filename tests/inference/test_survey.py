"""A weighted pool and a survey's design, from arrays. tests/frames/test_designs.py has R's."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstrat as js

N, n, MEAN = 1500, 300, js.models.mean()
RNG = np.random.default_rng(0)
Z = RNG.normal(size=N)
Y, D = Z + RNG.normal(size=N), 1 + RNG.integers(3, size=N) * (Z > 0)
S, STRATUM = 1 * (Z > 0.5), np.arange(N) % 3

WEIGHTINGS = {
    "strata": lambda rows, **w: js.post_stratify(S[:n], pool=S[rows], **w),
    "calibrate": lambda rows, **w: js.calibrate(Z[:n], pool=Z[rows], **w),
    "predictions": lambda rows, **w: js.prediction_powered(
        Z[:n], pool_x=None, pool_y_pred=Z[rows], **w
    ),
    "learned": lambda rows, **w: js.learned(Z[:n], pool=Z[rows], **w),
}


@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=[] if k == "strata" else pytest.mark.long) for k in WEIGHTINGS]
)
def test_a_pool_weight_gives_the_estimate_of_so_many_copies(name):
    make, everyone = WEIGHTINGS[name], np.arange(N)
    copies = js.fit(MEAN, None, Y[:n], make(everyone.repeat(D), base_weights=D[:n]))
    weighted = js.fit(MEAN, None, Y[:n], make(everyone, base_weights=D[:n], pool_weights=1e3 * D))
    # A learner makes its own use of rows that repeat. Without the weights, the fit is 3 se off.
    assert abs(weighted.coef - copies.coef) < (0.1 if name == "learned" else 1e-8) * copies.se
    assert weighted.se > copies.se


def test_the_variance_of_a_weighted_pool_is_that_of_each_row_s_whole_effect():
    base = D[:n] / D[:n].sum()
    weighting = js.post_stratify(S[:n], pool=S, base_weights=base, pool_weights=D)
    fit = js.fit(MEAN, None, Y[:n], weighting, covariance="plugin")
    means = np.bincount(S[:n], base * Y[:n]) / np.bincount(S[:n], base)
    effects = D / D.sum() * (means[S] - fit.coef)
    effects[:n] += fit.weights * (Y[:n] - means[S[:n]])
    # The fit knows a labeled row's pool weight only up to the rate of labeling.
    assert_allclose(fit.cov, effects @ effects, rtol=2e-3)


def test_a_finite_pool_leaves_the_textbook_variance_of_post_stratification():
    weighting = js.post_stratify(S[:n], pool=S)
    fit = js.fit(MEAN, None, Y[:n], weighting, covariance="plugin", population_size=N)
    rows, labels = np.bincount(S), np.bincount(S[:n])
    within = np.array([Y[:n][S[:n] == s].var() for s in (0, 1)])
    assert_allclose(fit.cov, (rows / N) ** 2 @ ((1 - labels / rows) * within / labels))


def test_a_design_is_the_same_when_traced_and_counts_are_copies(x64):
    counts, sizes = D[:n], np.array([400.0, 900.0, 5000.0])[STRATUM[:n]]

    def fit(y, strata, sizes, counts=None):
        return js.fit(MEAN, None, y, design_strata=strata, population_size=sizes, counts=counts)

    given = Y[:n], STRATUM[:n], sizes
    copies, traced = fit(*(a.repeat(counts) for a in given)), jax.jit(fit)(*given, counts)
    assert_allclose(traced.conf_int(), copies.conf_int(), rtol=1e-9)
    assert jax.jit(fit)(*given[:2], sizes / 10, counts).status == js.Status.BAD_INPUT


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design_strata": STRATUM[: n - 1]}, "`design_strata` has 299"),
        ({"pool_design_strata": STRATUM}, "needs `design_strata` too"),
        ({"design_strata": STRATUM[:n], "pool_design_strata": STRATUM % 2}, "No row of `pool_des"),
        ({"design_strata": np.where(Z[:n] > 2, np.nan, 0)}, "`design_strata` is missing"),
        ({"population_size": np.nan}, "`population_size` has a missing"),
        ({"population_size": n}, "but 1500 rows were sampled"),
        ({"design_strata": S[:n], "groups": D[:n], "pool_groups": D}, "both `pool_groups` and"),
    ],
)
def test_a_design_that_contradicts_itself_is_refused(options, message):
    with pytest.raises(js.InputError, match=message):
        js.fit(MEAN, None, Y[:n], js.post_stratify(S[:n], pool=S), **options)


@pytest.mark.parametrize(
    ("weights", "message"),
    [(D[1:], "`pool_weights` has 1499"), (-D, "no negative"), (0 * D, "zero in every row")],
)
def test_bad_pool_weights_are_refused(weights, message):
    with pytest.raises(js.InputError, match=message):
        js.fit(MEAN, None, Y[:n], js.calibrate(Z[:n], pool=Z, pool_weights=weights))
    with pytest.raises(js.InputError, match="no meaning without `pool`"):
        js.post_stratify(S[:n], marginal=[1, 1], pool_weights=weights)

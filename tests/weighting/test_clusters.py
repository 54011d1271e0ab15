import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import jaxstrat as js

rng = np.random.default_rng(0)
CORNERS = np.array([[0, 0], [20, 0], [0, 20]])
POOL_BLOB, BLOB = rng.choice(3, 3000, p=[0.6, 0.3, 0.1]), rng.choice(3, 100)
POOL, X = (CORNERS[blob] + rng.normal(size=(len(blob), 2)) for blob in (POOL_BLOB, BLOB))
Y = BLOB + rng.normal(size=100)
SHARES = np.bincount(POOL_BLOB) / 3000
WEIGHTS = 100 * (SHARES / np.bincount(BLOB))[BLOB]


def fit(weighting, **options):
    return js.fit(js.models.mean(), None, Y, weighting, **options)


def with_nan(rows):
    return np.where(np.arange(len(rows))[:, None] == 7, np.nan, rows)


def wide_indices(rows):
    matrix = sparse.csr_array(rows)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


@pytest.mark.parametrize(
    "form",
    [np.asarray, np.float32, np.ndarray.tolist, sparse.coo_matrix, wide_indices, lambda a: a + 2e9],
)
def test_distinct_blobs_become_the_strata(form):
    weighting = js.cluster_stratify(form(X), pool=form(POOL), k=3)
    np.testing.assert_allclose(js.sample_weights(weighting), WEIGHTS)


def test_the_fit_pays_for_the_pool_as_post_stratify_does():
    base = np.linspace(1, 2, 100)
    found = fit(js.cluster_stratify(X, pool=POOL, k=3, base_weights=base))
    expected = fit(js.post_stratify(BLOB, pool=POOL_BLOB, base_weights=base))
    np.testing.assert_allclose(found.conf_int(), expected.conf_int())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("origin", [0, 1e12])
def test_a_large_pool_is_clustered_in_mini_batches_wherever_it_lies(form, origin):
    pool = np.tile(POOL, (10, 1))
    weighting = js.cluster_stratify(form(X + origin), pool=form(pool + origin), k=3)
    np.testing.assert_allclose(js.sample_weights(weighting), WEIGHTS)


def test_k_defaults_to_the_root_of_n_and_the_seed_fixes_the_clusters():
    weightings = [js.cluster_stratify(POOL[:100], pool=POOL, seed=seed) for seed in (0, 0, 1)]
    shares = [fit(weighting).strata.share for weighting in weightings]
    assert len(shares[0]) == 10
    assert np.array_equal(shares[0], shares[1]) and not np.array_equal(shares[0], shares[2])


def test_rows_go_to_the_nearest_centre_and_columns_are_matched_by_name():
    clusters = js.Clusters(pd.DataFrame(POOL, columns=["a", "b"]), 12)
    swapped = pd.DataFrame(X[:, ::-1], columns=["b", "a"])
    np.testing.assert_array_equal(clusters.assign(swapped), cdist(X, clusters.centers).argmin(1))
    np.testing.assert_array_equal(clusters.labels, cdist(POOL, clusters.centers).argmin(1))


def test_a_pool_with_fewer_distinct_rows_than_k_is_ordinary(recwarn):
    weighting = js.cluster_stratify(BLOB, pool=POOL_BLOB)
    np.testing.assert_allclose(js.sample_weights(weighting), WEIGHTS)
    assert not recwarn


def test_traced_features_give_the_same_fit_and_a_nan_fails_its_own_lane(x64):
    clusters = js.Clusters(POOL, 3)
    one = jax.jit(jax.vmap(lambda x: fit(js.cluster_stratify(x, pool=clusters), covariance=None)))
    fits = one(np.stack([X, with_nan(X)]))
    assert fits.coef[0, 0] == pytest.approx(WEIGHTS @ Y / 100)
    assert fits.status.tolist() == [js.Status.OK, js.Status.BAD_INPUT]
    with pytest.raises(js.InputError, match=r"traced `pool`.*js\.Clusters"):
        jax.jit(lambda pool: js.cluster_stratify(X, pool=pool))(POOL)


def test_a_row_of_count_zero_may_hold_anything():
    weightings = [js.cluster_stratify(x, pool=POOL, k=3) for x in (X, with_nan(X))]
    clean, holed = (fit(weighting, counts=np.arange(100) != 7) for weighting in weightings)
    assert holed.coef == clean.coef


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (with_nan(X), {}, "`features` has a missing .* row 7"),
        (sparse.csr_array(with_nan(X)), {}, "`features` has a missing .* row 7"),
        (X, {"pool": with_nan(POOL)}, "`pool` has a missing .* row 7"),
        (X[:90], {}, "`y` has 100 rows and `features` has 90"),
        (X, {"base_weights": np.ones(9)}, "`features` has 100 rows and `base_weights` has 9"),
        (X[:, 0], {}, "`features` has 1 columns, but `pool` has 2"),
        (X, {"pool": POOL[:0]}, "`pool` has no rows"),
        (["a"] * 100, {}, "`features` must be numeric"),
        (X, {"k": 0}, "`k` must be a whole number"),
        (X, {"k": 3001}, "the pool's 3000 rows"),
        (X, {"seed": None}, "`seed` must be a whole number"),
    ],
)
def test_bad_input_is_refused(features, options, message):
    with pytest.raises(js.InputError, match=message):
        fit(js.cluster_stratify(features, **{"pool": POOL} | options))


def test_a_k_that_contradicts_fitted_clusters_is_refused():
    with pytest.raises(js.InputError, match="`k` is 4, but `pool` holds 3"):
        js.cluster_stratify(X, pool=js.Clusters(POOL, 3), k=4)


@pytest.mark.filterwarnings("error")
def test_more_clusters_than_distinct_rows_need_no_filter_of_warnings(monkeypatch):
    monkeypatch.setattr("warnings.simplefilter", lambda *_, **__: None)
    pool = np.repeat([[0.3, 1], [0.1 + 0.2, 1], [5, 1], [5, 2]], 25, axis=0)
    assert sorted(np.bincount(js.Clusters(pool, 10).labels)) == [25, 25, 50]

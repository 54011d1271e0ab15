"""The tables and columns of polars and pyarrow, in formulas and in place of arrays."""

import datetime

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from frames.reviews import FORMULA, TERMS, arrays, assert_same, clean_fit, reviews

import jaxstrat as js
from jaxstrat._input.categories import categorize
from jaxstrat._input.containers import as_data

TABLE = reviews()
X, Y, LABELED = arrays(TABLE)
KINDS = {"polars": pl.DataFrame, "table": pa.table, "batch": pa.RecordBatch.from_pydict}
each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def columns(frame):
    return {name: [None if pd.isna(v) else v for v in values] for name, values in frame.items()}


def assert_equal_trees(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(a, b)


@each_kind
def test_a_formula_takes_them_as_data_pool_marginal_and_new_rows(make):
    table, labels = make(columns(TABLE)), make(columns(TABLE.dropna()))
    fit = js.fit_formula(FORMULA, table, strata="judge")
    assert_same(fit, clean_fit())
    assert_same(js.fit_formula(FORMULA, labels, strata="judge", pool=table), clean_fit())
    counts = make(columns(TABLE.judge.value_counts().reset_index()))
    exact = js.fit_formula(FORMULA, labels, strata="judge", marginal=counts)
    np.testing.assert_allclose(exact.coef, clean_fit().coef, rtol=1e-7)
    np.testing.assert_allclose(fit.predict(table[:1]).estimate, 1 / (1 + np.exp(-X[0] @ fit.coef)))


@each_kind
def test_null_and_nan_are_empty_and_long_integers_stay_apart(make, unfitted):
    table = make({"y": [1.0, np.nan, None, 2, 7], "id": [2**62, None, None, 2**62 + 1, 2**62]})
    for data in table, {name: table[name] for name in ("y", "id")}:
        fit = unfitted("y ~ 1", data, groups="id").fit
        assert list(fit.y) == [1, 2, 7]
        assert list(pd.factorize(fit.groups)[0]) == [0, 1, 0]
    with pytest.raises(js.InputError, match="row 1 of the table, column 'id' is empty"):
        unfitted("y ~ 1", table, strata="id")


@each_kind
def test_booleans_dates_and_lists_in_a_formula(make, unfitted):
    day = datetime.date(2024, 3, 1)
    table = make({"y": [True, None, False], "day": [day] * 3, "turns": [[1], [], None]})
    assert list(unfitted("y ~ 1", table, "logistic").fit.y) == [1, 0]
    for term, message in ("day", "holds dates"), ("turns", "holds lists"):
        with pytest.raises(js.InputError, match=message):
            unfitted(f"y ~ {term}", table)


def test_a_name_that_two_arrow_columns_share_is_refused(unfitted):
    table = pa.table([[1, 2], [3.5, 4], [1.0, 7]], names=["a", "a", "y"])
    with pytest.raises(js.InputError, match="are called 'a'"):
        unfitted("y ~ a", table)


def test_an_enum_keeps_its_order_and_a_categorical_is_sorted(unfitted):
    grades = ["low", "middle", "high"]
    y = pl.Series(["high", "low", None, "middle"], dtype=pl.Enum(grades))
    given = {"y": y, "g": pl.Series(["z", "a", "a", "z"], dtype=pl.Categorical)}
    for data in pl.DataFrame(given), given:
        fit = unfitted("y ~ g", data, "ordinal")
        assert fit.classes == tuple(grades)
        assert list(fit.fit.y) == [2, 0, 1]
        assert fit.fit.x.tolist() == [[1], [0], [1]]


@each_kind
def test_the_array_interface_takes_them_with_their_names(make):
    x = make(dict(zip(TERMS, X[LABELED].T, strict=True)))
    labels, pool = make({"y": Y, "judge": list(TABLE.judge[LABELED])}), make(columns(TABLE))
    weighting = js.post_stratify(labels["judge"], pool=pool["judge"])
    fit = js.fit(js.models.logistic(), x, labels["y"], weighting)
    assert_same(fit, clean_fit())
    assert list(fit.names) == TERMS


@each_kind
def test_columns_are_matched_by_name_as_in_pandas(make):
    own = {"a": [0, 1, 1, 0], "b": [5, 5, 7, 7]}
    pool = {"other": [9] * 5, "b": [5, 7, 7, 7, 5], "a": [0, 0, 1, 1, 1]}
    shares = pd.DataFrame(pool)[["b", "a"]].value_counts()
    for weighting in (
        lambda make: js.post_stratify(make(own), pool=make(pool)),
        lambda make: js.post_stratify(make(own), marginal=shares),
        lambda make: js.calibrate(make(own), pool=make(pool)),
        lambda make: js.calibrate(make(own), means=make({"b": [6.2], "a": [0.6]})),
        lambda make: js.learned(make(own), pool=make(pool), pool_x=make(pool)),
    ):
        assert_equal_trees(weighting(make), weighting(pd.DataFrame))
    counts = make({"no": [1, 3], "yes": [1, 1]})
    np.testing.assert_allclose(js.tables.joint(counts, [1, 1]), [[0.25, 0.25], [0.375, 0.125]])


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(["a", None, "b"], dtype=pl.Enum(["b", "a"])),
        pl.Series([2**62, None, 2**62 + 1]),
        pa.array([2**62, None, 2**62 + 1]),
        pa.chunked_array([pa.array(["a", None, "b"]).dictionary_encode()]),
        pa.table({"a": [2**62, 0, 2**62 + 1], "b": [0.5, None, 0.5]}),
    ],
)
def test_a_null_is_no_category_and_merges_no_others(column):
    found = categorize(column, "groups")
    assert list(found.missing) == [False, True, False]
    assert found.codes[0] != found.codes[2]


@each_kind
def test_what_is_no_number_is_refused_with_its_row(make):
    for column, message in (
        ([1, None, 3], "row 1"),
        ([datetime.date(2024, 3, 1)] * 3, "must be numeric"),
        ([None, None, "a"], "row 2 holds 'a'"),
    ):
        with pytest.raises(js.InputError, match=message):
            js.fit(js.models.linear(), make({"one": [1.0] * 3, "x": column}), [1.0, 2, 4])


@pytest.mark.parametrize("make", [pl.Series, pa.array])
def test_a_pair_of_columns_is_a_pair(make):
    time, event = as_data((make([1.5, 2.0, 3.0]), make([True, False, True])), "y")
    assert (list(time), list(event)) == ([1.5, 2, 3], [1, 0, 1])


@pytest.mark.filterwarnings("error")
def test_a_lazy_frame_is_refused():
    lazy = pl.LazyFrame({"y": [1.0, 2.0]})
    for call in (
        lambda: js.fit_formula("y ~ 1", lazy),
        lambda: js.fit(js.models.linear(), lazy, [1.0, 2.0]),
        lambda: js.post_stratify(lazy, marginal={1: 1, 2: 1}),
        lambda: js.post_stratify([1, 2], pool=lazy),
    ):
        with pytest.raises(js.InputError, match=r"Call its collect\(\)"):
            call()


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_an_enum_that_arrow_holds_as_unordered_keeps_its_order(unfitted, tmp_path, use_dictionary):
    """As polars 1.40 exports it."""
    y = pa.array(["high", "lö;w", "middle"]).dictionary_encode()
    field = pa.field("y", y.type, metadata={"_PL_ENUM_VALUES2": "5;lö;w6;middle4;high"})
    table = pa.table([y], pa.schema([field])).append_column("x", [[1, 2, 4]])
    pq.write_table(table, path := tmp_path / "a", use_dictionary=use_dictionary)
    for data in table, path:
        assert list(unfitted("y ~ x", data, "ordinal").fit.y) == [2, 0, 1]


def test_an_arrow_order_of_numbers_is_asked_for_after_parquet(unfitted, tmp_path):
    y = pa.DictionaryArray.from_arrays([0, 1, 2], [3, 1, 2], ordered=True)
    pq.write_table(pa.table({"y": y}), path := tmp_path / "a")
    with pytest.raises(js.InputError, match="order in `levels`"):
        unfitted("y ~ 1", path, "ordinal")

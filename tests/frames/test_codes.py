"""Codes that look like numbers stay apart, and one number in two spellings stays one."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jaxstrat as js

PAIRS = [("3.1", "3.10"), ("011", "11"), (str(2**62), str(2**62 + 1)), ("0" + "9" * 25, "9" * 25)]


def table(first, second, other="7"):
    """The second code comes only after row 1,000. The outcome tells the three apart."""
    y = np.repeat([0.0, 2.0, 1.0], [600, 500, 100])
    return pd.DataFrame({"y": y, "code": np.array([first, second, other])[y.astype(int)]})


def is_same_split(codes, y):
    return len(set(zip(codes, y, strict=True))) == len(set(codes)) == len(set(y))


@pytest.mark.parametrize("pair", PAIRS)
def test_codes_stay_apart_wherever_they_are_used(unfitted, save, pair):
    data = table(*pair)
    path = save(data.to_csv(index=False) + "\n")  # a blank row makes pandas read floats
    assert is_same_split(unfitted("y ~ 1", path, strata="code").weighting.strata, data.y)
    assert is_same_split(unfitted("y ~ 1", path, groups="code").groups, data.y)
    assert set(unfitted("code ~ 1", path, "softmax").classes) == {*pair, "7"}
    assert unfitted("code ~ y", path, "ordinal", levels=[pair[0], pair[1], 7]).y.sum() == 1100
    levels = unfitted("y ~ 0 + C(code)", path)
    for y, code in enumerate([*pair, "7"]):
        np.testing.assert_array_equal(
            levels.x[:, levels.names.index(f"C(code)[{code}]")], data.y == y
        )
    np.testing.assert_array_equal(
        unfitted(f"y ~ I(code == '{pair[1]}')", path).x[:, 1], data.y == 1
    )

    only_second = js.frames._files.reading.read_file(save(f"code\n{pair[1]}\n", "new.txt"))
    np.testing.assert_array_equal(levels._coding.matrix(only_second)[0], levels.x[-1])


def test_learn_has_a_feature_for_each_code(unfitted, save):
    data = table("3.1", "3.10")
    fit = unfitted("y ~ 1", save(data.to_csv(index=False)), learn="code")
    assert is_same_split(list(map(tuple, np.asarray(fit.weighting.features))), data.y)


@pytest.mark.parametrize("pair", [("1000", "1e3"), ("0.5", "0.50")])
@pytest.mark.parametrize("option", ["strata", "groups"])
def test_spellings_that_may_be_one_code_are_kept_apart_with_a_warning(unfitted, save, pair, option):
    with pytest.warns(js.JaxstratWarning, match="equal as numbers, and were kept apart"):
        unfitted("y ~ 1", save(table(*pair).to_csv(index=False)), **{option: "code"})


def test_codes_that_are_used_as_numbers_are_pointed_out(unfitted, save):
    path = save(table("3.1", "3.10").to_csv(index=False))
    with pytest.warns(js.JaxstratWarning, match=r"'3.1', '3.10' are equal.* C\(code\)"):
        unfitted("y ~ code", path)
    with pytest.warns(js.JaxstratWarning, match="two ways, as '3.1', '3.10'"):
        assert js.read_table(path).code.nunique() == 3
    with pytest.raises(js.InputError, match="Give the order"):
        unfitted("code ~ y", path, "ordinal")


@pytest.mark.parametrize(("pair", "other"), [(("1", "1.0"), "7"), (("0", "-0.00"), "NA")])
def test_a_zero_fraction_makes_no_other_code(unfitted, save, pair, other):
    data = table(*pair, other)
    path = save(data.to_csv(index=False))
    assert is_same_split(unfitted("y ~ 1", path, strata="code").weighting.strata, data.y == 2)
    assert unfitted("y ~ C(code)", path).names == ["Intercept", f"C(code)[T.{other}]"]
    assert js.read_table(path).code.dtype == float


def test_a_measurement_may_be_written_to_any_number_of_places(save):
    values = np.random.default_rng(0).normal(size=300).round(1)
    written = [f"{value:.{1 + row % 2}f}" for row, value in enumerate(values)]
    np.testing.assert_array_equal(js.read_table(save("\n".join(["x", *written]))).x, values)


@pytest.mark.parametrize(
    ("own", "theirs", "expected"),
    [
        (["0.50", "1.00"], ["0.5", "1", "1"], {"0.50": 1, "1": 2}),
        (["1.0", "2.0"], ["1", "2", "2"], {"1": 1, "2": 2}),
        (["3.10", "3.11"], ["3.1", "3.10", "3.10", "3.11"], {"3.1": 1, "3.10": 2, "3.11": 1}),
        (["3.1", "3.9"], ["3.10", "3.9"], {"3.1": 0, "3.10": 1, "3.9": 1}),
    ],
)
def test_a_pool_is_matched_by_number_unless_it_holds_codes(unfitted, save, own, theirs, expected):
    path = save(f"y,code\n0,{own[0]}\n1,{own[1]}\n")
    pool = save("\n".join(["code", *theirs]), "pool.txt")
    strata = unfitted("y ~ 1", path, strata="code", pool=pool).weighting
    assert dict(zip(strata.names, strata.totals, strict=True)) == expected


def test_long_identifiers_in_a_data_frame(unfitted):
    data = table(2**62, 2**62 + 1, 7).assign(half=0.5)
    assert unfitted("y ~ C(code)", data).x.shape[1] == 3
    both = data[["code", "half"]]
    assert is_same_split(js.post_stratify(both, pool=both).strata, data.y)


@pytest.mark.parametrize("keys", [["a", "b"], ["b", "a"], ["B", "A"], ["b", None]])
def test_shares_are_matched_to_columns_by_name(unfitted, keys):
    data = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [1.0, 2, 3, 4]})
    shares = data.set_index(["a", "b"] if keys[0] == "a" else ["b", "a"]).y.rename_axis(keys)
    by_formula = unfitted("y ~ 1", data, strata=["a", "b"], marginal=shares).weighting
    for strata in by_formula, js.post_stratify(data[["a", "b"]], marginal=shares):
        np.testing.assert_array_equal(strata.totals[strata.strata], data.y)
    counts = data.set_index(["a", "b"])
    np.testing.assert_allclose(js.tables.joint(counts, shares)[:, 0], data.y / 10)


@pytest.mark.parametrize("levels", [["2", "10", "1"], [2, 10, 1], [2.5, 0.5, 1.0]])
def test_parquet_keeps_levels_as_levels(unfitted, save, levels):
    data = table(*levels).astype({"code": "category"})
    path = save(data.to_parquet())
    for source in path, js.read_table(path), pa.table(data).to_pandas(types_mapper=pd.ArrowDtype):
        fit = unfitted("y ~ code", source)
        np.testing.assert_array_equal(
            fit.x, np.c_[np.ones(1200), pd.get_dummies(data.code, drop_first=True)]
        )


def test_digits_that_are_stored_as_text_get_a_slope_with_a_warning(unfitted, save):
    data = table("1", "2", "10")
    for source in data, save(data.to_parquet()):
        with pytest.warns(js.JaxstratWarning, match=r"stored as text .* C\(code\) for levels"):
            unfitted("y ~ code", source)


def test_an_order_that_parquet_does_not_store_is_asked_for(unfitted, save):
    def ordered(levels):
        return table(*sorted(levels)).astype({"code": pd.CategoricalDtype(levels, ordered=True)})

    assert ordered([3, 2, 1]).to_parquet() == ordered([1, 2, 3]).to_parquet()
    path = save(ordered([3, 2, 1]).to_parquet())
    told = "does not hold the order of '1', '2', '3'"
    with pytest.raises(js.InputError, match=told):
        unfitted("code ~ y", path, "ordinal")
    with pytest.raises(js.InputError, match="code > 1"):
        unfitted("y ~ I(code > 1)", path)
    with pytest.warns(js.JaxstratWarning, match=told):
        assert not js.read_table(path).code.cat.ordered
    with pytest.raises(js.InputError, match=told):
        plain = ordered(["3", "2", "1"]).to_parquet(use_dictionary=False)
        unfitted("code ~ y", save(plain, "plain"), "ordinal")
    assert unfitted("code ~ y", path, "ordinal", levels=[3, 2, 1]).classes == ("3", "2", "1")
    path = save(ordered(["3", "2", "1"]).to_parquet())
    assert unfitted("code ~ y", path, "ordinal").classes == ("3", "2", "1")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"${i}" for i in range(30)], "can't use their order"),
        ([f"{i + 1}/3/2024" for i in range(30)], "can't use their order"),
        ([f"March {i + 1}, 2024" for i in range(30)], "can't use their order"),
        (["pass", "PASS", "fail"] * 10, "differ only in letter case"),
    ],
)
def test_learn_points_out_text_that_it_takes_at_face_value(unfitted, values, message):
    with pytest.warns(js.JaxstratWarning, match=message):
        unfitted("y ~ 1", {"y": np.arange(60.0), "text": values * 2}, learn="text")

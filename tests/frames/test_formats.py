"""JSON Lines, JSON, Stata and gzip."""

import gzip
import io
import json
import pickle
import tarfile

import numpy as np
import pandas as pd
import pytest
from frames.reviews import FORMULA, arrays, assert_same, clean_fit, reviews

import jaxstrat as js
from jaxstrat import cli

TABLE = reviews()
RECORDS = json.loads(TABLE.to_json(orient="records"))
CSV = TABLE.to_csv(index=False).encode()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def stata(table, version=118, **options):
    stream = io.BytesIO()
    table.to_stata(stream, version=version, write_index=False, **options)
    return stream.getvalue()


def cells(column):
    return [None if pd.isna(value) is True else value for value in column.astype(object)]


def tar():
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        member = tarfile.TarInfo("a.csv")
        member.size = len(CSV)
        archive.addfile(member, io.BytesIO(CSV))
    return stream.getvalue()


LINES = lines(RECORDS)
PACKED = gzip.compress(CSV)
SAME = {
    "lines": LINES,
    "absent keys": lines({k: v for k, v in row.items() if v is not None} for row in RECORDS),
    "unused nested values": lines(row | {"turns": [{"a": 1}], "more": {}} for row in RECORDS),
    "windows": ("\n" + LINES).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf-16": LINES.encode("utf-16"),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in RECORDS),
    "list": json.dumps(RECORDS, indent=1, ensure_ascii=False),
    "under a key": json.dumps({"version": 2, "tags": ["a"], "rows": RECORDS}),
    "lists of columns": json.dumps({key: [row[key] for row in RECORDS] for key in TABLE}),
    **{orient: TABLE.to_json(orient=orient) for orient in ("columns", "split", "table")},
    **{f"stata {version}": stata(TABLE, version) for version in (114, 117, 118, 119)},
    "stata big-endian": stata(TABLE, 114, byteorder=">"),
    "stata labels": stata(TABLE.astype("category").assign(length=TABLE.length)),
    "gzip csv": PACKED,
    "gzip in two parts": gzip.compress(CSV[:999]) + gzip.compress(CSV[999:]),
    "gzip lines": gzip.compress(LINES.encode()),
    "gzip stata": gzip.compress(stata(TABLE)),
    "gzip parquet": gzip.compress(TABLE.to_parquet()),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_gives_the_arrays_built_by_hand(save, unfitted, content):
    path, (x, y, labeled) = save(content), arrays(TABLE)
    for data in path, js.read_table(path):
        fit = unfitted(FORMULA, data, "logistic").fit
        np.testing.assert_array_equal(fit.x, x[labeled])
        np.testing.assert_array_equal(fit.y, y)


def test_the_pool_the_marginal_new_rows_and_the_command_take_them(save, capsys):
    data = save(stata(TABLE.dropna()), "labels.dta")
    pool = save(SAME["gzip lines"], "pool.gz")
    fit = js.fit_formula(FORMULA, data, strata="judge", pool=pool)
    assert_same(fit, clean_fit())
    expected = 1 / (1 + np.exp(-arrays(TABLE)[0][0] @ clean_fit().coef))
    assert fit.predict(save(lines(RECORDS[:1]))).estimate.to_dict() == pytest.approx({1: expected})

    counts = save(TABLE.judge.value_counts().reset_index().to_json(), "counts.json")
    cli.main(["fit", str(data), FORMULA, "--strata=judge", f"--marginal={counts}", "--json"])
    found = [row["estimate"] for row in json.loads(capsys.readouterr().out)["coefficients"]]
    np.testing.assert_allclose(found, clean_fit().coef, rtol=1e-7)


@pytest.mark.parametrize(
    "values",
    [
        ["011", "11", None, "NA", "1e3"],
        [1234567890123456789, None, 1234567890123456788],
        [0.1 + 0.2, 5e-324, 1.2345678901234567e300, 3, None],
        [1700000000, 1700000001],
        ["2024-03-01", "a\u2028b"],
        [True, None, False],
        [[1, 2], {"a": 1}, None],
    ],
)
def test_json_values_come_back_exactly(save, values):
    text = "\n".join(json.dumps({"created_at": v, "n": 1}, ensure_ascii=False) for v in values)
    assert cells(js.read_table(save(text)).created_at) == values


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([10**24 + 1, 7], [str(10**24 + 1), "7"]),
        ([2**53 + 1, 0.5], [str(2**53 + 1), "0.5"]),
        ([1, "", float("nan")], [1, None, None]),
        (["cut \ud83d", "😀"], ["cut \\ud83d", "😀"]),
    ],
)
def test_json_values_that_no_type_holds(save, values, expected):
    assert cells(js.read_table(save(lines({"a": v} for v in values))).a) == expected


def test_long_identifiers_and_booleans_beside_nulls_reach_the_fit(save, unfitted):
    rows = [{"id": 2**62 + i // 2, "y": i % 3 == 0} for i in range(6)] + [{"id": None, "y": None}]
    fit = unfitted("y ~ 1", save(lines(rows)), "logistic", groups="id").fit
    assert list(fit.y) == [1, 0, 0, 1, 0, 0]
    assert list(pd.factorize(fit.groups)[0]) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("first", ["[id]", "{name}", "[1]", "{}", '["a"]', "[[x]]", "BZh1", "s"])
def test_a_csv_may_start_like_another_format(save, first):
    assert js.read_table(save(f"{first},y\n1,2\n")).to_dict("list") == {first: [1], "y": [2]}


def with_line(number, text):
    rows = LINES.splitlines()
    return "\n".join([*rows[: number - 1], text, *rows[number:]])


REFUSED = {
    "starts on line 7 of": with_line(7, '{"length": 1,'),
    "starts on line 1 of": with_line(1, "{'length': 1}"),
    "line 1 .*line 1, character 1": "// exported\n" + LINES,
    "starts on line 600 of": LINES[:-9],
    "line 4, character 3": '[\n {"a": 1},\n {"a": 2}\n  {"a": 3}]',
    "Row 7 of data.txt is '3', not an object": with_line(7, "3"),
    "Row 1 .* not an object": TABLE.to_json(orient="values"),
    "row 9 .* 'length' holds 'x'": "\n\n" + with_line(7, json.dumps(RECORDS[6] | {"length": "x"})),
    "row 601 .* 'judge' is empty": json.dumps([*RECORDS, {}]),
    "'topic' holds lists": with_line(7, json.dumps(RECORDS[6] | {"topic": ["a"]})),
    "Row 7 .* 'judge' two different": with_line(7, '{"judge": "pass", "judge": "fail"}'),
    "line 7 .* nested too deeply": with_line(7, "[" * 200_000),
    "line 7 .* thousands of digits": with_line(7, "1" * 5000),
    "rows or for columns": TABLE.to_json(orient="index"),
    "tables under 'train', 'test'": json.dumps({"train": RECORDS, "test": RECORDS}),
    r"differ in length \(1, 2\)": '{"a": [1, 2], "b": [1]}',
    "Row 2 .* one value for each": '{"columns": ["a", "b"], "data": [[1, 2], [3]]}',
    "no rows of data": "[]",
    "10,001 columns": lines({str(i): 1} for i in range(10_001)),
    "20,000 rows and 6,000 columns": lines({str(i % 6000): 1} for i in range(20_000)),
    "row 1 of data.txt, column 'judge' is empty": stata(TABLE.assign(judge=["", *"a" * 599])),
    "not a whole Stata file .its end": SAME["stata labels"][:-40],
    "not a whole Stata": stata(TABLE, 114)[:2000],
    "cut off or damaged .Compressed file ended": PACKED[:-20],
    "cut off or damaged .CRC": PACKED[:-8] + bytes(4) + PACKED[-4:],
    "cut off or damaged .Error": PACKED[:10] + b"\xff" + PACKED[11:],
    "one gzip": gzip.compress(PACKED),
    "Unpack it": tar(),
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_is_refused(save, message, content):
    with pytest.raises(js.InputError, match=message):
        js.fit_formula(FORMULA, save(content), strata="judge")


@pytest.mark.parametrize("kind", ["lines", "stata 118", "gzip parquet"])
def test_options_of_other_formats(save, kind):
    path = save(SAME[kind])
    for option in {"sheet": "a"}, {"header_row": 2}:
        with pytest.raises(js.InputError, match=f"Drop `{min(option)}`"):
            js.read_table(path, **option)
    found = js.read_table(path, sep=";", decimal=",")
    assert "`sep` was not used" in found.attrs["notes"][0]
    assert cells(found.length) == list(TABLE.length)


GRADES = {3: "high", 1: "low", 2: "middle", 4: "never given"}


def test_value_labels_are_levels_in_the_order_of_their_codes(save, unfitted):
    table = pd.DataFrame({"y": [3, 1, 2, np.nan, 1, 3], "g": [2, 2, 1, 3, 3, 1]})
    path = save(stata(table, value_labels={"y": GRADES, "g": GRADES}))
    fit = unfitted("y ~ g", path, "ordinal")
    assert fit.classes == ("low", "middle", "high")
    assert list(fit.fit.y) == [2, 0, 1, 0, 2]
    assert fit.fit.x.tolist() == [[1, 0], [1, 0], [0, 0], [0, 1], [0, 0]]


def test_partly_labelled_and_repeated_labels_are_warned_of_if_used(save, unfitted):
    table = pd.DataFrame({"y": [1.5, 2, 7], "age": [30, 99, 41], "job": [2, 1, 3]})
    labels = {"age": {99: "refused"}, "job": {1: "other", 2: "cook", 3: "other"}}
    path = save(stata(table, value_labels=labels))
    unfitted("y ~ 1", path)
    with pytest.warns(js.JaxstratWarning, match="'age' .* only some .*99 = refused"):
        assert list(unfitted("y ~ age", path).fit.x[:, 1]) == [30, 99, 41]
    with pytest.warns(js.JaxstratWarning) as told:
        assert cells(js.read_table(path).job) == ["cook", "other (1)", "other (3)"]
    assert "kept apart" in str(told[1].message)


def test_every_missing_value_of_stata_is_empty_even_with_a_label(save):
    table = pd.DataFrame({"a": np.int8([1, 77, 78, 79, 2]), "b": np.int8([100, 1, 1, 1, 1])})
    raw = stata(table, value_labels={"a": {1: "no", 2: "yes", 2_147_483_622: "refused"}})
    raw = raw.replace(bytes([77, 1, 78, 1, 79]), bytes([101, 1, 102, 1, 127]))  # ., .a and .z
    found = js.read_table(save(raw))
    assert cells(found.a) == ["no", None, None, None, "yes"]
    assert list(found.a.cat.categories) == ["no", "yes"]
    assert (found.b * 2)[0] == 200


def test_a_float_of_stata_counts_as_it_prints(save, unfitted):
    path = save(stata(pd.DataFrame({"y": [1.0, 2, 7], "p": np.float32([0.7, 0.1, 0.7])})))
    fit = unfitted("y ~ I(p >= 0.7)", path, strata="p", marginal={0.1: 1, 0.7: 3}).fit
    assert list(fit.x[:, 1]) == [1, 0, 1]
    assert fit.weighting.names == ("0.1", "0.7")


@pytest.mark.parametrize("version", [114, 117])
@pytest.mark.parametrize(
    ("saved_in", "encoding", "words"),
    [
        ("cp1251", "cp1251", ["да", "не\nзнаю"]),
        ("cp1252", None, ["Can’t say", "5 € à…"]),
        ("utf-8", None, ["sûr", "数学"]),
    ],
)
def test_old_stata_text_is_in_a_code_page(save, version, saved_in, encoding, words):
    stored = [word.encode(saved_in).decode("latin-1") for word in words]
    table = pd.DataFrame({"k": np.int8([1, 2]), "text": stored})
    raw = stata(table, version, value_labels={"k": dict(enumerate(stored, 1))})
    found = js.read_table(save(raw), encoding=encoding)
    assert cells(found.text) == words
    assert cells(found.k) == [word.replace("\n", " ") for word in words]


@pytest.mark.parametrize("unmeasured", [1, 300])
@pytest.mark.parametrize("word", [False, True])
def test_a_boolean_among_measurements_is_no_number(save, unfitted, word, unmeasured):
    y = [0.0, 1.0, *np.arange(30) / 7 + 2, *[word] * unmeasured]
    for data in save(lines({"y": value} for value in y)), {"y": np.array(y, dtype=object)}:
        with pytest.raises(js.InputError, match=f"holds '{word}', which is not a number"):
            unfitted("y ~ 1", data)


def test_a_count_among_many_noes_is_refused_and_a_0_is_a_no(save, unfitted):
    with pytest.raises(js.InputError, match="holds '3', which is not yes or no"):
        unfitted("y ~ 1", save(lines({"y": v} for v in [0, 3, False, False, False])))
    mixed = save(lines({"y": v} for v in [0, True, False, 1]))
    assert list(unfitted("y ~ 1", mixed, "logistic").fit.y) == [0, 1, 0, 1]


def test_a_format_that_is_not_read_is_named(save):
    TABLE.to_feather(feather := io.BytesIO())
    np.save(array := io.BytesIO(), np.arange(4))
    for name, raw in ("Feather", feather), ("NumPy", array), ("pickle", pickle.dumps(TABLE)):
        with pytest.raises(js.InputError, match=f"is a {name}.* Save its table as CSV"):
            js.read_table(save(raw if name == "pickle" else raw.getvalue()))


def test_old_stata_dates_that_pandas_leaves_as_objects(save):
    raw = stata(pd.DataFrame({"t": pd.to_datetime([0, None])}), 114, convert_dates={"t": "tc"})
    with pytest.warns(UserWarning, match="%tC"):
        assert cells(js.read_table(save(raw.replace(b"%tc", b"%tC"))).t) == [3653 * 864e5, None]

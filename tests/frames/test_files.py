"""Files as people save them give the clean table's fit, or a message."""

import io
import unicodedata
from csv import field_size_limit

import numpy as np
import pandas as pd
import pytest
from frames.reviews import FORMULA, assert_same, changed, clean_fit, reviews

import jaxstrat as js

TABLE = reviews()
CLEAN = TABLE.to_csv(index=False)
LINES = CLEAN.splitlines(keepends=True)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",")


def csv(table, **options):
    return table.to_csv(index=False, **options)


def with_line(number, text):
    return "".join([*LINES[: number - 1], text + "\n", *LINES[number:]])


def in_any_case(column, yes, no, is_yes):
    cases = [str.lower, str.upper, str.title, str.swapcase] * 150
    words = [case(yes if flag else no) for case, flag in zip(cases, is_yes, strict=True)]
    return pd.Series(words).where(column.notna())


def workbook(*sheets, **options):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        for i, sheet in enumerate(sheets):
            sheet.to_excel(writer, sheet_name=f"s{i}", index=False, **options)
    return buffer.getvalue()


SAME = {
    "clean": CLEAN,
    "semicolons": csv(TABLE, sep=";"),
    "tabs": csv(TABLE, sep="\t"),
    "decimal commas": GERMAN,
    "quoted decimal commas": csv(TABLE, decimal=","),
    "tabs and decimal commas": csv(TABLE, sep="\t", decimal=","),
    "thousands commas": csv(TABLE.assign(length=TABLE.length.map("{:,}".format))),
    "thousands points": csv(
        TABLE.assign(length=[f"{v:_}".replace(".", ",").replace("_", ".") for v in TABLE.length]),
        sep=";",
    ),
    "minus signs": CLEAN.replace("-", "−"),
    "separator line": "sep=;\n" + GERMAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": csv(TABLE, sep="\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "two forms of an accent": CLEAN.replace("é", unicodedata.normalize("NFD", "é"), 50),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Reviews, March\n\n" + GERMAN,
    "padded title": '"Reviews\nof March",,,\n,,,\n' + CLEAN,
    "comments": "# from the archive, unsorted\n" + CLEAN,
    "two header rows": "Item,,Verdict,\n" + CLEAN,
    "row names": TABLE.to_csv(),
    "blank rows": "\n" + "".join(LINES[:9]) + "\n  \n,,,\n" + "".join(LINES[9:]) + "\n\n",
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "all quoted": csv(TABLE, quoting=1),
    "trailing separator": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "long cells": csv(TABLE.assign(text=['a; "b",\nc' * 20_000] + ["d; e"] * 599)),
    "as R writes it": csv(TABLE, na_rep="NA", quoting=2),
    "yes and no": csv(
        TABLE.assign(human=in_any_case(TABLE.human, "yes", "no", TABLE.human == "yes"))
    ),
    "true and false": csv(
        TABLE.assign(
            human=in_any_case(TABLE.human, "True", "False", TABLE.human == "yes"),
            judge=in_any_case(TABLE.judge, "True", "False", TABLE.judge == "pass"),
        )
    ),
    "strata NA and None": CLEAN.replace("pass", "NA").replace("fail", "None"),
    "strata 01 and 1": CLEAN.replace("pass", "01").replace("fail", "1"),
    "long identifiers": CLEAN.replace("pass", f"{2**60}").replace("fail", f"{2**60 + 1}") + "\n",
    "parquet": TABLE.set_index("judge").to_parquet(),
    "xlsx": workbook(pd.DataFrame({"Read me": ["notes"]}), TABLE.replace("pass", "NA"), startrow=2),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_gives_the_clean_result(save, content):
    path = save(content)
    for data in path, js.read_table(path):
        assert_same(js.fit_formula(FORMULA, data, strata="judge"), clean_fit())


REFUSED = {
    "row 12 .* 'length' holds 'n.d.'": "Title\n\n" + with_line(10, "n.d.,code,pass,"),
    "row 10 .* 'length' holds 'x'": with_line(10, "x,code,pass,")
    .replace(",", ";")
    .replace(".", ","),
    "row 10 .* 'judge' is empty": with_line(10, "1,code,,yes"),
    "row 5 .* 'human' holds '#DIV/0!'": workbook(changed(TABLE, 3, "human", "#DIV/0!")),
    "Row 10 .* more cells": with_line(10, "1,5,code,pass,"),
    "Row 2 .* more cells": with_line(2, "1,5,code,pass,yes"),
    "Row 2 of": "x,y\n1,2,3\n4\n",
    "too many cells": "x,y\n1,2\n1,2\n3,4,5\n6\n",
    "quotation mark in row 10": with_line(10, '1,"code,pass,\n2,code,pass,\n3,"code,pass,'),
    "looks like a total": CLEAN + "Total,,,\n",
    "is empty": "\n\n",
    "no rows of data": LINES[0],
    "Name its encoding": bytes(range(256)) * 4,
    "is not text in UTF-8": b"\xef\xbb\xbfy,g\n1,Z\xc3\xbcrich\n2,caf\xe9\n",
    "not a readable xlsx": workbook(TABLE.head())[:300],
    "not a whole Parquet": TABLE.to_parquet()[:300],
    "old or encrypted Excel": b"\xd0\xcf\x11\xe0",
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_is_refused(save, message, content):
    with pytest.raises(js.InputError, match=message):
        js.fit_formula(FORMULA, save(content), strata="judge")


def test_a_short_row_is_pointed_out(save):
    with pytest.warns(js.JaxstratWarning, match="1 row with too few cells, first row 3"):
        fit = js.fit_formula(FORMULA, save(with_line(3, LINES[2][:-2])), strata="judge")
    assert_same(fit, clean_fit())


def test_what_was_guessed_is_in_the_notes(save):
    notes = js.fit_formula(
        FORMULA, save(("T\n\n" + CLEAN).encode("cp1252")), strata="judge"
    ).notes()
    assert "Skipped 2 rows above the column names in data.txt." in notes
    assert any("Windows-1252" in note for note in notes)


@pytest.mark.parametrize(
    ("content", "point", "comma"),
    [
        ("x;z\n1,250;a\n2;b\n", [1250, 2], [1.25, 2]),
        ("x;z\n1.250;a\n2;b\n", [1.25, 2], [1250, 2]),
        ('x,z\n"1,250",a\n2,b\n', [1250, 2], [1.25, 2]),
    ],
)
def test_an_ambiguous_mark_needs_the_flag(save, content, point, comma):
    doubt = r"row 2 .* decimals or thousands.* `decimal`"
    with pytest.raises(js.InputError, match=doubt):
        js.fit_formula("x ~ 1", save(content), "mean")
    with pytest.warns(js.JaxstratWarning, match=doubt + ".* left as text"):
        assert js.read_table(save(content)).x[1] == "2"
    for mark, expected in (".", point), (",", comma):
        assert list(js.read_table(save(content), decimal=mark).x) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [("x;z\n1.250;0,5\n", 1250), ("x;z\n1,250;0,5\n", 1.25), ("x,z\n1.250,a\n", 1.25)],
)
def test_the_rest_of_the_file_can_settle_the_mark(save, content, expected):
    assert list(js.read_table(save(content)).x) == [expected]


@pytest.mark.parametrize(
    ("content", "flag", "option"),
    [
        ("x;a,b\n1;c,d\n", "`sep`", {"sep": ";"}),
        (workbook(*(pd.DataFrame({c: [1], "z": [2]}) for c in "wx")), "`sheet`", {"sheet": "s1"}),
        ("made,today\nx,z\n1,2\n", "`header_row`", {"header_row": 2}),
        ("x,z\n1,、\n".encode("shift-jis"), "`encoding`", {"encoding": "shift-jis"}),
    ],
    ids=["sep", "sheet", "header-row", "encoding"],
)
def test_the_message_names_the_option_that_settles_it(save, content, flag, option):
    with pytest.raises(js.InputError, match=flag):
        js.fit_formula("x ~ 1", save(content), "mean")
    assert list(js.read_table(save(content), **option).x) == [1]


@pytest.mark.parametrize("letter", "éüßñø€°µ’")
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_tiny_file_with_one_unusual_letter(save, letter, encoding):
    table = js.read_table(save(f"x,z\n1,{letter}\n".encode(encoding)))
    assert table.to_dict("list") == {"x": [1], "z": [letter]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y\n1.5\n\n2\n", {"y": [1.5, 2]}),
        ('y\n"1,5"\n"2,5"\n', {"y": [1.5, 2.5]}),
        ("x;y\n1,5;2,5\n", {"x": [1.5], "y": [2.5]}),
        ("Title\n\nx\ty\nDoe, J.\tRoe, K.\n", {"x": ["Doe, J."], "y": ["Roe, K."]}),
        ("x,y\n1,a|b\n2,c|d\n", {"x": [1, 2], "y": ["a|b", "c|d"]}),
        ("id,2024\n1,a|b|c\n2,c|d|e\n", {"id": [1, 2], "2024": ["a|b|c", "c|d|e"]}),
        ("kg, net;cm, net\n" + "1,5;2,5\n" * 9, {"kg, net": [1.5] * 9, "cm, net": [2.5] * 9}),
        ('x,z\n011 ,code \n12," two\nlines "\n', {"x": ["011", "12"], "z": ["code", "two\nlines"]}),
        ("x;Länge, cm\nDoe, J.;2,5\n", {"x": ["Doe, J."], "Länge, cm": [2.5]}),
        ("x,region\n1,NA\n", {"x": [1], "region": ["NA"]}),
    ],
)
def test_small_and_one_column_files(save, content, expected):
    assert js.read_table(save(content)).to_dict("list") == expected


@pytest.mark.parametrize(
    ("content", "sep", "expected"),
    [
        ("y\na; b\nc\nd\n", ",", {"y": ["a; b", "c", "d"]}),
        ("y\n1,5\n2,5\n", ";", {"y": [1.5, 2.5]}),
        ("Gewicht, kg;Länge, cm\n1,5;2,5\n", ";", {"Gewicht, kg": [1.5], "Länge, cm": [2.5]}),
        ("x\ty\n" + "Doe, J.\tRoe, K.\n" * 9, "\t", {"x": ["Doe, J."] * 9, "y": ["Roe, K."] * 9}),
    ],
)
def test_punctuation_that_passes_for_the_separator_asks_for_it(save, content, sep, expected):
    with pytest.raises(js.InputError, match="`sep`"):
        js.read_table(save(content))
    assert js.read_table(save(content), sep=sep).to_dict("list") == expected


@pytest.mark.parametrize("sep", ",;\t")
def test_documents_in_cells_do_not_hide_the_separator(save, sep):
    table = pd.DataFrame({"code": ['f(a, "b");\n\tg(c | d);\n' * 200 + "end"] * 9, "y": range(9)})
    assert js.read_table(save(csv(table, sep=sep))).to_dict("list") == table.to_dict("list")


@pytest.mark.parametrize("padding", ["", " "])
def test_another_encoding_is_not_taken_for_utf_16(save, padding):
    with pytest.raises(js.InputError, match="Name its encoding"):
        js.read_table(save(f"x,z\n1,日本、東京{padding}\n".encode("shift-jis")))


@pytest.mark.parametrize("late", ["011", str(2**60 + 1), "9" * 25])
@pytest.mark.parametrize("last", ["12", ""])
def test_a_code_far_down_keeps_its_column_as_text(save, late, last):
    table = js.read_table(save("code,n\n" + "11,1\n" * 1500 + f"{late},2\n{last},3\n"))
    assert list(table.code[1499:1501]) == ["11", late]
    assert table.n.sum() == 1505


@pytest.mark.parametrize("others", ["1;1", "3.1;0,5"])
def test_a_thousands_mark_far_down_is_not_taken_for_a_decimal_one(save, others):
    start = "price;a;b\n" + f"950;{others}\n" * 1500 + f"1.050;{others}\n"
    with pytest.raises(js.InputError, match=r"row 1502 .* decimals or thousands"):
        js.fit_formula("price ~ 1", save(start), "mean")
    assert js.read_table(save(start), decimal=",").price.iloc[-1] == 1050
    assert list(js.read_table(save(start + "1.100,5;1;1\n")).price[-2:]) == [1050, 1100.5]


def test_the_data_frame_has_the_types_that_the_file_shows(save):
    content = "Title\nage;zip;price;ok;region\n31;01067;1.234,5;TRUE;NA\nNA;80331;−2;FALSE;EU\n"
    table = js.read_table(save(content))
    expected = {
        "age": [31, np.nan],
        "zip": ["01067", "80331"],
        "price": [1234.5, -2],
        "ok": [True, False],
        "region": ["NA", "EU"],
    }
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected))
    assert table.attrs["notes"] == ["Skipped 1 row above the column names in data.txt."]


@pytest.mark.parametrize(
    "option",
    [{"sep": "ab"}, {"decimal": ";"}, {"header_row": 0}, {"header_row": "2"}, {"sheet": "a"}],
)
def test_an_option_without_a_meaning_is_refused(save, option):
    with pytest.raises(js.InputError, match=f"`{next(iter(option))}`"):
        js.read_table(save(CLEAN), **option)


@pytest.mark.parametrize("sep", ";\t|")
def test_decimal_commas_in_short_rows_are_not_the_separator(save, sep):
    content = "x;z;y\n" + "1,5;2,5;1\n" * 10 + "2,5;2,5\n" * 30
    with pytest.warns(js.JaxstratWarning, match="30 rows with too few cells"):
        table = js.read_table(save(content.replace(";", sep)))
    assert table.sum().to_dict() == {"x": 90, "z": 100, "y": 10}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_under_a_japanese_header(save, encoding):
    table = js.read_table(save("温度計の値と湿度の値,x\n1,2\n3,4\n".encode(encoding)))
    assert table.to_dict("list") == {"温度計の値と湿度の値": [1, 3], "x": [2, 4]}


def with_levels(levels, sep=",", decimal="."):
    """A file in which the mean of y is 0, 1, 2 and so on in the levels of z."""
    y = np.add.outer([-0.5, 0.5] * 10, range(len(levels))).ravel()
    return csv(pd.DataFrame({"y": y, "z": levels * 20}), sep=sep, decimal=decimal)


def coefficients(formula, data):
    fit = js.fit_formula(formula, data, "linear")
    return dict(zip(fit.names, np.round(fit.coef, 4).tolist(), strict=True))


def test_a_data_frame_means_what_it_holds_after_an_edit(save):
    table = js.read_table(save(with_levels(["1", "2", "3", "NA"])))
    categories = table.dropna().astype({"z": int}).astype({"z": "category"})
    assert coefficients("y ~ z", categories) == {"Intercept": 0, "z[T.2]": 1, "z[T.3]": 2}
    table["z"] = pd.cut(table.z, [0, 1, 3], labels=["low", "high"])
    assert coefficients("y ~ z", table.dropna()) == {"Intercept": 0, "z[T.high]": 1.5}
    with pytest.raises(js.InputError, match="'z' is empty"):
        coefficients("y ~ z", table)


def test_na_among_numbers_is_a_stratum_in_the_file_and_empty_in_the_data_frame(save):
    path = save(CLEAN.replace("pass", "NA").replace("fail", "1"))
    assert_same(js.fit_formula(FORMULA, path, strata="judge"), clean_fit())
    with pytest.raises(js.InputError, match="'judge' is empty"):
        js.fit_formula(FORMULA, js.read_table(path), strata="judge")


def test_two_spellings_of_a_number_stay_apart_in_the_data_frame(save):
    path = save(with_levels(["1.1", "1.10", "1.2", "NA"]))
    with pytest.warns(js.JaxstratWarning, match="'z' spells a number in two ways"):
        table = js.read_table(path)
    expected = {"Intercept": 0, "C(z)[T.1.10]": 1, "C(z)[T.1.2]": 2, "C(z)[T.NA]": 3}
    assert coefficients("y ~ C(z)", table) == coefficients("y ~ C(z)", path) == expected


def test_formatted_numbers_keep_their_spelling_as_levels(save):
    fit = coefficients("y ~ C(z)", save(with_levels(["950", "1 200", "2 500"])))
    assert fit == {"Intercept": 1, "C(z)[T.2 500]": 1, "C(z)[T.950]": -1}


@pytest.mark.parametrize("levels", [["500", "1 000", "750"], ["0,5", "1,5", "2,5"]])
def test_formatted_numbers_match_the_same_text_as_strata(save, levels):
    path = save(with_levels(levels, sep=";"))
    pool = pd.DataFrame({"z": np.repeat(levels, [20, 30, 50])})
    for target in {"pool": pool}, {"marginal": dict(pool.z.value_counts(normalize=True))}:
        fit = js.fit_formula("y ~ 1", path, "linear", strata="z", **target)
        assert fit.coef[0] == pytest.approx(1.3)


@pytest.mark.parametrize("decimal", ".,")
def test_an_na_in_the_pool_file_does_not_rename_its_strata(save, tmp_path, decimal):
    content = with_levels(["0,5", "1,5", "2,5"], sep=";", decimal=decimal)
    pool = tmp_path / "pool.csv"
    pool.write_text("z;k\n" + "0,5;a\n" * 200 + "1,5;a\n" * 300 + "2,5;a\n" * 500 + "NA;a\n")
    fit = js.fit_formula("y ~ 1", save(content), "linear", strata="z", pool=pool)
    assert fit.coef[0] == pytest.approx(1.3, abs=0.002)  # NA joins another stratum


def test_a_column_that_proves_its_decimal_point_is_numbers_beside_decimal_commas(save):
    fit = coefficients("y ~ C(z)", save(with_levels(["0.5", "1.250"], sep=";", decimal=",")))
    assert fit == {"Intercept": 0, "C(z)[T.1.25]": 1}


@pytest.mark.parametrize("notes", [['"', '"', "c"], ['"big', "b", '5"']])
def test_rows_between_two_stray_quotation_marks_are_warned_of(save, notes):
    text = "y,note\n0,a\n" + "".join(f"{i},{note}\n" for i, note in enumerate(notes)) + "5,e\n"
    with pytest.warns(js.JaxstratWarning, match="quotation mark in row 3 .* look like a row"):
        js.read_table(save(text))


def test_a_cell_of_several_lines_is_not_taken_for_rows(save):
    assert len(js.read_table(save('y,note\n0,a\n1,"Hello\nwell, goodbye"\n2,c\n'))) == 3


@pytest.mark.parametrize("blank", ["\n", ",,\n", "  \n"])
def test_a_blank_row_changes_no_type(save, blank):
    found = js.read_table(save(f"n,x,ok\n{2**53 // 10},1.0,true\n{blank}-2,2.0,false\n"))
    expected = pd.DataFrame({"n": [2**53 // 10, -2], "x": [1.0, 2.0], "ok": [True, False]})
    pd.testing.assert_frame_equal(found, expected)


def test_a_long_cell_leaves_the_csv_modules_limit_alone(save):
    before = field_size_limit(1000)
    try:
        assert len(js.read_table(save(f'x,text\n1,"{"a" * 200_000}"\n')).text[0]) == 200_000
        assert field_size_limit() == 1000
    finally:
        field_size_limit(before)

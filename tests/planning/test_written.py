"""The file that a plan writes, and the command."""

import csv
import datetime
import errno
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxstrat as js
from jaxstrat import cli
from jaxstrat.frames._table.text import protected, unprotected

CELLS = ["=1+1", "@x", "+a", "-b c", "'=a", "-", 'é, "q"', "a\nb", "#N/A", "-3"]
TABLE = pd.DataFrame(
    {
        "=note": CELLS,
        "code": [f"{i:03}" for i in range(10)],
        "long": 10**18 + np.arange(10),
        "x": np.arange(10) / -8,
        "y": np.nan,
    }
)


@pytest.fixture
def choice():
    return js.planning.choose("y ~ x", TABLE, budget=4)


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (cli.main(["plan", *arguments]), "".join(capsys.readouterr()))


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_every_format_gives_the_cells_back(choice, tmp_path, ending):
    choice.write(path := tmp_path / f"plan{ending}")
    back = js.read_table(path)
    assert back["=note"].tolist() == CELLS and back.code.tolist() == TABLE.code.tolist()
    assert back.long.astype("int64").tolist() == TABLE.long.tolist()
    assert back.x.tolist() == TABLE.x.tolist() and (back.label_chance == 0.4).all()
    assert (back.label_round.notna() == choice.rows).all()


def test_no_cell_is_a_formula(choice, tmp_path):
    choice.write(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        first = [row[0] for row in csv.reader(file)]
    assert first[:6] == ["'=note", "'=1+1", "'@x", "'+a", "'-b c", "''=a"]
    choice.write(tmp_path / "a.xlsx")
    column = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]
    assert [(c.data_type, c.value) for c in column] == [("s", text) for text in ["=note", *CELLS]]


@settings(derandomize=True, deadline=None)
@given(st.text("'=+-@ \t1a."))
def test_protection_is_undone_exactly(text):
    assert unprotected(protected(text)) == text


def test_no_file_is_replaced_unasked_or_by_a_failed_write(choice, tmp_path):
    (path := tmp_path / "a.xlsx").write_text("mine")
    with pytest.raises(js.InputError, match="exists already"):
        choice.write(path)
    unfit = js.planning.choose("y ~ x", TABLE.assign(text="a" * 40_000), budget=4)
    with pytest.raises(js.InputError, match=r"row 0 .* too long"):
        unfit.write(path, overwrite=True)
    assert path.read_text() == "mine"
    choice.write(path, overwrite=True)
    assert len(js.read_table(path)) == 10 and list(tmp_path.iterdir()) == [path]
    with pytest.raises(js.InputError, match="must end in"):
        choice.write(tmp_path / "a.json")


def test_the_command_keeps_a_files_spelling_and_names_the_round(plan, tmp_path):
    rows = ["id;x;y", *(f"0{i};{i},50;" for i in range(8))]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    status, printed = plan("a.csv", "y ~ x", "--budget", "2")
    assert status == 0 and "Wrote a-round1.csv. Label the 2 rows" in printed
    written = (tmp_path / "a-round1.csv").read_text().splitlines()
    assert [line.rsplit(";", 3)[0] for line in written] == rows
    assert written[1].endswith(";0,25;0")
    status, printed = plan("a.csv", "y ~ x", "--budget", "2")
    assert status == 1 and "give --overwrite" in printed
    assert plan("a.csv", "y ~ x", "--budget", "2", "--overwrite")[0] == 0


@pytest.mark.parametrize(
    "flags", [[], ["--budget", "1", "--width", "1"], ["--width", "1", "--width", "x=1"]]
)
def test_the_command_needs_one_goal(plan, flags):
    with pytest.raises(SystemExit, match="2"):
        plan("a.csv", "y ~ x", *flags)


@pytest.mark.parametrize("ending", [".xlsx", ".parquet"])
def test_a_text_files_codes_stay_text_beside_many_chances(tmp_path, ending):
    x = np.random.default_rng(0).normal(size=300).round(2)
    codes = {"phone": [f"+49{i}" for i in range(300)], "version": ["1.10", "1.20"] * 150}
    table = pd.DataFrame(codes | {"x": x, "y": np.r_[x[:100] + x[100:200], [np.nan] * 200]})
    table.to_csv(tmp_path / "a.csv", index=False)
    choice = js.planning.choose("y ~ x", tmp_path / "a.csv", "linear", budget=50)
    choice.write(path := tmp_path / f"b{ending}")
    back = pd.read_excel(path, dtype=object) if ending == ".xlsx" else pd.read_parquet(path)
    assert back[list(codes)].to_dict("list") == codes and back.x.tolist() == x.tolist()
    np.testing.assert_allclose(back.label_chance.astype(float), choice.table.label_chance)


def test_a_named_index_and_nested_values_are_written_whole(tmp_path):
    table = TABLE.assign(v=[np.arange(2000)] * 10).set_index("code")
    js.planning.choose("y ~ x", table, budget=4).write(tmp_path / "a.csv")
    back = js.read_table(tmp_path / "a.csv")
    assert back.code.tolist() == TABLE.code.tolist() and back.v[0] == str(list(range(2000)))


@pytest.mark.parametrize("before", [None, "mine"])
def test_a_full_disk_leaves_what_was_there(choice, tmp_path, monkeypatch, before):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left")

    path = tmp_path / "a.csv"
    if before:
        path.write_text(before)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(js.InputError, match="No space left"):
        choice.write(path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ([before] if before else [])


def test_a_sheet_keeps_every_value(tmp_path):
    texts = ["a\ufffeb", "a\x01b", "a\r\nb", "_x000D_"]
    days = [datetime.date(2024, 3, day) for day in range(1, 5)]
    columns = {"narrow": np.float32([0.1, 0.7, 2, 3]), "wide": [0.1 + 0.2] * 4, "day": days}
    table = pd.DataFrame(columns | {"text": texts, "y": np.nan})
    js.planning.choose("y ~ 1", table, budget=2).write(path := tmp_path / "a.xlsx")
    back = pd.read_excel(path)
    assert back.narrow.tolist() == [0.1, 0.7, 2, 3] and (back.wide == 0.1 + 0.2).all()
    assert back.day.dt.date.tolist() == days and js.read_table(path).text.tolist() == texts


def test_bands_are_written_as_their_names(tmp_path):
    table = pd.DataFrame({"band": pd.cut([9, 1], [0, 3, 10]), "y": np.nan})
    js.planning.choose("y ~ 1", table, budget=1).write(path := tmp_path / "a.parquet")
    assert js.read_table(path).band.sort_values().tolist() == ["(0, 3]", "(3, 10]"]


@pytest.mark.parametrize("pad", ["", " "])
def test_a_text_files_cells_are_written_as_they_were(tmp_path, pad):
    cells = [f"{'true' if i % 2 else 'FALSE'},{i / 7 if i else 'NA'}" for i in range(30)]
    rows = [f'{own},{pad}" a, b",{"" if pad else "  "}code,' for own in cells]
    (tmp_path / "a.csv").write_text("\n".join(["ok,x,quoted,text,y", *rows]))
    js.planning.choose("y ~ 1", tmp_path / "a.csv", budget=2).write(tmp_path / "b.csv")
    written = (tmp_path / "b.csv").read_text().splitlines()[1:]
    assert [line.rsplit(",", 3)[0] for line in written] == [r.replace(', "', ',"') for r in rows]

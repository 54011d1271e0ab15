"""A workbook's cells, as the various programs save them."""

import datetime
import io
import re
import warnings
import zipfile

import openpyxl
import pandas as pd
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

import jaxstrat as js
from jaxstrat.frames._files.limits import LIMITS

DAY = datetime.datetime(2024, 3, 1, 12, 30)
CELLS = {"n": [1, -2], "x": [0.5, 1e-20], "ok": [True, False], "when": [DAY, DAY], "g": ["a", "<é"]}


def workbook(columns, edit=lambda book: None, rewrite=lambda xml: xml, more=()):
    book, saved, rewritten = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in [list(columns), *zip(*columns.values(), strict=True)]:
        book.active.append(row)
    edit(book)
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(rewritten, "w") as new:
        for name in old.namelist():
            new.writestr(name, rewrite(old.read(name).decode()))
        for name, xml in more:
            new.writestr(name, xml)
    return rewritten.getvalue()


def strict(xml):
    old = r"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006/"
    return re.sub(old, r"purl.oclc.org/ooxml/\1/", xml)


REWRITES = {
    "as it is": lambda xml: xml,
    "strict": strict,
    "no places": lambda xml: re.sub(r'(<c|<row) r="\w+"', r"\1", xml),
    "no default style": lambda xml: re.sub("<cellStyles.*</cellStyles>", "", xml),
    "a dropdown": lambda xml: xml.replace(
        "</worksheet>",
        '<extLst><ext uri="{CCE6A557-97BC-4b89-ADB6-D9C93CAAB3DF}"/></extLst></worksheet>',
    ),
    "a guide to pronunciation": lambda xml: xml.replace("<t>a</t>", "<t>a</t><rPh><t>b</t></rPh>"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rewrite", REWRITES.values(), ids=REWRITES)
def test_cells_keep_their_types_without_a_warning_or_a_filter(save, monkeypatch, rewrite):
    monkeypatch.setattr(warnings, "simplefilter", lambda *_, **__: None)
    assert js.read_table(save(workbook(CELLS, rewrite=rewrite))).to_dict("list") == CELLS


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH])
@pytest.mark.parametrize("iso", [False, True])
def test_dates_in_either_epoch(save, epoch, iso):
    def edit(book):
        book.epoch, book.iso_dates = epoch, iso

    assert js.read_table(save(workbook(CELLS, edit))).when.tolist() == [DAY, DAY]


def test_escapes_and_runs_of_text(save):
    bold = CellRichText("a ", TextBlock(InlineFont(b=True), "b"))
    texts = ["a_x000D_\nb", "_x005F_x000D_", "_xD83D__xDE00_", bold]
    found = js.read_table(save(workbook({"g": texts, "n": range(4)})))
    assert found.g.tolist() == ["a\r\nb", "_x000D_", "😀", "a b"]


def test_a_stray_cell_in_the_far_corner_adds_one_row_and_one_column(save):
    def edit(book):
        book.active["XFD1048576"] = "note"
        book.active.merge_cells("C1048575:D1048575")

    found = js.read_table(save(workbook({"x": [1, 2], "y": [3, 4]}, edit)))
    assert found.shape == (3, 3) and found.y[:2].tolist() == [3, 4]


def test_a_blank_row_changes_no_type(save):
    found = js.read_table(save(workbook({"n": [1, None, 2], "ok": [True, " ", False]})))
    pd.testing.assert_frame_equal(found, pd.DataFrame({"n": [1, 2], "ok": [True, False]}))


def test_a_text_that_is_saved_once_is_in_every_cell_and_counts_there(save, monkeypatch):
    def share(xml):
        link = '<Relationship Id="s" Type="a/sharedStrings" Target="texts.xml"/></Relationships>'
        xml = xml.replace("</Relationships>", link)
        return re.sub(r't="inlineStr"><is><t>(\d)</t></is>', r't="s"><v>\1</v>', xml)

    long = "a" * 30_000
    texts = f'<sst xmlns="a"><si><t>b</t></si><si><r><t>{long}</t></r></si></sst>'
    path = save(workbook({"g": list("10" * 50)}, rewrite=share, more=[("xl/texts.xml", texts)]))
    assert js.read_table(path).g.tolist() == [long, "b"] * 50
    monkeypatch.setitem(LIMITS, "xlsx", LIMITS["xlsx"]._replace(megabytes=1))
    with pytest.raises(js.InputError, match="limit for xlsx"):
        js.read_table(path)

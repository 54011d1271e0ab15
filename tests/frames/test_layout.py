"""Rows and cells that are no data, and marks that only the whole column gives away."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from frames.reviews import FORMULA, arrays, reviews

import jaxstrat as js

rng = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "shop": [f"shop {i}" for i in range(40)],
        "y": rng.integers(0, 50, 40),
        "x": rng.gamma(2, 400, 40).round(2),
    }
)


def total(name, rows=SALES, **others):
    return pd.DataFrame([{"shop": name, "y": rows.y.sum(), "x": rows.x.sum()} | others])


def csv(*parts, **options):
    return pd.concat(parts).to_csv(index=False, **options)


def workbook(table, edit=lambda sheet: None):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in [list(table), *table.to_numpy().tolist()]:
        book.active.append(row)
    edit(book.active)
    book.save(buffer)
    return buffer.getvalue()


TOTALS = {
    "Japanese": (csv(SALES, total("合計")), 42),
    "no name": (csv(SALES, total("")), 42),
    "decimal commas": (csv(SALES, total("Insgesamt"), sep=";", decimal=","), 42),
    "one sum, beside a mean": (csv(SALES, total("Razem", y=SALES.y.mean())), 42),
    "rounded": (csv(SALES, total("Итого", y=None, x=SALES.x.sum().round())), 42),
    "above a mean": (csv(SALES, total("Totaal"), total("Gemiddeld", y=24, x=800)), 42),
    "on top": (csv(total("All"), SALES), 2),
    "subtotal": (csv(SALES[:15], total("North", SALES[:15]), SALES[15:]), 17),
    "few rows": (csv(SALES[:4], total("Toplam", SALES[:4])), 6),
    "signed": ("g,y\na,1.5\nb,-2.25\na,3\nb,-1\nYhteensä,1.25\n", 6),
    "xlsx": (workbook(pd.concat([SALES, total("Összesen")])), 42),
}


@pytest.mark.parametrize(("content", "row"), TOTALS.values(), ids=TOTALS)
def test_a_total_is_known_by_its_sums(save, content, row):
    with pytest.raises(js.InputError, match=f"row {row} of .* looks like a total"):
        js.read_table(save(content))


def test_a_total_in_a_data_frame_is_pointed_out(unfitted):
    with pytest.warns(js.JaxstratWarning, match="row 40 of .* looks like a total"):
        unfitted("y ~ x", pd.concat([SALES, total("All")], ignore_index=True))


def test_a_total_among_the_shares_is_refused(unfitted):
    with pytest.raises(js.InputError, match=r"'Celkem' has the sum .* looks like a total"):
        unfitted(FORMULA, reviews(), strata="judge", marginal={"pass": 7, "fail": 3, "Celkem": 10})


def test_ordinary_rows_are_not_taken_for_totals(unfitted, save):
    assert len(js.read_table(save("s,share\na,0.1\nb,0.15\nc,0.25\nd,0.5\n"))) == 4
    for column in 2 ** np.arange(14), [5] * 10 + [50]:
        assert len(js.read_table(save(csv(pd.DataFrame({"x": column}))))) == len(column)
    rng = np.random.default_rng(1)
    for n in rng.integers(5, 60, 100):
        columns = rng.integers(0, 2, n), rng.choice([-1, 1], n), rng.lognormal(0, 2, n).round()
        unfitted("y ~ x", dict(zip("yxz", columns, strict=True)))


@pytest.mark.parametrize("write", [csv, workbook])
def test_rows_of_description_are_named_and_left_out(unfitted, save, write):
    table = reviews()
    questions = ["How long is it?", "What is it about?", "Verdict", "Is it good?"]
    codes = [f'{{"ImportId":"QID{i}"}}' for i in range(4)]
    path = save(write(pd.concat([pd.DataFrame([questions, codes], columns=list(table)), table])))
    with pytest.warns(js.JaxstratWarning, match="Rows 2 to 3 .*'How long is it"):
        fit = unfitted(FORMULA, path)
    x, y, labeled = arrays(table)
    np.testing.assert_array_equal(np.c_[fit.x, fit.y], np.c_[x[labeled], y])


def test_an_unusual_first_row_is_data(save):
    table = reviews().astype(object)
    table.iloc[0] = ["n.d.", "poetry", "pass", None]
    with pytest.warns(js.JaxstratWarning, match="row 2 .* 'n.d.'"):
        assert len(js.read_table(save(csv(table)))) == 600


def with_formula(saved):
    """The sales, with a formula in B5 that ends in the XML `saved`."""
    source = workbook(SALES, lambda sheet: sheet.cell(5, 2, "=1+1"))
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(source)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            part = old.read(name).decode()
            start = part.find('<c r="B5"')
            if start >= 0:
                part = part[:start] + '<c r="B5"' + saved + part[part.index("</c>", start) :]
            new.writestr(name, part)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_formula("><f>1+1</f><v/>"), "Cell B5 .* formula without a saved value"),
        (with_formula("><f>1+1</f><v>0</v>"), "Cell B5 .* formula without a saved value"),
        (workbook(SALES, lambda sheet: sheet.merge_cells("B5:B7")), r"Cell B6 .* \(B5:B7\)"),
    ],
    ids=["no value", "a zero in its place", "merged"],
)
def test_a_cell_that_only_seems_empty_is_named_if_its_column_is_used(
    unfitted, save, content, message
):
    with pytest.raises(js.InputError, match=message):
        unfitted("y ~ x", save(content))
    with pytest.warns(js.JaxstratWarning, match=message):
        js.read_table(save(content))
    np.testing.assert_array_equal(unfitted("x ~ 1", save(content)).y, SALES.x)


def test_a_formulas_saved_value_counts_and_its_empty_text_is_unlabeled(unfitted, save):
    assert unfitted("y ~ x", save(with_formula("><f>1+1</f><v>2</v>"))).y[3] == 2
    assert len(unfitted("y ~ x", save(with_formula(' t="str"><f>""</f><v></v>'))).y) == 39


@pytest.mark.parametrize("sep", ";\t|,")
@pytest.mark.parametrize("other", ["1", "3.1"])
def test_hundreds_beside_marked_thousands_ask_for_the_mark(unfitted, save, sep, other):
    prices = np.repeat([900, 950, 1050, 1234], 600)
    lines = [f"{price:_}{sep}{other}".replace("_", ".") for price in prices]
    path = save("\n".join([f"price{sep}other", *lines]))
    with pytest.raises(js.InputError, match=r"row 1202 .* decimals or thousands"):
        unfitted("price ~ 1", path)
    np.testing.assert_array_equal(js.read_table(path, decimal=",").price, prices)
    assert js.read_table(path, decimal=".").price.iloc[-1] == 1.234


def test_a_decimal_comma_far_down_in_another_column_casts_doubt(unfitted, save):
    with pytest.raises(js.InputError, match="decimals or thousands"):
        unfitted("price ~ 1", save("price\tz\n" + "1.050\t1\n" * 1100 + "1.200\t0,5\n"))

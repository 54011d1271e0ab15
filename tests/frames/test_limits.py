"""A file that unpacks to too much is refused before that much is held."""

import gzip
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxstrat as js
from jaxstrat.frames._files.limits import LIMITS

TABLE = pd.DataFrame({"x": np.arange(50) / 8, "g": ["a\nb", "c"] * 25, "y": [0, 1] * 25})


def saved(write, **options):
    write(stream := io.BytesIO(), **options)
    return stream.getvalue()


def in_each_format(table):
    return {
        "text": table.to_csv(index=False).encode(),
        "JSON": json.dumps(table.to_dict("records")).encode(),
        "Stata": saved(table.to_stata, write_index=False, version=118, convert_strl=["g"]),
        "Parquet": table.to_parquet(),
        "xlsx": saved(table.to_excel, index=False),
    }


FILES = in_each_format(TABLE)


@pytest.fixture
def limit(monkeypatch):
    return lambda kind, **to: monkeypatch.setitem(LIMITS, kind, LIMITS[kind]._replace(**to))


def refused_cheaply(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(js.InputError, match=message):
            js.read_table(path)
        return tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_a_gzip_bomb(save):
    path = save(gzip.compress(b"1,2\n" * 250_000) * 1001)
    assert refused_cheaply(path, "more than 1,000 MB, which is the limit for gzip")


def test_blank_lines_under_a_wide_header(save):
    header = ",".join(f"x{i}" for i in range(250))
    assert refused_cheaply(save(header + "\n" * 10**6), "999,999 rows and 250 columns")


def test_a_parquet_file_of_one_long_text_in_every_row(save, limit):
    limit("Parquet", megabytes=20)
    texts = pa.DictionaryArray.from_arrays(np.zeros(10**6, np.int8), ["a" * 10_000])
    raw = saved(lambda to: pq.write_table(pa.table({"g": texts}), to, store_schema=False))
    assert refused_cheaply(save(raw), "limit for Parquet")
    assert pa.default_memory_pool().max_memory() < 1e9


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", ["text", "JSON", "Stata"])
def test_a_limit_holds_to_the_byte(save, limit, kind, pack):
    limit(kind, megabytes=len(FILES[kind]) / 1e6)
    assert len(js.read_table(save(pack(FILES[kind])))) == 50
    with pytest.raises(js.InputError, match=f"limit for {kind}"):
        js.read_table(save(pack(FILES[kind] + b"\n")))


def test_a_workbook_is_measured_unpacked(save, limit):
    parts = zipfile.ZipFile(io.BytesIO(FILES["xlsx"]))
    limit("xlsx", megabytes=(sum(len(parts.read(name)) for name in parts.namelist()) - 1) / 1e6)
    with pytest.raises(js.InputError, match="limit for xlsx"):
        js.read_table(save(FILES["xlsx"]))


@pytest.mark.parametrize("kind", FILES)
def test_cells_and_columns_are_counted(save, limit, kind):
    path, rows = save(FILES[kind]), 50 + (kind == "xlsx")  # a sheet's header is among its cells
    limit(kind, cells=3 * rows, columns=3)
    assert js.read_table(path).shape == (50, 3)
    limit(kind, cells=3 * rows - 1)
    with pytest.raises(js.InputError, match=f"{rows} rows and 3 columns"):
        js.read_table(path)
    limit(kind, columns=2)
    with pytest.raises(js.InputError, match="has 3 columns"):
        js.read_table(path)


def test_a_text_that_stata_saves_once_counts_in_every_cell(save, limit):
    raw = in_each_format(TABLE.assign(g="a" * 30_000))["Stata"]
    limit("Stata", megabytes=1)
    assert len(raw) < 100_000 and refused_cheaply(save(raw), "limit for Stata")


@pytest.mark.parametrize("kind", FILES)
def test_running_out_of_memory_is_a_refusal(save, monkeypatch, kind):
    path = save(FILES[kind])
    monkeypatch.setattr(pd.DataFrame, "set_axis", lambda *_, **__: np.empty(2**58))
    with pytest.raises(js.InputError, match="not enough memory to read"):
        js.read_table(path)

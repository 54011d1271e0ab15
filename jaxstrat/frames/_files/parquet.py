"""Parquet files, with the categorical columns of the data frame that was saved."""

import base64
import io
from typing import Any

import pandas as pd

from jaxstrat.frames._files.arrow import enum_levels, set_levels
from jaxstrat.frames._files.formats import decoding
from jaxstrat.frames._files.limits import check_bytes, check_shape
from jaxstrat.frames._table.messages import listing, quote
from jaxstrat.frames._table.table import Table

_BATCH = 512  # the rows whose text is held at once while it is measured
_REMEDY = "Copy it again, or save only the columns that you need"


def read_parquet(raw: bytes, name: str, decimal: str | None) -> Table:
    with decoding(name, "a whole Parquet file that pandas can hold", _REMEDY):
        from pyarrow import BufferReader
        from pyarrow.parquet import ParquetFile

        file = ParquetFile(BufferReader(raw))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
        _check_size(file, chunks, name)
        # Nullable types keep long integer identifiers exact beside an empty value.
        frame = pd.read_parquet(io.BytesIO(raw), dtype_backend="numpy_nullable")
        if any(level is not None and level not in frame for level in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
        lost_orders = _restore_levels(frame, file, chunks, name)
    return Table(frame, name, decimal, "file", lost_orders=lost_orders)


def _restore_levels(frame: pd.DataFrame, file: Any, chunks: list[Any], name: str) -> dict[int, str]:
    """Make categorical what was saved so. Return, by position, what to say of a lost order."""
    is_ordered, enums = _declared_categories(file), enum_levels(file.schema_arrow)
    set_levels(frame, enums)
    # The order of the levels is that of the file's dictionary, and only if they are text. Of any
    # others the file keeps the values, and that they had an order, but not which.
    plain = {chunk.path_in_schema for chunk in chunks if not chunk.has_dictionary_page}
    lost_orders = {}
    for position, (title, series) in enumerate(frame.items()):
        title = str(title)
        is_kept = isinstance(series.dtype, pd.CategoricalDtype) and title not in plain
        if title in is_ordered and not (is_kept or title in enums):
            levels = sorted(series.dropna().unique())
            frame.isetitem(position, pd.Categorical(series, levels, ordered=False))
            if is_ordered[title]:
                lost_orders[position] = (
                    f"Column {quote(title)} was saved with ordered levels, but {name} does not "
                    f"hold the order of {listing(levels)}. Give an outcome's order in `levels`, "
                    "or save the levels as text, with Parquet's dictionary."
                )
    return lost_orders


def _check_size(file: Any, chunks: list[Any], name: str) -> None:
    """A value that repeats is saved once, so the sizes that the file states are only the least."""
    from pyarrow import types

    check_shape(file.metadata.num_rows, file.metadata.num_columns, "Parquet", name)
    check_bytes(sum(chunk.total_uncompressed_size for chunk in chunks), "Parquet", name)
    check_bytes(8 * sum(chunk.num_values for chunk in chunks), "Parquet", name)  # in lists too
    of_any_size = [
        field.name
        for field in file.schema_arrow
        if not (types.is_primitive(field.type) or types.is_dictionary(field.type))
    ]
    if not of_any_size:
        return
    size = 0
    for batch in file.iter_batches(_BATCH, columns=of_any_size, use_threads=False):
        size += batch.get_total_buffer_size()
        check_bytes(size, "Parquet", name)


def _declared_categories(file: Any) -> dict[str, bool]:
    """The columns that pandas or Arrow saved as categorical, and whether each was ordered."""
    import pyarrow as pa

    saved = (file.metadata.metadata or {}).get(b"ARROW:schema")
    fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved))) if saved else []
    return {f.name: f.type.ordered for f in fields if pa.types.is_dictionary(f.type)} | {
        str(column["name"]): column["metadata"]["ordered"]
        for column in (file.schema_arrow.pandas_metadata or {}).get("columns", [])
        if column["pandas_type"] == "categorical"
    }

"""How much a file may unpack to. A small one can stand for a table that no memory holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from jaxstrat._base.errors import InputError


class Limit(NamedTuple):
    """Empty cells count too, since they take as much memory as any other."""

    megabytes: float
    cells: int
    columns: int = 100_000


LIMITS = {
    "text": Limit(4_000, 200_000_000),
    "Parquet": Limit(4_000, 500_000_000),
    "Stata": Limit(1_000, 500_000_000),
    "xlsx": Limit(1_000, 50_000_000),
    "JSON": Limit(250, 100_000_000, columns=10_000),
    "gzip": Limit(1_000, 0),  # its cells are those of the format inside
}
_ADVICE = "Keep only the rows and columns that you need, or pass a data frame."


def most_bytes(kind: str) -> int:
    return round(LIMITS[kind].megabytes * 10**6)


def check_bytes(count: int, kind: str, name: str) -> None:
    if count > most_bytes(kind):
        raise InputError(
            f"{name} holds more than {LIMITS[kind].megabytes:,g} MB, which is the limit for {kind} "
            f"files once unpacked. {_ADVICE}"
        )


def check_shape(rows: int, columns: int, kind: str, name: str) -> None:
    limit = LIMITS[kind]
    if columns > limit.columns:
        raise InputError(
            f"{name} has {columns:,} columns, and the limit for {kind} files is "
            f"{limit.columns:,}. {_ADVICE}"
        )
    if rows * columns > limit.cells:
        raise InputError(
            f"{name} has {rows:,} rows and {columns:,} columns, and the limit for {kind} files is "
            f"{limit.cells:,} cells. {_ADVICE}"
        )


@contextmanager
def within_memory(name: str) -> Iterator[None]:
    """A process may be allowed less memory than a file within its limit needs."""
    try:
        yield
    except MemoryError:
        raise InputError(f"There is not enough memory to read {name}. {_ADVICE}") from None

"""A file's bytes, unpacked if need be, and the format that their start shows."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxstrat._base.errors import InputError
from jaxstrat.frames._files.limits import LIMITS, check_bytes, most_bytes
from jaxstrat.frames._table.text import label

_HEAD = 65_536
_GZIP = b"\x1f\x8b"
_SIGNATURES = {
    "Parquet": rb"PAR1.*\0",
    "xlsx": rb"PK\x03\x04",
    "Stata": rb"<stata_dta>|[\x66-\x73][\0-\2]\x01\0",  # before Stata 13: release, byte order, 1, 0
}
# gzip within gzip, bzip2, xz, zstd, 7z and tar
_ARCHIVE = rb"\x1f\x8b|BZh[1-9]1AY&SY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar[\0 ]"
# What is not read, and could pass for text in some encoding.
_OTHERS = {
    "an old or encrypted Excel": rb"\xd0\xcf\x11\xe0",
    "a Feather or Arrow": rb"ARROW1\0|FEA1.*\0|\xff{4}",
    "an SPSS": rb"\$FL[23]@",
    "a SAS": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "an R": rb"(RD[XB]\d\n)?[XB]\n\0\0\0[\2\3]",
    "an SQLite": rb"SQLite format 3\0",
    "an HDF5": rb"\x89HDF",
    "a NumPy": rb"\x93NUMPY",
    "a pickle": rb"\x80[\2-\5]",
}
# A bracket is not enough, since a column may be called [id] or {name}.
_JSON = re.compile(
    rb"""[\s\xef\xbb\xbf\xfe\xff]*+   # After any byte-order mark,
    ((//|\#|```)[^\r\n]*+\s*+)*+      # and any comments, which will be refused by their line,
    (                                 # there is a key,
        (\[\s*+ | \{\s*+\}[\s,]*+)*+ \{\s*+ ("(\\.|[^"\\\n])*" | '[^'\n]*+') \s*+:
        | \[[\s\[]*+ ("[^"\n]*+" | [-\d.]++) \s*+,  # or a list of several values,
        | [\[{] [][{}\ \t]*+ ([\r\n]|\Z)            # or a line of brackets alone.
    )""",
    re.VERBOSE,
)


def read_bytes(path: str | os.PathLike[str], name: str) -> tuple[bytes, str]:
    """The content and its format. The size is checked before the content is held in memory."""
    try:
        with Path(path).expanduser().open("rb") as file:
            stream: Any = file if file.seekable() else _held(file)
            is_packed = _start(stream).startswith(_GZIP)
            if is_packed:
                stream = gzip.GzipFile(fileobj=stream)
            kind = _format(_start(stream), name)
            strictest = min(kind, "gzip" if is_packed else kind, key=most_bytes)
            stream.seek(most_bytes(strictest))  # gzip unpacks up to there, and keeps nothing
            check_bytes(most_bytes(strictest) + len(stream.read(1)), strictest, name)
            stream.seek(0)
            return stream.read(), kind
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{name} is a gzip file that is cut off or damaged ({error}). Copy or pack it again."
        ) from None
    except OSError as error:
        raise InputError(f"Can't read {os.fspath(path)}: {error.strerror}.") from None


def _held(pipe: Any) -> io.BytesIO:
    """What can be read only once, up to just beyond every limit."""
    held, most = io.BytesIO(), max(map(most_bytes, LIMITS))
    while held.tell() <= most and (piece := pipe.read(_HEAD)):
        held.write(piece)
    held.seek(0)
    return held


def _start(stream: Any) -> bytes:
    head = stream.read(_HEAD)
    stream.seek(0)
    return head


def _format(head: bytes, name: str) -> str:
    def starts_as(formats: dict[str, bytes]) -> str | None:
        return next((k for k, start in formats.items() if re.match(start, head, re.DOTALL)), None)

    if kind := starts_as(_SIGNATURES):
        return kind
    if other := starts_as(_OTHERS):
        raise InputError(f"{name} is {other} file. Save its table as CSV, Parquet or xlsx.")
    if re.match(_ARCHIVE, head, re.DOTALL):
        raise InputError(f"{name} is packed otherwise than by one gzip. Unpack it first.")
    return "JSON" if _JSON.match(head.replace(b"\0", b"")) else "text"  # NULs: UTF-16


@contextmanager
def decoding(name: str, expected: str, remedy: str) -> Iterator[None]:
    """Around a format's library, which lets the errors of all those beneath it through."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        library = str(error.name).partition(".")[0]
        raise InputError(f"Reading {name} needs {library}: pip install {library}") from None
    except Exception as error:
        raise InputError(f"{name} is not {expected} ({label(error)}). {remedy}.") from None

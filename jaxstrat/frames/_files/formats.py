"""A file's bytes, unpacked if need be, and the format that their start shows."""

import gzip
import io
import os
import re
import zlib
from pathlib import Path
from typing import Any

from jaxstrat._base.errors import InputError

# The most bytes that a file may hold, once unpacked. JSON takes far more memory for its size.
LIMITS = {"gzip": 1_000_000_000, "Stata": 1_000_000_000, "JSON": 250_000_000}

_HEAD = 65_536
_GZIP = b"\x1f\x8b"
_SIGNATURES = {
    "Parquet": rb"PAR1.*\0",
    "xlsx": rb"PK\x03\x04",
    "xls": rb"\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x66-\x73][\0-\2]\x01\0",  # before Stata 13: release, byte order, 1, 0
    # gzip within gzip, bzip2, xz, zstd and tar
    "archive": rb"\x1f\x8b|BZh[1-9]1AY&SY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|.{257}ustar[\0 ]",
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
            stream: Any = file if file.seekable() else io.BytesIO(file.read())
            is_packed = _start(stream).startswith(_GZIP)
            if is_packed:
                stream = gzip.GzipFile(fileobj=stream)
            kind = _format(_start(stream), name)
            if kind in LIMITS or is_packed:
                _check_size(stream, kind if kind in LIMITS else "gzip", name)
            return stream.read(), kind
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{name} is a gzip file that is cut off or damaged ({error}). Copy or pack it again."
        ) from None
    except OSError as error:
        raise InputError(f"Can't read {os.fspath(path)}: {error.strerror}.") from None


def _start(stream: Any) -> bytes:
    head = stream.read(_HEAD)
    stream.seek(0)
    return head


def _format(head: bytes, name: str) -> str:
    kind = next((k for k, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)
    if kind == "xls":
        raise InputError(f"{name} is an old or encrypted Excel file. Save it as xlsx or CSV.")
    if kind == "archive":
        raise InputError(f"{name} is packed otherwise than by one gzip. Unpack it first.")
    return kind or ("JSON" if _JSON.match(head.replace(b"\0", b"")) else "text")  # NULs: UTF-16


def _check_size(stream: Any, kind: str, name: str) -> None:
    stream.seek(LIMITS[kind])  # gzip unpacks up to there piece by piece, and keeps nothing
    if stream.read(1):
        raise InputError(
            f"{name} holds more than {LIMITS[kind] / 10**6:,g} MB, which is the limit for {kind}. "
            "Save the columns that you need as Parquet or plain CSV, or pass a data frame."
        )
    stream.seek(0)

"""From the bytes of a text file to UTF-8."""

import codecs
import re

import numpy as np
from charset_normalizer import from_bytes, utils

from jaxstrat._base.errors import InputError
from jaxstrat.frames._table.messages import Notes

_UTF_16 = re.compile(rb"\0[^\0]\0")  # two ASCII characters in a row


def as_utf8(raw: bytes, name: str, encoding: str | None, notes: Notes) -> bytes:
    """The file in UTF-8 with Unix line ends, and without a byte-order mark or NUL padding."""
    try:
        codec = encoding or _find_encoding(raw, name, notes)
        data = raw if codec == "utf_8" and not encoding else raw.decode(codec).encode()
    except LookupError:
        raise InputError(f"`encoding` {encoding!r} is unknown. Try utf-8 or cp1252.") from None
    except UnicodeError:
        raise InputError(
            f"{name} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Name its "
            "encoding with `encoding`, or save it as CSV in UTF-8, as Parquet or as xlsx."
        ) from None
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _find_encoding(raw: bytes, name: str, notes: Notes) -> str:
    marked, _ = utils.identify_sig_or_bom(raw)
    unmarked = ["utf_16_le", "utf_16_be"] if _UTF_16.search(raw) else ["utf_8", "cp1252"]
    candidates = [marked] if marked else unmarked
    # A table is not prose, and by default would be judged as garbled. Reject only invalid bytes.
    matches = from_bytes(raw, steps=1, threshold=np.inf, cp_isolation=candidates)
    if not matches:
        raise UnicodeError
    # Nearly any bytes are valid Windows-1252, so UTF-8 comes first.
    match = min(matches, key=lambda match: match.encoding != "utf_8")
    if match.encoding == "cp1252":
        notes.remarks.append(f"{name} is not UTF-8, and was read as Windows-1252.")
    return match.encoding

"""From the bytes of a text file to UTF-8."""

import codecs

from jaxstrat._base.errors import InputError
from jaxstrat.frames._table.messages import Notes

# A table has too few words to tell one code page from another, so the choice is among these.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def as_text(raw: bytes, name: str, encoding: str | None, notes: Notes) -> str:
    try:
        return raw.decode(encoding or _find_encoding(raw, name, notes))
    except LookupError:
        raise InputError(f"`encoding` {encoding!r} is unknown. Try utf-8 or cp1252.") from None
    except UnicodeError:
        tried = encoding or "UTF-8, UTF-16 or Windows-1252, or is full of control characters"
        raise InputError(
            f"{name} is not text in {tried}. Name its encoding with `encoding`, or save it as CSV "
            "in UTF-8, as Parquet or as xlsx."
        ) from None


def as_utf8(raw: bytes, name: str, encoding: str | None, notes: Notes) -> bytes:
    """The file in UTF-8 with Unix line ends, and without a byte-order mark or NUL padding."""
    data = as_text(raw, name, encoding, notes).encode(errors="backslashreplace")
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _find_encoding(raw: bytes, name: str, notes: Notes) -> str:
    import chardet

    found = chardet.detect(
        raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    if found is None or (found == "cp1252" and raw.startswith(codecs.BOM_UTF8)):
        raise UnicodeError
    if found == "cp1252":
        notes.remarks.append(f"{name} is not UTF-8, and was read as Windows-1252.")
    return found

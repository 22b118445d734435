"""Text as people really save it, and as programs print it."""

from __future__ import annotations

import codecs

_BOMS = [
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def guess_encoding(start: bytes) -> str:
    """From a file's first bytes: by its BOM, by the zeros of UTF-16, else UTF-8 or Windows' default."""
    for bom, encoding in _BOMS:
        if start.startswith(bom):
            return encoding
    if start.count(0) > len(start) // 3:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def decode(data: bytes) -> str:
    return data.decode(guess_encoding(data), errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def last_line(output: str) -> str:
    """A child's answer or last words; a `sitecustomize` may have printed before them."""
    return output.strip().rpartition("\n")[2]

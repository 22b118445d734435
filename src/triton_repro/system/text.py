"""Text as people really save it, and as programs print it."""

import math

import charset_normalizer

# Code is mostly symbols, which the library takes for a sign of a wrong guess. So it may choose only among encodings
# that have a mark or keep ASCII as it is. Other scripts are in comments, where a wrong letter does no harm.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def encoding_of(data: bytes) -> str:
    match = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf).best()
    assert match is not None  # any bytes are Latin-1
    return match.encoding


def decode(data: bytes) -> str:
    """Decode text of any usual encoding, with no byte order mark and with Unix line ends."""
    return data.decode(encoding_of(data)).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def last_line(output: str) -> str:
    """Return a child's answer or its last words. A `sitecustomize` may have printed before them."""
    return output.strip().rpartition("\n")[2]

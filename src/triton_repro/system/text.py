"""Text as people really save it, and as programs print it."""

import math

import charset_normalizer

# Code is mostly symbols, which mislead the library's ranking: it can take UTF-8 for Windows' Latin. So the first of
# these that fits is taken. Other scripts are in comments, where a wrong letter does no harm. Any bytes are Latin-1.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def encoding_of(data: bytes) -> str:
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


def decode(data: bytes) -> str:
    """Decode text of any usual encoding, with no byte order mark and with Unix line ends."""
    return data.decode(encoding_of(data)).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def last_line(output: str) -> str:
    """Return a child's answer or its last words. A `sitecustomize` may have printed before them."""
    return output.strip().rpartition("\n")[2]

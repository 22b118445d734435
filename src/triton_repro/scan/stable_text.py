"""Takes out of a name or a message what differs between two runs of the same tests."""

import re

_PATH = re.compile(r"(?<![\w./-])(?:/[\w.=+@~-]+){2,}")
_RANDOM = re.compile(r"\b0x[0-9a-f]{6,}\b|\btmp[a-z0-9_]{8}\b|\b[a-z0-9]{32,}\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4,12}){4}\b")
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+(?:\.\d+)?(?:e[+-]?\d+)?|nan\b|inf\b)")
# A long reason is stored without its end, and the cut moves with the length of the paths before it.
_COMPARED = 160


def stable_name(name: str) -> str:
    """Return the name of a test or a module without folders, addresses and random names. Its numbers stay."""
    return _RANDOM.sub("?", _PATH.sub(lambda path: path[0].rpartition("/")[2], name))


def stable_reason(reason: str) -> str:
    """Return the start of an error's text, without paths, addresses and numbers."""
    return _NUMBER.sub("N", _RANDOM.sub("?", _PATH.sub("PATH", reason)))[:_COMPARED]

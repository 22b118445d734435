"""Why a build failed, from its log."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from triton_repro.model.errors import Inconclusive
from triton_repro.system.files import read_tail

_LOG_READ = 16 << 20
_LINE_READ = 1000
_LINE_LIMIT = 300
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_NUMBER_OR_HASH = re.compile(r"\b[0-9a-f]*\d[0-9a-f]*\b")
_ERROR = re.compile(
    r"^ *CMake Error.*(?:\n+ +\S.*){0,2}"  # its reason is on the lines below
    r"|^.*(?:\b(?:error|ERROR|fatal): |undefined reference to|cannot find -l|: (?:command )?not found$).*"
    r"|^ *[\w.]*(?:Error|Exception): .*",
    re.MULTILINE,
)
# What a server says, through Python or curl, of a file that it no longer offers.
_GONE = re.compile(r"(?:HTTP Error|returned error:) (40[49]|410)")
_LACKS = {
    r"\bPython\.h: No such file|'Python\.h' file not found|Could NOT find Python": "Python's headers (python3-dev)",
    r"\bzlib\.h\b|cannot find -lz\b|Could NOT find ZLIB|ZLIB::ZLIB": "zlib's headers (zlib1g-dev)",
    r"No CMAKE_(?:C|CXX)_COMPILER could be found": "a C and C++ compiler",
    r"version `((?:GLIBC|GLIBCXX|CXXABI)_[\d.]+)' not found": r"\1",
    r"(?:^|: )([\w+.-]+): (?:command )?not found$": r"the program \1",
}


@dataclass(frozen=True)
class BuildError:
    reason: str  # in our words
    log: str
    first_error: str  # in the build's words, which may quote the user's sources and paths

    @classmethod
    def read(cls, reason: str, log: Path) -> BuildError:
        return cls(reason, str(log), first_error(log))

    def __str__(self) -> str:
        text = f"{self.reason}. See {self.log}"
        return f"{text}\n  {self.first_error}" if self.first_error else text

    @property
    def lost_a_download(self) -> bool:
        return status_of_lost_download(self.first_error) is not None

    def is_like(self, other: BuildError) -> bool:
        """Tell whether two errors are the same but for line numbers and hashes, which differ between commits."""
        return self._without_numbers() == other._without_numbers()

    def _without_numbers(self) -> str:
        return _NUMBER_OR_HASH.sub("", self.reason + self.first_error)


class Unbuilt(Inconclusive):
    """A commit that must be tested does not build."""

    def __init__(self, name: str, error: BuildError, advice: str) -> None:
        if lack := what_is_lacking(error.first_error):
            advice = f"This machine lacks {lack}. Install that, and run this again."
        super().__init__(f"{name} cannot be tested: {error}\n{advice}")
        self.name = name
        self.error = error


def first_error(log: Path) -> str:
    """Return the first error in a build's log, or else its last line. Return nothing if there is no log."""
    try:
        text = read_tail(log, _LOG_READ)
    except OSError:
        return ""
    lines = [line[:_LINE_READ] for line in _COLOUR.sub("", text).strip().splitlines()]
    if not lines:
        return ""
    found = _ERROR.search("\n".join(lines))
    error = found[0] if found else lines[-1]
    return " ".join(error.split())[:_LINE_LIMIT]


def status_of_lost_download(output: str) -> str | None:
    """Return the HTTP status, if a build's output shows that a file which it downloads is gone."""
    found = _GONE.search(output)
    return found[1] if found else None


def what_is_lacking(error: str) -> str | None:
    """Name what the machine must install, if a build's error shows that."""
    for pattern, name in _LACKS.items():
        if found := re.search(pattern, error):
            return found.expand(name)
    return None

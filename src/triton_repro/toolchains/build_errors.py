"""Why a build failed, from its log."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from triton_repro.model.errors import Inconclusive
from triton_repro.system.files import read_tail

_LOG_READ = 16 << 20
_LINE_LIMIT = 300
_ERROR = re.compile(
    r"^ *CMake Error.*(?:\n+ +\S.*){0,2}"  # its reason is on the lines below
    r"|^.*(?:\b(?:error|ERROR|fatal): |undefined reference to|cannot find -l|: (?:command )?not found$).*"
    r"|^ *[\w.]*(?:Error|Exception): .*",
    re.MULTILINE,
)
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
        return f"{self.reason}. See {self.log}" + (f"\n  {self.first_error}" if self.first_error else "")

    def is_like(self, other: BuildError) -> bool:
        """Line numbers and hashes differ between commits."""
        return len({re.sub(r"\b[0-9a-f]*\d[0-9a-f]*\b", "", e.reason + e.first_error) for e in (self, other)}) == 1


class Unbuilt(Inconclusive):
    def __init__(self, name: str, error: BuildError, advice: str) -> None:
        lack = what_is_lacking(error.first_error)
        advice = f"This machine lacks {lack}. Install that, and run this again." if lack else advice
        super().__init__(f"{name} cannot be tested: {error}\n{advice}")
        self.name, self.error = name, error


def first_error(log: Path) -> str:
    """Or else the last line. Empty if there is no log."""
    try:
        text = read_tail(log, _LOG_READ)
    except OSError:
        return ""
    lines = [line[:1000] for line in re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", text).strip().splitlines()]
    found = _ERROR.search("\n".join(lines))
    return " ".join((found[0] if found else "".join(lines[-1:])).split())[:_LINE_LIMIT]


def what_is_lacking(error: str) -> str | None:
    return next((found.expand(name) for sign, name in _LACKS.items() if (found := re.search(sign, error))), None)

"""Goes through the ways to compile some IR, and counts how they ended."""

import contextlib
import enum
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from triton_repro.model.errors import ReproError
from triton_repro.model.finding import Suspect

TOOL_RUNS_THE_REST = (
    "A wheel has no triton-opt. If you have built one, give it with --tool: it has every pass and dialect."
)


class Ending(enum.Enum):
    FAILS = enum.auto()
    FAILS_OTHERWISE = enum.auto()  # and not as the input says
    PASSES = enum.auto()
    EXPECTED_ERROR = enum.auto()  # of a lit test
    NO_ANSWER = enum.auto()


@dataclass(frozen=True)
class Gap:
    """Something that was not run, or did not run as it should."""

    reason: str
    run_line: int = 0  # in a lit test
    chunk: int = 0  # from 1, if the test has several and this is about one


@dataclass(frozen=True)
class Tried:
    """How one compile ended."""

    ending: Ending
    suspect: Suspect
    gaps: Sequence[Gap] = ()
    refusal: ReproError | None = None  # if the IR could not be read


@dataclass(frozen=True)
class Tally:
    tried: Sequence[Tried]

    @property
    def gaps(self) -> list[Gap]:
        return list(dict.fromkeys(gap for each in self.tried for gap in each.gaps))

    @property
    def refusal(self) -> ReproError | None:
        return next((each.refusal for each in self.tried if each.refusal), None)

    def suspects(self, ending: Ending) -> list[Suspect]:
        return [each.suspect for each in self.tried if each.ending is ending]


def tally_of(compiles: Generator[Tried, None, None], pick: int) -> Tally:
    """Take compiles up to the first that fails, or all of them if --pick asks for a later failure."""
    tried = []
    with contextlib.closing(compiles):
        for each in compiles:
            tried.append(each)
            if each.ending is Ending.FAILS and pick == 1:
                break
    return Tally(tried)

"""Finds where the lines of a kernel stand in the user's file, whatever a logger put before them."""

from collections.abc import Sequence

from triton_repro.inputs.read.inductor.find import DEFINITION
from triton_repro.model.case import SourceLine

_LINES_APART = 256  # between two lines of one writer in a log
_DEFINITIONS_TRIED = 32  # of one name


class Page:
    """The text of the user's file, or the part of it that starts at `first_line`."""

    def __init__(self, name: str, text: str, first_line: int = 1, file: str | None = None) -> None:
        self.name = name
        self._file = file or name
        self._first_line = first_line
        self._lines = text.split("\n")
        self._definitions: dict[str, list[int]] = {}  # indexes of lines, by the function's name
        for index, line in enumerate(self._lines):
            if "def " in line and (found := DEFINITION.search(line)):
                self._definitions.setdefault(found[1], []).append(index)

    def places(self, lines: Sequence[str], start: int, end: int) -> dict[int, SourceLine]:
        """Return the place of each line of the function that is at `start` to `end` in `lines`.

        Return none unless all are found. Of several copies, take the one whose lines are closest together.
        """
        definition = DEFINITION.search(lines[start - 1])
        indexes = self._definitions.get(definition[1], []) if definition else []
        copies = (self._follow(lines, start, end, index) for index in indexes[:_DEFINITIONS_TRIED])
        return min(filter(None, copies), key=lambda copy: max(copy.values()).line - copy[start].line, default={})

    def where(self, place: SourceLine | None) -> str:
        """Return a place for the start of a message."""
        return f"{self.name}, line {place.line}" if place else self.name

    def _follow(self, lines: Sequence[str], start: int, end: int, index: int) -> dict[int, SourceLine]:
        places = {}
        for number in range(start, end + 1):
            if wanted := lines[number - 1].strip():
                found = self._next_with(wanted, index)
                if found is None:
                    return {}
                places[number] = SourceLine(self._file, found + self._first_line)
                index = found + 1
        return places

    def _next_with(self, text: str, start: int) -> int | None:
        for index in range(start, min(start + _LINES_APART, len(self._lines))):
            if text in self._lines[index]:
                return index
        return None

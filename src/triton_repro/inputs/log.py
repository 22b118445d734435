"""Finds IR in the text that each process wrote to a log."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from triton_repro.worker.shared.locations import STRING, without_locations

_BLOCKS_KEPT = 40  # a failing pass may have printed this many dumps of the passes nested in it

_START = re.compile(
    r"(?P<header>// -----// IR Dump )|(?P<alias>#[\w.]+ = (?:#\w+\.|affine_))|(?P<resources>\{-#)"
    r"|(?P<module>(?<![\w.])module(?: @\S+)?(?P<attributes> attributes \{)?(?(attributes)| \{(?:\s*//.*)?$)"
    r'|"builtin\.module"\()'
    r"|(?P<llvm>; ModuleID = |target (?:datalayout|triple) = )|(?P<ptx>\.version \d+\.\d+$)"
)
_END_OF_ATTRIBUTES = re.compile(r"\} \{\s*(?://|$)")
_DUMP_BEFORE = re.compile(r"Before (?:\S+?: ([\w-]+(?:\{.*\})?)|.*? \(([\w-]+)\))")
_ANOTHER_START = re.compile(r"#[\w.]+ = #\w+\.|module attributes \{")
_STRING_OR_COMMENT = re.compile(rf"{STRING}|//.*")
_END_OF_TEXT = re.compile(r"\s*(?:```|~~~|====|// -----// |Traceback |LLVM ERROR|\*\*\* IR Dump)")
# Pallas prints locations in a form that is only for people.
_PRETTY_LOCATION = re.compile(r' (?:\[unknown\]|"[^"]*"\(#loc\d*\)|#loc\d*)(?=[,)]|$)')


@dataclass
class Block:
    language: str  # mlir, llvm or ptx
    lines: list[str] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # of those lines in the log
    history: tuple[str, ...] = ()  # for an `IR Dump Before`: the passes of the dumps so far, and then its own
    pipeline: str | None = None  # for a reproducer
    complete: bool = False
    is_mixed: bool = False  # another module starts inside it

    @property
    def text(self) -> str:
        """Without locations: their aliases come last, where a log is cut off."""
        if self.language != "mlir":
            return "\n".join(self.lines) + "\n"
        return "".join(_PRETTY_LOCATION.sub("", without_locations(line)) + "\n" for line in self.lines)


def find_blocks(streams: Iterable[Iterable[tuple[int, str]]]) -> list[Block]:
    """The last blocks of each writer, in the order of the log."""
    blocks: dict[int, Block] = {}
    for stream in streams:
        reader = _Reader()
        for number, line in stream:
            reader.read(number, line.rstrip())
        blocks.update({id(block): block for block in [*reader.reproducers, *reader.blocks]})
    return sorted(blocks.values(), key=lambda block: block.numbers[0])


class _Reader:
    """Follows the lines of one process."""

    def __init__(self) -> None:
        self.blocks: collections.deque[Block] = collections.deque(maxlen=_BLOCKS_KEPT)
        self.reproducers: collections.deque[Block] = collections.deque(maxlen=_BLOCKS_KEPT)
        self._history: collections.deque[str] = collections.deque(maxlen=500)
        self._is_dump = False
        self._state = "outside"
        self._depth = 0

    def read(self, number: int, line: str) -> None:
        if self._state != "outside" and "// -----// " not in line and self._take(number, line):
            return
        self._state = "outside"
        start = _START.search(line)
        if start and (not start["attributes"] or _END_OF_ATTRIBUTES.search(line)):
            self._begin(number, line, start)

    def _begin(self, number: int, line: str, start: re.Match[str]) -> None:
        kind = start.lastgroup or ""
        if kind == "header":
            dump = _DUMP_BEFORE.match(line, start.end())
            self._is_dump = bool(dump)
            self._history.extend([dump[1] or dump[2]] if dump else [])
        elif kind == "resources":
            self._state = "resources" if self.blocks else "outside"
        else:
            is_mlir = kind in ("alias", "module")
            history = tuple(self._history) if self._is_dump and is_mlir else ()
            self.blocks.append(Block("mlir" if is_mlir else kind, history=history, complete=not is_mlir))
            self._is_dump, self._depth, self._state = False, 0, "aliases" if is_mlir else "text"
            self._take(number, line[start.start() :])

    def _take(self, number: int, line: str) -> bool:
        """False for a line that is past the end of the block."""
        block, bare = self.blocks[-1], line.strip()
        if self._state == "resources":
            if found := re.match(r'pipeline: "(.*)"', bare):
                block.pipeline = found[1]
                self.reproducers.append(block)
            return bare.startswith(("external_resources", "mlir_reproducer")) or not bare
        if self._state == "text" and _END_OF_TEXT.match(line):
            return False
        if self._state == "aliases":
            if bare.startswith(("module", '"builtin.module"')):
                self._state = "module"
            elif bare.startswith("#loc"):
                return True
            elif bare and not bare.startswith(("#", "!", "//")):
                self.blocks.pop()
                return False
        if self._state == "module" and self._depth and _ANOTHER_START.match(line):
            block.is_mixed = True
            return False
        block.lines.append(line)
        block.numbers.append(number)
        if self._state == "module":
            code = _STRING_OR_COMMENT.sub("", line) if '"' in line or "//" in line else line
            self._depth += code.count("{") - code.count("}")
            if self._depth <= 0:
                block.complete, self._state = True, "outside"
        return True

"""Finds IR in the text that each process wrote to a log."""

from __future__ import annotations

import collections
import enum
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from triton_repro.worker.shared.locations import STRING, without_locations

_BLOCKS_KEPT = 40  # a failing pass may have printed this many dumps of the passes nested in it
_PASSES_KEPT = 500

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
class IrBlock:
    """One module in a log. It grows as the log is read."""

    language: str  # mlir, llvm or ptx
    lines: list[str] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # of those lines in the log
    history: tuple[str, ...] = ()  # for an `IR Dump Before`: the passes of the dumps so far, and then its own
    pipeline: str | None = None  # for a reproducer
    complete: bool = False
    is_dump: bool = False  # it follows a line `IR Dump Before` or `IR Dump After`
    is_superseded: bool = False  # its process printed a later dump, so it got past this one
    is_mixed: bool = False  # another module starts inside it

    @property
    def text(self) -> str:
        """Return the IR without locations: their aliases come last, where a log is cut off."""
        if self.language != "mlir":
            return "\n".join(self.lines) + "\n"
        return "".join(_PRETTY_LOCATION.sub("", without_locations(line)) + "\n" for line in self.lines)


@dataclass(frozen=True)
class FoundBlocks:
    blocks: Sequence[IrBlock]  # the last of each writer, in the order of the log
    dropped: int  # how many earlier modules are not among them, apart from dumps


def find_blocks(streams: Iterable[Iterable[tuple[int, str]]]) -> FoundBlocks:
    """Find the blocks in a log. A stream is the numbered lines of one writer."""
    blocks: list[IrBlock] = []
    dropped = 0
    for stream in streams:
        reader = _Reader()
        for number, line in stream:
            reader.read(number, line.rstrip())
        # By identity, since a reproducer may be among the last blocks too.
        kept = {id(block): block for block in [*reader.reproducers, *reader.blocks]}.values()
        dumps = [block for block in kept if block.is_dump and block.complete]
        for dump in dumps[:-1]:
            dump.is_superseded = not dump.pipeline
        blocks += kept
        dropped += reader.modules - sum(not block.is_dump for block in kept)
    return FoundBlocks(sorted(blocks, key=lambda block: block.numbers[0]), dropped)


class _State(enum.Enum):
    OUTSIDE = enum.auto()
    ALIASES = enum.auto()  # the `#name = ...` lines before an MLIR module
    MODULE = enum.auto()
    RESOURCES = enum.auto()  # a reproducer's pipeline, which follows its module
    TEXT = enum.auto()  # LLVM IR or PTX, whose end has no mark


class _Reader:
    """Follows the lines of one process."""

    def __init__(self) -> None:
        self.blocks: collections.deque[IrBlock] = collections.deque(maxlen=_BLOCKS_KEPT)
        self.reproducers: collections.deque[IrBlock] = collections.deque(maxlen=_BLOCKS_KEPT)
        self._history: collections.deque[str] = collections.deque(maxlen=_PASSES_KEPT)
        self.modules = 0  # all blocks so far, apart from dumps
        self._follows_a_header = False
        self._header_names_a_pass = False
        self._state = _State.OUTSIDE
        self._depth = 0  # of braces

    def read(self, number: int, line: str) -> None:
        """Add a line to the open block, or look in it for the start of another."""
        if self._state is not _State.OUTSIDE and "// -----// " not in line and self._take(number, line):
            return
        self._state = _State.OUTSIDE
        start = _START.search(line)
        if start and (not start["attributes"] or _END_OF_ATTRIBUTES.search(line)):
            self._begin(number, line, start)

    def _begin(self, number: int, line: str, start: re.Match[str]) -> None:
        """Act on a line that `_START` has matched."""
        kind = start.lastgroup or ""
        if kind == "header":
            dump = _DUMP_BEFORE.match(line, start.end())
            self._follows_a_header = True
            self._header_names_a_pass = dump is not None
            if dump:
                self._history.append(dump[1] or dump[2])
        elif kind == "resources":
            if self.blocks:
                self._state = _State.RESOURCES
        else:
            self._open_block("mlir" if kind in ("alias", "module") else kind)
            self._take(number, line[start.start() :])

    def _open_block(self, language: str) -> None:
        if language == "mlir":
            history = tuple(self._history) if self._header_names_a_pass else ()
            self.blocks.append(IrBlock(language, history=history, is_dump=self._follows_a_header))
            self._state = _State.ALIASES
        else:
            self.blocks.append(IrBlock(language, complete=True))
            self._state = _State.TEXT
        if not self.blocks[-1].is_dump:
            self.modules += 1
        self._follows_a_header = False
        self._header_names_a_pass = False
        self._depth = 0

    def _take(self, number: int, line: str) -> bool:
        """Give a line to the open block. Return False if it is past the end of that block."""
        if self._state is _State.MODULE:
            return self._take_in_module(number, line)
        if self._state is _State.ALIASES:
            return self._take_in_aliases(number, line)
        if self._state is _State.RESOURCES:
            return self._take_in_resources(line.strip())
        if _END_OF_TEXT.match(line):
            return False
        self._append(number, line)
        return True

    def _take_in_aliases(self, number: int, line: str) -> bool:
        code = line.strip()
        if code.startswith(("module", '"builtin.module"')):
            self._state = _State.MODULE
            return self._take_in_module(number, line)
        if code and not code.startswith(("#", "!", "//")):
            aliases = self.blocks.pop()  # no module follows them
            if not aliases.is_dump:
                self.modules -= 1
            return False
        if not code.startswith("#loc"):
            self._append(number, line)
        return True

    def _take_in_module(self, number: int, line: str) -> bool:
        if self._depth and _ANOTHER_START.match(line):
            self.blocks[-1].is_mixed = True
            return False
        self._append(number, line)
        code = _STRING_OR_COMMENT.sub("", line) if '"' in line or "//" in line else line
        self._depth += code.count("{") - code.count("}")
        if self._depth <= 0:
            self.blocks[-1].complete = True
            self._state = _State.OUTSIDE
        return True

    def _take_in_resources(self, code: str) -> bool:
        if pipeline := re.match(r'pipeline: "(.*)"', code):
            self.blocks[-1].pipeline = pipeline[1]
            self.reproducers.append(self.blocks[-1])
        return not code or code.startswith(("external_resources", "mlir_reproducer"))

    def _append(self, number: int, line: str) -> None:
        self.blocks[-1].lines.append(line)
        self.blocks[-1].numbers.append(number)

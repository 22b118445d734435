"""Python that was taken out of another kind of file, with the place of each line in that file."""

from __future__ import annotations

import ast
import linecache
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from triton_repro.lang.python.limits import has_an_endless_name
from triton_repro.model.case import SourceLine, Target

MAIN = "main.py"


@dataclass
class Listing:
    lines: list[str] = field(default_factory=list)
    places: dict[int, SourceLine] = field(default_factory=dict)  # by line, from 1. Lines of our own have none

    @property
    def text(self) -> str:
        return "".join(f"{line}\n" for line in self.lines)

    def add(self, lines: Iterable[str], file: str | None = None, first: int = 1) -> Listing:
        for number, line in enumerate(lines, first):
            self.lines.append(line)
            if file:
                self.places[len(self.lines)] = SourceLine(file, number)
        return self

    def extend(self, other: Listing) -> Listing:
        self.places |= {line + len(self.lines): place for line, place in other.places.items()}
        self.lines += other.lines
        return self


@dataclass(frozen=True)
class Extract:
    """A program that we put together. It starts at `MAIN`."""

    name: str  # for messages
    files: Mapping[str, Listing]
    notes: Sequence[str] = ()  # what was taken
    target: Target | None = None
    folder: Path | None = None  # where its imports are, if it is the user's own
    arguments: tuple[str, ...] = ()
    not_run: Sequence[str] = ()  # the parts of the file that it leaves out
    unsafe: str | None = None  # the first of those on whose effect the rest may rely

    def write(self, folder: Path) -> dict[tuple[str, int], SourceLine]:
        """Gives the user's place for each line that has one. Those lines can then be quoted, with `linecache`."""
        places, quoted = {}, dict[str, dict[int, str]]()
        for name, listing in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(listing.text, encoding="utf-8", errors="replace")
            for line, place in listing.places.items():
                places[str(folder / name), line] = place
                quoted.setdefault(place.file, {})[place.line] = listing.lines[line - 1]
        for file, lines in quoted.items():
            linecache.cache[file] = (0, None, [lines.get(at + 1, "") + "\n" for at in range(max(lines))], file)
        return places


def as_written(output: str, places: Mapping[tuple[str, int], SourceLine]) -> str:
    """A traceback, with the user's places for ours."""

    def moved(frame: re.Match[str]) -> str:
        place = places.get((frame[1], int(frame[2])))
        return f'File "{place.file}", line {place.line}' if place else frame[0]

    return re.sub(r'File "([^"\n]*)", line (\d{1,9})', moved, output)


def parse(text: str) -> ast.Module:
    """Raises SyntaxError, whatever is wrong."""
    if has_an_endless_name(text):
        raise SyntaxError("it is nested too deeply")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError("it is not text" if isinstance(error, ValueError) else "it is nested too deeply") from None


def parsed(text: str) -> ast.Module | None:
    try:
        return parse(text)
    except SyntaxError:
        return None


def names_in(tree: ast.AST) -> tuple[set[str], set[str]]:
    """Those that it binds anywhere, and those that it reads and never binds."""
    bound, read = set[str](), set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif name := getattr(node, "name", None) or (isinstance(node, ast.arg) and node.arg):
            bound.add(name)
    return bound, read - bound

"""Python that was taken out of another kind of file, with the place of each line in that file."""

from __future__ import annotations

import ast
import linecache
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from triton_repro.lang.python.limits import has_an_endless_name
from triton_repro.model.case import SourceLine, Target
from triton_repro.model.python_text import parse_module

MAIN = "main.py"


@dataclass
class Listing:
    """Lines of Python, each with its place in the user's file."""

    lines: list[str] = field(default_factory=list)
    places: dict[int, SourceLine] = field(default_factory=dict)  # by line, from 1. Lines of our own have none

    @property
    def text(self) -> str:
        return "".join(f"{line}\n" for line in self.lines)

    def add(self, lines: Iterable[str], file: str | None = None, first: int = 1) -> Listing:
        """Append lines. With `file`, they stand there from line `first` on."""
        for number, line in enumerate(lines, first):
            self.lines.append(line)
            if file:
                self.places[len(self.lines)] = SourceLine(file, number)
        return self

    def extend(self, other: Listing) -> Listing:
        """Append another listing."""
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
        """Write the files, and return the user's place for each line that has one.

        Those lines can then be quoted, with `linecache`.
        """
        places: dict[tuple[str, int], SourceLine] = {}
        quoted: dict[str, dict[int, str]] = {}  # the text of each line, by the user's file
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
    """Return a program's output with the user's places in its tracebacks, in place of ours."""

    def moved(frame: re.Match[str]) -> str:
        place = places.get((frame[1], int(frame[2])))
        return f'File "{place.file}", line {place.line}' if place else frame[0]

    return re.sub(r'File "([^"\n]*)", line (\d{1,9})', moved, output)


def parse(text: str) -> ast.Module:
    """Parse Python. Raises SyntaxError, whatever is wrong."""
    if has_an_endless_name(text):
        raise SyntaxError("it is nested too deeply")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return parse_module(text)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError("it is not text" if isinstance(error, ValueError) else "it is nested too deeply") from None


def parsed(text: str) -> ast.Module | None:
    """Parse Python, or return None if it is not valid."""
    try:
        return parse(text)
    except SyntaxError:
        return None


class Names(NamedTuple):
    bound: set[str]  # anywhere in the code
    unbound: set[str]  # read, and never bound


def names_in(tree: ast.AST) -> Names:
    """Return the names that the code binds, and those that it needs from outside."""
    bound: set[str] = set()
    read: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            read.add(node.id)
        elif name := _name_bound_by(node):
            bound.add(name)
    return Names(bound, read - bound)


def _name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.arg):
        return node.arg
    return getattr(node, "name", None)

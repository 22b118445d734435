"""Joins the code cells of a notebook into one script."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from triton_repro.inputs.read.extract import MAIN, Extract, Listing, parse
from triton_repro.inputs.read.magics import Magics, Refused, Skipped
from triton_repro.inputs.read.pasted import without_paste_marks
from triton_repro.model.errors import ReproError

MAGICS_LIMIT = 200  # in one cell

_MAGIC = re.compile(
    r"(?P<indent>\s*)(?!\s)(?:(?P<names>[\w, ]+= *)?(?P<line>[%!].*)|\?.*|[\w.]+\?{1,2}|(?P<bare>(?:pip|cd|ls) .*))"
)
_CELL_MAGIC = re.compile(r"%%(\w+)(.*)")


def script_of(cells: Mapping[int, str], path: Path, arguments: Sequence[str] = ()) -> Extract:
    """Join the code cells, given by number, into one program, which runs in the notebook's folder.

    Raises ReproError for a magic that changes what later cells do and that cannot be followed.
    """
    script = _Script(path)
    for number, source in cells.items():
        text = without_paste_marks(source)
        if text.strip():
            script.add_cell(number, text)
    return script.extract(arguments)


class _Script:
    """The program so far, and what was left out of it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._magics = Magics()
        self._code = Listing()
        self._futures: list[str] = []
        self._cells_taken = 0
        self._not_run: list[str] = []
        self._has_an_effect: str | None = None  # the first part that was left out and may change files
        self._unsafe: str | None = None

    def add_cell(self, number: int, text: str) -> None:
        """Add what can be run of a cell. Raises ReproError for a magic that cannot be followed."""
        place = f"{self._path.absolute()}, cell {number}"
        lines = text.split("\n")
        first_line = 1
        try:
            if magic := _CELL_MAGIC.match(text.lstrip()):
                first_line += text.count("\n", 0, text.index("%%")) + 1
                body = Listing().add(lines[first_line - 1 :], place, first_line)
                lines = self._magics.follow_cell(magic[1], magic[2], body)
            lines = self._without_magics(lines, number)
        except Skipped as skipped:
            self._skip(number, skipped)
            return
        except SyntaxError as error:
            line = (error.lineno or 1) + first_line - 1
            self._skip(number, Skipped(f"the whole cell (line {line}: {error.msg})"))
            return
        except Refused as refused:
            raise ReproError(
                f"{self._path}, cell {number}: {refused} changes what the later cells do, and we cannot follow it.\n"
                "Write it as plain Python, or remove it."
            ) from None
        self._add_code(lines, place, first_line)

    def extract(self, arguments: Sequence[str]) -> Extract:
        """Return the whole program."""
        folder = self._path.absolute().parent
        # As in Jupyter, imports are looked for in the working folder, also after a `%cd`.
        setup = [f"__import__('os').chdir({str(folder)!r})", "__import__('sys').path.insert(1, '')", "display = print"]
        main = Listing().add([*self._futures, *setup]).extend(self._code)
        cells = "1 code cell" if self._cells_taken == 1 else f"{self._cells_taken} code cells"
        notes = [f"Running {cells} of {self._path} in order.", *(f"Not run: {part}" for part in self._not_run)]
        return Extract(
            str(self._path),
            {**self._magics.files, MAIN: main},
            notes,
            folder=folder,
            arguments=tuple(arguments),
            not_run=self._not_run,
            unsafe=self._unsafe,
        )

    def _add_code(self, lines: list[str], place: str, first_line: int) -> None:
        futures = [line for line in lines if line.startswith("from __future__ ")]
        self._futures += futures
        self._code.add(("" if line in futures else line for line in lines), place, first_line)
        if any(line.strip() not in ("", "pass") for line in lines):
            self._cells_taken += 1
            self._unsafe = self._has_an_effect

    def _skip(self, number: int, skipped: Skipped) -> None:
        self._not_run.append(f"cell {number}, {skipped}")
        if skipped.may_change_files and not self._has_an_effect:
            self._has_an_effect = f"{self._path}, cell {number}: {skipped} is not run."

    def _without_magics(self, lines: list[str], number: int) -> list[str]:
        """Replace each magic by Python. Only a line that Python refuses is one: `% n` may go on from the line above."""
        for _ in range(MAGICS_LIMIT + 1):
            try:
                compile(parse("\n".join(lines)), "cell", "exec", dont_inherit=True)  # `await` fails only here
                return lines
            except SyntaxError as error:
                at = min(error.lineno or 1, len(lines)) - 1
                magic = _MAGIC.fullmatch(lines[at].rstrip())
                if magic is None:
                    raise
            last = at
            while lines[last].endswith("\\") and last + 1 < len(lines):
                last += 1
            python = self._as_python(magic, number)
            if python:
                lines[at] = magic["indent"] + (magic["names"] or "") + python
            else:
                lines[at : last + 1] = [magic["indent"] + "pass", *[""] * (last - at)]
        raise SyntaxError(f"it has more than {MAGICS_LIMIT} magics, the limit")

    def _as_python(self, magic: re.Match[str], number: int) -> str | None:
        """Return what a line magic does as Python, or None if there is nothing to run in its place."""
        line = f"%{magic['bare']}" if magic["bare"] else magic["line"]
        if not line:  # it asks for help
            return None
        if magic["names"]:
            return self._magics.value_of(line)
        try:
            return self._magics.follow_line(line)
        except Skipped as skipped:
            self._skip(number, skipped)
            return None

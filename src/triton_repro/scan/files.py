"""scan.json, junit.xml and report.html."""

from __future__ import annotations

import collections
import functools
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import markupsafe

from triton_repro import __version__
from triton_repro.model.errors import ReproError
from triton_repro.scan import wording as scan_wording
from triton_repro.scan.column import COMMAND
from triton_repro.scan.summary import Cell, Excused, Gap, Run, Scan, Seen
from triton_repro.system.files import write_atomically

_NAMES = ("scan.json", "junit.xml", "report.html")
_SIGNATURE = re.compile(rb'"written_by": "triton-repro |<!-- Written by triton-repro ')
# XML has no way to write most of these, and the last ones make text read as something else.
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u202a-\u202e\u2066-\u2069]")


@dataclass
class TestCase:
    name: str
    failures: list[tuple[str, str, str]] = field(default_factory=list)  # the kind, one line, and all the details
    skipped: str | None = None
    notes: list[str] = field(default_factory=list)


def check_folder(folder: Path) -> None:
    """Nothing is ever replaced but what a scan has written."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise ReproError(f"-o {folder}: {existing} is not a folder that can be written. Choose another place.")
    for path in filter(os.path.lexists, (folder / name for name in _NAMES)):
        if not _is_ours(path):
            raise ReproError(f"-o {folder}: {path} is not a scan's, so it is never replaced. Choose another folder.")


def write_files(scan: Scan, folder: Path) -> None:
    check_folder(folder)  # the command may have written there
    values = {"scan": scan, "version": __version__, "words": scan_wording}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / "scan.json", (json.dumps(scan.to_json(), indent=2) + "\n").encode())
        suites = ((run, _test_cases(scan, run)) for run in scan.runs)
        junit = _templates().get_template("scan.xml").render(values, suites=suites)
        write_atomically(folder / "junit.xml", junit.encode())
        page = _templates().get_template("scan.html").render(values, rows=_rows(scan))
        write_atomically(folder / "report.html", page.encode())
    except OSError as error:
        raise ReproError(
            f"Cannot write to {folder}: {error.strerror}.\n"
            "Free some space or choose another place with -o; the compiles are cached."
        ) from None


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return bool(_SIGNATURE.search(file.read(200)))


def _rows(scan: Scan) -> Iterator[tuple[str, list[Cell | None]]]:
    """Kernels with a problem come first. Those that share a name are told apart by their modules."""
    names = collections.Counter(kernel for kernel, _ in {(cell.kernel, cell.module) for cell in scan.matrix})
    rows: dict[str, dict[tuple[str, str], Cell]] = collections.defaultdict(dict)
    for cell in scan.matrix:
        rows[f"{cell.module}." * (names[cell.kernel] > 1) + cell.kernel][cell.target, cell.triton] = cell
    for kernel in sorted(rows, key=lambda name: (not any(cell.problems for cell in rows[name].values()), name)):
        yield kernel, [rows[kernel].get((target, triton)) for target in scan.targets for triton in scan.tritons]


def _test_cases(scan: Scan, run: Run) -> list[TestCase]:
    """What has no test is named by its kernel, so that every problem and every gap shows."""
    cases = {name: TestCase(name) for name in run.tests}

    def case(name: str) -> TestCase:
        return cases.setdefault(name, TestCase(name))

    def is_here(row: Seen | Gap | Excused) -> bool:
        return row.triton == run.triton and (row.target == run.target or row.target not in scan.targets)

    for number, problem in enumerate(scan.problems, 1):
        line = f"Problem {number}: {scan_wording.headline(problem)}"
        for seen in filter(is_here, problem.seen):
            details = "\n".join([f"{seen.kernel or 'Outside a compile'} for {seen.target}", *seen.messages[:10]])
            for name, is_old in _names_with_age(seen).items():
                if scan.only_new and is_old:
                    case(name).skipped = f"{line}. It is not new."
                else:
                    case(name).failures.append((problem.failure.kind.value, line, details))
    for gap in filter(is_here, scan.gaps):
        line = f"{scan_wording.GAPS[gap.kind]}: {gap.reason}"
        if scan.stops_the_upgrade(gap):
            case(gap.name).failures.append(("gap", line, f"Triton {scan.tritons[0]} gets further."))
        else:
            case(gap.name).skipped = case(gap.name).skipped or line
    for row in filter(is_here, scan.excused):
        line = f"A compile of {row.kernel} fails, and {row.why}: {row.message}"
        for name in row.tests:
            case(name).notes.append(line)
        if not row.tests:
            case(row.kernel).skipped = case(row.kernel).skipped or line
    return list(cases.values()) or [TestCase(COMMAND)]


def _names_with_age(seen: Seen) -> dict[str, bool]:
    """Return the names of the row's test cases, and whether each has its problem with the first Triton too."""
    old_tests = set(seen.old_tests)
    names = {test: test in old_tests for test in seen.tests}
    if not names or (all(names.values()) and not seen.old):  # a compile outside any test
        names[seen.kernel] = seen.old
    return names


def _as_text(value: object) -> object:
    return value if isinstance(value, markupsafe.Markup) else _NOT_TEXT.sub("?", str(value))


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("triton_repro.report"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )

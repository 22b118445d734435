"""Writes scan.json, junit.xml, report.html and command.log."""

import collections
import functools
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
import markupsafe

from triton_repro import __version__
from triton_repro.model.errors import ReproError
from triton_repro.scan import junit, wording
from triton_repro.scan.column import Column
from triton_repro.scan.summary import Cell, Scan
from triton_repro.system.files import write_atomically

_NAMES = ("scan.json", "junit.xml", "report.html", "command.log")
_SIGNATURE = re.compile(rb'"written_by": "triton-repro |<!-- Written by triton-repro |^Written by triton-repro ')
_SIGNATURE_WITHIN = 200  # bytes from the start of the file
# XML has no way to write most of these, and the last ones make text read as something else.
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u202a-\u202e\u2066-\u2069]")


def check_folder(folder: Path) -> None:
    """Raise unless the reports can be written there without replacing a file that no scan wrote."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise ReproError(f"-o {folder}: {existing} is not a folder that can be written. Choose another place.")
    for name in _NAMES:
        path = folder / name
        if os.path.lexists(path) and not _is_ours(path):
            raise ReproError(f"-o {folder}: {path} is not a scan's, so it is never replaced. Choose another folder.")


def write_files(scan: Scan, folder: Path, columns: Sequence[Column] = ()) -> None:
    """Write the reports, and what the command printed in each of `columns`."""
    check_folder(folder)  # again, since the command may have written there
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / "scan.json", (json.dumps(scan.to_json(), indent=2) + "\n").encode())
        suites = ((run, junit.cases_of(scan, run)) for run in scan.runs)
        write_atomically(folder / "junit.xml", _render("junit.xml", scan, suites=suites))
        write_atomically(folder / "report.html", _render("scan.html", scan, rows=_matrix_rows(scan)))
        if columns:
            write_atomically(folder / "command.log", _outputs_of(columns).encode(errors="replace"))
    except OSError as error:
        raise ReproError(
            f"Cannot write to {folder}: {error.strerror}.\n"
            "Free some space or choose another place with -o; the compiles are cached."
        ) from None


def _outputs_of(columns: Sequence[Column]) -> str:
    parts = [f"Written by triton-repro {__version__}. This is what the command printed, with no GPU."]
    for column in columns:
        parts += [f"\n##### {column.target_name}, Triton {column.compiler.name}\n", column.own_run.output]
    return "\n".join(parts)


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return bool(_SIGNATURE.search(file.read(_SIGNATURE_WITHIN)))


def _matrix_rows(scan: Scan) -> Iterator[tuple[str, list[Cell | None]]]:
    """Yield each kernel with its cells. Kernels with a problem come first."""
    modules_by_kernel = collections.defaultdict(set)
    for cell in scan.matrix:
        modules_by_kernel[cell.kernel].add(cell.module)
    rows: dict[str, dict[tuple[str, str], Cell]] = collections.defaultdict(dict)
    has_a_problem = set()
    for cell in scan.matrix:
        shares_its_name = len(modules_by_kernel[cell.kernel]) > 1
        name = f"{cell.module}.{cell.kernel}" if shares_its_name else cell.kernel
        rows[name][cell.target, cell.triton] = cell
        if cell.problems:
            has_a_problem.add(name)
    for name in sorted(rows, key=lambda name: (name not in has_a_problem, name)):
        yield name, [rows[name].get((target, triton)) for target in scan.targets for triton in scan.tritons]


def _render(template: str, scan: Scan, **values: object) -> bytes:
    return _templates().get_template(template).render(scan=scan, version=__version__, words=wording, **values).encode()


def _as_text(value: object) -> object:
    return value if isinstance(value, markupsafe.Markup) else _NOT_TEXT.sub("?", str(value))


@functools.cache
def _templates() -> jinja2.Environment:
    own = jinja2.PackageLoader("triton_repro.scan")
    of_bundles = jinja2.PackageLoader("triton_repro.report")  # for report.css
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader([own, of_bundles]),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )

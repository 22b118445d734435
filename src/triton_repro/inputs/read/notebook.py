"""Reads a Jupyter notebook: its code cells as one script, and its outputs as a log."""

import functools
import re
from pathlib import Path

import msgspec

from triton_repro.inputs.read.cells import script_of
from triton_repro.inputs.read.document import Document, Program, holds_ir, names_a_gpu_in_ir
from triton_repro.inputs.read.excerpts import excerpts_in
from triton_repro.inputs.read.inductor.find import kernels_in_log
from triton_repro.inputs.read.inductor.forms import program_of
from triton_repro.inputs.read.inductor.page import Page
from triton_repro.inputs.read.prose import Stated, stated_in
from triton_repro.inputs.source import IrFile, Script
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Settings
from triton_repro.model.targets import machine_has_gpu
from triton_repro.system.text import decode

SIZE_LIMIT = 64 << 20
_PROSE_READ = 1 << 20  # of the outputs, for the release and the GPU

_INSTALLS = re.compile(r"[%!]?(?:uv )?pip3? install ")

_Text = str | list[str]


class _Output(msgspec.Struct):
    text: _Text = ""
    traceback: list[str] = []


class _Cell(msgspec.Struct):
    cell_type: str
    source: _Text = ""
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def read_notebook(source: Script | IrFile, settings: Settings) -> Document | None:
    """Return the code of a notebook, and the kernels and IR in its outputs. Return None for any other file."""
    path = source.path
    if not isinstance(source, Script) or path.suffix.lower() != ".ipynb":
        return None
    cells = _cells_of(path)
    # Cells of text have a number too.
    code = {number: _joined(cell.source) for number, cell in enumerate(cells, 1) if cell.cell_type == "code"}
    log = "".join(_text_of(output) for cell in cells for output in cell.outputs)
    installs = [line for text in code.values() for line in text.split("\n") if _INSTALLS.match(line)]
    stated = stated_in([*installs, *log[:_PROSE_READ].split("\n")])

    programs = [Program(f"the code of {path}", functools.partial(script_of, code, path, source.arguments))]
    if found := kernels_in_log(log):
        page = Page(f"{path}, its outputs", log, file=f"{path.absolute()}, its outputs")
        programs.append(program_of(found, page, settings, stated.target))
    read_ir = functools.partial(excerpts_in, log, str(path)) if holds_ir(log) else None
    if machine_has_gpu():
        stated = Stated()  # the user's own notebook then runs as it is
    return Document(str(path), programs, read_ir, stated, names_a_gpu_in_ir(log))


def _cells_of(path: Path) -> list[_Cell]:
    if path.stat().st_size > SIZE_LIMIT:
        raise ReproError(
            f"{path} is larger than {SIZE_LIMIT >> 20} MiB, the limit for a notebook. Clear some of its outputs."
        )
    try:
        return msgspec.json.decode(decode(path.read_bytes()).rstrip("\x1a"), type=_Notebook).cells
    except (msgspec.DecodeError, RecursionError) as error:
        raise ReproError(f"{path} is not a whole notebook of format 4: {error}.\nSave it again from Jupyter.") from None


def _text_of(output: _Output) -> str:
    return _joined(output.text) + "".join(f"{line}\n" for line in output.traceback)


def _joined(text: _Text) -> str:
    return "".join(text).replace("\r\n", "\n")

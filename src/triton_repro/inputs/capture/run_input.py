"""Runs a script, a command or extracted Python, and gives its results the places of the user's own files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_repro.inputs.capture.program import USUAL_RUN, ProgramRun, RunOptions, run_program
from triton_repro.inputs.capture.records import Record
from triton_repro.inputs.read.extract import MAIN, Extract, as_written
from triton_repro.inputs.read.script import runnable_copy
from triton_repro.inputs.source import Command, Script
from triton_repro.model.case import SourceLine, Target
from triton_repro.model.toolchain import Toolchain
from triton_repro.system.files import scratch_folder


@dataclass(frozen=True)
class _Start:
    """How to start a program, and what its files stand for if they are ours."""

    command: list[str]
    toolchain: Toolchain
    originals: Mapping[str, str] = field(default_factory=dict)  # the user's file, by our copy of it
    places: Mapping[tuple[str, int], SourceLine] = field(default_factory=dict)  # by our file and line

    def origin_of(self, file: str, line: int) -> tuple[str, int]:
        return self.places.get((file, line), (self.originals.get(file, file), line))


def run_input(
    source: Script | Command | Extract,
    toolchain: Toolchain,
    target: Target | None,
    timeout: float,
    options: RunOptions = USUAL_RUN,
) -> ProgramRun:
    """Run it once, with the hook. `timeout` is for each compile."""
    with scratch_folder() as scratch:
        start = _start_of(source, toolchain, scratch)
        run = run_program(start.command, start.toolchain, target, timeout, scratch, options)

    def trace_origins(record: Record) -> None:
        record.trace_origins(start.origin_of, scratch)

    for record in (*run.unfinished, *run.compiled):
        trace_origins(record)
    return replace(run, output=as_written(run.output, start.places), trace_origins=trace_origins)


def _start_of(source: Script | Command | Extract, toolchain: Toolchain, scratch: Path) -> _Start:
    """Return how to start the program. What must be written for that goes into `scratch`."""
    if isinstance(source, Command):
        program, *arguments = source.words
        if toolchain.python != Toolchain().python and re.fullmatch(r"python3?", program):
            program = toolchain.python  # the one that --python names
        return _Start([program, *arguments], toolchain)
    if isinstance(source, Extract):
        places = source.write(scratch / "code")
        command = [toolchain.python, str(scratch / "code" / MAIN), *source.arguments]
        return _Start(command, _importing_from(source.folder, toolchain), places=places)
    script = source.path.absolute()
    if copy := runnable_copy(source.path, scratch):
        command = [toolchain.python, str(copy), *source.arguments]
        return _Start(command, _importing_from(script.parent, toolchain), originals={str(copy): str(script)})
    return _Start([toolchain.python, str(script), *source.arguments], toolchain)


def _importing_from(folder: Path | None, toolchain: Toolchain) -> Toolchain:
    return replace(toolchain, folders=(*toolchain.folders, folder)) if folder else toolchain

"""From a script or command to the compiles that may have failed, or to the reason why there are none."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from triton_repro.inputs.capture.program import ProgramRun, run_program
from triton_repro.inputs.capture.records import Record
from triton_repro.inputs.read.extract import MAIN, Extract, as_written
from triton_repro.inputs.read.script import runnable_copy
from triton_repro.inputs.source import Command, Script
from triton_repro.model.case import SourceLine, Target
from triton_repro.model.toolchain import Toolchain
from triton_repro.system.files import scratch_folder


def run_input(
    source: Script | Command | Extract,
    toolchain: Toolchain,
    target: Target | None,
    timeout: float,
    *,
    to_its_end: bool = False,
    variables: Mapping[str, str] | None = None,
    on_slow: Callable[[Record], None] = lambda _: None,
    allow_writes: bool = False,
    own_folders: Sequence[Path] = (),
) -> ProgramRun:
    with scratch_folder() as scratch:
        moved: dict[str, str] = {}
        places: dict[tuple[str, int], SourceLine] = {}
        if isinstance(source, Command):
            first, *rest = source.words
            chosen = toolchain.python != Toolchain().python and re.fullmatch(r"python3?", first)
            command = [toolchain.python if chosen else first, *rest]
        elif isinstance(source, Extract):
            places = source.write(scratch / "code")
            search_path = [*toolchain.folders, *filter(None, [source.folder])]
            toolchain = replace(toolchain, folders=tuple(search_path))
            command = [toolchain.python, str(scratch / "code" / MAIN), *source.arguments]
        else:
            script = source.path.absolute()
            if copy := runnable_copy(source.path, scratch):
                moved[str(copy)] = str(script)
                toolchain = replace(toolchain, folders=(*toolchain.folders, script.parent))  # for its imports
            command = [toolchain.python, str(copy or script), *source.arguments]
        run = run_program(
            command,
            toolchain,
            target,
            timeout,
            scratch,
            variables,
            to_its_end,
            on_slow,
            allow_writes=allow_writes,
            own_folders=own_folders,
        )

    def trace_origins(record: Record) -> None:
        record.trace_origins(lambda file, line: places.get((file, line), (moved.get(file, file), line)), scratch)

    for record in (*run.unfinished, *run.compiled):
        trace_origins(record)
    return replace(run, output=as_written(run.output, places), trace_origins=trace_origins)

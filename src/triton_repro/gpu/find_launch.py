"""Runs the user's program on a GPU, to find the launch that faults, hangs or gives a wrong result."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec

from triton_repro.gpu.runner import FAULT, GpuRunner
from triton_repro.gpu.watch import LaunchWatch, SeenLaunch
from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.capture.records import Record, RecordedBuffer, distinct, suspects_of
from triton_repro.model.case import KernelCase, kernel_of
from triton_repro.model.errors import Inconclusive
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import Buffer, Launch, RecordedLaunch
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.context import Context
from triton_repro.toolchains.assemblers import VARIABLES, public_version
from triton_repro.toolchains.bytecode import bytecode_variables
from triton_repro.worker.protocol.settings import LaunchChoice

RunAgain = Callable[[LaunchWatch], ProgramRun]

# No wrong number ends a program in these ways, so they are not worth running it again for.
_NOT_A_CHECK = re.compile(
    r"^(?:E +)?(?:\w+\.)*(?:(?:Import|ModuleNotFound|Name|UnboundLocal|Syntax|Attribute|Type|Key|FileNotFound|"
    r"Permission|OS|NotImplemented|OutOfMemory|Compilation)Error|OutOfResources|KeyboardInterrupt)\b",
    re.MULTILINE,
)


def watch_launches(rerun: RunAgain, context: Context, toolchain: Toolchain) -> tuple[ProgramRun, list[Suspect]]:
    """Runs the program, and again if it does not end well. With no suspects, the run is the one to go by."""
    timeout, checks, listener = context.runners.limits(GpuRunner).timeout, context.settings.check, context.listener
    rerun = functools.partial(with_bytecode, rerun, toolchain)
    run = rerun(watch := LaunchWatch(timeout, record=checks, keep=True))
    has_faulted = (run.exit_code != 0 or watch.error) and _went_wrong_on_the_gpu(run, watch)
    if not checks and (has_faulted or _may_have_failed_a_check(run)):
        _warm_up(run, context, toolchain)
    if has_faulted or "launch" in watch.records:
        run, suspects = _find_fault(run, rerun, watch, listener)
        if suspects:
            return run, suspects
    if not (_may_have_failed_a_check(run) or (checks and run.exit_code == 0)):
        return run, []
    if run.exit_code:
        last_words = "".join(f"\n    {line[:300]}" for line in run.output.strip().splitlines()[-3:])
        listener.say(
            f"Every kernel compiled, but the program exited with {run.exit_code}, perhaps on a wrong result."
            + last_words
            + ("" if checks else "\nRunning it again, to record its launches.")
        )
    if not checks:
        listener.working("Recording the launches")
        rerun(watch := LaunchWatch(timeout, record=True, keep=True))
    return _with_suspects(run, _replayable(watch, listener))


def with_bytecode(rerun: RunAgain, toolchain: Toolchain, watch: LaunchWatch) -> ProgramRun:
    watch.environment.update(bytecode_variables(toolchain.python))
    return rerun(watch)


def _warm_up(run: ProgramRun, context: Context, toolchain: Toolchain) -> None:
    """The replay's processes import torch while the program runs again."""
    for suspect in suspects_of(run.compiled[:1], None):
        if isinstance(suspect.case, KernelCase):
            sample = replace(suspect.case, launch=Launch((1,), ()))
            context.runners.get(sample, _without_public_ptxas(run.compiled[0]).toolchain(toolchain), warm=True)


def _went_wrong_on_the_gpu(run: ProgramRun, watch: LaunchWatch) -> bool:
    return watch.stuck or bool(FAULT.search(watch.error + (run.output if run.exit_code else "")))


def _may_have_failed_a_check(run: ProgramRun) -> bool:
    last_traceback = run.output.rpartition("Traceback (most recent call last)")[2]
    return bool(
        run.exit_code
        and run.exit_code > 0
        and run.compiled
        and not run.unfinished
        and not _NOT_A_CHECK.search(last_traceback)
    )


def _find_fault(
    run: ProgramRun, rerun: RunAgain, first: LaunchWatch, listener: Listener
) -> tuple[ProgramRun, list[Suspect]]:
    """No suspect means that the GPU was only busy."""
    seen, watch = f"stayed busy for {first.timeout:g} s" if first.stuck else "faulted", first
    if "launch" not in first.records:
        listener.say(f"The GPU {seen}. Running the program again, one launch at a time, to find which one did it.")
        listener.working("Finding the launch")
        run = rerun(watch := LaunchWatch(first.timeout, record=True))
    record = watch.records.get("launch")
    if record and record.buffers is None:
        listener.say(f"It is launch {record.number} of `{record.kernel}`. Running once more, for its tensors.")
        only = LaunchChoice(kernel=record.kernel, number=record.number * 9 // 10)  # an autotuner's count varies
        run = rerun(watch := LaunchWatch(first.timeout, record=True, only=only))
        record = watch.records.get("launch", record)
    if record:
        return _with_suspects(run, [record])
    if _went_wrong_on_the_gpu(run, watch):
        raise Inconclusive(
            f"The GPU {seen} again, but not in a launch of a Triton kernel that we can see.\n"
            "It may be in torch or another library, or in a kernel that C++ launches. "
            + ("If the work is only slow, raise --timeout." if watch.stuck else "Try compute-sanitizer on the program.")
        )
    if not first.stuck:
        raise Inconclusive(
            "The GPU faulted on the first run, but not on the second, which waited for each launch.\n"
            "That points to a race between streams, or to data that differs from run to run. "
            "Seed the program's random numbers, and try again."
        )
    return run, []


def _replayable(watch: LaunchWatch, listener: Listener) -> list[SeenLaunch]:
    """The latest first, since a check usually follows the launch that it is about."""
    if "launch" in watch.records:
        return [watch.records["launch"]]
    records = list(watch.records.values())[::-1]
    whole = [record for record in records if record.case and record.buffers is not None]
    if names := sorted({f"`{record.kernel}`" for record in records if record not in whole}):
        gaps = (gap for record in records if not record.case for gap in record.gaps)
        why = next(gaps, "their tensors could not all be copied")
        if not whole:
            raise Inconclusive(f"No launch can be replayed: {why}.\nTry a script that launches one kernel.")
        listener.say(f"Some launches of {', '.join(names)} are not checked: {why}.")
    return whole


def _with_suspects(run: ProgramRun, records: Sequence[SeenLaunch]) -> tuple[ProgramRun, list[Suspect]]:
    """The run's first record names the toolchain. A ptxas that a script can find goes with each launch instead."""
    if not records:
        return run, []
    suspects = distinct(_suspect(record, run.exit_code == 0) for record in records)
    return replace(run, unfinished=[], compiled=[_without_public_ptxas(records[0]), *run.compiled]), suspects


def _without_public_ptxas(record: Record) -> Record:
    if record.programs.keys() & set(VARIABLES) and not _ptxas(record):
        return record
    programs = {name: path for name, path in record.programs.items() if name not in VARIABLES}
    return msgspec.structs.replace(record, programs=programs | {name: "" for name in VARIABLES if name in os.environ})


def _ptxas(record: Record) -> str | None:
    return next((public_version(path) for name, path in record.programs.items() if name in VARIABLES), None)


def _suspect(record: SeenLaunch, passed: bool) -> Suspect:
    if record.case is None or record.buffers is None:
        what = {"device": "faults", "hang": "hangs", "mismatch": "gives a wrong result"}[record.kind]
        why = "; ".join(record.gaps) or "its tensors could not be copied"
        raise Inconclusive(
            f"Launch {record.number} of `{record.kernel}` {what}, but it cannot be replayed: {why}.\n"
            "Try a script that launches only this kernel, with plain tensors."
        )
    suspect = record.suspect(record.case)
    buffers = tuple(_buffer(buffer, record.folder) for buffer in record.buffers)
    launch = Launch(record.grid, buffers, ptxas=_ptxas(record))
    summaries = {buffer.name: buffer.summary for buffer in record.buffers if buffer.summary}
    sighting = RecordedLaunch(
        record.kind, record.number, record.tensors, summaries, passed, record.grids, record.model_lines, launch.grid
    )
    return replace(suspect, case=replace(kernel_of(suspect.case), launch=launch), sighting=sighting)


def _buffer(recorded: RecordedBuffer, folder: str) -> Buffer:
    buffer = Buffer(recorded.name, recorded.dtype, recorded.count)
    if recorded.table is not None:
        return replace(buffer, fill="addresses", details=f"[{', '.join(recorded.table)}]")
    path = os.path.realpath(f"{folder}/{buffer.name}.bin")  # launches share equal contents
    return replace(buffer, fill="recorded", details=repr(path)) if recorded.summary else buffer

"""Runs the user's program on a GPU, to find the launch that faults, hangs or gives a wrong result."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.watch import LaunchRecord, RecordedBuffer, RunProgram, WatchedRun, Watcher
from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.capture.records import Record, distinct, suspects_of
from triton_repro.model.case import KernelCase, kernel_of
from triton_repro.model.errors import Inconclusive
from triton_repro.model.failure import Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import Buffer, Launch, RecordedLaunch
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.context import Context
from triton_repro.toolchains.assemblers import VARIABLES, public_version
from triton_repro.worker.protocol.settings import LaunchChoice

# No wrong number ends a program in these ways, so they are not worth running it again for.
_NOT_A_CHECK = re.compile(
    r"^(?:E +)?(?:\w+\.)*(?:(?:Import|ModuleNotFound|Name|UnboundLocal|Syntax|Attribute|Type|Key|FileNotFound|"
    r"Permission|OS|NotImplemented|OutOfMemory|Compilation)Error|OutOfResources|KeyboardInterrupt)\b",
    re.MULTILINE,
)
_WHAT_IT_DOES = {Kind.DEVICE: "faults", Kind.HANG: "hangs", Kind.MISMATCH: "gives a wrong result"}
_LINES_QUOTED = 3
_LONGEST_LINE = 300


def watch_launches(run_program: RunProgram, context: Context, toolchain: Toolchain) -> tuple[ProgramRun, list[Suspect]]:
    """Run the program, and again if it does not end well. Return the run to go by, and its launches that may fail."""
    listener = context.listener
    always_compares = context.settings.check
    watcher = Watcher(run_program, toolchain, context.runners.limits(GpuRunner).timeout)
    first = watcher.run(record=always_compares, keep=True)
    run = first.run
    has_faulted = first.went_wrong_on_the_gpu and (run.exit_code != 0 or bool(first.error))
    if not always_compares and (has_faulted or _may_have_failed_a_check(run)):
        _warm_up(run, context, toolchain)

    if has_faulted or first.failed:
        run, record = _find_fault(first, watcher, listener)
        if record:
            return _with_suspects(run, [record])

    if _may_have_failed_a_check(run):
        listener.say(_describe_failed_check(run, runs_again=not always_compares))
    elif not (always_compares and run.exit_code == 0):
        return run, []
    recorded = first
    if not always_compares:
        listener.working("Recording the launches")
        recorded = watcher.run(record=True, keep=True)
    return _with_suspects(run, _replayable(recorded, listener))


def _warm_up(run: ProgramRun, context: Context, toolchain: Toolchain) -> None:
    """Start the processes of the replay, so that they import torch while the program runs again."""
    for suspect in suspects_of(run.compiled[:1], None):
        if isinstance(suspect.case, KernelCase):
            sample = replace(suspect.case, launch=Launch((1,), ()))
            context.runners.get(sample, _without_public_ptxas(run.compiled[0]).toolchain(toolchain), warm=True)


def _may_have_failed_a_check(run: ProgramRun) -> bool:
    """Return whether the program compiled its kernels, and then ended as it would on a wrong result."""
    if run.exit_code is None or run.exit_code <= 0 or run.unfinished or not run.compiled:
        return False
    last_traceback = run.output.rpartition("Traceback (most recent call last)")[2]
    return not _NOT_A_CHECK.search(last_traceback)


def _describe_failed_check(run: ProgramRun, *, runs_again: bool) -> str:
    lines = [f"Every kernel compiled, but the program exited with {run.exit_code}, perhaps on a wrong result."]
    lines += [f"    {line[:_LONGEST_LINE]}" for line in run.output.strip().splitlines()[-_LINES_QUOTED:]]
    if runs_again:
        lines.append("Running it again, to record its launches.")
    return "\n".join(lines)


def _find_fault(first: WatchedRun, watcher: Watcher, listener: Listener) -> tuple[ProgramRun, LaunchRecord | None]:
    """Find the launch that faulted or hung, and the last run that it took. There is none if the GPU was only busy."""
    what_it_did = f"stayed busy for {watcher.timeout:g} s" if first.stuck else "faulted"
    latest = first
    if first.failed is None:
        listener.say(
            f"The GPU {what_it_did}. Running the program again, one launch at a time, to find which one did it."
        )
        listener.working("Finding the launch")
        latest = watcher.run(record=True)
    if record := latest.failed:
        if record.buffers is None:
            listener.say(f"It is launch {record.number} of `{record.kernel}`. Running once more, for its tensors.")
            a_little_earlier = record.number * 9 // 10  # the number of an autotuner's launches varies
            latest = watcher.run(record=True, only=LaunchChoice(kernel=record.kernel, number=a_little_earlier))
        return latest.run, latest.failed or record
    if latest.went_wrong_on_the_gpu:
        advice = (
            "If the work is only slow, raise --timeout." if latest.stuck else "Try compute-sanitizer on the program."
        )
        raise Inconclusive(
            f"The GPU {what_it_did} again, but not in a launch of a Triton kernel that we can see.\n"
            f"It may be in torch or another library, or in a kernel that C++ launches. {advice}"
        )
    if not first.stuck:
        raise Inconclusive(
            "The GPU faulted on the first run, but not on the second, which waited for each launch.\n"
            "That points to a race between streams, or to data that differs from run to run. "
            "Seed the program's random numbers, and try again."
        )
    return latest.run, None


def _replayable(recorded: WatchedRun, listener: Listener) -> list[LaunchRecord]:
    """List the launches to compare, the latest first, since a check usually follows the launch that it is about."""
    if recorded.failed:
        return [recorded.failed]
    latest_first = list(reversed(recorded.kept))
    whole = [record for record in latest_first if record.can_be_replayed]
    if partial := [record for record in latest_first if not record.can_be_replayed]:
        gaps = [gap for record in partial if not record.case for gap in record.gaps]
        why = gaps[0] if gaps else "their tensors could not all be copied"
        if not whole:
            raise Inconclusive(f"No launch can be replayed: {why}.\nTry a script that launches one kernel.")
        names = sorted({f"`{record.kernel}`" for record in partial})
        listener.say(f"Some launches of {', '.join(names)} are not checked: {why}.")
    return whole


def _with_suspects(run: ProgramRun, records: Sequence[LaunchRecord]) -> tuple[ProgramRun, list[Suspect]]:
    """Make suspects of the launches. The first becomes the run's first record too, since that names the toolchain."""
    if not records:
        return run, []
    suspects = distinct(_suspect(record, program_passed=run.exit_code == 0) for record in records)
    return replace(run, unfinished=[], compiled=[_without_public_ptxas(records[0]), *run.compiled]), suspects


def _without_public_ptxas(record: Record) -> Record:
    """Take a ptxas that a script can find by its version out of the toolchain. It goes with each launch instead."""
    chose_a_ptxas = any(name in VARIABLES for name in record.programs)
    if chose_a_ptxas and not _public_ptxas(record):
        return record
    programs = {name: path for name, path in record.programs.items() if name not in VARIABLES}
    unset = {name: "" for name in VARIABLES if name in os.environ}
    return msgspec.structs.replace(record, programs=programs | unset)


def _public_ptxas(record: Record) -> str | None:
    """Return the version of the ptxas that the program chose, if a script can find it."""
    paths = [path for name, path in record.programs.items() if name in VARIABLES]
    return public_version(paths[0]) if paths else None


def _suspect(record: LaunchRecord, *, program_passed: bool) -> Suspect:
    if record.case is None or record.buffers is None:
        why = "; ".join(record.gaps) or "its tensors could not be copied"
        raise Inconclusive(
            f"Launch {record.number} of `{record.kernel}` {_WHAT_IT_DOES[record.kind]}, but it cannot be replayed: "
            f"{why}.\nTry a script that launches only this kernel, with plain tensors."
        )
    suspect = record.suspect(record.case)
    buffers = tuple(_buffer(buffer, record.folder) for buffer in record.buffers)
    launch = Launch(record.grid, buffers, ptxas=_public_ptxas(record))
    recorded = RecordedLaunch(
        kind=record.kind,
        number=record.number,
        tensors=record.tensors,
        summaries={buffer.name: buffer.summary for buffer in record.buffers if buffer.summary},
        passed=program_passed,
        grids=record.grids,
        model_lines=record.model_lines,
        grid=record.grid,
    )
    return replace(suspect, case=replace(kernel_of(suspect.case), launch=launch), sighting=recorded)


def _buffer(recorded: RecordedBuffer, folder: str) -> Buffer:
    zeros = Buffer(recorded.name, recorded.dtype, recorded.count)
    if recorded.table is not None:
        return replace(zeros, fill="addresses", details=f"[{', '.join(recorded.table)}]")
    if recorded.summary is None:  # its contents were not copied
        return zeros
    path = os.path.realpath(f"{folder}/{recorded.name}.bin")  # launches share equal contents through links
    return replace(zeros, fill="recorded", details=repr(path))

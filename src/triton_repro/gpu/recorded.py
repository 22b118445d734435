"""Turns the launches that a run has written down into suspects."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from triton_repro.gpu.reruns import Rerun, Reruns
from triton_repro.gpu.watch import LaunchRecord, RecordedBuffer
from triton_repro.inputs.capture.records import Record
from triton_repro.model.case import Case, kernel_of
from triton_repro.model.errors import Inconclusive
from triton_repro.model.failure import Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import Buffer, Launch, RecordedLaunch
from triton_repro.toolchains.assemblers import VARIABLES, public_version

_WHAT_IT_DOES = {Kind.DEVICE: "faults", Kind.HANG: "hangs", Kind.MISMATCH: "gives a wrong result"}


@dataclass(frozen=True)
class FailedCheck:
    """A program whose own check fails."""

    reruns: Reruns
    recording: Rerun  # it waited for each launch


@dataclass(frozen=True)
class Recording:
    """What is known of the run that has recorded some launches."""

    total: int = 0  # launches that it made
    not_recorded: Mapping[str, str] = field(default_factory=dict)  # the reason, by kernel
    check: FailedCheck | None = None


@dataclass(frozen=True)
class LaunchOfARun(RecordedLaunch):
    """It carries its run from `watch_launches` to `confirm_launch`."""

    recording: Recording = field(default_factory=Recording, compare=False, repr=False)


def recording_of(suspect: Suspect) -> Recording:
    return suspect.sighting.recording if isinstance(suspect.sighting, LaunchOfARun) else Recording()


def why_not_recorded(records: Sequence[LaunchRecord]) -> dict[str, str]:
    """Return the reason for each kernel that has a launch which cannot be replayed."""
    reasons = {}
    for record in records:
        if not record.can_be_replayed:
            reasons[record.kernel] = "; ".join(record.gaps) or "its tensors could not be copied"
    return reasons


def launch_suspects(records: Sequence[LaunchRecord], recording: Recording, *, program_passed: bool) -> list[Suspect]:
    """Make a suspect of each distinct launch. One of the program's own wins over an autotuner's equal trial."""
    suspects: dict[Case, Suspect] = {}
    for record in records:
        suspect = _suspect(record, recording, program_passed=program_passed)
        if suspect.case not in suspects or not record.is_trial:
            suspects[suspect.case] = suspect
    return list(suspects.values())


def without_public_ptxas(record: Record) -> Record:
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


def _suspect(record: LaunchRecord, recording: Recording, *, program_passed: bool) -> Suspect:
    if record.case is None or record.buffers is None:
        raise Inconclusive(
            f"Launch {record.number} of `{record.kernel}` {_WHAT_IT_DOES[record.kind]}, but it cannot be replayed: "
            f"{why_not_recorded([record])[record.kernel]}.\n"
            "Try a script that launches only this kernel, with plain tensors."
        )
    suspect = record.suspect(record.case)
    buffers = tuple(_buffer(buffer, record.folder) for buffer in record.buffers)
    launch = Launch(record.grid, buffers, ptxas=_public_ptxas(record))
    recorded = LaunchOfARun(
        kind=record.kind,
        number=record.number,
        tensors=record.tensors,
        summaries={buffer.name: buffer.summary for buffer in record.buffers if buffer.summary},
        passed=program_passed,
        grids=record.grids,
        model_lines=record.model_lines,
        grid=record.grid,
        trial_runs=record.trial_runs,
        is_trial=record.is_trial,
        is_whole=record.is_whole,
        on_side_stream=record.on_side_stream,
        gap=record.gap,
        recording=recording,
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

"""Runs the user's program on a GPU, to find the launch that faults, hangs or gives a wrong result."""

from collections.abc import Sequence
from dataclasses import replace

from triton_repro.gpu.recorded import FailedCheck, Recording, launch_suspects, why_not_recorded, without_public_ptxas
from triton_repro.gpu.reruns import MOST_RERUNS, RECORDING, Reruns, failed_checks, read_check, runs_at_once
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.verdict_wording import nothing_to_replay
from triton_repro.gpu.watch import Ending, LaunchRecord, RunPlan, RunProgram, WatchedRun, Watcher
from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.capture.records import suspects_of
from triton_repro.model.case import KernelCase
from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import Launch
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.context import Context
from triton_repro.system.text import last_line
from triton_repro.worker.protocol.settings import LaunchChoice

_LONGEST_LINE = 300

Found = tuple[ProgramRun, list[Suspect]]  # the run to go by, and its launches that may fail


def watch_launches(run_program: RunProgram, context: Context, toolchain: Toolchain, *, is_python: bool) -> Found:
    """Run the program, and again if it does not end well. Only of Python can we see what else it does."""
    always_compares = context.settings.check
    watcher = Watcher(run_program, toolchain, context.runners.limits(GpuRunner).timeout)
    first = watcher.run(RECORDING if always_compares else RunPlan())
    run = first.run
    has_faulted = first.went_wrong_on_the_gpu and (run.exit_code != 0 or bool(first.error))
    if not always_compares and (has_faulted or failed_checks(first)):
        _warm_up(run, context, toolchain)

    if has_faulted or first.failed:
        first, record = _find_fault(first, watcher, context.listener)
        if record:
            return _with_suspects(first.run, [record], Recording())

    if failures := failed_checks(first):
        at_once = runs_at_once(first, context.settings.jobs) if is_python else 1
        reruns = Reruns(watcher, first, _picked(failures, context.settings.pick), at_once)
        context.cleanup.callback(reruns.close)
        context.listener.say(_describe_failed_check(first.run, failures, reruns))
        context.listener.working("Recording the launches")
        return _record_for_a_check(first, reruns)
    if always_compares and first.run.exit_code == 0:
        recording = Recording(first.launches, why_not_recorded(first.kept))
        return _with_suspects(first.run, _replayable(first.kept, recording), recording)
    return first.run, []


def _warm_up(run: ProgramRun, context: Context, toolchain: Toolchain) -> None:
    """Start the processes of the replay, so that they import torch while the program runs again."""
    for suspect in suspects_of(run.compiled[:1], None):
        if isinstance(suspect.case, KernelCase):
            sample = replace(suspect.case, launch=Launch((1,), ()))
            context.runners.get(sample, without_public_ptxas(run.compiled[0]).toolchain(toolchain), warm=True)


def _picked(failures: Sequence[Ending], pick: int) -> Ending:
    if pick > len(failures):
        raise ReproError(f"--pick {pick}: the last failed check is number {len(failures)}. Pick that or a lower one.")
    return failures[pick - 1]


def _describe_failed_check(run: ProgramRun, failures: Sequence[Ending], reruns: Reruns) -> str:
    failure = reruns.failure
    if failure.test is None:
        what = f"the program exited with {run.exit_code}"
    elif len(failures) == 1:
        what = f"{failure.test} failed"
    else:
        what = f"{len(failures)} tests failed. This is about {failure.test}; --pick N chooses another"
    said = last_line(run.output)
    if failure.error:
        said = f"{failure.error}: {' '.join(failure.message.split())}".removesuffix(": ")
    how = f", {reruns.at_once} at a time" if reruns.at_once > 1 else ""
    return (
        f"Every kernel compiled, but {what}.\n"
        f"    {said[:_LONGEST_LINE]}\n"
        f"To learn why, the program will run again, up to {MOST_RERUNS} times{how}."
    )


def _record_for_a_check(first: WatchedRun, reruns: Reruns) -> Found:
    """Record the launches that the failed check may depend on. The runs under controls go on in the background."""
    if first.kept and reruns.failure.test is None:  # the first run has recorded them
        recorded = read_check(first, reruns.failure, first.run.exit_code)
    else:
        recording_run = reruns.start(RECORDING)
        if reruns.at_once > 1:
            reruns.start_broad_controls()
        recorded = recording_run.result()
    watched = recorded.watched
    assert watched is not None
    if watched.failed:
        return _with_suspects(first.run, [watched.failed], Recording())
    if recorded.fails and not watched.launches:
        reruns.close()
        return first.run, []
    kept = list(watched.kept)
    if watched.missed:
        second = reruns.run(replace(RECORDING, steps=sorted(set(watched.missed)))).watched
        kept += second.kept if second else ()
    if not recorded.passes:
        reruns.start_broad_controls()
    recording = Recording(watched.launches, why_not_recorded(kept), FailedCheck(reruns, recorded))
    return _with_suspects(first.run, _replayable(kept, recording), recording)


def _find_fault(first: WatchedRun, watcher: Watcher, listener: Listener) -> tuple[WatchedRun, LaunchRecord | None]:
    """Find the launch that faulted or hung, and the last run that it took. There is none if the GPU was only busy."""
    what_it_did = f"stayed busy for {watcher.timeout:g} s" if first.stuck else "faulted"
    latest = first
    if first.failed is None:
        listener.say(
            f"The GPU {what_it_did}. Running the program again, one launch at a time, to find which one did it."
        )
        listener.working("Finding the launch")
        latest = watcher.run(RunPlan(record=True))
    if record := latest.failed:
        if record.buffers is None:
            listener.say(f"It is launch {record.number} of `{record.kernel}`. Running once more, for its tensors.")
            a_little_earlier = record.number * 9 // 10  # the number of an autotuner's launches varies
            only = LaunchChoice(kernel=record.kernel, number=a_little_earlier)
            latest = watcher.run(RunPlan(record=True, only=only))
        return latest, latest.failed or record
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
    return latest, None


def _replayable(kept: Sequence[LaunchRecord], recording: Recording) -> list[LaunchRecord]:
    """List the launches to compare, the latest first, since a check usually follows the launch that it is about."""
    replayable = [record for record in reversed(kept) if record.can_be_replayed]
    if not replayable and (kept or recording.check):
        raise nothing_to_replay(recording)
    return replayable


def _with_suspects(run: ProgramRun, records: Sequence[LaunchRecord], recording: Recording) -> Found:
    """Make suspects of the launches. The first becomes the run's first record too, since that names the toolchain."""
    if not records:
        return run, []
    suspects = launch_suspects(records, recording, program_passed=run.exit_code == 0)
    return replace(run, unfinished=[], compiled=[without_public_ptxas(records[0]), *run.compiled]), suspects

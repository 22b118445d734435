"""How a compile failed in the user's program, and whether our replay of it fails in that way."""

import re
import signal
from dataclasses import replace

from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.capture.records import Record, distinct, suspect_of, suspects_of
from triton_repro.model.case import Target
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import OriginalFailure, Suspect
from triton_repro.model.identity import PASS_FAILED
from triton_repro.model.outcome import Facts
from triton_repro.model.targets import device_for
from triton_repro.oracle.goals.table import goal_of
from triton_repro.runners.diagnosis import diagnose
from triton_repro.runners.plain import run_script
from triton_repro.runners.runner import Report, Runner
from triton_repro.system.text import last_line

_EARLIER_TRIED = 4
_QUOTED = 300
_REFUSED = re.compile(r"out of resource: [\w ]+, Required: (\d+)")


def failed_suspects(run: ProgramRun, target: Target | None) -> list[Suspect]:
    """Return the compiles that did not finish, each with what the program showed of its failure."""
    return distinct(_with_its_failure(record, run, target) for record in run.unfinished)


def _with_its_failure(record: Record, run: ProgramRun, target: Target | None) -> Suspect | None:
    if (suspect := suspect_of(record, target)) is None:
        return None
    before = [done for done in run.compiled if done.pid == record.pid and done.started < record.started]
    seen = OriginalFailure(_failure_of(record, run), run.output, suspects_of(before[-_EARLIER_TRIED:], target))
    notes = list(suspect.notes)
    if record.exception and not record.is_shown_in(run.output):
        ending = f" It ended later, with: {last_line(run.output)[:_QUOTED]}" if run.exit_code and run.output else ""
        notes.append(f"The program caught this error, and went on.{ending}")
    fallback = suspect.fallback and replace(suspect.fallback, in_program=seen)
    return replace(suspect, in_program=seen, notes=notes, fallback=fallback)


def _failure_of(record: Record, run: ProgramRun) -> Failure:
    """Return how a compile failed. The output is of the whole program, so it is read only for its one failure."""
    stage = "later" if record.ir_case and "text" in record.ir_case else "frontend"
    report = Report(
        stopped="timeout" if run.hung and not record.exception else None,
        signal=_signal_of(record, run),
        output=run.output if len(run.unfinished) == 1 and (run.exit_code or not record.exception) else "",
        facts=Facts(stage=stage, exception=record.exception),
    )
    outcome = diagnose(report)
    return outcome.failure or Failure(Kind.EXCEPTION, stage, outcome.unknown or "", generic=True)


def _signal_of(record: Record, run: ProgramRun) -> int | None:
    """Return the signal that ended a compile. That of a child process is not known, so the likeliest is taken."""
    if record.exception:
        return None
    was_killed = run.exit_code is not None and run.exit_code < 0
    return abs(run.exit_code or 0) if was_killed else signal.SIGSEGV


def agrees(seen: OriginalFailure, replayed: Failure) -> bool:
    """Tell whether our replay fails as the program did.

    A program shows no pass and no stack, and Triton hides many signals, so only what it did show is compared.
    """
    own = seen.failure
    if (own.stage == "frontend") != (replayed.stage == "frontend"):
        return False
    if own.generic or PASS_FAILED in own.message:
        return replayed.kind not in (Kind.FRONTEND, Kind.PTXAS)
    if own.kind is Kind.VERIFIER and replayed.message and replayed.message in seen.output:
        return True  # of several diagnostics, which comes first depends on how many passes run at once
    return own.kind == replayed.kind and own.signature == replayed.signature


def in_words(failure: Failure) -> str:
    """Describe a failure without its stage, which a program does not show."""
    return " ".join(failure.message.split())[:_QUOTED] or ("a hang" if failure.kind is Kind.HANG else "a crash")


def script_with_earlier_compile(suspect: Suspect, runner: Runner) -> tuple[Suspect, str] | None:
    """Return an earlier compile after which this one fails as in the program, and a script that makes both."""
    seen = suspect.in_program
    if seen is None:
        return None
    seconds = 4 * runner.limits.timeout
    shows_in = goal_of(seen.failure).script_check(suspect.case).shows_in
    for earlier in reversed(seen.earlier):
        first = runner.script(earlier.case)
        script = f"{first}\n\n{runner.script(suspect.case)}"
        both = run_script(script, runner.toolchain, seconds)
        if both and both.returncode and shows_in(both):
            alone = run_script(first, runner.toolchain, seconds)
            if alone and alone.returncode == 0:
                return earlier, script
    return None


def oversized_suspects(run: ProgramRun, target: Target | None) -> list[Suspect]:
    """Return the compiles that do not fit their GPU, where that mattered. An autotuner passes over such configs."""
    refused = {int(required) for required in _REFUSED.findall(run.output)} if run.exit_code else set()
    too_large = []
    with_a_fit = set()
    for record in run.compiled:
        if record.resources and (suspect := suspect_of(record, target)):
            excess = record.resources.excess(suspect.case.target)
            if excess and device_for(suspect.case.target).is_known:
                too_large.append((excess.required, suspect))
            else:
                with_a_fit.add(suspect.kernel)
    if run.exit_code:
        return distinct(suspect for required, suspect in too_large if required in refused)
    return distinct(suspect for _, suspect in too_large if suspect.kernel not in with_a_fit)

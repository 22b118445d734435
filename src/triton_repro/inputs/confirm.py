"""Replays suspects in isolation, and settles on one problem, which is the input's own."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from triton_repro.inputs.capture.own_failure import agrees, in_words, script_with_earlier_compile
from triton_repro.inputs.source import Command, Input, IrFile, Script
from triton_repro.model.case import IrCase
from triton_repro.model.description import describe_programs
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.evidence import outcome_text
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.finding import Finding, OriginalFailure, Suspect
from triton_repro.model.kinds import compare, kind_of, words_for
from triton_repro.model.outcome import Answer, Outcome
from triton_repro.oracle.goal import Goal
from triton_repro.oracle.goals.table import goal_from_settings, goal_of
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import FINISH, REPORT, VARY
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Request, Runner
from triton_repro.system.saved import keep_script
from triton_repro.toolchains.assemblers import chosen_programs

SUSPECTS_PROBED = 32  # an autotuner can fail alike on hundreds of configs
FLAKY_TRIES = 12  # a failure that shows on half of all compiles is missed once in 4,000 runs
REPLAY = Request(types=True, detail=True)  # the types spare a reduction its first probe

_TRIES_OF_GIVEN_CASE = 3  # IR or a bundle, of which no failure was seen here
_STEADY_AFTER = 2
_DEAR_SECONDS = 2.0  # of such a compile, the program's and one replay are all the samples that we take


@dataclass(frozen=True)
class _Replay:
    """How a suspect ended in a process of ours."""

    suspect: Suspect
    outcome: Outcome
    is_first_try: bool = False
    copy_is_faulty: bool = False  # the outcome is unknown because our copy of the kernel lacks something


def confirm_compile(source: Input, suspects: Sequence[Suspect], runner: Runner, context: Context) -> Job:
    """Return the problem that --pick chooses. Raise a ReproError that says why if no suspect has one."""
    triton = runner.triton  # a Triton that does not import is named before anything else
    pick = context.settings.pick
    replays = _replay(source, suspects, runner, context)
    failures = _distinct_failures(replays, runner)
    if not failures:
        raise _not_reproduced(replays[0], runner, is_captured=_is_captured(source, suspects))
    for replay in replays:
        if replay.suspect.in_program and not replay.outcome.failure:
            own = in_words(replay.suspect.in_program.failure)
            context.listener.say(
                f"`{replay.suspect.kernel}` failed in the program too, but not when compiled alone: {own}"
            )
    if pick > len(failures):
        raise ReproError(f"--pick {pick}: there are only {len(failures)} distinct failures. Pick one of those.")

    chosen, failure = failures[pick - 1]
    suspect = chosen.suspect
    others = [(number, other.suspect, its) for number, (other, its) in enumerate(failures, 1) if number != pick]
    finding = Finding(suspect, failure, runner.toolchain, triton, runner.limits.timeout, others=others)
    job = Job(finding, goal_of(failure), runner, context, replayed={suspect.case: chosen.outcome})
    job = _without_idle_programs(job)
    failed_twice = suspect.in_program and chosen.is_first_try
    if failed_twice and chosen.outcome.facts.cpu_seconds > _DEAR_SECONDS:
        return job
    rate = job.oracle(VARY).failure_rate(suspect.case, _STEADY_AFTER)
    return job.with_finding(replace(job.finding, rate=rate))


def _is_captured(source: Input, suspects: Sequence[Suspect]) -> bool:
    """Tell whether the suspects come from a program that we ran. A log or an issue may have held one."""
    return isinstance(source, Script | Command) or bool(suspects[0].in_program)


def _replay(source: Input, suspects: Sequence[Suspect], runner: Runner, context: Context) -> list[_Replay]:
    """Compile the suspects, and return the outcomes that count."""
    first = suspects[0]
    goal = goal_from_settings(context) or (goal_of(first.condition) if first.condition else None)
    # IR that does not fit is most often a test of the compiler, which was never meant to be launched.
    is_given_ir = isinstance(source, IrFile) and isinstance(first.case, IrCase)
    policy = replace(REPORT, request=REPLAY, counts_limits=not (is_given_ir or first.in_program))
    answers = _first_answers(suspects, Oracle(runner, goal, policy), needs_all=context.settings.pick > 1)
    if len(answers) < len(suspects):
        context.listener.say(
            f"Only the first {len(answers)} of {len(suspects)} compiles are tried. --pick 2 tries all."
        )
    if goal:
        return _those_that_show_it(answers, goal, runner)
    replays = [
        _as_in_the_program(_Replay(suspect, answer.outcome, is_first_try=True), runner) for suspect, answer in answers
    ]
    if any(replay.outcome.failure for replay in replays):
        return replays
    tries = FLAKY_TRIES if _is_captured(source, suspects) else _TRIES_OF_GIVEN_CASE
    return [_try_again(replays[0], runner, tries)]


def _first_answers(suspects: Sequence[Suspect], oracle: Oracle, *, needs_all: bool) -> list[tuple[Suspect, Answer]]:
    """Ask about the suspects a batch at a time. Unless the caller `needs_all`, stop once a batch shows a problem.

    So "no problem" is said only when all were tried.
    """
    answers: list[tuple[Suspect, Answer]] = []
    for start in range(0, len(suspects), SUSPECTS_PROBED):
        batch = list(oracle.in_order(suspects[start : start + SUSPECTS_PROBED], lambda suspect: suspect.case))
        answers += batch
        if not needs_all and any(answer.verdict is Verdict.SAME for _, answer in batch):
            break
    return answers


def _distinct_failures(replays: Sequence[_Replay], runner: Runner) -> list[tuple[_Replay, Failure]]:
    """Keep the first replay of each problem. Two kernels with one property are two problems."""
    failures: list[tuple[_Replay, Failure]] = []
    for replay in replays:
        failure = runner.with_symbols(replay.outcome).failure
        if failure is None:
            continue
        alike = [other for other, known in failures if compare(known, failure) is Verdict.SAME]
        if kind_of(failure).is_a_property:
            alike = [other for other in alike if other.suspect.kernel == replay.suspect.kernel]
        if not alike:
            failures.append((replay, failure))
    return failures


def _those_that_show_it(answers: Sequence[tuple[Suspect, Answer]], goal: Goal, runner: Runner) -> list[_Replay]:
    """Return the compiles that have the goal's problem. Raise if there is none."""
    showing = [(suspect, answer) for suspect, answer in answers if answer.verdict is Verdict.SAME]
    if showing:
        return [_Replay(suspect, answer.outcome, is_first_try=True) for suspect, answer in showing]
    for suspect, answer in answers:
        if answer.verdict is not Verdict.OK:
            reason = outcome_text(answer.outcome, "")
            advice = "Fix that first, or check the condition."
            if any(answer.outcome.facts.tool_refusals.values()):
                advice = "Choose another release with --triton, or test the `ptx` instead."
            raise Inconclusive(f"Cannot check `{suspect.kernel}`: {reason}.\n{advice}")
    success = words_for(goal.failure).success
    raise NoFailure(
        f"With Triton {runner.triton.version}, {success} for any kernel of the input.\n{_measures(answers)}"
        "Check --target and --triton; `repro versions` tries every release."
    )


def _measures(answers: Sequence[tuple[Suspect, Answer]]) -> str:
    """Return a line for each number that was measured."""
    lines = []
    for suspect, answer in answers:
        for name, value in answer.outcome.facts.measures.items():
            if isinstance(value, int | float):
                lines.append(f"    {suspect.kernel}: {name} is {value:,}\n")
    return "".join(lines)


def _as_in_the_program(replay: _Replay, runner: Runner) -> _Replay:
    """Return a replay that fails as the program did, if there is one.

    Our copy of a kernel may lack something. Its failure then says nothing of the bug, and its IR has to do.
    """
    suspect = replay.suspect
    seen = suspect.in_program
    failure = replay.outcome.failure
    is_faulty = replay.outcome.facts.copy_is_faulty
    if seen is None or (replay.outcome.unknown and not is_faulty) or (failure and agrees(seen, failure)):
        return replay
    if better := _with_fallback(replay, seen, runner):
        return better
    if replay.outcome.passed:
        return replay
    if failure is None or "frontend" in (failure.stage, seen.failure.stage):
        return _Replay(suspect, Outcome(unknown=_why_not_standalone(replay)), copy_is_faulty=True)
    # Both are the compiler's. Damaged memory shows in several ways, so this may yet be the same bug.
    note = f"In the program, this compile ended with: {in_words(seen.failure)}"
    caveat = "The program that this was found in failed in another way at this compile, so it may be another bug."
    return replace(replay, suspect=replace(suspect, notes=[*suspect.notes, note], caveats=[*suspect.caveats, caveat]))


def _with_fallback(replay: _Replay, seen: OriginalFailure, runner: Runner) -> _Replay | None:
    """Compile the IR that the program's front end made. Return a replay that is better than this one, if any."""
    fallback = replay.suspect.fallback
    if fallback is None:
        return None
    from_ir = Oracle(runner, None, REPORT).answer(fallback.case).outcome
    if from_ir.failure is None:
        return None
    if replay.outcome.passed and (again := _try_again(replay, runner, FLAKY_TRIES)).outcome.failure:
        return again  # the kernel lacks nothing: its failure is flaky
    failure = replay.outcome.failure
    if failure and failure.stage != "frontend" and not agrees(seen, from_ir.failure):
        return None
    notes = [*replay.suspect.notes, f"Reducing its IR, because {_why_not_standalone(replay)}."]
    return _as_in_the_program(_Replay(replace(fallback, notes=notes), from_ir), runner)


def _why_not_standalone(replay: _Replay) -> str:
    failure = replay.outcome.failure
    difference = f"its copy fails with {in_words(failure)}" if failure else "its copy compiles"
    reason = "; ".join(replay.suspect.gaps) or replay.outcome.unknown or difference
    return f"the kernel cannot be copied out of the program ({reason})"


def _try_again(replay: _Replay, runner: Runner, tries: int) -> _Replay:
    """Repeat a compile that passed, in case its failure is flaky, unless that would take too long."""
    outcome = replay.outcome
    if not outcome.passed or outcome.facts.cpu_seconds > runner.limits.timeout / tries:
        return replay
    answer = Oracle(runner, None, REPORT.using(tries=tries)).answer(replay.suspect.case)
    return _Replay(replay.suspect, answer.outcome)


def _without_idle_programs(job: Job) -> Job:
    """Drop a ptxas of the program's choice unless the failure needs it, since a bundle cannot bring it along."""
    finding = job.finding
    toolchain = finding.toolchain
    if not toolchain.programs:
        return job
    unset = tuple((variable, "") for variable, _ in toolchain.programs if variable in os.environ)
    plain = job.context.runners.like(job.runner, replace(toolchain, programs=unset), warm=True)
    if job.oracle(FINISH, runner=plain).shows(finding.case):
        return replace(job, finding=replace(finding, toolchain=plain.toolchain), runner=plain)
    return job.with_remarks(notes=describe_programs(chosen_programs(toolchain), finding.case))


def _not_reproduced(replay: _Replay, runner: Runner, *, is_captured: bool) -> ReproError:
    """Return the error for a suspect that does not fail in our process."""
    suspect = replay.suspect
    what = f"`{suspect.kernel}`" if suspect.kernel else "the input"
    own = f"In the program, {what} failed with: {in_words(suspect.in_program.failure)}\n" if suspect.in_program else ""
    if replay.outcome.unknown:
        where = " alone" if suspect.in_program else ""
        advice = "Run `repro doctor`; --memory raises the memory limit."
        if replay.outcome.facts.ended == "compiled":  # only its fit is in doubt
            advice = "Give your GPU's limit in bytes, as in --when 'shared > 65536'."
        if replay.copy_is_faulty:
            advice = "Try it without that part."
        elif replay.outcome.facts.copy_is_faulty:
            advice = "Choose the release that it was written for with --triton VERSION."
        return Inconclusive(f"{own}Cannot tell how {what} fails{where}: {replay.outcome.unknown}.\n{advice}")
    if found := script_with_earlier_compile(suspect, runner):
        earlier, script = found
        advice = "Compile the two in separate processes."
        if path := keep_script(script):
            advice += f" To report it, attach this script, which makes both compiles and is not reduced: {path}"
        return Inconclusive(
            f"{own}It compiles alone. It fails only after the earlier compile of `{earlier.kernel}` for "
            f"{earlier.case.target} in the same process.\n{advice}"
        )
    if is_captured:
        gaps = f"Our copy of it may differ: {'; '.join(suspect.gaps)}." if suspect.gaps else "We do not know why."
        return Inconclusive(
            f"{own}The program stopped while compiling {what}, but that kernel compiles in a process of its own.\n"
            f"{gaps} Try a script that launches only this kernel, or a longer --timeout if it is only slow."
        )
    how = "its passes run" if isinstance(suspect.case, IrCase) and not suspect.case.to_the_end else "it compiles"
    return NoFailure(
        f"{what[0].upper()}{what[1:]} does not fail: {how} for {suspect.case.target} with Triton "
        f"{runner.triton.version}.\nChoose the release that crashed with --triton VERSION."
    )

"""Replays suspects in isolation, and settles on one problem, which is the input's own."""

import os
from collections.abc import Sequence
from dataclasses import replace

from triton_repro.inputs.capture.own_failure import agrees, in_words, script_with_earlier_compile
from triton_repro.inputs.source import Command, Input, IrFile, Script
from triton_repro.model.case import IrCase
from triton_repro.model.description import describe_programs
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.evidence import outcome_text
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.finding import Finding, Suspect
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

_STEADY_AFTER = 2
_DEAR_SECONDS = 2.0  # of such a compile, the program's and one replay are all the samples that we take


def confirm_compile(source: Input, suspects: Sequence[Suspect], runner: Runner, context: Context) -> Job:
    """Return the problem that --pick chooses. Raise a ReproError that says why if no suspect has one."""
    triton = runner.triton  # a Triton that does not import is named before anything else
    pick = context.settings.pick
    # A log or an issue may have held a program.
    is_captured = isinstance(source, Script | Command) or bool(suspects[0].in_program)
    first_tries, outcomes = _replay(source, suspects, runner, context, is_captured=is_captured)
    failures = _distinct_failures(outcomes, runner)
    if not failures:
        raise _not_reproduced(*outcomes[0], is_captured, runner)
    for suspect, outcome in outcomes:
        if suspect.in_program and not outcome.failure:
            own = in_words(suspect.in_program.failure)
            context.listener.say(f"`{suspect.kernel}` failed in the program too, but not in our replay: {own}")
    if pick > len(failures):
        raise ReproError(f"--pick {pick}: there are only {len(failures)} distinct failures. Pick one of those.")

    suspect, failure = failures[pick - 1]
    others = [(number, *found) for number, found in enumerate(failures, 1) if number != pick]
    finding = Finding(suspect, failure, runner.toolchain, triton, runner.limits.timeout, others=others)
    replayed = next(outcome for each, outcome in outcomes if each is suspect)
    job = _without_idle_programs(Job(finding, goal_of(failure), runner, context, replayed={suspect.case: replayed}))
    failed_twice = suspect.in_program and any(answer.outcome is replayed for _, answer in first_tries)
    if failed_twice and replayed.facts.cpu_seconds > _DEAR_SECONDS:
        return job
    rate = job.oracle(VARY).failure_rate(suspect.case, _STEADY_AFTER)
    return job.with_finding(replace(job.finding, rate=rate))


def _replay(
    source: Input, suspects: Sequence[Suspect], runner: Runner, context: Context, *, is_captured: bool
) -> tuple[list[tuple[Suspect, Answer]], list[tuple[Suspect, Outcome]]]:
    """Return the first answer of each suspect, and the outcomes that count."""
    first = suspects[0]
    goal = goal_from_settings(context) or (goal_of(first.condition) if first.condition else None)
    # IR that does not fit is most often a test of the compiler, which was never meant to be launched.
    is_given_ir = isinstance(source, IrFile) and isinstance(first.case, IrCase)
    policy = replace(REPORT, request=REPLAY, counts_limits=not (is_given_ir or first.in_program))
    if len(suspects) > SUSPECTS_PROBED:
        context.listener.say(f"Only the first {SUSPECTS_PROBED} of {len(suspects)} compiles are tried.")
    answers = list(Oracle(runner, goal, policy).in_order(suspects[:SUSPECTS_PROBED], lambda each: each.case))
    if goal:
        return answers, _those_that_show_it(answers, goal, runner)
    outcomes = [_as_in_the_program(suspect, answer.outcome, runner) for suspect, answer in answers]
    if any(outcome.failure for _, outcome in outcomes):
        return answers, outcomes
    suspect, outcome = outcomes[0]
    return answers, [(suspect, _try_again(suspect, outcome, runner, FLAKY_TRIES if is_captured else 3))]


def _distinct_failures(outcomes: Sequence[tuple[Suspect, Outcome]], runner: Runner) -> list[tuple[Suspect, Failure]]:
    """Keep the first suspect of each problem. Two kernels with one property are two problems."""
    failures: list[tuple[Suspect, Failure]] = []
    for suspect, outcome in outcomes:
        failure = runner.with_symbols(outcome).failure
        if failure is None:
            continue
        alike = [other for other, known in failures if compare(known, failure) is Verdict.SAME]
        if kind_of(failure).is_a_property:
            alike = [other for other in alike if other.kernel == suspect.kernel]
        if not alike:
            failures.append((suspect, failure))
    return failures


def _those_that_show_it(
    answers: Sequence[tuple[Suspect, Answer]], goal: Goal, runner: Runner
) -> list[tuple[Suspect, Outcome]]:
    if showing := [(suspect, answer.outcome) for suspect, answer in answers if answer.verdict is Verdict.SAME]:
        return showing
    for suspect, answer in answers:
        if answer.verdict is not Verdict.OK:
            reason = outcome_text(answer.outcome, "")
            raise Inconclusive(
                f"Cannot tell of `{suspect.kernel}`: {reason}.\nMend that first, or check the condition."
            )
    measured = (
        (suspect.kernel, *pair) for suspect, answer in answers for pair in answer.outcome.facts.measures.items()
    )
    numbers = "".join(
        f"    {kernel}: {name} is {value:,}\n" for kernel, name, value in measured if isinstance(value, int | float)
    )
    success = words_for(goal.failure).success
    raise NoFailure(
        f"With Triton {runner.triton.version}, {success} for any kernel of the input.\n{numbers}"
        "Check --target and --triton; `repro versions` tries every release."
    )


def _as_in_the_program(suspect: Suspect, outcome: Outcome, runner: Runner) -> tuple[Suspect, Outcome]:
    """Our copy of a kernel may lack something. Its failure then says nothing of the bug, and its IR has to do."""
    seen, failure = suspect.in_program, outcome.failure
    if seen is None or outcome.unknown or (failure and agrees(seen, failure)):
        return suspect, outcome
    why = "; ".join(suspect.gaps) or (f"its copy fails with {in_words(failure)}" if failure else "its copy compiles")
    reason = f"the kernel cannot be made standalone ({why})"
    if suspect.fallback:
        from_ir = Oracle(runner, None, REPORT).answer(suspect.fallback.case).outcome
        if outcome.passed and from_ir.failure and (again := _try_again(suspect, outcome, runner, FLAKY_TRIES)).failure:
            return suspect, again  # the kernel lacks nothing: its failure is flaky
        if from_ir.failure and (agrees(seen, from_ir.failure) or not failure or failure.stage == "frontend"):
            note = f"Reducing its IR, because {reason}."
            return _as_in_the_program(replace(suspect.fallback, notes=[*suspect.notes, note]), from_ir, runner)
    if failure is None:
        return suspect, outcome
    if "frontend" in (failure.stage, seen.failure.stage):
        return suspect, Outcome(unknown=reason)
    # Both are the compiler's. Damaged memory shows in several ways, so this may yet be the same bug.
    note = f"In the program, this compile ended with: {in_words(seen.failure)}"
    caveat = "The program that this was found in failed in another way at this compile, so it may be another bug."
    return replace(suspect, notes=[*suspect.notes, note], caveats=[*suspect.caveats, caveat]), outcome


def _try_again(suspect: Suspect, outcome: Outcome, runner: Runner, tries: int) -> Outcome:
    """A flaky failure needs several tries."""
    if not outcome.passed or outcome.facts.cpu_seconds > runner.limits.timeout / tries:
        return outcome
    return Oracle(runner, None, REPORT.using(tries=tries)).answer(suspect.case).outcome


def _without_idle_programs(job: Job) -> Job:
    """A ptxas of the program's choice is kept only if the failure needs it, since a bundle cannot bring it along."""
    finding, toolchain = job.finding, job.finding.toolchain
    if not toolchain.programs:
        return job
    unset = tuple((variable, "") for variable, _ in toolchain.programs if variable in os.environ)
    plain = job.context.runners.like(job.runner, replace(toolchain, programs=unset), warm=True)
    if job.oracle(FINISH, runner=plain).shows(finding.case):
        return replace(job, finding=replace(finding, toolchain=plain.toolchain), runner=plain)
    return job.with_remarks(notes=describe_programs(chosen_programs(toolchain), finding.case))


def _not_reproduced(suspect: Suspect, outcome: Outcome, captured: bool, runner: Runner) -> ReproError:
    what, seen = f"`{suspect.kernel}`" if suspect.kernel else "the input", suspect.in_program
    own = f"In the program, {what} failed with: {in_words(seen.failure)}\n" if seen else ""
    if outcome.unknown:
        is_our_copy = "cannot be made standalone" in outcome.unknown
        advice = "Try it without that part." if is_our_copy else "Run `repro doctor`; --memory raises the memory limit."
        return Inconclusive(f"{own}Cannot tell how {what} fails{' alone' * bool(own)}: {outcome.unknown}.\n{advice}")
    if found := script_with_earlier_compile(suspect, runner):
        earlier, path = found[0], keep_script(found[1])
        return Inconclusive(
            f"{own}It compiles alone, and fails so after the earlier compile of `{earlier.kernel}` for "
            f"{earlier.case.target} in the same process.\nCompile the two in separate processes."
            + (
                f" To report it, attach this script, which makes both compiles and is not reduced: {path}"
                if path
                else ""
            )
        )
    if captured:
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

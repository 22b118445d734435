"""Runs a lit test: every RUN line on every chunk, with an account of what could not be run."""

import contextlib
import functools
import shlex
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace

from triton_repro.inputs.capture.back_end import BackEnd, CompileGuess
from triton_repro.inputs.capture.quoted_failures import QuotedFailures
from triton_repro.inputs.capture.tally import TOOL_RUNS_THE_REST, Ending, Gap, Tally, Tried, tally_of
from triton_repro.inputs.capture.tool import ToolCall, split_tool, tool_case
from triton_repro.inputs.capture.unreadable import unreadable
from triton_repro.inputs.read.excerpts import Excerpt
from triton_repro.inputs.read.ir_text import kernel_in, suitable_target, target_in
from triton_repro.inputs.read.quotes import quotes_in
from triton_repro.lang.ir.lit import without_checks
from triton_repro.lang.ir.lit_test import Chunk, Run
from triton_repro.model.case import NO_TARGET, IrCase, Target
from triton_repro.model.description import describe_run
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.outcome import Outcome
from triton_repro.model.targets import parse_target
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import FINISH
from triton_repro.runners.compile import simple_case
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner

_GAPS_SHOWN = 12
_ALLOW_UNREGISTERED = "allow-unregistered-dialect"

_Guess = Callable[[Run, Excerpt], CompileGuess | Gap]  # how to compile one chunk, or why that cannot be done


@dataclass(frozen=True)
class _Part:
    """One RUN line on one chunk."""

    run: Run
    number: int  # of the chunk, from 1; 0 if it is the only one
    chunk: Chunk
    excerpt: Excerpt
    guess: CompileGuess

    def gap(self, reason: str) -> Gap:
        return Gap(reason, self.run.line, self.number)


def open_lit(
    whole: Excerpt, runs: Sequence[Run], context: Context, toolchain: Toolchain | None, *, keep_passing: bool
) -> tuple[Runner, list[Suspect]]:
    """Return the parts that fail. With none, raise the verdict, unless `keep_passing` asks for those that pass."""
    name = whole.input_name
    back_ends = None
    if tool := context.tritons.tool():
        parts, gaps = _parts_of(whole, runs, _guess_for_tool(tool, trusted=context.settings.trust))
        if not parts:
            raise _nothing_ran(name, _gap_lines(gaps))
        runner = context.runners.get(parts[0].guess.case, Toolchain(), warm=True)
    else:
        passes = [spelling for run in runs for spelling in run.pipeline]
        sample = simple_case(context.settings.target or suitable_target(passes, ""))
        runner = context.runners.get(sample, toolchain or context.tritons.under_test(), warm=True)
        back_ends = _BackEnds(whole, runner, context)
        parts, gaps = _parts_of(whole, runs, back_ends.guess)

    tally = tally_of(_Judge(whole, runner, back_ends).compiles(parts, context), context.settings.pick)
    gap_lines = _gap_lines([*gaps, *tally.gaps])
    notes = [f"Not run: {line}" for line in gap_lines]
    if failing := tally.suspects(Ending.FAILS):
        if later := len(parts) - len(tally.tried):
            notes.insert(0, f"The {later} later parts of the test were not run. --pick 2 runs them.")
        return runner, [replace(suspect, notes=[*suspect.notes, *notes]) for suspect in failing]
    if keep_passing and (passing := tally.suspects(Ending.PASSES)):
        for note in notes:
            context.listener.say(note)
        return runner, [replace(suspect, not_run=gap_lines) for suspect in passing]
    raise _verdict(name, tally, gap_lines, runner)


def _parts_of(whole: Excerpt, runs: Sequence[Run], guess_for: _Guess) -> tuple[list[_Part], list[Gap]]:
    """Return the parts that can be run, and what they leave out."""
    parts = []
    gaps = []
    for run in runs:
        if run.programs:
            gaps.append(Gap(f"only triton-opt's part is run, and not {', '.join(run.programs)}", run.line))
        chunks = run.chunks()
        for number, chunk in enumerate(chunks, 1 if len(chunks) > 1 else 0):
            excerpt = replace(whole, text=without_checks(chunk.text), numbers=chunk.numbers)
            guess = guess_for(run, excerpt)
            if isinstance(guess, Gap):
                gaps.append(guess)
                continue
            if guess.gap:
                gaps.append(Gap(guess.gap, run.line))
            if guess.case.passes or not guess.gap:
                parts.append(_Part(run, number, chunk, excerpt, guess))
    return parts, gaps


def _guess_for_tool(command: str, *, trusted: bool) -> _Guess:
    split_tool(command, (), may_have_none=True)  # a command that is wrong is no gap in the test

    @functools.cache
    def split(flags: tuple[str, ...], pipeline: tuple[str, ...]) -> ToolCall | ReproError:
        try:
            return split_tool(f"{command} {shlex.join(flags)}", pipeline, may_have_none=True, trusted=trusted)
        except ReproError as error:
            return error

    def guess(run: Run, excerpt: Excerpt) -> CompileGuess | Gap:
        needs_the_flag = run.allows_unregistered and _ALLOW_UNREGISTERED not in command
        call = split((f"--{_ALLOW_UNREGISTERED}",) if needs_the_flag else (), run.pipeline)
        target = target_in(" ".join(run.pipeline)) or target_in(excerpt.text) or NO_TARGET
        if isinstance(call, ReproError):
            return Gap(call.cause.rstrip("."), run.line)
        return CompileGuess(tool_case(excerpt, call, target))

    return guess


class _BackEnds:
    """Triton's back end for each GPU that the parts of a test name."""

    def __init__(self, whole: Excerpt, runner: Runner, context: Context) -> None:
        self._whole = whole
        self._runner = runner
        self._asked = context.settings.target
        self._named_anywhere = target_in(whole.source)
        self._say_once = functools.cache(context.listener.say)
        self._by_target: dict[Target, BackEnd] = {}

    def guess(self, run: Run, excerpt: Excerpt) -> CompileGuess:
        """Return how the back end can run the passes of a RUN line on one chunk."""
        header = excerpt.header
        target = self._target_for(run, excerpt)
        back_end = self._by_target.setdefault(target, BackEnd(self._runner, target, is_asked_for=bool(self._asked)))
        environment = tuple(dict(header.environment + run.environment).items())
        return back_end.of_pipeline(IrCase(excerpt.text, "mlir", header.options, environment, target), run.pipeline)

    def for_any_release(self, case: IrCase, failure: Failure) -> IrCase:
        """Return the case with the back end's own passes, if they fail alike. Some releases cannot name passes."""
        own = self._by_target[case.target].as_its_own(case)
        seen = self._runner.run(own).failure if own else None
        if not (own and seen and seen.step and failure.step):
            return case
        is_alike = seen.step.binding == failure.step.binding and seen.kind == failure.kind
        return own if is_alike and seen.message == failure.message else case

    def _target_for(self, run: Run, excerpt: Excerpt) -> Target:
        name = excerpt.input_name
        stated = excerpt.header.stated_target
        named = parse_target(stated) if stated else target_in(" ".join(run.pipeline)) or target_in(excerpt.text)
        if self._asked and named and str(self._asked) != str(named):
            self._say_once(f"{name} was made for {named}, and is compiled for {self._asked}, as --target says.")
        if target := self._asked or named or self._named_anywhere:
            return target
        target = suitable_target(run.pipeline, self._whole.source)
        self._say_once(f"{name} names no GPU, so it is taken to be for {target}, which suits its passes.")
        return target


@dataclass(frozen=True)
class _Judge:
    """Holds the outcome of each part against what the test expects."""

    whole: Excerpt
    runner: Runner
    back_ends: _BackEnds | None  # None with --tool

    def compiles(self, parts: Sequence[_Part], context: Context) -> Generator[Tried, None, None]:
        oracle = Oracle(self.runner, None, replace(FINISH, counts_limits=True))
        with contextlib.closing(oracle.in_order(parts, lambda part: part.guess.case)) as answers:
            for done, (part, answer) in enumerate(answers, 1):
                context.listener.working(f"Running {self.whole.input_name}", f"{done} of {len(parts)} parts")
                yield self._judge(part, answer.outcome)

    def _judge(self, part: _Part, outcome: Outcome) -> Tried:
        case = part.guess.case
        suspect = Suspect(case, kernel_in(case.text), notes=part.guess.notes)
        failure = outcome.failure
        errors = outcome.facts.errors if not failure or failure.kind is Kind.VERIFIER else ()
        if errors and _expects(part, errors[0]):
            return Tried(Ending.EXPECTED_ERROR, suspect, _unexpected_among(errors, part))
        if failure:
            if self.back_ends and not outcome.facts.timed_out:
                suspect = replace(suspect, case=self.back_ends.for_any_release(case, failure))
            return Tried(Ending.FAILS, self._with_notes(suspect, part, failure))
        if outcome.facts.unreadable:
            if part.run.allows_unregistered and "unregistered" in outcome.facts.unreadable[1]:
                gap = part.gap("a wheel cannot read operations of an unregistered dialect")
                return Tried(Ending.NO_ANSWER, suspect, [gap])
            refusal = unreadable(part.excerpt, outcome, self.runner, case)
            return Tried(Ending.NO_ANSWER, suspect, [part.gap(refusal.cause)], refusal)
        if outcome.unknown:
            return Tried(Ending.NO_ANSWER, suspect, [part.gap(outcome.unknown)])
        return Tried(Ending.PASSES, suspect, _missing_error(part))

    def _with_notes(self, suspect: Suspect, part: _Part, failure: Failure) -> Suspect:
        if part.number:
            line = part.chunk.numbers[0]
            where = f"The RUN line at line {part.run.line} fails on chunk {part.number}, from line {line}."
            suspect = replace(suspect, notes=[*suspect.notes, where])
        return QuotedFailures(quotes_in(self.whole.source)).warn_if_different(suspect, failure)


def _expects(part: _Part, error: str) -> bool:
    return part.run.must_fail or (part.run.verifies and part.chunk.expects(error))


def _unexpected_among(errors: Sequence[str], part: _Part) -> list[Gap]:
    for error in errors:
        if not _expects(part, error):
            first_line = error.partition("\n")[0]
            return [part.gap(f"it ran, but gave another error after the expected one: {first_line}")]
    return []


def _missing_error(part: _Part) -> list[Gap]:
    """Return a gap if a part that passed should have given an error."""
    expects_one = part.run.must_fail or (part.run.verifies and part.chunk.expected_errors)
    if expects_one and not part.guess.gap:
        return [part.gap("it ran, but the error that the test expects did not come")]
    return []


def _gap_lines(gaps: Sequence[Gap]) -> list[str]:
    """Return one line for each RUN line and reason, with the chunks that it is about."""
    chunks: dict[Gap, list[int]] = {}
    for gap in gaps:
        numbers = chunks.setdefault(replace(gap, chunk=0), [])
        if gap.chunk:
            numbers.append(gap.chunk)
    lines = [f"the RUN line at line {gap.run_line}{_on(numbers)}: {gap.reason}" for gap, numbers in chunks.items()]
    if len(lines) > _GAPS_SHOWN:
        return [*lines[:_GAPS_SHOWN], f"and {len(lines) - _GAPS_SHOWN} more"]
    return lines


def _on(chunks: Sequence[int]) -> str:
    if not chunks:
        return ""
    noun = "chunk" if len(chunks) == 1 else "chunks"
    return f", on {noun} {', '.join(map(str, chunks))}"


def _verdict(name: str, tally: Tally, gap_lines: Sequence[str], runner: Runner) -> ReproError:
    """Return the error for a test of which no part fails."""
    expected = len(tally.suspects(Ending.EXPECTED_ERROR))
    count = len(tally.suspects(Ending.PASSES)) + expected
    if not count:
        return tally.refusal if tally.refusal and len(gap_lines) == 1 else _nothing_ran(name, gap_lines)
    compiler = describe_run(runner.sample, runner.triton.stored).compiler
    noun = "part" if count == 1 else "parts"
    ran = f"With {compiler}, {count} {noun} ran (one RUN line on one chunk)"
    if expected:
        ran += f", and {expected} gave an error that the test expects"
    if gap_lines:
        return Inconclusive(f"{name} was not run whole, so it may fail. {ran}. What is left:\n{_listed(gap_lines)}")
    return NoFailure(
        f"{name} does not fail, and all of it was run. {ran}.\n"
        "FileCheck is not run, so its output is unchecked. If it crashed elsewhere, choose that Triton."
    )


def _nothing_ran(name: str, gap_lines: Sequence[str]) -> ReproError:
    return ReproError(f"No part of {name} could be run:\n{_listed(gap_lines)}")


def _listed(gap_lines: Sequence[str]) -> str:
    return "".join(f"  {line}\n" for line in gap_lines) + TOOL_RUNS_THE_REST

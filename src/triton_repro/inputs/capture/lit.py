"""A lit test as input: every RUN line on every chunk, and an account of what could not be run."""

from __future__ import annotations

import collections
import contextlib
import functools
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.inputs.capture.back_end import BackEnd, Reading
from triton_repro.inputs.capture.ir_text import (
    TOOL_RUNS_THE_REST,
    kernel_in,
    suitable_target,
    target_in,
    tool_case,
    unreadable,
)
from triton_repro.inputs.capture.quotes import quotes_in
from triton_repro.inputs.capture.tool import split_tool
from triton_repro.inputs.read.excerpts import Excerpt
from triton_repro.lang.ir.lit import without_checks
from triton_repro.lang.ir.lit_test import Chunk, Run
from triton_repro.model.case import NO_TARGET, IrCase, Target
from triton_repro.model.description import describe_run
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Kind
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


@dataclass(frozen=True)
class _Part:
    """One RUN line on one chunk."""

    run: Run
    index: int  # of the chunk, from 1
    chunk: Chunk
    excerpt: Excerpt
    reading: Reading


def open_lit(
    path: Path,
    whole: Excerpt,
    runs: Sequence[Run],
    context: Context,
    toolchain: Toolchain | None,
    keep_passing: bool,
) -> tuple[Runner, list[Suspect]]:
    """The parts that fail. With none it raises the verdict, unless `keep_passing` asks for those that pass."""
    test = _Test(path, whole, context)
    if tool := context.tritons.tool():
        parts = list(test.parts(runs, _tool_reader(tool, trusted=context.settings.trust)))
        runner = context.runners.get(parts[0].reading.case, Toolchain(), warm=True) if parts else None
    else:
        passes = [spelling for run in runs for spelling in run.pipeline]
        sample = simple_case(context.settings.target or suitable_target(passes, ""))
        runner = context.runners.get(sample, toolchain or context.tritons.under_test(), warm=True)
        parts = list(test.parts(runs, functools.partial(test.read_for_triton, runner)))
    failing = test.try_parts(parts, runner) if runner else []
    if runner and failing:
        return runner, failing
    if runner and keep_passing and test.passing:
        for gap in test.gap_lines():
            context.listener.say(f"Not run: {gap}")
        return runner, test.passing
    raise test.verdict(runner)


def _tool_reader(command: str, *, trusted: bool) -> Callable[[Run, Excerpt], Reading | str]:
    split_tool(command, (), may_have_none=True)  # a command that is wrong is no gap in the test

    @functools.cache
    def split(flags: tuple[str, ...], pipeline: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]] | str:
        try:
            return split_tool(f"{command} {shlex.join(flags)}", pipeline, may_have_none=True, trusted=trusted)
        except ReproError as error:
            return error.cause.rstrip(".")

    def read(run: Run, excerpt: Excerpt) -> Reading | str:
        flag = "allow-unregistered-dialect"
        call = split((f"--{flag}",) * (run.allows_unregistered and flag not in command), run.pipeline)
        target = target_in(" ".join(run.pipeline)) or target_in(excerpt.text) or NO_TARGET
        return call if isinstance(call, str) else Reading(tool_case(excerpt, *call, target))

    return read


class _Test:
    def __init__(self, path: Path, whole: Excerpt, context: Context) -> None:
        self._path, self._whole, self._context = path, whole, context
        self._back_ends: dict[Target, BackEnd] = {}
        self._named = target_in(whole.source)
        self._said: set[str] = set()
        self._gaps: dict[tuple[int, str], list[int]] = collections.defaultdict(list)  # chunks, by line and reason
        self._refusal: ReproError | None = None
        self._expected = 0
        self.passing: list[Suspect] = []

    def parts(self, runs: Sequence[Run], read: Callable[[Run, Excerpt], Reading | str]) -> Iterator[_Part]:
        for run in runs:
            if run.programs:
                self._gaps[run.line, f"only triton-opt's part is run, and not {', '.join(run.programs)}"] = []
            chunks = run.chunks()
            for index, chunk in enumerate(chunks, len(chunks) > 1):
                excerpt = replace(self._whole, text=without_checks(chunk.text), numbers=chunk.numbers)
                reading = read(run, excerpt)
                if gap := reading if isinstance(reading, str) else reading.gap:
                    self._gaps[run.line, gap] = []
                if isinstance(reading, Reading) and (reading.case.passes or not reading.gap):
                    yield _Part(run, index, chunk, excerpt, reading)

    def read_for_triton(self, runner: Runner, run: Run, excerpt: Excerpt) -> Reading:
        header = excerpt.header
        given = self._context.settings.target
        named = header.stated_target and parse_target(header.stated_target)
        named = named or target_in(" ".join(run.pipeline)) or target_in(excerpt.text)
        target = given or named or self._named or suitable_target(run.pipeline, self._whole.source)
        if given and named and str(given) != str(named):
            self._say(f"{self._path} was made for {named}, and is compiled for {given}, as --target says.")
        elif not given and not named and not self._named:
            self._say(f"{self._path} names no GPU, so it is taken to be for {target}, which suits its passes.")
        back_end = self._back_ends.setdefault(target, BackEnd(runner, target))
        environment = tuple(dict(header.environment + run.environment).items())
        return back_end.of_pipeline(IrCase(excerpt.text, "mlir", header.options, environment, target), run.pipeline)

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._context.listener.say(text)

    def try_parts(self, parts: Sequence[_Part], runner: Runner) -> list[Suspect]:
        failing: list[Suspect] = []
        answers = Oracle(runner, None, replace(FINISH, counts_limits=True)).in_order(
            parts, lambda part: part.reading.case
        )
        with contextlib.closing(answers):
            for done, (part, answer) in enumerate(answers, 1):
                self._context.listener.working(f"Running {self._path}", f"{done} of {len(parts)} parts")
                if suspect := self._judge(part, answer.outcome, runner):
                    failing.append(suspect)
                    if self._context.settings.pick == 1 and done < len(parts):
                        later = f"The {len(parts) - done} later parts of the test were not run. --pick 2 runs them."
                        failing = [replace(suspect, notes=[*suspect.notes, later])]
                        break
        gaps = [f"Not run: {gap}" for gap in self.gap_lines()]
        return [replace(suspect, notes=[*suspect.notes, *gaps]) for suspect in failing]

    def _judge(self, part: _Part, outcome: Outcome, runner: Runner) -> Suspect | None:
        run, case, failure = part.run, part.reading.case, outcome.failure
        suspect = Suspect(case, kernel_in(case.text), notes=part.reading.notes)
        errors = outcome.facts.errors if not failure or failure.kind is Kind.VERIFIER else ()
        expected = [run.must_fail or (run.verifies and part.chunk.expects(error)) for error in errors]
        if expected and expected[0]:
            self._expected += 1
            if not all(expected):
                other = errors[expected.index(False)].partition("\n")[0]
                self._gaps[run.line, f"it ran, but gave another error after the expected one: {other}"].append(
                    part.index
                )
        elif failure:
            where = f"The RUN line at line {run.line} fails on chunk {part.index}, from line {part.chunk.numbers[0]}."
            suspect = replace(suspect, case=self._for_any_release(case, outcome, runner))
            suspect = replace(suspect, notes=[*suspect.notes, *[where] * bool(part.index)])
            return quotes_in(self._whole.source).held_to(suspect, failure)
        elif outcome.facts.unreadable:
            refusal = unreadable(self._path, part.excerpt, outcome, runner, case)
            if run.allows_unregistered and "unregistered" in outcome.facts.unreadable[1]:
                self._gaps[run.line, "a wheel cannot read operations of an unregistered dialect"].append(part.index)
            else:
                self._refusal = self._refusal or refusal
                self._gaps[run.line, refusal.cause].append(part.index)
        elif outcome.unknown:
            self._gaps[run.line, outcome.unknown].append(part.index)
        else:
            self.passing.append(suspect)
            if not part.reading.gap and (run.must_fail or (run.verifies and part.chunk.expected_errors)):
                self._gaps[run.line, "it ran, but the error that the test expects did not come"].append(part.index)
        return None

    def _for_any_release(self, case: IrCase, outcome: Outcome, runner: Runner) -> IrCase:
        """Where the back end's own passes fail alike, the case can also go to releases that cannot name theirs."""
        back_end = self._back_ends.get(case.target)
        own = back_end.as_its_own(case) if back_end and not outcome.facts.timed_out else None
        wanted, seen = outcome.failure, own and runner.run(own).failure
        if own and wanted and seen and wanted.step and seen.step:
            is_alike = (wanted.step.binding, wanted.kind, wanted.message) == (
                seen.step.binding,
                seen.kind,
                seen.message,
            )
            return own if is_alike else case
        return case

    def gap_lines(self) -> list[str]:
        lines = [f"the RUN line at line {line}{_on(chunks)}: {reason}" for (line, reason), chunks in self._gaps.items()]
        more = len(lines) - _GAPS_SHOWN
        return lines[:_GAPS_SHOWN] + [f"and {more} more" for _ in range(more > 0)]

    def verdict(self, runner: Runner | None) -> ReproError:
        count = len(self.passing) + self._expected
        gaps = "".join(f"  {gap}\n" for gap in self.gap_lines())
        if not count or runner is None:
            nothing = f"No part of {self._path} could be run:\n{gaps}{TOOL_RUNS_THE_REST}"
            return self._refusal if self._refusal and len(self._gaps) == 1 else ReproError(nothing)
        compiler = describe_run(runner.sample, runner.triton.stored).compiler
        ran = f"With {compiler}, {count} part{'s' * (count > 1)} ran (one RUN line on one chunk)"
        ran += f", and {self._expected} gave an error that the test expects" * bool(self._expected)
        if gaps:
            return Inconclusive(
                f"{self._path} was not run whole, so it may fail. {ran}. What is left:\n{gaps}{TOOL_RUNS_THE_REST}"
            )
        return NoFailure(
            f"{self._path} does not fail, and all of it was run. {ran}.\n"
            "FileCheck is not run, so its output is unchecked. If it crashed elsewhere, choose that Triton."
        )


def _on(chunks: Sequence[int]) -> str:
    return f", on chunk{'s' * (len(chunks) > 1)} {', '.join(map(str, chunks))}" if any(chunks) else ""

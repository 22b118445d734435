"""IR, or a log that holds IR, as input."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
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
from triton_repro.inputs.capture.lit import open_lit
from triton_repro.inputs.capture.quotes import Quotes, quotes_in
from triton_repro.inputs.capture.tool import split_tool
from triton_repro.inputs.read import trust
from triton_repro.inputs.read.excerpts import Excerpt, read_excerpts
from triton_repro.lang.ir.lit_test import Run, read_runs
from triton_repro.model.case import NO_TARGET, IrCase, Target, ir_of
from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.finding import Suspect
from triton_repro.model.outcome import Outcome
from triton_repro.model.settings import Listener
from triton_repro.model.targets import EXAMPLES, machine_has_gpu, parse_target
from triton_repro.model.toolchain import Toolchain, without_working_folder
from triton_repro.runners.compile import simple_case
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Request, Runner
from triton_repro.system import processes
from triton_repro.system.files import scratch_folder
from triton_repro.system.text import last_line

_READINGS_TRIED = 12
_FIRST_LOOK_SECONDS = 5.0  # a reading that takes longer is chosen, and then gets the whole timeout

_ASK_DRIVER = "import triton; t = triton.runtime.driver.active.get_current_target(); print(f'{t.backend}:{t.arch}')"


def open_ir(
    path: Path, context: Context, toolchain: Toolchain | None, *, keep_passing: bool = False
) -> tuple[Runner, list[Suspect]]:
    """With `keep_passing`, IR that does not fail is given back even if a part of the input could not be run."""
    settings, listener = context.settings, context.listener
    listener.working(f"Reading {path}")
    excerpts = read_excerpts(path)
    first = excerpts[0]
    runs = _runs_of(path, first)
    is_trusted = settings.trust
    if not is_trusted:
        _require_plain(str(path), excerpts, runs)
    if runs:
        runner, suspects = open_lit(path, first, runs, context, toolchain, keep_passing)
        note_other_release(str(path), first.header.triton if runner.uses_triton else None, runner, listener)
        return runner, suspects
    quotes = quotes_in(excerpts[0].source)
    named = _target_in(excerpts, quotes.pipelines)
    if tool := context.tritons.tool():
        read = functools.partial(_for_tool, quotes=quotes, command=tool, target=named or NO_TARGET, trusted=is_trusted)
        runner = context.runners.get(read(excerpts[0])[0].case, Toolchain(), warm=True)
        return runner, _choose(path, excerpts, read, quotes, runner, context, keep_passing)
    toolchain = toolchain or context.tritons.under_test()
    target = settings.target or named
    if not target and quotes.pipelines:
        target = suitable_target(quotes.pipelines[0], excerpts[0].text)
        listener.say(f"{path} names no GPU, so it is compiled for {target}, which suits its passes.")
    target = target or _target_of_gpu(path, toolchain)
    if named and str(named) != str(target):
        listener.say(f"{path} was made for {named}, and is compiled for {target}, as --target says.")
    runner, wanted = context.runners.get(simple_case(target), toolchain, warm=True), excerpts[0].header.triton
    note_other_release(str(path), wanted, runner, listener)
    readings = functools.partial(BackEnd(runner, target).readings, quotes=quotes)
    suspects = _choose(path, excerpts, readings, quotes, runner, context, keep_passing)
    if (case := ir_of(suspects[0].case)).stage == "ttir" and not case.options and not wanted:
        listener.say(
            f"{path} does not hold the kernel's options, so the defaults apply. "
            "To set them, put a line such as `// Options: num_warps=8, num_stages=2` first in it."
        )
    return runner, suspects


def _require_plain(name: str, excerpts: Sequence[Excerpt], runs: Sequence[Run]) -> None:
    """Raise ReproError if the input asks for something that needs --trust."""
    for excerpt in excerpts:
        trust.check_options(name, excerpt.header.options)
        trust.check_variables(name, excerpt.header.environment)
        trust.check_assembly(name, excerpt.text)
    for run in runs:
        trust.check_variables(name, run.environment)


def _runs_of(path: Path, first: Excerpt) -> list[Run]:
    """Of a lit test. Our own files name their stage, and a reproducer has its pipeline inside it."""
    runs = read_runs(first.source) if first.is_file and not first.header.stage else []
    if first.language == "mlir":
        return [] if "mlir_reproducer" in first.source else runs
    programs = dict.fromkeys(name for run in runs for name in run.programs or ["opt"])
    if programs and not any(re.fullmatch(r"(?:llc|llvm-mc|ptxas)(?:-\w+)?", name) for name in programs):
        raise ReproError(
            f"No part of {path} could be run: its RUN lines call {', '.join(programs)}, which no wheel has.\n"
            "Run it with lit. To compile the text with Triton's back end instead, remove those lines."
        )
    return []


def note_other_release(name: str, wanted: str | None, runner: Runner, listener: Listener) -> None:
    if wanted and (release := runner.triton.version) != wanted:
        listener.say(f"{name} was written for Triton {wanted}, and this is {release}. --triton chooses another.")


def _choose(
    path: Path,
    excerpts: Sequence[Excerpt],
    read: Callable[[Excerpt], Iterable[Reading]],
    quotes: Quotes,
    runner: Runner,
    context: Context,
    keep_passing: bool,
) -> list[Suspect]:
    """The readings that fail, those first that fail as the input says. Failing that, the first that parses."""
    pick = context.settings.pick
    failing: list[Suspect] = []
    otherwise: list[Suspect] = []
    gaps: dict[str, None] = {}
    passing: Suspect | None = None
    refusal: ReproError | None = None
    readings = ((excerpt, reading) for excerpt in excerpts for reading in read(excerpt))
    for count, (excerpt, reading) in enumerate(readings):
        if count >= _READINGS_TRIED and (excerpt.history or excerpt.reproduces):  # the earlier dumps of a log
            break
        outcome = _first_look(reading.case, runner)
        if outcome.facts.unreadable:
            error = unreadable(path, excerpt, outcome, runner, reading.case)
            refusal = refusal or error
            gaps.update({error.cause: None} if excerpt.is_file or excerpt.reproduces else {})
            continue
        gaps.update({f"A command that it quotes was not run whole: {reading.gap}.": None} if reading.gap else {})
        notes = [*filter(None, [excerpt.note]), *reading.notes, *gaps]
        suspect = Suspect(reading.case, kernel_in(excerpt.text), notes=notes)
        if failure := outcome.failure:
            is_quoted = outcome.facts.timed_out or quotes.agree_with(failure)  # a slow one may yet fail so
            (failing if is_quoted else otherwise).append(suspect if is_quoted else quotes.held_to(suspect, failure))
        passing = passing or suspect
        if failing and pick == 1:
            break
    if failing or otherwise:
        return failing + otherwise * (pick > 1 or not failing)
    if passing and gaps and not keep_passing:
        lines = "".join(f"  {gap}\n" for gap in gaps)
        raise Inconclusive(f"No failure was seen in {path}, but a part of it was not run:\n{lines}{TOOL_RUNS_THE_REST}")
    if passing:
        for gap in gaps:
            context.listener.say(gap)
        return [passing]
    raise refusal or ReproError(
        f"{path}: its IR is for passes that Triton {runner.triton.version} does not run for this target.\n"
        "Choose the release and the target of the crash, with --triton and --target."
    )


def _first_look(case: IrCase, runner: Runner) -> Outcome:
    seconds = min(runner.limits.timeout, _FIRST_LOOK_SECONDS)
    if case.is_mlir:  # parsing a large module must not be taken for a hang
        parsed = runner.run(case, Request(show="usual"))
        if parsed.facts.unreadable and (case.passes or not case.tool or parsed.facts.unreadable[0]):
            return parsed
    return runner.run(case, Request(seconds))


def _for_tool(excerpt: Excerpt, quotes: Quotes, command: str, target: Target, *, trusted: bool) -> list[Reading]:
    if excerpt.language != "mlir":
        raise ReproError("--tool takes MLIR, and this input is below it. Leave --tool out.")
    pipeline = excerpt.reproduces or excerpt.history[-1:] or excerpt.header.pipeline or next(iter(quotes.pipelines), ())
    return [Reading(tool_case(excerpt, *split_tool(command, pipeline, trusted=trusted), target))]


def _target_in(excerpts: Sequence[Excerpt], pipelines: Sequence[Sequence[str]] = ()) -> Target | None:
    for excerpt in excerpts:
        if excerpt.header.target:
            return parse_target(excerpt.header.target)
        passes = " ".join([*excerpt.reproduces, *excerpt.header.pipeline, *reversed(excerpt.history)])
        quoted = "" if excerpt.reproduces or excerpt.history else " ".join(itertools.chain(*pipelines))
        if target := target_in(quoted) or target_in(excerpt.text) or target_in(passes):
            return target
    return None


def _target_of_gpu(path: Path, toolchain: Toolchain) -> Target:
    if machine_has_gpu():
        with scratch_folder() as folder:
            env = without_working_folder(toolchain.environment(folder))
            answer = processes.run([toolchain.python, "-c", _ASK_DRIVER], env=env, cwd=folder)
        if answer.returncode == 0:
            with contextlib.suppress(ReproError):
                return parse_target(last_line(answer.stdout))
    raise ReproError(f"{path} does not say which GPU it is for. Name it with --target, such as {EXAMPLES}.")

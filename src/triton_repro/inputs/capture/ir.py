"""Opens IR, or a log that holds IR: chooses its compiler and its GPU, and finds the compile that fails."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence

from triton_repro.inputs.capture.back_end import BackEnd, CompileGuess
from triton_repro.inputs.capture.choose import IrChooser
from triton_repro.inputs.capture.lit import open_lit
from triton_repro.inputs.capture.quoted_failures import QuotedFailures
from triton_repro.inputs.capture.tool import split_tool, tool_case
from triton_repro.inputs.read import trust
from triton_repro.inputs.read.excerpts import Excerpt
from triton_repro.inputs.read.ir_text import other_likely_targets, suitable_target, target_of
from triton_repro.inputs.read.quotes import Quotes, quotes_in
from triton_repro.lang.ir.lit_test import Run, read_runs
from triton_repro.model.case import NO_TARGET, Target, ir_of
from triton_repro.model.errors import ReproError
from triton_repro.model.finding import Suspect
from triton_repro.model.settings import Listener
from triton_repro.model.targets import EXAMPLES, machine_has_gpu, parse_target
from triton_repro.model.toolchain import Toolchain, without_working_folder
from triton_repro.runners.compile import simple_case
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner
from triton_repro.system import processes
from triton_repro.system.files import scratch_folder
from triton_repro.system.text import last_line

_ASK_DRIVER = "import triton; t = triton.runtime.driver.active.get_current_target(); print(f'{t.backend}:{t.arch}')"


def open_ir(
    excerpts: Sequence[Excerpt], context: Context, toolchain: Toolchain | None, *, keep_passing: bool = False
) -> tuple[Runner, list[Suspect]]:
    """Return the compiles of this IR that fail, or else one that passes, and a warm runner for them.

    With `keep_passing`, IR that does not fail is returned even if a part of the input could not be run.
    """
    first = excerpts[0]
    runs = _runs_of(first)
    if not context.settings.trust:
        _require_plain(first.input_name, excerpts, runs)
    if runs:
        runner, suspects = open_lit(first, runs, context, toolchain, keep_passing=keep_passing)
        if runner.uses_triton:
            note_other_release(first.input_name, first.header.triton, runner, context.listener)
        return runner, suspects
    if tool := context.tritons.tool():
        chooser = _chooser_for_tool(excerpts, tool, context)
        return chooser.runner, chooser.suspects(context, keep_passing=keep_passing)
    chooser = _chooser_for_triton(excerpts, toolchain or context.tritons.under_test(), context)
    suspects = chooser.suspects(context, keep_passing=keep_passing)
    case = ir_of(suspects[0].case)
    if case.stage == "ttir" and not case.options and not first.header.triton:
        context.listener.say(
            f"{first.input_name} does not hold the kernel's options, so the defaults apply. "
            "To set them, put a line such as `// Options: num_warps=8, num_stages=2` first in it."
        )
    return chooser.runner, suspects


def _chooser_for_tool(excerpts: Sequence[Excerpt], command: str, context: Context) -> IrChooser:
    quotes = quotes_in(excerpts[0].source)
    target = target_of(excerpts, quotes.pipelines) or NO_TARGET

    def guesses_for(excerpt: Excerpt) -> list[CompileGuess]:
        if excerpt.language != "mlir":
            raise ReproError("--tool takes only MLIR, and this input is not MLIR. Leave --tool out.")
        own = excerpt.reproduces or excerpt.history[-1:] or excerpt.header.pipeline
        call = split_tool(command, own or next(iter(quotes.pipelines), ()), trusted=context.settings.trust)
        return [CompileGuess(tool_case(excerpt, call, target))]

    runner = context.runners.get(guesses_for(excerpts[0])[0].case, Toolchain(), warm=True)
    return IrChooser(excerpts, guesses_for, QuotedFailures(quotes), runner)


def _chooser_for_triton(excerpts: Sequence[Excerpt], toolchain: Toolchain, context: Context) -> IrChooser:
    first = excerpts[0]
    quotes = quotes_in(first.source)
    quoted = QuotedFailures(quotes)
    target = _choose_target(excerpts, quotes, toolchain, context)
    runner = context.runners.get(simple_case(target), toolchain, warm=True)
    note_other_release(first.input_name, first.header.triton, runner, context.listener)
    names = quotes.names if quoted.failures else ()  # a pass in prose counts only beside a failure
    back_end = BackEnd(runner, target, is_asked_for=bool(context.settings.target))
    guesses_for = functools.partial(back_end.guesses, pipelines=quotes.pipelines, names=names)
    is_a_guess = quotes.pipelines and not (context.settings.target or target_of(excerpts, quotes.pipelines))
    return IrChooser(excerpts, guesses_for, quoted, runner, other_likely_targets(target) if is_a_guess else ())


def _choose_target(excerpts: Sequence[Excerpt], quotes: Quotes, toolchain: Toolchain, context: Context) -> Target:
    """Return the user's target, or else the input's, or one that suits its passes, or this machine's GPU."""
    name = excerpts[0].input_name
    asked = context.settings.target
    named = target_of(excerpts, quotes.pipelines)
    if asked and named and str(named) != str(asked):
        context.listener.say(f"{name} was made for {named}, and is compiled for {asked}, as --target says.")
    if target := asked or named:
        return target
    if not quotes.pipelines:
        return _target_of_gpu(name, toolchain)
    target = suitable_target(quotes.pipelines[0], excerpts[0].text)
    context.listener.say(f"{name} names no GPU, so it is compiled for {target}, which suits its passes.")
    return target


def _require_plain(name: str, excerpts: Sequence[Excerpt], runs: Sequence[Run]) -> None:
    """Raise ReproError if the input asks for something that needs --trust."""
    for excerpt in excerpts:
        trust.check_options(name, excerpt.header.options)
        trust.check_variables(name, excerpt.header.environment)
        trust.check_assembly(name, excerpt.text)
    for run in runs:
        trust.check_variables(name, run.environment)


def _runs_of(first: Excerpt) -> list[Run]:
    """Return the RUN lines of a lit test. Our own files and reproducers are none: they name their passes otherwise."""
    runs = read_runs(first.source) if first.is_file and not first.header.stage else []
    if first.language == "mlir":
        return [] if "mlir_reproducer" in first.source else runs
    programs = dict.fromkeys(name for run in runs for name in run.programs or ["opt"])
    if programs and not any(re.fullmatch(r"(?:llc|llvm-mc|ptxas)(?:-\w+)?", name) for name in programs):
        raise ReproError(
            f"No part of {first.input_name} could be run: its RUN lines call {', '.join(programs)}, "
            "which no wheel has.\n"
            "Run it with lit. To compile the text with Triton's back end instead, remove those lines."
        )
    return []


def note_other_release(name: str, wanted: str | None, runner: Runner, listener: Listener) -> None:
    """Tell the user if the input was written for another Triton than the runner's."""
    if wanted and (release := runner.triton.version) != wanted:
        listener.say(f"{name} was written for Triton {wanted}, and this is {release}. --triton chooses another.")


def _target_of_gpu(name: str, toolchain: Toolchain) -> Target:
    """Ask Triton which GPU this machine has. Raises ReproError if it has none."""
    if machine_has_gpu():
        with scratch_folder() as folder:
            env = without_working_folder(toolchain.environment(folder))
            answer = processes.run([toolchain.python, "-c", _ASK_DRIVER], env=env, cwd=folder)
        if answer.returncode == 0:
            with contextlib.suppress(ReproError):
                return parse_target(last_line(answer.stdout))
    raise ReproError(f"{name} does not say which GPU it is for. Name it with --target, such as {EXAMPLES}.")

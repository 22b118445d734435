"""Writes the IR before every pass into a folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.commands.capture import open_suspects
from triton_repro.commands.context import open_context
from triton_repro.commands.flags import name_idle_flags
from triton_repro.commands.program import CaptureOptions
from triton_repro.inputs.source import Input
from triton_repro.model.case import IrCase
from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.finding import Suspect
from triton_repro.model.outcome import Outcome
from triton_repro.model.reduced_ir import PassDump
from triton_repro.model.settings import Listener, Settings
from triton_repro.report.dump_folder import INDEX, index_of, write_folder
from triton_repro.runners.runner import Runner
from triton_repro.runners.trace import Trace, case_at


@dataclass(frozen=True)
class Dumped:
    suspect: Suspect
    outcome: Outcome
    passes: Sequence[PassDump]
    others: Sequence[tuple[int, Suspect]]  # the program's other compiles, by --pick number


def dump(source: Input, folder: Path, settings: Settings, listener: Listener) -> Dumped:
    """Trace the compile that --pick chooses. A program's compiles that failed come before those that did not."""
    if folder.exists() and not folder.is_dir():
        raise ReproError(f"-o {folder}: this is a file. Give the name of a folder.")
    with open_context(settings, listener) as context:
        runner, suspects = open_suspects(source, context, CaptureOptions(keep_passing=True))
        if context.settings.pick > len(suspects):
            raise ReproError(
                f"--pick {settings.pick}: the last compile is number {len(suspects)}. Pick that or a lower one."
            )
        listener.working("Compiling, one pass at a time")
        suspect, traced = _trace_suspect(suspects[settings.pick - 1], runner)
        name_idle_flags(context, source, suspect.case)
    if traced.outcome.unknown and not traced.inputs:
        raise Inconclusive(f"There is no IR to write: {traced.outcome.unknown}.\nRun `repro doctor`.")
    passes = traced.dumps()
    files = {step.name: _as_input(step, at, suspect, traced, runner) for at, step in enumerate(passes)}
    write_folder(folder, {**files, INDEX: index_of(passes, traced.outcome)})
    others = [(number, other) for number, other in enumerate(suspects, 1) if number != settings.pick]
    return Dumped(suspect, traced.outcome, passes, others)


def _trace_suspect(suspect: Suspect, runner: Runner) -> tuple[Suspect, Trace]:
    traced = runner.trace(suspect.case)
    if not traced.inputs and suspect.gaps and suspect.fallback:
        return _trace_suspect(suspect.fallback, runner)
    failure = traced.outcome.failure
    if failure and failure.signal and failure.step is None and runner.run(suspect.case).passed:
        unknown = Outcome(unknown="Triton crashed while its IR was printed, and compiles without that")
        return suspect, replace(traced, outcome=replace(unknown, facts=traced.outcome.facts))
    return suspect, replace(traced, outcome=runner.with_symbols(traced.outcome))


def _as_input(dump: PassDump, at: int, suspect: Suspect, traced: Trace, runner: Runner) -> str:
    """Add a RUN line for its pass, so that lit and `repro shrink` can take the file as it is."""
    entering = traced.inputs[at]
    if entering.suffix == "mlir" and not entering.spelling:
        return dump.text
    case: IrCase = case_at(suspect.case, traced, entering, dump.text)
    return runner.ir_file(case, [entering.spelling] if entering.spelling else [], traced)

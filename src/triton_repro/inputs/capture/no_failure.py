"""Says why a program gave no compile to work on, and what to do."""

import json
import os
import re
import signal
from collections.abc import Iterator, Sequence
from typing import NoReturn

from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.capture.records import Record
from triton_repro.inputs.read.extract import Extract
from triton_repro.inputs.read.script import explain_syntax
from triton_repro.inputs.source import Command, Script
from triton_repro.lang.python.limits import NESTING_LIMIT
from triton_repro.model.case import Target
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.targets import EXAMPLES, machine_has_gpu
from triton_repro.system.protection.writes import advice_on, describe_refusal
from triton_repro.system.text import last_line
from triton_repro.worker.protocol import REFUSAL

_TORCH_TRIED = "torch 2.6, 2.11, 2.13 and 2.14"
_LINES_SHOWN = 6
_WIDTH_SHOWN = 300
_WANTS_A_GPU = re.compile(
    r"not compiled with (CUDA|XPU)|no NVIDIA driver|No (CUDA|HIP) GPUs|0 active drivers"
    r"|libcuda\.so|CUDA.{0,200}available",
    re.IGNORECASE,
)
_EXCEPTION = re.compile(r"[\w.]+(?:Error|Exception|Failed|Unsupported): ")


def explain_no_failure(source: Script | Command | Extract, run: ProgramRun, target: Target | None) -> NoReturn:
    """Raise the error that fits this run. It is NoFailure only if the program ran to its end."""
    name = _name_of(source)
    if isinstance(source, Extract) and (refusal := last_line(run.output)).startswith(REFUSAL):
        raise ReproError(json.loads(refusal.removeprefix(REFUSAL)))
    if run.unfinished:
        raise _not_recorded(run.unfinished[0])
    if run.writes.may_have_stopped_it:
        raise _stopped_by_protection(name, run)
    if target is None and not run.compiled and (no_gpu := _no_gpu(name, run)):
        raise no_gpu
    if run.exit_code == 0:
        lines = [f"{name} does not fail: {_what_compiled(run, target)}", *_what_was_not_seen(run)]
        raise _may_not_fit(run, target) or NoFailure("\n".join(lines))
    if isinstance(source, Script):
        explain_syntax(source.path)
    raise _failed_elsewhere(name, run)


def _name_of(source: Script | Command | Extract) -> str:
    if isinstance(source, Script):
        return str(source.path)
    return source.name if isinstance(source, Extract) else "The command"


def _not_recorded(record: Record) -> ReproError:
    if record.is_too_deep:
        return ReproError(
            f"`{record.kernel}` nests more than {NESTING_LIMIT:,} levels deep, which is the limit.\n"
            "Split its longest expression into several statements."
        )
    return Inconclusive(
        f"The compile of `{record.kernel}` failed, but it could not be recorded: {'; '.join(record.gaps)}.\n"
        "Run the program with MLIR_ENABLE_DUMP=1, and give its log to `repro shrink`.",
        quoted="\n".join(record.gaps),
    )


def _stopped_by_protection(name: str, run: ProgramRun) -> Inconclusive:
    output = f"Its last output: {last_line(run.output)[:_WIDTH_SHOWN]}\n" if run.exit_code else ""
    return Inconclusive(
        f"No compile failed, but {name} may have ended early: {describe_refusal(run.writes)}.\n"
        f"{output}{advice_on(run.writes)}",
        quoted=last_line(run.output) if run.exit_code else "",
    )


def _may_not_fit(run: ProgramRun, target: Target | None) -> Inconclusive | None:
    """Return the error for a kernel that no launch and no table of ours has held to the limits of its GPU."""
    if target is None:
        return None
    for record in run.compiled:
        if record.resources and (doubt := record.resources.doubt_about_fit(target)):
            return Inconclusive(
                f"No compile failed. Cannot check `{record.kernel}`: {doubt}.\n"
                "Give your GPU's limit in bytes, as in --when 'shared > 65536', or run on that GPU without --target."
            )
    return None


def _no_gpu(name: str, run: ProgramRun) -> ReproError | None:
    """Return the error for a program that compiled nothing because it has no GPU, if that is why."""
    advice = f"Name the one to compile for with --target, such as {EXAMPLES}."
    if machine_has_gpu():  # a laptop's own graphics count, and so does a GPU that this torch was not built for
        if _WANTS_A_GPU.search(_last_lines(run)):
            return ReproError(f"{name} finds no GPU that it can use. {advice}")
    elif run.exit_code == 0 or _WANTS_A_GPU.search(run.output):
        return ReproError(f"This machine has no GPU. {advice}")
    return None


def _failed_elsewhere(name: str, run: ProgramRun) -> ReproError:
    """Return the error for a program that failed, but in no compile."""
    last_lines = _last_lines(run)
    code = run.exit_code or 0
    ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
    if missing := re.search(r"No module named '(torch|triton)'", last_lines):
        advice = "Name the interpreter that has it with --python EXE"
        release = ", or a release with --triton VERSION" if missing[1] == "triton" else ""
        return ReproError(f"{name} needs {missing[1]}, which this Python lacks. {advice}{release}.")
    if run.torch_that_failed and re.search(r"torch[./]_(?:dynamo|inductor)", run.output):
        errors = [line for line in run.output.splitlines() if _EXCEPTION.match(line)]
        return ReproError(
            f"{name} {ending}: torch.compile failed outside Triton's compiler, with torch {run.torch_that_failed} "
            f"and no GPU:\n{_quoted(errors[-1:]) or last_lines}\n"
            "If it gets further on a GPU, run there without --target, or give its output_code.py. "
            f"Without one, {_TORCH_TRIED} are known to work.",
            quoted=errors[-1] if errors else last_lines,
        )
    if run.skipped_launches:
        return ReproError(
            f"{name} {ending} outside Triton's compiler, after {_kernels(len(run.compiled))} had compiled:\n"
            f"{last_lines}\n"
            "With --target, kernels are compiled and not run, so their outputs are not written, and that may be why it "
            "stopped early.\nSkip the code that reads those outputs, or run on a GPU without --target.",
            quoted=last_lines,
        )
    return ReproError(
        f"{name} {ending} outside Triton's compiler:\n{last_lines}\n"
        "No Triton kernel failed to compile. Fix this error, then run the same command again.",
        quoted=last_lines,
    )


def _what_compiled(run: ProgramRun, target: Target | None) -> str:
    if not run.compiled:
        advice = "Check that it launches one, and that it keeps PYTHONPATH for the Python processes that it starts."
        if os.environ.get("TRITON_INTERPRET", "0") != "0":
            advice = "Unset TRITON_INTERPRET, which skips the compiler."
        return f"it compiled no Triton kernel.\n{advice}"
    kernels = _kernels(len(run.compiled))
    advice = "Check that --target and the Triton release are those of the crash."
    if target:
        return (
            f"{kernels} compiled for {target}.\n{advice} "
            "No kernel was run: a fault or a wrong result at run time needs a GPU, and no --target."
        )
    if machine_has_gpu():
        advice = "A wrong result counts only if the program checks it, and exits with an error."
    return f"{kernels} compiled, and no launch faulted or hung.\n{advice}"


def _what_was_not_seen(run: ProgramRun) -> Iterator[str]:
    if run.branched_at:
        yield (
            f"It may launch more on a GPU: at {run.branched_at}, it reads values that no kernel computed. "
            "Give it fixed values there, or run on a GPU without --target."
        )
    if run.unseen_child_at:
        yield (
            f"The kernels of a child process were not seen: at {run.unseen_child_at}, it starts Python without our "
            "hook. Pass on PYTHONPATH and the REPRO_ variables, and leave out -E, -I and -S."
        )


def _last_lines(run: ProgramRun) -> str:
    lines = [line for line in run.output.strip().splitlines() if not line.startswith("Traceback (most recent")]
    return _quoted(lines[-_LINES_SHOWN:])


def _quoted(lines: Sequence[str]) -> str:
    return "\n".join(f"    {line[:_WIDTH_SHOWN]}" for line in lines)


def _kernels(count: int) -> str:
    return "1 kernel" if count == 1 else f"{count} kernels"

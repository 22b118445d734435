"""From a script or command to the compiles that may have failed, or to the reason why there are none."""

from __future__ import annotations

import json
import os
import re
import signal
from typing import NoReturn

from triton_repro.inputs.capture.program import ProgramRun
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

_TORCH_TRIED = "torch 2.6, 2.11 and 2.13"
_WANTS_A_GPU = re.compile(
    r"not compiled with (CUDA|XPU)|no NVIDIA driver|No (CUDA|HIP) GPUs|0 active drivers"
    r"|libcuda\.so|CUDA.{0,200}available",
    re.IGNORECASE,
)


def explain_no_failure(source: Script | Command | Extract, run: ProgramRun, target: Target | None) -> NoReturn:
    name = str(source.path) if isinstance(source, Script) else getattr(source, "name", "The command")
    if isinstance(source, Extract) and (refusal := last_line(run.output)).startswith(REFUSAL):
        raise ReproError(json.loads(refusal.removeprefix(REFUSAL)))
    lines = [line for line in run.output.strip().splitlines() if not line.startswith("Traceback (most recent")]
    last_lines = "\n".join(f"    {line[:300]}" for line in lines[-6:])
    if run.unfinished:
        record = run.unfinished[0]
        if any(gap.startswith("RecursionError") for gap in record.gaps):
            raise ReproError(
                f"`{record.kernel}` nests more than {NESTING_LIMIT:,} levels deep, which is the limit.\n"
                "Split its longest expression into several statements."
            )
        raise Inconclusive(
            f"The compile of `{record.kernel}` failed, but it could not be recorded: {'; '.join(record.gaps)}.\n"
            "Run the program with MLIR_ENABLE_DUMP=1, and give its log to `repro shrink`.",
            quoted="\n".join(record.gaps),
        )
    if run.writes.may_have_stopped_it:
        output = f"Its last output: {last_line(run.output)[:300]}\n" if run.exit_code else ""
        raise Inconclusive(
            f"No compile failed, but {name} may have ended early: {describe_refusal(run.writes)}.\n"
            f"{output}{advice_on(run.writes)}",
            quoted=last_line(run.output) if run.exit_code else "",
        )
    if target is None and not run.compiled:
        advice = f"Name the one to compile for with --target, such as {EXAMPLES}."
        if machine_has_gpu():  # a laptop's own graphics count, and so does a GPU that this torch was not built for
            if _WANTS_A_GPU.search(last_lines):
                raise ReproError(f"{name} finds no GPU that it can use. {advice}")
        elif run.exit_code == 0 or _WANTS_A_GPU.search(run.output):
            raise ReproError(f"This machine has no GPU. {advice}")
    if run.exit_code == 0:
        raise NoFailure(f"{name} does not fail: {_what_compiled(run, target)}")
    if isinstance(source, Script):
        explain_syntax(source.path)
    code = run.exit_code or 0
    ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
    if missing := re.search(r"No module named '(torch|triton)'", last_lines):
        advice = "Name the interpreter that has it with --python EXE"
        release = ", or a release with --triton VERSION" if missing[1] == "triton" else ""
        raise ReproError(f"{name} needs {missing[1]}, which this Python lacks. {advice}{release}.")
    if run.torch_that_failed and re.search(r"torch[./]_(?:dynamo|inductor)", run.output):
        errors = [line for line in lines if re.match(r"[\w.]+(?:Error|Exception|Failed|Unsupported): ", line)]
        raise ReproError(
            f"{name} {ending}: torch.compile failed outside Triton's compiler, with torch {run.torch_that_failed} "
            f"and no GPU:\n{f'    {errors[-1][:300]}' if errors else last_lines}\n"
            "If it gets further on a GPU, run there without --target, or give its output_code.py. "
            f"Without one, {_TORCH_TRIED} are known to work.",
            quoted=errors[-1] if errors else last_lines,
        )
    if run.skipped_launches:
        raise ReproError(
            f"{name} {ending} outside Triton's compiler, after {_count(len(run.compiled))} had compiled:\n"
            f"{last_lines}\n"
            "With --target, kernels are compiled and not run, so their outputs hold garbage, and that may be why it "
            "stopped early.\nSkip the code that reads those outputs, or run on a GPU without --target.",
            quoted=last_lines,
        )
    raise ReproError(
        f"{name} {ending} outside Triton's compiler:\n{last_lines}\nMend that first: no compile failed.",
        quoted=last_lines,
    )


def _what_compiled(run: ProgramRun, target: Target | None) -> str:
    if not run.compiled:
        interpreted = os.environ.get("TRITON_INTERPRET", "0") != "0"
        return "it compiled no Triton kernel.\n" + (
            "Unset TRITON_INTERPRET, which skips the compiler."
            if interpreted
            else "Check that it launches one, and that it keeps PYTHONPATH for the Python processes that it starts."
        )
    advice = "Check that --target and the Triton release are those of the crash."
    if target is None and machine_has_gpu():
        advice = "A wrong result counts only if the program checks it, and exits with an error."
    if target is None:
        return f"{_count(len(run.compiled))} compiled, and no launch faulted or hung.\n{advice}"
    return (
        f"{_count(len(run.compiled))} compiled for {target}.\n{advice} "
        "No kernel was run: a fault or a wrong result at run time needs a GPU, and no --target."
    )


def _count(kernels: int) -> str:
    return f"{kernels} kernel{'' if kernels == 1 else 's'}"

"""Compiles IR with the user's own `triton-opt`-like command, in place of a fork server."""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triton_repro.lang.ir.lit import opt_command, pass_name, with_fields
from triton_repro.model.case import Case, IrCase, ir_of
from triton_repro.model.failure import Failure, Frame, Kind
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.model.toolchain import Toolchain, TritonInfo
from triton_repro.runners.ir_diagnosis import diagnose_ir
from triton_repro.runners.runner import ATTEMPTS, PLAIN, Limits, Report, Request, Runner
from triton_repro.runners.scripts.ir import tool_command, tool_script
from triton_repro.runners.symbols import function_name
from triton_repro.runners.trace import PassInput, Trace
from triton_repro.system import processes
from triton_repro.system.files import read_tail, scratch_folder
from triton_repro.system.tasks import check_cancelled, on_cancel, retry
from triton_repro.worker.shared.usage import LimitWatch

_POLL_SECONDS = 0.05
_OUTPUT_KEPT = 512 * 1024
_FRAMES_KEPT = 12
_NOT_STARTED = 127
_FORMS = {
    "generic": ["--mlir-print-op-generic", "--mlir-print-debuginfo"],
    "usual": [],
    "located": ["--mlir-print-debuginfo"],
}
# A command with passes of its own cannot be made to skip them, but it can print what the first one gets.
_BEFORE_PASSES = ["--mlir-print-ir-before-all", "--mlir-print-ir-module-scope", "--mlir-disable-threading"]
_FIRST_DUMP = re.compile(r"(?m)^// -----// IR Dump Before .*\n((?:(?!// -----// ).*\n)*?\}.*\n(?:#loc.*\n)*)")
# LLVM prints `#3 0x7f12 function (library+0x12)`, or without a symbolizer `3  library 0x7f12 function + 18`.
_STACK_LINE = re.compile(r"(?m)^ *(?:#\d+|\d+ +(?P<library>\S+)) +0x(?P<address>[0-9a-f]+) *(?P<rest>.*)")
_PLACE_AFTER_NAME = re.compile(r" \+ \d+$|(?:^| )(?:\(\S+\+0x\w+\)|\S+:\d+:\d+)$")
_IN_LIBC = re.compile(r"libc[.-]|libpthread|__restore_rt|\./(?:nptl|signal|stdlib|assert)/|sysdeps/|__assert_fail")
_PAGE = 4096


class ToolRunner(Runner):
    """The fact `ir` of a run that passes is the IR after its passes."""

    uses_triton = False

    def __init__(self, sample: Case, toolchain: Toolchain, limits: Limits, jobs: int | None = None) -> None:
        super().__init__(sample, toolchain, limits, jobs)
        self._turns = threading.Semaphore(self.jobs)

    @property
    def triton(self) -> TritonInfo:
        tool = Path(ir_of(self.sample).tool[0])
        return TritonInfo("unknown", tool.name, None, "", tool, tool)

    def run(self, case: Case, request: Request = PLAIN) -> Outcome:
        case = ir_of(case)
        self.probes += 1
        if request.show:
            command = [*case.tool, *_FORMS[request.show], *([] if case.passes else _BEFORE_PASSES)]
            report = self._report(command, case, request, "frontend")
            dump = _FIRST_DUMP.search(report.output)
            return Outcome(facts=Facts(ended="stopped", ir=dump[1])) if dump else _diagnose(report, case)
        report = self._report(tool_command(case), case, request, case.stage)
        if case.passes and not report.stopped and report.exit_code != 0:
            only_parsed = self._report(case.tool, case, request, "frontend")
            report = report if only_parsed.exit_code == 0 else only_parsed
        return _diagnose(report, case)

    def trace(self, case: Case, timeout: float | None = None) -> Trace:
        """Run the tool once for each pass, on what the run before printed."""
        case = ir_of(case)
        request = Request(timeout, detail=True)
        text = self.run(case, Request(timeout, show="usual")).facts.ir or case.text
        if not case.passes:
            return Trace(self.run(case, request), [PassInput(case.stage, text, "mlir")])
        inputs = []
        for spelling in case.passes:
            inputs.append(PassInput(case.stage, text, "mlir", spelling, spelling))
            outcome = self.run(replace(case, text=text, passes=(spelling,)), request)
            if not outcome.passed:
                return Trace(outcome, inputs)
            text = outcome.facts.ir or ""
        return Trace(outcome, [*inputs, PassInput(case.stage, text, "mlir")])

    @classmethod
    def script(cls, case: Case, ending: str = "") -> str:
        return tool_script(ir_of(case))

    def pipeline(self, case: IrCase, traced: Trace) -> tuple[str, ...]:
        return case.passes

    def ir_file(self, case: IrCase, pipeline: Sequence[str], traced: Trace, *, onward: bool = False) -> str:
        return with_fields(case.text, {"RUN": opt_command(case.tool, pipeline)})

    def _report(self, command: Sequence[str], case: IrCase, request: Request, stage: str) -> Report:
        with self._turns:
            check_cancelled()
            report = retry(lambda: self._run(command, case.text, request), lambda ended: not ended.killer, ATTEMPTS)
        report.facts = replace(report.facts, stage=stage, stages=[case.stage])
        if report.exit_code == _NOT_STARTED:
            report.stopped = "server"
            report.reason = f"{case.tool[0]} does not start"
        return report

    def _run(self, command: Sequence[str], text: str, request: Request) -> Report:
        """Run the command once on this IR, within the limits."""
        env = dict(os.environ)
        if not request.detail:  # symbols can take seconds
            env["LLVM_DISABLE_SYMBOLIZATION"] = "1"
        with scratch_folder() as folder, (folder / "result").open("wb") as out, (folder / "output").open("wb") as err:
            (folder / "input.mlir").write_text(f"\n{text}", encoding="utf-8")  # lines are numbered as in the script
            pipes = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            started = time.monotonic()
            with (
                processes.start([*command, "input.mlir"], env=env, cwd=folder, **pipes) as guard,
                on_cancel(guard.kill),
            ):
                watch = LimitWatch(guard.process.pid, self.limited(request), [out.name, err.name])
                stopped = _wait(guard.process, watch)
                status = guard.process.returncode or 0
            signal = _signal_in(status)
            report = Report(
                stopped=stopped,
                signal=signal,
                exit_code=None if signal or stopped else status,
                cpu_seconds=time.monotonic() - started,
                output=read_tail(folder / "output", sys.maxsize if request.show else _OUTPUT_KEPT),
            )
            if report.exit_code == 0:
                report.facts = Facts(ended="compiled", ir=read_tail(folder / "result", sys.maxsize))
        return report


def _signal_in(status: int) -> int | None:
    """Return the signal that ended a process. A wrapper in shell reports it as 128 more."""
    if status < 0:
        return -status
    return status - 128 if 128 < status < 160 else None


def _wait(process: subprocess.Popen[bytes], watch: LimitWatch) -> str | None:
    """Wait for the tool to end. If it passes a limit first, return the name of that limit."""
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
            return None
        if stopped := watch.passed_limit():
            return stopped


def _diagnose(report: Report, case: IrCase) -> Outcome:
    """Name the tool's failure as that of a compile in Python would be named."""
    outcome = diagnose_ir(report, "")
    failure = outcome.failure
    if failure is None:
        return outcome
    if report.exit_code and not failure.signal:  # in Python, these come as exceptions
        if failure.kind is Kind.LLVM_ERROR:
            failure = replace(failure, kind=Kind.VERIFIER)
        else:
            failure = replace(failure, message=f"Exit: status {report.exit_code}")
    failure = replace(failure, pass_name=pass_name(case.passes[0]) if len(case.passes) == 1 else None)
    return replace(outcome, failure=_with_printed_stack(failure, report.output))


def _with_printed_stack(failure: Failure, output: str) -> Failure:
    """Add the stack that LLVM printed, without its signal handler and libc."""
    lines = list(_STACK_LINE.finditer(output))
    handler = next((index for index, line in enumerate(lines) if _IN_LIBC.search(line[0])), 0)
    own = [line for line in lines[handler:] if not _IN_LIBC.search(line[0])][:_FRAMES_KEPT]
    names = [function_name(_PLACE_AFTER_NAME.sub("", line["rest"])) for line in own]
    return replace(
        failure,
        # Libraries load anywhere, so only an address's place in its page counts.
        addresses=tuple(int(line["address"], 16) % _PAGE for line in own),
        stack=tuple(Frame(name, None, in_triton=False) for name in names),
        frame=next((name for name in names if name != "??"), None),
    )

"""Runs the user's own test with the Triton under test, and reads its exit code as `git bisect run` does."""

from __future__ import annotations

import math
import os
import signal
import subprocess
from pathlib import Path

from triton_repro.model.case import NO_TARGET, Case, CommandCase
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.runners.compile import CompileRunner
from triton_repro.runners.hooked import program_environment, program_for
from triton_repro.runners.loaded import logged_shell, why_not_about
from triton_repro.runners.runner import PLAIN, Request
from triton_repro.runners.trace import Trace
from triton_repro.system.files import read_tail, scratch_folder
from triton_repro.system.protection.writes import Writes, describe_refusal, listed
from triton_repro.system.tasks import on_cancel

_CANNOT_TELL = 125
_OUTPUT_READ = 4096


class CommandRunner(CompileRunner):
    """Runs a shell command. Its fork server only shows that Triton imports, since a test says nothing without one."""

    default_timeout = math.inf
    limits_memory = False

    def run(self, case: Case, request: Request = PLAIN) -> Outcome:
        assert isinstance(case, CommandCase) and self.triton
        if not os.path.isdir(case.folder):
            return Outcome(unknown=f"the machine that was to run the test has no {case.folder}")
        self.probes += 1
        with scratch_folder() as scratch:
            status, writes = self._status(case, scratch)
            last_line = "".join(read_tail(scratch / "output", _OUTPUT_READ).strip().splitlines()[-1:])
            doubt = why_not_about(self.triton.library, scratch, case.folder)
        if writes.may_have_stopped_it:
            return Outcome(unknown=f"the test may need --allow-writes: {describe_refusal(writes)}")
        remark = f"not kept without --allow-writes: {listed(writes.held_back)}" if writes.held_back else ""
        if status == 0:
            return Outcome(unknown=doubt, remark=remark)
        how = f"{self._ending(status)}: {last_line}" if last_line else self._ending(status)
        if doubt:
            return Outcome(unknown=f"{doubt} ({how})", remark=remark)
        if status == _CANNOT_TELL:
            return Outcome(unknown=how, remark=remark)
        return Outcome(Failure(Kind.TEST, "test", how), remark=remark)

    def trace(self, case: Case, timeout: float | None = None) -> Trace:
        return Trace(Outcome(unknown="we do not see into a test"), [])

    def _status(self, case: CommandCase, scratch: Path) -> tuple[int | None, Writes]:
        """Run the command. Return its exit status, or None if it ran out of time, and what it tried to write."""
        target = None if case.target == NO_TARGET else case.target
        env = program_environment(self.toolchain, target, scratch)
        program = program_for(target, [scratch], allow_writes=case.allow_writes)
        with program, (scratch / "output").open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            with (
                program.start(logged_shell(case.command, scratch), env, cwd=case.folder, **streams) as guard,
                on_cancel(guard.kill),
            ):
                try:
                    status = guard.process.wait(None if math.isinf(self.limits.timeout) else self.limits.timeout)
                except subprocess.TimeoutExpired:
                    status = None
            return status, program.writes(read_tail(scratch / "output"))

    def _ending(self, status: int | None) -> str:
        if status is None:
            return f"still running after {self.limits.timeout:g} s"
        return f"exit code {status}" if status > 0 else signal.strsignal(-status) or f"signal {-status}"

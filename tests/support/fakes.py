"""A Runner with no compiler behind it, for the logic above the runners."""

import contextlib
from pathlib import Path

from triton_repro.commands.context import runner_type
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Finding
from triton_repro.model.outcome import Outcome
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.targets import parse_target
from triton_repro.model.toolchain import Toolchain, TritonInfo
from triton_repro.oracle.goals.table import goal_of
from triton_repro.oracle.job import Job
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import REDUCE
from triton_repro.runners.compile import CompileRunner, simple_case
from triton_repro.runners.context import Context
from triton_repro.runners.pool import Runners
from triton_repro.runners.runner import PLAIN, Limits, Runner
from triton_repro.runners.tritons import Tritons
from triton_repro.system.deadline import Deadline
from triton_repro.toolchains.held import HeldBuilds

CRASH = Failure(Kind.VERIFIER, "ttgir", "it is wrong")
ANOTHER_CRASH = Failure(Kind.VERIFIER, "ttir", "something else is wrong")
TRITON = TritonInfo("3.6.0", "triton", None, "3.11", Path("triton"), Path("libtriton.so"))


class FakeRunner(CompileRunner):
    """`ends(case)` is an Outcome, or whether the case shows CRASH."""

    triton = TRITON

    def __init__(self, ends, jobs=1, timeout=60):
        Runner.__init__(self, simple_case(parse_target("cuda:80")), Toolchain(), Limits(timeout), jobs)
        self.ends = ends
        self.requests = []

    def run(self, case, request=PLAIN):
        self.probes += 1
        self.requests.append(request)
        ended = self.ends(case)
        return ended if isinstance(ended, Outcome) else Outcome(CRASH if ended else None)

    def anew(self):
        return FakeRunner(self.ends)

    def with_symbols(self, outcome):
        return outcome

    def close(self):
        pass


def oracle_of(ends, jobs=1, policy=REDUCE):
    return Oracle(FakeRunner(ends, jobs), goal_of(CRASH), policy)


def idle_context():
    """A context that starts no process, and so needs no closing."""
    settings = Settings()
    listener = Listener()
    deadline = Deadline()
    tritons = Tritons(settings, listener, HeldBuilds(listener), deadline)
    return Context(settings, listener, deadline, Runners(settings, runner_type), tritons, contextlib.ExitStack())


def fake_job(suspect, ends=bool, failure=CRASH, triton=TRITON, context=None):
    finding = Finding(suspect, failure, Toolchain(), triton, 60)
    return Job(finding, goal_of(failure), FakeRunner(ends), context or idle_context())

"""What the search for a hang waits for. The toy front end gives the types, and a formula gives the time."""

import ast
import math
import re
from dataclasses import replace

import pytest

from support import IMPORTS, kernel_case
from support.fake_compiler import FrontEnd
from support.fakes import FakeRunner, fake_job
from triton_repro.model.failure import Failure, Kind, PassTiming
from triton_repro.model.finding import Suspect
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.reducer.hangs import hang_plan
from triton_repro.reducer.search import Search
from triton_repro.runners.runner import PLAIN

TIMEOUT = 60
LOWERING = PassTiming("llir", "add_to_llvmir", began=0.05)
HANG = Failure(Kind.HANG, "llir", slowest=replace(LOWERING, share=0.99))
SOURCE = """@triton.jit
def k(p, BLOCK: tl.constexpr):
    pointers = p + tl.arange(0, BLOCK)
    x = tl.load(pointers)
    tl.store(pointers, tl.cumsum(tl.sort(tl.flip(x * 2))) + x)
"""
CASE = kernel_case(SOURCE, p="Pointer('float32')", BLOCK="4096")


class TimedRunner(FakeRunner):
    """`cost(call, elements)` is the seconds that lowering one call takes."""

    def __init__(self, cost):
        super().__init__(None, timeout=TIMEOUT)
        self.cost = cost
        self.seconds = 0.0

    def run(self, case, request=PLAIN):
        kernel = ast.parse(case.source).body[-1]
        front_end = FrontEnd(kernel, {name: ast.parse(text, mode="eval").body for name, text in case.arguments})
        try:
            module = front_end.module()
        except (AttributeError, LookupError, NameError, TypeError, ValueError):
            return Outcome(Failure(Kind.FRONTEND, "frontend"))
        if request.stop_after.stage == "frontend":
            return Outcome(facts=Facts(types=front_end.types))
        calls = re.findall(r'"(tt.\w+)".*tensor<(\d+)x', module)
        seconds = LOWERING.began + sum(self.cost(name, int(size)) for name, size in calls)
        timed_out = seconds > request.timeout
        self.seconds += min(seconds, request.timeout)
        facts = Facts(min(seconds, request.timeout), timed_out, laps=[LOWERING], types=front_end.types)
        return Outcome(HANG if timed_out else None, facts=facts)


def reduced(cost):
    job = replace(fake_job(Suspect(CASE, None), failure=HANG), runner=TimedRunner(cost))
    plan = hang_plan(job)
    with job.context.cleanup:
        search = Search(job, plan.starts, plan.phases, plan.rules)
        search.reduce()
    return search.case.source.removeprefix(IMPORTS), job.runner.seconds


def a_cliff(call, elements):
    """Only the sort outlasts the timeout, but any two calls outlast the search's short wait."""
    return elements**2 / 50_000 if call == "tt.sort" else elements / 1500


def an_endless_loop(call, elements):
    return math.inf if call == "tt.sort" else 0.001


@pytest.mark.parametrize("cost", [a_cliff, an_endless_loop])
def test_the_cause_of_a_hang_stays_at_its_size_and_is_found_within_two_timeouts(cost):
    source, seconds = reduced(cost)
    assert source.endswith(", tl.sort(scale.broadcast_to(4096)))\n")
    assert seconds < 2 * TIMEOUT

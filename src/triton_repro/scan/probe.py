"""Makes one compile of a scan, on this machine or on a cluster's."""

import threading
from dataclasses import replace

from triton_repro.lang.python.condition import NUMBERS
from triton_repro.model.case import Case
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goals.resources import first_problem
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import REPORT
from triton_repro.runners.runner import Runner
from triton_repro.scan.store import trimmed

_MEASURING = replace(REPORT, request=replace(REPORT.request, measure=NUMBERS))

_reading_symbols = threading.Lock()  # one at a time, since it takes half a gigabyte


def compile_and_measure(case: Case, runner: Runner) -> Outcome:
    # Limits that are not known are one gap of the whole column, and not one of each compile.
    outcome = first_problem(case, Oracle(runner, None, _MEASURING).answer(case).outcome)
    if outcome.failure and outcome.failure.generic:  # otherwise its message tells it from other bugs
        with _reading_symbols:
            outcome = runner.with_symbols(outcome)
    return trimmed(outcome)

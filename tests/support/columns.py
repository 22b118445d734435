"""A scan's columns from plain data, with no compiler behind them."""

from dataclasses import replace
from pathlib import Path

from support.fakes import TRITON
from triton_repro import api
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.runner import Limits
from triton_repro.scan.column import Column
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.events import Compile, CompileRequested
from triton_repro.scan.grouping import group_failures
from triton_repro.scan.recording import Recording
from triton_repro.scan.store import Store
from triton_repro.scan.summarize import summarize

TARGET = api.parse_target("cuda:80")
TOO_LARGE = Failure(Kind.RESOURCES, "llir", "It needs more.", particulars=(("resource", "shared memory"),))


def column(version, *events, **ends):
    """Each compile is named by its kernel's letter and a number, and has a test of that name."""
    asks = (
        []
        if any(isinstance(event, CompileRequested) for event in events)
        else [CompileRequested(key, (key,)) for key in ends]
    )
    compiles = [Compile(key, key[0], label=key) for key in ends]
    recording = Recording(TARGET, Path("nowhere")).with_events([*compiles, *asks, *events])
    outcomes = {key: _outcome(end) for key, end in ends.items()}
    return Column(Compiler(version, Toolchain(), TRITON, Limits(60), 0, [], Store(Path())), recording, outcomes)


def _outcome(end):
    """Take a Failure, an Outcome, or the measures of a compile that passes."""
    if isinstance(end, Outcome):
        return end
    if isinstance(end, Failure):
        return Outcome(end)
    return Outcome(facts=Facts(measures=end or {}))


def scan_of(first, *later):
    columns = [first, *(replace(each, first=first) for each in later)]
    return summarize(columns, group_failures(columns))


def problems_in(*columns):
    return [(problem.new, problem.tests) for problem in scan_of(*columns).problems]

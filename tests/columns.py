"""A scan's columns from plain data, with no compiler behind them."""

from dataclasses import replace
from pathlib import Path

from fakes import TRITON
from triton_repro import api
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.runner import Limits
from triton_repro.scan.column import Column
from triton_repro.scan.compilers import Compiler, Result
from triton_repro.scan.problems import group_failures, summarize
from triton_repro.scan.recording import Ask, Compile, Recording

TARGET = api.parse_target("cuda:80")
TOO_LARGE = Failure(Kind.RESOURCES, "llir", "It needs more.", particulars=(("resource", "shared memory"),))


def column(version, *events, **ends):
    """Each compile is named by its kernel's letter and a number, and has a test of that name."""
    recording = Recording(TARGET, Path("nowhere"))
    asks = [] if any(isinstance(event, Ask) for event in events) else [Ask(key, (key,)) for key in ends]
    for event in (*(Compile(key, key[0], label=key) for key in ends), *asks, *events):
        recording.add(event)
    results = {
        key: Result(end.stored) if isinstance(end, Failure) else Result(measures=end or {}) for key, end in ends.items()
    }
    return Column(Compiler(version, Toolchain(), TRITON, Limits(60), 0, [], Path()), recording, results)


def scan_of(first, *later):
    columns = [first, *(replace(each, first=first) for each in later)]
    return summarize(columns, group_failures(columns), 0)


def problems_in(*columns):
    return [(problem.new, problem.tests) for problem in scan_of(*columns).problems]

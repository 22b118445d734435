"""One of a scan's Tritons, and the results that are kept for it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from triton_repro.model.case import Case
from triton_repro.model.codec import convert, encode
from triton_repro.model.failure import StoredFailure
from triton_repro.model.outcome import Outcome
from triton_repro.model.toolchain import Toolchain, TritonInfo
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import REPORT
from triton_repro.runners.context import Context
from triton_repro.runners.runner import PLAIN, Limits, Runner
from triton_repro.system.cache import cache_root, digest, keep, read_record
from triton_repro.system.files import new_scratch_folder
from triton_repro.system.own_code import code_digest
from triton_repro.worker.shared.variables import Role, role_of

MEASURES = ("shared", "registers", "spills", "seconds")

_MEASURING = replace(REPORT, request=replace(REPORT.request, measure=MEASURES), counts_limits=True)
_INSTALL_SECONDS = 2  # the coarsest clock of a file system
_naming = threading.Lock()  # symbols take half a gigabyte, and are remembered by address


class Result(msgspec.Struct, frozen=True):
    """What is kept of an Outcome."""

    failure: StoredFailure | None = None
    unknown: str | None = None
    measures: Mapping[str, int | float] = {}
    errors: tuple[str, ...] = ()  # the class of the exception that a program gets, and the bases of that
    line: int | None = None  # of the case's source
    stage: str | None = None  # the last that began

    @classmethod
    def of(cls, outcome: Outcome) -> Result:
        facts, failure = outcome.facts, outcome.failure
        measures = {name: value for name, value in facts.measures.items() if isinstance(value, int | float)}
        errors = tuple(facts.exception[0].types) if facts.exception else ()
        stored, line = (failure.stored, failure.line) if failure else (None, None)
        return cls(stored, outcome.unknown, measures, errors, line, facts.stage)

    @property
    def passed(self) -> bool:
        return self.failure is None and self.unknown is None


def compile_case(case: Case, runner: Runner) -> Result:
    outcome = Oracle(runner, None, _MEASURING).answer(case).outcome
    if outcome.failure and outcome.failure.generic:  # otherwise its message tells it from other bugs
        with _naming:
            outcome = runner.with_symbols(outcome)
    return Result.of(outcome)


def results_folder() -> Path:
    return cache_root() / "scans"


@dataclass(frozen=True)
class Compiler:
    name: str  # in the reports
    toolchain: Toolchain
    triton: TritonInfo
    limits: Limits
    memory: int
    programs: list[str]  # the tools that the user's environment names
    store: Path

    @classmethod
    def open(cls, toolchain: Toolchain, sample: Case, context: Context) -> Compiler:
        """Raises BrokenToolchain. It compiles nothing, so it does not use the context's warm servers."""
        kind = context.runners.type_for(sample)
        with kind(sample, toolchain, limits := context.runners.limits(kind)) as runner:
            triton, memory = runner.triton, runner.limited(PLAIN)["memory"]
        named = {name: path for name, path in sorted(os.environ.items()) if role_of(name) is Role.PROGRAM}
        programs = [os.path.abspath(place) for path in named.values() for place in (path, shutil.which(path) or path)]
        tools = [(name, _stamp(shutil.which(path) or path)) for name, path in named.items()]
        key = digest(code_digest(), triton.python, limits.timeout, tools, sorted(_contents(triton.folder)), length=20)
        store = results_folder() / key
        if not keep(store / "triton", triton.version.encode()):
            context.listener.say(f"Cannot write to {results_folder()}, so the results are not kept for another scan.")
            store = new_scratch_folder()
        return cls(triton.version, toolchain, triton, limits, memory, programs, store)

    def recall(self, key: str) -> Result | None:
        return read_record(self.store / "results" / key, lambda data: convert(data, Result))

    def remember(self, key: str, result: Result) -> Result:
        if result.unknown is None:
            keep(self.store / "results" / key, json.dumps(encode(result)).encode())
        return result

    def ask_the_program(self, key: str) -> None:
        """From now on, a program that asks for this compile makes it."""
        (self.store / "program" / key).mkdir(parents=True, exist_ok=True)


def _contents(package: Path) -> Iterator[str]:
    """What changes with any file of a Triton. For a wheel as pip left it, that is the same on every machine."""
    installed, listed = 0.0, set()
    for record in package.parent.glob("*riton*.dist-info/RECORD"):
        lines = [line for line in record.read_bytes().splitlines() if line.startswith(b"triton/") and b"=" in line]
        installed = max(installed, record.stat().st_mtime + _INSTALL_SECONDS)
        listed |= {os.fsdecode(line.partition(b",")[0]) for line in lines}
        yield hashlib.sha256(b"\n".join(sorted(lines))).hexdigest()
    for parent, folders, names in os.walk(package, followlinks=True):
        folders[:] = set(folders) - {"__pycache__", "include"}
        for path in (os.path.join(parent, name) for name in names):
            relative, (size, changed) = os.path.relpath(path, package.parent), _stamp(path)
            # A build that reuses another's library replaces its Python, perhaps moments after the install.
            if path.endswith(".py") and os.access(path, os.R_OK):
                yield f"{relative} {hashlib.sha256(Path(path).read_bytes()).hexdigest()}"
            else:
                yield relative if relative in listed and changed <= installed else f"{relative} {size} {changed}"


def _stamp(path: str) -> tuple[int, float]:
    with contextlib.suppress(OSError):
        facts = os.stat(path)
        return facts.st_size, facts.st_mtime
    return 0, 0.0

"""The events that the command logs while it runs. worker/protocol/scan.py has the writer's side."""

import json
from collections.abc import Hashable, Iterable, Iterator
from typing import Literal

import msgspec

from triton_repro.model.case import Target
from triton_repro.model.codec import convert
from triton_repro.worker.protocol.scan import Guard, ShortfallCause

NO_TEST = ""  # in place of a test's name, for what happens outside any test


class Place(msgspec.Struct, frozen=True):
    """A line of the program's own code."""

    file: str
    line: int
    traceback: str = ""


class Defined(msgspec.Struct, tag="Define", frozen=True):
    """The program has a `@triton.jit` function."""

    module: str
    kernel: str
    is_compiled: bool = False  # by itself or as a helper; a second event says so


class Trimmed(msgspec.Struct, tag="Trim", frozen=True):
    """An autotuner has more configs than --max-configs."""

    module: str | None
    kernel: str
    configs: int


class Branched(msgspec.Struct, tag="Branch", frozen=True):
    """What the program does next depends on values that no kernel wrote."""

    test: str
    code: str  # of that line
    place: Place


class Shortfall(msgspec.Struct, tag="Shortfall", frozen=True):
    """The stand-in for the GPU cannot do with an operator what a GPU would."""

    test: str
    cause: ShortfallCause
    operator: str
    place: Place


class Uncaught(msgspec.Struct, tag="Uncaught", frozen=True):
    """An error or a signal has ended a thread or a process."""

    test: str
    ends: Literal["thread", "process"]
    reason: str
    place: Place | None = None


class Compile(msgspec.Struct, tag="Compile", frozen=True):
    """A kernel with one set of types, constants and options."""

    key: str
    kernel: str
    module: str | None = None
    label: str = ""  # the types, constants and options, for a reader
    gap: str | None = None  # why we have no copy of the kernel
    target: Target | None = None  # a program may compile for any
    triton: str = ""  # the package's folder

    @property
    def identity(self) -> Hashable:
        """Return a value that is the same on every Triton. The key of a compile with no copy is not."""
        return (self.module, self.kernel, self.label) if self.gap else self.key

    @property
    def full_kernel_name(self) -> tuple[str | None, str]:
        """Return the module and the name, since kernels of different modules may share a name."""
        return self.module, self.kernel


class CompileRequested(msgspec.Struct, tag="Ask", frozen=True):
    """A test needs a compile or, for an autotuner, one for each config."""

    test: str
    keys: tuple[str, ...]
    loads: bool = True  # a kernel that is only compiled need not fit the GPU
    guard: Guard | None = None  # how the program was ready for an error
    raised: tuple[str, ...] = ()  # the compiles whose error the program was given
    has_all_configs: bool = False  # it is an autotuner's call, from which --max-configs is known to have taken nothing


class CompiledInProgram(msgspec.Struct, tag="Made", frozen=True):
    """The program has made the real compile itself."""

    key: str
    is_fresh: bool  # in this run, and not in an earlier scan


class Collected(msgspec.Struct, tag="Plan", frozen=True):
    """pytest is about to run these tests."""

    tests: list[str]


class Started(msgspec.Struct, tag="Start", frozen=True):
    test: str
    place: Place | None = None  # of its function


class Ended(msgspec.Struct, tag="End", frozen=True):
    test: str


class Xfail(msgspec.Struct, tag="Xfail", frozen=True):
    """A test is marked as expected to fail."""

    test: str
    errors: list[str]  # the classes that it expects; empty for any


class Stopped(msgspec.Struct, tag="Stop", frozen=True):
    """A test failed or was skipped."""

    test: str
    reason: str
    is_skip: bool = False
    is_last_check: bool = False  # it failed in its last statement, so nothing was left to launch
    escaped: tuple[str, ...] = ()  # the compiles whose error ended it
    place: Place | None = None


Event = (
    Defined
    | Trimmed
    | Branched
    | Shortfall
    | Uncaught
    | Compile
    | CompileRequested
    | CompiledInProgram
    | Collected
    | Started
    | Ended
    | Xfail
    | Stopped
)


def parse_events(lines: Iterable[bytes]) -> Iterator[Event]:
    for line in lines:
        try:
            event: Event = convert(json.loads(line), Event)  # type: ignore[arg-type]
        except ValueError:
            continue  # its process was killed as it wrote
        yield event

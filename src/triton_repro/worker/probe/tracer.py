"""Sees a child's true fatal signal and its native stack, with ptrace and no debugger.

From Triton 3.3, MLIR's crash recovery replaces every signal handler and reports a segfault as
`PassManager::run failed`. A tracer sees the signal first. To unwind, we swap it for a signal whose
handler is glibc's own `backtrace`, and point that call's arguments at memory that we share.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import platform
import signal

from ..shared.about import LIBRARY_SPAN, native_libraries

# The requests and options of ptrace(2).
_PEEK = 1
_POKE = 4
_CONTINUE = 7
_STEP = 9
_GET_REGISTERS = 12
_SET_REGISTERS = 13
_SEIZE = 0x4206
_FOLLOW_THREADS = 0x8
_KILL_ON_EXIT = 0x100000

# Places in x86-64's `user_regs_struct`.
_RSI = 13  # a call's second argument
_RDI = 14  # a call's first argument
_RIP = 16
_REGISTER_COUNT = 27

_BREAKPOINT = 0xCC
_DEPTH = 64  # frames
_UNWIND = signal.SIGRTMAX - 1  # LLVM installs handlers for the usual signals, SIGUSR2 included
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_FATAL = {*_FAULTS, signal.SIGABRT, signal.SIGTRAP}

# Where libstdc++ throws on a bug. Python sees only `map::at`, so the stack is taken at the throw.
_THROWERS = (
    "_ZSt20__throw_out_of_rangePKc",
    "_ZSt24__throw_out_of_range_fmtPKcz",
    "_ZSt20__throw_length_errorPKc",
    "_ZSt19__throw_logic_errorPKc",
    "_ZSt25__throw_bad_function_callv",
    "_ZSt17__throw_bad_allocv",
)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_libc.ptrace.restype = ctypes.c_long
_libc.signal.argtypes = [ctypes.c_int, ctypes.c_void_p]


def _address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


class Tracer:
    """Traces one forked child at a time. A fork has our addresses, so they are looked up once."""

    def __init__(self, library: str) -> None:
        self._unwinds = platform.machine() == "x86_64" and hasattr(_libc, "backtrace")
        self._stack = (ctypes.c_uint64 * _DEPTH).from_buffer(mmap.mmap(-1, 8 * _DEPTH))
        self._libraries = native_libraries(library)
        self._mapped: list[range] = []
        self._throwers: list[int] = []
        if self._unwinds:
            _libc.backtrace(self._stack, 1)  # the first call loads libgcc, which a crashed process cannot
            with contextlib.suppress(OSError, AttributeError):
                runtime = ctypes.CDLL("libstdc++.so.6")
                self._throwers = [_address(getattr(runtime, name)) for name in _THROWERS]
        self._breakpoints: dict[int, int] = {}
        self._entering_handler: int | None = None
        self.fatal_signal: int | None = None

    def prepare_child(self) -> None:
        """Set up the signals of the forked child. Call it there."""
        # A fault that is blocked kills at once, past any handler: the true signal shows even with no ptrace.
        signal.pthread_sigmask(signal.SIG_BLOCK, _FAULTS)
        if self._unwinds:
            _libc.signal(_UNWIND, _address(_libc.backtrace))

    def attach(self, pid: int) -> None:
        """Start to trace a child. Do nothing where ptrace is forbidden."""
        ctypes.memset(self._stack, 0, ctypes.sizeof(self._stack))
        self._breakpoints = {}
        self._entering_handler = None
        self.fatal_signal = None
        if _libc.ptrace(_SEIZE, pid, None, _FOLLOW_THREADS | _KILL_ON_EXIT) == 0 and self._throwers:
            os.kill(pid, _UNWIND)  # memory can be written only while it is stopped

    def on_stop(self, thread: int, status: int) -> bool:
        """Let a stopped thread go on. Return False when all is known, and the child can be killed."""
        number = os.WSTOPSIG(status)
        if status >> 16:  # a new thread, not a signal
            number = 0
        elif number == _UNWIND:
            self._set_breakpoints(thread)
            number = 0
        elif number == signal.SIGTRAP and thread == self._entering_handler:
            self._entering_handler = None
            self._set_registers(thread, {_RDI: ctypes.addressof(self._stack), _RSI: _DEPTH})
            number = 0
        elif number == signal.SIGTRAP and self._lift_breakpoint(thread):
            return self._unwind(thread)
        elif number in _FATAL:
            if self.fatal_signal is not None:  # the handler has returned, and the fault repeats
                return False
            self.fatal_signal = number
            return self._unwinds and self._unwind(thread)
        _libc.ptrace(_CONTINUE, thread, None, number)
        return True

    def addresses(self) -> list[int]:
        """Return the frames in Triton's libraries, innermost first, each at the faulting or calling instruction."""
        _signal_return, faulting, *return_addresses = self._stack
        frames = [faulting, *(address - 1 for address in return_addresses)]
        return [
            index * LIBRARY_SPAN + address - span.start
            for address in frames
            for index, span in enumerate(self._mapped)
            if address in span
        ]

    def _unwind(self, thread: int) -> bool:
        """Step a thread into `backtrace`, where `on_stop` gives that its arguments. Return whether that worked."""
        ctypes.memset(self._stack, 0, ctypes.sizeof(self._stack))
        self._entering_handler = thread
        with contextlib.suppress(OSError):  # a child loads AMD's code generator only when it needs it
            self._mapped = _mapped_ranges(thread, self._libraries)
        return bool(_libc.ptrace(_STEP, thread, None, _UNWIND) == 0)

    def _set_breakpoints(self, thread: int) -> None:
        for address in self._throwers:
            word = self._breakpoints[address] = _libc.ptrace(_PEEK, thread, address, None)
            _libc.ptrace(_POKE, thread, address, word & ~0xFF | _BREAKPOINT)

    def _lift_breakpoint(self, thread: int) -> bool:
        """Remove the breakpoint that a thread has hit, and step it back. Return False if it has hit none of ours."""
        if not self._breakpoints:
            return False
        address = self._set_registers(thread, {})[_RIP] - 1
        if address not in self._breakpoints:
            return False
        _libc.ptrace(_POKE, thread, address, self._breakpoints[address])
        self._set_registers(thread, {_RIP: address})
        return True

    @staticmethod
    def _set_registers(thread: int, values: dict[int, int]) -> list[int]:
        """Change some registers of a stopped thread, and return all of them."""
        registers = (ctypes.c_uint64 * _REGISTER_COUNT)()
        _libc.ptrace(_GET_REGISTERS, thread, None, registers)
        for index, value in values.items():
            registers[index] = value
        _libc.ptrace(_SET_REGISTERS, thread, None, registers)
        return list(registers)


def _mapped_ranges(thread: int, libraries: list[str]) -> list[range]:
    with open(f"/proc/{thread}/maps", errors="surrogateescape") as maps:
        lines = maps.read().splitlines()
    return [_range_of(library, lines) for library in libraries]


def _range_of(library: str, maps: list[str]) -> range:
    """Return the addresses that a library is mapped to, given the lines of /proc/PID/maps."""
    spans = [line.split()[0] for line in maps if line.endswith(library)]
    if not spans:
        return range(0)
    start = spans[0].partition("-")[0]
    end = spans[-1].partition("-")[2]
    return range(int(start, 16), int(end, 16))

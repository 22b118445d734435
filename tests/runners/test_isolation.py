"""Probes on a machine that is short of something, or that works against them."""

import os
import platform
import signal
import sys
import time
from dataclasses import replace

import psutil
import pytest

from support import CorpusCase, compiler, examine, kernel_case, release
from triton_repro import api
from triton_repro.model.failure import Kind
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target
from triton_repro.runners import symbols
from triton_repro.runners.runner import Limits, Request
from triton_repro.system.tasks import Task

pytestmark = pytest.mark.needs_triton

STORE = "@triton.jit\ndef k(p):\n    tl.store(p, 1)\n"

# An interpreter for which ptrace fails with EPERM, as in a container with a strict seccomp profile.
NO_PTRACE = """#!{python}
import ctypes, os, struct, sys
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 101), (0x06, 0, 0, 0x50001), (0x06, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == libc.prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def with_prelude(prelude):
    return kernel_case(f"import os, signal, time\n{prelude}\n{STORE}", p="Pointer('float32')")


@pytest.fixture(scope="module")
def hidden_segfault():
    case = CorpusCase("warp-specialize-narrow-tile")
    return api.capture(case.small, Settings(target=parse_target("cuda:100"), triton="3.6.0", jobs=1)).case


@pytest.fixture(scope="module")
def runner():
    with compiler("3.6.0", limits=Limits(timeout=2, memory=800 << 20), warm=True) as runner:
        yield runner


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the filter holds x86-64's number for ptrace")
def test_without_ptrace_a_hidden_segfault_keeps_its_signal_and_pass(hidden_segfault, tmp_path):
    python = tmp_path / "python"
    python.write_text(NO_PTRACE.format(python=sys.executable))
    python.chmod(0o755)
    with compiler("3.6.0", replace(release("3.6.0"), python=str(python))) as runner:
        failure = examine(runner, hidden_segfault).failure
    assert (failure.kind, failure.signal, failure.frame) == (Kind.SIGNAL, "SIGSEGV", None)
    assert failure.pass_name == "tritongpu-automatic-warp-specialization"


def test_without_addr2line_the_symbol_table_names_the_frame(hidden_segfault, runner, monkeypatch):
    outcome = runner.run(hidden_segfault, Request(60))
    monkeypatch.setenv("PATH", "")
    symbols._frames_at.cache_clear()
    assert runner.with_symbols(outcome).failure.frame == "mlir::triton::gpu::getPartitionOutputs"
    symbols._frames_at.cache_clear()


def test_a_probe_that_eats_memory_is_unknown(runner):
    outcome = runner.run(with_prelude("hoard = [b'x' * 2**24 for _ in range(100)]; time.sleep(60)"))
    assert (outcome.failure, outcome.unknown) == (None, "the compile went past the memory limit")


def test_a_probe_that_is_killed_from_outside_is_unknown(runner):
    outcome = runner.run(with_prelude("os.kill(os.getpid(), signal.SIGKILL)"))
    assert (outcome.failure, outcome.unknown) == (None, "something outside killed the compile with SIGKILL")


def test_a_server_that_dies_is_replaced_and_the_answer_stays(runner, tmp_path):
    mark = str(tmp_path / "killed")
    once = f"if not os.path.exists({mark!r}):\n    os.mkdir({mark!r})\n    os.kill(os.getppid(), signal.SIGKILL)"
    assert runner.run(with_prelude(once)).passed
    assert os.path.exists(mark)


def test_a_server_that_is_killed_as_it_starts_is_no_broken_triton(tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nmkdir "$0.once" 2>/dev/null && kill -9 $$\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    with compiler("3.6.0", replace(release("3.6.0"), python=str(python))) as runner:
        assert runner.triton.version == "3.6.0"
    assert (tmp_path / "python.once").exists()


def test_a_deadlock_is_a_hang(runner):
    assert runner.run(with_prelude("time.sleep(600)")).failure.kind is Kind.HANG


def test_a_starved_probe_is_no_hang(runner, tmp_path):
    """Its server is suspended for longer than the timeout, and so the probe stops at its next signal."""
    pid_file = tmp_path / "server"
    prelude = f"open({str(pid_file)!r}, 'w').write(str(os.getppid()))\nos.kill(os.getppid(), signal.SIGSTOP)"
    probe = Task(runner.run, with_prelude(prelude))
    while not (pid_file.exists() and pid_file.read_text()):
        time.sleep(0.05)
    time.sleep(3)
    psutil.Process(int(pid_file.read_text())).send_signal(signal.SIGCONT)
    assert probe.result().passed


@pytest.mark.parametrize(
    ("line", "own_mistake"),
    [
        ("tl.store(p, undefined)", True),
        ("tl.store(p + tl.arange(0, 3), 1)", True),
        ("tl.store(p, tl.lod(p))", True),
        ("tl.store(p, tl.load(p, masks=True))", True),
        ("tl.static_assert(False, 'no')", True),
        ("tl.store(p, tl.arange(0, 4) + tl.arange(0, 8))", True),
        ("tl.store((p,), 1)", False),
    ],
)
def test_a_users_mistake_is_not_called_a_compiler_bug(runner, line, own_mistake):
    case = kernel_case(f"@triton.jit\ndef k(p):\n    x = 1\n    {line}\n", p="Pointer('float32')")
    failure = examine(runner, case).failure
    assert (failure.kind, failure.blames_kernel) == (Kind.FRONTEND, own_mistake)
    assert case.source.split("\n")[failure.line - 1].strip() == line

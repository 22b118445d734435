"""Who is to blame for how a compile ended. The texts are those of real releases."""

import resource
import signal
import subprocess

import pytest

from support import compiler
from triton_repro.model.case import IrCase
from triton_repro.model.failure import Kind, PassRun, Verdict
from triton_repro.model.kinds import compare, is_same
from triton_repro.model.outcome import Facts, Raised
from triton_repro.model.targets import parse_target
from triton_repro.oracle.goals.table import goal_of
from triton_repro.runners.diagnosis import diagnose
from triton_repro.runners.ir_diagnosis import diagnose_ir
from triton_repro.runners.runner import Report

EPILOGUE = PassRun("add_optimize_epilogue", 0, "ttgir", "tritonamdgpu-optimize-epilogue")
PTX = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() {\n  ret;\n}\n"


def ended(stage, error=None, text="", step=None, frames=(), **report):
    chain = [Raised([error, "Exception"], text, frames)] if error else []
    return Report(facts=Facts(stages=[stage], stage=stage, step=step, exception=chain), **report)


def surfaces(step=EPILOGUE):
    reports = [
        ended("ttgir", "MemoryError", "std::bad_alloc", step),
        ended("ttgir", "MemoryError", "std::bad_alloc", step, signal=signal.SIGSEGV, addresses=(7, 8)),
        ended("ttgir", "ValueError", "vector::reserve", step, addresses=(9,)),
        ended("ttgir", step=step, signal=signal.SIGABRT, output="malloc(): corrupted top size\n"),
        ended("ttgir", step=step, signal=signal.SIGABRT, output="double free or corruption (out)\n"),
        ended("ttgir", step=step, signal=signal.SIGABRT, output="LLVM ERROR: out of memory\nAllocation failed\n"),
        ended("ttgir", step=step, signal=signal.SIGSEGV, addresses=(1, 2)),
    ]
    return [diagnose(report).failure for report in reports]


def test_the_surfaces_of_damaged_memory_are_one_failure():
    elsewhere = surfaces(PassRun("add_cse", 0, "ttgir", "cse"))
    assertion = diagnose(ended("ttgir", step=EPILOGUE, output="A.cpp:1: f(): Assertion `x' failed.")).failure
    for wanted in surfaces():
        assert all(is_same(wanted, seen) and compare(wanted, seen) is Verdict.SAME for seen in surfaces())
        assert not any(is_same(wanted, seen) for seen in [*elsewhere, assertion])
        check = goal_of(wanted).script_check(None)
        assert check.shows_in(subprocess.CompletedProcess([], 1, "", "MemoryError: std::bad_alloc"))
        assert not check.shows_in(subprocess.CompletedProcess([], 1, "", "ImportError"))


def test_two_segfaults_in_one_pass_stay_apart():
    other = diagnose(ended("ttgir", step=EPILOGUE, signal=signal.SIGSEGV, addresses=(3, 4))).failure
    assert not is_same(surfaces()[-1], other)


def test_the_machine_may_be_to_blame_for_an_allocation(monkeypatch):
    assert "machine lacks" in diagnose(ended("ttgir", "MemoryError")).unknown
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1 << 30, 1 << 30))
    assert "ulimit -v" in diagnose(ended("ttgir", "MemoryError", "std::bad_alloc", EPILOGUE)).unknown


def test_a_segfault_of_ptxas_is_steady():
    text = "Please run `ptxas /tmp/{}.ptx` to confirm that this is a bug in `ptxas`\n"
    first, second = (diagnose(ended("cubin", "RuntimeError", text.format(name))).failure for name in ("tmpa", "tmpb"))
    assert first.kind is Kind.PTXAS and is_same(first, second)


@pytest.mark.parametrize(("code", "killer"), [(-9, "SIGKILL"), (137, "SIGKILL"), (-15, "SIGTERM"), (-11, ""), (1, "")])
def test_a_killed_ptxas_refused_nothing(code, killer):
    outcome = diagnose(ended("cubin", "PTXASError", f"`ptxas` failed with error code {code}\n"))
    assert outcome.unknown == (f"something outside killed ptxas with {killer}" if killer else None)


@pytest.mark.needs_triton
def test_a_killed_ptxas_is_run_again(tmp_path):
    with compiler("3.6.0") as runner:
        real, ptxas = runner.triton.library.parents[1] / "backends/nvidia/bin/ptxas", tmp_path / "ptxas"
        kill = f'[ "$1" = --version ] || [ -e {tmp_path}/killed ] || {{ touch {tmp_path}/killed; kill -9 $$; }}'
        ptxas.write_text(f'#!/bin/sh\n{kill}\nexec "{real}" "$@"\n')
        ptxas.chmod(0o755)
        environment = (("TRITON_PTXAS_PATH", str(ptxas)),)
        assert runner.run(IrCase(PTX, "cubin", (), environment, parse_target("cuda:80"))).passed
    assert (tmp_path / "killed").exists()


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (ended("amdgcn", "RuntimeError", "failed to parse LLVM IR: expected type at line 3"), (2, "expected type")),
        (ended("ptx", output="LLVM ERROR: failed to parse IR: expected typelineno: 3\n"), (2, "expected type")),
        (
            ended("cubin", "PTXASError", "ptxas-blackwell a.ptx, line 54; fatal   : Parsing error near ';'"),
            (53, "Parsing error near ';'"),
        ),
        (
            ended("cubin", "PTXASError", "ptxas a.ptx, line 5; error   : Not a name of any known instruction: 'mvo'"),
            (4, "Not a name of any known instruction: 'mvo'"),
        ),
        (
            ended("hsaco", "RuntimeError", output="triton-amdgpu-assembler:4:3: error: invalid instruction\n"),
            (3, "invalid instruction"),
        ),
        (
            ended("ptx", "AssertionError", frames=[("make_ptx", "compiler.py:1", "assert len(names) == 1")]),
            (None, "the back end takes exactly one kernel"),
        ),
        (ended("cubin", "PTXASError", "ptxas a.ptx, line 5; error   : Feature 'x' requires .target sm_90"), None),
        (ended("ttgir", "RuntimeError", "PassManager::run failed", EPILOGUE, output="error: expected a layout"), None),
    ],
)
def test_text_that_does_not_parse_is_bad_input(report, expected):
    outcome = diagnose_ir(report, report.facts.stage)
    assert (outcome.facts.unreadable, outcome.failure is None) == (expected, expected is not None)

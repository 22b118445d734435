"""Lit tests as input."""

import random
from pathlib import Path

import pytest

from triton_repro.commands.context import open_context
from triton_repro.inputs.capture.ir import open_ir
from triton_repro.inputs.read.excerpts import read_excerpts
from triton_repro.lang.ir.lit_test import RUN_LIMIT, Chunk, read_runs
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.targets import parse_target
from triton_repro.runners.scripts.named_passes import for_target

SWAP = (Path(__file__).with_name("samples") / "swap.mlir").read_text()
IDLE = 'module attributes {"ttg.num-warps" = 4 : i32} {\n  tt.func public @idle() {\n    tt.return\n  }\n}\n'
LOWER = "--convert-triton-amdgpu-to-llvm=arch=gfx942"
SPLIT = "\n// -----\n"


class Heard(Listener):
    def __init__(self):
        self.said = []

    def say(self, text):
        self.said.append(text)


@pytest.fixture(scope="module")
def context():
    with open_context(Settings(triton="3.6.0", jobs=1), Heard()) as shared:
        yield shared


@pytest.fixture
def run(context, saved):
    def first_suspect(flags, text):
        return open_ir(
            read_excerpts(saved(f"// RUN: triton-opt %s -split-input-file {flags}\n{text}", "t.mlir")), context, None
        )[1][0]

    return first_suspect


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (["triton-opt %s -a 2>&1| FileCheck %s -b", "triton-opt < %s -c -o /dev/null"], [("a",), ("c",)]),
        (["triton-opt %s -a \\", " -b='x=1 y=2' | triton-opt -c"], [("a", "b{x=1 y=2}", "c")]),
        (["triton-opt %s -a -o %t && triton-opt %t -b; rm -rf %t"], [("a",), ("a", "b")]),
        (["cat %s | not triton-opt -p 'builtin.module(tt.func(a))'"], [("tt.func(a)",)]),
    ],
)
def test_run_lines(commands, expected):
    assert [run.pipeline for run in read_runs("".join(f"// RUN: {line}\n" for line in commands))] == expected


def test_definitions_split_files_and_other_programs():
    text = (
        "// DEFINE: %{opt} = triton-opt -a\n// RUN: split-file %s %t\n// RUN: cat %t/x %t/z > %t/both\n"
        "// RUN: %{opt} %t/both | mlir-translate | FileCheck %s\n// RUN: touch owned\n//--- x\n1\n"
        "//--- y\n2\n//--- z\n3"
    )
    first, second = read_runs(text)
    assert (first.pipeline, first.programs, first.chunks()) == (("a",), ("mlir-translate",), [Chunk("1\n3\n", [7, 11])])
    assert (second.programs, second.chunks()) == (("touch",), [])


def test_every_line_is_in_one_chunk():
    for seed in range(200):
        chance = random.Random(seed)
        lines = ["// RUN: triton-opt -split-input-file %s"]
        lines += chance.choices(["// -----", "a", "", "// ------", "// RUN: x '\\", "// DEFINE: ="], k=20)
        chunks = read_runs("\n".join(lines))[0].chunks()
        kept = [
            (number, line)
            for chunk in chunks
            for number, line in zip(chunk.numbers, chunk.text.split("\n"), strict=False)
        ]
        assert kept == [(number, line) for number, line in enumerate(lines, 1) if line != "// -----"]


def test_the_limit_of_run_lines():
    assert len(read_runs("// RUN: triton-opt %s\n" * RUN_LIMIT)) == RUN_LIMIT
    with pytest.raises(ReproError, match="may have 1,000 RUN lines"):
        read_runs("// RUN: triton-opt %s\n" * (RUN_LIMIT + 1))


@pytest.mark.parametrize(
    ("comment", "expects"),
    [("error @+1 {{is 4}}", True), ("error-re@below {{size {{[0-9]+}} bytes}}", True), ("error {{is 5}}", False)],
)
def test_expected_errors(comment, expects):
    assert Chunk(f"// expected-{comment}\n", [1]).expects("the size is 4 bytes") is expects


def test_another_target_takes_the_place_of_the_named_one():
    passes = ("a{arch=gfx942}", "b{compute-capability=80 ptx-version=80}")
    assert for_target(passes, parse_target("hip:gfx950")) == ("a{arch=gfx950}", passes[1])
    assert for_target(passes, parse_target("cuda:90")) == (passes[0], "b{compute-capability=90 ptx-version=80}")


@pytest.mark.needs_triton
def test_a_crash_in_a_late_chunk_of_a_later_run_line(run):
    found = run(f"--cse\n// RUN: triton-opt %s -split-input-file {LOWER} -unbound", SPLIT.join([IDLE, "", SWAP]))
    assert (found.kernel, found.case.passes) == ("swap", ("amd.passes.ttgpuir.add_to_llvmir",))
    assert "line 2 fails on chunk 3" in found.notes[0] and "no binding for the pass unbound" in found.notes[1]


@pytest.mark.needs_triton
def test_a_pass_of_another_back_end(run):
    found = run(f"--allocate-shared-memory {LOWER}", SWAP)
    assert found.case.by_name and len(found.case.passes) == 2


@pytest.mark.needs_triton
def test_only_an_error_that_is_expected_is_no_failure(run):
    with pytest.raises(NoFailure, match="1 gave an error that the test expects"):
        run(f"-verify-diagnostics {LOWER}", f"// expected-error {{{{must be signless}}}}\n{SWAP}")
    assert run(f"-verify-diagnostics {LOWER}", f"// expected-error {{{{other words}}}}\n{SWAP}").kernel == "swap"
    assert run(LOWER, f"// expected-error {{{{must be signless}}}}\n{SWAP}").kernel == "swap"


@pytest.mark.needs_triton
def test_an_expected_error_may_have_several_lines(run):
    layout = "#ttg.blocked<{sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]}>"
    text = IDLE.replace(
        "tt.return", f"tt.make_range {{end = 8 : i32, start = 0 : i32}} : tensor<8xi32, {layout}>\ntt.return"
    )
    with pytest.raises(NoFailure, match="1 gave an error"):
        run("-verify-diagnostics", f'// expected-error {{{{requires 4 warps}}}}\n// ttg.target = "cuda:0"\n{text}')


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("flags", "text", "reason"),
    [
        ("-cse -test-print-alias", IDLE, "no binding for the pass test-print-alias"),
        ("-cse -canonicalize=top-down=false", IDLE, "cannot set top-down=false"),
        ("-cse | mlir-translate", IDLE, "not mlir-translate"),
        ("-allow-unregistered-dialect", f'{IDLE}{SPLIT}"a.b"() : () -> ()', "on chunk 2: a wheel cannot read"),
        ("-cse", f"{IDLE}{SPLIT}what", "t.mlir, line 9: Triton 3.6.0 cannot read"),
        ("-verify-diagnostics", f"// expected-error {{{{x}}}}\n{IDLE}", "the error that the test expects did not come"),
    ],
)
def test_a_part_that_is_not_run_is_named(run, flags, text, reason):
    with pytest.raises(Inconclusive, match=reason) as raised:
        run(flags, text)
    assert "does not fail" not in str(raised.value)


@pytest.mark.needs_triton
def test_a_file_with_no_gpu_gets_one(run, context):
    with pytest.raises(NoFailure):
        run("-tritonamdgpu-reorder-instructions", IDLE)
    assert "names no GPU, so it is taken to be for hip:gfx942" in context.listener.said[-1]


@pytest.mark.needs_triton
def test_a_pass_that_needs_a_target_gets_ours(run):
    suspect = run("--convert-triton-amdgpu-to-llvm", SWAP)
    assert str(suspect.case.target) == "hip:gfx942"
    with pytest.raises(NoFailure):
        run("--convert-triton-amdgpu-to-llvm", IDLE)

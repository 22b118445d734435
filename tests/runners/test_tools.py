"""With Debian's real mlir-opt and llvm-reduce."""

import os
import venv

import pytest

from support import examine
from triton_repro import api
from triton_repro.model.case import IrCase
from triton_repro.model.errors import NoFailure, ReproError
from triton_repro.model.failure import Kind
from triton_repro.model.settings import Settings
from triton_repro.model.toolchain import Toolchain
from triton_repro.reducer.text import llvm_reduce
from triton_repro.runners.runner import Limits
from triton_repro.runners.tool import ToolRunner

pytestmark = pytest.mark.heavy

TOOL = os.path.basename(llvm_reduce.llvm_programs("mlir-opt").get(22, ""))
needs_mlir_opt = pytest.mark.skipif(not TOOL, reason="needs the mlir-opt of LLVM 22")
needs_llvm_reduce = pytest.mark.skipif(not llvm_reduce.installed(), reason="needs the llvm-reduce of LLVM 16 or later")

# Approximating tanh gives invalid IR where the shape is dynamic.
APPROXIMATE = "test-math-polynomial-approximation"
MLIR = """\
func.func @f(%t: tensor<?xf32>, %n: index, %x: f32) -> (f32, tensor<?xf32>) {
  %sum = scf.for %i = %n to %n step %n iter_args(%s = %x) -> f32 {
    %y = arith.addf %x, %s : f32
    scf.yield %y : f32
  }
  %u = math.tanh %t : tensor<?xf32>
  %v = math.ceil %u : tensor<?xf32>
  return %sum, %v : f32, tensor<?xf32>
}
"""

# Triton 3.2 cannot select this intrinsic for a GPU that is newer than its LLVM.
LLVM = """\
target triple = "nvptx64-nvidia-cuda"
declare i32 @llvm.nvvm.shfl.sync.bfly.i32(i32, i32, i32, i32)
define i32 @helper(i32 %0) {
  %2 = mul i32 %0, 3
  ret i32 %2
}
define ptx_kernel void @k(ptr %0, i32 %1, i1 %2) {
  br i1 %2, label %4, label %7
4:
  %5 = call i32 @helper(i32 %1)
  %6 = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %5, i32 1, i32 31)
  br label %7
7:
  %8 = phi i32 [ %6, %4 ], [ 0, %3 ]
  store i32 %8, ptr %0
  ret void
}
"""


def shrink(path, **settings):
    return api.shrink(path, path.with_name("repro.zip"), Settings(**settings), explain=False).bundle


@needs_mlir_opt
def test_a_tool_reduces_the_ir_and_the_passes(saved):
    bundle = shrink(saved(MLIR, "f.mlir"), tool=f"{TOOL} --cse --{APPROXIMATE} --inline")
    assert bundle.files["crash.mlir"].decode().split("\n") == [
        f"// RUN: {TOOL} %s --{APPROXIMATE}=enable-avx2=false",
        "",
        "module {",
        "  func.func @f(%arg0: tensor<?xf32>) -> tensor<?xf32> {",
        "    %0 = math.tanh %arg0 : tensor<?xf32>",
        "    return %0 : tensor<?xf32>",
        "  }",
        "}",
        "",
    ]
    assert (bundle.manifest["failure"]["kind"], bundle.manifest["verified"]) == ("verifier", True)


@needs_mlir_opt
def test_a_tools_bundle_is_shrunk_again_with_no_triton(saved, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    path, tool = saved(MLIR, "f.mlir"), f"{TOOL} --{APPROXIMATE}"
    first = api.shrink(path, tmp_path / "first.zip", Settings(tool=tool), budget=0).path
    again = api.shrink(first, tmp_path / "again.zip", Settings(python=str(tmp_path / "bare/bin/python"))).bundle
    assert (again.manifest["size"]["ir_ops"], again.manifest["releases"]) == ([7, 3], [])


@needs_mlir_opt
def test_a_tool_that_dies_of_a_signal_takes_its_pass_from_the_run_line(saved):
    finding = api.capture(saved(f"// RUN: opt %s --test-pass-crash\n{MLIR}", "f.mlir"), Settings(tool=TOOL))
    assert (finding.failure.signal, finding.failure.pass_name) == ("SIGABRT", "test-pass-crash")


@needs_mlir_opt
@pytest.mark.parametrize(
    ("tool", "text", "error", "message"),
    [
        (f"{TOOL} --cse", MLIR, NoFailure, "does not fail"),
        (f"{TOOL} --cse", MLIR.replace("%u :", "%w :"), ReproError, f"line 7: {TOOL} cannot read this IR"),
        (TOOL, MLIR, ReproError, "neither it nor the input names a pass"),
        (f"{TOOL} --no-such-flag", MLIR, ReproError, "Unknown command line argument"),
        ("no-such-opt --cse", MLIR, ReproError, "there is no program no-such-opt"),
    ],
    ids=["passes", "syntax", "no pass", "flag", "program"],
)
def test_what_is_no_crash_of_the_tool(saved, tool, text, error, message):
    with pytest.raises(error, match=message):
        api.capture(saved(text, "f.mlir"), Settings(tool=tool))


def outcome_of_tool(*words):
    case = IrCase(MLIR, "mlir", (), (), api.parse_target("cuda:80"), tool=words)
    with ToolRunner(case, Toolchain(), Limits(timeout=0.5)) as runner:
        return examine(runner, case)


def test_a_tool_that_gets_no_core_is_no_hang():
    """Its child is suspended, and not asleep, for twice the timeout."""
    assert outcome_of_tool("sh", "-c", "sleep 0.1 & kill -STOP $!; sleep 1; kill -CONT $!; wait").passed


@pytest.mark.parametrize("command", ["while :; do :; done", "sleep 600"])
def test_a_tool_that_spins_or_deadlocks_is_a_hang(command):
    assert outcome_of_tool("sh", "-c", command).failure.kind is Kind.HANG


def test_a_tool_that_is_killed_once_is_run_again(tmp_path):
    assert outcome_of_tool("sh", "-c", 'if mkdir "$0" 2>/dev/null; then kill -9 $$; fi', str(tmp_path / "once")).passed
    assert (tmp_path / "once").exists()


def reduced_llvm(saved):
    bundle = shrink(saved(LLVM, "k.ll"), triton="3.2.0", target=api.parse_target("cuda:120"), jobs=1)
    assert bundle.manifest["verified"] and "Cannot select" in bundle.manifest["failure"]["message"]
    text = bundle.files["crash.ll"].decode()
    return [line for line in text.split("\n") if line.startswith((" ", "define", "declare"))]


@pytest.mark.needs_triton
@needs_llvm_reduce
def test_llvm_reduce_goes_further_than_lines(saved):
    assert reduced_llvm(saved) == [
        "declare i32 @llvm.nvvm.shfl.sync.bfly.i32(i32, i32, i32, i32)",
        "define ptx_kernel void @k() {",
        "  %v6 = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 0, i32 0, i32 0, i32 0)",
        "  ret void",
    ]


@pytest.mark.needs_triton
def test_lines_do_without_llvm_reduce(saved, monkeypatch):
    monkeypatch.setattr(llvm_reduce, "installed", list)
    assert reduced_llvm(saved) == [
        "declare i32 @llvm.nvvm.shfl.sync.bfly.i32(i32, i32, i32, i32)",
        "define ptx_kernel void @k() {",
        "  %v6 = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 undef, i32 1, i32 31)",
        "  ret void",
    ]


@needs_mlir_opt
def test_a_tool_runs_the_parts_of_a_lit_test_that_a_wheel_cannot(saved):
    flags = "%s -split-input-file -allow-unregistered-dialect"
    text = f'// RUN: mlir-opt {flags}\n// RUN: mlir-opt {flags} --{APPROXIMATE}\n"a.b"() : () -> ()\n// -----\n{MLIR}'
    finding = api.capture(saved(text, "f.mlir"), Settings(tool=TOOL, jobs=1))
    assert finding.failure.pass_name == APPROXIMATE
    assert finding.suspect.notes == ["The RUN line at line 2 fails on chunk 2, from line 5."]

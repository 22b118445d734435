"""The failure that is reported is the program's own, and nothing of the user's is lost on the way."""

import json
import subprocess

import pytest

from support import release, repro, repro_command
from support.kernels import HEAD
from triton_repro.report.bundle.archive import read_bundle

pytestmark = pytest.mark.needs_triton

FLAGS = ["--triton", "3.6.0", "--target", "cuda:80", "--no-explain", "--budget", "0"]
HINTS = """\
@triton.jit
def hints(p):
    tl.store(p + 1, tl.load(p, cache_modifier=".cg", eviction_policy="evict_last"))


hints[(1,)](Tensor("float32"))
"""
SWALLOWED = """\
@triton.jit
def probe(p):
    tl.store(p, tl.not_in_this_release(1))


try:
    probe[(1,)](Tensor("float32"))
except Exception:
    pass
"""


@pytest.fixture
def shrink(tmp_path):
    def run(body, *flags, **env):
        (tmp_path / "k.py").write_text(HEAD + body)
        return repro("shrink", "k.py", *FLAGS, *flags, cwd=tmp_path, env=env)

    return run


def test_the_error_that_ended_the_program_is_shown_beside_one_that_it_caught(shrink):
    ran = shrink(SWALLOWED + 'open("missing_weights.pt")\n')
    assert "FileNotFoundError" in ran.stdout + ran.stderr


@pytest.mark.slow
def test_a_pause_after_one_failure_does_not_hide_the_next(shrink):
    ran = shrink(f"{SWALLOWED}import time\ntime.sleep(6)\n{HINTS}", "--json")
    assert json.loads(ran.stdout)["failure"]["kind"] == "ptxas"


def test_the_programs_own_ptxas_is_replayed_and_named(shrink):
    old = release("3.0.0").folders[0] / "triton/backends/nvidia/bin/ptxas"
    body = f"import os\nos.environ['TRITON_PTXAS_BLACKWELL_PATH'] = {str(old)!r}\n"
    body += '@triton.jit\ndef k(p):\n    tl.store(p, 1)\nk[(1,)](Tensor("float32"))\n'
    ran = shrink(body, "--target", "cuda:120", "--json")
    manifest = json.loads(ran.stdout)
    assert manifest["failure"]["kind"] == "ptxas"
    assert "12.4" in manifest["programs"]["TRITON_PTXAS_BLACKWELL_PATH"] and str(old) not in ran.stdout


def test_a_failure_that_needs_an_earlier_compile_names_it(shrink):
    body = """\
from triton.backends.compiler import GPUTarget

@triton.jit
def narrow(wide, small):
    lanes = tl.arange(0, 256)
    tl.store(small + lanes, tl.load(wide + lanes).to(small.dtype.element_ty))

for chip, kind in (("gfx950", "*fp8e4nv"), ("gfx942", "*fp8e4b8")):
    source = triton.compiler.ASTSource(narrow, {"wide": "*fp16", "small": kind})
    triton.compile(source, target=GPUTarget("hip", chip, 64))
"""
    ran = shrink(body, "--target", "hip:gfx942")
    assert ran.returncode == 125 and "after the earlier compile of `narrow` for hip:gfx950" in " ".join(
        ran.stderr.split()
    )


@pytest.mark.parametrize("output", ["k.py", "link.zip", "/dev/null"])
def test_only_a_bundle_or_an_empty_file_is_replaced(shrink, tmp_path, output):
    (tmp_path / "link.zip").symlink_to("k.py")
    ran = shrink(HINTS, "-o", output)
    assert ran.returncode == 2 and f"-o {output}" in ran.stderr
    assert (tmp_path / "k.py").read_text() == HEAD + HINTS


def test_a_closed_pipe_loses_nothing_and_an_idle_flag_is_named(tmp_path):
    (tmp_path / "k.py").write_text(HEAD + HINTS)
    (tmp_path / "repro.zip").touch()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(repro_command("shrink", "k.py", *FLAGS, "--tool", "true"), cwd=tmp_path, **pipes) as process:
        process.stdout.close()
        said = process.stderr.read()
    assert process.returncode == 0 and "--tool has no effect on this input." in said
    assert "cannot be combined" in read_bundle(tmp_path / "repro.zip").failure.message


@pytest.mark.slow
def test_an_error_that_the_program_expects_does_not_come_before_a_crash(shrink):
    body = HINTS.replace(
        'hints[(1,)](Tensor("float32"))', 'try:\n    hints[(1,)](Tensor("float32"))\nexcept Exception:\n    pass'
    )
    ran = shrink(f"{body}{SWALLOWED}raise SystemExit(1)\n", "--json")
    assert json.loads(ran.stdout)["kernel"] == "hints"


def test_a_kernel_in_a_custom_op_for_the_gpu_is_reached_past_a_cuda_graph(shrink):
    body = """\
import torch

@torch.library.custom_op("mine::op", mutates_args=(), device_types="cuda")
def op(x: torch.Tensor) -> torch.Tensor:
    hints[(1,)](torch.empty(2, device=x.device))
    return x + 1

op.register_kernel("cpu", lambda x: x + 1)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    x = torch.ones(2, device="cuda")
graph.replay()
torch.ops.mine.op(x)
"""
    ran = shrink(HINTS.rpartition("hints[")[0] + body, "--json")
    assert json.loads(ran.stdout).get("kernel") == "hints", ran.stdout

"""GPUs as Triton names them, their limits, and the calls that it makes for them."""

import pytest

from support import compiler
from triton_repro.inputs.read.excerpts import read_excerpts
from triton_repro.inputs.read.ir_text import target_of
from triton_repro.lang.ir.lit import read_header, with_header
from triton_repro.model.case import IrCase, pairs
from triton_repro.model.targets import device_for, parse_target
from triton_repro.runners.compile import simple_case

KERNEL = "define amdgpu_kernel void @k() {\n  ret void\n}\n"


@pytest.mark.parametrize(
    ("name", "text", "target"),
    [
        ("k.ttgir", 'module attributes {ttg.target = "hip:gfx1250-strict"} {\n}\n', "hip:gfx1250-strict"),
        ("k.ll", f'target triple = "amdgpu12.50s-amd-amdhsa"\n{KERNEL}', "hip:gfx1250-strict"),
        ("k.ll", f'target triple = "amdgpu9.0a-amd-amdhsa"\n{KERNEL}', "hip:gfx90a"),
        ("k.ll", f"; RUN: llc -mcpu=gfx1250-strict %s\n{KERNEL}", "hip:gfx1250-strict"),
        ("k.s", '\t.amdgcn_target "amdgpu9.42-amd-amdhsa-unknown-gfx942"\n', "hip:gfx942"),
        ("k.s", '\t.amdgcn_target "amdgcn-amd-amdhsa--gfx90a:xnack-"\n', "hip:gfx90a"),
    ],
)
def test_the_target_that_ir_names(saved, name, text, target):
    assert target_of(read_excerpts(saved(text, name))) == parse_target(target)


@pytest.mark.parametrize(
    ("target", "limits"),
    [
        ("cuda:103", (232448, 512)),
        ("cuda:107", (334848, 576)),
        ("cuda:110", (232448, 512)),
        ("hip:gfx1250", (327680, 512)),
        ("hip:gfx1250-strict", (327680, 512)),
    ],
)
def test_the_limits_of_new_gpus(target, limits):
    device = device_for(parse_target(target))
    assert (device.shared_memory, device.tensor_memory_columns) == limits


def test_their_processors():
    assert [device_for(parse_target(f"cuda:{sm}")).processors for sm in (101, 103, 110)] == [20, 148, 20]


def written(stage, target, text="", options=None, **environment):
    return with_header(IrCase(text, stage, pairs(options or {}), pairs(environment), parse_target(target)), (), "3.6.0")


def test_the_options_of_ptxas_are_read_back():
    text = written("cubin", "cuda:80", PTXAS_OPTIONS="-O1 --maxrregcount=32")
    assert text.startswith("// RUN: ptxas -lineinfo -O1 --maxrregcount=32 --gpu-name=sm_80 %s -o %t\n")
    assert read_header(text).environment == (("PTXAS_OPTIONS", "-O1 --maxrregcount=32"),)


@pytest.mark.parametrize(
    ("text", "command"),
    [
        (
            written("cubin", "cuda:90", options={"enable_fp_fusion": "False", "ptx_options": "'-O1'"}),
            "ptxas -lineinfo --fmad=false -O1 --gpu-name=sm_90a",
        ),
        (
            written("cubin", "cuda:100", ".target sm_100\n", DISABLE_PTXAS_OPT="1", TRITON_DISABLE_LINE_INFO="1"),
            "ptxas --opt-level 0 --gpu-name=sm_100",
        ),
        (
            written("ptx", "cuda:80", TRITON_DEFAULT_FP_FUSION="0", DISABLE_LLVM_OPT="1"),
            "llc -mtriple=nvptx64-nvidia-cuda -mcpu=sm_80 -nvptx-short-ptr -O0",
        ),
        (
            written("amdgcn", "hip:gfx942", 'target triple = "amdgpu9.42-amd-amdhsa"'),
            "llc -mtriple=amdgpu9.42-amd-amdhsa -mcpu=gfx942 -O3 -fp-contract=fast",
        ),
    ],
    ids=["options", "switches", "nvptx", "amdgpu"],
)
def test_the_run_line_is_the_real_call(text, command):
    assert text.partition("\n")[0].endswith(f" RUN: {command} %s -o %t")


@pytest.mark.needs_triton
def test_flags_that_only_some_releases_pass_are_taken_from_the_real_call():
    case = simple_case(parse_target("cuda:80"))
    with compiler("3.9.0") as runner:
        traced = runner.trace(case)
        llc, ptxas = (runner.ir_file(IrCase("", stage, (), (), case.target), (), traced) for stage in ("ptx", "cubin"))
    assert " -mattr=+ptx" in llc and " --regAllocOptLevel=2 " in ptxas

"""The script for a launch, its data, and what is made of a replay."""

import ast
import os
from dataclasses import replace

import pytest
import torch

from support import kernel_case
from triton_repro.gpu.buffers import as_compile
from triton_repro.gpu.reduce_data import LaunchData, data_passes
from triton_repro.gpu.reports import LaunchReport, outcome_of
from triton_repro.gpu.runner import why_not_here
from triton_repro.gpu.script import launch_script
from triton_repro.gpu.tensors import sealed
from triton_repro.model.case import KernelCase, with_launch
from triton_repro.model.launch import Buffer, Launch
from triton_repro.model.variation import INTERPRETER, REPEAT, Place, Variation
from triton_repro.worker.gpu import parts

SOURCE = "@triton.jit\ndef copy(src, noise):\n    tl.store(noise, tl.load(src))\n"
POINTERS = {"src": "Pointer('int16', address=2, at='b0[1:]')", "noise": "Pointer('int16', at='b0')"}
CASE = replace(kernel_case(SOURCE, **POINTERS), launch=Launch((2, 3), (Buffer("b0", "int16", 4, "ramp", "5, 2"),)))


def function_in(script, name):
    return next(ast.unparse(node) for node in ast.parse(script).body if getattr(node, "name", "") == name)


def test_aliasing_and_alignment_are_kept():
    assert function_in(launch_script(CASE), "launch") == (
        "def launch():\n"
        "    src = ramp(torch.int16, 4, 5, 2).to(DEVICE)\n"
        "    copy[2, 3](src=src[1:], noise=src)\n"
        "    torch.cuda.synchronize()"
    )
    assert dict(as_compile(CASE).arguments) == {"src": "Pointer('int16', address=2)", "noise": "Pointer('int16')"}


@pytest.mark.parametrize(
    ("control", "body"),
    [
        (Variation(Place.OPTION, "num_warps", 8), "return launch(num_warps=8)"),
        (Variation(Place.ENVIRONMENT, "A", "1"), "recompile(copy, A='1'); return launch()"),
        (
            Variation(Place.KEYWORD, "flatten", value=False),
            "rewrite(copy, copy.src, flatten=False); recompile(copy); return launch()",
        ),
        (REPEAT, "return launch()"),
        (
            Variation(Place.PASS, "cse", "passes.common.add_cse"),
            "leave_out(copy, 'passes.common.add_cse'); return launch()",
        ),
        (Variation(Place.ASSEMBLER, "ptxas", "12.9.86"), "use_ptxas(copy, '12.9.86'); return launch()"),
        (INTERPRETER, "interpret(); return launch()"),
    ],
)
def test_a_control_survives_the_bundle(control, body):
    case = with_launch(CASE, control=control, tries=3)
    assert KernelCase.from_json(case.to_json()) == case
    assert function_in(launch_script(case), "control").split("\n    ") == ["def control():", *body.split("; ")]


def test_a_script_holds_the_parts_that_its_parts_call():
    halves = replace(CASE, source=CASE.source.replace("tl.load(src)", "tl.load(src).to(tl.bfloat16)"))
    tree = ast.parse(launch_script(with_launch(halves, control=INTERPRETER)))
    called = {node.func.id for node in ast.walk(tree) if isinstance(getattr(node, "func", None), ast.Name)}
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    assert {"wrong_elements", "sum_in_float32"} <= called & vars(parts).keys() <= defined


def test_the_programs_own_ptxas_is_chosen_before_the_launch():
    case = with_launch(CASE, ptxas="13.0.88")
    assert "\nuse_ptxas(copy, '13.0.88')\n\n\ndef launch" in launch_script(case)
    assert list(CASE.to_json()["launch"]) == ["grid", "buffers", "tries", "control"]


def test_real_contents_enter_only_when_asked_for(tmp_path, monkeypatch):
    (tmp_path / "b0.bin").write_bytes(bytes([7, 0, 8, 0, 9, 0, 10, 0, 11, 0]))
    case = with_launch(CASE, buffers=(Buffer("b0", "int16", 4, "recorded", repr(str(tmp_path / "b0.bin"))),))
    parts.recorded(torch.int16, 4, str(tmp_path / "b0.bin")).zero_()  # a launch must not change the record
    (included,) = sealed(case, include_data=True).launch.buffers
    assert parts.embedded(torch.int16, 4, ast.literal_eval(included.details)).tolist() == [7, 8, 9, 10]

    left_out = sealed(case, include_data=False)
    assert left_out.launch.buffers == (Buffer("b0", "int16", 4, "recorded", "'src.bin'"),)
    monkeypatch.setattr("triton_repro.model.targets.GPU_DEVICE_FILES", [os.devnull])
    assert why_not_here(left_out) == "it needs tensor contents that the bundle leaves out (src.bin)"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_reordered_sum_is_no_difference_and_a_wrong_element_is(dtype):
    terms = parts.noise(torch.float32, 256 * 512, seed=1).view(256, 512)
    want = terms.sum(1).to(dtype)
    got = terms.flip(1).cumsum(1)[:, -1].clone().to(dtype)
    assert parts.differences({"y": got}, {"y": want}) == []
    got[7] = float("nan")
    (found,) = parts.differences({"y": got}, {"y": want})
    assert found.startswith("y: 1 of 256 elements differ; the first is [7], nan in place of ")


@pytest.mark.parametrize(
    ("report", "kind", "unknown"),
    [
        ({"phase": "launch", "error": "CUDA error: misaligned address"}, "device", None),
        ({"phase": "launch", "error": "CUDA error: the launch timed out and was terminated"}, "device", None),
        ({"phase": "launch", "error": "CUDA error: tensor memory not completely freed"}, "device", None),
        ({"phase": "launch", "stopped": "timeout"}, "hang", None),
        ({"phase": None, "stopped": "timeout"}, None, "it took too long"),
        ({"phase": "control", "error": "misaligned address"}, None, "under the control, misaligned address"),
        ({"phase": None, "error": "OutOfResources: shared memory"}, None, "OutOfResources: shared memory"),
        ({"wrong": ["y"], "unsteady": False}, "mismatch", None),
        ({"wrong": ["y"], "unsteady": True}, None, "two launches under the control give different results"),
        ({"wrong": [], "unsteady": False}, None, None),
    ],
)
def test_only_the_launch_under_test_can_be_the_failure(report, kind, unknown):
    case = with_launch(CASE, control=Variation(Place.OPTION, "num_warps", 8))
    outcome = outcome_of(LaunchReport(**report), case)
    assert (outcome.failure and outcome.failure.kind, outcome.unknown) == (kind, unknown)


@pytest.mark.parametrize(
    ("count", "fills"), [(1 << 10, {"zeros", "full", "ramp", "integers"}), (1 << 31, {"zeros", "full"})]
)
def test_a_huge_tensor_gets_no_pattern_that_is_computed_in_64_bits(count, fills):
    case = with_launch(CASE, buffers=(Buffer("b0", "int8", count, "recorded", "'/b0.bin'"),))
    data = LaunchData(case, summaries={}, keeps_room=True)
    edits = [dict(edit.fields) for step in data_passes(data) for edit in step.propose(data)]
    assert {edit["fill"] for edit in edits if "fill" in edit} == fills

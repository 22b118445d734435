from dataclasses import replace

import pytest

from support import kernel_case
from triton_repro.gpu.blame import Diagnosis
from triton_repro.gpu.controls import likeliest_pass, nearby, switches
from triton_repro.gpu.flaws import Audit, Flaw, FlawKind
from triton_repro.gpu.sanitizer import Sanitized, read_sanitizer
from triton_repro.gpu.wording import describe_diagnosis
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.launch import Launch
from triton_repro.model.lead import Lead, LeadKind
from triton_repro.model.variation import Place, Variation
from triton_repro.worker.protocol import FREE_ORDER

CASE = replace(
    kernel_case(
        "@triton.jit\n"
        "def total(p, n):\n"
        "    for i in tl.range(n, flatten=True):\n"
        "        tl.store(\n"
        "            p + i, 1\n"
        "        )\n",
        options={"debug": "True"},
        p="Pointer('float32')",
        n="4",
    ),
    launch=Launch((1,), ()),
)
CONTROLS = {str(control): control for control in nearby(CASE)}
PTXAS, LLVM, WARPS = (CONTROLS[name] for name in ("DISABLE_PTXAS_OPT=1", "DISABLE_LLVM_OPT=1", "num_warps=8"))
FAULT, WRONG, HANG = (Failure(kind, "launch") for kind in (Kind.DEVICE, Kind.MISMATCH, Kind.HANG))
WHOLE = Audit(programs=4, of=4)
PART = Audit(programs=2, of=4)
NONE = Audit(gave_up="inline assembly")
MASKED = replace(WHOLE, hazards=frozenset({"masked lanes have no value"}))
STRAY = Sanitized("Invalid global read", 7)


def flawed(kind, *, sure=True):
    return replace(WHOLE, flaws=(Flaw(FlawKind(kind), 7, "it is so", sure),))


@pytest.mark.parametrize(
    ("diagnosis", "blame"),
    [
        (Diagnosis(FAULT, WHOLE, [WARPS]), "compiler"),
        (Diagnosis(FAULT, flawed("hint"), [WARPS]), "kernel"),
        (Diagnosis(FAULT, flawed("bounds", sure=False), [WARPS]), "unknown"),
        (Diagnosis(FAULT, flawed("race"), [WARPS]), "unknown"),
        (Diagnosis(FAULT, PART), "unknown"),
        (Diagnosis(FAULT, NONE, sanitized=STRAY), "unknown"),
        (Diagnosis(WRONG, WHOLE), "unknown"),
        (Diagnosis(FAULT, WHOLE), "unknown"),
        (Diagnosis(FAULT, PART, [WARPS]), "unknown"),
        (Diagnosis(FAULT, PART, [WARPS], sanitized_control=Sanitized()), "compiler"),
        (Diagnosis(FAULT, PART, [WARPS], sanitized_control=Sanitized(), has_hints=True), "unknown"),
        (Diagnosis(FAULT, NONE, [WARPS], sanitized_control=STRAY), "unknown"),
        (Diagnosis(FAULT, WHOLE, [WARPS], sanitized_control=STRAY), "unknown"),
        (Diagnosis(WRONG, WHOLE, [PTXAS]), "compiler"),
        (Diagnosis(WRONG, flawed("race"), [PTXAS]), "kernel"),
        (Diagnosis(WRONG, PART, [PTXAS], sanitized_control=Sanitized()), "unknown"),
        (Diagnosis(WRONG, replace(WHOLE, misled=True), [PTXAS]), "unknown"),
        (Diagnosis(WRONG, replace(WHOLE, hazards=frozenset({"divides by zero"})), [PTXAS]), "unknown"),
        (Diagnosis(WRONG, WHOLE, [PTXAS], interpreter_confirms=False), "unknown"),
        (Diagnosis(WRONG, WHOLE, [PTXAS], depends_on_order=True), "unknown"),
        (Diagnosis(WRONG, replace(WHOLE, inexact=FREE_ORDER), [WARPS]), "unknown"),
        (Diagnosis(WRONG, replace(WHOLE, steady=False), [PTXAS]), "unknown"),
        (Diagnosis(WRONG, replace(MASKED, steady=False), [PTXAS], interpreter_confirms=True), "unknown"),
        (Diagnosis(WRONG, replace(MASKED, steady=True), [PTXAS]), "compiler"),
        (Diagnosis(HANG, WHOLE), "unknown"),
        (Diagnosis(HANG, flawed("loop", sure=False)), "unknown"),
        (Diagnosis(HANG, flawed("loop")), "kernel"),
        (Diagnosis(HANG, WHOLE, [PTXAS]), "compiler"),
        (Diagnosis(HANG, WHOLE, [PTXAS], synchronises=True), "unknown"),
    ],
)
def test_a_control_alone_does_not_prove_a_compiler_bug(diagnosis, blame):
    assert diagnosis.blame == blame


@pytest.mark.parametrize(
    ("controls", "failing", "stage"),
    [
        ([WARPS, PTXAS, LLVM], [], "ptxas"),
        ([LLVM], ["DISABLE_PTXAS_OPT"], "LLVM"),
        ([LLVM], [], None),
        ([WARPS], ["DISABLE_PTXAS_OPT", "DISABLE_LLVM_OPT"], "Triton"),
        ([WARPS], ["DISABLE_PTXAS_OPT"], None),
    ],
)
def test_a_stage_is_named_only_when_the_later_ones_are_cleared(controls, failing, stage):
    assert Diagnosis(WRONG, WHOLE, controls, failing).stage == stage
    assert Diagnosis(WRONG, WHOLE, controls, failing, is_flaky=True).stage is None


def test_a_switch_that_hides_a_flaky_result_is_no_lead_and_no_workaround():
    passes = [Variation(Place.PASS, name, name) for name in ("tritongpu-pipeline", "tritongpu-reorder-instructions")]
    stages = CONTROLS["num_stages=1"]
    diagnosis = Diagnosis(WRONG, WHOLE, [stages, PTXAS], is_flaky=True, passes=passes)
    assert (diagnosis.stage, diagnosis.likeliest_pass, diagnosis.workarounds) == ("Triton", passes[0], [stages])
    assert replace(diagnosis, controls=[PTXAS]).stage is None


def test_a_combining_function_that_depends_on_the_order_clears_no_kernel():
    assert Diagnosis(WRONG, replace(WHOLE, leads=(Lead(LeadKind.NOT_ASSOCIATIVE),)), [WARPS]).blame == "unknown"


def test_a_control_that_only_differs_is_no_workaround():
    assert Diagnosis(WRONG, NONE, [PTXAS]).workarounds == []
    assert Diagnosis(WRONG, PART, [PTXAS], interpreter_confirms=True).workarounds == [PTXAS]


@pytest.mark.parametrize(
    ("names", "likeliest"),
    [
        (["canonicalize", "triton-combine", "tritongpu-coalesce"], "triton-combine"),
        (["tritongpu-accelerate-matmul"], "tritongpu-accelerate-matmul"),
        (["triton-combine", "tritongpu-pipeline"], None),
        (["cse", "tritongpu-coalesce"], None),
    ],
)
def test_a_pass_is_named_only_if_no_other_has_the_same_claim(names, likeliest):
    assert getattr(likeliest_pass([Variation(Place.PASS, name, name) for name in names]), "name", None) == likeliest


@pytest.mark.parametrize("error", ["Illegal instruction", "Warp assert", "Invalid __shared__ ? of size 16 bytes"])
def test_each_report_of_the_sanitizer_counts(error):
    output = f"========= COMPUTE-SANITIZER\n========= {error}\n=========     at total+0x90 in repro.py:9\n"
    assert read_sanitizer(output, 1, CASE) == Sanitized(error.replace("__", ""), 8)


def test_switching_assertions_off_is_no_control():
    assert list(map(str, switches(CASE))) == [
        "DISABLE_PTXAS_OPT=1",
        "DISABLE_LLVM_OPT=1",
        "num_warps=8",
        "num_stages=1",
        "tl.range(flatten=False)",
        "num_warps=1",
        "num_stages=2",
        "num_warps=2",
    ]
    assert "no debug" not in CONTROLS


def test_the_sanitizer_is_read_down_to_the_statement_and_the_program():
    output = (
        "========= COMPUTE-SANITIZER\n"
        "========= Invalid __global__ write of size 4 bytes\n"
        "=========     at total+0x90 in standard.py:293\n"
        "=========     by thread (0,0,0) in block (5,1,0)\n"
        "=========     Access to 0x40 is out of bounds\n"
        "=========         Device Frame: total+0x80 in repro.py:10\n"
        "========= \n"
    )
    expected = Sanitized("Invalid global write of size 4 bytes, out of bounds", 8, (5, 1, 0))
    assert read_sanitizer(output, 1, CASE) == expected
    assert read_sanitizer("========= ERROR SUMMARY: 0 errors\n", 0, CASE) == Sanitized()
    assert read_sanitizer("Traceback\n========= ERROR SUMMARY: 0 errors\n", 1, CASE) is None


@pytest.mark.parametrize("failing", [[], ["num_warps"]])
def test_only_controls_that_were_tried_are_said_not_to_help(failing):
    said = describe_diagnosis(Diagnosis(HANG, flawed("loop"), failing=failing), lambda _: None)
    assert ("No nearby option or switch of the compiler avoids it." in said) == bool(failing)

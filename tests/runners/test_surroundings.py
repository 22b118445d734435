"""The lines around a failure's message, and errors that are ours and not the kernel's."""

import random
import signal
from dataclasses import replace

import pytest

from support import compiler, kernel_case
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.kinds import compare, is_same, words_for
from triton_repro.model.outcome import Facts, Raised
from triton_repro.runners.diagnosis import diagnose
from triton_repro.runners.runner import Report

SOURCE = "    x = secret(y)\n        ^\n"
DUMP = "#b = #ttg.blocked<{}>\nmodule {\n  tt.func @k() {\n  }\n}\n\n{-#\n  external_resources: {\n  }\n#-}\n"
SUMMARY = "k.py:1:0: error: Failures have been detected while processing\nk.py:1:0: note: Pipeline failed while x\n"
FATAL = "LLVM ERROR: Fatal pipeliner error\n"
ASSERTION = "python: /llvm/Support.h:180: static T get(): Assertion `succeeded(verify())' failed.\n"


def failure_of(output, raised=None):
    chain = [Raised(["RuntimeError"], raised)] if raised else []
    facts = Facts(stage="ttgir", exception=chain)
    return diagnose(Report(output=output, signal=None if raised else signal.SIGABRT, facts=facts)).failure


def cannot_predicate(operation):
    return failure_of(f"/a/k.py:9:3: error: '{operation}' op cannot be predicated.\n{SOURCE}{FATAL}{DUMP}{SUMMARY}")


@pytest.mark.parametrize(
    ("output", "lines"),
    [
        (
            f'k:9:3: error: cannot predicate\n{SOURCE}k:9:3: note: see current operation: "gpu.barrier"()\n{FATAL}',
            ["error: cannot predicate", "note: see current operation: gpu.barrier", FATAL.strip()],
        ),
        (
            "Unsupported conversion from f64 to f8\nLLVM ERROR: Unsupported rounding mode.\n" + DUMP + SUMMARY,
            ["Unsupported conversion from f64 to f8", "LLVM ERROR: Unsupported rounding mode."],
        ),
        (
            "'sm_9' is not a processor\n" * 9 + "LLVM ERROR: Cannot select: t1\n  t2: i32 = x\nIn function: k\n",
            ["'sm_9' is not a processor", "LLVM ERROR: Cannot select: t1", "  t2: i32 = x", "In function: k"],
        ),
        (
            "<unknown>:0: error: rank must be 2\n" + ASSERTION + DUMP + SUMMARY,
            ["error: rank must be 2", "Support.h:180: Assertion `succeeded(verify())' failed."],
        ),
        (f"k.py:1:1: warning: it may be slow\n{SOURCE}{FATAL}", [FATAL.strip()]),
        (f"k.py:1:1: error: no such layout\n{SOURCE}", ["error: no such layout"]),
    ],
    ids=["note", "plain", "llvm", "assertion", "warning", "signal"],
)
def test_an_abort_keeps_its_reason(output, lines):
    assert list(words_for(failure_of(output)).details) == lines


def test_a_diagnostic_keeps_its_further_lines_and_the_next_error():
    first = f"k.py:1:1: error: invalid layout:\n\n - lane=1 -> (0)\nIt has 8 warps.\n{SOURCE}"
    second = f"k.py:2:1: error: failed to legalize operation 'tt.dot'\n{SOURCE}"
    failure = failure_of(first + second + first + DUMP + SUMMARY, "PassManager::run failed")
    assert failure.message == "invalid layout:"
    assert failure.further_lines == " - lane=1 -> (0)\nIt has 8 warps.\nerror: failed to legalize operation 'tt.dot'"
    assert words_for(failure).in_one_line == "Invalid IR in stage ttgir: invalid layout: - lane=1 -> (0)"


def test_every_error_of_ptxas_is_kept():
    lines = [
        "error   : Illegal modifier",
        "error   : Feature needs sm_90",
        "fatal   : Ptx assembly aborted due to errors",
    ]
    failure = failure_of("", "".join(f"ptxas /tmp/a.ptx, line 3; {line}\n" for line in lines))
    assert failure.text == "Illegal modifier\nFeature needs sm_90"


def test_a_bundle_without_a_reason_has_the_same_failure():
    new = cannot_predicate("tt.descriptor_load")
    old = Failure.from_json({key: value for key, value in new.to_json().items() if key != "reason"})
    assert Failure.from_json(new.to_json()).reason == "error: 'tt.descriptor_load' op cannot be predicated."
    assert is_same(old, new) and compare(old, new) is Verdict.SAME


def test_a_reduction_keeps_the_operation_that_the_reason_names():
    assert is_same(cannot_predicate("tt.descriptor_load"), cannot_predicate("tt.descriptor_load"))
    assert not is_same(cannot_predicate("tt.descriptor_load"), cannot_predicate("tt.print"))


def test_no_output_gives_source_or_ir_as_a_reason():
    generator = random.Random(4)
    pieces = [f"k.py:1:1: {word}: some words here\n{SOURCE}" for word in ("error", "warning", "note")]
    pieces += [DUMP, SUMMARY, "a plain line\n", "\n"]
    for _ in range(300):
        before, after = ("".join(generator.choices(pieces, k=generator.randint(0, 5))) for _ in "ab")
        failure = failure_of(before + FATAL + after)
        assert failure.message == FATAL.strip()
        assert not any(word in failure.text for word in ("secret", "module", "tt.func", "Failures", "^"))


@pytest.mark.needs_triton
def test_an_error_of_our_spelling_is_unknown_and_one_of_the_launch_is_a_refusal():
    case = kernel_case("@triton.jit\ndef k(p: tl.constexpr):\n    pass\n", p="tl.pointer_type(tl.int8, gone=1)")
    with compiler("3.6.0") as runner:
        ours = runner.run(case)
        theirs = runner.run(replace(case, arguments=(("p", "1"),), options=(("num_warps", "3"),)))
    assert ours.failure is None and ours.bare_reason == "our copy of the kernel does not load with this Triton"
    assert theirs.failure.is_deliberate

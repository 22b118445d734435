"""When two failures of one toolchain are the same."""

import pytest

from triton_repro.model.failure import Failure, Kind, PassRun, Verdict
from triton_repro.model.identity import compare_by_name, is_same_by_address
from triton_repro.runners.symbols import function_name

PIPELINE = PassRun("passes.ttgpuir.add_pipeline", 0)


def diagnostic(message):
    return Failure(Kind.VERIFIER, "ttgir", message, step=PIPELINE)


def segfault(*addresses, **fields):
    return Failure(
        Kind.SIGNAL, "ttgir", **{"signal": "SIGSEGV", "step": PIPELINE, "generic": True, **fields}, addresses=addresses
    )


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (
            "'arith.extf' op got 'tensor<64x32xi8, #ttg.dot_op<{opIdx = 0}>>'",
            "'arith.extf' op got 'tensor<16xi8>'",
            True,
        ),
        ("'arith.extf' op got 'tensor<64xi8>'", "'tt.fp_to_fp' op got 'tensor<64xi8>'", False),
        ("operand %12 does not dominate this use", "operand %acc_3 does not dominate this use", True),
        ("Cannot select: intrinsic %llvm.nvvm.shfl.sync", "Cannot select: intrinsic %llvm.nvvm.wgmma.fence", False),
        ("Cannot select: 0x55d0c8: f32 = fexp2 t12", "Cannot select: 0x7f0a10: f32 = fexp2 t3", True),
        ("lacks attribute ttg.partition", "lacks attribute ttg.shared", False),
    ],
)
def test_names_of_operations_count_and_shapes_do_not(one, other, same):
    assert is_same_by_address(diagnostic(one), diagnostic(other)) is same


def test_a_segfault_is_known_by_the_innermost_frame_of_tritons_own():
    wanted = segfault(10, 20, 30, own_depth=1)
    assert is_same_by_address(wanted, segfault(11, 12, 20, 99))
    assert not is_same_by_address(wanted, segfault(10, 21, 30))
    assert not is_same_by_address(wanted, segfault(10, 20, 30, signal="SIGFPE"))
    assert not is_same_by_address(wanted, segfault(10, 20, 30, step=PassRun("passes.common.add_cse", 0)))


def test_equal_assertions_on_other_lines_are_other_bugs():
    first, second = (
        Failure(Kind.ASSERTION, "llir", f"Dot.cpp:{line}: Assertion `rank == 2' failed.") for line in (10, 90)
    )
    assert not is_same_by_address(first, second)


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        ("void ns::(anonymous namespace)::f<std::pair<int, int> >(int) const", "ns::f"),
        ("mlir::Pass::run(mlir::Operation*)::{lambda(int)#1}::operator()(int) const", "mlir::Pass::run"),
        ("getOrder[abi:cxx11](mlir::Attribute) [clone .cold]", "getOrder"),
        ("bool mlir::operator<(mlir::Value, mlir::Value)", "mlir::operator"),
    ],
)
def test_function_names_lose_their_types(signature, name):
    assert function_name(signature) == name


@pytest.mark.parametrize(
    ("frame", "pass_name", "verdict"),
    [
        ("getValue", "coalesce", Verdict.SAME),
        ("getValue", "pipeline", Verdict.OTHER),
        ("mlir::RemVisitor::getValue", "coalesce", Verdict.UNKNOWN),
    ],
)
def test_a_method_that_a_build_names_without_its_class_is_the_same_in_the_same_pass(frame, pass_name, verdict):
    wanted = segfault(frame="mlir::DivVisitor::getValue", pass_name="coalesce")
    assert compare_by_name(wanted, segfault(frame=frame, pass_name=pass_name)) is verdict


@pytest.mark.parametrize(
    ("kind", "message", "names_a_limit"),
    [
        (
            Kind.LLVM_ERROR,
            "LLVM ERROR: Conversion from/to f8e4m3nv is only supported on compute capability >= 89",
            True,
        ),
        (Kind.PTXAS, "Insufficient registers (32) to compile instruction", True),
        (Kind.VERIFIER, "'arith.extf' op operand #0 must be floating-point-like", False),
        (Kind.ASSERTION, 'A.cpp:1: Assertion `false && "unsupported"\' failed.', False),
    ],
)
def test_an_error_that_names_a_limit_is_no_other_crash(kind, message, names_a_limit):
    assert Failure(kind, "llir", message).names_a_limit is names_a_limit

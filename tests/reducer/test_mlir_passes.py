"""The exact minimum that the reducer reaches. A real Triton verifies each candidate; a pattern plays the bug."""

import itertools
import random
import re
import textwrap

import pytest

from support import printed
from support.fakes import oracle_of
from triton_repro.lang.ir.parser import parse
from triton_repro.model.case import IrCase
from triton_repro.model.targets import parse_target
from triton_repro.reducer import pipeline
from triton_repro.reducer.engine import Reduction
from triton_repro.reducer.mlir.program import MlirProgram
from triton_repro.reducer.mlir.schedule import PASSES, reduce_mlir
from triton_repro.worker.shared.locations import without_locations

TARGET = parse_target("cuda:80")


@pytest.fixture
def reduced(runner_for):
    runner = runner_for("3.6.0")

    def reduce(text, *patterns):
        def fails(case):
            usual = printed(case, "usual", runner) or ""
            return all(re.search(pattern, usual, re.DOTALL) for pattern in patterns)

        case = IrCase(text, "ttir", (), (), TARGET)
        assert fails(case)
        module = parse(without_locations(printed(case, "generic", runner)))
        reduction = Reduction(MlirProgram(module, case), oracle_of(fails))
        reduce_mlir(reduction)
        lines = printed(reduction.best.case, "usual", runner).strip().split("\n")[1:-1]
        return textwrap.dedent("\n".join(lines)).split("\n")

    return reduce


LOOP = """
tt.func private @square(%x: f32) -> (f32, f32) {
  %y = arith.mulf %x, %x : f32
  %z = math.sqrt %x : f32
  tt.return %y, %z : f32, f32
}
tt.func public @k(%p: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %n: i32, %c: i1) attributes {noinline = false} {
  %x = tt.load %p, %c : !tt.ptr<f32>
  %r:2 = scf.for %i = %n to %n step %n iter_args(%a = %x, %b = %n) -> (f32, i32) : i32 {
    %s:2 = tt.call @square(%a) : (f32) -> (f32, f32)
    %t = scf.if %c -> f32 {
      %e = math.exp %s#1 : f32
      scf.yield %e : f32
    } else {
      scf.yield %s#0 : f32
    }
    %next = arith.addi %b, %i : i32
    scf.yield %t, %next : f32, i32
  }
  tt.store %p, %r#0 : !tt.ptr<f32>
  tt.return
}
"""

TILE = """
tt.func public @k(%p: !tt.ptr<f16>, %m: tensor<128xi1>) {
  %r = tt.make_range {start = 0 : i32, end = 128 : i32} : tensor<128xi32>
  %s = tt.splat %p : !tt.ptr<f16> -> tensor<128x!tt.ptr<f16>>
  %q = tt.addptr %s, %r : tensor<128x!tt.ptr<f16>>, tensor<128xi32>
  %x = tt.load %q, %m : tensor<128x!tt.ptr<f16>>
  %y = arith.addf %x, %x : tensor<128xf16>
  %z = arith.mulf %x, %y : tensor<128xf16>
  %w = arith.extf %z : tensor<128xf16> to tensor<128xf32>
  tt.print "w" {hex = false, isSigned = array<i32: 0>} : %w : tensor<128xf32>
  tt.return
}
"""

BLOCKS = """
tt.func public @k(%n: i32, %c: i1) {
  cf.br ^loop(%n : i32)
^loop(%i: i32):
  cf.cond_br %c, ^body, ^end
^body:
  %j = arith.muli %i, %i : i32
  cf.br ^loop(%j : i32)
^end:
  tt.return
}
"""

WHILE = """
tt.func public @k(%n: i32, %x: f32, %c: i1) {
  %r:2 = scf.while (%i = %n, %y = %x) : (i32, f32) -> (i32, f32) {
    scf.condition(%c) %i, %y : i32, f32
  } do {
  ^bb0(%j: i32, %z: f32):
    scf.yield %j, %z : i32, f32
  }
  tt.return
}
"""


@pytest.mark.needs_triton
@pytest.mark.parametrize("text", [LOOP, TILE, BLOCKS, WHILE], ids=["loop", "tile", "blocks", "while"])
def test_edits_of_any_passes_can_be_tried_together(runner_for, text):
    case = IrCase(text, "ttir", (), (), TARGET)
    program = MlirProgram(parse(without_locations(printed(case, "generic", runner_for("3.6.0")))), case)
    edits, chance = [edit for step in PASSES for edit in step.propose(program)], random.Random(0)
    groups = [*itertools.permutations(edits, 2), *(chance.sample(edits, 5) for _ in range(500))]
    results = [program.apply(group) for group in groups]
    assert sum(result.size < program.size for result in results if result and result.case.text) > len(groups) / 2


@pytest.mark.needs_triton
def test_functions_loops_branches_and_arguments_go(reduced):
    assert reduced(LOOP, "math.exp") == [
        "tt.func public @k(%arg0: f32) {",
        "  %0 = math.exp %arg0 : f32",
        "  tt.return",
        "}",
    ]


@pytest.mark.needs_triton
def test_a_loop_that_matters_loses_what_it_carries(reduced):
    assert reduced(LOOP, "scf.for.*addi.*\n    }") == [
        "tt.func public @k(%arg0: i32) {",
        "  scf.for %arg1 = %arg0 to %arg0 step %arg0  : i32 {",
        "    %0 = arith.addi %arg0, %arg1 : i32",
        "  }",
        "  tt.return",
        "}",
    ]


@pytest.mark.needs_triton
def test_a_function_returns_only_what_matters(reduced):
    assert reduced(LOOP, r"(%\d) = math.sqrt.*?tt.return[^\n]*\1") == [
        "tt.func private @square(%arg0: f32) -> f32 {",
        "  %0 = math.sqrt %arg0 : f32",
        "  tt.return %0 : f32",
        "}",
    ]


@pytest.mark.needs_triton
def test_a_mask_goes_and_the_shape_shrinks(reduced):
    assert reduced(TILE, "tt.load") == [
        "tt.func public @k(%arg0: tensor<16x!tt.ptr<f16>>) {",
        "  %0 = tt.load %arg0 : tensor<16x!tt.ptr<f16>>",
        "  tt.return",
        "}",
    ]


@pytest.mark.needs_triton
def test_a_range_shrinks_with_its_shape(reduced):
    assert reduced(TILE, "make_range") == [
        "tt.func public @k() {",
        "  %0 = tt.make_range {end = 16 : i32, start = 0 : i32} : tensor<16xi32>",
        "  tt.return",
        "}",
    ]


@pytest.mark.needs_triton
def test_address_arithmetic_becomes_hints(reduced):
    assert reduced(TILE, "(make_range.*addptr %., %0|contiguity).*tt.load %(2|arg)") == [
        "tt.func public @k(%arg0: tensor<16x!tt.ptr<f16>> {tt.contiguity = dense<16> : tensor<1xi32>}) {",
        "  %0 = tt.load %arg0 : tensor<16x!tt.ptr<f16>>",
        "  tt.return",
        "}",
    ]


@pytest.mark.needs_triton
def test_a_conversion_before_a_print_goes(reduced):
    assert reduced(TILE, r"(%\d) = arith.mulf.*(extf \1.*print.*: %\d|print.*: \1)") == [
        "tt.func public @k(%arg0: tensor<16xf16>) {",
        "  %0 = arith.mulf %arg0, %arg0 : tensor<16xf16>",
        '  tt.print "w" {hex = false, isSigned = array<i32: 0>} : %0 : tensor<16xf16>',
        "  tt.return",
        "}",
    ]


@pytest.mark.needs_triton
def test_a_conversion_before_a_store_goes(reduced):
    text = re.sub(r"tt.print.*", "tt.store %f, %w : tensor<128x!tt.ptr<f32>>", TILE)
    text = text.replace("%m:", "%f: tensor<128x!tt.ptr<f32>>, %m:")
    assert reduced(text, r"(%\d) = arith.mulf.*(extf \1.*store \S+ %\d|store \S+ \1)") == [
        "tt.func public @k(%arg0: tensor<16xf16>, %arg1: tensor<16x!tt.ptr<f16>>) {",
        "  %0 = arith.mulf %arg0, %arg0 : tensor<16xf16>",
        "  tt.store %arg1, %0 : tensor<16x!tt.ptr<f16>>",
        "  tt.return",
        "}",
    ]


@pytest.mark.needs_triton
def test_blocks_become_one(reduced):
    assert reduced(BLOCKS, "muli") == [
        "tt.func public @k(%arg0: i32) {",
        "  %0 = arith.muli %arg0, %arg0 : i32",
        "  tt.return",
        "}",
    ]


@pytest.mark.needs_triton
def test_a_while_loop_carries_nothing(reduced):
    assert reduced(WHILE, "scf.while") == [
        "tt.func public @k(%arg0: i1) {",
        "  scf.while : () -> () {",
        "    scf.condition(%arg0)",
        "  } do {",
        "    scf.yield",
        "  }",
        "  tt.return",
        "}",
    ]


def test_the_pass_that_plants_the_bad_ir_stays():
    case = IrCase("", "ttgir", (), (), TARGET, passes=tuple("abcdefgh"), to_the_end=False)
    reduction = Reduction(pipeline.Pipeline.of(case), oracle_of(lambda case: "c" in case.passes))
    reduction.run(pipeline.PASSES)
    assert reduction.best.case.passes == ("c", "h")

"""The order of the passes: cuts that halve the module first, polish last."""

from __future__ import annotations

from triton_repro.reducer.engine import Reduction
from triton_repro.reducer.mlir import blocks, functions, operations, regions, shapes
from triton_repro.reducer.mlir.program import MlirProgram
from triton_repro.reducer.passes import EVERYTHING, Pass

PASSES: list[Pass[MlirProgram]] = [
    Pass(operations.remove_operations, batch=EVERYTHING),
    Pass(blocks.flatten_blocks),
    Pass(regions.drop_carried_values, batch=EVERYTHING),
    Pass(regions.inline_regions, most=1),
    Pass(regions.drop_else),
    Pass(blocks.drop_block_arguments, batch=EVERYTHING),
    Pass(blocks.decide_branches, most=1),
    Pass(functions.drop_returned_values, most=1),
    Pass(operations.drop_masks, batch=EVERYTHING),
    Pass(operations.reuse_values),
    Pass(operations.bypass_conversions),
    Pass(operations.store_unconverted),
    Pass(operations.hint_at_addresses, most=1),
    Pass(operations.use_constants),
    Pass(functions.drop_arguments, most=1),
    Pass(functions.merge_arguments, batch=EVERYTHING),
    Pass(functions.drop_hints, batch=EVERYTHING),
    Pass(shapes.shrink_dimensions, most=1),
]


def reduce_mlir(reduction: Reduction[MlirProgram]) -> None:
    """Run the passes until no single edit works. May raise OutOfTime."""
    while True:
        before = reduction.best.size
        reduction.run(PASSES)
        after = reduction.best.size
        # Smaller shapes or fewer hints alone are no reason to try every rejected edit again.
        if (after.operations, after.operands) == (before.operations, before.operands):
            return
        reduction.forget_rejections()

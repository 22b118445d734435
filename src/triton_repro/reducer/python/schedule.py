"""Which passes run, in what order, and in what batches."""

from __future__ import annotations

from triton_repro.oracle.goal import Goal
from triton_repro.reducer.engine import Reduction
from triton_repro.reducer.passes import EVERYTHING, Pass, Tier
from triton_repro.reducer.python.kernel import Kernel
from triton_repro.reducer.python.passes import (
    calls,
    constants,
    helpers,
    settings,
    sinks,
    statements,
    substitute,
    variables,
)
from triton_repro.reducer.python.tidy import merged, tidied


def reduce_kernel(reduction: Reduction[Kernel], goal: Goal) -> None:
    keeps_the_work, failure = goal.needs_the_work, goal.failure
    sink = sinks.store_sink if goal.needs_stores else sinks.print_sink
    plain: list[Pass[Kernel]] = [
        Pass(statements.drop_dead_code),
        Pass(statements.end_at_the_failure, most=1),
        Pass(constants.fold_constants, EVERYTHING),
        Pass(helpers.inline_helpers, most=1),
        Pass(variables.inline_aliases, EVERYTHING),
        Pass(statements.split_tuples, EVERYTHING),
    ]
    cut: Pass[Kernel] = Pass(sinks.cut_after(sink), most=1)
    big: list[Pass[Kernel]] = [
        cut,
        Pass(statements.delete_effects),
        Pass(calls.drop_masks, EVERYTHING),
        Pass(statements.unwrap_blocks, most=1),
        Pass(substitute.scalars_to_parameters, EVERYTHING),
        *([] if keeps_the_work else [Pass(settings.shrink_shapes, most=1)]),
        Pass(substitute.skip_plain_operations, 16, merge=merged),
        Pass(sinks.sink_instead(sink), most=1),
        Pass(substitute.use_a_constant),
        Pass(substitute.use_a_variable),
        Pass(substitute.use_an_operand),
        Pass(calls.shorten_loops),
        Pass(calls.drop_arguments),
        Pass(statements.delete_statements),
        *([Pass(statements.delete_alone)] if failure.stage in ("frontend", "ttir") else []),
    ]
    fine: list[Pass[Kernel]] = [
        *([] if goal.needs_stores else [Pass(settings.use_plain_floats, EVERYTHING)]),
        Pass(sinks.sink_in_place(sink), most=1),
        Pass(variables.merge_variables),
        Pass(substitute.use_any_operand),
        Pass(substitute.use_a_load),
        Pass(substitute.derive_from_variables),
        Pass(substitute.use_a_scalar),
        Pass(helpers.drop_helper_parameters),
        Pass(statements.drop_unused_parameters),
        *([] if keeps_the_work else [Pass(settings.drop_dimensions, most=1)]),
        Pass(variables.name_repeats, most=1),
        Pass(calls.shorter_spellings, EVERYTHING),
    ]
    last: list[Pass[Kernel]] = [
        Pass(variables.repeat_an_operand, most=1),
        Pass(calls.drop_keywords, EVERYTHING),
        Pass(statements.drop_targets, EVERYTHING),
        Pass(variables.inline_variables, EVERYTHING),
        Pass(variables.inline_updates, EVERYTHING),
        Pass(substitute.branch_on_a_number),
        Pass(sinks.store_for_a_load),
        *([] if goal.needs_stores else [Pass(substitute.use_one_element)]),
        *([] if keeps_the_work else [Pass(settings.drop_options, EVERYTHING), Pass(settings.drop_hints, EVERYTHING)]),
    ]
    safe = [constants.fold_constants, helpers.inline_helpers, statements.split_tuples, variables.inline_aliases]
    safe += [] if goal.needs_masks else [calls.drop_masks]
    reduction.run(plain[:2])
    is_tidy = reduction.leap(tidied(reduction.best, safe, reduction.tick), cut)
    reduction.run(
        big + plain if is_tidy else plain + big,
        fine + plain + big,
        Tier(big + fine + plain, retry=True),
        last + fine + plain + big,
    )

"""Which passes run, in what order, and in what batches."""

from __future__ import annotations

from triton_repro.model.failure import Failure, Kind
from triton_repro.model.kinds import Keep, kind_of
from triton_repro.reducer.engine import Reduction
from triton_repro.reducer.passes import EVERYTHING, Pass, Tier
from triton_repro.reducer.python.kernel import Kernel
from triton_repro.reducer.python.passes import (
    calls,
    constants,
    helpers,
    layouts,
    retype,
    settings,
    sinks,
    statements,
    substitute,
    variables,
)
from triton_repro.reducer.python.tidy import merged, tidied

Passes = list[Pass[Kernel]]


def reduce_kernel(reduction: Reduction[Kernel], keep: Keep, failure: Failure) -> None:
    """Run the passes that leave in the kernel what the problem needs."""
    sink = _sink_for(keep, failure)
    cut: Pass[Kernel] = Pass(sinks.cut_after(sink), most=1)
    ruled_out = _ruled_out(keep, failure, reduction.best)

    def allowed(passes: Passes) -> Passes:
        return [each for each in passes if each.propose not in ruled_out]

    first: Passes = [Pass(statements.drop_dead_code), Pass(statements.end_at_the_failure, most=1)]
    plain = [*first, *_plain_passes()]
    big = allowed([cut, *_big_passes(sink)])
    fine = allowed(_fine_passes(sink))
    last = allowed(_last_passes())
    if failure.kind is Kind.RESOURCES:  # once it is barely over its limit, nothing else can go
        last += [each for each in big if each.propose is settings.shrink_shapes]
        big = [each for each in big if each not in last]
    safe = [constants.fold_constants, helpers.inline_helpers, statements.split_tuples, variables.inline_aliases]
    if Keep.MASKS not in keep:
        safe.append(calls.drop_masks)

    reduction.run(first)
    is_tidy = reduction.try_from_untested(tidied(reduction.best, safe, reduction.tick), cut)
    reduction.run(
        big + plain if is_tidy else plain + big,
        fine + plain + big,
        Tier(big + fine + plain, retry=True),
        last + fine + plain + big,
    )


def _sink_for(keep: Keep, failure: Failure) -> sinks.Sink:
    if Keep.STORES in keep:
        return sinks.store_sink
    fails_in_mlir = failure.step is not None or failure.stage in ("frontend", "ttir", "ttgir")
    # A sum could itself be what a condition asks for.
    return sinks.print_sink if fails_in_mlir or failure.kind is Kind.CONDITION else sinks.short_sink


def _ruled_out(keep: Keep, failure: Failure, kernel: Kernel) -> set[object]:
    """Return the passes that would take away what the problem needs, or that cannot help with it."""
    passes: set[object] = set()
    if Keep.SIZES in keep:
        passes |= {settings.shrink_shapes, settings.drop_dimensions, settings.drop_options, settings.drop_hints}
        passes.add(layouts.simplify_layouts)
    if Keep.STORES in keep:
        passes |= {settings.use_plain_floats, retype.use_one_element}
    if Keep.STORES in keep or kind_of(failure).is_a_property:  # with other dtypes it would be another problem
        passes |= {retype.use_float32, retype.use_any_variable, retype.use_the_offsets}
    if failure.kind is Kind.RESOURCES:  # with fewer warps or more stages, a large kernel only gets further from fitting
        passes.add(settings.drop_options)
    first_stage = "ttgir" if kernel.is_gluon else "ttir"
    if failure.stage not in ("frontend", first_stage):
        passes |= {statements.delete_alone, sinks.drop_sinks}
    return passes


def _plain_passes() -> Passes:
    """List the passes that keep what the kernel means, and so nearly always work."""
    return [
        Pass(constants.fold_constants, EVERYTHING),
        Pass(helpers.inline_helpers, most=1),
        Pass(variables.inline_aliases, EVERYTHING),
        Pass(statements.split_tuples, EVERYTHING),
    ]


def _big_passes(sink: sinks.Sink) -> Passes:
    """List the passes that can remove much at once."""
    return [
        Pass(statements.delete_effects),
        Pass(calls.drop_masks, EVERYTHING),
        Pass(statements.unwrap_blocks, most=1),
        Pass(substitute.scalars_to_parameters, EVERYTHING),
        Pass(settings.shrink_shapes, most=1),
        Pass(substitute.skip_plain_operations, 16, merge=merged),
        Pass(sinks.sink_instead(sink), most=1),
        Pass(substitute.use_a_constant),
        Pass(substitute.use_a_variable),
        Pass(substitute.use_an_operand),
        Pass(calls.shorten_loops),
        Pass(calls.drop_arguments),
        Pass(layouts.drop_layout_arguments, EVERYTHING),
        Pass(helpers.combine_by_adding),
        Pass(statements.delete_statements),
        Pass(statements.delete_alone),
    ]


def _fine_passes(sink: sinks.Sink) -> Passes:
    """List the passes that make many candidates for a small gain, and so wait until the kernel is small."""
    return [
        Pass(settings.use_plain_floats, EVERYTHING),
        Pass(sinks.sink_in_place(sink), most=1),
        Pass(variables.merge_variables),
        Pass(retype.use_any_operand),
        Pass(retype.use_the_offsets),
        Pass(substitute.use_a_load),
        Pass(substitute.derive_from_variables),
        Pass(substitute.use_a_splat),
        Pass(retype.use_a_scalar),
        Pass(helpers.drop_helper_parameters),
        Pass(statements.drop_unused_parameters),
        Pass(settings.drop_dimensions, most=1),
        Pass(variables.name_repeats, most=1),
        Pass(calls.shorter_spellings, EVERYTHING),
        Pass(calls.use_methods, EVERYTHING),
    ]


def _last_passes() -> Passes:
    """List the passes that polish. They would hide from the others the variables that those work on."""
    return [
        Pass(variables.repeat_an_operand, most=1),
        Pass(retype.use_float32, most=1),
        Pass(retype.use_any_variable),
        Pass(retype.use_an_operator),
        Pass(calls.drop_keywords, EVERYTHING),
        Pass(statements.drop_targets, EVERYTHING),
        Pass(variables.inline_variables, EVERYTHING),
        Pass(variables.inline_updates, EVERYTHING),
        Pass(variables.join_updates, EVERYTHING),
        Pass(retype.branch_on_a_number),
        Pass(sinks.store_for_a_load),
        Pass(retype.use_one_element),
        Pass(sinks.join_prints, most=1),
        Pass(sinks.drop_sinks),
        Pass(calls.use_zeros, EVERYTHING),
        Pass(layouts.simplify_layouts, EVERYTHING),
        Pass(settings.drop_options, EVERYTHING),
        Pass(settings.drop_hints, EVERYTHING),
    ]

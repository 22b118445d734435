"""The first stages of a command: find the suspects in any input, and confirm one problem among them."""

import os
from collections.abc import Sequence
from dataclasses import replace

from triton_repro.commands.documents import DocumentCapture, cannot_tell
from triton_repro.commands.program import Captured, CaptureOptions, run_program
from triton_repro.gpu.confirm import confirm_launch
from triton_repro.gpu.runner import GpuRunner
from triton_repro.inputs.capture.ir import note_other_release
from triton_repro.inputs.confirm import confirm_compile
from triton_repro.inputs.read.table import read_document
from triton_repro.inputs.source import BundleFile, Input, IrFile, Script
from triton_repro.model.case import Case
from triton_repro.model.errors import NoFailure
from triton_repro.model.failure import Kind
from triton_repro.model.finding import Suspect
from triton_repro.oracle.goals.table import goal_from_settings
from triton_repro.oracle.job import Job
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner

_USUAL = CaptureOptions()


def open_job(source: Input, context: Context, options: CaptureOptions = _USUAL) -> Job:
    """Find the problem in `source`. Raises NoFailure if it has none."""
    runner, suspects = open_suspects(source, context, options)
    context.deadline.end_stage("capture")
    context.listener.working("Confirming the failure")
    try:
        return confirm(source, suspects, runner, context)
    except NoFailure:
        if suspects[0].not_run:
            raise cannot_tell(suspects[0].not_run) from None
        raise


def open_suspects(source: Input, context: Context, options: CaptureOptions = _USUAL) -> Captured:
    """Return the compiles that `source` holds or failed in."""
    if goal_from_settings(context):  # any compile may have that problem
        options = replace(options, keep_passing=True)
    if isinstance(source, Script | IrFile) and (document := read_document(source, context.settings)):
        return DocumentCapture(document, context, options).suspects()
    if isinstance(source, BundleFile):
        return _open_bundle(read_bundle(source.path), context, options)
    assert not isinstance(source, IrFile)  # the last reader takes any text
    return run_program(source, context, options)


def confirm(source: Input, suspects: Sequence[Suspect], runner: Runner, context: Context) -> Job:
    """Replay the suspects in isolation, and settle on one problem."""
    from triton_repro.commands.problems import prepared  # it loads the reducer, for which no program should wait

    if isinstance(runner, GpuRunner):
        return confirm_launch(suspects, runner, context)
    return prepared(confirm_compile(source, suspects, runner, context))


def case_in(bundle: Bundle, context: Context) -> Case:
    """Return the bundle's case, for the target and the tool that the settings name."""
    case = bundle.case
    if context.settings.target and context.runners.type_for(case).uses_triton:
        case = replace(case, target=context.settings.target)
    return context.tritons.with_built_tool(case)


def missing_program(bundle: Bundle) -> str | None:
    """Say which program, such as a ptxas, the bundle's failure needs and is not given. A pass then proves nothing."""
    for variable, program in (bundle.typed_manifest.programs or {}).items():
        if variable not in os.environ:
            return f"the bundle fails with {program}, and {variable} is not set to name one"
    return None


def _open_bundle(bundle: Bundle, context: Context, options: CaptureOptions) -> Captured:
    known = bundle.typed_manifest
    case = case_in(bundle, context)
    toolchain = options.toolchain or context.toolchain_for(case)
    runner = context.runners.get(case, toolchain, warm=True, recorded_timeout=bundle.timeout)
    note_other_release("The bundle", known.triton.version.removeprefix("unknown"), runner, context.listener)
    missing = missing_program(bundle)
    suspect = Suspect(
        case,
        known.kernel,
        known.origin.module,
        known.config,
        configs=[row.config for row in known.autotune],
        caveats=known.caveats,
        not_run=[f"its own compile: {missing}"] if missing else [],
        condition=bundle.failure if bundle.failure.kind is Kind.CONDITION else None,
    )
    return runner, [suspect]

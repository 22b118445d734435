"""Looks for another ptxas on this machine with which the user's own kernel compiles."""

from dataclasses import replace

from triton_repro.explain.configs import PATIENCE_WITH_THE_ORIGINAL, under_other_configs
from triton_repro.explain.costs import losses
from triton_repro.explain.workarounds import resources_if_it_works
from triton_repro.model.case import KernelCase, pairs
from triton_repro.model.errors import BrokenToolchain
from triton_repro.model.manifest import WorkaroundRow
from triton_repro.model.outcome import Resources
from triton_repro.model.variation import REPEAT
from triton_repro.oracle.job import Job
from triton_repro.oracle.policy import FINISH
from triton_repro.runners.runner import Runner
from triton_repro.system.tasks import in_parallel
from triton_repro.toolchains.assemblers import VARIABLES, Assembler, assemblers
from triton_repro.toolchains.vocabulary import vocabulary_of

_MOST_ASSEMBLERS = 4  # each needs a process of its own


def find_assembler(original: KernelCase, job: Job, *, thorough: bool) -> tuple[WorkaroundRow, Assembler] | None:
    """Return the first ptxas that helps, with the workaround that names it. Unless `thorough`, try only one."""
    finding = job.finding
    if original.target.backend != "cuda" or finding.failure.stage not in ("ptx", "cubin"):
        return None
    variables = VARIABLES if "ptxas_blackwell" in vocabulary_of(finding.triton.folder).words else VARIABLES[:1]
    others = job.context.tritons.ask_once(assemblers, finding.toolchain, finding.triton)
    others = others[: _MOST_ASSEMBLERS if thorough else 1]

    def compile_with(assembler: Assembler) -> Resources | None:
        return _compile(original, job, _runner_with(job, assembler, *variables))

    for assembler, resources in zip(others, in_parallel(compile_with, others, job.runner.jobs), strict=True):
        if not resources:
            continue
        for variable in variables:  # only a compile shows which of them Triton reads for this target
            runner = _runner_with(job, assembler, variable)
            if len(variables) == 1 or _compile(original, job, runner):
                change = {variable: str(assembler)}
                lost = list(losses(original, resources))
                row = WorkaroundRow(change, "program", None, None, resources.shared, lost, source=assembler.source)
                return under_other_configs(row, original, REPEAT, {}, job, runner), assembler
    return None


def _runner_with(job: Job, assembler: Assembler, *variables: str) -> Runner:
    toolchain = job.finding.toolchain
    programs = pairs({**dict(toolchain.programs), **dict.fromkeys(variables, assembler.path)})
    return job.context.runners.like(job.runner, replace(toolchain, programs=programs))


def _compile(original: KernelCase, job: Job, runner: Runner) -> Resources | None:
    try:
        answer = job.oracle(FINISH, PATIENCE_WITH_THE_ORIGINAL, runner).answer(original, job.context.deadline.check)
    except BrokenToolchain:
        return None
    return resources_if_it_works(answer, original.target)

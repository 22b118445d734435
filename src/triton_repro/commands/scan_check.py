"""`repro scan --check`: runs the command on this machine's GPU with each Triton."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from triton_repro.commands.capture import open_job
from triton_repro.commands.program import CaptureOptions
from triton_repro.inputs.source import Command, Script
from triton_repro.model.errors import NoFailure, ReproError
from triton_repro.oracle.job import Job
from triton_repro.runners.context import Context
from triton_repro.scan.compilers import Compiler
from triton_repro.scan.summary import Gap, Problem, Seen

_THIS_GPU = "this machine's GPU"


@dataclass(frozen=True)
class Checked:
    problems: list[Problem]  # one for each kernel
    jobs: list[Job]  # one for each problem
    gaps: list[Gap]


@dataclass(frozen=True)
class _Run:
    """How the command went with one Triton."""

    triton: str
    job: Job | None = None  # of the first launch that went wrong
    trouble: str | None = None  # why the launches could not be checked


def check_on_the_gpu(program: Script | Command, compilers: Sequence[Compiler], context: Context) -> Checked:
    """Find the first launch that goes wrong with each Triton, as `repro shrink --check` does."""
    context = replace(context, settings=replace(context.settings, when=None))  # that is about compiles
    runs = [_run(program, compiler, context) for compiler in compilers]
    first = runs[0]
    first_is_clear = first.job is None and first.trouble is None

    jobs_by_kernel: dict[str, dict[str, Job]] = {}  # and then by Triton
    gaps = []
    for run in runs:
        if run.job:
            jobs_by_kernel.setdefault(run.job.finding.suspect.kernel or "", {})[run.triton] = run.job
        elif run.trouble is not None:
            gaps.append(Gap("not-tried", "--check", _THIS_GPU, run.triton, run.trouble, new=first_is_clear))

    problems = []
    first_jobs = []
    for kernel, jobs in jobs_by_kernel.items():
        is_old = first.triton in jobs
        # If the first Triton stopped at another launch, nobody knows how it does with this one.
        may_be_new = not is_old and not first_is_clear
        seen = [Seen(kernel, job.finding.case.target.name, triton, [], old=is_old) for triton, job in jobs.items()]
        first_job = next(iter(jobs.values()))
        problems.append(Problem(first_job.finding.failure.stored, "run", first_is_clear, seen, may_be_new=may_be_new))
        first_jobs.append(first_job)
    return Checked(problems, first_jobs, gaps)


def gaps_of_a_stopped_check(compilers: Sequence[Compiler]) -> list[Gap]:
    return [Gap("stopped", "--check", _THIS_GPU, compiler.name, "the scan was stopped") for compiler in compilers]


def _run(program: Script | Command, compiler: Compiler, context: Context) -> _Run:
    try:
        job = open_job(program, context, CaptureOptions(compiler.toolchain))
    except NoFailure:
        return _Run(compiler.name)
    except ReproError as error:
        return _Run(compiler.name, trouble=error.cause)
    if job.finding.suspect.sighting is None:
        return _Run(compiler.name, trouble=f"it stopped at a compile of `{job.finding.suspect.kernel}`")
    return _Run(compiler.name, job)

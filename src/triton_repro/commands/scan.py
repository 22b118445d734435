"""`repro scan`: the stages, in order."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.commands.context import open_context
from triton_repro.commands.flags import name_idle_flags, no_effect
from triton_repro.commands.scan_check import check_on_the_gpu, gaps_of_a_stopped_check
from triton_repro.commands.scan_shrink import Bundling
from triton_repro.commands.shrink_job import ShrinkOptions
from triton_repro.inputs.source import Command, Input, InputLike, Script, as_input
from triton_repro.model.case import Target
from triton_repro.model.errors import ReproError
from triton_repro.model.kinds import kind_of
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.targets import EXAMPLES, machine_has_gpu, parse_target
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.job import Job
from triton_repro.runners.context import Context
from triton_repro.runners.plain import run_script
from triton_repro.scan.accept import Accepted
from triton_repro.scan.bundles import ScanBundles
from triton_repro.scan.cluster import Cluster, is_a_release
from triton_repro.scan.column import Column
from triton_repro.scan.compilers import open_compilers
from triton_repro.scan.conditions import open_condition
from triton_repro.scan.files import check_folder, write_files
from triton_repro.scan.grouping import Group, group_failures
from triton_repro.scan.recorder import Program
from triton_repro.scan.summarize import summarize
from triton_repro.scan.summary import Scan
from triton_repro.scan.survey import Grid, Survey
from triton_repro.system.cluster.workers import open_workers
from triton_repro.system.interrupts import interrupts_held
from triton_repro.system.protection.writes import notes_on
from triton_repro.system.text import last_line

_PRINT_THE_GPU = """\
import triton
gpu = triton.runtime.driver.active.get_current_target()
print(gpu.backend, gpu.arch, sep=":")
"""
_SECONDS_TO_FIND_THE_GPU = 120


@dataclass(frozen=True)
class ScanOptions:
    targets: Sequence[Target]  # none means this machine's GPU
    tritons: Sequence[str | None]  # None is the installed one
    only_new: bool
    shrink: bool
    budget: float | None
    explain: bool
    cluster: str | None
    accepted: Accepted | None
    max_configs: int | None


class ScanStopped(KeyboardInterrupt):
    """Ctrl-C or SIGTERM has stopped a scan. The reports of `scan` are written."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan


def scan(  # noqa: PLR0913 - docs/reference.md shows these arguments
    source: InputLike,
    output: str | os.PathLike[str] = "scan",
    settings: Settings | None = None,
    listener: Listener | None = None,
    *,
    targets: Sequence[Target] = (),
    tritons: Sequence[str] = (),
    only_new: bool = False,
    shrink: bool = False,
    budget: float | None = None,
    explain: bool = True,
    cluster: str | None = None,
    accept: str | os.PathLike[str] | None = None,
    max_configs: int | None = None,
) -> Scan:
    """Compile all that `source` launches, for each target with each Triton, and write the reports to `output`.

    After Ctrl-C, it writes what it has, and raises KeyboardInterrupt.
    """
    settings = settings or Settings()
    if not targets and settings.target:
        targets = [settings.target]
    names: list[str | None] = list(dict.fromkeys(tritons)) or [settings.triton]
    accepted = None if accept is None else Accepted(Path(accept))
    targets = list(dict.fromkeys(targets))
    options = ScanOptions(targets, names, only_new, shrink, budget, explain, cluster, accepted, max_configs)
    program = _require_a_program(as_input(source))
    folder = Path(output)
    _check_options(options, settings)
    check_folder(folder)  # before the work, so that none is lost
    with open_context(replace(settings, target=None, triton=None), listener) as context:
        return _run_stages(program, folder, options, context)


def _run_stages(program: Script | Command, folder: Path, options: ScanOptions, context: Context) -> Scan:
    if options.accepted and options.accepted.path.resolve() == (folder / "scan.json").resolve():
        context.listener.say(
            f"This scan replaces {options.accepted.path}, so the next one would accept all that this one finds. "
            "Give --accept a copy of it."
        )
    grid = _open(options, context)
    survey = Survey(Program(program, context.settings.allow_writes, options.max_configs), grid)
    bundles = ScanBundles(folder)

    def finished(found: Scan) -> Scan:
        found = replace(found, only_new=options.only_new, max_configs=options.max_configs, checksums=bundles.checksums)
        return options.accepted.mark(found) if options.accepted else found

    try:
        columns = survey.columns(keep_servers=options.shrink)
        for note in notes_on(writes for column in columns for writes in column.recording.writes):
            context.listener.say(note)
        found, origins = _find_problems(program, columns, grid)
        found = finished(found)
        _name_idle_options(program, options, grid, found, context)
        write_files(found, folder, columns)  # before the bundles, which take far longer
    except KeyboardInterrupt:
        with interrupts_held():
            columns = survey.columns_so_far()
            found = finished(_found_so_far(columns, grid))
            write_files(found, folder, columns)
        raise ScanStopped(found) from None
    if not options.shrink:
        return found
    bundling = Bundling(program, grid.context, ShrinkOptions(explain=options.explain), options.budget, bundles)
    return bundling.shrink_each(found, origins, save=lambda so_far: write_files(so_far, folder))


def _find_problems(
    program: Script | Command, columns: Sequence[Column], grid: Grid
) -> tuple[Scan, dict[int, Group | Job]]:
    """Return the result, and what to reduce, by the index of its problem."""
    groups = group_failures(columns)
    found = summarize(columns, groups)
    origins: dict[int, Group | Job] = dict(enumerate(groups))
    if grid.context.settings.check:
        checked = check_on_the_gpu(program, grid.compilers, grid.context)
        origins.update(enumerate(checked.jobs, len(found.problems)))
        found = replace(found, problems=found.problems + checked.problems, gaps=found.gaps + checked.gaps)
    return found, origins


def _found_so_far(columns: Sequence[Column], grid: Grid) -> Scan:
    found = summarize(columns, group_failures(columns))
    if grid.context.settings.check:
        return replace(found, gaps=found.gaps + gaps_of_a_stopped_check(grid.compilers))
    return found


def _require_a_program(source: Input) -> Script | Command:
    if isinstance(source, Command):
        return source
    if isinstance(source, Script) and source.path.suffix.lower() != ".ipynb":
        return source
    raise ReproError(f"{source.path} is not a script. Give a script, or a command after `--`: -- pytest tests")


def _check_options(options: ScanOptions, settings: Settings) -> None:
    if options.only_new and len(options.tritons) < 2:
        raise ReproError("--only-new compares with the first Triton, and there is no other. Give --triton twice.")
    if options.max_configs is not None and options.max_configs < 1:
        raise ReproError("--max-configs must be at least 1. Leave it out to compile all configs.")
    if settings.check and not machine_has_gpu():
        raise ReproError("--check runs the kernels, and this machine has no GPU. Leave it out.")
    if not options.targets and not machine_has_gpu():
        raise ReproError(f"This machine has no GPU. Name those to compile for with --target, such as {EXAMPLES}.")


def _open(options: ScanOptions, context: Context) -> Grid:
    """Get the Tritons, check the condition, and connect to the cluster."""
    # These would make --shrink and --check look for another problem than the scan has found.
    context = replace(context, settings=replace(context.settings, test=None, pick=1))
    toolchains = {name: context.tritons.named(name) for name in options.tritons}
    first = toolchains[options.tritons[0]]
    context = context.with_default_baseline(lambda: first)
    targets = options.targets or [_target_of_this_machine(first)]
    compilers = open_compilers(toolchains, targets[0], context)
    condition = open_condition(compilers[0], targets[0], context)
    cluster = None
    if options.cluster:
        workers = context.cleanup.enter_context(open_workers(options.cluster, 1, context.listener))
        cluster = Cluster(workers, context.settings.python)
    return Grid(context, targets, compilers, condition, cluster)


def _target_of_this_machine(toolchain: Toolchain) -> Target:
    answer = run_script(_PRINT_THE_GPU, toolchain, _SECONDS_TO_FIND_THE_GPU)
    if answer is None or answer.returncode:
        raise ReproError(f"Triton finds no GPU. Name those to compile for with --target, such as {EXAMPLES}.")
    return parse_target(last_line(answer.stdout))


def _name_idle_options(
    program: Script | Command, options: ScanOptions, grid: Grid, found: Scan, context: Context
) -> None:
    """Tell the user of each option that has no effect on this scan."""
    idle = {"test", "repeat", "pick", "trust"}
    if not _uses_a_baseline(options, grid, found):
        idle.add("baseline")
    if not any(map(context.tritons.is_built, options.tritons)):
        idle.add("repo")
    if not (options.shrink and context.settings.check):
        idle.add("include_data")
    name_idle_flags(context, program, also=idle)

    if options.cluster and not any(is_a_release(compiler.toolchain) for compiler in grid.compilers):
        context.listener.say(f"{no_effect('cluster')} A cluster compiles only for a release, such as --triton 3.9.0.")
    if not options.shrink and options.budget is not None:
        context.listener.say(no_effect("budget"))
    if not options.shrink and not options.explain:
        context.listener.say(no_effect("no_explain"))


def _uses_a_baseline(options: ScanOptions, grid: Grid, found: Scan) -> bool:
    """Return whether --when reads `base.NAME`, or --shrink has a limit or a condition to reduce."""
    if grid.condition and grid.condition.goal.baseline:
        return True
    counted = filter(found.counts, found.problems)
    return options.shrink and any(kind_of(problem.failure.loaded).is_a_property for problem in counted)

"""`repro scan --shrink`: takes each problem through the stages of `repro shrink`, from `confirm` on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from triton_repro.commands.capture import confirm
from triton_repro.commands.shrink_job import ShrinkOptions, shrink_job
from triton_repro.inputs.source import Command, Script
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Kind, Verdict
from triton_repro.model.kinds import compare
from triton_repro.oracle.job import Job
from triton_repro.runners.context import Context
from triton_repro.scan.bundles import ScanBundles
from triton_repro.scan.grouping import Group
from triton_repro.scan.hits import Hit
from triton_repro.scan.novelty import Age
from triton_repro.scan.summary import Problem, Scan
from triton_repro.system.files import scratch_folder

_COMPILES_TRIED = 8  # of one problem, until the copy of one shows it


@dataclass(frozen=True)
class Bundling:
    program: Script | Command
    context: Context
    options: ShrinkOptions
    budget: float | None  # for each problem
    bundles: ScanBundles

    def shrink_each(self, found: Scan, origins: Mapping[int, Group | Job], save: Callable[[Scan], None]) -> Scan:
        """Make a bundle for each problem that counts, and save the scan after each. `origins` go by index."""
        for index, problem in enumerate(found.problems):
            if not found.counts(problem):
                continue
            self.context.listener.say(f"Reducing problem {index + 1} of {len(found.problems)}.")
            context = self.context.with_budget(self.budget)
            problems = list(found.problems)
            problems[index] = self._with_bundle(problem, index + 1, origins.get(index), context)
            found = replace(found, problems=problems, checksums=self.bundles.checksums)
            save(found)
            if context.deadline.interrupted:
                raise KeyboardInterrupt
        self.bundles.remove_stale()
        found = replace(found, checksums=self.bundles.checksums)
        save(found)
        return found

    def _with_bundle(self, problem: Problem, number: int, origin: Group | Job | None, context: Context) -> Problem:
        """Return the problem with its bundle's name, or with the reason why it has none."""
        if origin is None:
            return replace(problem, no_bundle="No compile fails, so there is no kernel to reduce.")
        try:
            job = self._confirm(origin, context) if isinstance(origin, Group) else replace(origin, context=context)
            with scratch_folder() as scratch:
                result = shrink_job(job, scratch / "repro.zip", self.options, probes_before=context.runners.probes)
                return replace(problem, bundle=self.bundles.add(number, result.path.read_bytes()))
        except ReproError as error:
            return replace(problem, no_bundle=error.cause)
        except OSError as error:
            return replace(problem, no_bundle=str(error))

    def _confirm(self, group: Group, context: Context) -> Job:
        """Confirm the problem in the first of its compiles whose copy shows it."""
        if group.failure.kind is not Kind.CONDITION:
            context = replace(context, settings=replace(context.settings, when=None))
        for hit in _compiles_to_try(group):
            copy = hit.column.recording.copy_of(hit.key)
            if copy is None:
                continue
            runner = hit.column.compiler.runner(hit.column.recording.target, context)
            try:
                job = confirm(self.program, [copy], runner, context)
            except (NoFailure, Inconclusive):
                continue
            if compare(job.finding.failure, group.failure) is not Verdict.OTHER:
                return job
        raise ReproError("No copy of the kernel fails in this way by itself. Try `repro shrink` on one of its tests.")


def _compiles_to_try(group: Group) -> list[Hit]:
    """Return one hit for each of the group's first compiles. What the upgrade breaks comes first."""
    new = [hit for hit, age in group.hits if age is Age.NEW]
    others = [hit for hit, age in group.hits if age is not Age.NEW]
    by_compile = {(hit.column, hit.key): hit for hit in [*new, *others]}
    return list(by_compile.values())[:_COMPILES_TRIED]

"""Renames all that the user named. It is done before the reduction, so nothing that follows has the old names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from triton_repro.model.case import Case, IrCase, KernelCase, ir_of
from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.kinds import is_same
from triton_repro.model.renaming import restore_names
from triton_repro.oracle.job import Job
from triton_repro.oracle.policy import REPORT
from triton_repro.reducer.mlir.renamer import rename_in_mlir
from triton_repro.reducer.python.renamer import Renamer
from triton_repro.toolchains.vocabulary import Vocabulary, reads_variable, vocabulary_of


def rename_identifiers(job: Job) -> tuple[Job, dict[str, str]]:
    """Return the job under other names, and the old name for each new one."""
    finding = job.finding
    job.context.listener.working("Renaming identifiers")
    if isinstance(finding.case, KernelCase):
        suspect, names = _kernel_suspect(finding.suspect, finding.case, vocabulary_of(finding.triton.folder))
    else:
        suspect, names = _ir_suspect(finding.suspect, ir_of(finding.case))
    if job.runner.uses_triton:  # a variable that Triton does not read is the user's own
        read = tuple(pair for pair in suspect.case.environment if reads_variable(finding.triton, pair[0]))
        suspect = replace(suspect, case=replace(suspect.case, environment=read))
    old_names = {new: old for old, new in names.items()}
    failure = _failure_of(suspect.case, job, old_names)
    suspect = replace(suspect, caveats=finding.suspect.caveats)
    return job.with_finding(replace(finding, suspect=suspect, failure=failure, others=())), old_names


def _kernel_suspect(old: Suspect, case: KernelCase, vocabulary: Vocabulary) -> tuple[Suspect, dict[str, str]]:
    """Return the renamed suspect, and the new name for each old one. What may quote the user is left out."""
    configs = [config for config in (old.config, *old.configs, *old.config_arguments) if config]
    renamer = Renamer(case, vocabulary, [text for config in configs for text in config.values()])

    def renamed(config: Mapping[str, str]) -> dict[str, str]:
        return {renamer.keyword(name): renamer.expression(text) for name, text in config.items()}

    new = renamer.case()
    suspect = Suspect(
        new,
        new.kernel,
        config=None if old.config is None else renamed(old.config),
        configs=[renamed(config) for config in old.configs],
        sighting=old.sighting.renamed(renamer.keyword) if old.sighting else None,
        derived=[renamer.keyword(name) for name in old.derived],
        read_by_heuristics=old.read_by_heuristics and [renamer.keyword(name) for name in old.read_by_heuristics],
        tuned=[renamer.keyword(name) for name in old.tuned],
        config_arguments=[None if values is None else renamed(values) for values in old.config_arguments],
    )
    return suspect, renamer.names


def _ir_suspect(old: Suspect, case: IrCase) -> tuple[Suspect, dict[str, str]]:
    if not case.is_mlir:
        raise ReproError(
            "--anonymize renames in kernels and in MLIR, not in LLVM IR or assembly.\n"
            "Give the script or its MLIR, or run without it and read the bundle with `repro show`."
        )
    text, names = rename_in_mlir(case.text)
    return Suspect(replace(case, text=text), names.get(old.kernel or "")), names


def _failure_of(case: Case, job: Job, old_names: Mapping[str, str]) -> Failure:
    """Compile the renamed case for its failure, whose message may quote names."""
    old = job.finding.failure
    if not job.kind.is_quick and not old.message:
        return old  # the reduced script is verified in any case
    if new := job.runner.with_symbols(job.oracle(REPORT).answer(case).outcome).failure:
        same_check = old.kind is new.kind is Kind.FRONTEND and old.stack[:1] == new.stack[:1]
        if same_check or is_same(old, replace(new, message=restore_names(new.message, old_names))):
            return new
    raise Inconclusive(
        "With its identifiers renamed, the kernel does not fail in the same way.\n"
        "Run again without --anonymize, and read the bundle with `repro show` before you attach it."
    )

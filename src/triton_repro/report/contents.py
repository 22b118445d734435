"""All that could go into a bundle, as data. It still holds what is private."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from triton_repro import __version__
from triton_repro.lang.python.size import source_tokens
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.evidence import release_row
from triton_repro.model.failure import Verdict
from triton_repro.model.finding import Finding, Suspect
from triton_repro.model.manifest import ConfigRow, Machine, Manifest, NightlyRow, OriginRow, Sizes
from triton_repro.model.outcome import Evidence, Subject
from triton_repro.model.shrunk import Explanation, Shrunk, SideFind
from triton_repro.report.bundle.previous import Inherited, PreviousBundle


@dataclass(frozen=True)
class Original:
    """The user's unreduced case."""

    case: Case
    script: str
    ir_files: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Contents:
    manifest: Manifest  # without what the fields below will add to it
    case: Case
    script: str
    regression_test: str = ""
    extra_files: Mapping[str, str] = field(default_factory=dict)  # that its kind of problem adds
    ir_files: Mapping[str, str] = field(default_factory=dict)
    original: Original | None = None
    side_finds: Sequence[SideFind] = ()
    releases: Mapping[str, Evidence] = field(default_factory=dict)  # by version
    inherited: Inherited = field(default_factory=Inherited)


def contents_of(shrunk: Shrunk, previous: PreviousBundle | None = None) -> Contents:
    """Gather what a shrink has learned, and what the bundle that it went on from still knows."""
    return Contents(
        manifest=_manifest(shrunk),
        case=shrunk.case,
        script=shrunk.script,
        regression_test=shrunk.regression_test,
        extra_files=shrunk.files,
        ir_files=_ir_files(shrunk),
        original=_original(shrunk),
        side_finds=shrunk.explanation.side_finds,
        releases={str(version): evidence for version, evidence in shrunk.explanation.releases.items()},
        inherited=previous.inherited_by(shrunk.finding, shrunk.case) if previous else Inherited(),
    )


def first_manifest(finding: Finding, explanation: Explanation) -> Manifest:
    """Return what is known before the reduction has ended. It is for the user's eyes, and never stored."""
    suspect = finding.suspect
    return Manifest(
        kernel=suspect.kernel,
        tuned=list(suspect.config or ()),
        derived=suspect.derived,
        triton=finding.triton.stored,
        failure=finding.failure.stored,
        workarounds=explanation.workarounds,
        autotune=_config_rows(suspect, explanation),
        releases=[release_row(str(version), evidence) for version, evidence in explanation.releases.items()],
        known_releases=[str(version) for version in explanation.known_releases],
    )


def _ir_files(shrunk: Shrunk) -> dict[str, str]:
    if shrunk.ir is None:
        return {}
    return {shrunk.ir.file_name: shrunk.ir.text, **{dump.name: dump.text for dump in shrunk.ir.passes}}


def _original(shrunk: Shrunk) -> Original | None:
    if shrunk.original is None:
        return None
    # The unreduced IR is that of the case with which this run began, which may be an earlier reduction.
    if shrunk.ir and shrunk.original == shrunk.finding.case:
        return Original(shrunk.original, shrunk.original_script, shrunk.ir.original_files)
    return Original(shrunk.original, shrunk.original_script)


def _manifest(shrunk: Shrunk) -> Manifest:
    finding = shrunk.finding
    suspect = finding.suspect
    explanation = shrunk.explanation
    ir = shrunk.ir
    return Manifest(
        written_by=f"triton-repro {__version__}",
        kernel=suspect.kernel,
        origin=OriginRow(suspect.module),
        config=suspect.config,
        tuned=list(suspect.config or ()),
        derived=suspect.derived,
        target=str(shrunk.case.target),
        triton=finding.triton.stored,
        machine=Machine(finding.triton.python, f"{platform.system()} {platform.machine()}"),
        failure=shrunk.failure.stored,
        failure_rate=round(finding.rate, 2),
        timeout=finding.timeout,
        size=_sizes(shrunk),
        ir_file=ir.file_name if ir else None,
        pipeline=ir.pipeline if ir else None,
        passes=[dump.row for dump in ir.passes] if ir else [],
        ir_test=ir.with_the_fix if ir else None,
        control=shrunk.control,
        conditions=explanation.conditions,
        workarounds=shrunk.launch.workarounds if shrunk.launch else explanation.workarounds,
        launch=shrunk.launch,
        autotune=_config_rows(suspect, explanation),
        known_releases=[str(version) for version in explanation.known_releases],
        nightlies=_own_nightly(shrunk),
        problems=shrunk.problems,
        caveats=suspect.caveats,
        programs=shrunk.programs or None,
        summary=shrunk.summary,
        probes=shrunk.probes,
        rounds=shrunk.rounds,
        seconds=round(shrunk.seconds, 1),
        seconds_to_script=_rounded(shrunk.seconds_to_script),
        seconds_to_workaround=_rounded(shrunk.seconds_to_workaround),
        seconds_by_stage={stage: round(seconds, 2) for stage, seconds in shrunk.seconds_by_stage.items()},
        seconds_in_rounds=_rounded(shrunk.seconds_in_rounds),
        seconds_explaining=round(explanation.seconds, 1),
        complete=shrunk.complete,
        explained=explanation.complete,
        verified=shrunk.verified,
        holds_original=shrunk.case == shrunk.original,
        anonymized=shrunk.old_names is not None,
        original_key=shrunk.original_key,
    )


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 1)


def _own_nightly(shrunk: Shrunk) -> list[NightlyRow]:
    """Return the row of the nightly with which the failure was found, if it was one."""
    commit = shrunk.on_main
    if commit is None:
        return []
    program = Subject.ORIGINAL if shrunk.case == shrunk.original else Subject.REDUCED
    if not isinstance(shrunk.case, KernelCase):
        program = Subject.IR
    original = Verdict.SAME if shrunk.original and program is Subject.REDUCED else None
    return [
        NightlyRow(
            commit.nightly, Verdict.SAME, program=program, original=original, commit=commit.hash, date=commit.date
        )
    ]


def _sizes(shrunk: Shrunk) -> Sizes:
    before = shrunk.finding.case
    after = shrunk.case
    tokens = None
    if isinstance(before, KernelCase) and isinstance(after, KernelCase):
        tokens = (source_tokens(before.source), source_tokens(after.source))
    return Sizes(tokens, shrunk.ir.operations if shrunk.ir else None)


def _config_rows(suspect: Suspect, explanation: Explanation) -> list[ConfigRow]:
    derived = {index: dict(values) for index, values in enumerate(suspect.config_arguments) if values}
    return [
        ConfigRow(dict(config), explanation.configs.get(index), derived.get(index))
        for index, config in enumerate(suspect.configs)
    ]

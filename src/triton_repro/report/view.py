"""A bundle as its readers see it. It needs only the bundle's files, so a report can be made anew on any machine."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from triton_repro.model.case import Case, KernelCase, ir_of
from triton_repro.model.description import describe_programs, describe_run
from triton_repro.model.failure import Verdict
from triton_repro.model.kinds import words_for
from triton_repro.model.manifest import ConditionRow, PassRow
from triton_repro.report import wording
from triton_repro.report.bundle.archive import Bundle
from triton_repro.report.construct import Construct, construct_of
from triton_repro.report.releases import ReleaseClaims, ReleaseWording
from triton_repro.report.title import search_link, title

_DIFFED_LINES = 4000  # difflib is quadratic
_IR_LANGUAGES = {".mlir": "mlir", ".ll": "llvm"}
_OUTCOMES = {
    Verdict.SAME: "same failure",
    Verdict.OTHER: "another error",
    Verdict.UNKNOWN: "can't tell",
    None: "not tried",
}


@dataclass(frozen=True)
class PassView:
    stage: str
    name: str
    failed: bool
    text: str  # its diff; for the pass that failed, its input

    @property
    def did_nothing(self) -> bool:
        return not (self.text or self.failed)


class View:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.manifest = bundle.typed_manifest
        self.failure = bundle.failure
        self.is_kernel = isinstance(bundle.case, KernelCase)
        self.words = words_for(bundle.failure)
        self.run = describe_run(bundle.case, self.manifest.triton)
        is_reduced = self.manifest.complete is not False
        construct = construct_of(bundle.case, self.manifest.conditions) if is_reduced else Construct()
        self.title = title(self.failure, self.run.name, construct)
        self.search_link = search_link(self.failure, construct, self.manifest.kernel)
        self.kernel = case_text(bundle.case)
        self.original = case_text(bundle.original) if bundle.original else None
        self.ir = self.file_text(self.manifest.ir_file)
        self.release_wording = ReleaseWording.of(self.manifest, is_ir=not self.is_kernel)
        self.releases = self._release_claims()
        self.workarounds = [wording.workaround(row, self.manifest) for row in self.manifest.workarounds if row.change]

    def _release_claims(self) -> ReleaseClaims:
        if self.manifest.is_of_a_nightly:
            return self.release_wording.claims_beside_main(self.manifest.releases)
        return self.release_wording.claims(self.manifest.releases, self.manifest.triton.version)

    def file_text(self, name: str | None) -> str | None:
        """Return the text of one of the bundle's files, or None if it has no such file."""
        if name is None or name not in self.bundle.files:
            return None
        return self.bundle.files[name].decode(errors="replace")

    def failure_text(self, frames: int) -> str:
        return "\n".join(wording.failure_lines(self.failure, self.bundle.timeout, frames))

    def outcome_text(self, outcome: Verdict | None) -> str:
        """Word an outcome for the cell of a table."""
        return self.words.verbs.good if outcome is Verdict.OK else _OUTCOMES[outcome]

    @property
    def introduction(self) -> str:
        """Say what the script does, and what it needs."""
        if self.words.success is None:
            return self.run.introduction
        shows = f"This script compiles a kernel {self.run.where}, and exits with 1 while it has this problem."
        return f"{shows} It needs only Triton, and no GPU."

    @property
    def ir_language(self) -> str:
        """Return the language of the reduced IR, as GitHub names it."""
        return _IR_LANGUAGES.get(PurePosixPath(self.manifest.ir_file or "").suffix, "text")

    @property
    def ir_test(self) -> str | None:
        """Say how the reduced IR ends with a release that has the fix."""
        row = self.manifest.ir_test
        return wording.ir_test(row, self.manifest.ir_file) if row and self.manifest.ir_file else None

    @property
    def measurements(self) -> list[str]:
        """Return the sentences on what was learned of a launch, a limit or a condition."""
        launch = self.manifest.launch
        of_launch = launch.summary if launch else ()
        return [*of_launch, *self.manifest.summary]

    @property
    def triggers(self) -> list[ConditionRow]:
        """Return the conditions that the failure depends on."""
        return [row for row in self.manifest.conditions if row.matters]

    @property
    def did_not_help(self) -> str | None:
        """Name the conditions that the failure does not depend on. What helps the original is not among them."""
        helping = {name for row in self.manifest.workarounds for name in [*row.change, *(row.sets or ())]}
        rows = [row for row in self.manifest.conditions if row.matters is False and row.name not in helping]
        return wording.did_not_help(rows) if rows else None

    @property
    def on_main(self) -> str | None:
        """Say what the latest nightly that was asked shows."""
        nightlies = self.manifest.nightlies
        return self.release_wording.of_nightly(nightlies[-1]) if nightlies else None

    @property
    def bisect_sentences(self) -> Sequence[str]:
        return wording.bisect_sentences(self.manifest.bisect) if self.manifest.bisect else ()

    @property
    def side_finds(self) -> list[tuple[str, str]]:
        """Return the file of each other failure, and that failure in one line."""
        return [(row.script, words_for(row.failure.loaded).in_one_line) for row in self.manifest.side_finds]

    @property
    def sizes(self) -> str | None:
        """Say what became smaller, as in `912 to 74 tokens and 310 to 9 operations of IR`."""
        size = self.manifest.size
        steps = []
        for unit, counts in [("tokens", size.source_tokens), ("operations of IR", size.ir_ops)]:
            before, after = counts or (0, 0)
            if after < before:
                steps.append(f"{before:,} to {after:,} {unit}")
        return " and ".join(steps) or None

    @property
    def how_much_is_left(self) -> str | None:
        """Say how much of the user's input the case holds, if its reduction was cut short."""
        if self.manifest.complete is not False:
            return None
        what = "kernel" if self.is_kernel else "IR"
        counts = self.manifest.size.source_tokens if self.is_kernel else self.manifest.size.ir_ops
        before, after = counts or (0, 0)
        if self.manifest.holds_original or after >= before:
            return f"The reduction was cut short, so the script holds the whole original {what}, unreduced."
        unit = "tokens" if self.is_kernel else "operations"
        return (
            f"The reduction was cut short, so the script holds {after / before:.0%} of the original {what} "
            f"({after:,} of {before:,} {unit})."
        )

    @property
    def caveats(self) -> list[str]:
        """Return what a reader must know before trusting or sharing the bundle."""
        caveats = []
        if self.failure.blames_kernel and self.words.blame:
            caveats.append(self.words.blame)
        if self.bundle.failure_rate < 1:
            caveats.append(f"It is flaky: about {self.bundle.failure_rate:.0%} of runs fail.")
        if left := self.how_much_is_left:
            caveats.append(left)
        if self.bundle.original:
            caveats.append("The bundle also holds the whole original, in original/.")
        if self.manifest.verified is False:
            caveats.append("The script was not verified in a fresh process.")
        programs = describe_programs(self.manifest.programs or {}, self.bundle.case)
        return [*caveats, *self.manifest.caveats, *programs]

    @property
    def environment(self) -> list[tuple[str, str]]:
        """Return the name and the value of each known fact of where the failure was seen."""
        facts = {
            **self.run.environment,
            "Python": self.manifest.machine.python,
            "Platform": self.manifest.machine.platform,
            "Variables": " ".join(f"{name}={value}" for name, value in self.bundle.case.environment),
        }
        return [(name, value) for name, value in facts.items() if value]

    @property
    def passes(self) -> list[PassView]:
        """Return the pipeline. Neighbours of one stage that changed nothing are one entry."""
        merged: list[PassView] = []
        for step in self._each_pass():
            if merged and step.did_nothing and merged[-1].did_nothing and merged[-1].stage == step.stage:
                merged[-1] = replace(merged[-1], name=f"{merged[-1].name}, {step.name}")
            else:
                merged.append(step)
        return merged

    def _each_pass(self) -> list[PassView]:
        rows = self.manifest.passes
        inputs = [self.file_text(row.file) or "" for row in rows]
        outputs = [*inputs[1:], ""]
        return [_pass_view(row, before, after) for row, before, after in zip(rows, inputs, outputs, strict=False)]


def case_text(case: Case) -> str:
    """Return the IR, or the kernel's source without its imports of Triton."""
    if not isinstance(case, KernelCase):
        return ir_of(case).text
    return re.sub(r"\A(?:(?:import|from) triton[\w., ]*\n|\n)*", "", case.source).rstrip("\n")


def _pass_view(row: PassRow, before: str, after: str) -> PassView:
    text = ""
    if row.failed:
        text = before
    elif row.changed:
        text = _diff(row, before.splitlines(), after.splitlines())
    return PassView(row.stage, row.pass_name or f"make {row.stage}", row.failed, text)


def _diff(row: PassRow, old: Sequence[str], new: Sequence[str]) -> str:
    if max(len(old), len(new)) > _DIFFED_LINES:
        return f"Too long to compare here: see {row.file} and the file after it."
    if not new:
        return ""
    lines = list(difflib.unified_diff(old, new, n=2, lineterm=""))
    return "\n".join(lines[2:])  # without the names of the two files

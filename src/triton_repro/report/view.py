"""A bundle as its readers see it. It needs only the bundle's files, so a report can be made anew on any machine."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass, replace

from triton_repro.model.case import Case, KernelCase, ir_of
from triton_repro.model.description import describe_run
from triton_repro.model.kinds import words_for
from triton_repro.model.manifest import PassRow
from triton_repro.report import wording
from triton_repro.report.bundle.archive import Bundle
from triton_repro.report.releases import ReleaseClaims

_DIFFED_LINES = 4000  # difflib is quadratic


@dataclass(frozen=True)
class PassView:
    stage: str
    name: str
    failed: bool
    text: str  # its diff; for the pass that failed, its input


class View:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.failure = bundle, bundle.failure
        self.manifest = known = bundle.known
        self.run = describe_run(bundle.case, known.triton)
        self.words = words_for(bundle.failure)
        self.verbs = self.words.verbs
        if self.words.success:
            shows = f"This script compiles a kernel {self.run.where}, and exits with 1 while it has this problem."
            self.run = replace(self.run, introduction=f"{shows} It needs only Triton, and no GPU.")
        self.title = wording.title(self.failure, self.run.name)
        self.kernel, self.ir = kernel_text(bundle.case), self.text(known.ir_file)
        self.original = kernel_text(bundle.original) if bundle.original else None
        self.workarounds = [wording.workaround(row, known) for row in known.workarounds if row.change]
        self.needed = [row for row in known.conditions if row.matters]
        self.idle = [wording.condition_name(row) for row in known.conditions if row.matters is False]
        self.releases = ReleaseClaims(
            known.releases, known.triton.version, not isinstance(bundle.case, KernelCase), self.verbs
        )
        self.release_sentence, self.is_fixed = self.releases.text, self.releases.fixed_in is not None
        self.launch_sentences = [*(known.launch.summary if known.launch else ()), *known.summary]
        self.side_finds = [(row.script, words_for(row.failure.loaded).in_one_line) for row in known.side_finds]

    def text(self, name: str | None) -> str | None:
        return self.bundle.files[name].decode(errors="replace") if name and name in self.bundle.files else None

    def failure_text(self, frames: int) -> str:
        return "\n".join(wording.failure_lines(self.failure, self.bundle.timeout, frames))

    @property
    def sizes(self) -> str | None:
        """`912 to 74 tokens and 310 to 9 operations of IR`"""
        sizes = self.manifest.size
        pairs = {"tokens": sizes.source_tokens or (0, 0), "operations of IR": sizes.ir_ops or (0, 0)}
        steps = [f"{before:,} to {after:,} {unit}" for unit, (before, after) in pairs.items() if after < before]
        return " and ".join(steps) or None

    @property
    def how_much_is_left(self) -> str | None:
        """Say how much of the user's input the case holds, if its reduction was cut short."""
        if self.manifest.complete is not False:
            return None
        if isinstance(self.bundle.case, KernelCase):
            what, unit, sizes = "kernel", "tokens", self.manifest.size.source_tokens
        else:
            what, unit, sizes = "IR", "operations", self.manifest.size.ir_ops
        before, after = sizes or (0, 0)
        if self.manifest.holds_original or after >= before:
            return f"The reduction was cut short, so the script holds the whole original {what}, unreduced."
        return (
            f"The reduction was cut short, so the script holds {after / before:.0%} of the original {what} "
            f"({after:,} of {before:,} {unit})."
        )

    @property
    def caveats(self) -> list[str]:
        rate = self.bundle.failure_rate
        caveats = [
            self.words.blame if self.failure.blames_kernel else None,
            f"It is flaky: about {rate:.0%} of runs fail." if rate < 1 else None,
            self.how_much_is_left,
            "The bundle also holds the whole original, in original/." if self.bundle.original else None,
            "The script was not verified in a fresh process." if self.manifest.verified is False else None,
        ]
        return [*filter(None, caveats), *self.manifest.caveats]

    @property
    def environment(self) -> list[tuple[str, str]]:
        machine, switches = self.manifest.machine, " ".join(map("=".join, self.bundle.case.environment))
        facts = {**self.run.environment, "Python": machine.python, "Platform": machine.platform, "Variables": switches}
        return [(name, value) for name, value in facts.items() if value]

    @property
    def passes(self) -> list[PassView]:
        """Neighbours that changed nothing are one entry."""
        merged: list[PassView] = []
        for step in self._passes():
            if merged and not (step.text or step.failed or merged[-1].text) and merged[-1].stage == step.stage:
                merged[-1] = replace(merged[-1], name=f"{merged[-1].name}, {step.name}")
            else:
                merged.append(step)
        return merged

    def _passes(self) -> list[PassView]:
        rows = self.manifest.passes
        texts = [self.text(row.file) or "" for row in rows]
        return [
            PassView(
                row.stage,
                row.pass_name or f"make {row.stage}",
                row.failed,
                before if row.failed else _diff(row, before, after) if row.changed else "",
            )
            for row, before, after in zip(rows, texts, [*texts[1:], ""], strict=False)
        ]


def kernel_text(case: Case) -> str:
    """Without its imports of Triton."""
    if not isinstance(case, KernelCase):
        return ir_of(case).text
    return re.sub(r"\A(?:(?:import|from) triton[\w., ]*\n|\n)*", "", case.source).rstrip("\n")


def _diff(row: PassRow, before: str, after: str) -> str:
    old, new = before.splitlines(), after.splitlines()
    if max(len(old), len(new)) > _DIFFED_LINES:
        return f"Too long to compare here: see {row.file} and the file after it."
    return "\n".join(list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]) if new else ""

"""Prints what is known beyond the failure, for `shrink` and `show` alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from triton_repro.cli.terminal import Terminal
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.manifest import ConfigRow, Manifest
from triton_repro.model.renaming import restore_names
from triton_repro.report import wording
from triton_repro.report.releases import Sentence, paragraph
from triton_repro.report.title import in_short
from triton_repro.report.view import View, case_text

_FAILING = (Verdict.SAME, Verdict.OTHER)


def print_case(case: Case, terminal: Terminal) -> None:
    terminal.code(case_text(case), "python" if isinstance(case, KernelCase) else "text")


class Findings:
    """Prints each finding once, however often it is given."""

    def __init__(self, terminal: Terminal) -> None:
        self.old_names: Mapping[str, str] = {}  # these undo --anonymize, for the user
        self.releases_told: set[str] = set()
        self._terminal = terminal
        self._sentences_told: set[str] = set()
        self._has_told_a_workaround = False
        self._has_told_configs = False
        self._has_told_a_fix = False

    def note_as_told(self, sentences: Sequence[str]) -> None:
        self._sentences_told.update(sentences)

    def print_all(self, view: View, releases: Sequence[Sentence]) -> None:
        """Print measurements, triggers, workarounds and releases."""
        for sentence in view.measurements:
            if sentence not in self._sentences_told:
                self._terminal.result(sentence)
        self._print_triggers(view)
        self.print_workarounds(view.manifest)
        self.print_releases(releases)

    def print_side_finds(self, manifest: Manifest, left_out: Sequence[tuple[Failure, Path]] = ()) -> None:
        """Print the other failures in the bundle, and those whose script is `left_out` of it."""
        finds = [(row.failure.loaded, f"Its script is {row.script} in the bundle.") for row in manifest.side_finds]
        for failure, script in left_out:
            finds.append((failure, f"Its script holds more of your kernel, so it is not in the bundle: {script}"))
        if finds:
            self._terminal.result("Changed copies of the kernel showed other failures. You need not act on them:")
        for failure, where in finds:
            self._terminal.result(f"  {in_short(failure)}")
            self._terminal.result(f"    {where}")

    def print_workarounds(self, manifest: Manifest) -> None:
        sentences = [wording.workaround(row, manifest) for row in manifest.workarounds if row.change]
        if new := [sentence for sentence in sentences if sentence not in self._sentences_told]:
            self._terminal.result(self._workarounds_heading(len(new)), "bold")
            self._has_told_a_workaround = True
        for sentence in new:
            self._terminal.result(f"  {self._named(sentence)}", "green")
        self._sentences_told.update(new)
        if any(row.outcome for row in manifest.autotune) and not self._has_told_configs:
            self._has_told_configs = True
            self._print_configs(manifest.autotune)

    def print_releases(self, sentences: Sequence[Sentence]) -> None:
        new = [each for each in sentences if each.about not in self.releases_told]
        untold = [each for each in new if each.text not in self._sentences_told]
        names_the_fix = any(each.is_of_the_fix for each in untold)
        if untold:
            lead = "More releases were tried. " if names_the_fix and self._has_told_a_fix else ""
            self._terminal.result(lead + self._named(paragraph(untold)), "bold")
        self._has_told_a_fix |= names_the_fix
        self._sentences_told.update(each.text for each in untold)
        self.releases_told.update(each.about for each in new if each.about)

    def _workarounds_heading(self, count: int) -> str:
        if count == 1:
            which = "Another workaround" if self._has_told_a_workaround else "Workaround"
            return f"{which}, checked with the original kernel:"
        which = "Other workarounds" if self._has_told_a_workaround else "Workarounds"
        return f"{which}, each checked with the original kernel:"

    def _print_triggers(self, view: View) -> None:
        if view.triggers:
            self._terminal.result("What the reduced kernel's failure depends on:", "bold")
        for row in view.triggers:
            self._terminal.result(f"  {self._named(wording.condition(row))}")
        if view.did_not_help:
            self._terminal.result(self._named(view.did_not_help))

    def _print_configs(self, rows: Sequence[ConfigRow]) -> None:
        """Print the autotuner's configs that fail, and the list of the others, ready to paste."""
        terminal = self._terminal
        if all(row.outcome in _FAILING for row in rows):
            terminal.result(wording.all_configs_fail(rows), "bold")
            return
        which = "this one fails" if sum(row.outcome in _FAILING for row in rows) == 1 else "these fail"
        terminal.result(f"Of the autotuner's {len(rows)} configs, {which}:", "bold")
        others = []
        for row in rows:
            config = self._named(wording.config_text(row.config))
            if row.outcome in _FAILING:
                comment = "  # in another way" if row.outcome is Verdict.OTHER else ""
                terminal.result(f"    {config}{comment}")
            else:
                comment = "" if row.outcome is Verdict.OK else "  # not checked"
                others.append(f"    {config},{comment}")
        terminal.result("Use this list instead (keep any pre_hook of yours):", "bold")
        terminal.code("\n".join(["configs=[", *others, "]"]))

    def _named(self, text: str) -> str:
        return restore_names(text, self.old_names)

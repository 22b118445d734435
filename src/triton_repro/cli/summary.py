"""What `shrink` tells the user: the failure, a workaround, the releases and the reduced case, each as it is known."""

import json
import linecache
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from triton_repro.cli.findings import Findings, print_case
from triton_repro.cli.next_step import (
    how_to_reduce_further,
    is_worth_reporting,
    lacks_data,
    newest_without_a_fix,
    next_step,
    what_was_not_tried,
    what_was_skipped,
)
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.parts import Audience, ShrinkResult
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.description import describe_run
from triton_repro.model.evidence import outcome_text
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Finding
from triton_repro.model.kinds import words_for
from triton_repro.model.launch import STAGE
from triton_repro.model.outcome import Evidence, Outcome
from triton_repro.model.renaming import restore_names
from triton_repro.model.shrunk import Explanation, Shrunk
from triton_repro.report.contents import first_manifest
from triton_repro.report.privacy import home_paths_in, traces_of_this_machine
from triton_repro.report.releases import ReleaseWording
from triton_repro.report.view import View, case_text
from triton_repro.system.saved import keep_script

_VERDICT_LINES = 10


def _print_failure(finding: Finding, terminal: Terminal) -> None:
    """Print what failed and where, before its reduction begins."""
    words = words_for(finding.failure, finding.timeout)
    for text, style in _failing_line(finding):
        terminal.result(text, style)
    terminal.result(words.headline, "bold red")
    for line in [*words.details, *_circumstances(finding)]:
        terminal.result(f"  {line}")
    for note in filter(None, [words.blame, *finding.suspect.notes, *finding.suspect.caveats]):
        terminal.result(note, "yellow")
    if finding.others:
        terminal.result("The program has other failures. Choose one with --pick N:")
    for number, other, its_failure in finding.others:
        terminal.result(f"  {number}. {other.kernel}: {words_for(its_failure).headline}")


def _print_verdict(finding: Finding, terminal: Terminal) -> list[str]:
    """Print who is to blame for a failure on the GPU, and then as much as fits. Return the notes that were printed."""
    verdict, *notes = finding.suspect.notes
    words = words_for(finding.failure, finding.timeout)
    # The message of a wrong result tells what the script compares, and the notes say more.
    what = words.headline if finding.failure.kind is Kind.MISMATCH else words.in_one_line
    lines = [(verdict, "bold red"), *_failing_line(finding), (f"{what} ({'; '.join(_circumstances(finding))})", "")]
    notes = [*notes, *finding.suspect.caveats][: _VERDICT_LINES - len(lines)]
    for text, style in [*lines, *((note, "yellow") for note in notes)]:
        terminal.result(text, style)
    return [verdict, *notes]


def _failing_line(finding: Finding) -> list[tuple[str, str]]:
    """Return the place of the failure and its source, each with a style."""
    if isinstance(finding.case, KernelCase) and (place := finding.case.origins.get(finding.failure.line or 0)):
        source = linecache.getline(place.file, place.line).strip()
        return [(f"{_short_path(place.file)}, line {place.line}:", "bold"), (f"    {source}", "")]
    return []


def _circumstances(finding: Finding) -> list[str]:
    suspect = finding.suspect
    lines = []
    if finding.failure.frame:
        lines.append(f"in {_function_and_place(finding.failure)}")
    label = describe_run(finding.case, finding.triton.stored).label
    lines.append(f"kernel {suspect.kernel}, {label}" if suspect.kernel else label)
    if suspect.config:
        settings = ", ".join(f"{name}={value}" for name, value in suspect.config.items())
        lines.append(f"autotune config: {settings}")
    if finding.rate < 1:
        lines.append(f"It is flaky: about {finding.rate:.0%} of compiles fail.")
    return lines


def _function_and_place(failure: Failure) -> str | None:
    location = next((frame.location for frame in failure.stack if frame.function == failure.frame), None)
    return f"{failure.frame} ({location})" if location else failure.frame


class Summary(Audience):
    """Prints each part of the answer once, as it comes."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._findings = Findings(terminal)
        self._paths_told: set[str] = set()
        self._case_told: str | None = None
        self._places_told = ""

    def failure(self, finding: Finding) -> None:
        if finding.failure.stage == STAGE:
            self._findings.note_as_told(_print_verdict(finding, self._terminal))
        else:
            _print_failure(finding, self._terminal)

    def first_answer(self, finding: Finding, so_far: Explanation, old_names: Mapping[str, str] | None) -> None:
        manifest = first_manifest(finding, so_far)
        self._findings.old_names = old_names or {}
        self._findings.print_workarounds(manifest)
        self._print_paths(so_far)
        claims = ReleaseWording.of(manifest).claims(manifest.releases, manifest.triton.version)
        self._findings.print_releases([each for each in claims.sentences if each.about])  # more are yet to be tried

    def reduced(self, case: Case) -> None:
        terminal = self._terminal
        text = case_text(case)
        if text == self._case_told:  # only its arguments or options have changed
            return
        terminal.result()
        if self._case_told:
            terminal.result("Further checks have changed the kernel above, so the bundle has this one:")
        self._case_told = text
        print_case(case, terminal)
        places = _places(case)
        if places and places != self._places_told:
            terminal.result(f"It comes from {places}.")
        self._places_told = places

    def written(self, result: ShrinkResult) -> None:
        terminal = self._terminal
        shrunk = result.shrunk
        view = View(result.bundle)
        self._findings.old_names = shrunk.old_names or {}
        told = set(self._findings.releases_told)
        self._findings.print_all(view, view.releases.of_tried)
        self._print_paths(shrunk.explanation)
        _print_messages_left_out(result, view, terminal, told)
        if not view.workarounds and shrunk.explanation.complete and isinstance(shrunk.original, KernelCase):
            terminal.result("No workaround was found.")
        self._findings.print_side_finds(view.manifest, _keep_side_finds_left_out(result))
        _print_notes(shrunk, terminal)

        terminal.result()
        _print_cost(shrunk, view, terminal)
        _print_what_it_may_give_away(result, terminal)
        _print_written(result, terminal)

    def close(self, result: ShrinkResult) -> None:
        """Print what the newest release has added, and what to do next."""
        terminal = self._terminal
        view = View(result.bundle)
        told = set(self._findings.releases_told)
        self._findings.print_releases(view.releases.of_tried)
        _print_messages_left_out(result, view, terminal, told)
        if skipped := what_was_skipped(result, view):
            terminal.result(skipped)
        ir_test = view.manifest.ir_test
        if view.ir_test and ir_test and (ir_test.starts_earlier or ir_test.outcome in (Verdict.SAME, Verdict.OTHER)):
            terminal.result(view.ir_test)
        if is_worth_reporting(result.shrunk, view):
            if untried := what_was_not_tried(result.shrunk, view):
                terminal.result(untried, "yellow")
            elif newest := newest_without_a_fix(result.shrunk, view):
                terminal.result(f"{newest} is the newest release that pip offers.")
            terminal.result(f"Is it reported already? {view.search_link}")
        if result.shrunk.has_stopped_early and result.shrunk.complete:
            terminal.result(how_to_reduce_further(result))
        terminal.result(f"Next: {next_step(result, view)}")

    def _print_paths(self, explanation: Explanation) -> None:
        for program, path in explanation.paths.items():
            if program not in self._paths_told:
                self._paths_told.add(program)
                self._terminal.result(f"On this machine, {program} is {path}")


def _print_messages_left_out(result: ShrinkResult, view: View, terminal: Terminal, told: set[str]) -> None:
    """Print why the original fails on releases that were not `told` before. The bundle lacks that: it may quote it."""
    if result.bundle.original:
        return
    what = "kernel" if view.is_kernel else "IR"
    unexplained = set(view.releases.unexplained) - told
    for version, evidence in sorted(result.shrunk.explanation.releases.items()):
        if str(version) in unexplained and (outcome := _own_outcome_of_original(evidence)):
            message = restore_names(outcome_text(outcome, evidence.success), result.shrunk.old_names or {})
            terminal.result(f"With Triton {version}, your original {what} fails with: {message}")
            terminal.result(f"  This message is not saved in {result.path}.")


def _own_outcome_of_original(evidence: Evidence) -> Outcome | None:
    """Return how the original ended, unless the reduced case ended with the same message."""
    if evidence.of_original is None:
        return None
    original = evidence.of_original.outcome
    reduced = evidence.answer.outcome
    if original.failure and reduced.failure and original.failure.message == reduced.failure.message:
        return None
    return original


def _keep_side_finds_left_out(result: ShrinkResult) -> list[tuple[Failure, Path]]:
    """Save in the cache the scripts that the bundle may not hold, and return each with its failure."""
    kept = []
    for find in result.shrunk.explanation.side_finds:
        if find.script.encode() not in result.bundle.files.values() and (script := keep_script(find.script)):
            kept.append((find.failure, script))
    return kept


def _print_notes(shrunk: Shrunk, terminal: Terminal) -> None:
    if shrunk.launch and shrunk.launch.advice:
        terminal.result(shrunk.launch.advice, "yellow")
    for problem in shrunk.problems:
        terminal.result(f"Note: {problem.what} {problem.fix}", "yellow")


def _print_cost(shrunk: Shrunk, view: View, terminal: Terminal) -> None:
    cost = f"{shrunk.probes:,} tries and {shrunk.seconds:.1f} s"
    terminal.result(f"Reduced from {view.sizes}, in {cost}." if view.sizes else f"It took {cost}.")
    left = [view.how_much_is_left]
    if shrunk.explanation.was_cut_short:
        left.append("The search for workarounds, triggers and releases was not finished.")
    if any(left):
        cause = "was interrupted" if shrunk.interrupted else "ran out of budget"
        terminal.result(" ".join([f"The run {cause}.", *filter(None, left)]), "yellow")


def _print_what_it_may_give_away(result: ShrinkResult, terminal: Terminal) -> None:
    for path, file in home_paths_in(result.bundle.files).items():
        terminal.result(f"{file} holds the path {path}. Read it before you attach the bundle.", "yellow")
    case_json = json.dumps(result.shrunk.case.to_json(), ensure_ascii=False)
    for trace in traces_of_this_machine([case_json]):
        terminal.result(f"repro.py may show {trace}. Read it before you attach the bundle.", "yellow")


def _print_written(result: ShrinkResult, terminal: Terminal) -> None:
    if not result.shrunk.verified:
        terminal.result(f"Wrote {result.path} (not verified).", "bold yellow")
        return
    how = "with your tensors, which it leaves out" if lacks_data(result.shrunk) else "in a fresh process"
    terminal.result(f"Wrote {result.path} (verified {how}).", "bold green")


def _places(case: Case) -> str:
    """Name the lines of the user's files that are left in the case, as in `kernel.py, lines 32, 41-45`."""
    if not isinstance(case, KernelCase):
        return ""
    lines_by_file: dict[str, list[int]] = {}
    for file, line in sorted(set(case.origins.values())):
        lines_by_file.setdefault(_short_path(file), []).append(line)
    places = []
    for file, lines in lines_by_file.items():
        noun = "line" if len(lines) == 1 else "lines"
        places.append(f"{file}, {noun} {_ranges(lines)}")
    return "; ".join(places)


def _ranges(numbers: Iterable[int]) -> str:
    """Write sorted numbers as `32, 41-45`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _short_path(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative

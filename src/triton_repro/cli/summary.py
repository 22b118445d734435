"""What `shrink` tells the user: the failure as soon as it is known, and the result at the end."""

import json
import linecache
import os
import shlex
from collections.abc import Iterable

from triton_repro.cli import options
from triton_repro.cli.findings import print_case, print_findings
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.shrink import ShrinkResult
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.description import describe_run
from triton_repro.model.evidence import outcome_text
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Finding
from triton_repro.model.kinds import words_for
from triton_repro.model.outcome import Evidence, Outcome
from triton_repro.model.renaming import restore_names
from triton_repro.model.shrunk import Shrunk
from triton_repro.report.privacy import home_paths_in, traces_of_this_machine
from triton_repro.report.title import search_link
from triton_repro.report.view import View
from triton_repro.system.saved import keep_script


def print_failure(finding: Finding, terminal: Terminal) -> None:
    """Print what failed and where, before its reduction begins."""
    words = words_for(finding.failure, finding.timeout)
    _print_failing_line(finding, terminal)
    terminal.result(words.headline, "bold red")
    for line in [*words.details, *_circumstances(finding)]:
        terminal.result(f"  {line}")
    for note in filter(None, [words.blame, *finding.suspect.notes, *finding.suspect.caveats]):
        terminal.result(note, "yellow")
    if finding.others:
        terminal.result("The program has other failures. Choose one with --pick N:")
    for number, other, its_failure in finding.others:
        terminal.result(f"  {number}. {other.kernel}: {words_for(its_failure).headline}")


def _print_failing_line(finding: Finding, terminal: Terminal) -> None:
    if isinstance(finding.case, KernelCase) and (place := finding.case.origins.get(finding.failure.line or 0)):
        terminal.result(f"{_short_path(place.file)}, line {place.line}:", "bold")
        terminal.result(f"    {linecache.getline(place.file, place.line).strip()}")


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


def print_summary(result: ShrinkResult, terminal: Terminal) -> None:
    """Print the reduced case, what was learned of it, and what to do next."""
    shrunk = result.shrunk
    view = View(result.bundle)
    terminal.result()
    print_case(view, terminal)
    if places := _places(shrunk.case):
        terminal.result(f"It comes from {places}.")
    print_findings(view, terminal, shrunk.old_names)
    for program, path in shrunk.explanation.paths.items():
        terminal.result(f"On this machine, {program} is {path}")
    _print_messages_left_out(result, view, terminal)
    if not view.workarounds and shrunk.explanation.complete and isinstance(shrunk.original, KernelCase):
        terminal.result(f"No single change was found with which your kernel {view.words.verbs.good}.")
    _print_crashes_left_out(result, terminal)
    _print_notes(shrunk, terminal)

    terminal.result()
    _print_cost(shrunk, view, terminal)
    _print_what_it_may_give_away(result, terminal)
    _print_written(result, terminal)
    if _is_worth_reporting(shrunk, view):
        terminal.result(f"Is it reported already? {search_link(shrunk.failure)}")
    terminal.result(f"Next: {_next_step(result, view)}")


def _print_messages_left_out(result: ShrinkResult, view: View, terminal: Terminal) -> None:
    """Print why the original fails on other releases. The bundle lacks that, since it may quote the original."""
    if result.bundle.original:
        return
    what = "kernel" if view.is_kernel else "IR"
    for version, evidence in sorted(result.shrunk.explanation.releases.items()):
        if str(version) in view.releases.unexplained and (outcome := _own_outcome_of_original(evidence)):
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


def _print_crashes_left_out(result: ShrinkResult, terminal: Terminal) -> None:
    for find in result.shrunk.explanation.side_finds:
        if find.script.encode() not in result.bundle.files.values() and (script := keep_script(find.script)):
            terminal.result(f"Another crash: {words_for(find.failure).in_one_line}")
            terminal.result(f"  Its script holds more of your kernel, so it is not in the bundle: {script}")


def _print_notes(shrunk: Shrunk, terminal: Terminal) -> None:
    if shrunk.launch and shrunk.launch.advice:
        terminal.result(shrunk.launch.advice, "yellow")
    for problem in shrunk.problems:
        terminal.result(f"Note: {problem.what} {problem.fix}", "yellow")


def _print_cost(shrunk: Shrunk, view: View, terminal: Terminal) -> None:
    cost = f"{shrunk.probes:,} probes and {shrunk.seconds:.1f} s"
    terminal.result(f"Reduced from {view.sizes}, in {cost}." if view.sizes else f"It took {cost}.")
    if not shrunk.complete:
        cause = "was interrupted" if shrunk.interrupted else "ran out of budget"
        terminal.result(f"The run {cause}. {view.how_much_is_left}", "yellow")


def _print_what_it_may_give_away(result: ShrinkResult, terminal: Terminal) -> None:
    for path, file in home_paths_in(result.bundle.files).items():
        terminal.result(f"{file} holds the path {path}. Read it before you attach the bundle.", "yellow")
    case_text = json.dumps(result.shrunk.case.to_json(), ensure_ascii=False)
    for trace in traces_of_this_machine([case_text]):
        terminal.result(f"repro.py may show {trace}. Read it before you attach the bundle.", "yellow")


def _print_written(result: ShrinkResult, terminal: Terminal) -> None:
    if not result.shrunk.verified:
        terminal.result(f"Wrote {result.path} (not verified).", "bold yellow")
        return
    how = "with your tensors, which it leaves out" if _lacks_data(result.shrunk) else "in a fresh process"
    terminal.result(f"Wrote {result.path} (verified {how}).", "bold green")


def _lacks_data(shrunk: Shrunk) -> bool:
    return shrunk.launch is not None and shrunk.launch.lacks_data


def _is_worth_reporting(shrunk: Shrunk, view: View) -> bool:
    """Return whether the result is finished, and may be a bug of the compiler."""
    if not shrunk.complete or view.releases.refused_by:
        return False
    if shrunk.failure.kind is Kind.RESOURCES and shrunk.advice:
        return False
    return not (shrunk.failure.blames_kernel or (shrunk.launch and shrunk.launch.blames_kernel))


def _next_step(result: ShrinkResult, view: View) -> str:
    if not result.shrunk.complete:
        return _how_to_go_on(result, view)
    bundle = shlex.quote(str(result.path))
    releases = view.releases
    if releases.fixed_in:
        upgrade = f"upgrade Triton to {releases.fixed_in}" if releases.refused_by else "upgrade Triton"
        return f"{upgrade}. To report it all the same, `repro show {bundle} issue.md` prints the text."
    if result.shrunk.advice:
        return result.shrunk.advice
    if releases.refused_by:
        return f"change the kernel or its launch so that {releases.refused_by} accepts it. This needs no report."
    step = f"paste what `repro show {bundle} issue.md` prints into an issue, and attach the bundle."
    if view.run.uses_triton:
        step += f" `repro versions {bundle}` tries every release."
    return step


def _how_to_go_on(result: ShrinkResult, view: View) -> str:
    if _lacks_data(result.shrunk):
        return "run it again with a larger --budget."
    again = shlex.join([str(result.path), *options.typed_flags("python", "repo", "triton", "baseline")])
    return f"go on with `repro shrink {again}`, on {view.run.machine}."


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

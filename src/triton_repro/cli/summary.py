"""What `shrink` tells the user: the failure as soon as it is known, and the result at the end."""

from __future__ import annotations

import json
import linecache
import os
import shlex
from collections.abc import Callable

from triton_repro.cli import options
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.shrink import ShrinkResult
from triton_repro.model.case import Case, KernelCase
from triton_repro.model.description import describe_run
from triton_repro.model.failure import Kind, Verdict
from triton_repro.model.finding import Finding
from triton_repro.model.kinds import words_for
from triton_repro.model.manifest import LaunchRow
from triton_repro.model.renaming import restore_names
from triton_repro.report import wording
from triton_repro.report.privacy import home_paths_in, traces_of_this_machine
from triton_repro.report.view import View
from triton_repro.system.saved import keep_script


def print_failure(finding: Finding, terminal: Terminal) -> None:
    failure, suspect, case = finding.failure, finding.suspect, finding.case
    if isinstance(case, KernelCase) and (place := case.origins.get(failure.line or 0)):
        terminal.result(f"{_short_path(place.file)}, line {place.line}:", "bold")
        terminal.result(f"    {linecache.getline(place.file, place.line).strip()}")
    words = words_for(failure, finding.timeout)
    run = describe_run(case, finding.triton.stored)
    terminal.result(words.headline, "bold red")
    for line in words.details:
        terminal.result(f"  {line}")
    if failure.frame:
        location = next((frame.location for frame in failure.stack if frame.function == failure.frame), None)
        terminal.result(f"  in {failure.frame}" + (f" ({location})" if location else ""))
    kernel = f"kernel {suspect.kernel}, " if suspect.kernel else ""
    terminal.result(f"  {kernel}{run.label}")
    if suspect.config:
        terminal.result("  autotune config: " + ", ".join(f"{name}={value}" for name, value in suspect.config.items()))
    if finding.rate < 1:
        terminal.result(f"  It is flaky: about {finding.rate:.0%} of compiles fail.")
    for note in filter(None, [words.blame, *suspect.notes, *suspect.caveats]):
        terminal.result(note, "yellow")
    if finding.others:
        terminal.result("The program has other failures. Choose one with --pick N:")
        for number, other, its_failure in finding.others:
            terminal.result(f"  {number}. {other.kernel}: {words_for(its_failure).headline}")


def print_summary(result: ShrinkResult, terminal: Terminal) -> None:
    shrunk, view = result.shrunk, View(result.bundle)
    launch = view.manifest.launch or LaunchRow()
    terminal.result()
    terminal.code(view.kernel, "python" if isinstance(shrunk.case, KernelCase) else "text")
    if places := _places(shrunk.case):
        terminal.result(f"It comes from {places}.")
    print_findings(view, terminal, lambda text: restore_names(text, shrunk.old_names or {}))
    for program, path in shrunk.explanation.paths.items():
        terminal.result(f"On this machine, {program} is {path}")
    for version, evidence in sorted(shrunk.explanation.releases.items()):
        if str(version) in view.releases.unexplained and evidence.withheld not in (view.release_sentence or ""):
            reason = restore_names(evidence.withheld, shrunk.old_names or {})
            terminal.result(f"What {version} says of your own input, which the bundle leaves out: {reason}")
    if not view.workarounds and shrunk.explanation.complete and isinstance(shrunk.original, KernelCase):
        terminal.result(f"No single change was found with which your kernel {words_for(shrunk.failure).verbs.good}.")
    for find in shrunk.explanation.side_finds:
        if find.script.encode() not in result.bundle.files.values() and (script := keep_script(find.script)):
            terminal.result(f"Another crash: {words_for(find.failure).in_one_line}")
            terminal.result(f"  Its script holds more of your kernel, so it is not in the bundle: {script}")
    if launch.advice:
        terminal.result(launch.advice, "yellow")
    for problem in shrunk.problems:
        terminal.result(f"Note: {problem.what} {problem.fix}", "yellow")

    terminal.result()
    reduced = f"Reduced from {view.sizes}, in" if view.sizes else "It took"
    terminal.result(f"{reduced} {shrunk.probes:,} probes and {shrunk.seconds:.1f} s.")
    if not shrunk.complete:
        cause = "was interrupted" if shrunk.interrupted else "ran out of budget"
        terminal.result(f"The run {cause}. {view.how_much_is_left}", "yellow")
    for path, file in home_paths_in(result.bundle.files).items():
        terminal.result(f"{file} holds the path {path}. Read it before you attach the bundle.", "yellow")
    for trace in traces_of_this_machine([json.dumps(shrunk.case.to_json(), ensure_ascii=False)]):
        terminal.result(f"repro.py may show {trace}. Read it before you attach the bundle.", "yellow")
    how = "with your tensors, which it leaves out" if launch.data == "left out" else "in a fresh process"
    checked = f"verified {how}" if shrunk.verified else "not verified"
    terminal.result(f"Wrote {result.path} ({checked}).", "bold green" if shrunk.verified else "bold yellow")
    if (
        shrunk.complete
        and not shrunk.failure.blames_kernel
        and not (shrunk.advice and shrunk.failure.kind is Kind.RESOURCES)
        and launch.blame != "kernel"
        and not view.releases.refused_by
    ):
        terminal.result(f"Is it reported already? {wording.search_link(shrunk.failure)}")
    terminal.result(f"Next: {_next_step(result, view)}")


def print_findings(view: View, terminal: Terminal, named: Callable[[str], str] = str) -> None:
    """What the bundle knows beyond the failure. `named` gives the user's own names back."""
    for sentence in view.launch_sentences:
        terminal.result(sentence)
    if view.needed:
        terminal.result("What the reduced kernel's failure depends on:", "bold")
    for row in view.needed:
        terminal.result(f"  {named(wording.condition(row))}")
    if view.idle:
        terminal.result(named(f"It fails alike with the other values that were tried for {', '.join(view.idle)}."))
    if view.workarounds:
        terminal.result("Workarounds, each checked with the original kernel:", "bold")
    for sentence in view.workarounds:
        terminal.result(f"  {named(sentence)}", "green")
    if any(row.outcome for row in view.manifest.autotune):
        _print_configs(
            [(named(wording.config_text(row.config)), row.outcome) for row in view.manifest.autotune], terminal
        )
    if view.release_sentence:
        terminal.result(named(view.release_sentence), "bold")
    for script, description in view.side_finds:
        terminal.result(f"Another crash: {description}")
        terminal.result(f"  Its script is {script} in the bundle.")


def _print_configs(configs: list[tuple[str, Verdict | None]], terminal: Terminal) -> None:
    failing = [(text, outcome) for text, outcome in configs if outcome in ("same", "other")]
    terminal.result(f"Of the autotuner's {len(configs)} configs, these fail:", "bold")
    for text, outcome in failing:
        terminal.result(f"    {text}" + ("  # in another way" if outcome == "other" else ""))
    if rest := [(text, outcome) for text, outcome in configs if (text, outcome) not in failing]:
        terminal.result("The list without them (keep any pre_hook of yours):", "bold")
        lines = [f"    {text}," + ("" if outcome == "ok" else "  # not checked") for text, outcome in rest]
        terminal.code("\n".join(["configs=[", *lines, "]"]))


def _places(case: Case) -> str:
    """`kernel.py, lines 32, 41-45`"""
    by_file: dict[str, list[list[int]]] = {}
    origins = case.origins.values() if isinstance(case, KernelCase) else ()
    for file, line in sorted({(place.file, place.line) for place in origins}):
        runs = by_file.setdefault(_short_path(file), [])
        if runs and runs[-1][-1] == line - 1:
            runs[-1][1:] = [line]
        else:
            runs.append([line])
    spelled = {file: ", ".join("-".join(map(str, run)) for run in runs) for file, runs in by_file.items()}
    return "; ".join(f"{file}, line{'' if lines.isdigit() else 's'} {lines}" for file, lines in spelled.items())


def _next_step(result: ShrinkResult, view: View) -> str:
    bundle, launch = shlex.quote(str(result.path)), view.manifest.launch
    if not result.shrunk.complete:
        if launch and launch.data == "left out":
            return "run it again with a larger --budget."
        again = shlex.join([str(result.path), *options.typed_flags("python", "repo", "triton", "baseline")])
        return f"go on with `repro shrink {again}`, on {view.run.machine}."
    if result.shrunk.advice and not view.is_fixed:
        return result.shrunk.advice
    if view.releases.refused_by and not view.is_fixed:
        return f"change the kernel or its launch so that {view.releases.refused_by} accepts it. This needs no report."
    if view.is_fixed:
        upgrade = f"upgrade Triton to {view.releases.fixed_in}" if view.releases.refused_by else "upgrade Triton"
        return f"{upgrade}. To report it all the same, `repro show {bundle} issue.md` prints the text."
    releases = f" `repro versions {bundle}` tries every release." * view.run.uses_triton
    return f"paste what `repro show {bundle} issue.md` prints into an issue, and attach the bundle.{releases}"


def _short_path(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative

"""`repro scan`: its options, and what it prints."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from triton_repro import api
from triton_repro.cli import options
from triton_repro.cli.main import INTERRUPTED
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.scan import ScanStopped
from triton_repro.model.targets import parse_target
from triton_repro.scan import wording
from triton_repro.scan.summary import Gap, Problem, Scan

_PROBLEMS_SHOWN = 20
_ROWS_SHOWN = 5
_WIDTH = 160
_INDENT = " " * 17  # to below a problem's headline


@click.command("scan", cls=options.InputCommand, short_help="What would another GPU or Triton break?")
@click.argument("path", metavar="[SCRIPT] [-- COMMAND]", required=False, type=click.Path())
@click.option("--target", "targets", metavar="TARGET", multiple=True, help="Such as cuda:90. Repeat it for more.")
@click.option(
    "--triton",
    "tritons",
    metavar="VERSION|PATH",
    multiple=True,
    help="A release or a folder. Repeat it for more; the first is the one in use today.",
)
@options.python
@options.repo
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), default="scan", help="The folder to write. Default: scan."
)
@click.option("--only-new", is_flag=True, help="Count only the problems that the first Triton does not have.")
@click.option(
    "--accept",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Do not count what this earlier scan.json already lists.",
)
@click.option("--max-configs", type=click.IntRange(1), metavar="N", help="Compile only N configs of each autotuner.")
@click.option("--shrink", is_flag=True, help="Also write a bundle for each problem that counts.")
@click.option("--budget", type=options.Seconds(0), help="With --shrink: the time for reducing each problem.")
@click.option("--no-explain", is_flag=True, help="With --shrink: skip triggers, workarounds and other releases.")
@options.when
@options.baseline
@options.check
@options.allow_writes
@options.jobs
@options.timeout
@options.memory
@options.cluster
@options.offline
@options.as_json
def command(path: str | None, output: Path, *, as_json: bool, **flags: Any) -> int:
    """Compile every kernel that a command launches, for each target and with each Triton, with no GPU.

    Failures are grouped by bug. The folder gets report.html, junit.xml, scan.json and the command's output. Results
    are cached, so a second scan compiles only what has changed. --memory holds for the command too.

    \b
    Examples:
      repro scan --target cuda:90 --target hip:gfx942 -- pytest tests
      repro scan --target cuda:90 --triton 3.6.0 --triton 3.9.0 --only-new -- pytest tests
      repro scan --target cuda:90 --accept known.json --max-configs 4 -- pytest tests
      repro scan train.py --target cuda:80 --when 'spills > 0'

    Exits with 0 when there is no problem, 1 when there is one, 2 on bad input, and 125 when none was
    seen but part of the work could not be done. After Ctrl-C or SIGTERM, it writes what it has and exits with 130.
    """
    shrink = flags.pop("shrink")
    budget = flags.pop("budget")
    explain = not flags.pop("no_explain")
    if not shrink and (budget is not None or not explain):
        raise click.UsageError("--budget and --no-explain are for the bundles. Add --shrink, or leave them out.")
    source = options.input_from(path)
    targets = [parse_target(target) for target in flags.pop("targets")]
    own = {name: flags.pop(name) for name in ("tritons", "only_new", "cluster", "accept", "max_configs")}
    settings = options.settings_from(flags)
    with Terminal(as_json=as_json) as terminal:
        try:
            found = api.scan(
                source,
                output,
                settings,
                terminal,
                targets=targets,
                shrink=shrink,
                budget=budget,
                explain=explain,
                **own,
            )
            code = found.exit_code
        except ScanStopped as stopped:
            found = stopped.scan
            code = INTERRUPTED
        _print_problems(found, output, terminal)
        _print_not_counted(found, terminal)
        _print_changes(found, terminal)
        _print_gaps(found, terminal)
        _print_not_covered(found, terminal)
        _print_verdict(found, output, terminal)
        if as_json:
            terminal.json(found.to_json())
    return code


def _print_problems(scan: Scan, folder: Path, terminal: Terminal) -> None:
    numbered = list(enumerate(scan.problems, 1))
    numbered.sort(key=lambda row: (not scan.counts(row[1]), row[1].is_old))
    for number, problem in numbered[:_PROBLEMS_SHOWN]:
        title = f"{number:2}  {problem.category:11}  {_mark(problem)}{wording.headline(problem)}"
        terminal.result(title, "bold red" if scan.counts(problem) else "bold")
        for line in _details(problem, scan, folder):
            terminal.result(_INDENT + _one_line(line))
    _print_how_many_more(len(scan.problems) - _PROBLEMS_SHOWN, terminal)


def _mark(row: Problem | Gap) -> str:
    if row.accepted:
        return "Accepted: "
    return "NEW: " if row.new else ""


def _details(problem: Problem, scan: Scan, folder: Path) -> Iterator[str]:
    if reason := problem.failure.loaded.short_reason:
        yield reason
    if problem.failure.message:
        yield problem.failure.message
    elif problem.failure.frame:
        yield f"in {problem.failure.frame}"
    kernels = wording.first_of(problem.kernels) if problem.kernels else "outside a compile"
    yield f"{kernels} on {wording.where(problem)}"
    if problem.tests:
        yield wording.first_of(problem.tests)
    if spread := wording.spread(problem, scan):
        yield spread
    if beyond := wording.beyond_the_accepted(problem):
        yield beyond
    if problem.bundle:
        yield str(folder / problem.bundle)
    elif problem.no_bundle:
        yield f"No bundle: {problem.no_bundle}"


def _print_not_counted(scan: Scan, terminal: Terminal) -> None:
    if not scan.excused:
        return
    terminal.result("\nThese compiles fail, and do not count:", "bold")
    for row in scan.excused[:_ROWS_SHOWN]:
        terminal.result("  " + _one_line(f"{row.kernel} on {row.target} ({row.triton}): {row.why.value}"))
        terminal.result("    " + _one_line(row.message), "dim")
    _print_how_many_more(len(scan.excused) - _ROWS_SHOWN, terminal)


def _print_changes(scan: Scan, terminal: Terminal) -> None:
    if not scan.changes:
        return
    terminal.result(f"\nThe largest changes from Triton {scan.tritons[0]}:", "bold")
    for change in scan.changes[:_ROWS_SHOWN]:
        place = f"{change.target}, {change.triton}: {change.kernel}({change.compile})"
        terminal.result("  " + _one_line(f"{change.measure} {wording.amounts(change)} on {place}"))
    _print_how_many_more(len(scan.changes) - _ROWS_SHOWN, terminal)


def _print_gaps(scan: Scan, terminal: Terminal) -> None:
    if not scan.gaps:
        return
    terminal.result(f"\nNot complete: {wording.gap_counts(scan)}.", "bold yellow")
    causes = wording.gaps_by_cause(scan)
    for gap, where, names in causes[:_ROWS_SHOWN]:
        terminal.result(f"  {_mark(gap)}{wording.GAPS[gap.kind]}: {_one_line(wording.first_of(names))}, on {where}")
        terminal.result("    " + _one_line(gap.reason), "dim")
        if gap.place:
            terminal.result(f"    at {gap.place}", "dim")
    _print_how_many_more(len(causes) - _ROWS_SHOWN, terminal)


def _print_not_covered(scan: Scan, terminal: Terminal) -> None:
    if lines := wording.not_covered(scan):
        terminal.result("\nNot covered:", "bold")
        for line in lines:
            terminal.result("  " + _one_line(line))


def _print_verdict(scan: Scan, folder: Path, terminal: Terminal) -> None:
    terminal.result(f"\n{wording.verdict(scan)}.", "bold")
    terminal.result(
        f"Compiled {scan.compiled:,} now. Wrote report.html, junit.xml, scan.json and command.log to {folder}."
    )
    current = {problem.bundle for problem in scan.problems}
    if stale := sorted(name for name in scan.checksums if name not in current):
        terminal.result(f"Left from an earlier scan, whose problems may be others: {wording.first_of(stale)}.")


def _print_how_many_more(number: int, terminal: Terminal) -> None:
    if number > 0:
        terminal.result(f"  and {number:,} more, in the report", "dim")


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "..."

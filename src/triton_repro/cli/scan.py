from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from triton_repro import api
from triton_repro.cli import options
from triton_repro.cli.terminal import Terminal
from triton_repro.model.targets import parse_target
from triton_repro.scan import wording as words
from triton_repro.scan.summary import Problem, Scan

_PROBLEMS_SHOWN, _ROWS_SHOWN, _WIDTH = 20, 5, 160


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
@click.option("-o", "--output", type=click.Path(path_type=Path), default="scan", help="A folder. Default: scan.")
@click.option("--only-new", is_flag=True, help="A problem that the first Triton has too does not count.")
@click.option("--shrink", is_flag=True, help="Also write a bundle for each problem that counts.")
@click.option("--budget", type=options.Seconds(0), help="With --shrink: the time for reducing each problem.")
@click.option("--no-explain", is_flag=True, help="With --shrink: skip conditions, workarounds and other releases.")
@options.when
@options.baseline
@options.check
@options.allow_writes
@options.jobs
@options.timeout
@options.memory
@options.cluster
@options.as_json
def command(
    path: str | None,
    targets: tuple[str, ...],
    tritons: tuple[str, ...],
    output: Path,
    only_new: bool,
    shrink: bool,
    budget: float | None,
    no_explain: bool,
    cluster: str | None,
    as_json: bool,
    **settings: Any,
) -> int:
    """Compile every kernel that a command launches, for each target and with each Triton, with no GPU.

    Failures are grouped by bug. The folder gets report.html, junit.xml and scan.json. Results are cached, so a
    second scan compiles only what has changed.

    \b
    Examples:
      repro scan --target cuda:90 --target hip:gfx942 -- pytest tests
      repro scan --target cuda:90 --triton 3.6.0 --triton 3.9.0 --only-new -- pytest tests
      repro scan train.py --target cuda:80 --when 'spills > 0'

    Exits with 0 when there is no problem, 1 when there is one, 2 on bad input, and 125 when none was
    seen but part of the work could not be done.
    """
    if not shrink and (no_explain or budget is not None):
        raise click.UsageError("--budget and --no-explain are for the bundles. Add --shrink, or leave them out.")
    source = options.input_from(path)
    with Terminal(as_json=as_json) as terminal:
        found = api.scan(
            source,
            output,
            options.settings_from(settings),
            terminal,
            targets=list(map(parse_target, targets)),
            tritons=tritons,
            only_new=only_new,
            shrink=shrink,
            budget=budget,
            explain=not no_explain,
            cluster=cluster,
        )
        _print(found, output, terminal)
        if as_json:
            terminal.json(found.to_json())
    return found.exit_code


def _print(scan: Scan, folder: Path, terminal: Terminal) -> None:
    numbered = sorted(enumerate(scan.problems, 1), key=lambda row: not (row[1].new or row[1].may_be_new))
    for number, problem in numbered[:_PROBLEMS_SHOWN]:
        title = f"{number:2}  {problem.category:11}  {'NEW: ' * problem.new}{words.headline(problem)}"
        terminal.result(title, "bold red" if scan.counts(problem) else "bold")
        for line in filter(None, _details(problem, scan, folder)):
            terminal.result(" " * 17 + _short(line))
    _rest(len(scan.problems) - _PROBLEMS_SHOWN, terminal)
    _print_excused(scan, terminal)
    if scan.changes:
        terminal.result(f"\nThe largest changes from Triton {scan.tritons[0]}:", "bold")
    for change in scan.changes[:_ROWS_SHOWN]:
        place = f"{change.target}, {change.triton}: {change.kernel}({change.compile})"
        terminal.result("  " + _short(f"{change.measure} {words.amounts(change)} on {place}"))
    _rest(len(scan.changes) - _ROWS_SHOWN, terminal)
    if causes := words.gaps_by_cause(scan):
        terminal.result(f"\nNot complete: {words.gap_counts(scan)}.", "bold yellow")
    for gap, where, names in causes[:_ROWS_SHOWN]:
        mark = "NEW: " if gap.new else ""
        terminal.result(f"  {mark}{words.GAPS[gap.kind]}: {_short(words.first_of(names))}, on {where}")
        terminal.result(f"    {_short(gap.reason)}", "dim")
    _rest(len(causes) - _ROWS_SHOWN, terminal)
    terminal.result(f"\n{words.verdict(scan)}.", "bold")
    terminal.result(f"Compiled {scan.compiled:,} now. Wrote report.html, junit.xml and scan.json to {folder}.")
    if stale := sorted(scan.checksums.keys() - {problem.bundle for problem in scan.problems}):
        terminal.result(f"Left from an earlier scan, whose problems may be others: {words.first_of(stale)}.")


def _print_excused(scan: Scan, terminal: Terminal) -> None:
    if scan.excused:
        terminal.result("\nThese compiles fail, and do not count:", "bold")
    for row in scan.excused[:_ROWS_SHOWN]:
        terminal.result("  " + _short(f"{row.kernel} on {row.target} ({row.triton}): {row.why}"))
        terminal.result("    " + _short(row.message), "dim")
    _rest(len(scan.excused) - _ROWS_SHOWN, terminal)


def _details(problem: Problem, scan: Scan, folder: Path) -> list[str]:
    tests, kernels = problem.tests, problem.kernels
    return [
        problem.failure.message or (f"in {problem.failure.frame}" if problem.failure.frame else ""),
        f"{words.first_of(kernels) if kernels else 'outside a compile'} on {words.where(problem)}",
        words.first_of(tests) if tests else "",
        words.spread(problem, scan),
        str(folder / problem.bundle) if problem.bundle else f"No bundle: {problem.no_bundle}" * bool(problem.no_bundle),
    ]


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "..."


def _rest(number: int, terminal: Terminal) -> None:
    if number > 0:
        terminal.result(f"  and {number:,} more, in the report", "dim")

from __future__ import annotations

import itertools
import shlex
from typing import Any

import click

from triton_repro.api import ReleaseTable, versions
from triton_repro.cli import options, ranges
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.versions import Row
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Kind, Verdict
from triton_repro.model.kinds import words_for
from triton_repro.model.outcome import Subject
from triton_repro.report.releases import LATE_IR, name_of

_STYLES = {Verdict.SAME: "red", Verdict.OK: "green", Verdict.OTHER: "yellow", Verdict.UNKNOWN: "dim"}


@click.command("versions", cls=options.InputCommand, short_help="Which Triton releases have the failure?")
@click.argument("path", metavar="[INPUT] [-- ARGUMENTS]", required=False, type=click.Path())
@click.option("--only", metavar="OLD..NEW", help="Just these releases; either end may be left out.")
@ranges.package
@options.trust
@options.allow_writes
@options.for_many_compilers
def command(path: str | None, only: str | None, package: str, cluster: str | None, as_json: bool, **given: Any) -> int:
    """Compile a case on every release that pip offers for this Python: same, ok, other or unknown.

    INPUT is what `repro shrink` takes; the default is repro.zip, and a bundle keeps the table. Each release is
    fetched once, and takes up to 1 GB. Where a script fails in several ways, --triton names the release whose
    failure counts as `same`.

    \b
    Examples:
      repro versions
      repro versions kernel.py --target cuda:90 --only 3.4.0..
      repro versions --package fbtriton

    Exits with 0 when the table is written, and 2 on bad input.
    """
    first, last = (None, None) if only is None else ranges.split(only, open_ends=True)
    source, settings = options.input_from(path, "repro.zip"), options.settings_from(given)
    with Terminal(as_json=as_json) as terminal:
        try:
            table = versions(source, settings, terminal, package=package, first=first, last=last, cluster=cluster)
        except (NoFailure, Inconclusive) as error:  # with no case to compile, the input is of no use here
            raise ReproError(str(error)) from None
        _print(table, terminal)
        if step := _next_step(table):
            if table.subject is Subject.REDUCED and not any(row.stored and row.stored.original for row in table.rows):
                terminal.result("This machine lacks the original kernel, which may change at other releases.")
            terminal.result(f"Next: repro bisect {shlex.join([*step, *ranges.same_input(path)])}")
        if as_json:
            terminal.json(table.to_json())
    return 0


def _print(table: ReleaseTable, terminal: Terminal) -> None:
    if table.failure is None:
        terminal.result("No release crashes on this input.", "bold")
    else:
        terminal.result(f"same: {words_for(table.failure).headline}", "bold")
    width = max(len(row.version) for row in table.rows)
    for row in table.rows:
        is_plain = row.verdict in (Verdict.SAME, Verdict.OK) and not row.of_original
        detail = "" if is_plain and not (table.failure and words_for(table.failure).success) else row.detail
        if row.stored and row.stored.original not in (None, row.verdict):
            detail = f"{detail} ({name_of(table.subject, whole=True)}: {_of_original(row).value})".lstrip()
        terminal.result(f"  {row.version:{width}}  {row.verdict.value:7}  {detail}".rstrip(), _STYLES[row.verdict])
    if not table.failure or table.failure.kind is not Kind.TEST:  # a test is a program of its own
        terminal.result(f"These rows are of {name_of(table.subject)}.{f' {LATE_IR}' * (table.subject is Subject.IR)}")
    if table.reference and any(row.verdict is Verdict.OTHER for row in table.rows):
        terminal.result(f"`same` is the failure of {table.reference}. Follow another release's with --triton VERSION.")
    if table.saved_in:
        terminal.result(f"Saved in {table.saved_in}.")


def _of_original(row: Row) -> Verdict:
    """Where the original ran; otherwise the case's."""
    return (row.stored and row.stored.original) or row.verdict


def _next_step(table: ReleaseTable) -> list[str]:
    """Towards the latest change of outcome."""
    clear = [row for row in table.rows if _of_original(row) in (Verdict.SAME, Verdict.OK)]
    changes = [(old, new) for old, new in itertools.pairwise(clear) if _of_original(old) is not _of_original(new)]
    if not changes:
        return []
    old, new = changes[-1]
    return [f"{old.version}..{new.version}", *["--fixed"] * (_of_original(new) is Verdict.OK)]

"""The command line of `repro versions`."""

from __future__ import annotations

import itertools
import shlex
from typing import Any

import click

from triton_repro.api import versions
from triton_repro.cli import options, ranges
from triton_repro.cli.terminal import Terminal
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Kind, Verdict
from triton_repro.model.kinds import words_for
from triton_repro.model.outcome import Subject
from triton_repro.model.release_table import ReleaseTable, Row
from triton_repro.report.releases import LATE_IR, name_of

_CLEAR = (Verdict.SAME, Verdict.OK)
_STYLES = {Verdict.SAME: "red", Verdict.OK: "green", Verdict.OTHER: "yellow", Verdict.UNKNOWN: "dim"}


@click.command("versions", cls=options.InputCommand, short_help="Which Triton releases have the failure?")
@click.argument("path", metavar="[INPUT] [-- ARGUMENTS]", required=False, type=click.Path())
@click.option("--only", metavar="OLD..NEW", help="Just these releases; either end may be left out.")
@ranges.package
@options.trust
@options.allow_writes
@options.for_many_compilers
def command(
    path: str | None, only: str | None, package: str, cluster: str | None, *, as_json: bool, **given: Any
) -> int:
    """Try a failing kernel with every release of Triton that pip offers for this Python.

    Each release gets one word: `same` (this failure), `ok`, `other` (another failure) or `unknown`.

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
    first, last = (None, None) if only is None else ranges.split(only)
    source = options.input_from(path, "repro.zip")
    settings = options.settings_from(given)
    with Terminal(as_json=as_json) as terminal:
        try:
            table = versions(source, settings, terminal, package=package, first=first, last=last, cluster=cluster)
        except (NoFailure, Inconclusive) as error:  # with no case to compile, the input is of no use here
            raise ReproError(str(error)) from None
        _print(table, terminal)
        _suggest_a_bisect(table, path, terminal)
        if as_json:
            terminal.json(table.to_json())
    return 0


def _print(table: ReleaseTable, terminal: Terminal) -> None:
    terminal.result(_headline(table), "bold")
    width = max(len(row.version) for row in table.rows)
    for row in table.rows:
        line = f"  {row.version:{width}}  {row.verdict.value:7}  {_detail(row, table)}"
        terminal.result(line.rstrip(), _STYLES[row.verdict])
    if not table.failure or table.failure.kind is not Kind.TEST:  # a test is a program of its own
        warning = f" {LATE_IR}" if table.subject is Subject.IR else ""
        terminal.result(f"These rows are of {name_of(table.subject)}.{warning}")
    if table.reference and any(row.verdict is Verdict.OTHER for row in table.rows):
        terminal.result(f"`same` is the failure of {table.reference}. Follow another release's with --triton VERSION.")
    if table.saved_in:
        terminal.result(f"Saved in {table.saved_in}.")


def _headline(table: ReleaseTable) -> str:
    if table.failure:
        return f"same: {words_for(table.failure).headline}"
    if all(row.verdict is Verdict.OK for row in table.rows):
        return "No release crashes on this input."
    return "No crash was seen, but only the releases marked `ok` are known to work."


def _detail(row: Row, table: ReleaseTable) -> str:
    """Return what a row says beyond its verdict."""
    parts = []
    is_plain = row.verdict in _CLEAR and not row.of_original
    has_measures = table.failure is not None and words_for(table.failure).success
    if has_measures or not is_plain:
        parts.append(row.detail)
    if row.original_verdict and row.original_verdict is not row.verdict:
        parts.append(f"({name_of(table.subject, whole=True)}: {row.original_verdict.value})")
    return " ".join(parts).lstrip()


def _suggest_a_bisect(table: ReleaseTable, path: str | None, terminal: Terminal) -> None:
    """Print the command that looks into the latest change of outcome, if there is one."""
    for old, new in itertools.pairwise(table.rows):
        if _crashes(old, table) and _refuses(new, table):
            terminal.result(f"{old.version} crashes where {new.version} has an error message. That is a fix.")
            if table.failure and table.failure.is_a_clear_error:
                return
    clear = [row for row in table.rows if _users_verdict(row) in _CLEAR]
    changes = [(old, new) for old, new in itertools.pairwise(clear) if _users_verdict(old) is not _users_verdict(new)]
    if not changes:
        return
    old, new = changes[-1]
    if table.subject is Subject.REDUCED and not any(row.original_verdict for row in table.rows):
        terminal.result("This machine lacks the original kernel, which may change at other releases.")
    words = ranges.joined(old.version, new.version, fixed=_users_verdict(new) is Verdict.OK)
    terminal.result(f"Next: repro bisect {shlex.join([*words, *ranges.same_input(path, 'package')])}")


def _crashes(row: Row, table: ReleaseTable) -> bool:
    if _users_verdict(row) is Verdict.SAME:
        return table.failure is not None and table.failure.is_fatal
    return row.stored is not None and row.stored.original_crashed


def _refuses(row: Row, table: ReleaseTable) -> bool:
    if _users_verdict(row) is Verdict.SAME:
        return table.failure is not None and table.failure.is_a_clear_error
    return row.stored is not None and (row.stored.original_refused if row.original_verdict else row.stored.refused)


def _users_verdict(row: Row) -> Verdict:
    """Return the original kernel's verdict where it ran, and otherwise the case's."""
    return row.original_verdict or row.verdict

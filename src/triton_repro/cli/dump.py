"""The command line of `repro dump`."""

from __future__ import annotations

import shlex
import textwrap
from pathlib import Path
from typing import Any

import click

from triton_repro.cli import options
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.dump import Dumped, dump
from triton_repro.model.codec import Json, encode
from triton_repro.model.kinds import kind_of, words_for
from triton_repro.report.dump_folder import INDEX, status

_STYLES = {"FAILED": "bold red", "unchanged": "dim"}
_OTHERS_SHOWN = 10


@click.command("dump", cls=options.InputCommand, short_help="Write the IR before every pass, up to the failing one.")
@click.argument("path", metavar="[INPUT] [-- ARGUMENTS]", required=False, type=click.Path())
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="passes",
    metavar="DIR",
    help="The folder to write. Default: passes.",
)
@options.target
@options.python
@options.triton
@options.repo
@options.timeout
@options.memory
@click.option("--pick", type=click.IntRange(1), metavar="N", help="If the program has several compiles, dump number N.")
@click.option("--tool", metavar="CMD", help="For IR: compile with this triton-opt-like command.")
@options.trust
@options.allow_writes
@options.offline
@options.as_json
def command(*, path: str | None, output: Path, as_json: bool, **settings: Any) -> int:
    """Write the IR before every pass of every stage into numbered files.

    It works whether or not the compile fails. It marks the pass that failed, and those that changed
    nothing. INPUT is as for `shrink`, and repro.zip by default.

    \b
    Examples:
      repro dump kernel.py --target cuda:90 -o passes
      repro dump repro.zip --triton 3.9.0 -o passes-3.9
      repro dump --pick 2 -- pytest tests/test_op.py

    Exits with 0 when the files are written, and 2 on bad input.
    """
    source = options.input_from(path, "repro.zip")
    with Terminal(as_json=as_json) as terminal:
        dumped = dump(source, output, options.settings_from({**settings, "jobs": 1}), terminal)
        _print_passes(dumped, terminal)
        _print_other_compiles(dumped, terminal)
        _print_folder(dumped, output, terminal)
        if as_json:
            terminal.json(_json(dumped, output))
    return 0


def _print_passes(dumped: Dumped, terminal: Terminal) -> None:
    """List the passes, and say how the compile ended."""
    for step in dumped.passes:
        terminal.result(f"{status(step):<10} {step.name}", _STYLES.get(status(step), ""))
    failure = dumped.outcome.failure
    if failure:
        terminal.result(words_for(failure).headline, "bold red")
    if failure and failure.text:
        terminal.result(textwrap.indent(failure.text, "  "))
    if dumped.outcome.unknown:
        terminal.result(f"It stopped: {dumped.outcome.unknown.rstrip('.')}.", "yellow")
    for note in dumped.suspect.notes:
        terminal.result(note, "yellow")


def _print_other_compiles(dumped: Dumped, terminal: Terminal) -> None:
    if not dumped.others:
        return
    terminal.result(f"This is `{dumped.suspect.kernel}`. Choose another of the program's compiles with --pick N:")
    for number, other in dumped.others[:_OTHERS_SHOWN]:
        terminal.result(f"  {number}. {other.kernel}")
    if len(dumped.others) > _OTHERS_SHOWN:
        terminal.result(f"  and so on, up to {len(dumped.others) + 1}.")


def _print_folder(dumped: Dumped, folder: Path, terminal: Terminal) -> None:
    """Say what was written, and what to do with it."""
    failure = dumped.outcome.failure
    if not dumped.passes:
        terminal.result(f"No pass ran, so {folder} holds only {INDEX}.")
        return
    terminal.result(f"Wrote {len(dumped.passes)} files of IR and {INDEX} to {folder}.", "bold green")
    if failure and kind_of(failure).is_quick:  # a slow stage may have no one slow pass
        words = [str(folder / dumped.passes[-1].name), *options.typed_flags("python", "repo", "triton", "tool")]
        terminal.result(f"Next: reduce it with `repro shrink {shlex.join(words)}`.")


def _json(dumped: Dumped, folder: Path) -> Json:
    failure = dumped.outcome.failure
    return {
        "folder": str(folder),
        "kernel": dumped.suspect.kernel,
        "target": str(dumped.suspect.case.target),
        "failure": failure and failure.to_json(),
        "unknown": dumped.outcome.unknown,
        "passes": encode([written.row for written in dumped.passes]),
    }

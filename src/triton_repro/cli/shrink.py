"""The command line of `repro shrink`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from triton_repro.cli import options
from triton_repro.cli.main import INTERRUPTED
from triton_repro.cli.summary import Summary
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.shrink import shrink
from triton_repro.system.interrupts import interrupts_held


@click.command(
    "shrink", cls=options.InputCommand, short_help="Find a workaround, and write a small reproducer to repro.zip."
)
@click.argument("path", metavar="[INPUT] [-- ARGUMENTS]", required=False, type=click.Path())
@options.target
@options.python
@options.triton
@options.repo
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="repro.zip",
    help="The bundle to write. Default: repro.zip.",
)
@options.jobs
@click.option("--budget", type=options.Seconds(0), help="Stop after this time, with the best result so far.")
@options.timeout
@options.memory
@click.option(
    "--pick", type=click.IntRange(1), metavar="N", help="If the program has several failures, reduce number N."
)
@click.option("--tool", metavar="CMD", help="For IR: compile with this triton-opt-like command.")
@click.option("--include-original", is_flag=True, help="Put the unreduced kernel and its IR into the bundle.")
@click.option(
    "--include-data",
    is_flag=True,
    default=None,
    help="For a failure on the GPU: put real tensor contents into the bundle, if it needs them.",
)
@click.option("--anonymize", is_flag=True, help="Rename the kernel's functions, arguments and variables.")
@click.option(
    "--fetch-newest/--no-fetch-newest",
    default=None,
    envvar="REPRO_FETCH_NEWEST",
    help="Once the bundle is written, see whether the newest release has fixed it. Default: yes.",
)
@click.option("--no-explain", is_flag=True, help="Skip triggers, workarounds and other releases.")
@options.when
@options.baseline
@options.check
@options.trust
@options.allow_writes
@options.offline
@options.as_json
def command(  # noqa: PLR0913 - one for each option
    *,
    path: str | None,
    output: Path,
    budget: float | None,
    include_original: bool,
    anonymize: bool,
    fetch_newest: bool | None,
    no_explain: bool,
    as_json: bool,
    **settings: Any,
) -> int:
    """Find the Triton kernel that fails, look for a workaround, and make the kernel small.

    The result is a bundle, repro.zip, to attach to a bug report.

    \b
    Examples:
      repro shrink train.py                        # on a GPU: also wrong results and faults
      repro shrink train.py --target cuda:90       # with no GPU; cuda:90 is an H100
      repro shrink train.py -- --batch 8           # with the script's arguments
      repro shrink -- pytest tests/test_op.py      # any command
      repro shrink crash.log --triton 3.6.0        # with another release of Triton
      repro shrink train.py --anonymize            # hide the names in a private kernel

    INPUT is a script, a notebook, IR, a log, an issue's text, a file that torch.compile wrote, or a bundle.
    A bundle's Python code is run, so take bundles only from people whom you trust.

    Exits with 0 when the bundle is written, 1 when the input does not fail, 2 on bad input, and
    125 when the failure does not happen again outside your program.
    """
    if fetch_newest and not options.typed_flags("fetch_newest"):
        fetch_newest = None  # the variable gives the default, and asks for nothing
    if fetch_newest and no_explain:
        raise click.UsageError("--no-explain tries no other release. Leave out either it or --fetch-newest.")
    source = options.input_from(path)
    with Terminal(as_json=as_json) as terminal:
        summary = Summary(terminal)
        result = shrink(
            source,
            output,
            options.settings_from(settings),
            terminal,
            budget=budget,
            include_original=include_original,
            anonymize=anonymize,
            explain=not no_explain,
            fetch_newest=fetch_newest,
            on_failure=summary.failure,
            audience=summary,
        )
        with interrupts_held():
            summary.close(result)
            if as_json:
                terminal.json(result.bundle.manifest)
    return INTERRUPTED if result.shrunk.interrupted else 0

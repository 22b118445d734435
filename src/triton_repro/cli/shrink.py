"""The command line of `repro shrink`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from triton_repro.cli import options
from triton_repro.cli.main import INTERRUPTED
from triton_repro.cli.summary import print_failure, print_summary
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.shrink import shrink
from triton_repro.system.interrupts import interrupts_held


@click.command("shrink", cls=options.InputCommand, short_help="Reduce a failure and write repro.zip.")
@click.argument("path", metavar="[INPUT] [-- ARGUMENTS]", required=False, type=click.Path())
@options.target
@options.python
@options.triton
@options.repo
@click.option("-o", "--output", type=click.Path(path_type=Path), default="repro.zip", help="Default: repro.zip.")
@options.jobs
@click.option("--budget", type=options.Seconds(0), help="Stop reducing by then, and write the best so far.")
@options.timeout
@options.memory
@click.option("--pick", type=click.IntRange(1), metavar="N", help="Reduce the Nth of a program's distinct failures.")
@click.option("--tool", metavar="CMD", help="For IR: compile with this triton-opt-like command.")
@click.option("--include-original", is_flag=True, help="Put the unreduced kernel and its IR into the bundle.")
@click.option(
    "--include-data",
    is_flag=True,
    default=None,
    help="For a failure on the GPU: put real tensor contents into the bundle, if it needs them.",
)
@click.option("--anonymize", is_flag=True, help="Rename the kernel's functions, arguments and variables.")
@click.option("--fetch-newest", is_flag=True, help="Also try the newest release, and fetch it if need be.")
@click.option("--no-explain", is_flag=True, help="Skip conditions, workarounds and other releases.")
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
    fetch_newest: bool,
    no_explain: bool,
    as_json: bool,
    **settings: Any,
) -> int:
    """Catch a Triton failure, reduce it, and write a verified bundle to attach to an issue.

    INPUT is a script, a notebook, IR, a log, an issue's text, a file that Inductor wrote, or a bundle.
    After `--` come the script's arguments, or a whole command. A bundle's Python is run, so take
    bundles only from people whom you trust.

    \b
    Examples:
      repro shrink kernel.py --target cuda:90
      repro shrink train.py --triton 3.6.0 --target hip:gfx942 -- --batch 8
      repro shrink -- pytest tests/test_op.py -k bf16
      repro shrink crash.ttgir
      repro shrink train.py    # on a GPU: also faults, hangs and wrong results
      repro shrink kernel.py --anonymize --fetch-newest

    Exits with 0 when the bundle is written, 1 when the input does not fail, 2 on bad input, and
    125 when the failure cannot be reproduced in isolation.
    """
    if fetch_newest and no_explain:
        raise click.UsageError("--no-explain tries no other release. Leave out either it or --fetch-newest.")
    source = options.input_from(path)
    with Terminal(as_json=as_json) as terminal:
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
            on_failure=lambda finding: print_failure(finding, terminal),
        )
        with interrupts_held():
            print_summary(result, terminal)
            if as_json:
                terminal.json(result.bundle.manifest)
    return INTERRUPTED if result.shrunk.interrupted else 0

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from triton_repro.bundle.archive import read_bundle
from triton_repro.cli import options
from triton_repro.cli.terminal import Terminal
from triton_repro.describe import headline
from triton_repro.errors import BrokenToolchain
from triton_repro.failure import Outcome, Verdict
from triton_repro.oracle.oracle import Answer, judge
from triton_repro.oracle.prober import Limits, Prober
from triton_repro.settings import DEFAULT_TIMEOUT
from triton_repro.toolchains.choose import choose_toolchain

_EXIT_CODES = {Verdict.OK: 0, Verdict.SAME: 1, Verdict.OTHER: 125, Verdict.UNKNOWN: 125}


@click.command("run", short_help="Does a bundle still fail the same way?")
@click.argument("path", metavar="BUNDLE", type=click.Path(path_type=Path), default="repro.zip")
@options.target
@options.python
@options.triton
@options.timeout
@options.memory
@options.as_json
def command(path: Path, as_json: bool, **given: Any) -> int:
    """Compile a bundle's case, and compare the outcome with its recorded failure.

    This runs the Python of the bundle's author.

    \b
    Examples:
      repro run repro.zip --triton 3.9.0
      git bisect run sh -c 'make || exit 125; repro run repro.zip'

    Exits with 0 when every stage compiles, 1 on the same failure, 2 on bad input, and 125 on another
    failure or when it cannot tell.
    """
    settings, bundle = options.settings_from(given), read_bundle(path)
    with Terminal(as_json) as terminal:
        toolchain = choose_toolchain(settings.python, settings.triton, terminal.say)
        limits = Limits(settings.timeout or bundle.timeout or DEFAULT_TIMEOUT, settings.memory)
        try:
            with Prober(toolchain, limits=limits) as prober:
                if settings.target:
                    outcome = prober.examine(replace(bundle.case, target=settings.target))
                else:
                    outcome = prober.examine(bundle.case, script=bundle.script)
                answer = judge(bundle.failure, outcome)
        except BrokenToolchain as error:
            answer = Answer(Verdict.UNKNOWN, Outcome(unknown=str(error)))
        failure = answer.outcome.failure
        detail = headline(failure) if failure else answer.outcome.unknown or "every stage compiled"
        terminal.result(f"{answer.verdict.value}: {detail}")
        if as_json:
            terminal.json({"outcome": answer.verdict.value, "detail": detail, "failure": failure and failure.to_json()})
    return _EXIT_CODES[answer.verdict]

"""`repro doctor`"""

from __future__ import annotations

from typing import Any

import click

from triton_repro import api
from triton_repro.cli import options
from triton_repro.cli.terminal import Terminal


@click.command("doctor", short_help="What is wrong with this installation?")
@options.target
@options.python
@options.triton
@options.offline
@options.as_json
def command(*, as_json: bool, **settings: Any) -> int:
    """Check a Triton installation for faults that look like compiler bugs, and say how to fix each.

    It looks for distributions that are installed over each other, changed files, a Triton that torch
    does not pin, a release older than the GPU, a missing ptxas or linker, and stray variables.

    \b
    Examples:
      repro doctor
      repro doctor --python ~/envs/train/bin/python --target cuda:120

    Exits with 0 when nothing is wrong, 1 when something is, and 2 on bad usage.
    """
    with Terminal(as_json=as_json) as terminal:
        problems = api.doctor(options.settings_from(settings), terminal)
        for problem in problems:
            terminal.result(problem.what, "bold yellow")
            terminal.result(f"  Fix: {problem.fix}")
        if not problems:
            terminal.result("Nothing is wrong with this installation.", "bold green")
        if as_json:
            terminal.json({"problems": [problem.to_json() for problem in problems]})
    return 1 if problems else 0

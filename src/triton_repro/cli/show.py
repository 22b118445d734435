from __future__ import annotations

import itertools
import os
import stat
import sys
from pathlib import Path

import click

from triton_repro.cli import options
from triton_repro.cli.summary import print_findings
from triton_repro.cli.terminal import Terminal, printable
from triton_repro.model.case import KernelCase
from triton_repro.model.errors import ReproError
from triton_repro.report import wording
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.report.bundle.code import code_beside_the_kernel, files_with_code
from triton_repro.report.view import View

_FRAMES = 6


@click.command("show", short_help="Look inside a bundle, without running anything.")
@click.argument("path", metavar="[BUNDLE]", type=click.Path(path_type=Path), default="repro.zip")
@click.argument("member", metavar="[FILE]", required=False)
@options.as_json
def command(path: Path, member: str | None, as_json: bool) -> int:
    """Print what a bundle holds, or one of its files. Nothing in it is run.

    Other commands run the code in a bundle's repro.py, case.json and manifest.json, so read a stranger's first.
    Control characters are shown as `?`, unless the output goes to a file.

    \b
    Examples:
      repro show repro.zip
      repro show repro.zip repro.py
      repro show repro.zip report.html > report.html

    Exits with 0, or with 2 on bad input.
    """
    if member and as_json:
        raise click.UsageError("--json prints the manifest. Leave out either it or the name of the file.")
    bundle = read_bundle(path)
    with Terminal() as terminal:
        if as_json:
            terminal.json(bundle.manifest)
        elif member is None:
            print_overview(View(bundle), terminal)
        elif member not in bundle.files:
            raise ReproError(f"{path} holds no {member}. Choose one of: {_listing(bundle)}.")
        elif stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            sys.stdout.buffer.write(bundle.files[member])
        else:  # a pipe often ends in a terminal
            click.echo(
                printable(bundle.files[member].decode(errors="replace").replace("\r\n", "\n")).encode(), nl=False
            )
    return 0


def print_overview(view: View, terminal: Terminal) -> None:
    first, _, rest = view.failure_text(_FRAMES).partition("\n")
    terminal.result(first, "bold red")
    if rest:
        terminal.result(rest)
    for name, value in [("Kernel", view.manifest.kernel), *view.environment, ("Reduced from", view.sizes)]:
        if value:
            terminal.result(f"{name}: {value}")
    for note in [*view.caveats, *(problem.what for problem in view.manifest.problems)]:
        terminal.result(note, "yellow")
    terminal.result()
    terminal.code(view.kernel, "python" if isinstance(view.bundle.case, KernelCase) else "text")
    print_findings(view, terminal)
    if view.manifest.releases:
        for what, rows in itertools.groupby(view.manifest.releases, view.releases.what_ran):
            terminal.result(
                "Releases: " + ", ".join(f"{row.version} {row.outcome.value}" for row in rows) + f" ({what})"
            )
    for sentence in view.manifest.bisect.summary if view.manifest.bisect else ():
        terminal.result(sentence)
    terminal.result(f"Files: {_listing(view.bundle)}")
    for place, code in code_beside_the_kernel(view.bundle):
        terminal.result(f"{place}: {code}")
    *files, last = files_with_code(view.bundle)
    terminal.result(f"Nothing was run. Other commands run the code in {', '.join(files)} and {last}.")
    terminal.result(f"Is it reported already? {wording.search_link(view.failure)}")


def _listing(bundle: Bundle) -> str:
    dumps = [name for name in bundle.files if name.startswith("passes/")]
    return ", ".join(
        [*(name for name in bundle.files if name not in dumps), *([f"{len(dumps)} in passes/"] if dumps else [])]
    )

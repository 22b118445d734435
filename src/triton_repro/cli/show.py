"""`repro show`: looks inside a bundle, and runs nothing."""

import itertools
import os
import stat
import sys
from pathlib import Path

import click

from triton_repro.cli import options
from triton_repro.cli.findings import Findings, print_case
from triton_repro.cli.terminal import Terminal, printable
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
def command(*, path: Path, member: str | None, as_json: bool) -> int:
    """Print what a bundle holds, or one of its files. Nothing in it is run.

    Other commands run the code in a bundle's repro.py, case.json and manifest.json, so read those first if the
    bundle is not yours.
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
        else:
            _print_file(bundle.files[member])
    return 0


def _print_file(data: bytes) -> None:
    """Copy `data` exactly if the output is a file. Elsewhere make it harmless: a pipe often ends in a terminal."""
    if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
        sys.stdout.buffer.write(data)
        return
    text = data.decode(errors="replace").replace("\r\n", "\n")
    click.echo(printable(text).encode(), nl=False)


def print_overview(view: View, terminal: Terminal) -> None:
    """Print all that a bundle knows, and where its code is."""
    _print_failure(view, terminal)
    terminal.result()
    print_case(view.bundle.case, terminal)
    findings = Findings(terminal)
    findings.print_all(view, view.releases.sentences)
    findings.print_side_finds(view.manifest)
    for what_ran, rows in itertools.groupby(view.manifest.releases, view.release_wording.what_ran):
        outcomes = ", ".join(f"{row.version} {row.outcome.value}" for row in rows)
        terminal.result(f"Releases: {outcomes} ({what_ran})")
    if view.on_main:
        terminal.result(view.on_main)
    for sentence in view.bisect_sentences:
        terminal.result(sentence)
    _print_files(view.bundle, terminal)
    terminal.result(f"Is it reported already? {view.search_link}")


def _print_failure(view: View, terminal: Terminal) -> None:
    headline, *details = wording.failure_lines(view.failure, view.bundle.timeout, _FRAMES)
    terminal.result(headline, "bold red")
    for line in details:
        terminal.result(line)
    for name, value in [("Kernel", view.manifest.kernel), *view.environment, ("Reduced from", view.sizes)]:
        if value:
            terminal.result(f"{name}: {value}")
    for note in [*view.caveats, *(problem.what for problem in view.manifest.problems)]:
        terminal.result(note, "yellow")


def _print_files(bundle: Bundle, terminal: Terminal) -> None:
    terminal.result(f"Files: {_listing(bundle)}")
    for place, code in code_beside_the_kernel(bundle):
        terminal.result(f"{place}: {code}")
    *files, last = files_with_code(bundle)
    terminal.result(f"Nothing was run. Other commands run the code in {', '.join(files)} and {last}.")


def _listing(bundle: Bundle) -> str:
    """List a bundle's files. Those in passes/ are many, so they are only counted."""
    names = [name for name in bundle.files if not name.startswith("passes/")]
    if dumps := len(bundle.files) - len(names):
        names.append(f"{dumps} in passes/")
    return ", ".join(names)

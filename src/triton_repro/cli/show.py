from __future__ import annotations

import sys
from pathlib import Path

import click

from triton_repro.bundle.archive import Bundle, read_bundle
from triton_repro.case import KernelCase
from triton_repro.cli import options
from triton_repro.cli.summary import print_findings
from triton_repro.cli.terminal import Terminal
from triton_repro.errors import ReproError
from triton_repro.report import wording
from triton_repro.report.view import View, reading
from triton_repro.system.text import decode

_FRAMES = 6


@click.command("show", short_help="Look inside a bundle, without running anything.")
@click.argument("path", metavar="[BUNDLE]", type=click.Path(path_type=Path), default="repro.zip")
@click.argument("member", metavar="[FILE]", required=False)
@options.as_json
def command(path: Path, member: str | None, as_json: bool) -> int:
    """Print what a bundle holds, or one of its files. Nothing in it is run.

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
            with reading(str(path)):
                _print_overview(View(bundle), terminal)
        elif member not in bundle.files:
            raise ReproError(f"{path} holds no {member}. Choose one of: {_listing(bundle)}.")
        elif sys.stdout.isatty():
            terminal.result(decode(bundle.files[member]).rstrip("\n"))  # with no escape codes of a stranger's
        else:
            sys.stdout.buffer.write(bundle.files[member])
    return 0


def _print_overview(view: View, terminal: Terminal) -> None:
    first, _, rest = view.failure_text(_FRAMES).partition("\n")
    terminal.result(first, "bold red")
    if rest:
        terminal.result(rest)
    for name, value in [("Kernel", view.manifest.get("kernel")), *view.environment, ("Reduced from", view.sizes)]:
        if value:
            terminal.result(f"{name}: {value}")
    for note in [*view.caveats, *(problem["what"] for problem in view.problems)]:
        terminal.result(note, "yellow")
    terminal.result()
    terminal.code(view.kernel, "python" if isinstance(view.bundle.case, KernelCase) else "text")
    terminal.result()
    print_findings(view, terminal)
    for row in view.releases:
        terminal.result(f"  {row['version']}: {row['outcome']}")
    for sentence in (view.bisect or {}).get("summary") or ():
        terminal.result(sentence)
    terminal.result(f"Files: {_listing(view.bundle)}")
    terminal.result(f"Is it reported already? {wording.search_link(view.failure)}")


def _listing(bundle: Bundle) -> str:
    dumps = [name for name in bundle.files if name.startswith("passes/")]
    return ", ".join(
        [*(name for name in bundle.files if name not in dumps), *([f"{len(dumps)} in passes/"] if dumps else [])]
    )

"""The command line of `repro run`."""

from pathlib import Path
from typing import Any

import click

from triton_repro.cli import options
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.run import Rerun, run
from triton_repro.commands.run_many import Inbox, rerun_all, run_inbox
from triton_repro.model.codec import Json
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Verdict
from triton_repro.model.kinds import words_for
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.report.view import View

_EXIT_CODES = {Verdict.SAME: 1, Verdict.OTHER: 125, Verdict.UNKNOWN: 125, Verdict.OK: 0}
_STYLES = {Verdict.SAME: "red", Verdict.OK: "green"}


@click.command("run", short_help="Does a bundle still fail the same way?")
@click.argument("paths", metavar="[BUNDLE|FOLDER]...", type=click.Path(path_type=Path), nargs=-1)
@options.repo
@options.target
@options.python
@options.triton
@options.jobs
@options.timeout
@options.memory
@options.cluster
@options.offline
@options.as_json
def command(*, paths: tuple[Path, ...], cluster: str | None, as_json: bool, **given: Any) -> int:
    """Check whether the kernel in a bundle still fails in the same way.

    Several bundles, or a folder of them, are grouped by failure, so that duplicates show.
    This runs the Python of each bundle's author; `repro show` does not.
    `--triton nightly` asks whether it is fixed on main, and a single bundle keeps that answer.

    \b
    Examples:
      repro run repro.zip --triton 3.9.0
      repro run repro.zip --triton nightly
      repro run inbox/ --triton ~/triton
      git bisect run sh -c 'make || exit 125; repro run repro.zip'

    Exits with 0 when every stage compiles, 1 on the same failure, 2 on bad input, and 125 on another
    failure or when it cannot tell. For several bundles, it is the first of 1, 2, 125 and 0 that any gives.
    """
    settings = options.settings_from(given)
    paths = paths or (Path("repro.zip"),)
    with Terminal(as_json=as_json) as terminal:
        if len(paths) > 1 or paths[0].is_dir():
            inbox = run_inbox(paths, settings, cluster, terminal)
            _print_inbox(inbox, terminal)
            if as_json:
                terminal.json(_inbox_as_json(inbox))
            return _exit_code(inbox)
        if cluster:
            (result,) = rerun_all([read_bundle(paths[0])], settings, cluster, terminal)
        else:
            result = run(paths[0], settings, terminal)
        _print(result, paths[0], terminal)
        if as_json:
            terminal.json(result.to_json())
    return _EXIT_CODES[result.verdict]


def _print(result: Rerun, path: Path, terminal: Terminal) -> None:
    terminal.result(f"{result.verdict.value}: {result.detail}")
    if result.nightly:
        terminal.result(View(read_bundle(path)).release_wording.of_nightly(result.nightly))
    if result.saved_in:
        terminal.result(f"Saved in {result.saved_in}.")


def _print_inbox(inbox: Inbox, terminal: Terminal) -> None:
    """Print each failure with the bundles that have it, and then the totals."""
    for group in inbox.groups:
        duplicates = f" ({len(group)} bundles)" if len(group) > 1 else ""
        terminal.result(words_for(group[0].bundle.failure).in_one_line + duplicates, "bold")
        for ran in group:
            verdict = ran.result.verdict
            detail = "" if verdict in _STYLES else f": {ran.result.detail}"
            terminal.result(f"  {verdict.value:<8}{ran.path}{detail}", _STYLES.get(verdict, "yellow"))
    for message in inbox.unreadable.values():
        terminal.result(message, "yellow")
    verdicts = inbox.verdicts
    counts = [f"{verdicts.count(verdict)} {verdict.value}" for verdict in Verdict if verdict in verdicts]
    if inbox.unreadable:
        counts.append(f"{len(inbox.unreadable)} unreadable")
    terminal.result(f"Distinct failures: {len(inbox.groups)}. Bundles: {', '.join(counts)}.")


def _inbox_as_json(inbox: Inbox) -> Json:
    groups = [
        {
            "failure": group[0].bundle.failure.to_json(),
            "bundles": [{"path": str(ran.path), **ran.result.to_json()} for ran in group],
        }
        for group in inbox.groups
    ]
    unreadable = [{"path": str(path), "error": error} for path, error in inbox.unreadable.items()]
    return {"groups": groups, "unreadable": unreadable}


def _exit_code(inbox: Inbox) -> int:
    """Return the first of 1, 2, 125 and 0 that any bundle gives."""
    codes = {_EXIT_CODES[verdict] for verdict in inbox.verdicts}
    if inbox.unreadable:
        codes.add(ReproError.exit_code)
    return min(codes - {0}, default=0)

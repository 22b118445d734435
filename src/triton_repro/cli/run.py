from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from triton_repro import api
from triton_repro.cli import options
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.context import open_context
from triton_repro.commands.run import Rerun, bundles_in, group_by_failure
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.kinds import words_for
from triton_repro.model.settings import Settings
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.system.cluster.workers import open_workers

_EXIT_CODES = {Verdict.SAME: 1, Verdict.OTHER: 125, Verdict.UNKNOWN: 125, Verdict.OK: 0}
_STYLES = {Verdict.SAME: "red", Verdict.OK: "green"}


@click.command("run", short_help="Does a bundle still fail the same way?")
@click.argument("paths", metavar="[BUNDLE|FOLDER]...", type=click.Path(path_type=Path), nargs=-1)
@options.repo
@options.for_many_compilers
def command(paths: tuple[Path, ...], cluster: str | None, as_json: bool, **given: Any) -> int:
    """Compile a bundle's case, and compare the outcome with its recorded failure.

    Several bundles, or a folder of them, are grouped by failure, so that duplicates show.
    This runs the Python of each bundle's author; `repro show` does not.

    \b
    Examples:
      repro run repro.zip --triton 3.9.0
      repro run inbox/ --triton ~/triton
      git bisect run sh -c 'make || exit 125; repro run repro.zip'

    Exits with 0 when every stage compiles, 1 on the same failure, 2 on bad input, and 125 on another
    failure or when it cannot tell. For several bundles, it is the first of 1, 2, 125 and 0 that any gives.
    """
    settings, paths = options.settings_from(given), paths or (Path("repro.zip"),)
    with Terminal(as_json) as terminal:
        if len(paths) > 1 or paths[0].is_dir():
            return _run_many(list(dict.fromkeys(bundles_in(paths))), settings, cluster, terminal, as_json)
        (result,) = _rerun_all([read_bundle(paths[0])], settings, cluster, terminal)
        terminal.result(f"{result.verdict.value}: {result.detail}")
        if as_json:
            terminal.json(result.to_json())
    return _EXIT_CODES[result.verdict]


@dataclass(frozen=True)
class _Row:
    path: Path
    bundle: Bundle
    result: Rerun

    @property
    def failures(self) -> list[Failure]:
        seen = self.result.failure if self.result.verdict is Verdict.SAME else None
        return [self.bundle.failure, *([seen] if seen else [])]


def _run_many(paths: list[Path], settings: Settings, address: str | None, terminal: Terminal, as_json: bool) -> int:
    bundles, unreadable = {}, {}
    for path in paths:
        try:
            bundles[path] = read_bundle(path)
        except ReproError as error:
            unreadable[str(path)] = error.cause
    results = _rerun_all(list(bundles.values()), settings, address, terminal)
    rows = [_Row(path, bundle, result) for (path, bundle), result in zip(bundles.items(), results, strict=True)]
    groups = [[rows[index] for index in group] for group in group_by_failure([row.failures for row in rows])]
    for group in groups:
        duplicates = f" ({len(group)} bundles)" if len(group) > 1 else ""
        terminal.result(words_for(group[0].bundle.failure).in_one_line + duplicates, "bold")
        for row in group:
            verdict = row.result.verdict
            detail = "" if verdict in _STYLES else f": {row.result.detail}"
            terminal.result(f"  {verdict.value:<8}{row.path}{detail}", _STYLES.get(verdict, "yellow"))
    for message in unreadable.values():
        terminal.result(message, "yellow")
    verdicts = [row.result.verdict for row in rows]
    counts = [f"{verdicts.count(verdict)} {verdict.value}" for verdict in Verdict if verdict in verdicts]
    counts += [f"{len(unreadable)} unreadable"] if unreadable else []
    terminal.result(f"Distinct failures: {len(groups)}. Bundles: {', '.join(counts)}.")
    if as_json:
        listed = [
            {
                "failure": group[0].bundle.failure.to_json(),
                "bundles": [{"path": str(row.path), **row.result.to_json()} for row in group],
            }
            for group in groups
        ]
        terminal.json({"groups": listed, "unreadable": [{"path": k, "error": v} for k, v in unreadable.items()]})
    codes = {*(_EXIT_CODES[verdict] for verdict in verdicts), *([ReproError.exit_code] if unreadable else [])}
    return min(codes - {0}, default=0)


@contextlib.contextmanager
def _fetched(bundles: list[Bundle], settings: Settings, terminal: Terminal) -> Iterator[Settings]:
    """A release is fetched, or a revision is built, once and aloud. Gives the settings that name the result."""
    with open_context(
        Settings(python=settings.python, triton=settings.triton, repo=settings.repo), terminal
    ) as context:
        needs_tool = any(context.tritons.with_built_tool(bundle.case) != bundle.case for bundle in bundles)
        folders = context.tritons.under_test().folders
        yield replace(settings, triton=str(folders[0]), repo=None) if settings.repo and not needs_tool else settings


def _rerun_all(bundles: list[Bundle], settings: Settings, address: str | None, terminal: Terminal) -> list[Rerun]:
    results: dict[int, Rerun] = {}
    with (
        contextlib.nullcontext(settings) if address else _fetched(bundles, settings, terminal) as ready,
        open_workers(address, settings.jobs, terminal) as workers,
    ):
        run = functools.partial(api.run, settings=ready, listener=None if address else terminal)
        for index, result in workers.map(run, bundles):
            results[index] = result
            if len(bundles) > 1:
                terminal.working("Running bundles", f"{len(results)} of {len(bundles)}")
    return [results[index] for index in range(len(bundles))]

"""The command line of `repro cache`."""

from __future__ import annotations

import functools
import math
from typing import Any

import click
import humanize

from triton_repro.cli import options
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.cache import PARTS, contents, prune
from triton_repro.model.errors import ReproError
from triton_repro.system.cache import cache_root
from triton_repro.toolchains.builds import DEFAULT_LIMIT

_size = functools.partial(humanize.naturalsize, binary=True)


class Gibibytes(click.FloatRange):
    """An option that is typed in GiB, and given to the command in bytes."""

    name = "GiB"

    def __init__(self) -> None:
        super().__init__(0)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        size = super().convert(value, param, ctx) * (1 << 30)
        if not math.isfinite(size):
            self.fail(f"{value} is not a size.", param, ctx)
        return int(size)


@click.group("cache", invoke_without_command=True, short_help="List or prune what is kept between runs.")
@options.as_json
@click.pass_context
def command(context: click.Context, *, as_json: bool) -> int:
    """List or prune what is kept between runs: wheels, builds, Triton's history and saved progress.

    REPRO_CACHE_DIR moves it all.

    \b
    Examples:
      repro cache
      repro cache prune --to 5
    """
    if context.invoked_subcommand:
        return 0
    return int(context.invoke(list_command, as_json=as_json))


@command.command("list")
@options.as_json
def list_command(*, as_json: bool) -> int:
    """List what is kept, the most recently used first.

    \b
    Examples:
      repro cache list --json
    """
    entries = contents()
    total = sum(entry.size for entry in entries)
    with Terminal(as_json=as_json) as terminal:
        for entry in entries:
            terminal.result(f"{entry.part:9}  {_size(entry.size):>9}  {entry.name}  {entry.detail}".rstrip())
        terminal.result(f"{_size(total)} in {cache_root()}", "bold")
        if as_json:
            terminal.json(
                {"folder": str(cache_root()), "bytes": total, "entries": [entry.to_json() for entry in entries]}
            )
    return 0


@command.command("prune")
@click.argument("parts", metavar="[PART]...", nargs=-1, type=click.Choice(PARTS))
@click.option(
    "--to",
    "limit",
    type=Gibibytes(),
    default=DEFAULT_LIMIT >> 30,
    envvar="REPRO_CACHE_LIMIT",
    help=f"Remove the oldest nightlies and builds down to it. Default: $REPRO_CACHE_LIMIT, else {DEFAULT_LIMIT >> 30}.",
)
@click.option("--all", "everything", is_flag=True, help="Remove every part.")
@options.as_json
def prune_command(*, parts: tuple[str, ...], limit: int, everything: bool, as_json: bool) -> int:
    """Remove old builds, and all of each PART: builds, checkouts, releases, nightlies, progress or originals.

    The part `clones` holds Triton's history, for `repro bisect`.
    The part `backend-stubs` holds small files that hide other Tritons' back ends. They are made again when needed.
    The part `scans` holds the results of `repro scan`.

    Builds, checkouts and clones that a running bisect is using stay.

    \b
    Examples:
      repro cache prune --to 5
      repro cache prune builds checkouts
      repro cache prune --all
    """
    try:
        freed = prune(PARTS if everything else parts, limit)
    except OSError as error:
        raise ReproError(f"Cannot prune {cache_root()}: {error.strerror}. Check that it is yours to write.") from None
    with Terminal(as_json=as_json) as terminal:
        terminal.result(f"Freed {_size(freed)}.")
        if as_json:
            terminal.json({"freed_bytes": freed})
    return 0

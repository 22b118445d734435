"""The command line of `repro bisect`."""

from __future__ import annotations

import shlex
from typing import Any

import click

from triton_repro.api import BisectResult, bisect
from triton_repro.cli import options, ranges
from triton_repro.cli.cache import Gibibytes
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.flags import no_effect
from triton_repro.inputs.source import BundleFile
from triton_repro.model.errors import Inconclusive
from triton_repro.toolchains.builds import DEFAULT_LIMIT

_CANDIDATES_SHOWN = 20
# The other options are settings.
_KEYWORDS = ("fixed", "commits", "no_build", "package", "repo", "build", "retry_failed", "cache_limit", "cluster")


@click.command("bisect", cls=options.InputCommand, short_help="Find the release or commit that broke or fixed it.")
@click.argument("ends", metavar="[GOOD..BAD]", required=False)
@click.argument("path", metavar="[INPUT] [-- ARGUMENTS]", required=False, type=click.Path())
@click.option("--fixed", is_flag=True, help="Find the fix: the range is BAD..GOOD.")
@click.option("--commits", is_flag=True, help="Find the commit, not only the release. This may build Triton.")
@click.option("--no-build", is_flag=True, help="As --commits, but stop before the first build.")
@click.option(
    "--repo",
    metavar="PATH",
    help="Take the commits from this clone, which is only read. Default: a clone in the cache.",
)
@click.option(
    "--build",
    metavar="CMD",
    help="The command that builds a commit. It must put `triton` in $REPRO_INSTALL_DIR. Default: Triton's own build.",
)
@click.option("--retry-failed", is_flag=True, help="Build again the commits whose build failed in an earlier run.")
@click.option(
    "--cache-limit",
    type=Gibibytes(),
    default=DEFAULT_LIMIT >> 30,
    envvar="REPRO_CACHE_LIMIT",
    help=f"The disk space for builds and nightlies. Default: $REPRO_CACHE_LIMIT, else {DEFAULT_LIMIT >> 30}.",
)
@ranges.package
@options.trust
@options.allow_writes
@options.for_many_compilers
def command(ends: str | None, path: str | None, *, as_json: bool, **given: Any) -> int:
    """Find the release or the commit of Triton that broke a kernel, or that fixed it.

    \b
    Examples:
      repro bisect 3.2.0..3.6.0                     # which release broke it?
      repro bisect 3.2.0..3.6.0 --fixed             # which release fixed it?
      repro bisect torch2.8..torch2.9 kernel.py     # it broke when torch was upgraded
      repro bisect 3.5.1..3.6.0 --commits           # which commit? This builds Triton
      repro bisect 2026-03-01..nightly --no-build   # as close as it gets with no build
      repro bisect                                  # which commit? The range comes from repro.zip
      repro bisect 3.0.0+dedb7bdf33..main --repo ~/triton --build 'pip install --target "$REPRO_INSTALL_DIR" .'

    \b
    With a condition, or a test of your own:
      repro bisect 3.5.1..3.7.1 kernel.py --target cuda:100 --when 'registers > 64'
      repro bisect v3.5.1..v3.6.0 --repo ~/triton --test 'python bench.py --at-least 500' --repeat 3

    GOOD and BAD are the ends of the range. Each is a release, a version of torch, a date, `nightly` or a git
    revision, and may be left out. INPUT is what `repro shrink` takes. The default is repro.zip, and the result is
    saved in it. Commits are tested with Triton's nightly wheels first, and then built. Builds are kept, so a
    stopped bisect goes on when you run it again.

    Exits with 0 when one release or commit is found, 1 when the ends do not differ as stated, 2 on bad input, and
    125 when only a range is found.
    """
    if ends and path is None and ranges.is_a_path(ends):
        path = ends
        ends = None
    old, new = ("", "") if ends is None else ranges.split(ends)
    source = options.input_from(path, "repro.zip")
    keywords = {name: given.pop(name) for name in _KEYWORDS}
    with Terminal(as_json=as_json) as terminal:
        if isinstance(source, BundleFile) and options.typed_flags("jobs"):  # only a capture uses several cores
            terminal.say(no_effect("jobs"))
        result = bisect(old, new, source, options.settings_from(given), terminal, **keywords)
        if not result.is_over_commits and options.typed_flags("cache_limit"):
            terminal.say(no_effect("cache_limit"))
        _print(result, terminal)
        if not result.is_over_commits and result.parent:
            terminal.result(f"Next: repro bisect {shlex.join(_on_to_commits(result, path, keywords['package']))}")
        elif keywords["no_build"] and result.culprit is None:
            terminal.result(f"Next: repro bisect {shlex.join(_on_to_builds(result, path))}")
        if as_json:
            terminal.json(result.to_json())
    return 0 if result.culprit else Inconclusive.exit_code


def _print(result: BisectResult, terminal: Terminal) -> None:
    headline, *rest = result.summary
    terminal.result()
    terminal.result(headline, "bold green" if result.culprit else "bold yellow")
    for line in rest:
        terminal.result(line)
    if result.culprit is None:
        steps = {step.name: step for step in result.steps}
        tested = [steps[name] for name in result.candidates if name in steps]
        for step in tested[:_CANDIDATES_SHOWN]:
            terminal.result(f"  {step.name}  {step.verdict.value}: {step.detail}")
    if result.first_difference:
        terminal.code(result.first_difference.diff, "diff")
    terminal.result(f"It took {_costs(result)}.")
    if result.saved_in:
        terminal.result(f"Saved in {result.saved_in}.")


def _costs(result: BisectResult) -> str:
    probes = "runs" if options.typed_flags("test") else "compiles"
    if not result.is_over_commits:
        return f"{result.probes} {probes}"
    builds = "build" if result.builds == 1 else "builds"
    if result.downloads:
        downloads = "download" if result.downloads == 1 else "downloads"
        return f"{result.probes} {probes}, {result.downloads} {downloads} and {result.builds} {builds}"
    return f"{result.probes} {probes} and {result.builds} {builds}"


def _on_to_commits(result: BisectResult, path: str | None, package: str) -> list[str]:
    """Return the words of the bisect that goes on from two releases to the commits between them."""
    if package == "triton":
        words = [*ranges.joined(str(result.parent), result.candidates[-1], fixed=result.fixed), "--commits"]
    else:
        words = ranges.joined(f"v{result.parent}", f"v{result.candidates[-1]}", fixed=result.fixed)
        words += ["--repo", "TRITON_CLONE"]
    return [*words, *ranges.same_input(path, "package")]


def _on_to_builds(result: BisectResult, path: str | None) -> list[str]:
    """Return the words of the same bisect, with builds."""
    words = ranges.joined(result.old, result.new, fixed=result.fixed)
    return [*words, "--commits", *ranges.same_input(path, "package", "repo", "build")]

"""The last lines of `shrink`: what to do now. Nobody is sent to report a bug that may be fixed already."""

import shlex

from packaging.version import Version

from triton_repro.cli import options
from triton_repro.commands.parts import ShrinkResult
from triton_repro.model.failure import Kind
from triton_repro.model.shrunk import Shrunk
from triton_repro.model.torch_pins import first_torch_with
from triton_repro.report.view import View
from triton_repro.toolchains.releases import package_of

_LONGER_BUDGET = 600


def lacks_data(shrunk: Shrunk) -> bool:
    return shrunk.launch is not None and shrunk.launch.lacks_data


def is_worth_reporting(shrunk: Shrunk, view: View) -> bool:
    """Return whether the result is finished, and may be a bug that the compiler still has."""
    releases = view.releases
    if not shrunk.complete or releases.fixed_in or releases.refused_by or releases.was_a_crash_in:
        return False
    if shrunk.failure.kind is Kind.RESOURCES and shrunk.advice:
        return False
    return not (shrunk.failure.blames_kernel or (shrunk.launch and not shrunk.launch.blames_compiler))


def what_was_not_tried(shrunk: Shrunk, view: View) -> str | None:
    """Say so if a release that was not tried may have fixed it."""
    releases = view.releases
    if releases.gone_in or not _has_releases(view):
        return None
    if shrunk.explanation.newest_release:
        return releases.newest_untried and f"The newest release, {releases.newest_untried}, was not tried."
    return f"No release newer than {releases.newest_tried or view.manifest.triton.version} was tried."


def what_was_skipped(result: ShrinkResult, view: View) -> str | None:
    """Name the releases that were left out. After a fix, one of them may be a smaller upgrade."""
    skipped = view.releases.of_untried
    if skipped and view.releases.fixed_in:
        return f"{skipped} `{_versions_command(view, shlex.quote(str(result.path)))}` tries every release."
    return skipped


def newest_without_a_fix(shrunk: Shrunk, view: View) -> str | None:
    """Return the newest release that exists, if it was tried and the problem is not gone there."""
    newest = shrunk.explanation.newest_release
    tried = view.releases.newest_tried or view.manifest.triton.version
    return tried if str(newest) == tried and _has_releases(view) and not view.releases.gone_in else None


def how_to_reduce_further(result: ShrinkResult) -> str:
    command = _shrink_again(result, "--budget", str(_LONGER_BUDGET))
    return f"The reduction stopped early, because progress was slow. To go on: `{command}`"


def next_step(result: ShrinkResult, view: View) -> str:
    shrunk = result.shrunk
    bundle = shlex.quote(str(result.path))
    releases = view.releases
    if releases.fixed_in:
        step = _how_to_upgrade(view, releases.fixed_in)
        if not shrunk.complete:
            return f"{step} Or {_how_to_go_on(result, view)}"
        return f"{step} To report it anyway, `repro show {bundle} issue.md` prints the text."
    if not shrunk.complete:
        return _how_to_go_on(result, view)
    if shrunk.advice:
        return shrunk.advice
    if releases.refused_by:
        return f"change the kernel or its launch so that {releases.refused_by} accepts it. This needs no report."
    if releases.was_a_crash_in:
        return "change the kernel or its launch as the message says. This needs no report."
    return _how_to_report(shrunk, view, bundle)


def _how_to_upgrade(view: View, version: str) -> str:
    """Name the torch too, since each torch requires its own Triton."""
    step = f"upgrade Triton to {version}."
    torch = first_torch_with(Version(version))
    if torch and package_of(view.manifest.triton.distribution) == "triton":
        return f"{step} It comes with torch {torch}."
    return step


def _how_to_report(shrunk: Shrunk, view: View, bundle: str) -> str:
    releases = view.releases
    report = f"paste what `repro show {bundle} issue.md` prints into an issue, and attach the bundle."
    if releases.gone_in:
        return f"try your program with Triton {releases.gone_in}. Only if it still fails, {report}"
    knows_of_newer = releases.newest_tried or shrunk.explanation.newest_release
    if _has_releases(view) and (releases.newest_untried or not knows_of_newer):
        return f"see whether it is fixed already, with `{_try_newer(view, bundle)}`. If it is not, {report}"
    if view.run.uses_triton:
        return f"{report} `{_versions_command(view, bundle)}` tries every release."
    return report


def _try_newer(view: View, bundle: str) -> str:
    """Return the command that tries the newest release that we know of, and any after it."""
    first = view.releases.newest_untried
    return _versions_command(view, bundle, *(["--only", f"{first}.."] if first else []))


def _versions_command(view: View, bundle: str, *flags: str) -> str:
    words = options.typed_flags("python")
    package = package_of(view.manifest.triton.distribution)
    if package != "triton":
        words += ["--package", package]
    return " ".join(["repro versions", bundle, *map(shlex.quote, [*words, *flags])])


def _has_releases(view: View) -> bool:
    """Return whether there can be a newer release of the compiler that failed."""
    return view.run.uses_triton and not view.manifest.is_of_a_nightly


def _how_to_go_on(result: ShrinkResult, view: View) -> str:
    if lacks_data(result.shrunk):
        return "run it again with a larger --budget."
    return f"go on with `{_shrink_again(result)}`, on {view.run.machine}."


def _shrink_again(result: ShrinkResult, *flags: str) -> str:
    same_triton = options.typed_flags("python", "repo", "triton", "baseline")
    return shlex.join(["repro", "shrink", str(result.path), *same_triton, *flags])

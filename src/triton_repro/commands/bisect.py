"""A whole bisect: from the user's words to a result that is confirmed, described and saved."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from triton_repro.bisect.bisection import Bisection, History
from triton_repro.bisect.checked import search_and_check
from triton_repro.bisect.commits import CommitHistory
from triton_repro.bisect.conclusion import conclude, without_original
from triton_repro.bisect.releases import ReleaseHistory
from triton_repro.bisect.result import BisectResult
from triton_repro.commands.capture import open_job
from triton_repro.commands.context import open_context
from triton_repro.commands.flags import name_idle_flags, no_effect
from triton_repro.commands.program import CaptureOptions
from triton_repro.commands.question import is_about, question_asked, question_in, question_of
from triton_repro.commands.saving import save_in_bundle
from triton_repro.inputs.source import BundleFile, Command, Input, InputLike, as_input
from triton_repro.model.errors import NoFailure, ReproError
from triton_repro.model.failure import Verdict
from triton_repro.model.settings import Listener, Settings
from triton_repro.oracle.survey import Question
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.runners.context import Context
from triton_repro.system.cluster.workers import open_workers
from triton_repro.toolchains.build_errors import Unbuilt
from triton_repro.toolchains.builds import DEFAULT_LIMIT
from triton_repro.toolchains.repository import open_repository


def bisect(
    old: str,
    new: str,
    source: InputLike = "repro.zip",
    settings: Settings | None = None,
    listener: Listener | None = None,
    *,
    fixed: bool = False,
    package: str = "triton",
    repo: str | os.PathLike[str] | None = None,
    build: str | None = None,
    retry_failed: bool = False,
    cache_limit: int = DEFAULT_LIMIT,
    cluster: str | None = None,
) -> BisectResult:
    """Finds the first release, or commit of `repo`, that has the failure in `source`; with `fixed`, that lacks it.

    Raises NoFailure if the ends do not differ in that way. A bundle keeps the result.
    """
    source = Command(()) if settings and settings.test is not None else as_input(source)
    if build is not None and (repo is None or not build.strip()):
        raise ReproError("--build takes the command that builds a commit of --repo PATH. Give both.")
    bundle = read_bundle(source.path) if isinstance(source, BundleFile) else None
    with open_context(settings, listener) as context:
        python, listener = context.settings.python, context.listener
        repository = None if repo is None else context.cleanup.enter_context(open_repository(Path(repo)))
        workers = context.cleanup.enter_context(open_workers(cluster, 1, listener))
        history: CommitHistory | ReleaseHistory
        if repository:
            history = CommitHistory(repository, workers, listener, python, build, retry_failed, cache_limit)
        else:
            history = ReleaseHistory(package, context.settings, listener)
        ends = history.ends(old, new)
        if repository and package != "triton":
            listener.say(no_effect("package"))
        if retry_failed and not repository:
            listener.say(no_effect("retry-failed"))
        needs_no_capture = bundle is not None or context.settings.test is not None
        name_idle_flags(context, source, also=["triton", "pick"] if needs_no_capture else [])
        names = dict(zip(ends, (old, new), strict=True))
        commits, bad_last = history if isinstance(history, CommitHistory) else None, ends[::-1] if fixed else ends
        ask = functools.partial(_question, bundle or source, history, bad_last, fixed, context)
        if commits:
            commits.plan(*ends)
        if commits and not (settings and settings.triton):
            ask = functools.partial(_with_builds, ask, commits, {end: names[end] for end in bad_last})
        question = ask()
        recipe_key = commits.recipe.key if commits else None
        bisection = Bisection(history, workers, listener, python, question, fixed, recipe_key, retry_failed)
        if commits and commits.lean:
            _check_lean_build(bisection, commits, names, ask)
        result = conclude(bisection, *search_and_check(bisection, names), old, new)
        if bundle is None or not isinstance(source, BundleFile) or not is_about(bundle, question):
            return result
        stored = without_original(result, bisection) if _leaves_out(bundle, question) else result
        saved = save_in_bundle(source.path, bundle, "bisect", lambda _: stored.to_json(), context)
    return replace(result, saved_in=saved)


def _leaves_out(bundle: Bundle, question: Question) -> bool:
    """Also where it holds the original under other names."""
    held = bundle.original and replace(bundle.original, target=question.case.target)
    return question.original not in (None, held)


def _question(source: Bundle | Input, history: History, ends: Sequence[str], fixed: bool, context: Context) -> Question:
    """The good end is the baseline, and the failure is the bad end's, unless the settings name others."""
    good, bad = ends
    with contextlib.ExitStack() as opened:
        open_good = functools.cache(lambda: opened.enter_context(history.open_toolchain(good)))
        context = context.with_default_baseline(open_good)
        try:
            if isinstance(source, Bundle):
                return question_in(source, context)
            if asked := question_asked(context):
                return asked
            toolchain = None if context.settings.triton else opened.enter_context(history.open_toolchain(bad))
            return question_of(open_job(source, context, CaptureOptions(toolchain)))
        except NoFailure as error:
            other = "Leave out --fixed if the newer end fails." if fixed else "Add --fixed if the older end fails."
            raise NoFailure(f"With {context.settings.triton or history.label(bad)}: {error}\n{other}") from None
        finally:
            context.runners.close()  # a search takes hours, and may prune these builds


def _with_builds(ask: Callable[[], Question], commits: CommitHistory, names: dict[str, str]) -> Question:
    """Finding the question may build an end. `names` has the good one first."""
    try:
        return ask()
    except Unbuilt as unbuilt:
        failed = next(end for end in names if commits.label(end) == unbuilt.name)
        if not commits.lean:
            errors = {failed: unbuilt.error}
            try:
                with commits.open_toolchain(*names.keys() - errors):  # to tell the commit's fault from the machine's
                    pass
            except Unbuilt as other:
                errors |= dict.fromkeys(names.keys() - errors, other.error)
            raise commits.refusal(errors, names) from None
        commits.use_full_builds(f"{names[failed]} does not build")
    except ReproError as error:
        if not commits.lean or not (isinstance(error, NoFailure) or "triton.profiler" in str(error)):
            raise
        commits.use_full_builds(f"{[*names.values()][-1]} does not show the failure")
    return _with_builds(ask, commits, names)


def _check_lean_build(
    bisection: Bisection, commits: CommitHistory, names: dict[str, str], ask: Callable[[], Question]
) -> None:
    """A crash may need the optimiser, and a kernel may need the profiler."""
    bad = bisection.ask_bad_end(*names)
    if bisection.verdicts[bad] is not Verdict.SAME and bad not in bisection.cut_short:
        what = "does not build" if bad in bisection.build_errors else "does not show the failure"
        commits.use_full_builds(f"{names[bad]} {what}")
        bisection.recipe_key = commits.recipe.key
        bisection.look_for(ask())  # anew, since a baseline must come from the same kind of build

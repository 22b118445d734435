"""`repro bisect`: find the question, search a history with it, and word and save the result."""

from __future__ import annotations

import contextlib
import functools
import os
from dataclasses import replace
from pathlib import Path

from triton_repro.bisect.checked import search_and_check
from triton_repro.bisect.commits import BuildOptions, CommitHistory
from triton_repro.bisect.conclusion import conclude
from triton_repro.bisect.history import End, Ends, History
from triton_repro.bisect.lean import start_on_commits
from triton_repro.bisect.releases import ReleaseHistory
from triton_repro.bisect.tester import Tester
from triton_repro.bisect.trial import Machines
from triton_repro.commands.capture import open_job
from triton_repro.commands.context import open_context
from triton_repro.commands.flags import name_idle_flags, no_effect
from triton_repro.commands.program import CaptureOptions
from triton_repro.commands.question import is_about, question_asked, question_in, question_of
from triton_repro.commands.saving import save_bisect
from triton_repro.inputs.source import BundleFile, Command, Input, InputLike, as_input
from triton_repro.model.bisect import BisectResult
from triton_repro.model.errors import NoFailure, ReproError
from triton_repro.model.settings import Listener, Settings
from triton_repro.oracle.survey import Question
from triton_repro.report.bisect import with_summary
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.report.redact import Privacy
from triton_repro.runners.context import Context
from triton_repro.system.cluster.workers import open_workers
from triton_repro.toolchains.builds import DEFAULT_LIMIT
from triton_repro.toolchains.repository import open_repository


def bisect(  # noqa: PLR0913 - docs/api.md shows these arguments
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
    """Find the first release, or commit of `repo`, that has the failure in `source`; with `fixed`, that lacks it.

    Raises NoFailure if the ends do not differ in that way. A bundle keeps the result.
    """
    source = Command(()) if settings and settings.test is not None else as_input(source)
    if build is not None and (repo is None or not build.strip()):
        raise ReproError("--build takes the command that builds a commit of --repo PATH. Give both.")
    bundle = read_bundle(source.path) if isinstance(source, BundleFile) else None
    with open_context(settings, listener) as context:
        history = _open_history(repo, package, BuildOptions(build, retry_failed, cache_limit), cluster, context)
        old_point, new_point = history.resolve_ends(old, new)
        ends = Ends(End(old_point, old), End(new_point, new), fixed)
        _name_idle_flags(source, history, context, package=package, retry_failed=retry_failed)

        tester = _start(bundle or source, history, ends, context)
        bisected = conclude(search_and_check(tester, ends), ends)

        result = with_summary(bisected)
        if bundle and isinstance(source, BundleFile) and is_about(bundle, tester.question):
            privacy = Privacy(include_original=not _lacks_original(bundle, tester.question))
            return replace(result, saved_in=save_bisect(source.path, bundle, bisected, privacy, context))
        return result


def _open_history(
    repo: str | os.PathLike[str] | None, package: str, options: BuildOptions, cluster: str | None, context: Context
) -> History:
    """Return the commits of `repo`, or else the releases of `package`."""
    repository = None if repo is None else context.cleanup.enter_context(open_repository(Path(repo)))
    workers = context.cleanup.enter_context(open_workers(cluster, 1, context.listener))
    machines = Machines(workers, context.listener, context.settings.python)
    return CommitHistory(machines, repository, options) if repository else ReleaseHistory.of(package, machines)


def _name_idle_flags(source: Input, history: History, context: Context, *, package: str, retry_failed: bool) -> None:
    if history.repository and package != "triton":
        context.listener.say(no_effect("package"))
    if retry_failed and not history.repository:
        context.listener.say(no_effect("retry-failed"))
    needs_no_capture = isinstance(source, BundleFile) or context.settings.test is not None
    name_idle_flags(context, source, also=["triton", "pick"] if needs_no_capture else [])


def _start(source: Bundle | Input, history: History, ends: Ends, context: Context) -> Tester:
    """Find the question, and return the tester that puts it."""
    find_question = functools.partial(_find_question, source, ends, context)
    if isinstance(history, CommitHistory):
        return start_on_commits(history, ends, find_question, runs_on_ends=not context.settings.triton)
    return Tester(history, find_question(history))


def _find_question(source: Bundle | Input, ends: Ends, context: Context, history: History) -> Question:
    """Take the failure from the bad end, and the good end as the baseline, unless the settings name others."""
    with contextlib.ExitStack() as opened:
        open_good = functools.cache(lambda: opened.enter_context(history.open_toolchain(ends.good.point)))
        context = context.with_default_baseline(open_good)
        try:
            if isinstance(source, Bundle):
                return question_in(source, context)
            if asked := question_asked(context):
                return asked
            if context.settings.triton:
                return question_of(open_job(source, context))
            bad = opened.enter_context(history.open_toolchain(ends.bad.point))
            return question_of(open_job(source, context, CaptureOptions(bad)))
        except NoFailure as error:
            name = context.settings.triton or history.label(ends.bad.point)
            advice = (
                "Leave out --fixed if the newer end fails." if ends.fixed else "Add --fixed if the older end fails."
            )
            raise NoFailure(f"With {name}: {error}\n{advice}") from None
        finally:
            context.runners.close()  # a search takes hours, and may prune these builds


def _lacks_original(bundle: Bundle, question: Question) -> bool:
    """Return whether the bundle lacks the original kernel. An anonymized copy does not count as the original."""
    if question.original is None:
        return False
    return bundle.original is None or replace(bundle.original, target=question.case.target) != question.original

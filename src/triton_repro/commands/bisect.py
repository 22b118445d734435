"""`repro bisect`: find the question, search a history with it, and word and save the result."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_repro.bisect.checked import Found, search_and_check
from triton_repro.bisect.commits import BuildOptions, CommitHistory
from triton_repro.bisect.conclusion import conclude
from triton_repro.bisect.history import End, Ends, History
from triton_repro.bisect.missing_ends import Known
from triton_repro.bisect.named_ends import EndFinder, Range
from triton_repro.bisect.releases import ReleaseHistory
from triton_repro.bisect.tester import Logbook, Tester
from triton_repro.bisect.trial import Machines
from triton_repro.commands.bisect_commits import CommitSearch
from triton_repro.commands.build_needs import needs_of
from triton_repro.commands.capture import open_job
from triton_repro.commands.context import open_context
from triton_repro.commands.flags import name_idle_flags, no_effect
from triton_repro.commands.likely import with_likely
from triton_repro.commands.program import CaptureOptions
from triton_repro.commands.question import is_about, question_asked, question_in, question_of
from triton_repro.commands.saving import save_bisect
from triton_repro.inputs.source import BundleFile, Command, Input, InputLike, as_input
from triton_repro.model.bisect import Bisected, BisectResult, Untested
from triton_repro.model.errors import NoFailure, ReproError
from triton_repro.model.settings import Listener, Settings
from triton_repro.oracle.survey import Question
from triton_repro.report.bisect import with_summary
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.report.redact import Privacy
from triton_repro.runners.context import Context
from triton_repro.system.cluster.workers import open_workers
from triton_repro.system.network import downloads_so_far
from triton_repro.toolchains.builds import DEFAULT_LIMIT
from triton_repro.toolchains.choose import find_interpreter
from triton_repro.toolchains.nightly_cache import prune_nightlies
from triton_repro.toolchains.repository import Repository, open_repository
from triton_repro.toolchains.upstream import open_upstream

_RELEASE = re.compile(r"v?\d+\.\d[\w.]*")


def bisect(  # noqa: PLR0913 - docs/reference.md shows these arguments
    old: str | None = None,
    new: str | None = None,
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
    commits: bool = False,
    no_build: bool = False,
) -> BisectResult:
    """Find the first release or commit that has the failure in `source`; with `fixed`, that lacks it.

    An end that is None is chosen for you. With neither, they come from the bundle, and the commit is searched for.
    Raises NoFailure if the ends do not differ in that way. A bundle keeps the result.
    """
    source = Command(()) if settings and settings.test is not None else as_input(source)
    if build is not None and not build.strip():
        raise ReproError("--build takes the command that builds a commit. Give one, or leave out --build.")
    bundle = read_bundle(source.path) if isinstance(source, BundleFile) else None
    downloads_before = downloads_so_far()
    with open_context(settings, listener) as context:
        own_repo = None if repo is None else context.cleanup.enter_context(open_repository(Path(repo)))
        workers = context.cleanup.enter_context(open_workers(cluster, 1, context.listener))
        machines = Machines(workers, context.listener, context.settings.python)
        searches = _Searches(bundle or source, context, machines, package, own_repo, downloads_before)
        commits = commits or (not (old or new) and package == "triton")
        old, new, fixed = searches.find_ends(Range(old or "", new or "", fixed))
        on_to_commits = commits or no_build or build is not None or own_repo or not _are_releases(old, new, package)
        _name_idle_flags(source, context, retry_failed=retry_failed and not on_to_commits)
        if on_to_commits:
            context.cleanup.callback(_keep_to_the_limit, cache_limit)
            options = BuildOptions(build, retry_failed, cache_limit, needs=needs_of(context.settings, bundle))
            found, ends = searches.of_commits(options, fixed=fixed, may_build=not no_build).run(old, new)
        else:
            found, ends = searches.of_releases(old, new, fixed=fixed)

        bisected = searches.conclude(found, ends)
        result = with_summary(bisected)
        question = found.bisection.tester.question
        return replace(result, saved_in=_save(source, bundle, bisected, question, context))


def _save(
    source: Input, bundle: Bundle | None, bisected: Bisected, question: Question, context: Context
) -> Path | None:
    """Keep the result in the bundle, if it is about that bundle's failure. Return where it was saved."""
    if bundle is None or not isinstance(source, BundleFile) or not is_about(bundle, question):
        return None
    privacy = Privacy(include_original=not _lacks_original(bundle, question))
    return save_bisect(source.path, bundle, bisected, privacy, context)


@dataclass(frozen=True)
class _Searches:
    """What the searches of one bisect share."""

    source: Bundle | Input
    context: Context
    machines: Machines
    package: str
    own_repo: Repository | None
    downloads_before: int
    logbook: Logbook = field(default_factory=Logbook)

    @functools.cached_property
    def releases(self) -> ReleaseHistory:
        return ReleaseHistory.of(self.package, self.machines)

    @functools.cached_property
    def clone(self) -> Repository:
        """Return the user's repository, or else our own clone of upstream's."""
        if self.own_repo:
            return self.own_repo
        if self.package != "triton":
            raise ReproError(f"The commits of {self.package} are not upstream's. Give a clone of it with --repo PATH.")
        return self.context.cleanup.enter_context(open_upstream(self.context.listener))

    def find_ends(self, given: Range) -> Range:
        """Return the releases or revisions that the user's ends mean."""
        finder = EndFinder(
            find_interpreter(self.machines.python),
            self.context.listener,
            self.package,
            lambda: self.releases,
            lambda: self.clone,
            has_own_repo=self.own_repo is not None,
        )
        return finder.find(given, self._known_from(self.source) if isinstance(self.source, Bundle) else None)

    def _known_from(self, bundle: Bundle) -> Known:
        settings = self.context.settings
        return Known(
            bundle.typed_manifest,
            lambda: self.releases,
            lambda: Tester(self.releases, question_in(bundle, self.context), self.logbook),
            trusts_the_table=settings.when is None and settings.target in (None, bundle.case.target),
        )

    def of_releases(self, old: str, new: str, *, fixed: bool) -> tuple[Found, Ends]:
        history = self.releases
        old_point, new_point = history.resolve_ends(old, new)
        ends = Ends(End(old_point, old), End(new_point, new), fixed)
        return search_and_check(Tester(history, self._question(ends, history), self.logbook), ends), ends

    def of_commits(self, options: BuildOptions, *, fixed: bool, may_build: bool) -> CommitSearch:
        return CommitSearch(
            CommitHistory(self.machines, self.clone, options, may_build=may_build),
            self._question,
            self._show_the_window,
            fixed,
            wants_wheels=options.command is None and self.package == "triton",
            has_own_repo=self.own_repo is not None,
            runs_on_ends=not self.context.settings.triton,
            logbook=self.logbook,
        )

    def conclude(self, found: Found, ends: Ends) -> Bisected:
        bisected = conclude(found, ends, lambda: downloads_so_far() - self.downloads_before)
        return with_likely(bisected, found.bisection.tester, self.context)

    def _question(self, ends: Ends, history: History) -> Question:
        return _find_question(self.source, ends, self.context, history)

    def _show_the_window(self, window: Found, ends: Ends) -> None:
        """Tell the user what is known before the first build, since they may not want to wait for more."""
        if len(window.edge.candidates) < 2:
            return
        bisected = self.conclude(window, ends)
        notes = [note for note in bisected.notes if not isinstance(note, Untested)]  # the builds see to those
        for sentence in with_summary(replace(bisected, notes=notes)).summary:
            self.context.listener.say(sentence)


def _keep_to_the_limit(cache_limit: int) -> None:
    """Prune once more at the end, since a nightly stays while it is in use."""
    with contextlib.suppress(OSError):
        prune_nightlies(cache_limit)


def _are_releases(old: str, new: str, package: str) -> bool:
    """Tell whether both ends are versions of releases. A fork may spell its own in any way."""
    return package != "triton" or all(_RELEASE.fullmatch(end) for end in (old, new))


def _name_idle_flags(source: Input, context: Context, *, retry_failed: bool) -> None:
    if retry_failed:
        context.listener.say(no_effect("retry-failed"))
    needs_no_capture = isinstance(source, BundleFile) or context.settings.test is not None
    name_idle_flags(context, source, also=["triton", "pick"] if needs_no_capture else [])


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
    original = question.case if question.case_is_original else question.original
    if original is None:
        return False
    return bundle.original is None or replace(bundle.original, target=question.case.target) != original

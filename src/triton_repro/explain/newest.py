"""Tries the newest release, so that nobody is sent to report a bug that is fixed. The bundle is on disk by then."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from triton_repro.explain.releases import ReleaseSurvey, question_about
from triton_repro.model.errors import ReproError
from triton_repro.model.outcome import Evidence
from triton_repro.model.shrunk import Explanation, Shrunk
from triton_repro.oracle.job import Job
from triton_repro.oracle.variations.releases import NearbyReleases
from triton_repro.system.cache import cache_root
from triton_repro.system.tasks import Task
from triton_repro.toolchains.releases import Releases

_LISTING_SECONDS = 20.0  # pip would try an index that is out of reach for minutes
_CLEANUP_SECONDS = 1.0  # for removing a part of a download


class NewestRelease:
    def __init__(self, job: Job) -> None:
        """Begin to ask pip's index which releases there are."""
        self._job = job
        self._listing = Task(lambda: self._releases().offered())
        job.context.cleanup.callback(self._listing.cancel)

    def tried_on(self, shrunk: Shrunk) -> Explanation:
        """Return the explanation with what the newest release shows. Whatever goes wrong, it loses nothing."""
        job = self._job
        context = job.context
        explanation = shrunk.explanation
        found: dict[Version, Evidence] = {}
        with context.deadline.if_there_is_time(), self._saying_why_not():
            offered = self._offered()
            newest = offered[-1]
            known = sorted(each for each in {*explanation.known_releases, *offered} if each <= newest)
            explanation = replace(explanation, known_releases=known, newest_release=newest)
            current = NearbyReleases(job.runner, context, job.finding.triton).current
            if current is None or newest <= current or newest in explanation.releases:
                return explanation
            self._fetch(newest)
            context.listener.working(f"Trying Triton {newest}")
            question = question_about(shrunk.case, shrunk.original, job)
            found = {
                version: each for version, each in explanation.releases.items() if each.subject is question.subject
            }
            ReleaseSurvey(question, job, {}, found).run()
        return replace(explanation, releases={**explanation.releases, **found})

    def _releases(self) -> Releases:
        return Releases.of(self._job.finding.toolchain, self._job.finding.triton)

    def _offered(self) -> list[Version]:
        context = self._job.context
        end = time.monotonic() + _LISTING_SECONDS

        def tick() -> None:
            context.deadline.check()
            context.listener.working("Asking pip for the newest release")
            if time.monotonic() > end:
                raise ReproError(f"pip's index gave no answer in {_LISTING_SECONDS:g} s.")

        return self._listing.result(tick)

    def _fetch(self, newest: Version) -> None:
        context = self._job.context
        releases = self._releases()
        if newest in releases.cached():
            return
        context.deadline.check()
        context.listener.say(
            f"Fetching {releases.package} {newest}, to see whether this is fixed already (once, up to 1 GB, "
            f"into {cache_root()}).\nCtrl-C or --no-fetch-newest skips this. The bundle is written."
        )
        began = time.monotonic()

        def tick() -> None:
            context.deadline.check()
            context.listener.working(f"Fetching {releases.package} {newest}", f"{time.monotonic() - began:.0f} s")

        fetching = Task(releases.toolchain, newest)
        try:
            fetching.result(tick)
        finally:
            fetching.ready(_CLEANUP_SECONDS)

    @contextlib.contextmanager
    def _saying_why_not(self) -> Iterator[None]:
        try:
            yield
        except (ReproError, OSError) as error:
            reason = error.cause if isinstance(error, ReproError) else str(error)
            self._job.context.listener.say(f"Cannot get the newest release: {reason}")

"""Runs many bundles, here or on a cluster, and finds which of them are the same bug."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.commands.context import open_context
from triton_repro.commands.run import Rerun, run
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.kinds import compare
from triton_repro.model.settings import Listener, Settings
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.system.cluster.workers import open_workers


@dataclass(frozen=True)
class RanBundle:
    path: Path
    bundle: Bundle
    result: Rerun

    @property
    def failures(self) -> list[Failure]:
        """Return its failure as recorded, and as seen now if that is the same one."""
        if self.result.verdict is Verdict.SAME and self.result.failure:
            return [self.bundle.failure, self.result.failure]
        return [self.bundle.failure]


@dataclass(frozen=True)
class Inbox:
    groups: Sequence[Sequence[RanBundle]]  # one for each bug, the largest first
    unreadable: Mapping[Path, str]  # each with the reason

    @property
    def verdicts(self) -> list[Verdict]:
        return [ran.result.verdict for group in self.groups for ran in group]


def run_inbox(paths: Sequence[Path], settings: Settings, cluster: str | None, listener: Listener) -> Inbox:
    """Run these bundles, and those in these folders. One that cannot be read does not stop the others."""
    bundles = {}
    unreadable = {}
    for path in dict.fromkeys(bundles_in(paths)):
        try:
            bundles[path] = read_bundle(path)
        except ReproError as error:
            unreadable[path] = error.cause
    results = rerun_all(list(bundles.values()), settings, cluster, listener)
    ran = [RanBundle(path, bundles[path], result) for path, result in zip(bundles, results, strict=True)]
    groups = group_by_failure([each.failures for each in ran])
    return Inbox([[ran[index] for index in group] for group in groups], unreadable)


def rerun_all(bundles: Sequence[Bundle], settings: Settings, cluster: str | None, listener: Listener) -> list[Rerun]:
    """Run each bundle, several at a time, and return the results in the bundles' order."""
    results: dict[int, Rerun] = {}
    with contextlib.ExitStack() as cleanup:
        if cluster:  # its workers get their own Triton, and cannot reach our listener
            run_one = functools.partial(run, settings=settings)
        else:
            ready = cleanup.enter_context(_with_its_triton_ready(bundles, settings, listener))
            run_one = functools.partial(run, settings=ready, listener=listener)
        workers = cleanup.enter_context(open_workers(cluster, settings.jobs, listener))
        for index, result in workers.map(run_one, bundles):
            results[index] = result
            if len(bundles) > 1:
                listener.working("Running bundles", f"{len(results)} of {len(bundles)}")
    return [results[index] for index in range(len(bundles))]


@contextlib.contextmanager
def _with_its_triton_ready(bundles: Sequence[Bundle], settings: Settings, listener: Listener) -> Iterator[Settings]:
    """Fetch the wheel or build the revision once, for all bundles. Yield settings that name the result."""
    choice = Settings(python=settings.python, triton=settings.triton, repo=settings.repo, offline=settings.offline)
    with open_context(choice, listener) as context:
        needs_tool = any(context.tritons.with_built_tool(bundle.case) != bundle.case for bundle in bundles)
        folders = context.tritons.under_test().folders
        if (settings.repo and not needs_tool) or context.tritons.commit_on_main(settings.triton):
            yield replace(settings, triton=str(folders[0]), repo=None)
        else:
            yield settings


def bundles_in(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield each file, and the zips in each folder."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        found = sorted(each for each in path.rglob("*") if each.suffix.lower() == ".zip" and each.is_file())
        if not found:
            raise ReproError(f"{path} holds no .zip file. Give bundles, or a folder of them.")
        yield from found


def group_by_failure(failures: Sequence[Sequence[Failure]]) -> list[list[int]]:
    """Group the indexes of bundles by bug, the largest group first.

    Each bundle has its failure as recorded, and as seen now if that is the same one.
    """
    groups: list[list[int]] = []
    for index, own in enumerate(failures):
        for group in groups:
            if any(compare(theirs, ours) is Verdict.SAME for theirs in failures[group[0]] for ours in own):
                group.append(index)
                break
        else:
            groups.append([index])
    return sorted(groups, key=len, reverse=True)

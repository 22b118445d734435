"""Measures how often the true fix of a crash is among the likely commits, with a whole release cycle as the range.

    python bench/likely.py ~/triton [FOLDER_OF_CASES ...]

The clone needs upstream's main and its release/3.N.x branches. A cycle is main between two of their cuts, and the
failing Triton is the release from the first cut. Nothing is built. There are two kinds of query:

- The failure of a fix's own new lit test, for every commit whose subject reads like a fix.
- The failure of a user's kernel, for every case whose case.json has `fixed_by`. The default folder is the corpus.

The clues and their weights were chosen with 18 of the 45 lit tests and 4 of the 6 kernels in view. A fix's own lit test
finds itself, so the column with lit tests shows only that it is reached within the limit of 30 tests; the limit of time
is off. The kernels are the fair check. The fixes were chosen by their subjects, which the ranking rewards, so one
column hides all subjects. No build has confirmed these fixes, and a crash that went away by accident is likely to be
found less often. A run takes about five CPU-minutes.
"""

import argparse
import contextlib
import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.api import capture
from triton_repro.bisect.likely import Ranker, Ranking
from triton_repro.bisect.likely_changes import Change, read_changes, read_texts
from triton_repro.bisect.likely_clues import sources_of
from triton_repro.bisect.likely_lit import lit_files_of, new_test_in
from triton_repro.commands.likely import FailuresOf, open_lit_runner, try_tests
from triton_repro.inputs.read.ir_text import suitable_target, target_in
from triton_repro.lang.ir.lit import read_header
from triton_repro.model.case import Target
from triton_repro.model.failure import Failure
from triton_repro.model.identity import CRASH_KINDS
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target
from triton_repro.toolchains.releases import Releases
from triton_repro.toolchains.repository import Repository, open_repository

RELEASES = ["3.2.0", "3.3.1", "3.4.0", "3.5.1", "3.6.0", "3.7.1", "3.8.0"]
READS_LIKE_A_FIX = re.compile(r"fix|bug|crash|segfault|assert|avoid|prevent|guard|handle|don't|do not", re.IGNORECASE)
# The clues and their weights were chosen with these fixes in view, so they are counted apart.
KNOWN = (
    "7b2beae97 42bcba216 e16311307 307592e41 4734af313 d0ef9d33b feedad8ad 555d04f90 0cd582fe4 "
    "5dc1b24e0 453d1c9c3 9aafaa8d4 975446e5c 9a01fe9bf 673ca353d 32d63ac67 7de28f0b5 890260302"
)
COLUMNS = ["no tests", "no tests, no subjects", "with tests"]


@dataclass(frozen=True)
class Query:
    group: str
    name: str
    fix: str
    failure: Failure
    target: Target


@dataclass(frozen=True)
class Cycle:
    repository: Repository
    release: str
    changes: Sequence[Change]
    failures_of: FailuresOf


@contextlib.contextmanager
def open_cycle(repository: Repository, release: str, next_release: str) -> Iterator[Cycle]:
    """Yield a cycle. Each lit test runs only once, so their number is limited, and their time is not."""
    main = repository.resolve("main")
    branches = [f"release/{version.rpartition('.')[0]}.x" for version in (release, next_release)]
    old, new = (repository.merge_bases(repository.resolve(branch), main)[0] for branch in branches)
    changes = read_changes(repository, list(repository.parents_between(old, new)))
    with open_lit_runner(Releases().toolchain(release), Settings(), None) as failures_of:
        yield Cycle(repository, release, changes, functools.cache(failures_of))


def from_lit_tests(cycle: Cycle) -> Iterator[Query]:
    for change in cycle.changes:
        is_known = change.commit[:9] in KNOWN
        if sources_of(change) and (is_known or READS_LIKE_A_FIX.search(change.subject)):
            group = "lit tests, known" if is_known else "lit tests, new"
            for failure, target in itertools.islice(crashes_of(change, cycle), 1):
                yield Query(group, change.subject, change.commit, failure, target)


def crashes_of(change: Change, cycle: Cycle) -> Iterator[tuple[Failure, Target]]:
    """Yield how the new tests of a commit crash in a pass of the release."""
    for file, texts in read_texts(cycle.repository, lit_files_of(change), may_fetch=True).items():
        test = new_test_in(change.commit, file.path, texts)
        if test is None:
            continue
        for failure in cycle.failures_of(test):
            if failure.kind in CRASH_KINDS and failure.pass_name:
                passes = read_header(test.text).pipeline
                yield failure, target_in(" ".join(passes)) or target_in(test.text) or suitable_target(passes, test.text)


def from_kernels(cycle: Cycle, folders: Sequence[Path]) -> Iterator[Query]:
    for path in sorted(path for folder in folders for path in folder.glob("*/case.json")):
        facts = json.loads(path.read_text())
        fix = cycle.repository.resolve(facts["fixed_by"]) if "fixed_by" in facts else None
        if fix and any(change.commit == fix for change in cycle.changes):
            target = parse_target(facts["target"])
            finding = capture(path.with_name("kernel.py"), Settings(target=target, triton=cycle.release))
            yield Query("kernels", path.parent.name, fix, finding.failure, target)


def places_of(query: Query, cycle: Cycle) -> list[int | None]:
    """Return the fix's place among the likely commits, for each of the columns."""
    ranker = Ranker(cycle.repository, query.failure, query.target, fixed=True, may_fetch=True)
    plain = ranker.rank(cycle.changes)
    blind = ranker.rank([replace(change, subject="") for change in cycle.changes])
    tests, _ = ranker.new_tests(plain)
    tested = plain.with_failing(try_tests(tests, query.failure, cycle.failures_of).failing)
    return [place_in(ranking, query.fix) for ranking in (plain, blind, tested)]


def place_in(ranking: Ranking, fix: str) -> int | None:
    return next((place for place, commit in enumerate(ranking.likely(), 1) if commit.hash == fix), None)


def print_totals(rows: Sequence[tuple[Query, Sequence[int | None]]]) -> None:
    groups: dict[str, list[Sequence[int | None]]] = {}
    for query, places in rows:
        groups.setdefault(query.group, []).append(places)
        if query.group != "kernels":
            by_stack = "lit tests, with a stack" if query.failure.stack else "lit tests, no stack"
            groups.setdefault(by_stack, []).append(places)
    print("\n| queries | fixes | " + " | ".join(f"{column}: listed (first)" for column in COLUMNS) + " |")
    for group, found in sorted(groups.items()):
        cells = [f"{len(places) - places.count(None)} ({places.count(1)})" for places in zip(*found, strict=True)]
        print(f"| {group} | {len(found)} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clone", type=Path)
    parser.add_argument("cases", type=Path, nargs="*", default=[Path(__file__).parents[1] / "corpus"])
    parser.add_argument("--releases", nargs="+", default=RELEASES, help="one of each release branch, in order")
    arguments = parser.parse_args()
    rows = []
    with open_repository(arguments.clone) as repository:
        for release, next_release in itertools.pairwise(arguments.releases):
            with open_cycle(repository, release, next_release) as cycle:
                print(f"{release}: {len(cycle.changes)} commits")
                for query in itertools.chain(from_lit_tests(cycle), from_kernels(cycle, arguments.cases)):
                    places = places_of(query, cycle)
                    rows.append((query, places))
                    shown = " ".join(str(place or "-") for place in places)
                    where = f"{query.failure.kind.value} in {query.failure.pass_name or query.failure.stage}"
                    print(f"  {query.fix[:9]}  {shown}  {query.group}: {where}: {query.name}", flush=True)
    print_totals(rows)


if __name__ == "__main__":
    main()

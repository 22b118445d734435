"""Bisects a repository with the shape of Triton's own history, and counts the builds and the changes of LLVM.

HISTORY has one JSON object for each commit, parents first: `hash`, `parents`, `branch` (main or release/X.Y.x),
`subject`, `paths`, `body_names` (the pull requests that its body names) and `git_lines` (git's own lines about picks
and reverts). The generated commits have these, but no two have the same patch. A branch's tip stands for its tag.
The search is the product's; the builds and the compiles are simulated, and no build is pruned.

The recorded figures are for the history since May 2024 with --samples 3: three seeded culprits on each of six pairs of
releases. A later bisect looks for another culprit of the same pair, with the first one's builds in the cache. A bug
that only the older branch fixed costs most, because the search first goes through the newer branch in vain.
"""

import argparse
import itertools
import json
import random
import re
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triton_repro.bisect.bisection import Bisection
from triton_repro.bisect.branches import find_across_branches
from triton_repro.bisect.commits import CommitHistory
from triton_repro.bisect.history import End, Ends
from triton_repro.bisect.picks import pull_request
from triton_repro.bisect.release_tags import first_release
from triton_repro.bisect.tester import Tester
from triton_repro.bisect.trial import Machines, TrialResult
from triton_repro.model.bisect import Purpose
from triton_repro.model.failure import Verdict
from triton_repro.model.settings import Listener
from triton_repro.model.targets import parse_target
from triton_repro.oracle.survey import Question
from triton_repro.runners.compile import CompileRunner, simple_case
from triton_repro.runners.runner import Limits
from triton_repro.system.cluster.workers import Threads
from triton_repro.toolchains.builds import Build
from triton_repro.toolchains.repository import Repository, open_repository

Row = dict[str, Any]


def generate(rows: Sequence[Row], folder: Path) -> dict[str, str]:
    """Gives the generated hash for each real one."""
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    hashes: dict[str, str] = {}
    marks: dict[str, int] = {}
    command = ["git", "-C", str(folder), "fast-import", "--quiet"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as git:
        assert git.stdin and git.stdout
        for mark, row in enumerate(rows, 1):
            lines = [re.sub(r"[0-9a-f]{40}", lambda sha: hashes.get(sha[0], sha[0]), line) for line in row["git_lines"]]
            message = "\n".join([row["subject"], "", *(f"#{number}" for number in row["body_names"]), *lines])
            ref = "heads/main" if row["branch"] == "main" else f"tags/v{row['branch'][8:].replace('x', '0')}"
            stream = [f"commit refs/{ref}", f"mark :{mark}", f"committer A <a@example.invalid> {10**9 + mark} +0000"]
            stream += [_data(message), *(f"from :{marks[sha]}" for sha in row["parents"][:1] if sha in marks)]
            stream += [f"M 644 inline {path}\n{_data(json.dumps({'llvm_hash': row['hash']}))}" for path in row["paths"]]
            print(*stream, f"\nget-mark :{mark}", sep="\n", file=git.stdin, flush=True)
            marks[row["hash"]], hashes[row["hash"]] = mark, git.stdout.readline().strip()
    return hashes


def _data(text: str) -> str:
    return f"data {len(text.encode())}\n{text}"


@dataclass
class Machine:
    """Counts what a real one would build."""

    libraries: set[str | None] = field(default_factory=set)
    llvm: dict[str, str] | None = None
    builds: int = 0
    llvm_changes: int = 0


@dataclass(frozen=True)
class SimulatedHistory(CommitHistory):
    machine: Machine = field(default_factory=Machine)

    @property
    def recipe_key(self) -> None:
        return None  # so no answer is saved

    def cached_on(self, points: Iterable[str]) -> dict[str, str | None]:
        return {point: "here" for point in points if self.native_key(point) in self.machine.libraries}

    def build(self, point: str) -> None:
        if not self.cached_on([point]):
            machine = self.machine
            machine.libraries.add(self.native_key(point))
            pins = self.repository.llvm_pins(point)
            machine.builds += 1
            machine.llvm_changes += machine.llvm not in (None, pins)
            machine.llvm = pins
            self.note_build(Build(point, "", "", None))


class SimulatedTester(Tester):
    def __init__(self, history: SimulatedHistory, failing: set[str]) -> None:
        super().__init__(history, Question(simple_case(parse_target("cuda:80")), None, CompileRunner, Limits(1)))
        self._build = history.build
        self._failing = failing

    def test(self, points: Sequence[str], purpose: Purpose, *, trace: bool = True) -> dict[str, TrialResult]:
        for point in points:
            self._build(point)
            self.verdicts[point] = Verdict.SAME if point in self._failing else Verdict.OK
        return {}


def bisect_once(
    history: SimulatedHistory, old: str, new: str, place: str, chance: random.Random
) -> tuple[int, int, bool]:
    """The builds, the changes of LLVM, and whether the answer is right."""
    repository = history.repository
    machine = history.machine
    [base] = repository.merge_bases(old, new)

    def commits(*selection: str) -> list[str]:
        return list(repository.git("rev-list", *selection).split())

    def since(commit: str, tip: str) -> set[str]:
        return {commit, *commits("--ancestry-path", f"{commit}..{tip}")}

    choices = {
        "main": commits(f"{base}..{repository.merge_bases(new, 'main')[0]}"),
        "newer branch": commits(new, "^main"),
        "before both": commits("--max-count=300", base),
    }
    culprit = chance.choice(choices[place])
    failing = since(culprit, new) | since(culprit, old)
    if place == "before both":  # and only the older release's branch has mended it
        failing -= since(chance.choice(commits(old, "^main")), old)
    machine.builds = machine.llvm_changes = 0
    tester = SimulatedTester(history, failing)
    ends = Ends(End(old, old), End(new, new), fixed=False)
    right = find_across_branches(Bisection(tester, ends.fixed, ends), repository, old, new).culprit == culprit
    return machine.builds, machine.llvm_changes, right


def simulate(repository: Repository, samples: int) -> None:
    tips = [repository.resolve(tag) for tag in repository.git("tag", "--sort=version:refname").split()]
    chance, costs = random.Random(0), defaultdict(list)
    for old, new in itertools.pairwise(tips):
        for place in ["main", "newer branch", "before both"] * samples:
            history = SimulatedHistory(Machines(Threads(1, Listener()), Listener()), repository)
            for turn in ("first", "later"):
                costs[place, turn].append(bisect_once(history, old, new, place, chance))
    print("culprit on    bisect  right  mean builds  most builds  mean changes of LLVM")
    for (place, turn), rows in costs.items():
        builds, changes, right = zip(*rows, strict=True)
        figures = f"{statistics.mean(builds):11.1f}  {max(builds):11}  {statistics.mean(changes):20.1f}"
        print(f"{place:12}  {turn:6}  {sum(right):2}/{len(rows):<2}  {figures}")


def name_releases(repository: Repository, rows: Sequence[Row], hashes: dict[str, str], numbers: Sequence[int]) -> None:
    on_main = {pull_request(row["subject"]): hashes[row["hash"]] for row in rows if row["branch"] == "main"}
    for number in numbers:
        commit = on_main.get(number)
        shipped = first_release(repository, commit) if commit else None
        print(f"#{number}: {repository.subject(commit) if commit else 'not on main'}")
        if shipped:
            carrier = "itself" if shipped.commit == commit else repository.subject(shipped.commit)
            print(f"    {'probably ' * (not shipped.sure)}{shipped.tag}, as {carrier}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("history", metavar="HISTORY", type=Path)
    parser.add_argument("--samples", type=int, default=5, help="for each pair of releases and place of the culprit")
    parser.add_argument("--pulls", type=int, nargs="+", help="name the first release of these pull requests instead")
    arguments = parser.parse_args()
    history = [json.loads(line) for line in arguments.history.read_text(encoding="utf-8").splitlines()]
    with tempfile.TemporaryDirectory() as scratch:
        generated = generate(history, Path(scratch))
        with open_repository(Path(scratch)) as opened:
            if arguments.pulls:
                name_releases(opened, history, generated, arguments.pulls)
            else:
                simulate(opened, arguments.samples)

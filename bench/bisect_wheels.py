"""Bisects every release cycle of Triton's history with nightlies, and counts the downloads and the builds.

HISTORY is a clone with upstream's `main` and its `release/X.Y.x` branches, whose last commits stand for the releases.
There is a nightly of main's last commit at 08:00 UTC of each day, less a random share that is missing. The culprit is
a random commit that changes what a wheel holds. The search is the product's; the wheels, the builds and the compiles
are simulated, and each bisect starts with an empty cache.

The recorded figures are for the six cycles from 3.2 to 3.8, with --samples 5 and a third of the nightlies missing.
"""

import argparse
import itertools
import random
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triton_repro.bisect.checked import Found
from triton_repro.bisect.commits import CommitHistory
from triton_repro.bisect.history import End, Ends, Wheel
from triton_repro.bisect.phases import search_commits
from triton_repro.bisect.tester import Tester
from triton_repro.bisect.trial import Machines, Trial, TrialResult
from triton_repro.model.bisect import BuildsLeft
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.model.settings import Listener
from triton_repro.model.targets import parse_target
from triton_repro.oracle.survey import Question
from triton_repro.runners.compile import CompileRunner, simple_case
from triton_repro.runners.runner import Limits
from triton_repro.system.cluster.workers import Threads
from triton_repro.toolchains.file_roles import installed_path, is_native
from triton_repro.toolchains.nightlies import Nightly
from triton_repro.toolchains.repository import Repository, open_repository
from triton_repro.toolchains.sources import Release

DAY = 86_400
BUILT_AT = 8 * 3600
CRASH = Outcome(Failure(Kind.VERIFIER, "ttgir", "simulated"))
SCENARIOS = ("a regression", "a fix", "one wheel is wrong", "older than both")


@dataclass(frozen=True)
class World:
    """Which Tritons fail, and what has been fetched and built."""

    repository: Repository
    failing: set[str]
    has_a_wrong_wheel: bool = False  # the first nightly that is asked
    wrong_wheels: set[str] = field(default_factory=set)
    downloads: set[str] = field(default_factory=set)
    libraries: set[str] = field(default_factory=set)

    def outcome_of(self, triton: Any) -> Outcome:
        if isinstance(triton, str):
            self.libraries.add(self.repository.native_key(triton))
            fails = triton in self.failing
        else:  # a wheel, whose version is its commit here
            self.downloads.add(triton.version)
            if self.has_a_wrong_wheel and not self.wrong_wheels and isinstance(triton, Nightly):
                self.wrong_wheels.add(triton.version)
            fails = (triton.version in self.failing) != (triton.version in self.wrong_wheels)
        return CRASH if fails else Outcome()


@dataclass(frozen=True, kw_only=True)
class SimulatedMachines(Machines):
    world: World

    def run(self, trials: Sequence[Trial], homes: Sequence[str | None] = ()) -> Iterator[tuple[int, TrialResult]]:
        for index, trial in enumerate(trials):
            yield index, TrialResult([trial.questions[0].recalled(self.world.outcome_of(trial.triton))])


@dataclass(frozen=True, kw_only=True)
class SimulatedHistory(CommitHistory):
    world: World

    @property
    def recipe_key(self) -> None:
        return None  # so no answer is saved

    def triton_at(self, point: str) -> Any:
        return point

    def cached_on(self, points: Iterable[str]) -> dict[str, str | None]:
        libraries = self.world.libraries
        return {point: "here" for point in points if libraries and self.native_key(point) in libraries}

    def fetched(self, points: Iterable[str]) -> set[str]:
        return self.world.downloads.intersection(points)


@dataclass(frozen=True)
class Row:
    is_right: bool
    window: int
    holds_it: bool  # whether the window has the culprit
    downloads: int
    builds: int
    foretold: int


class Simulation:
    def __init__(self, repository: Repository, missing: float) -> None:
        self._repository = repository
        self._missing = missing
        self._chance = random.Random(0)
        self._nightlies = self._tips_of_days()

    def cycles(self) -> list[tuple[str, str]]:
        refs = self._repository.git("for-each-ref", "--sort=version:refname", "--format=%(refname)")
        branches = dict.fromkeys(re.findall(r"release/\d+\.\d+\.x$", refs, re.MULTILINE))
        return list(itertools.pairwise(map(self._repository.resolve, branches)))

    def bisect(self, old: str, new: str, scenario: str) -> Row:
        wheels: dict[str, Wheel] = {
            commit: Nightly(commit, commit, "") for commit in self._nightlies if self._chance.random() >= self._missing
        }
        culprit, world = self._make_up(old, new, scenario)
        wheels |= {old: Release(old), new: Release(new)}
        machines = SimulatedMachines(Threads(1, Listener()), Listener(), world=world)
        history = SimulatedHistory(machines, self._repository, wheels=wheels, world=world)
        question = Question(simple_case(parse_target("cuda:80")), None, CompileRunner, Limits(1))
        ends = Ends(End(old, old), End(new, new), fixed=scenario == "a fix")
        windows: list[Found] = []
        found = search_commits(Tester(history, question), ends, windows.append)
        window = windows[0].edge if windows else found.edge
        return Row(
            is_right=found.edge.culprit == culprit,
            window=len(window.candidates),
            holds_it=culprit in window.candidates,
            downloads=len(world.downloads),
            builds=len(world.libraries),
            foretold=sum(note.count for note in window.notes if isinstance(note, BuildsLeft)),
        )

    def _make_up(self, old: str, new: str, scenario: str) -> tuple[str, World]:
        """Choose a culprit, and return it with the world that follows from it."""
        repository = self._repository
        if scenario == "older than both":  # and only the older release's branch has fixed it
            [base] = repository.merge_bases(old, new)
            culprit = self._a_change(self._commits("--max-count=300", base))
            fix = self._chance.choice(self._commits(old, f"^{base}"))
            failing = self._since(culprit, new) | self._since(culprit, old)
            return culprit, World(repository, failing - self._since(fix, old))
        cycle = self._commits(new, f"^{old}")
        culprit = self._a_change(cycle)
        after = self._since(culprit, new)
        if scenario == "a fix":
            return culprit, World(repository, set(self._commits(old, new)) - after)
        return culprit, World(repository, after, has_a_wrong_wheel=scenario == "one wheel is wrong")

    def _a_change(self, commits: Sequence[str]) -> str:
        while True:
            commit = self._chance.choice(commits)
            paths = self._repository.git("diff-tree", "-r", "--name-only", "--no-commit-id", commit).splitlines()
            if any(is_native(path) or installed_path(path) for path in paths):
                return commit

    def _commits(self, *selection: str) -> list[str]:
        return list(self._repository.git("rev-list", *selection, "--").split())

    def _since(self, commit: str, tip: str) -> set[str]:
        return {commit, *self._commits("--ancestry-path", f"{commit}..{tip}")}

    def _tips_of_days(self) -> list[str]:
        main = self._repository.resolve("main")
        log = self._repository.git("log", "--reverse", "--first-parent", "--format=%ct %H", main, "--")
        tips = {(int(time) - BUILT_AT) // DAY: commit for time, commit in map(str.split, log.splitlines())}
        return list(tips.values())


def report(rows: Mapping[str, Sequence[Row]]) -> None:
    print(f"{'':20} {'right':>8} {'in window':>10}   median (most) of: window, downloads, builds, builds foretold")
    for scenario, of_scenario in rows.items():
        total = len(of_scenario)
        right = f"{sum(row.is_right for row in of_scenario)}/{total}"
        held = f"{sum(row.holds_it for row in of_scenario)}/{total}"
        columns = zip(*((row.window, row.downloads, row.builds, row.foretold) for row in of_scenario), strict=True)
        figures = [f"{statistics.median(column):g} ({max(column)})" for column in columns]
        print(f"{scenario:20} {right:>8} {held:>10}   {', '.join(figures)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("history", metavar="HISTORY", type=Path)
    parser.add_argument("--samples", type=int, default=10, help="for each cycle and scenario")
    parser.add_argument("--missing", type=float, default=1 / 3, help="the share of nightlies that is missing")
    arguments = parser.parse_args()
    rows = defaultdict(list)
    with open_repository(arguments.history) as repository:
        simulation = Simulation(repository, arguments.missing)
        for (old, new), scenario, _ in itertools.product(simulation.cycles(), SCENARIOS, range(arguments.samples)):
            rows[scenario].append(simulation.bisect(old, new, scenario))
    report(rows)


if __name__ == "__main__":
    main()

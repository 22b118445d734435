"""Counts the builds and rounds of the search on simulated histories. Nothing is compiled.

Each has 500 commits, a tenth of them unbuildable, and a stretch of 20 to 60 with another crash.
"""

import argparse
import random
import statistics
from dataclasses import dataclass

from triton_repro.bisect.search import Graph, Side

COMMITS = 500


@dataclass(frozen=True)
class Cost:
    builds: int
    rounds: int
    named: bool


def simulate(seed: int, workers: int = 1) -> Cost:
    chance = random.Random(seed)
    culprit = chance.randrange(1, COMMITS)
    start, length = chance.randrange(1, COMMITS), chance.randint(20, 60)
    broken = {*chance.sample(range(1, COMMITS - 1), COMMITS // 10), *range(start, min(start + length, COMMITS - 1))}
    graph = Graph({str(number): [str(number - 1)] for number in range(1, COMMITS)})
    answers = {"0": Side.OLD, str(COMMITS - 1): Side.NEW}
    rounds = 2 if workers == 1 else 1  # the ends
    while points := graph.choose(answers, workers):
        rounds += 1
        for point in points:
            answers[point] = Side.UNKNOWN if int(point) in broken else Side.NEW if int(point) >= culprit else Side.OLD
    suspects = graph.suspects(answers)
    assert str(culprit) in suspects
    return Cost(len(answers), rounds, len(suspects) == 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=100)
    histories = parser.parse_args().histories
    print("workers  median builds  most builds  median rounds  one culprit")
    for workers in (1, 3, 7):
        costs = [simulate(seed, workers) for seed in range(histories)]
        builds, rounds = [cost.builds for cost in costs], [cost.rounds for cost in costs]
        named = sum(cost.named for cost in costs)
        print(
            f"{workers:7}  {statistics.median(builds):13g}  {max(builds):11}  {statistics.median(rounds):13g}  {named:11}"
        )


if __name__ == "__main__":
    main()

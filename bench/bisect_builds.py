"""Counts the builds and rounds of a bisect.

Each history has 500 commits, a tenth of them unbuildable, and a stretch of 20 to 60 with another crash. They are
simulated, unless --real is given: then one is generated around Triton 3.0.0, and bisected here, again, on three Dask
workers, and on three of which one is killed half way.

A round is one wait for results. Both ends count as built. Where the culprit or its parent cannot be tested, the result
is a range that holds the culprit.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from triton_repro.bisect.search import Graph, Side
from triton_repro.system.cache import cache_root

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


def simulated(histories: int) -> None:
    print("workers  median builds  most builds  median rounds  one culprit")
    for workers in (1, 3, 7):
        costs = [simulate(seed, workers) for seed in range(histories)]
        builds, rounds = [cost.builds for cost in costs], statistics.median(cost.rounds for cost in costs)
        named = sum(cost.named for cost in costs)
        print(f"{workers:7}  {statistics.median(builds):13g}  {max(builds):11}  {rounds:13g}  {named:11}")


def real(folder: Path) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support import CorpusCase, repro_command
    from support.clusters import Cluster, wait_until
    from support.histories import rough_history, wheel_build

    history, case, bundle = rough_history(folder / "triton"), CorpusCase("pipelined-branch-dot"), folder / "repro.zip"
    (folder / "releases").symlink_to(cache_root() / "releases")
    os.environ["REPRO_CACHE_DIR"] = str(folder)
    subprocess.run(
        repro_command("shrink", case.script, *case.flags, "--no-fetch-newest", "-o", bundle),
        check=True,
        capture_output=True,
    )

    def start(build: str, *flags: str) -> subprocess.Popen[bytes]:
        words = "bisect", "v1.0.0..v1.1.0", bundle, "--repo", history.folder, "--build", build, "--json", *flags
        return subprocess.Popen(repro_command(*words), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def report(name: str, process: subprocess.Popen[bytes]) -> None:
        result = json.loads(process.communicate()[0])
        named = "right" if result["culprit"] == history[317] else f"WRONG: {result['candidates']}"
        print(f"{name:26}  {result['builds']:6}  {result['rounds']:6}  {named}", flush=True)

    print(f"{'':26}  builds  rounds  culprit")
    for name in ("one machine", "the same again"):
        report(name, start(wheel_build(folder / "local")))
    with Cluster(folder / "cluster") as cluster:
        cluster.add_workers(3)
        report("three workers", start(wheel_build(folder / "whole"), "--cluster", cluster.address))
        counter = folder / "killed"  # another command, so that no build is kept from the run before
        build = cluster.stall(0, f"[ $(cat {counter} | wc -l) -ge 8 ]") + wheel_build(counter)
        process = start(build, "--cluster", cluster.address)
        wait_until(cluster.stalled.exists)
        cluster.workers[0].close()
        report("three, one killed half way", process)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=100)
    parser.add_argument("--real", action="store_true")
    arguments = parser.parse_args()
    if arguments.real:
        with tempfile.TemporaryDirectory() as scratch:
            real(Path(scratch))
    else:
        simulated(arguments.histories)

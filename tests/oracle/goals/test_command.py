import json
import sys

import pytest

from support import release, repro
from support.clusters import Cluster
from support.fakes import FakeRunner
from support.kernels import SQUARE
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goals.command import CommandFails
from triton_repro.oracle.oracle import judge
from triton_repro.runners.runner import PLAIN

FAILED = Failure(Kind.TEST, "test", "exit code 1")
ENDS = {"b": Outcome(FAILED), "g": Outcome(), "?": Outcome(unknown="exit code 125")}
READS_THE_KERNEL = (
    SQUARE + 'assert 8 < made.n_regs < 256 and made.n_spills == 0\nassert "mma.sync" in made.asm["ptx"]\n'
)


@pytest.mark.parametrize(
    ("runs", "verdict", "split"),
    [
        ("gbb", "same", "2 of 3 runs failed"),
        ("bgg", "ok", "1 of 3 runs failed"),
        ("bg", "unknown", "1 of 2 runs failed"),
        ("b??", "unknown", "1 of 3 runs failed, and 2 could not tell"),
    ],
)
def test_the_majority_decides_and_the_split_is_told(runs, verdict, split):
    ends, goal = iter(runs), CommandFails(FAILED, len(runs))
    answer = judge(FAILED, goal.observe(FakeRunner(lambda _: ENDS[next(ends)]), None, PLAIN))
    assert (answer.verdict, answer.outcome.remark) == (verdict, split)


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("command", "verdict"), [("exit 125", "unknown"), ("kill -SEGV $$", "same"), ("test -f k.py", "ok")]
)
def test_exit_codes_are_those_of_git_bisect_run(folder, command, verdict):
    folder("", "3.2.0")
    ran = repro("versions", "--only", "3.2.0..3.2.0", "--test", command, "--json")
    assert [row["outcome"] for row in json.loads(ran.stdout)["releases"]] == [verdict]


@pytest.mark.needs_triton
def test_a_test_takes_no_input(folder):
    folder("")
    ran = repro("bisect", "3.2.0..3.3.0", "k.py", "--test", "true")
    assert ran.returncode == 2 and "takes no INPUT" in ran.stderr


@pytest.mark.needs_triton
@pytest.mark.slow
def test_a_scripts_own_assertion_drives_a_bisect_with_no_gpu(folder):
    folder(READS_THE_KERNEL, "3.2.0", "3.3.0")
    ran = repro("bisect", "3.2.0..3.3.0", "--target", "cuda:75", "--test", "python k.py", "--json")
    assert json.loads(ran.stdout)["culprit"] == "3.3.0", ran.stderr


@pytest.mark.needs_triton
@pytest.mark.slow
def test_it_runs_on_a_cluster(folder):
    with Cluster(folder(READS_THE_KERNEL, "3.2.0", "3.3.0") / "cluster") as cluster:
        cluster.add_workers(1)
        flags = ["--target", "cuda:75", "--test", "python k.py", "--repeat", "2", "--cluster", cluster.address]
        ran = repro("versions", "--only", "3.2.0..3.3.0", *flags, "--json")
    rows = json.loads(ran.stdout)["releases"]
    assert [row["outcome"] for row in rows] == ["ok", "same"] and "2 of 2 runs failed" in rows[1]["detail"]


@pytest.mark.needs_triton
@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("PYTHONPATH={other} python -c 'import triton'", "imported another Triton, from {other}"),
        ("python -I -c 'import triton'", "was not seen to import Triton"),
        ("env -i PYTHONPATH={other} {python} -c 'import triton'", "was not seen to import Triton"),
    ],
)
def test_a_test_that_takes_another_triton_says_nothing_of_this_one(folder, command, reason):
    folder("", "3.2.0")
    places = {"other": release("3.6.0").folders[0].resolve(), "python": sys.executable}
    ran = repro("versions", "--only", "3.2.0..3.2.0", "--test", command.format(**places), "--json")
    (row,) = json.loads(ran.stdout)["releases"]
    assert row["outcome"] == "unknown"
    assert reason.format(**places) in row["detail"]

"""How a run of the program is read, and how many are made."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.gpu import FAILED, watched
from triton_repro.gpu.program_controls import for_the_program
from triton_repro.gpu.reruns import MOST_RERUNS, CheckResult, Reruns, failed_checks, read_check, runs_at_once
from triton_repro.gpu.watch import Ending, MemoryUse, RunPlan
from triton_repro.model.variation import INTERPRETER, REPEAT, Place, Variation

IN_A_TEST = Ending("test_a", "AssertionError", place=("/project/test_op.py", 9))
ENDED = Ending("test_a")
GIB = 1 << 30


@pytest.mark.parametrize(
    ("run", "failure", "result"),
    [
        (watched(0), FAILED, "PASSES"),
        (watched(1, FAILED), FAILED, "FAILS"),
        (watched(1, Ending(None, "AssertionError", place=("/another/copy/model.py", 30))), FAILED, "FAILS"),
        (watched(1, Ending(None, "AssertionError", place=("/project/model.py", 31))), FAILED, "UNKNOWN"),
        (watched(1, Ending(None, "ZeroDivisionError", place=FAILED.place)), FAILED, "UNKNOWN"),
        (watched(1, FAILED, output="Traceback (most recent call last)\nOutOfResources: threads"), FAILED, "UNKNOWN"),
        (watched(-11), FAILED, "UNKNOWN"),
        (replace(watched(1, FAILED), error="an illegal memory access"), FAILED, "UNKNOWN"),
        (watched(1), Ending(), "FAILS"),
        (watched(1, FAILED), Ending(), "UNKNOWN"),
        (watched(2, Ending("test_b", "AssertionError"), ENDED), IN_A_TEST, "PASSES"),
        (watched(2, IN_A_TEST, ENDED), IN_A_TEST, "FAILS"),
        (watched(0), IN_A_TEST, "UNKNOWN"),
    ],
)
def test_only_the_same_check_counts(run, failure, result):
    assert read_check(run, failure, 1).result is CheckResult[result]


def test_a_test_with_a_bug_of_its_own_is_no_failed_check():
    typo = Ending("test_0", "NameError")
    assert failed_checks(watched(1, typo, IN_A_TEST, output="E   NameError: x")) == [IN_A_TEST]
    assert failed_checks(watched(1, typo)) == []
    assert failed_checks(watched(1, output="Traceback (most recent call last)\nKeyError: 3")) == []
    assert failed_checks(watched(3)) == [Ending()]


@pytest.mark.parametrize(
    ("memory", "runs_alone", "jobs", "expected"),
    [
        ([MemoryUse(GIB, 80 * GIB, 1)], False, 16, 3),
        ([MemoryUse(GIB, 80 * GIB, 1)], False, 2, 2),
        ([MemoryUse(GIB, 80 * GIB, 1)], True, 16, 1),
        ([MemoryUse(40 * GIB, 80 * GIB, 1)], False, 16, 1),
        ([MemoryUse(GIB, 80 * GIB, 1 << 50)], False, 16, 1),
        ([MemoryUse(GIB, 80 * GIB, 1)] * 2, False, 16, 1),
        ([], False, 16, 1),
    ],
)
def test_runs_go_side_by_side_only_where_they_cannot_clash(memory, runs_alone, jobs, expected):
    assert runs_at_once(replace(watched(1), memory=memory, runs_alone=runs_alone), jobs) == expected


def test_each_run_is_made_once_and_their_number_is_bounded():
    plans = []
    alone = threading.Lock()

    def run(plan):
        assert alone.acquire(blocking=False)
        plans.append(plan)
        alone.release()
        return watched(2, IN_A_TEST, ENDED)

    reruns = Reruns(SimpleNamespace(run=run), watched(1), IN_A_TEST, at_once=1)
    tasks = [reruns.start(RunPlan(steps=[step // 2])) for step in range(2 * MOST_RERUNS + 2)]
    assert [task.result().fails for task in tasks] == [*[True] * (2 * MOST_RERUNS), False, False]
    assert [plan.test for plan in plans] == ["test_a"] * MOST_RERUNS


def test_a_launchs_control_becomes_one_for_the_program():
    left_out = for_the_program(Variation(Place.PASS, "triton-combine", "passes.ttir.add_combine"))
    assert left_out.spec["passes"] == r"^passes\.ttir\.add_combine$"
    assert for_the_program(Variation(Place.OPTION, "num_warps", 8)).spec["options"] == {"num_warps": 8}
    assert for_the_program(INTERPRETER) is for_the_program(REPEAT) is None

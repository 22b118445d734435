"""Retries, caching and waits, with no compiler."""

import threading
from concurrent.futures import CancelledError

import pytest

from support import kernel_case
from support.fakes import ANOTHER_CRASH, CRASH, oracle_of
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.outcome import Facts, Outcome
from triton_repro.oracle.policy import REDUCE, VARY, tries_for
from triton_repro.system.tasks import Task, in_parallel, on_cancel

CASES = [kernel_case(f"def k{number}(): pass") for number in range(4)]


def test_a_flaky_case_is_tried_until_it_fails_and_no_longer():
    ends = iter([False, False, True, True])
    answer = oracle_of(lambda _: next(ends), policy=REDUCE.using(tries=5)).answer(CASES[0])
    assert (answer.verdict, answer.tries) == (Verdict.SAME, 3)


def test_tries_grow_as_a_failure_gets_rarer_up_to_a_limit():
    assert [tries_for(rate) for rate in (1, 0.5, 0.01)] == [1, 10, 40]


def test_a_reduction_asks_once_about_a_case():
    oracle = oracle_of(lambda case: case == CASES[0])
    assert [oracle.shows(case) for case in CASES[:2] * 2] == [True, False] * 2
    assert oracle.runner.probes == 2


def test_a_case_with_known_ir_takes_that_outcome():
    first, again = Outcome(CRASH, facts=Facts(ir_digest="a")), Outcome(facts=Facts(ir_digest="a", ended="known"))
    oracle = oracle_of(lambda case: first if case == CASES[0] else again)
    assert oracle.shows(CASES[0]) and oracle.shows(CASES[1])
    assert oracle.runner.requests[1].known_ir == ["a"]


def test_a_short_wait_that_runs_out_proves_nothing_of_a_variation():
    slow = Outcome(Failure(Kind.HANG, "llir"), facts=Facts(timed_out=True))
    answer = oracle_of(lambda _: slow, policy=VARY.using(wait=5)).answer(CASES[0])
    assert (answer.verdict, answer.outcome.unknown) == (Verdict.UNKNOWN, "still running after 5 s")


def test_other_failures_are_kept_with_their_first_case():
    oracle = oracle_of(lambda _: Outcome(ANOTHER_CRASH), jobs=2)
    assert [case for case, _ in oracle.in_order(CASES, lambda case: case)] == CASES
    assert list(oracle.other_failures.values()) == [(CASES[0], ANOTHER_CRASH)]


def test_cancelling_a_task_reaches_those_that_it_started():
    started, stopped = threading.Semaphore(0), [threading.Event(), threading.Event()]

    def block(event):
        with on_cancel(event.set):
            started.release()
            event.wait()

    task = Task(lambda: list(in_parallel(block, stopped, 2)))
    assert started.acquire(timeout=60) and started.acquire(timeout=60)
    task.cancel()
    assert all(event.wait(60) for event in stopped)
    with pytest.raises(CancelledError):
        task.result()

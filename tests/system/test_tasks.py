"""Work that runs beside other work can always be cancelled."""

import threading
import time
from types import SimpleNamespace

import pytest

from triton_repro.model.errors import OutOfTime
from triton_repro.system.deadline import Deadline
from triton_repro.system.tasks import Task, check_cancelled, on_cancel, time_limit


def test_an_interrupt_while_its_thread_starts_cancels_a_task(monkeypatch):
    stopped = threading.Event()
    start = threading.Thread.start

    def start_and_interrupt(thread):
        start(thread)
        raise KeyboardInterrupt

    def block():
        with on_cancel(stopped.set):
            stopped.wait(30)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", start_and_interrupt)
        Task(block)
    assert stopped.wait(20)


def block_until_cancelled(stopped):
    with on_cancel(stopped.set):
        stopped.wait(60)


def after(seconds):
    end = time.monotonic() + seconds
    return lambda: time.monotonic() >= end


def test_a_time_limit_stops_what_its_block_waits_for_and_what_it_started():
    beside = threading.Event()
    with pytest.raises(OutOfTime), time_limit(after(0.2)):
        Task(block_until_cancelled, beside)
        block_until_cancelled(threading.Event())
    assert beside.wait(20)


def test_a_time_limit_does_not_wait_for_a_task_that_is_slow_to_stop():
    may_end = threading.Event()
    task = Task(may_end.wait, 60)
    with pytest.raises(OutOfTime), time_limit(after(0.01)):
        task.result()
    assert not task.ready()
    may_end.set()


def test_after_a_time_limit_nothing_starts_inside_it_and_all_goes_on_outside():
    with pytest.raises(OutOfTime), time_limit(after(0)):
        Task(pytest.fail, "It has started.")
    assert Task(sum, [1, 2]).result() == 3


def test_the_budget_does_not_end_while_it_is_paused(monkeypatch):
    now = 1.0
    monkeypatch.setattr("triton_repro.system.deadline.time", SimpleNamespace(monotonic=lambda: now))
    deadline = Deadline(60)
    with deadline.paused():
        now += 3600
        with deadline.enforced():
            check_cancelled()
    assert deadline.seconds_left == 60
    now += 60 + deadline.grace
    with pytest.raises(OutOfTime), deadline.enforced():
        check_cancelled()

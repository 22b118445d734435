"""Work that runs beside other work can always be cancelled."""

import threading

import pytest

from triton_repro.system.tasks import Task, on_cancel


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

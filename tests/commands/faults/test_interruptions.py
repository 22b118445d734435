"""Signals at bad moments, to us and to our helpers."""

import contextlib
import os
import random
import re
import shutil
import signal
import time

import psutil
import pytest

from support import RUN_SLOW, repro
from triton_repro.report.bundle.archive import read_bundle

pytestmark = pytest.mark.needs_triton


def test_kills_at_random_moments(machine, undisturbed, script_text):
    shutil.copy(undisturbed, machine.bundle)
    seconds, chance = read_bundle(undisturbed).manifest["seconds"], random.Random(20)
    for attempt in range(20 if RUN_SLOW else 4):
        shutil.rmtree(machine.cache / "progress", ignore_errors=True)
        process = machine.start()
        time.sleep(chance.random() ** 3 * seconds)  # the early steps are many and short
        (os.kill if attempt % 2 else os.killpg)(process.pid, signal.SIGKILL)
        process.communicate()
        machine.assert_left_nothing()
        machine.assert_holds_the_crash()
        assert (machine.work / "kernel.py").read_text() == script_text


def test_the_same_command_goes_on_after_a_kill(machine, script_text):
    process = machine.start()
    machine.wait_for_progress(process)
    process.kill()
    process.communicate()
    edited = "# The kernel has moved down.\n" * 50 + script_text
    (machine.work / "kernel.py").write_text(edited)
    output = machine.shrink()
    assert "Going on from an earlier run" in output
    dot = next(number for number, line in enumerate(edited.split("\n"), 1) if "tl.dot(" in line)
    assert str(dot) in re.findall(r"\d+", re.search("It comes from kernel.py, (.*)", output)[1])
    assert machine.assert_holds_the_crash()["complete"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupt_keeps_the_kernel_out_of_the_bundle_and_the_same_command_goes_on(machine, number):
    process = machine.start()
    machine.wait_for_progress(process)
    os.killpg(process.pid, number)
    output = process.communicate()[0]
    assert (process.returncode, "No bundle was written" in output) == (130, True), output
    assert not machine.bundle.exists()
    machine.assert_left_nothing()
    assert "Going on from an earlier run" in machine.shrink()


def test_with_a_budget_an_interrupt_writes_the_best_so_far(machine):
    process = machine.start("--budget", "600")
    machine.wait_for_progress(process)
    os.killpg(process.pid, signal.SIGTERM)
    output = process.communicate()[0]
    assert (process.returncode, "was interrupted" in output) == (130, True), output
    machine.assert_left_nothing()
    manifest = machine.assert_holds_the_crash()
    before, after = manifest["size"]["source_tokens"]
    assert after < before and not manifest["complete"]
    assert f"({after} of {before} tokens)" in read_bundle(machine.bundle).files["issue.md"].decode()
    assert repro("run", machine.bundle, "--triton", "3.6.0").returncode == 1


def test_servers_and_probes_that_die_change_nothing(machine, undisturbed):
    process = machine.start()
    machine.wait_for_progress(process)
    for _ in range(2):
        for helper in machine.processes():
            with contextlib.suppress(psutil.Error):
                if "probe.server" in helper.cmdline()[:3]:
                    helper.kill()
        time.sleep(0.5)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert read_bundle(machine.bundle).script == read_bundle(undisturbed).script


@pytest.mark.slow
def test_two_runs_share_a_cache(machine, undisturbed):
    """The first is suspended half way, so its progress lies in the cache while the second runs."""
    first = machine.start("-o", "one.zip")
    machine.wait_for_progress(first)
    first.send_signal(signal.SIGSTOP)
    try:
        assert "Going on from an earlier run" not in machine.shrink("-o", "two.zip")
        assert list(machine.cache.glob("progress/*.json"))
    finally:
        first.send_signal(signal.SIGCONT)
    output = first.communicate()[0]
    assert first.returncode == 0, output
    for name in ("one.zip", "two.zip"):
        assert machine.assert_holds_the_crash(machine.work / name)["complete"]
    assert {read_bundle(path).script for path in machine.work.glob("*.zip")} == {read_bundle(undisturbed).script}

"""The order of a shrink's answers, its clock, and what it says of the newest release."""

import shutil
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import kernel_case
from support.bundles import manifest_of, outcomes
from support.fake_triton import press_ctrl_c
from support.programs import ON_3_6, PROGRAMS, write_launch_bundle
from triton_repro.cli.summary import Summary
from triton_repro.cli.terminal import Terminal
from triton_repro.inputs.capture.program import RunOptions, run_program, shown_line
from triton_repro.model.errors import OutOfTime
from triton_repro.model.toolchain import Toolchain
from triton_repro.reducer import search
from triton_repro.runners.servers import ServerPool
from triton_repro.system import deadline, processes
from triton_repro.system.tasks import on_cancel
from triton_repro.toolchains.releases import Releases

FLAGS = f"{ON_3_6} -j 1"
WORKAROUND = "  Launch with `num_warps=4`.\n"
IR = "passes/003-ttgir-tritongpu-pipeline.mlir"
FILE_IT = "Next: paste what"


@pytest.fixture
def only_3_6(machine, tmp_path, monkeypatch):
    """A new user's cache, and the default of fetching the newest release."""
    monkeypatch.delenv("REPRO_FETCH_NEWEST")
    for version in ("3.4.0", "3.7.0"):
        shutil.rmtree(next(tmp_path.glob(f"cache/releases/*/triton=={version}")))


@pytest.fixture
def pass_seconds(monkeypatch):
    """A function that moves the clock of the budget forward."""
    passed = []
    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(passed)))
    return passed.append


def in_place_of(monkeypatch, matches, play):
    """Call `play` when a child starts whose command `matches`. If it returns a command, that is run instead."""
    start = processes.start

    def starting(command, **options):
        return start((matches(command) and play()) or command, **options)

    monkeypatch.setattr(processes, "start", starting)


def is_a_download(command):
    return "install" in command


def never_end():
    stopped = threading.Event()
    with on_cancel(stopped.set):
        assert stopped.wait(60), "Nothing has stopped it."


@pytest.mark.parametrize("jobs", [1, 2, 8])
def test_each_part_is_printed_once_and_the_kernel_follows_the_workaround_and_the_releases(repro, jobs):
    out = repro(f"shrink crash.py {ON_3_6} -j {jobs}").out
    parts = ["Assertion failure", WORKAROUND, "Fixed in 3.7.0", "@triton.jit", "operations of IR", "Wrote", "Next:"]
    assert [out.count(part) for part in parts] == [1] * len(parts)
    failure, workaround, releases, *rest = map(out.index, parts)
    assert [failure, *sorted([workaround, releases]), *rest] == sorted([failure, workaround, releases, *rest])
    manifest = manifest_of()
    assert manifest["seconds_to_workaround"] <= manifest["seconds_to_script"] <= manifest["seconds"]


def test_with_no_workaround_no_time_is_recorded(repro):
    assert repro(f"shrink typo.py {FLAGS} --json").json["seconds_to_workaround"] is None


def test_more_cached_releases_add_no_compile_before_the_script(repro, machine, monkeypatch):
    machine.install("3.3.0", "3.5.0")
    asked = []
    compile_with = machine.compile
    monkeypatch.setattr(machine, "compile", lambda job, site: asked.append(site.name) or compile_with(job, site))
    monkeypatch.setattr("triton_repro.cli.summary.print_case", lambda *_: asked.append("the script"))
    repro(f"shrink crash.py {FLAGS}")
    before = asked[: asked.index("the script")]
    assert [name for name in before if name != "triton==3.6.0"] == ["triton==3.7.0"]


def test_a_kernel_that_a_control_sends_back_is_replaced_in_plain_words(repro, machine):
    machine.install("3.3.0")
    first, second = repro(f"shrink crash.py {FLAGS}").out.split("so the bundle has this one:")
    assert "tl.load(" not in first
    assert "tl.load(" in second


def test_a_kernel_is_not_printed_again_for_other_options(capsys):
    summary = Summary(Terminal())
    for num_warps in (4, 8):
        summary.reduced(kernel_case("@triton.jit\ndef lone():\n    pass\n", options={"num_warps": num_warps}))
    assert capsys.readouterr().out.count("def lone") == 1


def test_ctrl_c_during_the_controls_keeps_the_verified_kernel(repro, machine):
    def is_a_control(job):
        return job["detail"] and not job["types"] and "tl.load(" not in job["script"] and len(machine.servers) > 3

    machine.interrupt_when = is_a_control
    ran = repro(f"shrink crash.py {FLAGS}")
    manifest = manifest_of()
    assert (ran.code, manifest["verified"], manifest["size"]["source_tokens"]) == (130, True, [53, 22])
    assert manifest["workarounds"][0]["change"] == {"num_warps": 4}
    assert "was not finished" in ran.out


@pytest.mark.parametrize("given", ["crash.py --target cuda:86", "limit.py --target cuda:86", "launch.zip", IR])
def test_the_budget_stops_a_check_that_never_ends_and_keeps_the_workaround(
    repro, machine, monkeypatch, pass_seconds, given
):
    repro(f"dump crash.py {ON_3_6}")
    write_launch_bundle("launch.zip", "device")
    machine.has_gpu = True

    def let_the_time_pass():
        pass_seconds(1100)
        never_end()

    in_place_of(monkeypatch, lambda command: command[1:] == ["repro.py"], let_the_time_pass)
    ran = repro(f"shrink {given} --triton 3.6.0 -j 1 --budget 1000")
    manifest = manifest_of()
    assert (ran.code, manifest["verified"], manifest["complete"], manifest["explained"]) == (0, False, False, False)
    assert manifest["workarounds"] or given == IR
    assert "ran out of budget" in ran.out


@pytest.mark.parametrize("program", ["crash.py", "passes.py"])
def test_a_budget_that_ends_while_the_program_runs_gives_no_answer(repro, monkeypatch, pass_seconds, program):
    in_place_of(monkeypatch, lambda command: command[-1].endswith(program), lambda: pass_seconds(1100))
    ran = repro(f"shrink {program} {FLAGS} --budget 1000")
    assert ran.code == 125
    assert "Cannot tell whether the input fails: --budget ended" in ran.err
    assert not Path("repro.zip").exists()


def test_the_budget_stops_a_real_program(tmp_path):
    endless = [sys.executable, "-c", "import time; print('started', flush=True); time.sleep(600)"]
    started = threading.Event()
    with pytest.raises(OutOfTime), deadline.time_limit(started.is_set):
        run_program(endless, Toolchain(), None, 60, tmp_path, RunOptions(on_output=lambda _: started.set()))


def test_a_pool_that_is_made_after_the_budget_can_be_closed(machine):
    toolchain = Releases().toolchain("3.6.0")
    with deadline.time_limit(lambda: True):
        pool = ServerPool(toolchain, "probe.server", 2)
    pool.wait_until_started()
    assert [server.is_running for server in machine.servers] == [True, True]
    pool.close()


def test_with_no_budget_a_search_that_gains_nothing_stops_alike_for_any_jobs(repro, monkeypatch):
    monkeypatch.setattr(search, "_LITTLE_GAIN_ANSWERS", 3)
    runs = [repro(f"shrink crash.py {ON_3_6} --no-explain -j {jobs} -o {jobs}.zip") for jobs in (1, 4)]
    assert "To go on: `repro shrink 1.zip --triton 3.6.0 --budget 600`" in runs[0].out
    stopped = manifest_of("1.zip")
    assert stopped["size"] == manifest_of("4.zip")["size"]
    assert (stopped["verified"], stopped["size"]["source_tokens"][1] > 29) == (True, True)
    again = repro("shrink 1.zip --triton 3.6.0 --budget 600 --no-explain --json")
    assert again.json["size"]["source_tokens"] == [53, 22]


def test_the_newest_release_is_fetched_after_the_bundle_is_written(repro, only_3_6, monkeypatch):
    on_disk = []
    in_place_of(monkeypatch, is_a_download, lambda: on_disk.append(manifest_of()))
    ran = repro(f"shrink crash.py {FLAGS}")
    assert [(manifest["verified"], manifest["releases"]) for manifest in on_disk] == [(True, [])]
    assert outcomes(manifest_of()["releases"]) == {"3.6.0": "same", "3.7.0": "ok"}
    assert "Fetching triton 3.7.0" in ran.err
    assert "Fixed in 3.7.0: the original kernel compiles there.\n" in ran.out
    assert "Next: upgrade Triton to 3.7.0." in ran.out


def test_the_releases_that_were_skipped_are_named_once_with_the_command_that_tries_them(repro):
    lines = [line for line in repro(f"shrink crash.py {FLAGS}").out.splitlines() if "not tried" in line]
    assert lines == ["Releases 3.5.0 and 3.5.1 were not tried. `repro versions repro.zip` tries every release."]


def test_an_upgrade_names_its_torch(repro, only_3_6):
    out = repro(f"shrink crash.py {FLAGS}").out
    assert "Next: upgrade Triton to 3.7.0. It comes with torch 2.12.0." in out
    assert "is the newest release" not in out
    assert "reported already" not in out


def test_an_earlier_fix_follows_from_trying_more_releases(repro, machine):
    machine.install("3.8.0", "3.9.0")
    lines = [line for line in repro(f"shrink crash.py {FLAGS}").out.splitlines() if "Fixed in" in line]
    assert [line.partition(":")[0] for line in lines] == [
        "Fixed in 3.9.0 or earlier",
        "More releases were tried. Fixed in 3.7.0",
    ]


def test_a_bug_that_the_newest_release_has_is_worth_an_issue(repro, only_3_6):
    Path("k.py").write_text(PROGRAMS["passes.py"].replace("sqrt", "exp2"))
    out = repro(f"shrink k.py {FLAGS}").out
    assert "fails in the same way with 3.7.0" in out
    assert "3.7.0 is the newest release that pip offers.\n" in out
    assert "Is it reported already? https://" in out
    assert FILE_IT in out
    assert "not tried" not in out


@pytest.mark.parametrize("flag", ["--offline", "--no-fetch-newest", "--no-explain"])
def test_if_nothing_newer_was_tried_that_is_the_next_step(repro, only_3_6, monkeypatch, flag):
    in_place_of(monkeypatch, lambda command: "run_pip" in command, pytest.fail)
    out = repro(f"shrink crash.py {FLAGS} {flag}").out
    assert "No release newer than 3.6.0 was tried.\n" in out
    assert "is the newest release" not in out
    assert "Next: see whether it is fixed already, with `repro versions repro.zip" in out


def test_a_download_that_fails_loses_nothing(repro, only_3_6, monkeypatch):
    in_place_of(monkeypatch, is_a_download, lambda: ["no-such-pip"])
    ran = repro(f"shrink crash.py {FLAGS}")
    assert (ran.code, manifest_of()["verified"], WORKAROUND in ran.out) == (0, True, True)
    assert "Cannot get the newest release: pip could not fetch triton==3.7.0" in ran.err
    assert "The newest release, 3.7.0, was not tried.\n" in ran.out
    assert FILE_IT not in ran.out


def test_ctrl_c_during_the_download_loses_nothing(repro, only_3_6, monkeypatch, tmp_path):
    in_place_of(monkeypatch, is_a_download, lambda: press_ctrl_c() or never_end())
    ran = repro(f"shrink crash.py {FLAGS}")
    assert (ran.code, manifest_of()["complete"], manifest_of()["explained"]) == (130, True, True)
    assert "Next: see whether it is fixed already" in ran.out


def test_a_file_that_changed_during_the_download_is_left_alone(repro, only_3_6, monkeypatch):
    in_place_of(monkeypatch, is_a_download, lambda: Path("repro.zip").write_text("mine") and None)
    ran = repro(f"shrink crash.py {FLAGS}")
    assert (ran.code, Path("repro.zip").read_text()) == (0, "mine")
    assert "What newer releases show is not saved in repro.zip" in ran.err
    assert "Fixed in 3.7.0" in ran.out


def test_configs_that_all_fail_take_one_line(repro):
    Path("k.py").write_text(PROGRAMS["tuned.py"].replace("cumsum", "exp2"))
    out = repro(f"shrink k.py {FLAGS}").out
    assert "All 2 configs of the autotuner fail.\n" in out
    assert "triton.Config" not in out


@pytest.fixture
def refused(machine):
    Path("k.py").write_text(PROGRAMS["passes.py"].replace("sqrt", "erf"))


def test_an_error_message_in_place_of_a_crash_is_a_fix(repro, refused):
    out = repro("shrink k.py --triton 3.7.0 --target cuda:86 -j 1").out
    assert "3.6.0 crashes on the original kernel, where 3.7.0 has an error message. That is a fix." in out
    assert "regression" not in out
    assert "needs no report" in out
    assert outcomes(manifest_of()["releases"])["3.6.0"] == "other"
    for ends in ("3.6.0..3.7.0", "3.4.0..3.7.0"):
        bisected = repro(f"bisect {ends}")
        assert "first release with the failure." not in bisected.out
    assert "That is a fix, and not a regression." in repro("bisect 3.6.0..3.7.0").err
    table = repro("versions -j 1").out
    assert "3.6.0 crashes where 3.7.0 has an error message. That is a fix." in table
    assert "Next: repro bisect" not in table


def test_a_crash_that_a_newer_release_refuses_needs_no_report(repro, refused):
    out = repro(f"shrink k.py {FLAGS}").out
    assert "3.7.0 refuses the original kernel on purpose: `" in out
    assert "This needs no report." in out


def test_a_bisect_for_the_fix_of_a_crash_ends_at_the_error_message(repro, refused):
    ran = repro("bisect 3.6.0..3.7.0 k.py --target cuda:86 --fixed --json")
    assert (ran.code, ran.json["culprit"], ran.json["confirmed"]) == (0, "3.7.0", True)
    assert ran.json["summary"][0] == "3.7.0 is the first release without the crash."
    assert "compiles" not in " ".join(ran.json["summary"])


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (b"", ""),
        (b"one\ntwo\n\n", "two"),
        (b"step\n 10%|#\r 20%|##\r", "20%|##"),
        (b"\x1b[32mpassed\x1b[0m\n", "passed"),
        (b"x" * 9000, "x" * 77 + "..."),
    ],
)
def test_the_last_line_of_a_program_is_shown_as_a_terminal_shows_it(output, expected):
    assert shown_line(output) == expected


def test_the_last_line_is_heard_while_the_program_runs(tmp_path):
    seen = tmp_path / "seen"
    waits = f"import os, time\nprint('epoch 3', flush=True)\nwhile not os.path.exists({str(seen)!r}): time.sleep(0.01)"
    heard = []

    def hear(compiles, line):
        heard.append((compiles, line))
        if line:
            seen.touch()

    run_program([sys.executable, "-c", waits], Toolchain(), None, 60, tmp_path, RunOptions(on_progress=hear))
    assert heard[-1] == (0, "epoch 3")

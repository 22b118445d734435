"""Each method keeps the user's files as they were, as root and as a plain user. These tests need no Triton."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from support.other_machine import COLLEAGUE, FORBIDS, TEAM, USER, can_mount, machine_for
from triton_repro.system.protection import program
from triton_repro.system.protection.writes import Method, Writes, notes_on, worth_naming
from triton_repro.worker.protocol import WRITES_VARIABLE
from triton_repro.worker.shared import file_writes

pytestmark = pytest.mark.heavy

PROGRAMS = Path(__file__).with_name("programs")
INNER = "inner, with: a name"
FILES = """
    work/overwritten work/appended work/truncated work/renamed work/moved/file work/removed work/tree/inner/file
    work/closed work/touched work/linked work/mapped work/team/theirs work/shell work/child work/isolated
    elsewhere/file disk/file disk/replaced
""".split()  # noqa: SIM905


def protected(machine, top, *command):
    words = machine.command(sys.executable, PROGRAMS / "run_protected.py", *command)
    result = subprocess.run(words, cwd=top / "work", capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(**json.loads(result.stdout))


def fill(top):
    for path in [*(top / name for name in FILES), top / "disk" / INNER / "file", top / "disk" / INNER / "kept"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("precious")
    with contextlib.closing(sqlite3.connect(top / "work/results.db")) as database:
        database.execute("create table timings (seconds)")


def give_to_the_user(top):
    for path in [top, *top.rglob("*")]:
        is_the_teams = "team" in path.parts
        os.chown(path, *((COLLEAGUE, TEAM) if is_the_teams else (USER, USER)))
        if is_the_teams:
            path.chmod(0o2770 if path.is_dir() else 0o660)


def state_of(top):
    """All that a user could notice, the leftovers in the temporary folder too."""
    return {
        path: (path.stat().st_mode, path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns))
        for path in top.rglob("*")
    }


@pytest.mark.parametrize(
    ("method", "who"),
    [*((method, who) for method in FORBIDS for who in ("as is", "user")), ("OVERLAY", "container root")],
)
def test_a_careless_program_changes_nothing(top, method, who):
    fill(top)
    machine = machine_for(method, who)
    if can_mount():
        folders = (top / "disk", top / "disk" / INNER)
        machine = replace(machine, binds=tuple((str(folder), str(folder)) for folder in folders))
        give_to_the_user(top)
    before = state_of(top)
    ids = f"{USER} {USER}" if who == "user" else f"{os.getuid()} {os.getgid()}"

    run = protected(machine, top, sys.executable, PROGRAMS / "careless.py", ids)

    assert state_of(top) == before
    assert run.method == method
    errors = json.loads(run.output.splitlines()[-1])
    assert {step: error for step, error in errors["harmless"].items() if error} == {}
    named = {os.path.relpath(path, top) for path in [*run.held_back, *run.refused]}
    assert {"work/overwritten", "work/removed", "work/closed", "elsewhere/file", f"disk/{INNER}/file"} <= named
    if method == "OVERLAY":
        assert {step: error for step, error in errors["changes"].items() if error} == {}
        assert {"home/.library/timings", "work/results.db", "work/shell", "work/team/theirs"} <= named
        assert not [name for name in named if name.startswith("tmp/") or name.endswith("kept")]
    else:
        assert [step for step, error in errors["changes"].items() if not error] == []
        assert run.why_no_overlay == "unshare: Operation not permitted"


def test_a_users_working_folder_may_have_a_mount_beneath_it(top):
    fill(top)
    machine = machine_for("OVERLAY", "user", binds=((str(top / "disk"), str(top / "work/tree")),))
    give_to_the_user(top)
    os.truncate(top / "work/mapped", 1 << 26)  # too large to copy, so it is read-only
    before = state_of(top)
    script = "echo a > overwritten; echo b > tree/file; rm removed; cat overwritten tree/file appended; : > mapped"

    run = protected(machine, top, "sh", "-c", script)

    assert state_of(top) == before
    assert run.output.startswith("a\nb\nprecious") and "Read-only file system" in run.error_line
    assert [os.path.relpath(path, top / "work") for path in run.held_back] == ["overwritten", "removed", "tree/file"]


def test_an_overlay_gives_a_user_no_more_rights(top):
    machine = machine_for("OVERLAY", "user")
    give_to_the_user(top)
    (top / "work/roots").write_text("precious")
    (top / "roots folder").mkdir()
    run = protected(machine, top, "sh", "-c", "echo a > roots; echo b > '../roots folder/new'")
    assert run.output.count("Permission denied") + run.output.count("Read-only") == 2 and run.held_back == []


def test_large_writes_go_to_a_disk_when_the_temporary_folder_is_in_memory(top):
    machine = machine_for("OVERLAY", in_memory=(str(top / "tmp"),), binds=((str(top / "home"), "/var/tmp"),))
    run = protected(machine, top, "sh", "-c", "head -c 8000000 /dev/zero > large; stat -f -c %b . /var/tmp")
    assert run.output.split() == [str(os.statvfs(top).f_blocks)] * 2
    assert run.held_back == [str(top / "work/large")] and list((top / "home").iterdir()) == []


def test_with_no_disk_a_large_write_is_stopped_and_named(top, monkeypatch):
    machine_for("OVERLAY")
    monkeypatch.setattr(program, "_LOCAL_DISKS", ())
    monkeypatch.setattr(program.psutil, "virtual_memory", lambda: SimpleNamespace(available=16 << 20))
    with program.ProtectedProgram([]) as running:
        guard = running.start(["sh", "-c", "head -c 8000000 /dev/zero > large"], os.environ, cwd=top / "work")
        assert guard.process.wait() == 1
        writes = running.writes("")
    assert writes.filled_memory == 4 << 20 and writes.may_have_stopped_it
    assert writes.held_back == (str(top / "work/large"),)


def test_a_disk_that_does_not_answer_rules_out_the_overlay(top, monkeypatch):
    machine_for("LANDLOCK")
    monkeypatch.setattr(program, "_MOUNT_SECONDS", 0.05)
    monkeypatch.setattr(program.os, "statvfs", lambda path: time.sleep(1 if path == "/" else 0))
    with program.ProtectedProgram([]) as running:
        running.start(["true"], os.environ).process.wait()
        writes = running.writes("")
    assert writes.method is Method.LANDLOCK and writes.why_no_overlay.endswith(" does not answer")


@pytest.mark.parametrize("who", ["as is", "user"])
def test_nothing_is_left_after_sigkill(top, who):
    machine = machine_for("OVERLAY", who)
    if who == "user":
        give_to_the_user(top)
    before = state_of(top)
    script = "mkdir -p a/b; echo garbage > a/b/c; chmod 0 a/b a; exec sleep 600"
    words = machine.command(sys.executable, PROGRAMS / "run_protected.py", "sh", "-c", script)
    with subprocess.Popen(words, cwd=top / "work") as process:
        children = []
        while "sleep" not in map(name_of, children):
            assert process.poll() is None
            time.sleep(0.02)
            children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL)
    while any(map(name_of, children)):
        time.sleep(0.02)
    assert state_of(top) == before


def name_of(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return None if process.status() == psutil.STATUS_ZOMBIE else process.name()


def test_a_program_starts_and_ends_as_it_would_alone(top):
    machine = machine_for("OVERLAY")
    run = protected(machine, top, "sh", "-c", "yes | head -1; ls /proc/$$/fd; kill -SEGV $$")
    assert (run.output.split(), run.exit_code) == (["y", "0", "1", "2"], -signal.SIGSEGV)


def test_with_only_audit_hooks_a_shell_is_not_run(top):
    words = machine_for("AUDIT_HOOKS").command(sys.executable, PROGRAMS / "run_protected.py", "sh", "-c", "echo > new")
    result = subprocess.run(words, cwd=top / "work", capture_output=True, text=True)
    assert "`sh -c echo > new` was not run" in result.stderr and "--allow-writes" in result.stderr
    assert list((top / "work").iterdir()) == []


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["python3.12", "-u", "-X", "dev", "train.py", "-I"], True),
        (["python", "-m", "pytest", "-S"], True),
        (["sh", "-c", "python 'my test.py' --fast"], True),
        ([str(Path(sys.executable).with_name("pytest"))], True),
        (["python", "-W", "error", "-uI", "train.py"], False),
        (["sh", "-c", "python train.py > log"], False),
        (["sh", "-c", "PYTHONPATH=. python train.py"], False),
        (["make"], False),
    ],
)
def test_which_commands_keep_the_hook(command, expected):
    env = {WRITES_VARIABLE: "{}", "PYTHONPATH": file_writes.HOOK_FOLDER}
    assert file_writes.keeps_the_hook(command, env) is expected
    assert not file_writes.keeps_the_hook(command, {**env, "PYTHONPATH": "."})


def test_the_note_is_brief_and_leaves_out_noise(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/tmp")
    monkeypatch.setattr("os.getcwd", lambda: "/tmp/tmp12345678/work")
    monkeypatch.setenv("HOME", "/home/me")
    noise = ["/tmp/tmpabcdefgh", "/tmp/pytest-of-me/pytest-1/a", "/src/__pycache__/a.pyc", "/src/.pytest_cache/v/a"]
    files = ["/home/me/.lib/db", "/tmp/report.xml", "/tmp/tmp12345678/work/a\nb", *(f"/d/e/e/p/{n}" for n in "1234")]
    (note,) = notes_on([Writes(Method.OVERLAY, held_back=worth_naming([*noise, *files], os.getcwd()))])
    assert "not kept: 'a\\nb', /tmp/report.xml, ~/.lib/db, /d/e/e/p/1, /d/e/e/p/2 and 2 more. " in note

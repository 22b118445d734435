"""pytest loads the scan's plugin in each run, and no other process is asked to."""

import json

import pytest

from support.hooked import run_hooked

pytestmark = pytest.mark.needs_triton

PROGRAM = """
import pytest
for _ in range(2):
    pytest.main(["-p", "no:cacheprovider", "test_it.py"])
"""
PARENT = """
import os, pytest, subprocess, sys
subprocess.run(["true"], env={{}}, check=True)
subprocess.run([sys.executable, "-m", "pytest", "test_it.py"], env={{**os.environ, "PYTHONPATH": {path}}}, check=True)
"""
TEST = """
import os

def test_it(pytestconfig):
    assert os.environ["PYTEST_PLUGINS"] == "own_plugin"
    assert pytestconfig.pluginmanager.has_plugin("own_plugin")
"""


def test_each_run_is_followed_and_the_users_plugins_stay(tmp_path):
    (tmp_path / "test_it.py").write_text(TEST)
    (tmp_path / "own_plugin.py").touch()
    run, events = scanned(tmp_path, PROGRAM, PYTEST_PLUGINS="own_plugin")
    assert [event["type"] for event in events] == ["Plan", "Start", "End", "Plan", "Start", "End"], run.output


def test_a_program_may_overwrite_the_variable(tmp_path):
    (tmp_path / "test_it.py").write_text(TEST)
    (tmp_path / "own_plugin.py").touch()
    run, events = scanned(tmp_path, "import os, pytest\nos.environ['PYTEST_PLUGINS'] = 'own_plugin'" + PROGRAM)
    assert [event["type"] for event in events] == ["Plan", "Start", "End", "Plan", "Start", "End"], run.output


@pytest.mark.parametrize(
    ("path", "expected"),
    [("'src'", ["a child of the command"]), ("'src:' + os.environ['PYTHONPATH']", ["Plan", "Start", "End"])],
)
def test_a_child_is_followed_or_is_a_gap(tmp_path, path, expected):
    (tmp_path / "test_it.py").write_text("def test_it(): pass")
    run, events = scanned(tmp_path, PARENT.format(path=path))
    assert run.code == 0, run.output
    assert [event["test"] if event["type"] == "Stop" else event["type"] for event in events] == expected


def scanned(folder, program, **variables):
    settings = {"folder": str(folder), "store": str(folder), "programs": [], "timeout": 60, "memory": 1 << 32}
    (folder / "log").touch()
    run = run_hooked(folder, program, env={"REPRO_SCAN": json.dumps(settings), **variables})
    return run, [json.loads(line) for line in (folder / "log").read_text().splitlines()]

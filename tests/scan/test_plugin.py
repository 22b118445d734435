"""pytest loads the scan's plugin in each run, and no other process is asked to."""

import json

from capture.hooked import run_hooked

PROGRAM = """
import pytest
for _ in range(2):
    pytest.main(["-p", "no:cacheprovider", "test_it.py"])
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
    settings = {"folder": str(tmp_path), "store": str(tmp_path), "programs": [], "timeout": 60, "memory": 1 << 32}
    run = run_hooked(tmp_path, PROGRAM, env={"REPRO_SCAN": json.dumps(settings), "PYTEST_PLUGINS": "own_plugin"})
    events = [json.loads(line)["type"] for line in (tmp_path / "log").read_text().splitlines()]
    assert events == ["Plan", "Start", "End", "Plan", "Start", "End"], run.output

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
LOSES_ERRORS = """
import multiprocessing, subprocess, sys, threading, triton, unittest

def test_thread():
    thread = threading.Thread(target=lambda: {}[1])
    thread.start()
    thread.join()

def test_child():
    subprocess.run([sys.executable, "-c", "import triton; {}[2]"])

def test_process():
    process = multiprocessing.get_context("fork").Process(target=lambda: {}[4])
    process.start()
    process.join()

class TestIt(unittest.TestCase):
    @unittest.expectedFailure
    def test_marked(self):
        {}[3]
"""
KILLS_CHILDREN = """
import multiprocessing, os, subprocess, time

DIES = ["sh", "-c", "kill -9 $$"]
fork = multiprocessing.get_context("fork")

def test_run():
    subprocess.run(DIES)

def test_poll():
    child = subprocess.Popen(DIES)
    while child.poll() is None:
        time.sleep(0.01)
    child.poll()

def test_system():
    os.system("sh -c 'kill -9 $$'; exit $?")

def test_process():
    process = fork.Process(target=lambda: os.kill(os.getpid(), 9))
    process.start()
    process.join()

def test_on_purpose():
    for end in (subprocess.Popen.terminate, subprocess.Popen.kill, lambda child: os.killpg(child.pid, 9)):
        with subprocess.Popen(["sleep", "60"], start_new_session=True) as child:
            end(child)
    with fork.Pool(1) as pool:
        pool.apply_async(time.sleep, [60])
"""
PRUNES_BY_SIZE = """
import pytest, triton, triton.language as tl

configs = [triton.Config({"B": size}) for size in (1, 2, 4)]

@triton.autotune(configs, key=["n"], prune_configs_by={"early_config_prune": lambda each, args, **_: each[: args["n"]]})
@triton.jit
def kernel(n, B: tl.constexpr):
    pass

@pytest.mark.parametrize("n", [3, 2, 3, 2])
def test_it(n):
    kernel[(1,)](n)
"""
AS_PYTEST_FORKED = """
import pytest

def pytest_runtest_protocol(item):
    report = pytest.TestReport(item.nodeid, item.location, {}, "failed", "CRASHED with signal 11", "???")
    item.ihook.pytest_runtest_logreport(report=report)
    return True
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


def test_a_death_that_another_plugin_reports_is_noted(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(): pass")
    (tmp_path / "conftest.py").write_text(AS_PYTEST_FORKED)
    run, events = scanned(tmp_path, "import pytest\npytest.main(['-p', 'no:cacheprovider', 'test_it.py'])")
    assert [event["type"] for event in events] == ["Plan", "Start", "Stop", "End"], run.output
    assert events[2]["reason"] == "its process ended"


def test_an_error_that_nobody_looks_at_is_noted(tmp_path):
    (tmp_path / "test_it.py").write_text(LOSES_ERRORS)
    run, events = scanned(tmp_path, "import pytest\npytest.main(['-p', 'no:cacheprovider', 'test_it.py'])")
    lost = {event["test"].rpartition("::")[2]: event["reason"] for event in events if "reason" in event}
    assert lost == {
        "test_thread": "KeyError: 1",
        "test_child": "KeyError: 2",
        "test_marked": "KeyError: 3",
        "test_process": "KeyError: 4",
    }, run.output


def test_a_child_that_a_signal_kills_is_noted_unless_the_test_sent_it(tmp_path):
    (tmp_path / "test_it.py").write_text(KILLS_CHILDREN)
    run, events = scanned(tmp_path, "import pytest\npytest.main(['-p', 'no:cacheprovider', 'test_it.py'])")
    lost = [(event["test"].rpartition("::")[2], event["reason"]) for event in events if "reason" in event]
    names = ["test_run", "test_poll", "test_system", "test_process"]
    assert lost == [(name, "it was killed by signal 9") for name in names], run.output


def test_each_call_of_an_autotuner_says_whether_it_has_all_its_configs(tmp_path):
    (tmp_path / "test_it.py").write_text(PRUNES_BY_SIZE)
    program = "import pytest\npytest.main(['-p', 'no:cacheprovider', 'test_it.py'])"
    run, events = scanned(tmp_path, program, max_configs=2)
    asks = [event for event in events if event["type"] == "Ask"]
    assert [ask["has_all_configs"] for ask in asks] == [False, True, False, True], run.output


def scanned(folder, program, max_configs=None, **variables):
    settings = {"folder": str(folder), "store": str(folder), "programs": [], "timeout": 60, "memory": 1 << 32}
    settings["max_configs"] = max_configs
    (folder / "log").touch()
    run = run_hooked(folder, program, env={"REPRO_SCAN": json.dumps(settings), **variables})
    return run, [json.loads(line) for line in (folder / "log").read_text().splitlines()]

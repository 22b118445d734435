"""What the hook notes of a real Python process. None of these needs torch or a GPU."""

import pytest

from triton_repro.gpu.program_controls import NO_OPTIMISERS
from triton_repro.gpu.watch import RunPlan, Watcher
from triton_repro.inputs.capture.program import RunOptions
from triton_repro.inputs.capture.run_input import run_input
from triton_repro.inputs.source import Script
from triton_repro.model.toolchain import Toolchain

pytestmark = pytest.mark.heavy


@pytest.fixture
def watcher_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("triton_repro.gpu.watch.bytecode_variables", lambda _: {})

    def make(source):
        (tmp_path / "program.py").write_text(source)
        script = Script(tmp_path / "program.py")
        return Watcher(lambda env: run_input(script, Toolchain(), None, 60, RunOptions(env)), Toolchain(), 10)

    return make


@pytest.mark.parametrize(
    ("source", "runs_alone"),
    [
        ("open('program.py').read(); open('/dev/null', 'w')", False),
        (
            "import tempfile\nwith tempfile.TemporaryDirectory() as d: open(d + '/x', 'w')\ntempfile.TemporaryFile()",
            False,
        ),
        ("import subprocess; exec('subprocess.run(\"true\")', vars() | {'__name__': 'triton'})", False),
        ("import subprocess; subprocess.run('true')", True),
        ("open('log', 'a')", True),
        ("import os; os.mkdir('checkpoints')", True),
        ("import socket; socket.socket().bind(('127.0.0.1', 0))", True),
    ],
)
def test_a_program_that_could_clash_with_itself_runs_alone(watcher_of, source, runs_alone):
    watched = watcher_of(source).run(RunPlan())
    assert (watched.run.exit_code, watched.runs_alone) == (0, runs_alone)


TESTS = """\
import sys, unittest

class Op(unittest.TestCase):
    def test_a(self): pass
    def test_b(self): self.assertEqual(1, 2)
    def test_c(self): open("later", "w").close()
"""


@pytest.mark.parametrize(
    ("main", "name"),
    [
        ("unittest.main()", "__main__.Op.test_{}"),
        ("import pytest; sys.exit(pytest.main([__file__]))", "program.py::Op::test_{}"),
    ],
)
def test_the_failed_test_is_known_and_a_rerun_ends_with_it(watcher_of, tmp_path, main, name):
    watcher = watcher_of(f"{TESTS}\nif __name__ == '__main__':\n    {main}\n")
    endings = watcher.run(RunPlan(test=name.format("b"))).endings
    assert [(each.test, each.error, each.short_place) for each in endings] == [
        (name.format("b"), "AssertionError", ("program.py", 5)),
        (name.format("b"), None, None),
    ]
    assert not (tmp_path / "later").exists()


AUTOTUNER = """\
import os

class Autotuner:
    configs = [1, 2, 3]

    def _bench(self, size, config):
        print("tries", config)
        return [abs(config - float(os.environ["FASTEST"]))] * 3
"""


def test_every_run_chooses_the_same_config_and_a_control_tries_no_other(watcher_of, tmp_path, monkeypatch):
    (tmp_path / "triton" / "runtime").mkdir(parents=True)
    (tmp_path / "triton" / "runtime" / "autotuner.py").write_text(AUTOTUNER)
    watcher = watcher_of(
        "from triton.runtime import autotuner\n"
        "tuner = autotuner.Autotuner()\n"
        "print('chooses', min(tuner.configs, key=lambda config: tuner._bench(64, config=config)))\n"
    )
    outputs = []
    for fastest, plan in (("2", RunPlan()), ("3", RunPlan()), ("1", RunPlan(controls={"": NO_OPTIMISERS}))):
        monkeypatch.setenv("FASTEST", fastest)
        outputs.append(watcher.run(plan).run.output.splitlines())
    assert outputs == [*[["tries 1", "tries 2", "tries 3", "chooses 2"]] * 2, ["tries 2", "chooses 2"]]

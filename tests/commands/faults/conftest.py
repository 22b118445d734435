import contextlib
import os
import subprocess
import time
import uuid

import psutil
import pytest

from support import CorpusCase, cache_of, repro_command
from triton_repro import api
from triton_repro.model.settings import Settings
from triton_repro.model.targets import parse_target
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.runners.compile import CompileRunner

CASE = CorpusCase("turing-int8-dot")


@pytest.fixture(scope="session")
def script_text():
    """A real crash without torch, which would take longer to import than the rest of a run."""
    return CompileRunner.script(api.capture(CASE.script, Settings(target=parse_target("cuda:75"), triton="3.6.0")).case)


class Machine:
    """A user's folder, home, cache and scratch disk, and the processes that were started there."""

    def __init__(self, root, script_text):
        self.work, self.home, self.cache, self.scratch = folders = [root / n for n in ("work", "home", "cache", "tmp")]
        for folder in folders:
            folder.mkdir(parents=True)
        (self.work / "kernel.py").write_text(script_text)
        self.bundle = self.work / "repro.zip"
        self._mark = uuid.uuid4().hex
        self.env = {**os.environ, "MARK": self._mark, "HOME": str(self.home), "TMPDIR": str(self.scratch)}
        self.env["REPRO_CACHE_DIR"] = cache_of(self.cache, "3.6.0")

    def start(self, *flags, before=()):
        command = [*before, *repro_command("shrink", "kernel.py", *CASE.flags, "--no-explain", *flags)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=self.work, env=self.env, text=True, start_new_session=True, **pipes)

    def shrink(self, *flags, before=(), expect=0):
        process = self.start(*flags, before=before)
        output = process.communicate()[0]
        assert (process.returncode, "Traceback" in output) == (expect, False), output
        return output

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("MARK") == self._mark:
                    found.append(process)
        return found

    def wait_for_progress(self, process):
        while not list(self.cache.glob("progress/*.json")):
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.01)

    def assert_left_nothing(self):
        patience = time.monotonic() + 60
        while self.processes() and time.monotonic() < patience:
            time.sleep(0.05)
        assert self.processes() == []
        assert list(self.scratch.iterdir()) == list(self.home.iterdir()) == []
        assert {path.name for path in self.work.iterdir()} <= {"kernel.py", "repro.zip"}

    def assert_holds_the_crash(self, path=None):
        manifest = read_bundle(path or self.bundle).manifest
        assert (CASE.facts["message"] in manifest["failure"]["message"], manifest["verified"]) == (True, True)
        return manifest


@pytest.fixture
def machine(tmp_path, script_text):
    return Machine(tmp_path, script_text)


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, script_text):
    """The bundle of a run that nothing happens to."""
    machine = Machine(tmp_path_factory.mktemp("undisturbed"), script_text)
    machine.shrink()
    machine.assert_left_nothing()
    assert list(machine.cache.glob("progress/*")) == []
    return machine.bundle

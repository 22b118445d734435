"""Whole commands in this process, on the machine of fake_triton.py."""

import glob
import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.fake_triton import FakeMachine
from support.programs import ON_3_6, PROGRAMS
from triton_repro.cli.main import main
from triton_repro.system import processes

_USERS_SETTINGS = ("TRITON_", "MLIR_", "LLVM_", "AMDGCN_", "DISABLE_", "PYTHONPATH", "FORCE_COLOR", "TTY_", "CUDA_")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Put every fake in place, and enter a folder that holds the sample programs."""
    fake = FakeMachine(tmp_path / "cache")
    fake.install("3.4.0", "3.6.0", "3.7.0")
    real_glob = glob.glob

    def glob_with_devices(pattern, **options):
        if not str(pattern).startswith("/dev/"):
            return real_glob(pattern, **options)
        return ["/dev/nvidia0"] if fake.has_gpu and "nvidia" in pattern else []

    monkeypatch.setattr(processes, "start", fake.start)
    monkeypatch.setattr(glob, "glob", glob_with_devices)
    for name in [name for name in os.environ if name.startswith(_USERS_SETTINGS)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for name, text in PROGRAMS.items():
        Path(name).write_text(text)
    _forget_the_machine()
    yield fake
    _forget_the_machine()
    assert not [server for server in fake.servers if server.is_running], "A server was left running."


def _forget_the_machine():
    """Keep what is remembered of interpreters and programs from passing between the real machine and the fake one."""
    for name, module in list(sys.modules.items()):
        if name.startswith("triton_repro.toolchains"):
            for member in vars(module).values():
                if hasattr(member, "cache_clear"):
                    member.cache_clear()


@dataclass(frozen=True)
class Ran:
    command: str
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def repro(machine, monkeypatch):
    """Return a function that runs a command line, such as `repro("show repro.zip")`, through the real `main`."""

    def run(command):
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
                patch.setattr(sys, "argv", ["repro", *shlex.split(command)])
                patch.setattr(sys, "stdout", out)
                patch.setattr(sys, "stderr", err)
                try:
                    main()
                finally:
                    sys.stdout.flush()
                    sys.stderr.flush()
                    for number, handler in handlers.items():
                        signal.signal(number, handler)
            out.seek(0)
            err.seek(0)
            ran = Ran(command, ended.value.code or 0, out.read(), err.read())
        assert ran.code != 128, ran.err
        return ran

    return run


@pytest.fixture
def crash_bundle(repro, tmp_path, tmp_path_factory):
    """Leave what shrinking crash.py leaves: repro.zip, and its original in the cache. It is reduced only once."""
    kept = tmp_path_factory.getbasetemp() / "reduced-crash"
    originals = tmp_path / "cache" / "originals"
    if not kept.exists():
        assert repro(f"shrink crash.py {ON_3_6} -j 1").code == 0
        shutil.copytree(originals, kept / "originals")
        shutil.copy("repro.zip", kept)
    shutil.copytree(kept / "originals", originals, dirs_exist_ok=True)
    return Path(shutil.copy(kept / "repro.zip", "repro.zip"))

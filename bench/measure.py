"""Wall time and peak memory of a command, with all its processes."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from triton_repro.system.cache import cache_root

CORPUS = Path(__file__).parents[1] / "corpus"


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    exit_code: int
    stdout: str
    stderr: str


def measure(command, env=None):
    """Memory is the sum of proportional set sizes, since forks share most pages.

    Reading them is dear, and would slow a command that keeps every core busy, so it is done once a second.
    CPU time is the whole machine's, since that of a killed process reaches no parent.
    """
    busy_before = _busy_seconds()
    started, peak, done = time.monotonic(), 0, threading.Event()
    process = psutil.Popen(list(map(str, command)), env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def sample():
        nonlocal peak
        while not done.wait(1):
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(map(_memory, [process, *process.children(recursive=True)])))

    sampler = threading.Thread(target=sample)
    sampler.start()
    stdout, stderr = process.communicate()
    seconds = time.monotonic() - started
    cpu_seconds = _busy_seconds() - busy_before
    done.set()
    sampler.join()
    return Measured(seconds, cpu_seconds, peak / 2**20, process.returncode, stdout, stderr)


def _busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def _memory(process):
    try:
        return process.memory_full_info().pss
    except psutil.Error:
        return 0


def shrink(script, *flags, source=None, output=None):
    """Returns the measurement and the manifest. The cache holds the user's releases, and no earlier progress.

    `source` is the folder of another commit's package.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "releases").symlink_to(cache_root() / "releases")
        command = [
            sys.executable,
            "-m",
            "triton_repro",
            "shrink",
            script,
            "--json",
            "-o",
            output or f"{folder}/repro.zip",
        ]
        env = {
            **os.environ,
            "REPRO_CACHE_DIR": folder,
            "REPRO_FETCH_NEWEST": "0",
            **({"PYTHONPATH": source} if source else {}),
        }
        run = measure([*command, *flags], env)
    if run.exit_code:
        sys.exit(f"{script} failed:\n{run.stderr}")
    return run, json.loads(run.stdout)


def seconds_to(what, run, manifest):
    """Return the time to the `script` or the `workaround`, with Python's start and end, which no manifest knows."""
    seconds = manifest.get(f"seconds_to_{what}")
    return None if seconds is None else seconds + run.seconds - manifest["seconds"]


def facts_of(name):
    return json.loads((CORPUS / name / "case.json").read_text())


def flags_of(name):
    facts = facts_of(name)
    return ["--triton", facts["triton"], "--target", facts["target"]]

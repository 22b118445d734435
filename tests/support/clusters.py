"""A Dask cluster on loopback, started with `dask scheduler` and `dask worker`. Each worker has a cache of its own."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import distributed

from triton_repro.system import processes
from triton_repro.system.cache import cache_root

_LOOPBACK_ONLY = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.workers = Path(folder), []
        self.folder.mkdir()
        file = self.folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_workers(self, count):
        """Builds see their worker's number in $WORKER."""
        for number in range(len(self.workers), len(self.workers) + count):
            cache = self.folder / f"cache-{number}"
            cache.mkdir()
            (cache / "releases").symlink_to((cache_root() / "releases").resolve())
            flags = self.address, "--local-directory", self.folder
            self.workers.append(self._start("worker", *flags, REPRO_CACHE_DIR=str(cache), WORKER=str(number)))
        with distributed.Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(sum(worker.process.poll() is None for worker in self.workers), timeout=300)

    def stall(self, worker, condition="true"):
        """Goes before a --build command: that worker's build hangs, once `stalled` holds its process's id."""
        file = shlex.quote(str(self.stalled))
        hang = f"echo $$ > {file}.new; mv {file}.new {file}; sleep 600"
        return f'if [ "$WORKER" = {worker} ] && {condition}; then {hang}; fi; '

    @property
    def stalled(self):
        return self.folder / "stalled"

    def _start(self, *arguments, **env):
        command = [str(Path(sys.executable).with_name("dask")), *map(str, arguments), *_LOOPBACK_ONLY]
        with (self.folder / "log").open("a") as log:
            guard = processes.start(command, env=os.environ | env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self.enter_context(guard)

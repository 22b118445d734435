"""Waits for each launch of the user's program on a GPU, and records the first that goes wrong.

LaunchSettings says which other launches it records.
"""

from __future__ import annotations

import atexit
import collections
import functools
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..shared import compat, settings
from . import calls, watchdog

if TYPE_CHECKING:
    from ..protocol.records import LaunchFailure, LaunchRecordData
    from .snapshot import Snapshot

_COPY_SECONDS = 30.0  # after this much copying we only wait, and one more run fetches the tensors
_SHAPES_KEPT = 3  # of one compiled kernel
_LATEST_KEPT = 6  # a check usually follows the launch that it is about
_MOST_KEPT = 256
_MOST_BYTES = 8 << 30  # for all kept launches, and again for all launches in graphs
_BEFORE_ARGUMENTS = 9  # a launcher takes the grid, the stream, the function, two of metadata and two hooks first
_BEGAN_AND_NEVER_ENDED = [1, 0]  # as the marks of a _Node
_thread = threading.local()


def install() -> None:
    """Watch launches through the JIT, and calls of compiled kernels."""
    os.environ["CUDA_LAUNCH_BLOCKING"] = "0"  # or a launch that hangs would never come back to us
    watcher = _the_watcher()
    function = compat.jit_module().JITFunction
    compiled_kernel = compat.compiler_module().CompiledKernel
    real_run = function.run
    real_load = compiled_kernel._init_handles

    @functools.wraps(real_run)
    def run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        # record/callers.py reads `self`, `args` and `kwargs` from this frame.
        start = functools.partial(real_run, self, *args, grid=grid, warmup=warmup, **kwargs)
        if warmup:
            return start()
        return watcher.launch(lambda: calls.JitCall(self, args, kwargs, grid), start)

    @functools.wraps(real_load)
    def load(kernel: Any) -> None:
        real_load(kernel)
        name = compat.launcher_attribute(kernel)
        if not isinstance(vars(kernel)[name], _WatchedLauncher):
            vars(kernel)[name] = _WatchedLauncher(vars(kernel)[name], kernel, watcher)

    function.run = run
    compiled_kernel._init_handles = load


def install_in_torch() -> None:
    """Watch CUDA graphs. Each launch in one gets nodes that copy its tensors out, and that mark its progress."""
    watcher = _the_watcher()
    graph = sys.modules["torch"].cuda.CUDAGraph
    real_begin = graph.capture_begin
    real_end = graph.capture_end
    real_replay = graph.replay

    def capture_begin(self: Any, pool: Any = None, capture_error_mode: str = "", **more: Any) -> None:
        watcher.capturing = vars(self)[__name__] = _Graph()
        real_begin(self, pool=pool, capture_error_mode="relaxed", **more)  # no other mode lets us pin memory

    def capture_end(self: Any) -> None:
        watcher.capturing = None
        real_end(self)

    def replay(self: Any) -> None:
        watcher.replay(vars(self).get(__name__), functools.partial(real_replay, self))

    graph.capture_begin = capture_begin
    graph.capture_end = capture_end
    graph.replay = replay


@functools.cache
def _the_watcher() -> _Watcher:
    return _Watcher()


class _WatchedLauncher:
    """Whoever calls a compiled kernel, Inductor included, comes through here."""

    def __init__(self, real: Any, kernel: Any, watcher: _Watcher) -> None:
        self._real = real
        self._kernel = kernel
        self._watcher = watcher

    def __call__(self, *args: Any) -> Any:
        make_call = functools.partial(calls.DirectCall, self._kernel, args[_BEFORE_ARGUMENTS:], args[:3])
        return self._watcher.launch(make_call, functools.partial(self._real, *args))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)


class _Seen:
    """A launch, which no longer holds the program's tensors."""

    def __init__(self, call: calls.Call, snapshot: Snapshot | None, kernel: Any) -> None:
        self.name = call.name
        self.variant = call.variant
        self.shape = call.shape
        self.snapshot = snapshot
        self.record: LaunchRecordData = call.describe(snapshot, kernel) if snapshot else {}


class _Node(NamedTuple):
    """A launch in a graph."""

    seen: _Seen
    marks: Any  # two integers on the host; the GPU sets the first before the kernel, and the second after it


class _Graph:
    def __init__(self) -> None:
        import torch

        self.nodes: list[_Node] = []
        self.one = torch.ones(1, dtype=torch.int32, device="cuda")  # is copied into the marks
        torch.cuda.synchronize()


class _Entry(NamedTuple):
    """A launch that is to be written."""

    folder_name: str
    seen: _Seen
    number: int  # among the launches of its kernel
    kind: LaunchFailure | Literal["mismatch"]


class _Store:
    """Chooses the launches to keep for a later check, and writes launches down."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._shapes: dict[object, set[object]] = collections.defaultdict(set)  # that are kept, by variant
        self._latest: dict[object, _Entry] = {}  # by variant, the oldest first
        self._kept = 0
        self._bytes_written = 0
        atexit.register(self._save_the_latest)

    def is_new(self, launch: calls.Call | _Seen) -> bool:
        shapes = self._shapes[launch.variant]
        return launch.shape not in shapes and len(shapes) < _SHAPES_KEPT

    def keep(self, seen: _Seen, number: int) -> None:
        """Keep a launch that has ended well. A new one is written at once, since a rank may end without `atexit`."""
        entry = _Entry(f"seen-{time.monotonic_ns():020}-{os.getpid()}", seen, number, "mismatch")
        is_whole = seen.snapshot and seen.snapshot.is_whole
        self._latest.pop(seen.variant, None)
        if self.is_new(seen):
            self._shapes[seen.variant].add(seen.shape)
            self._kept += 1
            if not is_whole or self._kept > _MOST_KEPT or self._bytes_written > _MOST_BYTES:
                seen.snapshot = None  # it is still counted, as one that was not checked
            self.save(entry)
        elif is_whole:
            self._latest = dict([*self._latest.items(), (seen.variant, entry)][-_LATEST_KEPT:])

    def save(self, entry: _Entry) -> None:
        folder = os.path.join(self._folder, entry.folder_name)
        try:
            os.mkdir(folder)
        except FileExistsError:
            return  # another rank got there first
        seen = entry.seen
        record: LaunchRecordData = {
            **seen.record,
            "kernel": seen.name,
            "number": entry.number,
            "kind": entry.kind,
            "buffers": None,
        }
        if seen.snapshot:
            record["buffers"] = seen.snapshot.save(folder)
            self._bytes_written += seen.snapshot.bytes_written
        with open(os.path.join(folder, "partial"), "w") as file:
            json.dump(record, file)
        os.rename(file.name, os.path.join(folder, "launch.json"))

    def _save_the_latest(self) -> None:
        for entry in self._latest.values():
            self.save(entry)


class _Watcher:
    def __init__(self) -> None:
        self._settings = settings.for_launches()
        self._store = _Store(self._settings["folder"])
        self._launches: collections.Counter[str] = collections.Counter()  # by kernel
        self._seconds_copying = 0.0
        self._bytes_pinned = 0
        self.capturing: _Graph | None = None

    def launch(self, make_call: Callable[[], calls.Call], start: Callable[[], Any]) -> Any:
        """Launch a kernel by calling `start`, and return what that returns. End the program if the launch fails."""
        torch = sys.modules.get("torch")
        if torch is None or getattr(_thread, "is_launching", False):  # the JIT calls a launcher too
            return start()
        _thread.is_launching = True
        try:
            # Dynamo would compile our frames, where a kernel is launched after a graph break.
            without_dynamo = getattr(sys.modules.get("torch._dynamo"), "disable", lambda function: function)
            launch = self._add_to_graph if torch.cuda.is_current_stream_capturing() else self._launch_now
            return without_dynamo(launch)(make_call, start)
        finally:
            _thread.is_launching = False

    def replay(self, graph: _Graph | None, start: Callable[[], Any]) -> None:
        """Replay a graph by calling `start`. If it fails, the marks tell which of its launches was running."""
        if not graph or not graph.nodes or self.capturing:
            start()
            return
        sys.modules["torch"].cuda.synchronize()
        for node in graph.nodes:
            node.marks.fill(0)
        _, failure = self._run_to_its_end(start)
        for seen, marks in graph.nodes:
            self._launches[seen.name] += 1
            if failure and marks.tolist() == _BEGAN_AND_NEVER_ENDED:
                self._record_and_exit(seen, failure)
            if not failure and self._settings["keep"]:
                self._store.keep(seen, self._launches[seen.name])
        if failure == "hang":  # in a kernel that is not Triton's
            watchdog.exit_as_stuck(self._settings["folder"])

    def _launch_now(self, make_call: Callable[[], calls.Call], start: Callable[[], Any]) -> Any:
        sys.modules["torch"].cuda.synchronize()  # a fault from before is not this launch's
        call = make_call()
        started = time.monotonic()
        self._launches[call.name] += 1
        is_wanted = self._wants_tensors_of(call)
        snapshot = call.snapshot() if is_wanted else None
        self._seconds_copying += time.monotonic() - started
        kernel, failure = self._run_to_its_end(start)
        if failure:
            self._record_and_exit(_Seen(call, snapshot, kernel), failure)
        if self._settings["keep"] and is_wanted:
            started = time.monotonic()
            self._store.keep(_Seen(call, snapshot, kernel), self._launches[call.name])
            self._seconds_copying += time.monotonic() - started
        return kernel

    def _wants_tensors_of(self, call: calls.Call) -> bool:
        if only := self._settings["only"]:
            return call.name == only["kernel"] and self._launches[call.name] >= only["number"]
        return self._seconds_copying < _COPY_SECONDS or (self._settings["keep"] and self._store.is_new(call))

    def _add_to_graph(self, make_call: Callable[[], calls.Call], start: Callable[[], Any]) -> Any:
        import torch

        graph = self.capturing
        if not graph:  # it is not one of torch's
            return start()
        call = make_call()
        only = self._settings["only"]
        is_wanted = self._bytes_pinned < _MOST_BYTES and (not only or call.name == only["kernel"])
        snapshot = call.snapshot(in_graph=True) if is_wanted else None
        if snapshot:
            self._bytes_pinned += snapshot.bytes_copied
        marks = torch.zeros(2, dtype=torch.int32, device="cpu", pin_memory=True)
        marks[:1].copy_(graph.one, non_blocking=True)
        kernel = start()
        marks[1:].copy_(graph.one, non_blocking=True)
        graph.nodes.append(_Node(_Seen(call, snapshot, kernel), marks.numpy()))
        return kernel

    def _run_to_its_end(self, start: Callable[[], Any]) -> tuple[Any, LaunchFailure | None]:
        """Return what `start` returns, and the failure that followed."""
        try:
            result = start()
        except RuntimeError:
            if failure := self._wait_for_the_gpu():
                return None, failure
            raise  # the GPU is sound, so this is the program's to handle
        return result, self._wait_for_the_gpu()

    def _wait_for_the_gpu(self) -> LaunchFailure | None:
        cuda = sys.modules["torch"].cuda
        started = time.monotonic()
        try:
            while not cuda.current_stream().query():
                waited = time.monotonic() - started
                if waited > self._settings["timeout"]:
                    return "hang"
                time.sleep(min(waited / 10, 0.05))
            cuda.synchronize()  # a compiled kernel can be given another stream
        except RuntimeError:
            return "device"
        return None

    def _record_and_exit(self, seen: _Seen, failure: LaunchFailure) -> None:
        self._store.save(_Entry("launch", seen, self._launches[seen.name], failure))
        os._exit(1)

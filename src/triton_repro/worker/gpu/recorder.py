"""For a later run of the user's program: waits for each launch, and records the first that goes wrong.

The settings may hold:
    keep      also record the first launches of each compiled kernel, and the latest of a few
    only      {"kernel", "number"}: copy tensors only for that kernel, from that launch on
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
from typing import Any

from ..shared import compat
from . import calls

_COPY_SECONDS = 30.0  # after this much copying we only wait, and one more run fetches the tensors
_SHAPES_KEPT = 3  # of one compiled kernel
_LATEST_KEPT = 6  # a check usually follows the launch that it is about
_MOST_KEPT = 256
_MOST_BYTES = 8 << 30  # for all kept launches, and again for all launches in graphs
_BEFORE_ARGUMENTS = 9  # a launcher takes the grid, the stream, the function, two of metadata and two hooks first
_thread = threading.local()
_watchers: list[_Watcher] = []


def install(settings: dict[str, Any]) -> None:
    os.environ["CUDA_LAUNCH_BLOCKING"] = "0"  # or a launch that hangs would never come back to us
    watcher = _watcher(settings)
    function, compiled = compat.jit_module().JITFunction, compat.compiler_module().CompiledKernel
    real, load = function.run, compiled._init_handles

    @functools.wraps(real)
    def run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        # record/describe.py reads `self`, `args` and `kwargs` from this frame.
        start = functools.partial(real, self, *args, grid=grid, warmup=warmup, **kwargs)
        return start() if warmup else watcher.launch(lambda: calls.JitCall(self, args, kwargs, grid), start)

    @functools.wraps(load)
    def load_watched(kernel: Any) -> None:
        load(kernel)
        name = "_run" if "_run" in vars(kernel) else "run"
        if not isinstance(vars(kernel)[name], _Launcher):
            vars(kernel)[name] = _Launcher(vars(kernel)[name], kernel, watcher)

    function.run, compiled._init_handles = run, load_watched


def install_in_torch(settings: dict[str, Any]) -> None:
    """A graph keeps its shape. Each launch in it gets nodes that copy its tensors out, and that mark its progress."""
    graph, watcher = sys.modules["torch"].cuda.CUDAGraph, _watcher(settings)
    begin, end, replay = graph.capture_begin, graph.capture_end, graph.replay

    def capture_begin(self: Any, pool: Any = None, capture_error_mode: str = "", **more: Any) -> None:
        watcher.capturing = vars(self)[__name__] = _Graph()
        begin(self, pool=pool, capture_error_mode="relaxed", **more)  # no other mode lets us pin memory

    def capture_end(self: Any) -> None:
        watcher.capturing = None
        end(self)

    graph.capture_begin, graph.capture_end = capture_begin, capture_end
    graph.replay = lambda self: watcher.replay(vars(self).get(__name__), functools.partial(replay, self))


def _watcher(settings: dict[str, Any]) -> _Watcher:
    if not _watchers:
        _watchers.append(_Watcher(settings))
    return _watchers[0]


class _Launcher:
    """Whoever calls a compiled kernel, Inductor included, comes through here."""

    def __init__(self, real: Any, kernel: Any, watcher: _Watcher) -> None:
        self._real, self._kernel, self._watcher = real, kernel, watcher

    def __call__(self, *args: Any) -> Any:
        call = functools.partial(calls.DirectCall, self._kernel, args[_BEFORE_ARGUMENTS:], args[:3])
        return self._watcher.launch(call, functools.partial(self._real, *args))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)


class _Seen:
    """A launch, which no longer holds the program's tensors."""

    def __init__(self, call: calls.Call, snapshot: Any, kernel: Any) -> None:
        self.name, self.variant, self.shape, self.snapshot = call.name, call.variant, call.shape, snapshot
        self.facts = call.describe(snapshot, kernel) if snapshot else {}


class _Graph:
    def __init__(self) -> None:
        import torch

        self.nodes: list[tuple[_Seen, Any]] = []
        self.true = torch.ones(1, dtype=torch.int32, device="cuda")
        torch.cuda.synchronize()


class _Watcher:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._folder, self._timeout = settings["folder"], settings["timeout"]
        self._keep, self._only = settings.get("keep"), settings.get("only")
        self._launches: collections.Counter[str] = collections.Counter()
        self._shapes: dict[object, set[object]] = collections.defaultdict(set)  # that are kept, by variant
        self._latest: dict[object, tuple[str, _Seen, int]] = {}  # by variant, the oldest first
        self._copying, self._kept, self._written, self._pinned = 0.0, 0, 0, 0
        self.capturing: _Graph | None = None
        atexit.register(self._save_the_latest)

    def launch(self, make_call: Callable[[], calls.Call], start: Callable[[], Any]) -> Any:
        torch = sys.modules.get("torch")
        if torch is None or getattr(_thread, "is_launching", False):  # the JIT calls a launcher too
            return start()
        _thread.is_launching = True
        try:
            # Dynamo would compile our frames, where a kernel is launched after a graph break.
            plainly = getattr(sys.modules.get("torch._dynamo"), "disable", lambda function: function)
            in_graph = torch.cuda.is_current_stream_capturing()
            return plainly(self._capture if in_graph else self._launch)(make_call, start)
        finally:
            _thread.is_launching = False

    def replay(self, graph: _Graph | None, start: Callable[[], Any]) -> None:
        if not graph or not graph.nodes or self.capturing:
            start()
            return
        sys.modules["torch"].cuda.synchronize()
        for _, marks in graph.nodes:
            marks.fill(0)
        _, kind = self._to_its_end(start)
        for seen, marks in graph.nodes:
            self._launches[seen.name] += 1
            if kind and marks.tolist() == [1, 0]:
                self._give_up(seen, kind)
            if not kind and self._keep:
                self._keep_it(seen)
        if kind == "hang":
            open(os.path.join(self._folder, "stuck"), "w").close()
            os._exit(1)

    def _launch(self, make_call: Callable[[], calls.Call], start: Callable[[], Any]) -> Any:
        sys.modules["torch"].cuda.synchronize()  # a fault from before is not this launch's
        call, started = make_call(), time.monotonic()
        self._launches[call.name] += 1
        if self._only:
            wanted = call.name == self._only["kernel"] and self._launches[call.name] >= self._only["number"]
        else:
            wanted = self._copying < _COPY_SECONDS or bool(self._keep and self._is_new(call))
        snapshot = call.snapshot() if wanted else None
        self._copying += time.monotonic() - started
        kernel, kind = self._to_its_end(start)
        if kind:
            self._give_up(_Seen(call, snapshot, kernel), kind)
        if self._keep and wanted:
            started = time.monotonic()
            self._keep_it(_Seen(call, snapshot, kernel))
            self._copying += time.monotonic() - started
        return kernel

    def _capture(self, make_call: Callable[[], calls.Call], start: Callable[[], Any]) -> Any:
        import torch

        if not (graph := self.capturing):  # it is not one of torch's
            return start()
        call = make_call()
        wanted = self._pinned < _MOST_BYTES and (not self._only or call.name == self._only["kernel"])
        snapshot = call.snapshot(in_graph=True) if wanted else None
        self._pinned += snapshot.copied if snapshot else 0
        marks = torch.zeros(2, dtype=torch.int32, device="cpu", pin_memory=True)
        marks[:1].copy_(graph.true, non_blocking=True)
        kernel = start()
        marks[1:].copy_(graph.true, non_blocking=True)
        graph.nodes.append((_Seen(call, snapshot, kernel), marks.numpy()))
        return kernel

    def _to_its_end(self, start: Callable[[], Any]) -> tuple[Any, str | None]:
        """What `start` returns, and the kind of failure that followed."""
        try:
            result = start()
        except RuntimeError:
            if kind := self._wait():
                return None, kind
            raise  # the GPU is sound, so this is the program's to handle
        return result, self._wait()

    def _wait(self) -> str | None:
        cuda, started = sys.modules["torch"].cuda, time.monotonic()
        try:
            while not cuda.current_stream().query():
                waited = time.monotonic() - started
                if waited > self._timeout:
                    return "hang"
                time.sleep(min(waited / 10, 0.05))
            cuda.synchronize()  # a compiled kernel can be given another stream
        except RuntimeError:
            return "device"
        return None

    def _give_up(self, seen: _Seen, kind: str) -> None:
        self._save("launch", seen, self._launches[seen.name], kind)
        os._exit(1)

    def _is_new(self, launch: calls.Call | _Seen) -> bool:
        shapes = self._shapes[launch.variant]
        return launch.shape not in shapes and len(shapes) < _SHAPES_KEPT

    def _keep_it(self, seen: _Seen) -> None:
        """A first launch is written at once, since a rank may end without running `atexit`."""
        entry = f"seen-{time.monotonic_ns():020}-{os.getpid()}", seen, self._launches[seen.name]
        is_whole = seen.snapshot and seen.snapshot.is_whole
        self._latest.pop(seen.variant, None)
        if self._is_new(seen):
            self._shapes[seen.variant].add(seen.shape)
            self._kept += 1
            if not is_whole or self._kept > _MOST_KEPT or self._written > _MOST_BYTES:
                seen.snapshot = None  # it is still counted, as one that was not checked
            self._save(*entry)
        elif is_whole:
            self._latest = dict([*self._latest.items(), (seen.variant, entry)][-_LATEST_KEPT:])

    def _save_the_latest(self) -> None:
        for entry in self._latest.values():
            self._save(*entry)

    def _save(self, name: str, seen: _Seen, number: int, kind: str = "mismatch") -> None:
        folder = os.path.join(self._folder, name)
        try:
            os.mkdir(folder)
        except FileExistsError:
            return  # another rank got there first
        buffers = seen.snapshot.save(folder) if seen.snapshot else None
        self._written += seen.snapshot.written if seen.snapshot else 0
        with open(os.path.join(folder, "partial"), "w") as file:
            json.dump({**seen.facts, "kernel": seen.name, "number": number, "kind": kind, "buffers": buffers}, file)
        os.rename(os.path.join(folder, "partial"), os.path.join(folder, "launch.json"))

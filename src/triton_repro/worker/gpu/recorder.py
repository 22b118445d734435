"""Waits for each launch of the user's program on a GPU, and records the first that goes wrong.

sampling.py says which other launches it records.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ..protocol import LAUNCH_COUNT_FILE
from ..shared import compat, settings
from . import calls, endings, run_folder, watchdog
from .sampling import Sampler
from .store import MOST_BYTES, Seen, Store

if TYPE_CHECKING:
    from ..protocol.records import LaunchFailure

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
        return self._watcher.launch(make_call, functools.partial(self._start, *args))

    def _start(self, *args: Any) -> Any:
        """Launch the kernel, or else the same one as its control compiles it."""
        if not getattr(_thread, "wants_the_twin", False):
            return self._real(*args)
        from .comparison import twin_of

        _thread.wants_the_twin = False
        twin = twin_of(self._kernel)
        grid_and_stream = args[:4]
        return twin.run(*grid_and_stream, twin.function, twin.packed_metadata, *args[6:])

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)


class _Node(NamedTuple):
    """A launch in a graph."""

    seen: Seen
    marks: Any  # two integers on the host; the GPU sets the first before the kernel, and the second after it


class _Graph:
    def __init__(self) -> None:
        import torch

        self.nodes: list[_Node] = []
        self.one = torch.ones(1, dtype=torch.int32, device="cuda")  # is copied into the marks
        torch.cuda.synchronize()


class _Watcher:
    def __init__(self) -> None:
        self._settings = settings.for_launches()
        self._store = Store(self._settings["folder"])
        self._sampler = Sampler(self._store)
        self._launches: collections.Counter[str] = collections.Counter()  # by kernel
        self._gaps: dict[str, float] = collections.defaultdict(float)  # the greatest so far, by kernel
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
            number = self._count(seen.name)
            if failure and marks.tolist() == _BEGAN_AND_NEVER_ENDED:
                self._record_and_exit(seen, failure)
            if not failure and self._settings["keep"] and not endings.is_in_another_test():
                self._store.keep(seen, number)
        if failure == "hang":  # in a kernel that is not Triton's
            watchdog.exit_as_stuck(self._settings["folder"])

    def _count(self, kernel: str) -> int:
        """Count a launch, and return its number among those of its kernel."""
        run_folder.append(LAUNCH_COUNT_FILE, b".")
        self._launches[kernel] += 1
        return self._launches[kernel]

    def _launch_now(self, make_call: Callable[[], calls.Call], start: Callable[[], Any]) -> Any:
        sys.modules["torch"].cuda.synchronize()  # a fault from before is not this launch's
        call = make_call()
        number = self._count(call.name)
        if endings.is_in_another_test():
            return start()
        if self._settings["compare"]:
            return self._launch_and_compare(call, number, start)
        is_wanted = self._sampler.wants_tensors_of(call, number)
        with self._sampler.copying():
            snapshot = call.snapshot() if is_wanted else None
        kernel, failure = self._run_to_its_end(start)
        if failure:
            self._record_and_exit(Seen(call, snapshot, kernel), failure)
        if self._settings["keep"]:
            with self._sampler.copying():
                self._sampler.after_launch(call, Seen(call, snapshot, kernel) if is_wanted else None, number)
        self._after_launch(call)
        return kernel

    def _after_launch(self, call: calls.Call) -> None:
        from . import compared, comparison  # here, since they import torch

        with contextlib.suppress(Exception):  # an odd kind of tensor must not end the program
            compared.note_launch(call.name, call.tensors())
        if parameters := self._settings["spoil"].get(call.name):
            try:
                comparison.spoil([tensor for parameter, tensor in call.tensors() if parameter in parameters])
            except Exception:  # the check would end as before, as if these results had no effect on it
                os._exit(1)

    def _launch_and_compare(self, call: calls.Call, number: int, start: Callable[[], Any]) -> Any:
        """Keep the launch if its control changes the results more than in any earlier launch of its kernel."""
        from .comparison import gap_between

        def start_the_twin() -> None:
            _thread.wants_the_twin = True
            try:
                start()
            finally:
                _thread.wants_the_twin = False

        gap = 0.0
        if not call.is_trial:
            with contextlib.suppress(Exception):  # there may be no room for the copies
                gap = gap_between([tensor for _, tensor in call.tensors()], [start, start_the_twin])
        snapshot = call.snapshot() if gap > self._gaps[call.name] else None
        kernel = start()
        sys.modules["torch"].cuda.synchronize()
        if snapshot:
            seen = Seen(call, snapshot, kernel)
            seen.record["gap"] = self._gaps[call.name] = gap
            self._store.keep_the_latest(call.name, seen, number)
        return kernel

    def _add_to_graph(self, make_call: Callable[[], calls.Call], start: Callable[[], Any]) -> Any:
        import torch

        graph = self.capturing
        if not graph:  # it is not one of torch's
            return start()
        call = make_call()
        only = self._settings["only"]
        is_wanted = self._bytes_pinned < MOST_BYTES and (not only or call.name == only["kernel"])
        snapshot = call.snapshot(in_graph=True) if is_wanted else None
        if snapshot:
            self._bytes_pinned += snapshot.bytes_copied
        marks = torch.zeros(2, dtype=torch.int32, device="cpu", pin_memory=True)
        marks[:1].copy_(graph.one, non_blocking=True)
        kernel = start()
        marks[1:].copy_(graph.one, non_blocking=True)
        self._after_launch(call)
        graph.nodes.append(_Node(Seen(call, snapshot, kernel), marks.numpy()))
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

    def _record_and_exit(self, seen: Seen, failure: LaunchFailure) -> None:
        self._store.save_failure(seen, self._launches[seen.name], failure)
        os._exit(1)

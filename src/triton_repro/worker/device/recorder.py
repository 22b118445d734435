"""For a second run of the user's program: waits for each launch, and records the first that goes wrong.

Given a control, it also repeats each launch under that, compares, and lets the program go on with the
control's results.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import json
import os
import re
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

from .. import compat
from ..capture.launch import describe_compile


def install(settings: dict[str, Any]) -> None:
    function = compat.jit_module().JITFunction
    real, watcher = function.run, _Watcher(settings)

    @functools.wraps(real)
    def run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        # capture/launch.py reads `self`, `args` and `kwargs` from this frame.
        def call(**options: Any) -> Any:
            return real(self, *args, grid=grid, warmup=warmup, **{**kwargs, **options})

        torch = sys.modules.get("torch")
        if warmup or torch is None or torch.cuda.is_current_stream_capturing():
            return call()
        bound = self.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in self.arg_names})
        bound.apply_defaults()
        return watcher.launch(self, call, dict(bound.arguments), grid)

    function.run = run


class _Watcher:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._folder, self._timeout, self._control = settings["folder"], settings["timeout"], settings["control"]
        self._launches: collections.Counter[int] = collections.Counter()  # by the function's id
        self._control_caches: dict[tuple[int, str], Any] = {}

    def launch(self, function: Any, call: Callable[..., Any], arguments: dict[str, Any], grid: Any) -> Any:
        import torch
        import triton

        from .snapshot import Snapshot

        torch.cuda.synchronize()  # a fault from before is not this launch's
        self._launches[id(function)] += 1
        target = triton.runtime.driver.active.get_current_target()
        snapshot = Snapshot(list(arguments.values()))
        kernel = call()
        ending = self._wait()
        if ending is None and self._control and snapshot.is_whole:
            ending = self._compare(function, call, snapshot)
        if ending:
            sizes = [int(size) for size in (grid(arguments) if callable(grid) else grid)]
            self._record(function, target, arguments, snapshot, {**ending, "grid": sizes})
            if ending["kind"] != "mismatch":
                os._exit(1)
        return kernel

    def _wait(self) -> dict[str, Any] | None:
        import torch

        started = time.monotonic()
        try:
            while not torch.cuda.current_stream().query():
                waited = time.monotonic() - started
                if waited > self._timeout:
                    return {"kind": "hang"}
                time.sleep(min(waited / 10, 0.05))
        except RuntimeError as error:
            return {"kind": "device", "error": str(error)}
        return None

    def _compare(self, function: Any, call: Callable[..., Any], snapshot: Any) -> dict[str, Any] | None:
        from .parts import differences

        def under_control() -> dict[str, Any]:
            snapshot.restore()
            with self._switched(function):
                call(**self._control["options"])
            results: dict[str, Any] = snapshot.now()
            return results

        got = snapshot.now()
        try:
            want = under_control()
        except Exception:  # this kernel does not compile that way, and another may be the culprit
            call()
            return None
        # A kernel whose results depend on the order of its atomics differs from itself too.
        return {"kind": "mismatch"} if differences(got, want) and not differences(under_control(), want) else None

    @contextlib.contextmanager
    def _switched(self, function: Any) -> Iterator[None]:
        """A function's own cache knows nothing of the environment, so the control gets another."""
        switches = self._control["environment"]
        before = {name: os.environ.get(name) for name in switches}
        caches = {name: vars(function)[name] for name in ("device_caches", "cache") if name in vars(function)}
        for name, cache in caches.items():
            if (id(function), name) not in self._control_caches:
                self._control_caches[id(function), name] = copy.copy(cache)
                self._control_caches[id(function), name].clear()
            setattr(function, name, self._control_caches[id(function), name])
        os.environ.update(switches)
        try:
            yield
        finally:
            vars(function).update(caches)
            for name, value in before.items():
                os.environ.pop(name)
                os.environ.update({} if value is None else {name: value})

    def _record(
        self, function: Any, target: Any, arguments: dict[str, Any], snapshot: Any, facts: dict[str, Any]
    ) -> None:
        from .snapshot import tensors_in

        folder = os.path.join(self._folder, "launch")
        try:
            os.mkdir(folder)
        except FileExistsError:
            return  # an earlier launch, or another rank, got there first
        record = describe_compile(types.SimpleNamespace(fn=function, ext="ttir"), target, {})
        spelled = record.get("case", {}).get("arguments", {})
        for name, text in spelled.items():
            spelled[name] = _with_views(text, map(snapshot.view, tensors_in(arguments[name])))
        tensors = [{"argument": name, **snapshot.describe(one)} for name in spelled for one in tensors_in(arguments[name])]
        record.update(facts, number=self._launches[id(function)], tensors=tensors, buffers=snapshot.save(folder))
        with open(os.path.join(folder, "partial"), "w") as file:
            json.dump(record, file)
        os.rename(os.path.join(folder, "partial"), os.path.join(folder, "launch.json"))


def _with_views(argument: str, views: Iterator[str]) -> str:
    return re.sub(r"(Pointer\([^()]*)\)", lambda pointer: f"{pointer[1]}, at={next(views)!r})", argument)

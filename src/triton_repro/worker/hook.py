"""Waits for the program to import Triton or torch, and patches each as it arrives.

It imports almost nothing itself, because it runs in every Python process that the program starts.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from typing import Any


class _AfterImport:
    """An import finder that calls back once a module's body has run."""

    def __init__(self, callbacks: dict[str, list[Callable[[], None]]]) -> None:
        self._callbacks = callbacks
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._callbacks or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _CallingLoader(spec.loader, self._callbacks[name])  # type: ignore[assignment]
        return spec


class _CallingLoader:
    def __init__(self, loader: Any, callbacks: list[Callable[[], None]]) -> None:
        self._loader, self._callbacks = loader, callbacks

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for callback in self._callbacks:
            callback()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def install() -> None:
    settings = json.loads(os.environ["REPRO_CAPTURE"])

    def installer(module: str, given: object = settings, function: str = "install") -> Callable[[], None]:
        return lambda: getattr(importlib.import_module(f".{module}", __package__), function)(given)

    callbacks = {
        "triton.compiler.compiler": [installer("record.recorder")],
        "triton.compiler.code_generator": [installer("record.recorder", function="install_in_front_end")],
        "triton": [installer("standalone.patches")],
    }
    if not settings["folder"]:  # the program is a test, whose exit code is its own affair
        callbacks = {"triton": []}
    if settings["target"]:
        from .fake_gpu import checks

        if settings["folder"]:
            checks.install(settings)
            callbacks.update({name: [patch] for name, patch in checks.PATCHES.items()})
        callbacks["triton"].append(installer("fake_gpu.for_triton"))
        callbacks["torch"] = [installer("fake_gpu.for_torch")]
        callbacks["torch._dynamo"] = [installer("fake_gpu.for_inductor")]
    elif "REPRO_LAUNCHES" in os.environ:
        launches = json.loads(os.environ["REPRO_LAUNCHES"])
        callbacks["torch"] = [installer("gpu.watchdog", launches)]
        if launches["record"]:
            from .gpu import inductor

            os.environ.update(inductor.VARIABLES)
            callbacks.update({name: [installer("gpu.inductor", name, "patch")] for name in inductor.PATCHES})
            callbacks["triton.compiler.compiler"].append(installer("gpu.calls"))
            callbacks["triton"].append(installer("gpu.recorder", launches))
            callbacks["torch"].append(installer("gpu.recorder", launches, "install_in_torch"))
    if "REPRO_SCAN" in os.environ and settings["target"] and settings["folder"]:
        importlib.import_module(".scan", __package__).rewire(callbacks)
    if "REPRO_WRITES" in os.environ:
        importlib.import_module(".shared.file_writes", __package__).install(callbacks)
    sys.meta_path.insert(0, _AfterImport(callbacks))
    for name in callbacks.keys() & sys.modules.keys():  # a .pth file got there first
        for callback in callbacks[name]:
            callback()

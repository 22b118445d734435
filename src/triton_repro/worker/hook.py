"""Patches Triton, torch and others in the user's program, each as soon as the program has imported it.

It imports almost nothing itself, because it runs in every Python process that the program starts.
"""

from __future__ import annotations

import gc
import importlib
import importlib.util
import sys
from typing import Any, Literal, NamedTuple

from .protocol import LAUNCHES_VARIABLE, SCAN_VARIABLE, WRITES_VARIABLE
from .shared import settings

Mode = Literal[
    "record", "record_without_gpu", "test_without_gpu", "scan", "watch_gpu", "under_controls", "record_launches"
]


class Patch(NamedTuple):
    after: str | None  # the module whose import it follows; None to apply it as the process starts
    module: str  # of the worker
    function: str = "install"

    def apply(self) -> None:
        getattr(importlib.import_module(f".{self.module}", __package__), self.function)()


_NOTE_ORIGINALS = Patch("triton", "standalone.patches")
_RECORD_COMPILES = [
    Patch("triton.compiler.compiler", "record.recorder"),
    Patch("triton.compiler.code_generator", "record.recorder", "install_in_front_end"),
    Patch("subprocess", "record.children"),
    _NOTE_ORIGINALS,
]
_FAKE_THE_GPU = [
    Patch("triton", "fake_gpu.for_triton"),
    Patch("torch", "fake_gpu.for_torch"),
    Patch("torch._dynamo", "fake_gpu.for_inductor"),
]
_PASS_OVER_CHECKS = [
    Patch(None, "fake_gpu.check_patches"),
    Patch("runpy", "fake_gpu.check_patches", "install_in_runpy"),
    Patch("_pytest.assertion.rewrite", "fake_gpu.check_patches", "install_in_pytest"),
    Patch("numpy", "fake_gpu.check_patches", "install_in_numpy"),
    Patch("numpy.testing", "fake_gpu.check_patches", "install_in_numpy_testing"),
    Patch("unittest.case", "fake_gpu.check_patches", "install_in_unittest"),
]
_WATCH_THE_GPU = [
    *_RECORD_COMPILES,
    Patch("torch", "gpu.watchdog"),
    Patch(None, "gpu.endings"),
    Patch("_pytest.config", "gpu.endings", "install_in_pytest"),
    Patch("unittest.case", "gpu.endings", "install_in_unittest"),
    Patch(None, "gpu.footprint"),
    Patch("torch", "gpu.footprint", "install_in_torch"),
    Patch("torch.distributed.distributed_c10d", "gpu.footprint", "install_in_distributed"),
    Patch("torch", "gpu.repeatable", "seed_torch"),
    Patch("numpy.random", "gpu.repeatable", "seed_numpy"),
    Patch("triton.runtime.autotuner", "gpu.repeatable", "install_in_autotuner"),
]
_COMPILE_INDUCTORS_KERNELS_HERE = [
    Patch(None, "gpu.inductor", "set_variables"),
    Patch("torch._inductor.async_compile", "gpu.inductor", "compile_in_this_process"),
    Patch("torch._inductor.runtime.triton_heuristics", "gpu.inductor", "launch_through_triton"),
]
_PROTECT_FILES = [
    Patch(None, "shared.file_writes"),
    Patch("torch", "shared.file_writes", "install_in_torch"),
]

# Patches that follow one module are applied in this order, so a later one wraps or replaces an earlier one.
PATCHES: dict[Mode, list[Patch]] = {
    "record": _RECORD_COMPILES,
    "record_without_gpu": [*_PASS_OVER_CHECKS, *_RECORD_COMPILES, *_FAKE_THE_GPU],
    # The program is a test whose exit code is the answer, so its `assert`s stay as they are.
    "test_without_gpu": _FAKE_THE_GPU,
    "scan": [
        *_PASS_OVER_CHECKS,
        Patch("triton.compiler.compiler", "scan.launches", "defer_compiles"),
        Patch("triton", "scan.launches", "keep_the_real_launch"),  # before the fake GPU replaces it
        _NOTE_ORIGINALS,
        *_FAKE_THE_GPU,
        Patch("triton", "scan.launches"),
        Patch("triton", "scan.tuners"),
        Patch("triton", "scan.definitions"),
        Patch("triton", "scan.uncaught"),
        Patch("triton", "scan.audience"),
        Patch("torch._inductor.output_code", "scan.inductor"),
        Patch("triton", "scan.tests", "listen_to_the_device"),
        Patch("_pytest.config", "scan.tests", "offer_the_plugin"),
        Patch("subprocess", "scan.children"),
        Patch("unittest.case", "scan.for_unittest"),
        Patch("unittest.suite", "scan.for_unittest", "install_in_suites"),
    ],
    "watch_gpu": _WATCH_THE_GPU,
    "under_controls": [
        *_WATCH_THE_GPU,
        *_COMPILE_INDUCTORS_KERNELS_HERE,
        Patch("triton.compiler.compiler", "gpu.controls"),
    ],
    "record_launches": [
        *_WATCH_THE_GPU,
        *_COMPILE_INDUCTORS_KERNELS_HERE,
        Patch("torch._inductor.compile_fx", "gpu.inductor", "launch_without_graphs"),
        Patch("torch._inductor.codegen.triton", "gpu.inductor", "note_model_lines"),
        Patch("triton.compiler.compiler", "gpu.calls"),
        Patch("triton", "gpu.recorder"),
        Patch("torch", "gpu.recorder", "install_in_torch"),
    ],
}


def install() -> None:
    settings.load()
    patches = PATCHES[_mode()]
    if settings.are_given(WRITES_VARIABLE):
        patches = [*patches, *_PROTECT_FILES]
    for patch in patches:
        if patch.after is None:
            patch.apply()
    overdue = [patch for patch in patches if patch.after in sys.modules]  # a .pth file got there first
    sys.meta_path.insert(0, _PatchingFinder(patches))
    for patch in overdue:
        patch.apply()


def _mode() -> Mode:
    hook = settings.for_hook()
    if not hook["folder"]:
        return "test_without_gpu"
    if hook["target"]:
        return "scan" if settings.are_given(SCAN_VARIABLE) else "record_without_gpu"
    if not settings.are_given(LAUNCHES_VARIABLE):
        return "record"
    launches = settings.for_launches()
    if launches["record"]:
        return "record_launches"
    return "under_controls" if launches["controls"] else "watch_gpu"


class _PatchingFinder:
    """An import finder that applies a module's patches once its body has run."""

    def __init__(self, patches: list[Patch]) -> None:
        self._patches: dict[str | None, list[Patch]] = {}
        for patch in patches:
            self._patches.setdefault(patch.after, []).append(patch)
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._patches or name in self._finding:
            return None
        self._finding.add(name)  # so that the other finders answer
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader, self._patches[name])  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    def __init__(self, loader: Any, patches: list[Patch]) -> None:
        self._loader = loader
        self._patches = patches

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        _run_without_collecting(self._loader, module)
        for patch in self._patches:
            patch.apply()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def _run_without_collecting(loader: Any, module: Any) -> None:
    """Run a module's body with the garbage collector paused. It would take a sixth of the time to import torch."""
    if not gc.isenabled():  # the program has paused it, or an outer import has
        loader.exec_module(module)
        return
    gc.disable()
    try:
        loader.exec_module(module)
    finally:
        # This moves the new objects to the oldest generation, so that the next collections do not scan them.
        gc.freeze()
        gc.unfreeze()
        gc.enable()

"""Compiled kernels and their cache."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..limits import may_lack_registers, threads_allowed
from ..measures import measure
from .modules import VENDORS

if TYPE_CHECKING:
    from ...protocol.common import KernelResources


def skip_hashing_the_library(key: str = "triton-repro") -> None:
    """Use `key` in place of the hash of libtriton.so, which takes up to a second. Our caches hold one Triton only."""
    for name in ("triton.compiler.compiler", "triton.runtime.cache"):
        module: Any = sys.modules.get(name)
        if hasattr(module, "triton_key"):
            module.triton_key = lambda: key


def keep_the_cache_in(folder: str | os.PathLike[str]) -> None:
    """Make Triton cache in `folder`, even if the program chooses another by a variable or a knob."""
    manager = importlib.import_module("triton.runtime.cache").FileCacheManager
    real_init = manager.__init__

    def init(self: Any, key: str, *rest: Any, **keywords: Any) -> None:
        if any(rest) or any(keywords.values()):  # it is for overrides or dumps, which have folders of their own
            real_init(self, key, *rest, **keywords)
            return
        self.key = key
        self.cache_dir = os.path.join(folder, key)
        self.lock_path = os.path.join(folder, key, "lock")
        os.makedirs(self.cache_dir, exist_ok=True)

    manager.__init__ = init


def count_as_a_driver(kernel_type: Any) -> None:
    """Give compiled kernels the figures that loading them would. Each runs a tool, so it is computed on demand."""

    def count(kernel: Any, name: str) -> int:
        found = measure(name, kernel.asm, {}, 0.0)
        return found if isinstance(found, int) else 0

    figures: dict[str, Callable[[Any], int]] = {
        "n_regs": lambda kernel: count(kernel, "registers") or 32,  # programs divide by it, even where no tool can tell
        "n_spills": lambda kernel: count(kernel, "spills") // 4,
        "n_max_threads": lambda kernel: min(1024, threads_allowed(kernel.n_regs)) if "cubin" in kernel.asm else 1024,
    }
    for name, compute in figures.items():
        figure = functools.cached_property(compute)
        figure.__set_name__(kernel_type, name)
        setattr(kernel_type, name, figure)


def skip_loading(kernel: Any, launch: Callable[..., None]) -> None:
    """Make a compiled kernel look loaded onto a device, with `launch` in place of its launcher."""
    if kernel.module is None:
        kernel.module = kernel.function = 0
        run_is_a_property = isinstance(getattr(type(kernel), "run", None), property)
        setattr(kernel, "_run" if run_is_a_property else "run", launch)


def launcher_attribute(kernel: Any) -> str:
    """Return the name under which a loaded kernel keeps its launcher."""
    return "_run" if "_run" in vars(kernel) else "run"


def launcher_parameters(function: Any, count: int) -> list[str]:
    """Return the parameters behind the `count` arguments that a launcher got. Earlier releases pass no constants."""
    parameters = getattr(function, "params", ())
    return [each.name for each in parameters if count == len(parameters) or not each.is_constexpr]


def build_launcher(kernel: Any, target: Any) -> None:
    """Cache the C stub that many releases compile for each signature. Where this fails, the launch builds it."""
    with contextlib.suppress(Exception):
        backend = importlib.import_module("triton.backends").backends[VENDORS[target.backend]]
        members = backend.driver.__init__.__globals__
        launcher = next(value for name, value in members.items() if name.endswith("Launcher"))
        launcher(kernel.src, kernel.metadata)


def resources_in(metadata: dict[str, Any], asm: dict[str, Any]) -> KernelResources | None:
    """Return what a compiled kernel asks of the GPU, or None until the back end has laid out its shared memory."""
    if "shared" not in metadata:
        return None
    is_in_doubt = may_lack_registers(metadata) and "cubin" in asm
    return {
        "registers": _registers_of(asm["cubin"]) if is_in_doubt else None,
        "shared": metadata["shared"],
        "num_warps": metadata.get("num_warps"),
        "tmem_size": metadata.get("tmem_size"),
    }


def allocates(binding: str) -> bool:
    """Tell whether a pass may change how much memory, or how many warps, a kernel asks of the GPU."""
    return "alloc" in binding or "shared_memory" in binding


def resources_in_module(module: Any, metadata: dict[str, Any]) -> KernelResources | None:
    """Return what `resources_in` will, from the attributes that the back end copies once it has lowered the module."""
    shared = module.get_int_attr("ttg.shared")
    if shared is None:
        shared = module.get_int_attr("triton_gpu.shared")
    if shared is None:
        return None
    return {
        "shared": shared,
        "num_warps": module.get_int_attr("ttg.total-num-warps") or metadata.get("num_warps"),
        "tmem_size": module.get_int_attr("ttg.tensor_memory_size"),
    }


@functools.lru_cache(maxsize=64)
def _registers_of(cubin: bytes) -> int | None:
    """Return the registers of each thread. That runs a tool, and each launch asks."""
    found = measure("registers", {"cubin": cubin}, {}, 0.0)
    return found if isinstance(found, int) else None


def wait_for(kernel: Any) -> Any:
    """Return the kernel itself, as a launch does. Under `AsyncCompileMode`, a warm-up gives only a future of it."""
    return kernel.result() if hasattr(type(kernel), "result") else kernel


def metadata_of(kernel: Any) -> dict[str, Any]:
    return dict(kernel.metadata._asdict())

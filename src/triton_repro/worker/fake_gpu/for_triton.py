"""With `--target`, Triton gets a driver for a device that isn't there: kernels compile, and never run."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..shared import compat
from ..shared.limits import excess
from . import checks


def _run_once(function: Callable[[], Any], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    function()
    return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0


def _nothing(*_: Any, **__: Any) -> None:
    return None


class _Driver:
    def __init__(self, target: Any, device: dict[str, Any]) -> None:
        self._target, self._device = target, device
        properties = {
            "max_shared_mem": device["shared_memory"],
            "multiprocessor_count": device["processors"],
            "max_num_regs": 65536,
            "max_threads_per_sm": threads_per_processor(device),
            "warpSize": target.warp_size,
            "arch": target.arch,
            "sm_clock_rate": 1_500_000,
            "mem_clock_rate": 1_500_000,
            "mem_bus_width": 4096,
        }
        self.utils = SimpleNamespace(
            get_device_properties=lambda *_: dict(properties),
            fill_1d_tma_descriptor=_nothing,
            fill_2d_tma_descriptor=_nothing,
            set_printf_fifo_size=_nothing,
        )

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        return self._target

    def get_device_capability(self, device: Any = None) -> tuple[int, ...]:
        return tuple(self._device["capability"])

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device(torch_device_type(self._target.backend), 0)

    def get_device_interface(self) -> Any:
        import torch

        return getattr(torch, torch_device_type(self._target.backend))

    def get_benchmarker(self) -> Callable[..., Any]:
        return _run_once

    is_active = staticmethod(lambda: True)
    set_current_device = get_empty_cache_for_benchmark = clear_cache = _nothing


def threads_per_processor(device: dict[str, Any]) -> int:
    capability = tuple(device["capability"])
    if "NVIDIA" not in device["name"] and "Tesla" not in device["name"]:
        return 2048
    return 1024 if capability == (7, 5) else 1536 if (8, 6) <= capability < (9, 0) or capability >= (11, 0) else 2048


def torch_device_type(backend: str) -> str:
    return "xpu" if backend == "xpu" else "cuda"


def install(settings: dict[str, Any]) -> None:
    import triton
    import triton.testing

    drivers = triton.runtime.driver
    drivers.set_active(_Driver(compat.gpu_target(settings["target"]), settings["device"]))
    drivers.set_active = drivers.reset_active = _nothing  # libraries put the real driver back
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = _run_once
    triton.runtime.autotuner.do_bench = triton.runtime.autotuner.do_bench_cudagraph = _run_once
    triton.testing.assert_close = checks.answering(None, triton.testing.assert_close)

    def refuse_if_too_large(kernel: Any) -> None:
        """As a GPU would. Autotuners and libraries then go on to another config."""
        resources, device = compat.resources_in(compat.metadata_of(kernel)), settings["device"]
        if resources and device["is_known"] and (over := excess(resources, device, settings["target"]["warp_size"])):
            raise triton.runtime.errors.OutOfResources(*over)

    def load(kernel: Any) -> None:
        refuse_if_too_large(kernel)
        compat.skip_loading(kernel, checks.note_launch)

    compat.compiler_module().CompiledKernel._init_handles = load
    compat.count_as_a_driver(compat.compiler_module().CompiledKernel)

    function = compat.jit_module().JITFunction
    run = function.run

    def compile_only(self: Any, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
        kernel = run(self, *args, grid=grid, warmup=True, **keywords)
        if not warmup:
            if kernel is not None:  # a hook of the program's may skip the compile
                refuse_if_too_large(kernel)
            checks.note_launch()
        return kernel

    function.run = compile_only

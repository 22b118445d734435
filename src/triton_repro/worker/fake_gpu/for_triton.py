"""With `--target`, Triton gets a driver for a device that isn't there: kernels compile, and never run."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ..shared import compat, settings
from ..shared.limits import excess
from . import checks, unwritten

if TYPE_CHECKING:
    from ..protocol.common import DeviceSpec, KernelResources

# The same for every target.
CLOCK_KHZ = 1_500_000
MEMORY_BUS_BITS = 4096
REGISTERS = 65536
_BENCHMARK_CACHE_BYTES = 256 << 20


def install() -> None:
    import triton
    import triton.testing

    drivers = triton.runtime.driver
    drivers.set_active(_Driver(compat.gpu_target(settings.fake_target()), settings.fake_device()))
    drivers.set_active = drivers.reset_active = _do_nothing  # libraries put the real driver back
    for module in (triton.testing, triton.runtime.autotuner):
        module.do_bench = module.do_bench_cudagraph = _run_once
    triton.testing.assert_close = checks.answering(triton.testing.assert_close, _do_nothing)

    kernel_class = compat.compiler_module().CompiledKernel
    kernel_class._init_handles = _load
    compat.count_as_a_driver(kernel_class)
    _skip_launches()


def out_of_resources(resources: KernelResources | None) -> BaseException | None:
    """Return the error with which the GPU would refuse a kernel. Autotuners and libraries then try another config."""
    device = settings.fake_device()
    if not resources or not device["is_known"]:
        return None
    over = excess(resources, device, settings.fake_target()["warp_size"])
    return sys.modules["triton.runtime.errors"].OutOfResources(*over) if over else None


def threads_per_processor(device: DeviceSpec) -> int:
    if "NVIDIA" in device["name"] or "Tesla" in device["name"]:
        capability = tuple(device["capability"])
        if capability == (7, 5):
            return 1024
        if (8, 6) <= capability < (9, 0) or capability >= (11, 0):
            return 1536
    return 2048


def torch_device_type() -> str:
    """Return torch's name for the fake GPU. It calls AMD's "cuda" too."""
    return "xpu" if settings.fake_target()["backend"] == "xpu" else "cuda"


def _skip_launches() -> None:
    function_class = compat.jit_module().JITFunction
    real_run = function_class.run

    def compile_only(self: Any, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
        kernel = real_run(self, *args, grid=grid, warmup=True, **keywords)
        if not warmup:
            kernel = compat.wait_for(kernel)
            if kernel is not None:  # a hook of the program's may skip the compile
                _refuse_if_too_large(kernel)
            unwritten.note_launch(self, args, keywords)
        return kernel

    function_class.run = compile_only


def _load(kernel: Any) -> None:
    _refuse_if_too_large(kernel)
    compat.skip_loading(kernel, unwritten.note_compiled_launch)


def _refuse_if_too_large(kernel: Any) -> None:
    if error := out_of_resources(compat.resources_in(compat.metadata_of(kernel), kernel.asm)):
        raise error


def _run_once(function: Callable[[], Any], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    """Stand in for a benchmark, in which everything takes one millisecond."""
    if unwritten.device and unwritten.device.has_library_kernels():  # clearing the cache launches one of those
        driver = sys.modules["triton"].runtime.driver.active
        driver.clear_cache(driver.get_empty_cache_for_benchmark())
    function()
    if quantiles and len(quantiles) > 1:
        return [1.0 for _ in quantiles]
    return 1.0


def _do_nothing(*_: Any, **__: Any) -> None:
    return None


class _Driver:
    def __init__(self, target: Any, device: DeviceSpec) -> None:
        self._target = target
        self._device = device
        properties = {
            "max_shared_mem": device["shared_memory"],
            "multiprocessor_count": device["processors"],
            "max_num_regs": REGISTERS,
            "max_threads_per_sm": threads_per_processor(device),
            "warpSize": target.warp_size,
            "arch": target.arch,
            "sm_clock_rate": CLOCK_KHZ,
            "mem_clock_rate": CLOCK_KHZ,
            "mem_bus_width": MEMORY_BUS_BITS,
        }
        self.utils = SimpleNamespace(
            get_device_properties=lambda *_: dict(properties),
            fill_1d_tma_descriptor=_do_nothing,
            fill_2d_tma_descriptor=_do_nothing,
            set_printf_fifo_size=_do_nothing,
            unload_module=_do_nothing,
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

        return torch.device(torch_device_type(), 0)

    def get_device_interface(self) -> Any:
        import torch

        return getattr(torch, torch_device_type())

    def get_benchmarker(self) -> Callable[..., Any]:
        return _run_once

    @staticmethod
    def is_active() -> bool:
        return True

    def get_empty_cache_for_benchmark(self) -> Any:
        import torch

        return torch.empty(_BENCHMARK_CACHE_BYTES // 4, dtype=torch.int32, device=torch_device_type())

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()

    set_current_device = _do_nothing

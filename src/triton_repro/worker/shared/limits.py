"""Whether a compiled kernel fits a device. Triton finds out only at the launch. Both sides of the pipe use this."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

REGISTERS_PER_BLOCK = 65536  # on every NVIDIA GPU
REGISTER_STEP = 8  # a thread gets its registers in groups of so many
_MOST_REGISTERS = 255  # of one thread
_THREAD_STEP = 128  # the registers are split among four schedulers, which each take whole warps


class Excess(NamedTuple):
    """A limit that is passed. The fields are the arguments of Triton's OutOfResources, in order."""

    required: int
    limit: int
    name: str


def excess(resources: Mapping[str, Any], device: Mapping[str, Any], warp_size: int) -> Excess | None:
    """Return the first limit that a kernel passes. Takes the fields of KernelResources and of DeviceSpec."""
    most_threads = min(device["max_threads"], threads_allowed(resources.get("registers") or 1))
    uses = [
        Excess(resources["shared"] or 0, device["shared_memory"], "shared memory"),
        Excess(resources["tmem_size"] or 0, device["tensor_memory_columns"], "tensor memory"),
        Excess((resources["num_warps"] or 0) * warp_size, most_threads, "threads"),
    ]
    return next((use for use in uses if use.required > use.limit), None)


def threads_allowed(registers: int) -> int:
    """Return how many threads a block of an NVIDIA GPU may have, if each has so many registers."""
    threads = REGISTERS_PER_BLOCK // allocated(registers)
    return threads - threads % _THREAD_STEP


def allocated(registers: int) -> int:
    """Return how many registers a thread takes up if it uses so many."""
    return registers + -registers % REGISTER_STEP


def may_lack_registers(metadata: Mapping[str, Any]) -> bool:
    """Tell whether a kernel's options let ptxas use more registers than its threads can have. By default it won't."""
    most = _MOST_REGISTERS if metadata.get("ptx_options") else metadata.get("maxnreg")
    return bool(most and 32 * (metadata.get("num_warps") or 0) > threads_allowed(most))

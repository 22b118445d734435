"""Writes our values in the form that the worker reads."""

from triton_repro.model.case import Target
from triton_repro.model.targets import device_for
from triton_repro.worker.protocol.common import DeviceSpec, TargetSpec


def target_spec(target: Target) -> TargetSpec:
    return {"backend": target.backend, "arch": target.arch, "warp_size": target.warp_size, "name": target.name}


def device_spec(target: Target) -> DeviceSpec:
    """Describe the GPU that stands for `target`."""
    device = device_for(target)
    return {
        "name": device.name,
        "capability": device.capability,
        "processors": device.processors,
        "shared_memory": device.shared_memory,
        "memory_gib": device.memory_gib,
        "max_threads": device.max_threads,
        "tensor_memory_columns": device.tensor_memory_columns,
        "is_known": device.is_known,
    }

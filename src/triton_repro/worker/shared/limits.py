"""Whether a compiled kernel fits a device. Triton finds out only at the launch. Both sides of the pipe use this."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Excess(NamedTuple):
    """A limit that is passed. The fields are the arguments of Triton's OutOfResources, in order."""

    required: int
    limit: int
    name: str


def excess(resources: Mapping[str, Any], device: Mapping[str, Any], warp_size: int) -> Excess | None:
    """Return the first limit that a kernel passes. Takes the fields of KernelResources and of DeviceSpec."""
    uses = [
        Excess(resources["shared"] or 0, device["shared_memory"], "shared memory"),
        Excess(resources["tmem_size"] or 0, device["tensor_memory_columns"], "tensor memory"),
        Excess((resources["num_warps"] or 0) * warp_size, device["max_threads"], "threads"),
    ]
    return next((use for use in uses if use.required > use.limit), None)

"""The plan for compiling kernels that torch.compile generated. It is a list of KernelPlan."""

from __future__ import annotations

from typing import Any, TypedDict


class KernelPlan(TypedDict):
    """What Inductor states about one kernel. Among the values, a dotted name is `{"symbol": name}`."""

    module: str  # our copy of the kernel's module
    kernel: str
    members: list[str]  # the dotted names that it takes from Triton and Inductor
    signature: dict[str, str]
    constants: dict[str, Any]
    hints: dict[str, list[tuple[str, int]]]
    options: dict[str, int]
    configs: list[dict[str, Any]]  # each has more constants and options
    device: dict[str, Any]  # the fields of Inductor's DeviceProperties
    heuristic: str | None  # the function of Inductor's that chooses the configs, if none are given
    heuristic_arguments: dict[str, Any]

"""Stands in for a vendor's tool that describes its GPUs. Libraries run one to learn the vendor and the model.

usage: python smi.py TOOL ARCH DEVICE_AS_JSON [ARGUMENT...]
"""

from __future__ import annotations

import json
import sys
from typing import Any

_UUID = "GPU-00000000-0000-0000-0000-000000000000"
_DRIVER = "580.65.06"


def describe(tool: str, arch: str, device: dict[str, Any], arguments: list[str]) -> str:
    name = device["name"]
    if tool == "rocminfo":
        return f"Agent 1\n  Name:                    {arch}\n  Marketing Name:          {name}"
    if tool != "nvidia-smi":
        return f"GPU[0]: {name} ({arch})"
    if "-L" in arguments or "--list-gpus" in arguments:
        return f"GPU 0: {name} (UUID: {_UUID})"
    words = [word for argument in arguments for word in argument.split("=", 1)]
    after = dict(zip(words, words[1:]))
    if "--query-gpu" in after:
        fields = [field.strip() for field in after["--query-gpu"].split(",")]
        return _table(fields, device, after.get("--format", "").split(","))
    if any(word.startswith("--query-") for word in words):  # such as the processes on the GPU
        return ""
    return f"NVIDIA-SMI {_DRIVER}    Driver Version: {_DRIVER}    CUDA Version: 13.0\n0  {name}"


def _table(fields: list[str], device: dict[str, Any], style: list[str]) -> str:
    answers = [_answer(field, device) for field in fields]
    header = [f"{field} [{unit}]" if unit else field for field, (_, unit) in zip(fields, answers)]
    row = [f"{value} {unit}" if unit and "nounits" not in style else str(value) for value, unit in answers]
    lines = [row] if "noheader" in style else [header, row]
    return "\n".join(map(", ".join, lines))


def _answer(field: str, device: dict[str, Any]) -> tuple[object, str]:
    """Return the value of a field of `--query-gpu`, and its unit."""
    if field.startswith("clocks."):
        return 1500, "MHz"
    if field.startswith("memory."):
        return (device["memory_gib"] << 10 if field in ("memory.total", "memory.free") else 0), "MiB"
    if field.startswith("utilization."):
        return 0, "%"
    plain = {
        "name": device["name"],
        "compute_cap": "{}.{}".format(*device["capability"]),
        "driver_version": _DRIVER,
        "uuid": _UUID,
        "index": 0,
        "count": 1,
    }
    return plain.get(field.removeprefix("gpu_"), "[N/A]"), ""


if __name__ == "__main__":
    if text := describe(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4:]):
        print(text)

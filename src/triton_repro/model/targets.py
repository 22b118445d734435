"""What `--target` names, and the device that we pretend to have for it.

The limits are the most that one block may ask for, by NVIDIA's table of compute capabilities and AMD's of accelerators.
"""

from __future__ import annotations

import glob
import re
from dataclasses import dataclass, replace

from triton_repro.model.case import Target
from triton_repro.model.errors import ReproError

# Patterns for the files that show a GPU. A test that pretends to have one, or none, replaces this.
GPU_DEVICE_FILES = ("/dev/nvidia[0-9]*", "/dev/kfd", "/dev/dxg", "/dev/dri/renderD*")
EXAMPLES = "cuda:80 (A100), cuda:86 (RTX 3090), cuda:90 (H100), cuda:100 (B200), hip:gfx942 (MI300)"

_KIB = 1024
GFX = r"gfx[0-9a-f]{3,4}(?:-strict)?"  # a pattern for the name of an AMD processor


@dataclass(frozen=True)
class Device:
    """The properties of a GPU. Libraries choose their tiles by these, so they must fit the target."""

    name: str
    capability: tuple[int, int]
    processors: int
    shared_memory: int  # the most that one block may ask for, in bytes
    memory_gib: int
    max_threads: int = 1024
    tensor_memory_columns: int = 512  # what Triton's launcher allows; a GPU that has none uses none
    is_known: bool = True  # otherwise its limits are a guess, which nothing is held to


_DEVICES = {
    "cuda:70": Device("Tesla V100-SXM2-32GB", (7, 0), 80, 96 * _KIB, 32),
    "cuda:75": Device("Tesla T4", (7, 5), 40, 64 * _KIB, 16),
    "cuda:80": Device("NVIDIA A100-SXM4-80GB", (8, 0), 108, 163 * _KIB, 80),
    "cuda:86": Device("NVIDIA GeForce RTX 3090", (8, 6), 82, 99 * _KIB, 24),
    "cuda:87": Device("Orin", (8, 7), 16, 163 * _KIB, 64),
    "cuda:89": Device("NVIDIA GeForce RTX 4090", (8, 9), 128, 99 * _KIB, 24),
    "cuda:90": Device("NVIDIA H100 80GB HBM3", (9, 0), 132, 227 * _KIB, 80),
    "cuda:100": Device("NVIDIA B200", (10, 0), 148, 227 * _KIB, 180),
    "cuda:101": Device("NVIDIA Thor", (10, 1), 20, 227 * _KIB, 122),  # sm_110 before CUDA 13
    "cuda:103": Device("NVIDIA B300 SXM6 AC", (10, 3), 148, 227 * _KIB, 268),
    # For sm_107 and gfx1250, only the limits are known. The other figures are their predecessors'.
    "cuda:107": Device("NVIDIA GPU (sm_107)", (10, 7), 148, 327 * _KIB, 180, tensor_memory_columns=576),
    "cuda:110": Device("NVIDIA Thor", (11, 0), 20, 227 * _KIB, 122),
    "cuda:120": Device("NVIDIA GeForce RTX 5090", (12, 0), 170, 99 * _KIB, 32),
    "cuda:121": Device("NVIDIA GB10", (12, 1), 48, 99 * _KIB, 120),
    "hip:gfx908": Device("AMD Instinct MI100", (9, 0), 120, 64 * _KIB, 32),
    "hip:gfx90a": Device("AMD Instinct MI250X", (9, 0), 110, 64 * _KIB, 64),
    "hip:gfx942": Device("AMD Instinct MI300X", (9, 4), 304, 64 * _KIB, 192),
    "hip:gfx950": Device("AMD Instinct MI355X", (9, 5), 256, 160 * _KIB, 288),
    "hip:gfx1100": Device("AMD Radeon RX 7900 XTX", (11, 0), 48, 64 * _KIB, 24),
    "hip:gfx1201": Device("AMD Radeon RX 9070 XT", (12, 0), 32, 64 * _KIB, 16),
    "hip:gfx1250": Device("AMD GPU (gfx1250)", (12, 5), 256, 320 * _KIB, 288),
    "xpu:pvc": Device("Intel(R) Data Center GPU Max 1100", (12, 60), 56, 128 * _KIB, 48),
}

# Vega, CDNA 1 to 3, and RDNA 1 to 4. Triton's own table gives all of them that much shared memory.
_AMD_WITH_64_KIB = re.compile(r"hip:gfx(?:90[0-9a-f]|94[0-2]|10[13]\d|11\d\d|120\d)")

# The least shared memory of any GPU that each back end compiles for. What needs no more fits them all.
_LEAST_SHARED_MEMORY = {"cuda": 48 * _KIB, "hip": 64 * _KIB}


def parse_target(text: str) -> Target:
    """Read BACKEND:ARCH, or BACKEND:ARCH:WARP_SIZE. A back end that we don't know gets its arch as written."""
    found = re.fullmatch(r"([a-z_]\w*):([\w.-]+)(?::(\d+))?", text.strip(), re.ASCII)
    backend, arch, warp_size = found.groups() if found else ("", "", None)
    if backend == "cuda" and (sm := re.fullmatch(r"(?:sm_?)?([1-9]\d?)\.?(\d)[af]?", arch)):
        return Target(backend, sm[1] + sm[2], 32, f"cuda:{sm[1]}{sm[2]}")
    if backend == "hip" and re.fullmatch(GFX, arch):
        wave = 64 if arch.startswith("gfx9") else 32
        if warp_size in (None, str(wave)):
            return Target(backend, repr(arch), wave, f"hip:{arch}")
    elif backend in ("", "cuda", "hip"):
        raise ReproError(f"--target {text}: this is not a target. Write BACKEND:ARCH, such as {EXAMPLES}.")
    return Target(backend, repr(_arch_value(backend, arch)), int(warp_size or 32), text.strip())


def _arch_value(backend: str, arch: str) -> object:
    """Return what a back end takes as the `arch` of its GPUTarget."""
    if backend == "xpu":
        return _intel_properties(arch)
    return int(arch) if arch.isdigit() else arch


def _intel_properties(arch: str) -> dict[str, object]:
    """Return the device's properties, which Intel's back end takes in place of a name."""
    return {
        "device_arch": arch,
        "sub_group_sizes": [16, 32],
        "has_subgroup_matrix_multiply_accumulate": True,
        "has_subgroup_2d_block_io": arch not in ("dg2", "mtl"),
        "has_bfloat16_conversions": True,
    }


def device_for(target: Target) -> Device:
    """Return the device that we pretend to have. For a target that the table lacks, guess one."""
    if known := _DEVICES.get(target.name.removesuffix("-strict")):
        return known
    if target.backend == "cuda":
        major, minor = divmod(int(target.arch), 10)
        family = _DEVICES.get(f"cuda:{major}0", _DEVICES["cuda:100" if major > 9 else "cuda:70"])
        return replace(family, name=f"NVIDIA GPU (sm_{target.arch})", capability=(major, minor), is_known=False)
    maker = target.backend
    capability = (0, 0)
    if gfx := re.fullmatch(r"'gfx(\d+)(\d)[0-9a-f]'", target.arch):
        maker = "AMD"
        capability = (int(gfx[1]), int(gfx[2]))
    is_known = _AMD_WITH_64_KIB.fullmatch(target.name) is not None
    return Device(f"{maker} GPU", capability, 64, 64 * _KIB, 32, is_known=is_known)


def smallest_device_for(target: Target) -> Device | None:
    """Return a device that has no more than the target surely has, or None if nothing is sure."""
    device = device_for(target)
    if device.is_known:
        return device
    least = _LEAST_SHARED_MEMORY.get(target.backend)
    return replace(device, shared_memory=least, tensor_memory_columns=0) if least else None


def machine_has_gpu() -> bool:
    """Return whether a GPU's driver has made a device file here."""
    return any(glob.glob(pattern) for pattern in GPU_DEVICE_FILES)

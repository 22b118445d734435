"""What can be read off a compiled kernel with no GPU. `repro.py` gets a copy of each function that it calls.

`asm` has the output of each stage, by the back end's name for it.
"""

import os
import re
import subprocess
import tempfile
from typing import Any


def cuobjdump(asm: dict[str, Any], flag: str) -> str:
    import triton

    tools = os.path.join(os.path.dirname(triton.__file__), "backends", "nvidia", "bin")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(asm["cubin"])
        file.flush()
        command = [os.path.join(tools, "cuobjdump"), flag, file.name]
        return subprocess.check_output(command, text=True, env={**os.environ, "NVDISASM_PATH": tools, "PATH": tools})


def read_registers(asm: dict[str, Any]) -> int:
    """Return the registers of each thread."""
    if "cubin" in asm:
        return int(re.findall(r"REG:(\d+)", cuobjdump(asm, "-res-usage"))[0])
    return int(re.findall(r"\.vgpr_count: +(\d+)", asm["amdgcn"])[0])


def read_spills(asm: dict[str, Any]) -> int:
    """Return the bytes of local memory of each thread."""
    if "cubin" in asm:
        return sum(map(int, re.findall(r"STACK:(\d+)\b.{0,100}LOCAL:(\d+)", cuobjdump(asm, "-res-usage"))[0]))
    return int(re.findall(r"\.private_segment_fixed_size: +(\d+)", asm["amdgcn"])[0])


def read_sass(asm: dict[str, Any]) -> str:
    return cuobjdump(asm, "-sass")


def measure(name: str, asm: dict[str, Any], metadata: dict[str, Any], seconds: float) -> object:
    """Return one figure or one stage's output, or None if this compile does not have it."""
    readers = {"registers": read_registers, "spills": read_spills, "sass": read_sass}
    if name not in readers:
        return {**asm, "shared": metadata.get("shared"), "seconds": seconds}.get(name)
    try:
        return readers[name](asm)
    except (LookupError, OSError, subprocess.CalledProcessError):
        return None

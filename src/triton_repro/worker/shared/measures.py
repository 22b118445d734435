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
        env = {**os.environ, "NVDISASM_PATH": tools, "PATH": tools}
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, env=env)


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


_READERS = {"registers": read_registers, "spills": read_spills, "sass": read_sass}


def measure(name: str, asm: dict[str, Any], metadata: dict[str, Any], seconds: float) -> object:
    """Return one figure or one stage's output, or None if this compile does not have it."""
    if name not in _READERS:
        return {**asm, "shared": metadata.get("shared"), "seconds": seconds}.get(name)
    try:
        return _READERS[name](asm)
    except (LookupError, OSError, subprocess.CalledProcessError):
        return None


def tool_refusal(name: str, asm: dict[str, Any]) -> "str | None":
    """Return why the tool that reads a measure gives none, or None if no tool is to blame."""
    try:
        _READERS[name](asm)
    except subprocess.CalledProcessError as error:
        return " ".join(error.output.strip().rpartition("\n")[2].split()) or f"exit code {error.returncode}"
    except OSError as error:
        return error.strerror
    except LookupError:
        return None
    return None

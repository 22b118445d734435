"""The real tensor contents that a launch's script needs, and whether they travel with it."""

import ast
import base64
import re
import zlib
from dataclasses import replace
from pathlib import Path

from triton_repro.gpu.script import variable_names
from triton_repro.model.case import KernelCase, launch_of, with_launch
from triton_repro.model.launch import Buffer

EMBEDDED_LIMIT = 8 << 20  # bytes; repro.py and case.json each hold them as text


def total_bytes(case: KernelCase) -> int:
    return sum(map(_bytes, launch_of(case).buffers))


def real_tensors(case: KernelCase) -> dict[str, Buffer]:
    """The buffers that hold the user's data, by their names in the script."""
    names = variable_names(case)
    return {names[buffer.name]: buffer for buffer in launch_of(case).buffers if buffer.fill in ("recorded", "embedded")}


def can_embed(case: KernelCase) -> bool:
    return sum(map(_bytes, real_tensors(case).values())) <= EMBEDDED_LIMIT


def sealed(case: KernelCase, include_data: bool) -> KernelCase:
    """Fit to leave this machine: real contents are written into it, or it names files that it does not bring."""
    buffers = {buffer.name: buffer for buffer in launch_of(case).buffers}
    for name, buffer in real_tensors(case).items():
        if not include_data:
            buffers[buffer.name] = replace(buffer, fill="recorded", details=repr(f"{name}.bin"))
        elif buffer.fill == "recorded":
            with Path(ast.literal_eval(buffer.details)).open("rb") as file:
                text = base64.b64encode(zlib.compress(file.read(_bytes(buffer)))).decode()
            buffers[buffer.name] = replace(buffer, fill="embedded", details=repr(text))
    return with_launch(case, buffers=tuple(buffers.values()))


def _bytes(buffer: Buffer) -> int:
    bits = re.search(r"\d+", buffer.dtype)
    return buffer.count * max(1, int(bits[0]) // 8 if bits else 1)

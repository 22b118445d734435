"""The real tensor contents that a launch's script needs, and whether they travel with it."""

import base64
import zlib
from dataclasses import replace
from pathlib import Path

from triton_repro.gpu.script import variable_names
from triton_repro.model.case import KernelCase, launch_of, with_launch
from triton_repro.model.dtypes import element_bytes
from triton_repro.model.launch import Buffer
from triton_repro.model.python_text import literal_value

EMBEDDED_LIMIT = 8 << 20  # bytes; repro.py and case.json each hold them as text


def total_bytes(case: KernelCase) -> int:
    return sum(map(_bytes, launch_of(case).buffers))


def holds_real_data(buffer: Buffer) -> bool:
    """Return whether it has the user's contents, in a file or in the script itself."""
    return buffer.fill in ("recorded", "embedded")


def real_tensors(case: KernelCase) -> dict[str, Buffer]:
    """Return the buffers that hold the user's data, by their names in the script."""
    names = variable_names(case)
    return {names[buffer.name]: buffer for buffer in launch_of(case).buffers if holds_real_data(buffer)}


def can_embed(case: KernelCase) -> bool:
    """Return whether the user's data is small enough for a bundle."""
    return sum(map(_bytes, real_tensors(case).values())) <= EMBEDDED_LIMIT


def sealed(case: KernelCase, *, include_data: bool) -> KernelCase:
    """Make the case fit to leave this machine: it holds the user's data, or names files that it does not bring."""
    buffers = {buffer.name: buffer for buffer in launch_of(case).buffers}
    for name, buffer in real_tensors(case).items():
        if not include_data:
            buffers[buffer.name] = replace(buffer, fill="recorded", details=repr(f"{name}.bin"))
        elif buffer.fill == "recorded":
            buffers[buffer.name] = _embedded(buffer)
    return with_launch(case, buffers=tuple(buffers.values()))


def unsealed(case: KernelCase, recorded: KernelCase) -> KernelCase:
    """Point a case that was sealed without its data at the files of `recorded`, which is the launch of this run."""
    files = {buffer.name: buffer.details for buffer in real_tensors(recorded).values()}
    buffers = [
        replace(buffer, details=files.get(buffer.name, "")) if buffer.fill == "recorded" else buffer
        for buffer in launch_of(case).buffers
    ]
    return with_launch(case, buffers=tuple(buffers))


def files_left_out(case: KernelCase) -> list[str]:
    """List the files that a sealed case names and does not bring. Those of this run have absolute paths."""
    paths = [buffer.details.strip("'") for buffer in launch_of(case).buffers if buffer.fill == "recorded"]
    return [path for path in paths if not path.startswith("/")]


def _embedded(buffer: Buffer) -> Buffer:
    with Path(literal_value(buffer.details)).open("rb") as file:
        contents = file.read(_bytes(buffer))
    text = base64.b64encode(zlib.compress(contents)).decode()
    return replace(buffer, fill="embedded", details=repr(text))


def _bytes(buffer: Buffer) -> int:
    return buffer.count * element_bytes(buffer.dtype)

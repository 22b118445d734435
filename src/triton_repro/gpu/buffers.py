"""Ties a launch's arguments to its buffers. An argument points into one with `Pointer('float16', at='b0[3:]')`."""

import functools
import itertools
import re
import zlib
from dataclasses import replace

from triton_repro.model.case import KernelCase, launch_of
from triton_repro.model.launch import Buffer

POINTER = re.compile(r"Pointer\('(?P<dtype>\w+)'[^()']*(?:, at='(?P<at>[^']*)')?\)")
BUFFER_NAME = re.compile(r"\bb\d+\b")

_NEW_BUFFER = 1 << 16  # elements behind a pointer that the reducer made up
_TORCH_DTYPES = {
    "fp8e4nv": "float8_e4m3fn",
    "fp8e5": "float8_e5m2",
    "fp8e4b8": "float8_e4m3fnuz",
    "fp8e5b16": "float8_e5m2fnuz",
}


def as_compile(case: KernelCase) -> KernelCase:
    """Return the same kernel, to be compiled and not launched."""
    arguments = tuple((name, re.sub(r", at='[^']*'", "", value)) for name, value in case.arguments)
    return replace(case, arguments=arguments, launch=None)


def with_buffers(case: KernelCase) -> KernelCase:
    """Give each pointer that has no buffer a new one, and drop the buffers that nothing points into."""
    launch = launch_of(case)
    buffers = {buffer.name: buffer for buffer in launch.buffers}

    def placed(parameter: str, pointer: re.Match[str]) -> str:
        if pointer["at"]:
            return pointer[0]
        name = next(f"b{number}" for number in itertools.count() if f"b{number}" not in buffers)
        buffers[name] = _new_buffer(name, pointer["dtype"], parameter)
        return f"Pointer({pointer['dtype']!r}, at={name!r})"

    arguments = tuple((name, POINTER.sub(functools.partial(placed, name), text)) for name, text in case.arguments)
    used = {name for _, text in arguments for name in buffers_in(text)}
    for buffer in reversed(buffers.values()):  # a table of addresses comes after the buffers that it points into
        if buffer.name in used and buffer.fill == "addresses":
            used.update(BUFFER_NAME.findall(buffer.details))
    kept = tuple(buffer for buffer in buffers.values() if buffer.name in used)
    return replace(case, arguments=arguments, launch=replace(launch, buffers=kept))


def buffers_in(argument: str) -> list[str]:
    """Name the buffers that an argument points into. A tuple may have several."""
    return [name for pointer in POINTER.finditer(argument) for name in BUFFER_NAME.findall(pointer["at"] or "")]


def _new_buffer(name: str, pointer_dtype: str, parameter: str) -> Buffer:
    dtype = _TORCH_DTYPES.get(pointer_dtype, pointer_dtype)
    if "float" not in dtype:
        return Buffer(name, dtype, _NEW_BUFFER)
    seed = zlib.crc32(parameter.encode()) % 1000
    return Buffer(name, dtype, _NEW_BUFFER, "noise", f"seed={seed}")

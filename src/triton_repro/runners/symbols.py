"""Gives names to native frames. This is slow, so it is done once for a report, never for each probe."""

from __future__ import annotations

import bisect
import ctypes
import functools
import mmap
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from triton_repro.model.failure import Failure, Frame
from triton_repro.system import processes
from triton_repro.worker.shared.about import LIBRARY_SPAN, native_libraries

_ADDRESSES_NAMED = 12
_FRAMES_KEPT = 16
_SECONDS = 120

_LIBRARY_FILE = re.compile(r"/(?:llvm|mlir|c\+\+|pybind11|nanobind)[/-]|^/usr/|^/opt/rh/")
_DEEPEST_BRACKETS = 100
_LIBRARY_FUNCTION = re.compile(r"(?:llvm|std|__gnu_cxx|pybind11|nanobind|mlir(?!::triton))::")
_PROJECT_ROOT = re.compile(r"^.*?/(?=(?:third_party|lib|include|python/src)/)")


def with_symbols(failure: Failure, library: Path) -> Failure:
    if not failure.addresses or failure.stack:
        return failure
    addresses = failure.addresses[:_ADDRESSES_NAMED]
    frames: dict[int, list[Frame]] = {}
    for index, path in enumerate(native_libraries(str(library))):
        if inside := [address for address in addresses if address // LIBRARY_SPAN == index]:
            offsets = tuple(address % LIBRARY_SPAN for address in inside)
            frames.update(zip(inside, _frames_at(Path(path), offsets), strict=True))
    groups = [frames.get(address, [_frame("??", None)]) for address in addresses]
    own = [(depth, frame) for depth, group in enumerate(groups) for frame in group if frame.in_triton]
    # Inside LLVM's own code generator no frame of Triton's is near, and the innermost one has to do.
    depth, innermost = own[0] if own else (0, groups[0][0])
    # Inlined library headers bury the frames that matter: keep just the one that faulted.
    shown = [groups[0][0]]
    shown += [f for group in groups for f in group if (f.in_triton or f is group[-1]) and f is not shown[0]]
    frame = None if innermost.function == "??" else innermost.function
    return replace(failure, frame=frame, own_depth=depth, stack=tuple(shown[:_FRAMES_KEPT]))


@functools.lru_cache(maxsize=64)
def _frames_at(library: Path, addresses: tuple[int, ...]) -> list[list[Frame]]:
    """For each address, the functions inlined there and then the one that holds it."""
    for tool in filter(shutil.which, ("llvm-addr2line", "addr2line")):
        try:
            result = processes.run([tool, "-afCie", str(library), *map(hex, addresses)], timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            continue
        groups = [list(_parse(block)) for block in re.split(r"(?m)^0x[0-9a-f]+\n", result.stdout)[1:]]
        if result.returncode == 0 and len(groups) == len(addresses) and all(groups):
            return groups
    return [[_frame(name, None)] for name in _names_from_symbol_table(library, addresses)]


def _parse(block: str) -> Iterator[Frame]:
    lines = block.splitlines()
    for function, place in zip(lines[::2], lines[1::2], strict=False):
        found = re.match(r"[^/]*/.*:[1-9]\d*", place)
        yield _frame(function, found[0] if found else None)


def _frame(signature: str, location: str | None) -> Frame:
    function = function_name(signature)
    if location is None:
        return Frame(function, None, in_triton=function != "??" and not _LIBRARY_FUNCTION.match(function))
    return Frame(function, _PROJECT_ROOT.sub("", location).lstrip("/"), in_triton=not _LIBRARY_FILE.search(location))


def function_name(signature: str) -> str:
    """`void ns::(anonymous namespace)::f<int>(int) const` → `ns::f`"""
    text = signature.replace("(anonymous namespace)::", "").replace("[abi:cxx11]", "")
    text = re.sub(r"operator(?:\(\)|[<>=!+*/&|^~\[\]-]+| \w+)", "operator", text)
    for _ in range(_DEEPEST_BRACKETS):
        text, count = re.subn(r"<[^<>]*>|\([^()]*\)(?: const)?|\[clone [^\[\]]*\]", "", text)
        if not count:
            break
    words = text.split()
    return re.sub(r"::(?:\{lambda#\d+\}|'lambda\d*'|\$_\d+)::.*", "", words[-1]) if words else "??"


def _names_from_symbol_table(library: Path, addresses: Sequence[int]) -> list[str]:
    """Without binutils there are no lines or inlined frames, but the ELF symbols still name functions.

    pyelftools makes an object of each symbol, and libtriton.so has hundreds of thousands.
    """
    symbol_table, function = 2, 2
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as elf:
        start, size, count = struct.unpack_from("<Q10xHH", elf, 0x28)
        sections = [struct.unpack_from("<4xI16xQQI", elf, start + index * size) for index in range(count)]
        names = dict.fromkeys(addresses, "??")
        ordered = sorted(names)
        for _, offset, length, strings in (section for section in sections if section[0] == symbol_table):
            for name, info, value, extent in struct.iter_unpack("<IB3xQQ", elf[offset : offset + length]):
                if info & 0xF == function:
                    for address in ordered[
                        bisect.bisect_left(ordered, value) : bisect.bisect_left(ordered, value + extent)
                    ]:
                        text = sections[strings][1] + name
                        names[address] = _demangle(elf[text : elf.find(b"\0", text)])
    return [names[address] for address in addresses]


def _demangle(symbol: bytes) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return bytes(demangle(symbol, None, None, ctypes.byref(ctypes.c_int())) or symbol).decode(errors="replace")

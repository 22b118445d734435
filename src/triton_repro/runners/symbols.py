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
_DEEPEST_BRACKETS = 100
_ELF_SYMBOL_TABLE = 2  # SHT_SYMTAB
_ELF_FUNCTION = 2  # STT_FUNC

_LIBRARY_FILE = re.compile(r"/(?:llvm|mlir|c\+\+|pybind11|nanobind)[/-]|^/usr/|^/opt/rh/")
_LIBRARY_FUNCTION = re.compile(r"(?:llvm|std|__gnu_cxx|pybind11|nanobind|mlir(?!::triton))::")
_PROJECT_ROOT = re.compile(r"^.*?/(?=(?:third_party|lib|include|python/src)/)")


def with_symbols(failure: Failure, library: Path) -> Failure:
    """Give the failure its stack, and name the innermost frame that is Triton's own."""
    if not failure.addresses or failure.stack:
        return failure
    groups = _frames_for(failure.addresses[:_ADDRESSES_NAMED], library)
    faulted = groups[0][0]
    own = ((depth, frame) for depth, group in enumerate(groups) for frame in group if frame.in_triton)
    # Inside LLVM's own code generator no frame of Triton's is near, and the innermost one has to do.
    depth, innermost = next(own, (0, faulted))
    # Inlined library headers bury the frames that matter: keep just the one that faulted.
    shown = [faulted]
    for group in groups:
        shown += [frame for frame in group if (frame.in_triton or frame is group[-1]) and frame is not faulted]
    function = None if innermost.function == "??" else innermost.function
    return replace(failure, frame=function, own_depth=depth, stack=tuple(shown[:_FRAMES_KEPT]))


def _frames_for(addresses: Sequence[int], library: Path) -> list[list[Frame]]:
    """Look up each address in the native library of Triton's that it belongs to."""
    frames: dict[int, list[Frame]] = {}
    for index, path in enumerate(native_libraries(str(library))):
        if inside := [address for address in addresses if address // LIBRARY_SPAN == index]:
            offsets = tuple(address % LIBRARY_SPAN for address in inside)
            frames.update(zip(inside, _frames_at(Path(path), offsets), strict=True))
    return [frames.get(address, [_frame("??", None)]) for address in addresses]


@functools.lru_cache(maxsize=64)
def _frames_at(library: Path, addresses: tuple[int, ...]) -> list[list[Frame]]:
    """Return, for each address, the functions inlined there and then the one that holds it."""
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
    """Name the function at each address from the ELF symbols, for a machine with no binutils.

    pyelftools would make an object of each symbol, and libtriton.so has hundreds of thousands.
    """
    names = dict.fromkeys(addresses, "??")
    ordered = sorted(names)
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as elf:
        for start, size, name_at in _functions_in(elf):
            first = bisect.bisect_left(ordered, start)
            end = bisect.bisect_left(ordered, start + size)
            for address in ordered[first:end]:
                names[address] = _demangle(elf[name_at : elf.find(b"\0", name_at)])
    return [names[address] for address in addresses]


def _functions_in(elf: mmap.mmap) -> Iterator[tuple[int, int, int]]:
    """Yield the address and the size of each function, and where in the file its name is."""
    first_header, header_size, count = struct.unpack_from("<Q10xHH", elf, 0x28)
    sections = [struct.unpack_from("<4xI16xQQI", elf, first_header + index * header_size) for index in range(count)]
    for kind, offset, length, section_of_names in sections:
        if kind != _ELF_SYMBOL_TABLE:
            continue
        names_at = sections[section_of_names][1]
        for name, info, start, size in struct.iter_unpack("<IB3xQQ", elf[offset : offset + length]):
            if info & 0xF == _ELF_FUNCTION:
                yield start, size, names_at + name


def _demangle(symbol: bytes) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return bytes(demangle(symbol, None, None, ctypes.byref(ctypes.c_int())) or symbol).decode(errors="replace")

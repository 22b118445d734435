"""Changes what the virtual methods of a C++ object do, with no compiler: each changed one returns a constant."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import re
import struct
from typing import NamedTuple

WORD = ctypes.sizeof(ctypes.c_void_p)
_BEFORE_THE_METHODS = 2  # words of a table: the offset of the object, and its type

# A function that returns the 64 bits between these two parts, as an integer, a double, or a pair with zero.
# It cannot be a ctypes callback: that returns no pair, and destructors call it while Python has an error pending.
_MACHINE_CODE = {
    # endbr64; mov rax, CONSTANT; movq xmm0, rax; xor edx, edx; ret
    "x86_64": ("f30f1efa 48b8", "66480f6ec0 31d2 c3"),
    # ldr x0, CONSTANT; fmov d0, x0; mov x1, 0; ret
    "aarch64": ("80000058 0000679e 010080d2 c0035fd6", ""),
}


class Method(NamedTuple):
    name: str
    result: str  # its C++ type


def changed_table(instance: int, methods: list[Method], answers: dict[str, int]) -> int:
    """Copy an object's table of methods, with these answers. Any other yes-or-no is no, and any action does nothing."""
    (table,) = struct.unpack("P", ctypes.string_at(instance, WORD))
    layout = f"{_BEFORE_THE_METHODS + len(methods)}P"
    words = list(struct.unpack(layout, ctypes.string_at(table - _BEFORE_THE_METHODS * WORD, struct.calcsize(layout))))
    for slot, method in enumerate(methods, _BEFORE_THE_METHODS):
        if method.name in answers or method.result in ("bool", "void"):
            words[slot] = _function_returning(answers.get(method.name, 0))
    return lasting_copy(struct.pack(layout, *words)) + _BEFORE_THE_METHODS * WORD


def virtual_methods_in(header: str, class_name: str, *, has_rocm: bool) -> list[Method]:
    """Return the methods that a class declares as virtual, in the order of its table."""
    code = re.sub(r"(?s)//[^\n]*|/\*.*?(?:\*/|\Z)", "", header)
    if not has_rocm:
        code = re.sub(r"(?s)#ifdef USE_ROCM.*?(?:#endif|#else|\Z)", "", code)
    start = re.search(rf"struct \w+ {class_name}\b[^;{{]{{0,200}}{{", code)
    if not start:
        raise ValueError(f"its headers do not define {class_name}")
    methods = []
    for declaration in re.split(r"\bvirtual\b", code[start.end() :].partition("\n};")[0])[1:]:
        *result, name = declaration.partition("(")[0].split()
        methods.append(Method(name, " ".join(result)))
        if name.startswith("~"):  # a destructor has two slots
            methods.append(methods[-1])
    return methods


@functools.cache
def _function_returning(constant: int) -> int:
    machine = os.uname().machine
    if machine not in _MACHINE_CODE:
        raise ValueError(f"{machine} processors are not supported")
    before, after = map(bytes.fromhex, _MACHINE_CODE[machine])
    return lasting_copy(before + struct.pack("Q", constant) + after, mmap.PROT_READ | mmap.PROT_EXEC)


def lasting_copy(data: bytes, protection: int = mmap.PROT_READ) -> int:
    """Copy data to a page of its own, and return its address. It is never freed, as torch uses it until the exit."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.valloc.restype = ctypes.c_void_p
    page = ctypes.c_void_p(libc.valloc(ctypes.c_size_t(mmap.PAGESIZE)))
    ctypes.memmove(page, data, len(data))
    if libc.mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), protection):
        raise OSError(ctypes.get_errno(), "this system does not let a program generate code")
    return page.value or 0

"""Takes out line tables, which are most of a small file, and which hold paths."""

from __future__ import annotations

import re

_LLVM_NOISE = re.compile(
    r"(?m),? !dbg !\d+|^!llvm\.dbg\.cu = .*\n|^[ \t]*(?:#dbg_|(?:tail )?call void @llvm\.dbg\.).*\n"
    r"|^(?:; ModuleID|source_filename) = .*\n"
)
_NODE = re.compile(r"(?m)^(!\d+) = (.*)\n?")
_ASSEMBLY_NOISE = re.compile(r"(?m)^[ \t]*\.(?:loc|file)\s.*\n|(?<![ \t])[ \t]*(?://|;) \S+\.py:\d+:\d+.*")
_PTX_SECTION = re.compile(r"(?m)^[ \t]*\.section\s+\.debug_\w+\s*\{[^{}]*\}")
_ELF_SECTION = re.compile(r"(?m)^[ \t]*\.section\s+\.debug_.*\n(?:(?![ \t]*\.(?:section|text|amdgpu_metadata)\b).*\n)*")
_PATH_IN_STRING = re.compile(r'(?<=")(?:/|[A-Za-z]:\\\\)(?:[^"/\\\n]+(?:/|\\\\))+|(?<=directory: ")[^"\n]+')


def is_llvm(text: str) -> bool:
    return bool(re.search(r"(?m)^(?:define|declare|target triple) ", text))


def without_debug_info(text: str) -> str:
    """Remove the line tables from LLVM IR or assembly."""
    if not is_llvm(text):
        text = _ASSEMBLY_NOISE.sub("", text)
        text = _PTX_SECTION.sub("", text)
        return _ELF_SECTION.sub("", text)
    return without_unused_metadata(_LLVM_NOISE.sub("", text))


def without_unused_metadata(text: str) -> str:
    """Remove the numbered metadata of LLVM IR that nothing else in it leads to."""
    nodes = dict(_NODE.findall(text))
    used = set()
    waiting = re.findall(r"!\d+", _NODE.sub("", text))
    while waiting:
        name = waiting.pop()
        if name not in used:
            used.add(name)
            waiting += re.findall(r"!\d+", nodes.get(name, ""))
    return _NODE.sub(lambda node: node[0] if node[1] in used else "", text)


def without_folders(text: str) -> str:
    """Cut each path in a string down to the name of its file, for IR that fails only with its locations."""
    return _PATH_IN_STRING.sub("", text)

"""Renames in inline assembly, which both a kernel and its MLIR may hold."""

import re
from collections.abc import Callable

_COMMENT = re.compile(r"//.*|/\*(?s:.*?)(?:\*/|\Z)")
_DECLARATION = re.compile(r"\.(?:reg|local|shared)\b(?P<variables>[^;]*)(?:;|\Z)|\b(?P<label>\w+):(?!:)\s")


def rename_in_assembly(text: str, new_name: Callable[[str], str]) -> str:
    """Remove the comments, and rename the registers and labels that the code declares."""
    code = _COMMENT.sub("", text)
    declared = " ".join(found["variables"] or found["label"] or "" for found in _DECLARATION.finditer(code))
    names = set(re.findall(r"(?<![.\w])[A-Za-z_]\w*(?![\w<])", declared))
    return re.sub(r"(?<![.\w])(?<!::)\w+", lambda word: new_name(word[0]) if word[0] in names else word[0], code)

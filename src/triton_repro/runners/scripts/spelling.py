"""Pieces of Python that every script has."""

import ast
import functools
from collections.abc import Sequence
from pathlib import Path

from triton_repro import worker
from triton_repro.model.python_text import parse_module
from triton_repro.model.variation import Pairs

_LINE_WIDTH = 100


def docstring(text: str) -> str:
    """Write any text as a module's docstring, so that it stays text."""
    printable = "".join(char if char.isprintable() or char == "\n" else " " for char in text)
    escaped = printable.replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    # Python takes an encoding from any comment-like line among the first two.
    return '"""' + escaped.replace("\n#", "\n\\x23") + '\n"""\n\n'


def assignments(environment: Pairs) -> str:
    """Write the lines that set these variables."""
    return "".join(f"os.environ[{name!r}] = {value!r}\n" for name, value in environment)


def listing(opening: str, items: Sequence[str], closing: str, indent: str = "") -> str:
    """Write a list of items on one line where that fits, and else an item to a line."""
    line = f"{indent}{opening}{', '.join(items)}{closing}"
    if len(line) <= _LINE_WIDTH:
        return line
    return "\n".join(indent + part for part in [opening, *(f"    {item}," for item in items), closing])


def clock_for(ending: str) -> str:
    """Write the lines that start a clock before the compile, if the ending reads how long it took."""
    return "import os\n\nstarted = sum(os.times()[:4])\n" if "- started" in ending else ""


@functools.cache
def functions_in(module: str) -> dict[str, str]:
    """Return the source of each function in a file of worker/, for a script to copy."""
    text = Path(worker.__file__).parent.joinpath(module).read_text(encoding="utf-8")
    functions = (node for node in parse_module(text).body if isinstance(node, ast.FunctionDef))
    return {node.name: ast.get_source_segment(text, node) or "" for node in functions}

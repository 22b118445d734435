"""The size of a kernel: the Python tokens in its jit functions. Short names and crowded lines earn nothing."""

from __future__ import annotations

import ast
import re
from typing import TypeGuard

from triton_repro.model.python_text import parse_module

_TOKEN = re.compile(
    r"""[bfru]{0,2}(?<!\\)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\d[\w.]*(?:(?<=e)[+-]\d+)?|\w+|"""
    r"\.\.\.|->|(?:\*\*|//|<<|>>|[-+*/%&|^@<>=!:])=?|\S"
)


def count_tokens(text: str) -> int:
    """Count the tokens in text from `ast.unparse`. The standard tokenizer is too slow to run on every candidate."""
    return len(_TOKEN.findall(text))


def count_function_tokens(text: str) -> int:
    """Count the tokens of a decorated function, without those of its decorators."""
    return count_tokens(text[text.index("\ndef ") :])


def is_jit(node: ast.AST) -> TypeGuard[ast.FunctionDef]:
    if not isinstance(node, ast.FunctionDef):
        return False
    return any("jit" in ast.unparse(decorator) for decorator in node.decorator_list)


def source_tokens(source: str) -> int:
    """Count the tokens in the jit functions of a module."""
    return sum(count_function_tokens(ast.unparse(node)) for node in parse_module(source).body if is_jit(node))

"""The size of a kernel: the Python tokens in its jit functions. Short names and crowded lines earn nothing."""

from __future__ import annotations

import ast
import re

_TOKEN = re.compile(
    r"""[bfru]{0,2}(?<!\\)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\d[\w.]*(?:(?<=e)[+-]\d+)?|\w+|"""
    r"\.\.\.|->|(?:\*\*|//|<<|>>|[-+*/%&|^@<>=!:])=?|\S"
)


def count_tokens(text: str) -> int:
    """For text from `ast.unparse`. The standard tokenizer is too slow to run on every candidate."""
    return len(_TOKEN.findall(text))


def is_jit(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and any(
        "jit" in ast.unparse(decorator) for decorator in node.decorator_list
    )


def source_tokens(source: str) -> int:
    functions = (ast.unparse(node) for node in ast.parse(source).body if is_jit(node))
    return sum(count_tokens(text[text.index("\ndef ") :]) for text in functions)

"""Reads Python text, one thread at a time.

Some releases, such as Python 3.11.5 to 3.11.7, share the parser's count of depth among threads. Two parses at once
then end in a SystemError.
"""

import ast
import threading
from typing import Any

_parsing = threading.RLock()


def parse_module(text: str) -> ast.Module:
    with _parsing:
        return ast.parse(text)


def parse_expression(text: str) -> ast.Expression:
    with _parsing:
        return ast.parse(text, mode="eval")


def literal_value(literal: str | ast.expr) -> Any:
    """Do as `ast.literal_eval` does."""
    with _parsing:
        return ast.literal_eval(literal)

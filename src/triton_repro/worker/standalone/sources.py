"""Finds the definition of a function or class, and the lines of the user's files that hold its statements."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import linecache
import os
import re
import sys
import tokenize
from types import CodeType
from typing import Any

from ..shared.syntax import statements
from .writer import CannotWriteAsSource


def jit_definition(function: Any) -> ast.FunctionDef:
    """Parse the source that Triton compiles, which a program may have edited."""
    node = ast.parse(function.src).body[0]
    code = function.fn.__code__
    assert isinstance(node, ast.FunctionDef)
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]  # from the first decorator
    decorators = next((index for index, line in enumerate(lines) if re.match(r"\s*def\s", line)), 0)
    _mark_origins(node, function.src.split("\n"), code.co_filename, code.co_firstlineno + decorators - 1)
    return node


def function_definition(function: Any) -> Any:
    code = function.__code__
    found = [node for node in _definitions(code.co_filename, code.co_name) if first_line(node) == code.co_firstlineno]
    return _only(found, code.co_filename, function)


def class_definition(kind: type) -> Any:
    """Find a class in its file. The lines of its methods tell it from others of the same name."""
    methods = [own_method(kind, member) for member in vars(kind).values()]
    codes: list[CodeType] = [method.__code__ for method in methods if method]
    file = codes[0].co_filename if codes else getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    found = [
        node
        for node in _definitions(file, kind.__name__)
        if isinstance(node, ast.ClassDef)
        and all(node.lineno <= code.co_firstlineno <= (node.end_lineno or 0) for code in codes)
    ]
    return _only(found, file, kind)


def _function_in(member: Any) -> Any:
    """Return the function under a method's decorators, or None."""
    for name in ("fget", "func", "__func__", "fn"):
        member = getattr(member, name, member)
    return inspect.unwrap(member) if inspect.isfunction(member) else None


def own_method(kind: type, member: Any) -> Any:
    """Return the function of `member`, if that was written in the body of `kind`, and not generated or assigned."""
    function = _function_in(member)
    is_own = function and function.__qualname__ == f"{kind.__qualname__}.{function.__code__.co_name}"
    is_written = is_own and linecache.getline(function.__code__.co_filename, function.__code__.co_firstlineno)
    return function if is_written and function.__globals__.get("__name__") == kind.__module__ else None


def _only(found: list[Any], file: str, value: Any) -> Any:
    """Return a copy of the one definition that was found for `value`."""
    if len(found) != 1:
        raise CannotWriteAsSource(f"the source of {value.__qualname__} cannot be {'told apart' if found else 'read'}")
    node = copy.deepcopy(found[0])
    _mark_origins(node, linecache.getlines(file), file, 0)
    return node


def first_line(node: Any) -> int:
    """Return the line at which a definition starts, with its decorators."""
    return int(min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))))


def _definitions(file: str, name: str) -> list[ast.AST]:
    return [node for node in _parse("".join(linecache.getlines(file))) if getattr(node, "name", "<lambda>") == name]


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> list[ast.AST]:
    try:
        return [n for n in ast.walk(ast.parse(text)) if isinstance(n, (ast.FunctionDef, ast.ClassDef, ast.Lambda))]
    except SyntaxError:
        return []


def _mark_origins(node: ast.AST, lines: list[str], file: str, shift: int) -> None:
    """Give each statement an `origin`, if the file on disk has its text `shift` lines below where `lines` do."""
    try:
        on_disk = _read(file, os.stat(file).st_mtime_ns)
    except (OSError, SyntaxError, UnicodeError):
        return
    for statement in statements(node):
        first = statement.lineno
        last = first if hasattr(statement, "body") else statement.end_lineno or first
        if [line.strip() for line in lines[first - 1 : last]] == on_disk[first - 1 + shift : last + shift]:
            vars(statement)["origin"] = file, first + shift


@functools.lru_cache(maxsize=32)
def _read(file: str, _modified: int) -> list[str]:
    with tokenize.open(file) as lines:
        return [line.strip() for line in lines]

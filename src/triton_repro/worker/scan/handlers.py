"""Whether the program is ready for an error at this point. Only then does it matter to it how a compile ends."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

_LIBRARY = os.path.dirname(os.__file__) + os.sep
_RUNS_THE_TESTS = ("_pytest.runner", "unittest.suite")
_PASSES_ERRORS_ON = ("_pytest", "pluggy", "torch", "triton", __name__.partition(".")[0])
_HANDLES_ERRORS = ("torch._inductor", "triton.runtime.autotuner")
_GIVES_UP = re.compile(r"(?:^|\.)(?:_?exit|fail)$")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

_expecting: list[object] = []


def watch_expectations(context: Any) -> None:
    """`context` is the class behind `pytest.raises` or `assertRaises`."""
    enter, leave = context.__enter__, context.__exit__

    def entered(self: Any) -> Any:
        result = enter(self)
        _expecting.append(self)
        return result

    def left(self: Any, *error: Any) -> Any:
        __tracebackhide__ = True
        _expecting[:] = [other for other in _expecting if other is not self]
        return leave(self, *error)

    context.__enter__, context.__exit__ = entered, left


@contextlib.contextmanager
def expecting() -> Iterator[None]:
    _expecting.append(token := object())
    try:
        yield
    finally:
        _expecting[:] = [other for other in _expecting if other is not token]


class Handlers:
    """Those around the caller. The autotuner's own count only where its work is not followed in another way."""

    def __init__(self, is_tuning: bool) -> None:
        self.expects = bool(_expecting)
        self._kinds: list[type] = []
        for frame, line in traceback.walk_stack(sys._getframe(1)):
            module, path = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
            if module in _RUNS_THE_TESTS:
                break
            self.expects |= module.startswith("_pytest.") and frame.f_code.co_name == "raises"
            handles = module.startswith(_HANDLES_ERRORS[: 1 if is_tuning else 2])
            is_standard = path.startswith(_LIBRARY) and "-packages" + os.sep not in path
            if handles or not (is_standard or module.partition(".")[0] in _PASSES_ERRORS_ON):
                self._kinds += [kind for text in _caught_at(path, line or 0) for kind in _classes(text, frame)]

    @property
    def guard(self) -> str | None:
        if self.expects:
            return "expects"
        general = (RuntimeError, Exception, BaseException)
        return (
            "catches" if any(kind in general or kind.__module__.startswith("triton") for kind in self._kinds) else None
        )

    def take(self, error: BaseException) -> bool:
        """A library may turn the error into the one that its test expects, so any goes to such a test."""
        return self.expects or isinstance(error, tuple(self._kinds))


def is_last_statement(path: str, line: int) -> bool:
    """Whether its function does nothing after this line."""
    steps = list(_enclosing(path, line))
    return bool(steps) and all(
        statement is block[-1] and not isinstance(statement, (ast.For, ast.While)) for statement, block in steps
    )


def _classes(text: str, frame: FrameType) -> list[type]:
    with contextlib.suppress(Exception):
        value = eval(text, frame.f_globals, frame.f_locals)
        return [kind for kind in (value if isinstance(value, tuple) else [value]) if isinstance(kind, type)]
    return []


@functools.cache
def _caught_at(path: str, line: int) -> list[str]:
    """The expressions that name what its function catches there, and goes on."""
    caught: list[ast.expr | None] = []
    for statement, _ in _enclosing(path, line):
        if isinstance(statement, ast.Try) and _holds(statement.body, line):
            caught += [handler.type for handler in statement.handlers if _may_go_on(handler.body)]
        for item in getattr(statement, "items", ()):
            if isinstance(call := item.context_expr, ast.Call) and ast.unparse(call.func).endswith("suppress"):
                caught += call.args
    return [ast.unparse(node) if node and _only_names(node) else "Exception" for node in caught]


def _only_names(node: ast.AST) -> bool:
    return all(isinstance(part, (ast.Name, ast.Attribute, ast.Tuple, ast.Load)) for part in ast.walk(node))


def _may_go_on(block: list[ast.stmt]) -> bool:
    last = (getattr(block[-1], "finalbody", None) or block)[-1]
    call = last.value if isinstance(last, ast.Expr) else None
    if not (isinstance(last, ast.Raise) or (isinstance(call, ast.Call) and _GIVES_UP.search(ast.unparse(call.func)))):
        return True
    return bool(
        re.search(r"(?m)^ *(?:return|continue|break)\b|(?i:skip|xfail)\w{0,100}\(", "\n".join(map(ast.unparse, block)))
    )


def _enclosing(path: str, line: int) -> Iterator[tuple[ast.stmt, list[ast.stmt]]]:
    """The statements that hold a line, within its function, each with its block."""
    steps, block = [], _statements(path)
    while statement := next((each for each in block if _holds([each], line)), None):
        steps.append((statement, block))
        parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
        blocks = (getattr(part, name, []) for part in parts for name in ("body", "orelse", "finalbody"))
        block = next((inner for inner in blocks if _holds(inner, line)), [])
        if block and isinstance(statement, _FUNCTIONS):
            steps.clear()
    return iter(steps)


def _holds(block: list[ast.stmt], line: int) -> bool:
    return bool(block) and block[0].lineno <= line <= (block[-1].end_lineno or 0)


@functools.lru_cache(maxsize=16)
def _statements(path: str) -> list[ast.stmt]:
    try:
        return ast.parse("".join(linecache.getlines(path))).body
    except (SyntaxError, ValueError, RecursionError, Warning):
        return []

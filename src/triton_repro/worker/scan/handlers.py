"""Whether the program is ready for an error at this point. Only then does it matter to it how a compile ends."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..shared.origins import OUR_PACKAGE, is_in_standard_library, module_of, package_of
from ..shared.sources import tree_of

if TYPE_CHECKING:
    from ..protocol.scan import Guard

_RUNS_THE_TESTS = ("_pytest.runner", "unittest.suite")
_PASSES_ERRORS_ON = ("_pytest", "pluggy", "torch", "triton", OUR_PACKAGE)
_GENERAL_ERRORS = (RuntimeError, Exception, BaseException)
_GIVES_UP = re.compile(r"(?:^|\.)(?:_?exit|fail)$")
_LEAVES_EARLY = re.compile(r"(?m)^ *(?:return|continue|break)\b|(?i:skip|xfail)\w{0,100}\(")

_expecting: list[object] = []  # one for each `pytest.raises`, or its like, that has been entered


def watch_expectations(context: Any) -> None:
    """Follow the blocks of `context`, which is the class behind `pytest.raises` or `assertRaises`."""
    real_enter = context.__enter__
    real_exit = context.__exit__

    def enter(self: Any) -> Any:
        result = real_enter(self)
        _expecting.append(self)
        return result

    def leave(self: Any, *error: Any) -> Any:
        __tracebackhide__ = True
        _stop_expecting(self)
        return real_exit(self, *error)

    context.__enter__ = enter
    context.__exit__ = leave


@contextlib.contextmanager
def expecting() -> Iterator[None]:
    """Treat the body as if it were inside `pytest.raises`."""
    token = object()
    _expecting.append(token)
    try:
        yield
    finally:
        _stop_expecting(token)


def _stop_expecting(token: object) -> None:
    _expecting[:] = [other for other in _expecting if other is not token]


class Handlers:
    """The `except` clauses and expectations around the caller."""

    def __init__(self, *, is_tuning: bool) -> None:
        """With `is_tuning`, leave out the autotuner's own clauses, since its work is followed in another way."""
        self._expects = bool(_expecting)
        self._kinds: list[type] = []
        for frame, line in traceback.walk_stack(sys._getframe(1)):
            module = module_of(frame)
            if module in _RUNS_THE_TESTS:
                break
            if module.startswith("_pytest.") and frame.f_code.co_name == "raises":
                self._expects = True
            if _may_handle_errors(frame, is_tuning=is_tuning):
                for expression in _caught_at(frame.f_code.co_filename, line or 0):
                    self._kinds += _evaluate_classes(expression, frame)

    @property
    def guard(self) -> Guard | None:
        """Say how the program is ready for any error of a compile, or return None if it is not."""
        if self._expects:
            return "expects"
        if any(kind in _GENERAL_ERRORS or kind.__module__.startswith("triton") for kind in self._kinds):
            return "catches"
        return None

    def take(self, error: BaseException) -> bool:
        """Tell whether the program is ready for `error`. A library may turn any into the one that its test expects."""
        return self._expects or isinstance(error, tuple(self._kinds))


def classes_in(value: object) -> tuple[type, ...]:
    """Return the classes in what an `except` clause takes: a class, or a tuple of them."""
    values = value if isinstance(value, tuple) else (value,)
    return tuple(each for each in values if isinstance(each, type))


def is_last_statement(path: str, line: int) -> bool:
    """Tell whether its function does nothing after this line."""
    levels = _enclosing(path, line)
    return bool(levels) and all(
        statement is block[-1] and not isinstance(statement, (ast.For, ast.While)) for statement, block in levels
    )


def _may_handle_errors(frame: FrameType, *, is_tuning: bool) -> bool:
    module = module_of(frame)
    if module.startswith("torch._inductor"):
        return True
    if module.startswith("triton.runtime.autotuner"):
        return not is_tuning
    return not is_in_standard_library(frame.f_code.co_filename) and package_of(module) not in _PASSES_ERRORS_ON


def _evaluate_classes(expression: str, frame: FrameType) -> tuple[type, ...]:
    with contextlib.suppress(Exception):
        return classes_in(eval(expression, frame.f_globals, frame.f_locals))
    return ()


@functools.cache
def _caught_at(path: str, line: int) -> list[str]:
    """Return the expressions that name the errors which its function catches at this line, and survives."""
    caught: list[ast.expr | None] = []
    for statement, _ in _enclosing(path, line):
        if isinstance(statement, ast.Try) and _holds(statement.body, line):
            caught += [handler.type for handler in statement.handlers if _may_go_on(handler.body)]
        for item in getattr(statement, "items", ()):  # of a `with`
            call = item.context_expr
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("suppress"):
                caught += call.args
    return [ast.unparse(node) if node and _is_safe_to_evaluate(node) else "Exception" for node in caught]


def _is_safe_to_evaluate(node: ast.AST) -> bool:
    return all(isinstance(part, (ast.Name, ast.Attribute, ast.Tuple, ast.Load)) for part in ast.walk(node))


def _may_go_on(block: list[ast.stmt]) -> bool:
    """Tell whether the program can continue after the body of an `except` clause."""
    last = block[-1]
    if cleanup := getattr(last, "finalbody", None):
        last = cleanup[-1]
    return not _gives_up(last) or bool(_LEAVES_EARLY.search("\n".join(map(ast.unparse, block))))


def _gives_up(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return bool(_GIVES_UP.search(ast.unparse(statement.value.func)))
    return isinstance(statement, ast.Raise)


class _Level(NamedTuple):
    statement: ast.stmt
    block: list[ast.stmt]  # that it stands in


def _enclosing(path: str, line: int) -> list[_Level]:
    """Return the statements that hold a line, outermost first, within its function."""
    levels: list[_Level] = []
    tree = tree_of(path)
    block = tree.body if tree else []
    while statement := next((each for each in block if _holds([each], line)), None):
        levels.append(_Level(statement, block))
        block = _inner_block(statement, line)
        if block and isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
            levels.clear()
    return levels


def _inner_block(statement: ast.stmt, line: int) -> list[ast.stmt]:
    """Return the block of `statement` that holds a line, or an empty one."""
    for part in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        for name in ("body", "orelse", "finalbody"):
            block: list[ast.stmt] = getattr(part, name, [])
            if _holds(block, line):
                return block
    return []


def _holds(block: list[ast.stmt], line: int) -> bool:
    return bool(block) and block[0].lineno <= line <= (block[-1].end_lineno or 0)

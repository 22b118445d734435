"""Tells, from the source and without running anything, whether a call in the program may launch a kernel."""

from __future__ import annotations

import ast
import functools
import inspect
import logging
import re
import sys
from collections.abc import Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ..shared.origins import OUR_PACKAGE, is_in_standard_library, package_of
from ..shared.sources import definition_of, look_up

_LAUNCH_NOTHING = ("torch", "triton", "numpy", "scipy", "pytest", "_pytest", "pluggy", "builtins", OUR_PACKAGE)
_RUN_THE_PROGRAMS_CODE = re.compile(r"backward|grad|gradcheck|apply|run|warmup|checkpoint|compile|do_bench\w*|forward")
_NAME_OF_A_CHECK = re.compile(r"(?i)assert|close|compar|verif|expect|^fail|^log|^print")


def is_library(module: str) -> bool:
    """Tell whether a module is part of Python or of the tools that programs use, and so not of the program."""
    package = package_of(module)
    if package in _LAUNCH_NOTHING or package in sys.builtin_module_names:
        return True
    return package != "__main__" and is_in_standard_library(getattr(sys.modules.get(package), "__file__", None) or "")


class Callees:
    def __init__(self, *, torch_launches: bool) -> None:
        self._torch_launches = torch_launches  # a library has put its kernels behind torch's functions
        self._known: dict[CodeType, bool] = {}

    def may_launch(self, call: ast.Call, namespace: Mapping[str, Any]) -> bool:
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
        if name is None or _RUN_THE_PROGRAMS_CODE.fullmatch(name):  # the first is as in `kernel[grid](...)`
            return True
        path = ast.unparse(call.func)
        root = namespace.get(package_of(path))
        if isinstance(root, ModuleType) and is_library(root.__name__):
            is_operator = root.__name__.startswith("torch") and not _NAME_OF_A_CHECK.search(name)
            return ".ops." in path or (is_operator and self._torch_launches)
        callee = look_up(call.func, namespace)
        if callee is None:
            is_plain_method = isinstance(call.func, ast.Attribute) and name in _plain_methods()
            return not is_plain_method and not _NAME_OF_A_CHECK.search(name)
        return self._may_launch_when_called(callee)

    def _may_launch_when_called(self, callee: Any) -> bool:
        if isinstance(callee, (staticmethod, classmethod, MethodType)):
            callee = callee.__func__
        if isinstance(callee, FunctionType):
            function = inspect.unwrap(callee)
            if not isinstance(function, FunctionType):
                return self._may_launch_when_called(function)
            return not is_library(str(function.__module__)) and self._body_may_launch(function)
        if isinstance(callee, type):
            return not issubclass(callee, BaseException) and not is_library(callee.__module__)
        # Anything else is built in, or an object that holds code: a module of a model, a partial, an operator.
        return not (inspect.isroutine(callee) or type(callee).__name__ in ("ufunc", "ConstexprFunction"))

    def _body_may_launch(self, function: FunctionType) -> bool:
        code = function.__code__
        if code not in self._known:
            self._known[code] = False  # what a recursive call sees
            definition = definition_of(code)
            local = {*code.co_varnames, *code.co_freevars, *code.co_cellvars}
            namespace = {name: value for name, value in function.__globals__.items() if name not in local}
            self._known[code] = definition is None or any(
                self.may_launch(node, namespace) for node in ast.walk(definition) if isinstance(node, ast.Call)
            )
        return self._known[code]


@functools.cache
def _plain_methods() -> frozenset[str]:
    """Return the names of the methods of tensors, arrays, containers, text and loggers."""
    array = getattr(sys.modules.get("numpy"), "ndarray", object)
    kinds = (sys.modules["torch"].Tensor, array, str, list, dict, set, int, float, logging.Logger, type(sys.__stdout__))
    return frozenset(name for kind in kinds for name in dir(kind))

"""Notes each `@triton.jit` function that the program defines, and each that is part of a compile."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from ..shared import compat
from ..shared.origins import package_of
from ..standalone.references import scope_of
from . import identity, log

_NOT_THE_PROGRAMS = ("triton", "torch", "builtins")


def install() -> None:
    function_class = compat.jit_module().JITFunction
    real_init = function_class.__init__

    @functools.wraps(real_init)
    def init(self: Any, *args: Any, **keywords: Any) -> None:
        real_init(self, *args, **keywords)
        _note(self, is_compiled=False)

    function_class.__init__ = init


def note_compile(source: Any) -> None:
    """Note the kernel of an ASTSource, and each helper that it names or is given, at any depth."""
    with contextlib.suppress(Exception):  # whatever we trip over, the program must go on
        waiting = [source.fn, *compat.source_facts(source).constants.values()]
        seen: dict[int, object] = {}
        while waiting:
            value = waiting.pop()
            if id(value) not in seen:
                seen[id(value)] = value
                waiting += _named_by(value)
                if isinstance(value, compat.jit_module().JITFunction):
                    _note(value, is_compiled=True)


def _note(kernel: Any, *, is_compiled: bool) -> None:
    with contextlib.suppress(AttributeError):  # it wraps something else than a function
        if _is_the_programs(kernel.fn):
            _write_once(identity.home_of(kernel), kernel.fn.__name__, is_compiled=is_compiled)


@functools.cache
def _write_once(module: str, kernel: str, *, is_compiled: bool) -> None:
    log.write({"type": "Define", "module": module, "kernel": kernel, "is_compiled": is_compiled})


def _is_the_programs(value: Any) -> bool:
    return package_of(str(value.__module__)) not in _NOT_THE_PROGRAMS


def _named_by(value: Any) -> list[object]:
    """Return the values through which a compile of `value` may come to a helper."""
    if compat.is_jit(value):
        return [value.fn]
    if isinstance(value, (tuple, list)):
        return list(value)
    if type(value).__name__ == "constexpr":
        return [value.value]
    if isinstance(value, (staticmethod, classmethod)):
        return [value.__func__]
    if inspect.isfunction(value):
        return list(_named_in(value)) if _is_the_programs(value) else []
    if isinstance(value, type):
        return [member for kind in value.__mro__ if _is_the_programs(kind) for member in vars(kind).values()]
    return [type(value)] if compat.is_aggregate(type(value)) else []


def _named_in(function: Any) -> Iterator[object]:
    """Yield a function's defaults, the variables around it, and the globals and members of modules that it names."""
    yield from function.__defaults__ or ()
    names = set(_names_in(function.__code__))
    scopes = [scope_of(function)]
    modules = set()
    for scope in scopes:  # which grows
        for name in names & scope.keys():
            value = scope[name]
            if not isinstance(value, ModuleType):
                yield value
            elif value not in modules:
                modules.add(value)
                scopes.append(vars(value))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)

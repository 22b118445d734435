"""Notices where the program has replaced a part of Triton, by comparing with how it was on import."""

from __future__ import annotations

import importlib
import operator
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from ..shared import compat
from .writer import Scope

_originals: dict[str, tuple[Mapping[str, Any], Scope]] = {}  # by name: a namespace, and a copy of it


def install() -> None:
    """Copy the namespaces of Triton's language, front end and back ends, and of their classes."""
    importlib.import_module("triton.language.semantic")  # some releases leave it to the first compile
    modules = [vars(module) for name, module in list(sys.modules.items()) if name.startswith("triton.language")]
    for scope in (*modules, vars(compat.code_generator()), *compat.backend_scopes().values()):
        home = scope["__name__"]
        _originals[home] = scope, dict(scope)
        for name, kind in scope.items():
            if isinstance(kind, type) and kind.__module__ == home:
                _originals[f"{home}.{name}"] = vars(kind), dict(vars(kind))


def is_patched(module: ModuleType, name: str) -> bool:
    """Tell whether the program has put this attribute there. A submodule gets there by being imported."""
    now, before = _originals.get(module.__name__, ({}, {}))
    return now.get(name) is not before.get(name) and not isinstance(now.get(name), ModuleType)


def gaps() -> list[str]:
    """Return what the program has replaced that Triton's own code calls. A copy holds only what it takes from `tl`."""
    found = []
    for home, (now, before) in _originals.items():
        if home == "triton.language" or _is_same(now, before):
            continue
        for name, value in before.items():
            is_code = callable(value) or isinstance(value, (staticmethod, property))
            if is_code and now.get(name) is not value:
                found.append(f"the program replaces {home}.{name}")
    return found


def _is_same(now: Mapping[str, Any], before: Scope) -> bool:
    return all(map(operator.is_, now.values(), before.values()))

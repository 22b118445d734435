"""Notices where the program has replaced a part of Triton, by comparing with how it was on import."""

from __future__ import annotations

import importlib
import operator
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from ..shared import compat

_originals: dict[str, tuple[Mapping[str, Any], dict[str, Any]]] = {}  # by name: a namespace, and a copy of it


def install(_: object) -> None:
    importlib.import_module("triton.language.semantic")  # some releases leave it to the first compile
    modules = [vars(module) for name, module in list(sys.modules.items()) if name.startswith("triton.language")]
    for scope in (*modules, vars(compat.code_generator()), *compat.backend_scopes().values()):
        home = scope["__name__"]
        _originals[home] = scope, dict(scope)
        for name, kind in scope.items():
            if isinstance(kind, type) and kind.__module__ == home:
                _originals[f"{home}.{name}"] = vars(kind), dict(vars(kind))


def is_patched(module: ModuleType, name: str) -> bool:
    """Whether the program has put this attribute there. A submodule gets there by being imported."""
    now, before = _originals.get(module.__name__, ({}, {}))
    return now.get(name) is not before.get(name) and not isinstance(now.get(name), ModuleType)


def gaps() -> list[str]:
    """A copy of a kernel holds what it takes from `tl` itself, but not what Triton's own code goes on to call."""
    return [
        f"the program replaces {home}.{name}"
        for home, (now, before) in _originals.items()
        if home != "triton.language" and not _is_same(now, before)
        for name, value in before.items()
        if now.get(name) is not value and (callable(value) or isinstance(value, (staticmethod, property)))
    ]


def _is_same(now: Mapping[str, Any], before: dict[str, Any]) -> bool:
    return all(map(operator.is_, now.values(), before.values()))

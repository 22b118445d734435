"""What the parts of this package ask of the module that is being written."""

from __future__ import annotations

import ast
import inspect
from typing import Any, Protocol

from ..shared.origins import package_of

Scope = dict[str, Any]  # the names that a function or class can see, with their values

_STANDARD_MODULES = {"builtins", "collections", "dataclasses", "enum", "functools", "math", "operator", "typing"}


class CannotWriteAsSource(Exception):
    """The value cannot be written as source that needs only Triton."""


class SourceWriter(Protocol):
    """StandaloneModule implements this, and explains each method."""

    gaps: list[str]

    def to_source(self, value: Any) -> str: ...

    def global_source(self, name: str, value: Any, scope: Scope) -> str: ...

    def source_in_kernel(self, name: str, value: Any) -> str: ...

    def define_helper(self, text: str) -> str: ...

    def alias(self, name: str) -> str: ...

    def rewrite_function(self, node: Any, signature: inspect.Signature, scope: Scope, *, in_kernel: bool) -> None: ...


def is_portable(module: str) -> bool:
    """Tell whether a standalone module may import `module`."""
    return package_of(module) in ("triton", *_STANDARD_MODULES)


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def statement(text: str) -> ast.stmt:
    return ast.parse(text).body[0]

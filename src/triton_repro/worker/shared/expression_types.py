"""Watches Triton's front end, to learn the type or constant value of every expression in a script."""

from __future__ import annotations

import ast
import sys
from typing import Any

from . import compat
from .journal import Journal
from .literals import literal_text


class TypeRecorder:
    def __init__(self) -> None:
        self._script = ""
        self._seen: dict[tuple[Any, ...], list[Any]] = {}
        self.failed_at: tuple[str, int] | None = None  # the innermost function of the script, and its line
        self.journal: Journal | None = None  # gets each fact at once, for a front end that dies without unwinding
        self.wanted = False  # whether the job asks for types
        self._places: list[tuple[str, int]] = []

    def install(self) -> None:
        generator = compat.code_generator().CodeGenerator
        visit = generator.visit

        def watched_visit(this: Any, node: Any) -> Any:
            if this.file_name != self._script or not hasattr(node, "lineno"):
                return visit(this, node)
            self._move([*self._places, (this.jit_fn.fn.__name__, node.lineno)])
            try:
                value = visit(this, node)
            except Exception:
                self.failed_at = self.failed_at or self._places[-1]
                raise
            finally:
                self._move(self._places[:-1])
            if isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store):
                span = (this.jit_fn.fn.__name__, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
                self._seen.setdefault(span, []).append(value)
                if self.journal and self.wanted:
                    self.journal.append("types", [*span, _describe_all(self._seen[span])])
            return value

        generator.visit = watched_visit
        sys.setrecursionlimit(sys.getrecursionlimit() * 4 // 3)  # each level of nesting took three frames, and now four

    def _move(self, places: list[tuple[str, int]]) -> None:
        if self.journal and places[-1:] != self._places[-1:]:
            self.journal.note(failed_at=places[-1] if places else None)
        self._places = places

    def watch(self, script: str) -> None:
        self._script, self._seen, self.failed_at = script, {}, None

    def types(self) -> list[list[Any]]:
        """Rows of function, span (lines count from its `def`), and a description of the value."""
        return [[*span, found] for span, values in self._seen.items() if (found := _describe_all(values))]


def _describe_all(values: list[Any]) -> dict[str, Any] | None:
    # Older front ends visit a loop's body twice, and only the second visit has the real types.
    last = _describe(values[-1])
    varies = last and "constant" in last and any(_describe(value) != last for value in values[:-1])
    return None if varies else last  # between calls, or between unrolled iterations


def _describe(value: Any) -> dict[str, Any] | None:
    import triton.language as tl

    if isinstance(value, tl.tensor):
        scalar = value.type.scalar
        if scalar.name == "void":
            return None
        element = getattr(scalar, "element_ty", scalar)
        if element.is_block():
            return {"opaque": str(scalar)}  # a block pointer
        shape = [int(getattr(size, "value", size)) for size in value.shape]
        return {"dtype": element.name, "shape": shape, "pointer": scalar.is_ptr()}
    text = literal_text(value)
    return None if text is None else {"constant": text}

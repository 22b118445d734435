"""Watches Triton's front end, to learn the type or constant value of every expression in a script."""

from __future__ import annotations

import ast
import dataclasses
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from . import compat
from .journal import Journal
from .literals import literal_text

if TYPE_CHECKING:
    from ..protocol.common import ValueType


class _Span(NamedTuple):
    """Where an expression is. Lines count from the `def` of its function."""

    function: str
    line: int
    column: int
    end_line: int | None
    end_column: int | None


class TypeRecorder:
    def __init__(self) -> None:
        self.failed_at: tuple[str, int] | None = None  # the innermost function of the script, and its line
        self.journal: Journal | None = None  # gets each fact at once, for a front end that dies without unwinding
        self.wanted = False  # whether the job asks for types
        self._script = ""
        self._values: dict[_Span, list[Any]] = {}
        self._places: list[tuple[str, int]] = []  # of the nodes that are being visited, outermost first

    def install(self) -> None:
        generator = compat.code_generator().CodeGenerator
        real_visit = generator.visit

        def visit(visitor: Any, node: Any) -> Any:
            if visitor.file_name != self._script or not hasattr(node, "lineno"):
                return real_visit(visitor, node)
            self._move([*self._places, (visitor.jit_fn.fn.__name__, node.lineno)])
            try:
                value = real_visit(visitor, node)
            except Exception:
                self.failed_at = self.failed_at or self._places[-1]
                raise
            finally:
                self._move(self._places[:-1])
            if isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store):
                self._note_value(visitor.jit_fn.fn.__name__, node, value)
            return value

        generator.visit = visit
        sys.setrecursionlimit(sys.getrecursionlimit() * 4 // 3)  # each level of nesting took three frames, and now four

    def watch(self, script: str) -> None:
        """Forget what was seen, and from now on look only at the functions in the file `script`."""
        self._script = script
        self._values = {}
        self.failed_at = None

    def types(self) -> list[list[object]]:
        """Return a row for each expression of known type: the fields of its _Span, and then its ValueType."""
        return [[*span, found] for span, values in self._values.items() if (found := _describe_all(values))]

    def _note_value(self, function: str, node: ast.expr, value: Any) -> None:
        span = _Span(function, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
        self._values.setdefault(span, []).append(value)
        if self.journal and self.wanted:
            self.journal.add_type([*span, _describe_all(self._values[span])])

    def _move(self, places: list[tuple[str, int]]) -> None:
        if self.journal and places[-1:] != self._places[-1:]:
            self.journal.note(failed_at=places[-1] if places else None)
        self._places = places


def _describe_all(values: list[Any]) -> ValueType | None:
    """Describe an expression by its last value, unless it is a constant that varies between calls or iterations.

    Older front ends visit a loop's body twice, and only the second visit has the real types.
    """
    last = _describe(values[-1])
    if last and "constant" in last and any(_describe(value) != last for value in values[:-1]):
        return None
    return last


def _describe(value: Any) -> ValueType | None:
    import triton.language as tl

    if not isinstance(value, tl.tensor):
        text = literal_text(value)
        return _describe_opaque(value) if text is None else {"constant": text}
    scalar = value.type.scalar
    if scalar.name == "void":
        return None
    element = getattr(scalar, "element_ty", scalar)
    if element.is_block():
        return {"opaque": str(scalar)}  # a block pointer
    shape = [int(getattr(size, "value", size)) for size in value.shape]
    layout = repr(value.type.layout) if hasattr(value.type, "layout") else ""
    return {"dtype": element.name, "shape": shape, "pointer": scalar.is_ptr(), "layout": layout}


def _describe_opaque(value: Any) -> ValueType | None:
    """Describe a layout of Gluon's, or a descriptor of a tensor or of a buffer."""
    import triton.language as tl

    if isinstance(value, tl.constexpr):
        value = value.value
    if hasattr(type(value), "_to_ir") and dataclasses.is_dataclass(value):
        return {"opaque": repr(value)}
    if "descriptor" in type(value).__name__ and hasattr(value, "handle"):
        return {"opaque": str(value.type)}
    return None

"""Proves that a `while` loop never ends: all that decides its course comes back to an earlier state."""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any


class Loops:
    def __init__(self, source: str) -> None:
        loops = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.While))
        self._deciding = {loop.lineno: sorted(_deciding(loop)) for loop in loops}
        self._states: dict[int, tuple[FrameType, set[object]]] = {}

    def repeats(self, frame: FrameType, line: int, holds: bool, writes: int) -> bool:
        """For a condition that was just tested. `writes` counts the stores so far that changed something."""
        if line not in self._deciding:
            return False
        if not holds or self._states.get(line, (None,))[0] is not frame:
            self._states[line] = frame, set()
            return False
        state = (writes, *(_contents(frame.f_locals.get(name)) for name in self._deciding[line]))
        seen = self._states[line][1]
        return state in seen or bool(seen.add(state))  # type: ignore[func-returns-value]


def _deciding(loop: ast.While) -> set[str]:
    """The names behind its conditions and behind all that may store. An assignment counts if its target does."""
    statements = [node for node in ast.walk(loop) if isinstance(node, ast.stmt)]
    assignments = [node for node in statements if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign))]
    roots = [getattr(node, "test", getattr(node, "iter", node)) for node in statements if node not in assignments]
    calls = (call for node in assignments for call in ast.walk(node) if isinstance(call, ast.Call))
    names = _names(*roots, *(call for call in calls if isinstance(call.func, ast.Name)))  # a helper may store
    for _ in assignments:
        for node in assignments:
            if _names(*getattr(node, "targets", None) or [node.target]) & names:  # type: ignore[union-attr]
                names |= _names(node)
    return names


def _names(*nodes: ast.AST) -> set[str]:
    return {node.id for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name)}


def _contents(value: Any) -> object:
    """What we cannot look into never equals anything."""
    data = getattr(getattr(value, "handle", None), "data", None)
    if hasattr(data, "tobytes"):
        return data.tobytes()  # type: ignore[union-attr]
    value = getattr(value, "value", value)  # a constexpr
    return value if value is None or isinstance(value, (int, float, str)) else object()

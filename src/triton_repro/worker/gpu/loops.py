"""Proves that a `while` loop never ends: all that decides its course comes back to an earlier state."""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any, NamedTuple


class _History(NamedTuple):
    """The states of one run of a loop."""

    frame: FrameType
    states: set[object]


class Loops:
    def __init__(self, source: str) -> None:
        loops = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.While))
        self._deciding = {loop.lineno: sorted(_deciding(loop)) for loop in loops}
        self._histories: dict[int, _History] = {}  # by line

    @property
    def exist(self) -> bool:
        """Tell whether the kernel has a `while` loop. With none, no program can wait for another."""
        return bool(self._deciding)

    def repeats(self, frame: FrameType, line: int, *, holds: bool, writes: int) -> bool:
        """Tell whether the condition that was just tested is a loop's, in a state that it had before.

        `writes` counts the stores so far that changed something.
        """
        if line not in self._deciding:
            return False
        history = self._histories.get(line)
        if not holds or history is None or history.frame is not frame:
            self._histories[line] = _History(frame, set())
            return False
        state = (writes, *(_contents(frame.f_locals.get(name)) for name in self._deciding[line]))
        if state in history.states:
            return True
        history.states.add(state)
        return False


def _deciding(loop: ast.While) -> set[str]:
    """Return the names behind its conditions and behind all that may store. An assignment counts if its target does."""
    statements = [node for node in ast.walk(loop) if isinstance(node, ast.stmt)]
    assignments = [node for node in statements if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign))]
    roots = [getattr(node, "test", getattr(node, "iter", node)) for node in statements if node not in assignments]
    calls = (call for node in assignments for call in ast.walk(node) if isinstance(call, ast.Call))
    names = _names(*roots, *(call for call in calls if isinstance(call.func, ast.Name)))  # a helper may store
    for _ in assignments:  # no chain of assignments is longer
        for node in assignments:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if _names(*targets) & names:
                names |= _names(node)
    return names


def _names(*nodes: ast.AST) -> set[str]:
    return {node.id for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name)}


def _contents(value: Any) -> object:
    """Return a value in a form that can be compared. What we cannot look into never equals anything."""
    data = getattr(getattr(value, "handle", None), "data", None)
    if hasattr(data, "tobytes"):
        return data.tobytes()  # type: ignore[union-attr]
    value = getattr(value, "value", value)  # a constexpr
    return value if value is None or isinstance(value, (int, float, str)) else object()

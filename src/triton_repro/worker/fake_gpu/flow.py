"""Tells whether a value that the program has just read may change what it launches.

The value is followed through the source of the function that read it, and of each caller that it is returned to.
It matters if it decides whether a call that may launch is made, or if it is an integer that such a call is given.
In a check of results it only reaches an `assert`, a `raise` or a message.
"""

from __future__ import annotations

import ast
import enum
import itertools
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ..shared.origins import module_of
from ..shared.sources import definition_of
from .callees import Callees, is_library

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_ROUNDS = ("int", "round", "ceil", "floor", "bool", "long", "argmax", "argmin", "argsort", "nonzero")
_INDEPENDENT = ("dtype", "device", "ndim", "dim", "is_cuda", "isinstance", "type")
_ENDS_EARLY = ("exit", "quit", "skip", "skipTest", "xfail")


class _Taint(enum.IntEnum):
    """How a value depends on the one that was read."""

    NONE = 0
    FLOAT = 1  # Triton compiles the same kernel for any float
    WHOLE = 2


class _Result(NamedTuple):
    matters: bool
    returned: _Taint
    decides_a_while: bool = False


class Dependence(NamedTuple):
    frame: FrameType
    decides_a_while: bool  # so the loop may never end


_results: dict[tuple[CodeType, str, int, _Taint, bool], _Result] = {}


def find_dependence(innermost: FrameType, *, is_whole: bool, torch_launches: bool) -> Dependence | None:
    """Return the program's frame whose launches depend on the value that is being read, if there is one."""
    taint = _Taint.WHOLE if is_whole else _Taint.FLOAT
    for reader, scope in _program_frames(innermost):
        key = (reader.f_code, reader.f_code.co_filename, reader.f_lasti, taint, torch_launches)
        if key not in _results:
            _results[key] = _follow(reader, scope, taint, Callees(torch_launches=torch_launches))
        matters, taint, decides_a_while = _results[key]
        if matters:
            return Dependence(scope, decides_a_while)
        if not taint:
            break
    return None


def _program_frames(frame: FrameType | None) -> Iterator[tuple[FrameType, FrameType]]:
    """Yield each frame of the program, with that of its function. They differ for a comprehension."""
    reader = None
    while frame:
        if not is_library(module_of(frame)):
            reader = reader or frame
            if frame.f_code.co_name not in _COMPREHENSIONS:
                yield reader, frame
                reader = None
        frame = frame.f_back


def _follow(reader: FrameType, scope: FrameType, taint: _Taint, callees: Callees) -> _Result:
    definition: Any = definition_of(scope.f_code)
    if definition is None:  # without the source, nothing rules it out
        return _Result(matters=True, returned=taint)
    namespace = {**scope.f_globals, **scope.f_locals}
    seeds = _running_nodes(reader, definition) or _running_nodes(scope, definition)
    walk = _Walk(dict.fromkeys(seeds, taint), namespace, callees)
    try:
        walk.block([ast.Return(definition.body)] if isinstance(definition, ast.Lambda) else definition.body)
    except RecursionError:
        return _Result(matters=True, returned=taint)
    return _Result(walk.matters, walk.returned, walk.decides_a_while)


def _running_nodes(frame: FrameType, definition: ast.AST) -> list[ast.AST]:
    """Return the expressions that may be the one that a frame is evaluating."""
    nodes: list[Any] = [node for node in ast.walk(definition) if isinstance(node, (ast.expr, ast.stmt))]
    positions: Any = getattr(frame.f_code, "co_positions", tuple)()
    line, end_line, column, end_column = next(itertools.islice(positions, frame.f_lasti // 2, None), (None,) * 4)
    if column is None:  # before Python 3.11, only the line is known
        running = [node for node in nodes if node.lineno == frame.f_lineno and not isinstance(node, ast.Name)]
    else:
        start = (line, column)
        end = (end_line, end_column)
        around = [n for n in nodes if (n.lineno, n.col_offset) <= start and end <= (n.end_lineno, n.end_col_offset)]
        running = around[-1:]  # the innermost
    return [part for node in running for part in (node, *_tested_by(node))]


def _tested_by(node: ast.AST) -> list[ast.AST]:
    """Return the expressions whose truth, or whose items, `node` asks for. Python gives that the place of `node`."""
    parts = [getattr(node, name) for name in ("test", "iter") if hasattr(node, name)]
    if isinstance(node, ast.BoolOp):
        parts += node.values[:-1]
    return parts + [test for loop in getattr(node, "generators", ()) for test in loop.ifs]


class _Walk:
    """Goes through a function in order, and keeps the taint of each variable."""

    def __init__(self, seeds: dict[ast.AST, _Taint], namespace: dict[str, Any], callees: Callees) -> None:
        self.matters = False
        self.decides_a_while = False
        self.returned = _Taint.NONE
        self._seeds = seeds
        self._namespace = namespace
        self._callees = callees
        self._variables: dict[str, _Taint] = {}
        self._functions: dict[str, ast.AST] = {}  # defined in this one, so they see its variables
        self._in_a_branch = False  # that the value chooses
        self._may_have_left: set[str] = set()  # "loop" or "function", by the value

    @property
    def _is_conditional(self) -> bool:
        return self._in_a_branch or bool(self._may_have_left)

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: Any) -> None:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            self._functions[node.name] = node
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            self._loop(node)
        elif isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
            self._assignment(node)
        elif isinstance(node, (ast.Break, ast.Continue)):
            self._leave("loop")
        elif isinstance(node, ast.Return):
            self._give_back(node.value)
            self._leave("function")
        else:
            taint = self._highest([part for part in ast.iter_child_nodes(node) if not _is_a_block(part)])
            is_a_choice = hasattr(node, "test") or hasattr(node, "cases")
            for block in _blocks_of(node):
                self._branch(block, is_chosen=is_a_choice and bool(taint))

    def _branch(self, block: Sequence[ast.stmt], *, is_chosen: bool) -> None:
        """Go through statements that may or may not run."""
        before = dict(self._variables)
        was_in_a_branch = self._in_a_branch
        self._in_a_branch |= is_chosen
        self.block(block)
        self._in_a_branch = was_in_a_branch
        for name, taint in before.items():
            self._variables[name] = max(taint, self._variables[name])

    def _loop(self, node: Any) -> None:
        had_left = "loop" in self._may_have_left
        for _ in range(2):  # the second turn sees what the first has read
            if isinstance(node, ast.While):
                is_chosen = bool(self._value(node.test))
            else:
                taint = self._value(node.iter)
                self._assign(node.target, taint)
                is_chosen = taint is _Taint.WHOLE
            self._branch(node.body, is_chosen=is_chosen)
        self.decides_a_while |= isinstance(node, ast.While) and (is_chosen or bool(self._may_have_left))
        self._branch(node.orelse, is_chosen=False)
        if not had_left:
            self._may_have_left.discard("loop")

    def _leave(self, what: str) -> None:
        if self._in_a_branch:
            self._may_have_left.add(what)

    def _give_back(self, value: ast.expr | None) -> None:
        self.returned = max(self.returned, self._chosen(self._value(value)))

    def _chosen(self, taint: _Taint) -> _Taint:
        """Return the taint of a value that is assigned or returned here."""
        return _Taint.WHOLE if self._is_conditional else taint

    def _assignment(self, node: Any) -> None:
        taint = self._chosen(self._value(node.value))
        if isinstance(node, ast.AugAssign):
            taint = max(taint, self._value(node.target))
        for target in getattr(node, "targets", None) or [node.target]:
            self._assign(target, taint)

    def _assign(self, target: ast.expr, taint: _Taint) -> None:
        if isinstance(target, ast.Name):
            self._variables[target.id] = taint
        elif isinstance(target, (ast.Tuple, ast.List)):
            for part in target.elts:
                self._assign(part, taint)
        else:
            self.matters |= isinstance(target, ast.Attribute) and taint is _Taint.WHOLE  # any code may read it there
            self._put_into(target, taint)

    def _put_into(self, container: Any, taint: _Taint) -> None:
        while isinstance(container, (ast.Attribute, ast.Subscript, ast.Starred)):
            container = container.value
        if isinstance(container, ast.Name):
            self._variables[container.id] = max(taint, self._variables.get(container.id, _Taint.NONE))

    def _highest(self, nodes: Sequence[Any]) -> _Taint:
        return max(map(self._value, nodes), default=_Taint.NONE)

    def _value(self, node: Any) -> _Taint:
        if node is None:
            return _Taint.NONE
        return max(self._derived(node), self._seeds.get(node, _Taint.NONE))

    def _derived(self, node: Any) -> _Taint:
        if isinstance(node, ast.Name):
            return self._variables.get(node.id, _Taint.NONE)
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, (ast.IfExp, ast.BoolOp)) or hasattr(node, "generators"):
            return self._choice(node)
        taint = self._highest(list(ast.iter_child_nodes(node)))
        if isinstance(node, ast.NamedExpr):
            self._assign(node.target, taint)
        elif isinstance(node, (ast.Yield, ast.YieldFrom)):
            self._give_back(node.value)
        elif isinstance(node, ast.Compare) and taint:
            return _Taint.NONE if isinstance(node.ops[0], (ast.Is, ast.IsNot)) else _Taint.WHOLE
        return _Taint.NONE if getattr(node, "attr", None) in _INDEPENDENT else taint

    def _choice(self, node: Any) -> _Taint:
        """Return the taint of an expression in which earlier parts decide whether later ones are evaluated."""
        was_in_a_branch = self._in_a_branch
        taint = _Taint.NONE
        for loop in getattr(node, "generators", ()):
            taint = max(taint, self._value(loop.iter))
            self._assign(loop.target, taint)
            self._in_a_branch |= taint is _Taint.WHOLE
        tests = _tested_by(node)
        for test in tests:
            if self._value(test):
                taint = _Taint.WHOLE
                self._in_a_branch = True
        rest = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr) and part not in tests]
        taint = max(taint, self._highest(rest))
        self._in_a_branch = was_in_a_branch
        return taint

    def _call(self, call: ast.Call) -> _Taint:
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        inner = ast.walk(self._functions[name]) if name in self._functions else ()
        taint = self._highest([*call.args, *call.keywords, *(each for each in inner if isinstance(each, ast.Name))])
        # A grid changes no compile.
        callee = self._value(call.func.value if isinstance(call.func, ast.Subscript) else call.func)
        is_chosen = self._is_conditional or _Taint.WHOLE in (taint, callee)
        if is_chosen and self._callees.may_launch(call, self._namespace):
            self.matters = True
        if name in _ENDS_EARLY and not _is_a_failing_exit(call, name):
            self._leave("function")
        if name in ("append", "extend", "add", "update", "insert", "copy_"):
            self._put_into(call.func, self._chosen(taint))
        taint = max(taint, callee)
        if name in _INDEPENDENT:
            return _Taint.NONE
        return _Taint.WHOLE if taint and name in _ROUNDS else taint


def _is_a_failing_exit(call: ast.Call, name: str) -> bool:
    return name in ("exit", "quit") and bool(call.args) and ast.unparse(call.args[0]) not in ("0", "None")


def _is_a_block(node: ast.AST) -> bool:
    return isinstance(node, ast.stmt) or isinstance(getattr(node, "body", None), list)


def _blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    own = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
    return own + [part.body for name in ("handlers", "cases") for part in getattr(node, name, ())]

"""Finds the parameters through which a jit function may write. It reads the source, as a scan has no IR yet."""

from __future__ import annotations

import ast
import re
from typing import Any, NamedTuple

from ..shared.sources import look_up

# Matches `tl.store`, `desc.store`, `tl.atomic_add`, `tma.async_copy_shared_to_global` and the like.
_WRITES = re.compile(r"store|atomic|scatter|to_global|async_reduce")
_OPAQUE = re.compile(r"asm|extern")  # it may write through any argument
_GIVES_NO_ADDRESS = re.compile(r"load|atomic|gather")
_TYPES = ("dtype", "type", "shape", "block_shape")


class _Summary(NamedTuple):
    written: frozenset[str]  # the parameters that it may write through
    returned: frozenset[str]  # those whose address may be part of its result


_summaries: dict[tuple[str, str], _Summary] = {}  # by module and source


def written_parameters(function: Any) -> frozenset[str]:
    return _summary_of(function).written


def _summary_of(function: Any) -> _Summary:
    key = (function.__module__, function.src)
    if key not in _summaries:
        everything = frozenset(function.arg_names)
        _summaries[key] = _Summary(everything, everything)  # what a recursive call sees
        _summaries[key] = _Addresses(function).summary()
    return _summaries[key]


class _Addresses:
    """Follows the address in each parameter through the variables of one function."""

    def __init__(self, function: Any) -> None:
        self._namespace = function.fn.__globals__
        self._nodes = list(ast.walk(ast.parse(function.src)))
        self._origins = {name: {name} for name in function.arg_names}  # the parameters behind each variable

    def summary(self) -> _Summary:
        while self._follow_assignments():
            pass
        written: set[str] = set()
        returned: set[str] = set()
        for node in self._nodes:
            if isinstance(node, ast.Call):
                written |= self._written_by(node)
            elif isinstance(node, ast.Return) and node.value:
                returned |= self._origins_of(node.value)
        return _Summary(frozenset(written), frozenset(returned))

    def _follow_assignments(self) -> bool:
        """Pass addresses on from each value to its variables. Return whether any variable gained one."""
        gained = False
        for target, value in (pair for node in self._nodes for pair in _assignments(node)):
            origins = self._origins_of(value)
            for name in (each.id for each in ast.walk(target) if isinstance(each, ast.Name)):
                known = self._origins.setdefault(name, set())
                gained |= not origins <= known
                known |= origins
        return gained

    def _origins_of(self, node: ast.AST) -> set[str]:
        if isinstance(node, ast.Name):
            return set(self._origins.get(node.id, ()))
        if isinstance(node, ast.Compare) or (isinstance(node, ast.Attribute) and node.attr in _TYPES):
            return set()
        if isinstance(node, ast.Call):
            if callee := self._jit_function(node.func):
                return self._passed(node, callee, _summary_of(callee).returned)
            if _GIVES_NO_ADDRESS.search(self._name_of(node.func)):
                return set()
        return self._origins_in(list(ast.iter_child_nodes(node)))

    def _origins_in(self, nodes: list[Any]) -> set[str]:
        return {origin for node in nodes for origin in self._origins_of(node)}

    def _written_by(self, call: ast.Call) -> set[str]:
        if callee := self._jit_function(call.func):
            return self._passed(call, callee, _summary_of(callee).written)
        name = self._name_of(call.func)
        is_a_variable = isinstance(call.func, ast.Name) and call.func.id in self._origins
        if is_a_variable or _OPAQUE.search(name) or any(map(self._jit_function, _parts_of_arguments(call))):
            return self._origins_in([*call.args, *call.keywords])
        if not _WRITES.search(name):
            return set()
        # The address is the object of a method, or else the first argument.
        return self._origins_of(call.func) or self._origins_in(call.args[:1] or call.keywords)

    def _passed(self, call: ast.Call, callee: Any, parameters: frozenset[str]) -> set[str]:
        """Return the origins of what a call passes for these parameters."""
        if any(isinstance(argument, ast.Starred) for argument in call.args) or len(call.args) > len(callee.arg_names):
            return self._origins_in([*call.args, *call.keywords]) if parameters else set()
        given: dict[Any, ast.expr] = dict(zip(callee.arg_names, call.args))
        given.update((keyword.arg, keyword.value) for keyword in call.keywords)
        return self._origins_in([value for name, value in given.items() if name in parameters])

    def _jit_function(self, node: ast.AST) -> Any:
        value = look_up(node, self._namespace)
        return value if hasattr(value, "arg_names") and hasattr(value, "src") else None

    def _name_of(self, function: ast.expr) -> str:
        """Return the name of what is called: its own, if the kernel calls it by another."""
        written_as = getattr(function, "attr", None) or getattr(function, "id", "")
        return str(getattr(look_up(function, self._namespace), "__name__", written_as))


def _assignments(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    if isinstance(node, ast.Assign):
        return [pair for target in node.targets for pair in _paired(target, node.value)]
    if isinstance(node, (ast.AugAssign, ast.AnnAssign, ast.NamedExpr)) and node.value:
        return [(node.target, node.value)]
    if isinstance(node, (ast.For, ast.comprehension)):
        return [(node.target, node.iter)]
    return []


def _paired(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
        return list(zip(target.elts, value.elts))
    return [(target, value)]


def _parts_of_arguments(call: ast.Call) -> list[ast.AST]:
    """Return what may name a jit function that the callee is to run, as `warp_specialize` does."""
    sequences = [argument for argument in call.args if isinstance(argument, (ast.List, ast.Tuple))]
    return [part for sequence in sequences for part in ast.walk(sequence)]

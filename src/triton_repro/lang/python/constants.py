"""What a kernel does with its compile-time constants: `DEPTH` may be a stage count, and `ROWS` a block size."""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from triton_repro.lang.python.syntax import called_name, is_constexpr, names_in, parameters
from triton_repro.model.case import KernelCase
from triton_repro.model.python_text import literal_value, parse_expression, parse_module

# The roles of a constant. One that is given to a keyword of Triton's has the name of that keyword as its role.
SHAPE = "<shape>"
STEP = "<step>"  # of a loop
TILE = "<tile>"  # it scales the index of the program
OTHER = "<other>"

Use = tuple[str, ast.AST]  # a role, and the node where the constant has it

_RANGES = ("range", "static_range")
_TAKE_SHAPES = {"arange", "zeros", "full", "reshape", "view", "broadcast_to"}


@dataclass(frozen=True)
class Constant:
    name: str
    value: Any
    is_argument: bool  # otherwise the source defines it
    uses: frozenset[Use]

    @property
    def roles(self) -> set[str]:
        return {role for role, _ in self.uses}


def literal(text: str | ast.expr) -> Any:
    """Return the value of a plain literal, also inside `tl.constexpr(...)`, or else the code as text."""
    node = parse_expression(text).body if isinstance(text, str) else text
    with contextlib.suppress(ValueError, TypeError):
        value = literal_value(_without_constexpr(node))
        if value is None or isinstance(value, bool | int | str) or (isinstance(value, float) and abs(value) < 1e308):
            return value
    return ast.unparse(node)


def _without_constexpr(node: ast.expr) -> ast.expr:
    """`tl.constexpr(x)` → `x`"""
    if isinstance(node, ast.Call) and called_name(node) == "constexpr" and node.args:
        return node.args[0]
    return node


class KernelModule:
    """The parsed source of a case, which can tell where each constant is used, and for what."""

    def __init__(self, case: KernelCase) -> None:
        self.tree = parse_module(case.source)
        self.functions = {node.name: node for node in self.tree.body if isinstance(node, ast.FunctionDef)}
        self.kernel = self.functions[case.kernel]
        self.calls = [node for node in ast.walk(self.tree) if isinstance(node, ast.Call)]
        self._arguments = dict(case.arguments)
        self._parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def is_constexpr(self, parameter: str) -> bool:
        return any(is_constexpr(argument) for argument in self.kernel.args.args if argument.arg == parameter)

    def constants(self) -> Iterator[Constant]:
        """Yield the kernel's constexpr arguments, and then the constants that the source defines."""
        for name, text in self._arguments.items():
            if self.is_constexpr(name):
                uses = frozenset(self._uses(name, self.kernel, set()))
                yield Constant(name, literal(text), is_argument=True, uses=uses)
        for name, (value, *_) in self.definitions().items():
            scopes = [function for function in self.functions.values() if name not in _parameter_names(function)]
            uses = frozenset(use for scope in scopes for use in self._uses(name, scope, set()))
            yield Constant(name, literal(value), is_argument=False, uses=uses)

    def definitions(self) -> dict[str, list[ast.expr]]:
        """Return where each constant gets its value: once as a global, or alike in each function that defines it."""
        in_functions: dict[str, list[ast.expr]] = collections.defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, ast.AnnAssign) and node.value and is_constexpr(node):
                in_functions[ast.unparse(node.target)].append(node.value)
        found = {name: values for name, values in in_functions.items() if _is_one_literal(values)}
        for node in self.tree.body:
            if isinstance(node, ast.Assign):
                found[ast.unparse(node.targets[0])] = [_without_constexpr(node.value)]
        return found

    def has_dot(self) -> bool:
        """Return whether the source multiplies matrices."""
        return any(called_name(call) in ("dot", "dot_scaled") for call in self.calls)

    def accumulator_dtypes(self, dtype: str) -> list[ast.Attribute]:
        """Return the places where the source gives that dtype to the result of a dot, or to what sums those."""
        dots = [call for call in self.calls if called_name(call) == "dot"]
        places = [keyword.value for dot in dots for keyword in dot.keywords if keyword.arg == "out_dtype"]
        assignments = [node for node in ast.walk(self.tree) if isinstance(node, ast.Assign | ast.AugAssign)]
        sums = {_target_of(node) for node in assignments if any(part in dots for part in ast.walk(node.value))}
        for node in assignments:
            if _target_of(node) in sums and called_name(node.value) in ("zeros", "full"):
                places.append(node.value)
        parts = (part for place in places for part in ast.walk(place))
        return [part for part in parts if isinstance(part, ast.Attribute) and part.attr == dtype]

    def keywords(self, name: str) -> list[ast.keyword]:
        """Return the places where the source gives that keyword to a function of Triton's."""
        calls = (call for call in self.calls if ast.unparse(call.func) not in self.functions)
        return [keyword for call in calls for keyword in call.keywords if keyword.arg == name]

    def literal_sizes(self) -> list[ast.Constant]:
        """Return the powers of two that are written as numbers in a shape."""
        numbers = (node for node in ast.walk(self.tree) if isinstance(node, ast.Constant) and is_size(node.value))
        return [node for node in numbers if self._is_in_shape(node)]

    def _uses(self, name: str, scope: ast.FunctionDef, seen: set[tuple[str, str]]) -> Iterator[Use]:
        """Yield the uses of `name` in a function, and in the helpers that it is passed to."""
        if (scope.name, name) in seen:
            return
        seen.add((scope.name, name))
        for node in ast.walk(scope):
            if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load):
                yield from self._uses_at(node, seen)

    def _uses_at(self, node: ast.Name, seen: set[tuple[str, str]]) -> Iterator[Use]:
        parent = self._parents[node]
        call = self._parents[parent] if isinstance(parent, ast.keyword) else parent
        if isinstance(call, ast.Call) and (helper := self.functions.get(ast.unparse(call.func))):
            by_position = dict(zip(call.args, _parameter_names(helper), strict=False))
            parameter = parent.arg if isinstance(parent, ast.keyword) else by_position.get(node)
            if parameter:
                yield from self._uses(parameter, helper, seen)
            else:
                yield OTHER, node
        elif self._is_in_shape(node):
            yield SHAPE, node
        elif isinstance(parent, ast.keyword) and parent.arg:
            yield parent.arg, parent
        elif self._is_a_step(node):
            yield STEP, node
        elif self._scales_the_program_id(node):
            yield TILE, node
        else:
            yield OTHER, node

    def _is_a_step(self, node: ast.Name) -> bool:
        """Return whether it is the step of `range(0, n, node)`, or of `range(cdiv(n, node))`."""
        call = self._parents[node]
        if not isinstance(call, ast.Call):
            return False
        if called_name(call) == "cdiv":
            return call.args[1:] == [node] and called_name(self._parents[call]) in _RANGES
        return called_name(call) in _RANGES and call.args[2:3] == [node]

    def _scales_the_program_id(self, node: ast.Name) -> bool:
        product = self._parents[node]
        if not (isinstance(product, ast.BinOp) and isinstance(product.op, ast.Mult)):
            return False
        return _is_a_program_index(product.left if product.right is node else product.right, self._program_indexes)

    @functools.cached_property
    def _program_indexes(self) -> set[str]:
        """Return the names of the scalars, and of the helpers, whose value comes from the index of the program."""
        values = list(self._named_values())
        names: set[str] = set()
        while more := {name for name, value in values if name not in names and _is_a_program_index(value, names)}:
            names |= more
        return names

    def _named_values(self) -> Iterator[tuple[str, ast.expr]]:
        """Yield each variable with a value that it gets, and each function with one that it returns."""
        for function in self.functions.values():
            for node in ast.walk(function):
                if isinstance(node, ast.Assign):
                    yield from ((target.id, node.value) for target in names_in(node.targets[0]))
                elif isinstance(node, ast.Return) and node.value:
                    yield function.name, node.value

    def _is_in_shape(self, node: ast.AST) -> bool:
        parent = self._parents[node]
        is_in_a_list = False
        while isinstance(parent, ast.Tuple | ast.List | ast.BinOp):
            is_in_a_list = is_in_a_list or not isinstance(parent, ast.BinOp)
            parent = self._parents[parent]
        if isinstance(parent, ast.keyword):
            return parent.arg in ("shape", "block_shape", "end")
        if called_name(parent) == "full":  # a number outside its list is the value to fill with
            return is_in_a_list
        return called_name(parent) in _TAKE_SHAPES


def _is_one_literal(values: list[ast.expr]) -> bool:
    return isinstance(values[0], ast.Constant) and len({ast.unparse(value) for value in values}) == 1


def _target_of(assignment: ast.Assign | ast.AugAssign) -> str:
    return ast.unparse(assignment.target if isinstance(assignment, ast.AugAssign) else assignment.targets[0])


def _is_a_program_index(value: ast.expr, known: set[str]) -> bool:
    """Return whether `value` is a scalar that depends on `program_id`, or on one of the `known` names."""
    parts = list(ast.walk(value))
    calls = {called_name(part) for part in parts}
    if calls & {*_TAKE_SHAPES, "load"}:
        return False
    return "program_id" in calls or any(isinstance(part, ast.Name) and part.id in known for part in parts)


def is_size(value: object) -> bool:
    """Say whether `value` is a power of two above 1, as the sizes of tensors are."""
    return type(value) is int and value > 1 and value & (value - 1) == 0


def _parameter_names(function: ast.FunctionDef) -> list[str]:
    return [parameter.arg for parameter in parameters(function)]

"""Finds the parameters that decide a flawed statement's address or condition.

A reduction could keep a stray load on its line and still swap its cause for one of its own, such as a huge new
offset. Holding it to the original's sources prevents that. Names are followed with no regard for order or scope.
"""

import ast
import collections
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from triton_repro.lang.python.syntax import called_name
from triton_repro.model.case import KernelCase
from triton_repro.model.python_text import parse_module

_DECIDED_BY_THE_FIRST_ARGUMENT = re.compile(r"load|store|atomic_\w+|device_assert|assume|multiple_of|max_con\w+")
_WRITES = re.compile(r"store|scatter|atomic_\w+")

Definitions = Mapping[str, Sequence[ast.expr]]  # all that each name is given


@dataclass(frozen=True)
class Sources:
    parameters: frozenset[str]
    loaded: frozenset[str]  # the tensors whose contents take part

    def are_kept_by(self, other: "Sources") -> bool:
        """Return whether `other` uses no new parameter, and still loads from the same tensors."""
        return other.parameters <= self.parameters and self.loaded <= other.loaded


def sources_of(case: KernelCase, line: int) -> Sources:
    """Return what feeds the statement that starts at `line`."""
    tree = parse_module(case.source)
    definitions = _definitions(tree)
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt) and node.lineno == line]
    deciding = [part for statement in statements for part in _deciding_parts(statement)]
    feeding = _all_that_feeds(deciding, definitions)
    addresses = [call.args[0] for call in _calls_with_arguments(feeding) if called_name(call) == "load"]
    parameters = {name for name, _ in case.arguments}
    tensors = {name for name, text in case.arguments if "Pointer(" in text}
    return Sources(
        parameters=_names(feeding) & parameters,
        loaded=_names(_all_that_feeds(addresses, definitions)) & tensors,
    )


def _deciding_parts(statement: ast.stmt) -> list[ast.expr]:
    """Return a loop's condition or range, or else the addresses, conditions and hinted values in a statement."""
    if isinstance(statement, ast.While):
        return [statement.test]
    if isinstance(statement, ast.For):
        return [statement.iter]
    whole = statement.test if isinstance(statement, ast.If) else statement
    calls = _calls_with_arguments(ast.walk(whole))
    return [call.args[0] for call in calls if _DECIDED_BY_THE_FIRST_ARGUMENT.fullmatch(called_name(call))]


def _calls_with_arguments(nodes: Iterable[ast.AST]) -> list[ast.Call]:
    return [node for node in nodes if isinstance(node, ast.Call) and node.args]


def _definitions(tree: ast.Module) -> Definitions:
    definitions = collections.defaultdict(list)
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    for function in functions.values():
        for name, value in _bindings(function, functions):
            definitions[name].append(value)
    return definitions


def _bindings(function: ast.FunctionDef, helpers: Mapping[str, ast.FunctionDef]) -> Iterator[tuple[str, ast.expr]]:
    """Yield each name with a value that it gets. A call binds a helper's parameters, and a `return` its name."""
    for node in ast.walk(function):
        match node:
            case ast.Assign(targets=[target, *_], value=value) | ast.For(target=target, iter=value):
                yield from ((name, value) for name in _names(ast.walk(target)))
            case ast.AugAssign(target=ast.Name(name), value=value):
                yield name, value
            case ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value):
                yield name, value
            case ast.Return(ast.expr() as value):
                yield function.name, value
            case ast.Call(ast.Name(name)) if name in helpers:
                parameters = [argument.arg for argument in helpers[name].args.args]
                yield from zip(parameters, node.args, strict=False)
                yield from ((keyword.arg, keyword.value) for keyword in node.keywords if keyword.arg)


def _all_that_feeds(roots: Iterable[ast.expr], definitions: Definitions, *, through_loads: bool = True) -> set[ast.AST]:
    """Return the nodes of `roots`, those of the definitions of their names, and so on."""
    seen: set[ast.AST] = set()
    pending: list[ast.AST] = list(roots)
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, ast.Name):
            pending += definitions.get(node.id, ())
        elif through_loads or called_name(node) != "load":
            pending += ast.iter_child_nodes(node)
    return seen


def _names(nodes: Iterable[ast.AST]) -> frozenset[str]:
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name))


def line_that_writes(case: KernelCase, parameter: str) -> int | None:
    """Return the line of the last store or atomic whose address comes from `parameter`, if there is one."""
    tree = parse_module(case.source)
    definitions = _definitions(tree)
    lines = []
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and _WRITES.fullmatch(called_name(call)):
            feeding = _all_that_feeds(_destinations(call), definitions, through_loads=False)
            if parameter in _names(feeding):
                lines.append(call.lineno)
    return max(lines, default=None)


def _destinations(write: ast.Call) -> list[ast.expr]:
    """List the parts that may hold `p`, in `tl.store(p, x)`, `tl.store(pointer=p, value=x)` and `p.store(x)`."""
    by_keyword = [keyword.value for keyword in write.keywords if keyword.arg == "pointer"]
    return [write.func, *write.args[:1], *by_keyword]

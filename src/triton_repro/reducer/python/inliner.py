"""Puts the body of a helper in the place of its call."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import cast

from triton_repro.lang.python.flow import flow_of, writes
from triton_repro.lang.python.syntax import (
    N,
    Replacement,
    changed,
    descendants,
    expression,
    header,
    is_constexpr,
    names_in,
    parameters,
    rebuilt,
    statements,
    text,
    unused_name,
)

_GROWTH_LIMIT = 3  # times the size of the module, since helpers that call helpers can multiply


@dataclass(frozen=True)
class _Body:
    """What a helper does: statements that return nothing, and then the value of the call."""

    statements: list[ast.stmt]
    result: ast.expr


class Inliner:
    """Inlines some helpers of a module, in one function after another, until the module has grown too much."""

    def __init__(self, module: ast.Module, helpers: list[ast.FunctionDef]) -> None:
        self._helpers = {helper.name: helper for helper in helpers}
        self._globals = {getattr(node, "name", "") for node in module.body}
        self._budget = _GROWTH_LIMIT * len(descendants(module))  # in nodes
        self._taken: set[str] = set()  # the names in the current function

    def inlined(self, function: ast.FunctionDef) -> ast.FunctionDef:
        """Return the function with the calls inlined, or the same object if it has none that can be."""
        self._taken = self._globals | {parameter.arg for parameter in parameters(function)}
        self._taken.update(name.id for name in names_in(function))
        return rebuilt(function, self._expansions(function.body))

    def _expansions(self, block: list[ast.stmt]) -> dict[ast.AST, Replacement]:
        inner = (node for statement in block for node in descendants(statement) if isinstance(node, ast.stmt))
        return {statement: new for statement in inner if (new := self._expand(statement))}

    def _expand(self, statement: ast.stmt) -> list[ast.stmt] | None:
        """Return the statement with its helpers' bodies before it, or None if it calls none."""
        nodes = [node for part in header(statement) for node in descendants(part)]
        if isinstance(statement, ast.While) or any(isinstance(node, ast.comprehension) for node in nodes):
            return None  # the call may run many times
        for call in reversed(nodes):  # arguments before the call that takes them
            if isinstance(call, ast.Call) and (body := self._body_for(call)):
                new = list(body.statements)
                if not (isinstance(statement, ast.Expr) and statement.value is call):
                    new.append(rebuilt(statement, {call: body.result}))
                return rebuilt(ast.Module(new, []), self._expansions(new)).body or statements("pass", call)
        return None

    def _body_for(self, call: ast.Call) -> _Body | None:
        """Return the code that replaces a call, or None if it is not a call that we can inline."""
        helper = self._helpers.get(text(call.func))
        if helper is None or self._budget <= 0:
            return None
        result = unused_name(f"{helper.name.strip('_')}_result", self._taken)
        arguments = _bind(helper, call)
        body = _without_returns(helper, result, call)
        if arguments is None or body is None:
            return None
        self._taken.add(result)
        self._budget -= len(descendants(helper))
        return self._with_arguments(helper, body, arguments)

    def _with_arguments(self, helper: ast.FunctionDef, body: _Body, arguments: dict[str, ast.expr]) -> _Body:
        """Copy a body with the arguments put in, and with names for its variables that the caller does not use."""
        assigned = [name for statement in flow_of(helper).scope for name in writes(statement)]
        direct = _direct_arguments(helper, arguments, assigned)
        renamed = {name: self._claim(name) for name in dict.fromkeys([*arguments, *assigned]) if name not in direct}
        new: list[ast.stmt] = []
        for name, argument in arguments.items():
            if name not in direct:
                new += statements(f"{renamed[name]} = VALUE", argument, VALUE=argument)
        new += (_substituted(statement, direct, renamed) for statement in body.statements)
        return _Body(new, _substituted(body.result, direct, renamed))

    def _claim(self, wanted: str) -> str:
        name = unused_name(wanted, self._taken)
        self._taken.add(name)
        return name


def _bind(helper: ast.FunctionDef, call: ast.Call) -> dict[str, ast.expr] | None:
    """Return the argument for each parameter, in their order. Return None for a call that is wrong or has a `*`."""
    names = [parameter.arg for parameter in parameters(helper)]
    if helper.args.vararg or helper.args.kwonlyargs or any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    bound = dict(zip(reversed(names), reversed(helper.args.defaults), strict=False))
    bound.update(zip(names, call.args, strict=False))
    bound.update({keyword.arg or "": keyword.value for keyword in call.keywords})
    if bound.keys() != set(names) or len(call.args) > len(names):
        return None
    return {name: bound[name] for name in names}


def _direct_arguments(
    helper: ast.FunctionDef, arguments: dict[str, ast.expr], assigned: list[str]
) -> dict[str, ast.expr]:
    """Return the arguments that can be written wherever their parameter is read. The others need a variable."""
    constants = {parameter.arg for parameter in parameters(helper) if is_constexpr(parameter)}
    return {
        name: argument
        for name, argument in arguments.items()
        if name not in assigned and (name in constants or isinstance(argument, ast.Name | ast.Constant))
    }


def _without_returns(helper: ast.FunctionDef, result: str, call: ast.Call) -> _Body | None:
    """Return the helper's body. Unless its only `return` is its last statement, each sets the variable `result`."""
    *before, last = helper.body
    if isinstance(last, ast.Return) and not _has_return(before):
        return _Body(before, last.value or expression("None", call))
    assigning = _returns_as_assignments(helper.body, result)
    return None if assigning is None else _Body(assigning, expression(result, call))


def _has_return(block: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Return) for statement in block for node in descendants(statement))


def _returns_as_assignments(block: list[ast.stmt], result: str) -> list[ast.stmt] | None:
    """Turn `if c: return a`, `return b` into `if c: result = a`, `else: result = b`. A return in a loop gives None."""
    for index, statement in enumerate(block):
        if not _has_return([statement]):
            continue
        before = block[:index]
        if isinstance(statement, ast.Return):
            if statement.value is None:
                return before
            return before + statements(f"{result} = VALUE", statement, VALUE=statement.value)
        if not isinstance(statement, ast.If):
            return None
        rest = block[index + 1 :]
        body = _returns_as_assignments(statement.body + rest, result)
        orelse = _returns_as_assignments(statement.orelse + rest, result)
        if body is None or orelse is None:
            return None
        return [*before, changed(statement, body=body or statements("pass", statement), orelse=orelse)]
    return block


def _substituted(node: N, direct: dict[str, ast.expr], renamed: dict[str, str]) -> N:
    """Copy a tree with other names. It shares no node with the helper or the call, since either may be copied again."""
    if isinstance(node, ast.Name):
        if node.id in direct:
            return cast(N, _substituted(direct[node.id], {}, {}))
        return changed(node, id=renamed.get(node.id, node.id))
    fields: dict[str, object] = {}
    for name, value in ast.iter_fields(node):
        if isinstance(value, list):
            fields[name] = [
                _substituted(item, direct, renamed) if isinstance(item, ast.AST) else item for item in value
            ]
        elif isinstance(value, ast.AST):
            fields[name] = _substituted(value, direct, renamed)
    return changed(node, **fields)

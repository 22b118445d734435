"""Removes what an edit has left without a use."""

from __future__ import annotations

import ast
import builtins
import functools
import re
from collections.abc import Iterable, Set

from triton_repro.lang.python.flow import Definition, flow_of, reads, writes
from triton_repro.lang.python.size import is_jit
from triton_repro.lang.python.syntax import (
    Position,
    called_name,
    changed,
    descendants,
    header,
    names_in,
    parameters,
    place,
    rebuilt,
)

_EFFECT = re.compile(r"atomic|store|scatter|print|assert|barrier|inline_asm")
_ALWAYS_IMPORTED = {"triton", "tl"}  # new code and the script's call may need them


def dead_code(function: ast.FunctionDef, module: ast.Module, kept: Set[Position]) -> list[Definition]:
    """Return the statements and parameters on which no side effect depends, nor anything at a place in `kept`."""
    flow = flow_of(function)
    with_effects = _functions_with_effects(module, frozenset(kept))
    everything: list[Definition] = [*parameters(function), *flow.scope]
    needed = flow.needed_by(each for each in everything if place(each) in kept or _has_effect(each, with_effects))
    return [each for each in everything if each not in needed]


def _has_effect(definition: Definition, with_effects: Set[str]) -> bool:
    """Say whether a statement does more than set variables. `with_effects` names the helpers that do."""
    if isinstance(definition, ast.Assign | ast.AugAssign | ast.AnnAssign):
        if not writes(definition):
            return True
        return any(name in with_effects or _EFFECT.search(name) for name in _calls(definition))
    return not isinstance(definition, ast.arg | ast.If | ast.For | ast.While | ast.With | ast.Pass)


@functools.lru_cache(1 << 14)
def _calls(statement: ast.stmt) -> set[str]:
    return {called_name(node) for part in header(statement) for node in descendants(part)} - {""}


@functools.lru_cache(4)
def _functions_with_effects(module: ast.Module, kept: frozenset[Position]) -> set[str]:
    """Name the helpers whose calls must stay even if nothing reads their results."""
    found: set[str] = set()
    for function in module.body[:-1]:  # a helper comes before its callers
        if isinstance(function, ast.FunctionDef):
            body = [statement for statement in flow_of(function).scope if not isinstance(statement, ast.Return)]
            if any(place(statement) in kept or _has_effect(statement, found) for statement in body):
                found.add(function.name)
    return found


def without_dead_code(module: ast.Module, kernel: str, kept: Set[Position]) -> ast.Module:
    """Remove the dead statements of every jit function, and the unused parameters of the kernel."""

    def swept(function: ast.FunctionDef) -> ast.FunctionDef:
        dead = dead_code(function, module, kept)
        removable = (each for each in dead if isinstance(each, ast.stmt) and not _is_needed_pass(each, function))
        alive = rebuilt(function, dict.fromkeys(removable, ()))
        if function.name != kernel:
            return alive
        return without_parameters(alive, {each.arg for each in dead if isinstance(each, ast.arg)})

    return changed(module, body=[swept(node) if is_jit(node) else node for node in module.body])


def _is_needed_pass(statement: ast.stmt, function: ast.FunctionDef) -> bool:
    return function.body == [statement] and isinstance(statement, ast.Pass)


def without_parameters(function: ast.FunctionDef, names: Set[str]) -> ast.FunctionDef:
    """Remove parameters, with their defaults, and with their names in `do_not_specialize`."""
    if not names:
        return function
    mentions = (node for decorator in function.decorator_list for node in descendants(decorator))
    hints = (node for node in mentions if isinstance(node, ast.Constant) and node.value in names)
    return rebuilt(changed(function, args=_signature_without(function.args, names)), dict.fromkeys(hints, ()))


def _signature_without(old: ast.arguments, names: Set[str]) -> ast.arguments:
    def kept(owners: Iterable[ast.arg], items: Iterable[object]) -> list[object]:
        return [item for parameter, item in zip(owners, items, strict=True) if parameter.arg not in names]

    positional = [*old.posonlyargs, *old.args]
    with_defaults = positional[len(positional) - len(old.defaults) :]
    return changed(
        old,
        posonlyargs=kept(old.posonlyargs, old.posonlyargs),
        args=kept(old.args, old.args),
        defaults=kept(with_defaults, old.defaults),
        kwonlyargs=kept(old.kwonlyargs, old.kwonlyargs),
        kw_defaults=kept(old.kwonlyargs, old.kw_defaults),
    )


def without_unused_globals(module: ast.Module, kernel: str, expressions: Iterable[str]) -> ast.Module:
    """Remove the imports, globals and helpers that neither the kernel nor the `expressions` of its call need."""
    wanted = {kernel, *_ALWAYS_IMPORTED, *re.findall(r"[^\W\d]\w*", " ".join(expressions))}
    used: set[ast.stmt] = set()
    while found := [node for node in module.body if node not in used and not wanted.isdisjoint(_defined_by(node))]:
        used.update(found)
        wanted.update(name for node in found for name in _free_names(node))
    return changed(module, body=[node for node in module.body if node in used])


def _defined_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Attribute):  # `Cls.X = 1` is part of `Cls`
        return [name.id for name in names_in(node.targets[0])]
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    return list(writes(node))


@functools.lru_cache(256)
def _free_names(node: ast.stmt) -> set[str]:
    """Return the names that a top-level statement takes from the module."""
    if not is_jit(node):
        return {name.id for name in names_in(node)}
    names = {name.id for part in (node.args, *node.decorator_list) for name in names_in(part)}
    for statement, scope in flow_of(node).scope.items():
        names.update(name.id for name in reads(statement) if name.id not in scope)
    return names


def undefined_names(module: ast.Module) -> set[str]:
    """Return the names that a jit function reads and nothing defines."""
    defined = {name for node in module.body for name in _defined_by(node)}
    read = {name for node in module.body if is_jit(node) for name in _free_names(node)}
    return read - defined - vars(builtins).keys()

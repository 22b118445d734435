"""A kernel as the engine sees it, and edits to it as data."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from triton_repro.lang.python.flow import Flow, flow_of
from triton_repro.lang.python.layout import render
from triton_repro.lang.python.size import count_function_tokens, is_jit
from triton_repro.lang.python.syntax import (
    Position,
    Replacement,
    called_name,
    changed,
    descendants,
    header,
    is_key_call,
    parameters,
    place,
    put_at,
    rebuilt,
    text,
)
from triton_repro.model.case import KernelCase, SourceLine
from triton_repro.model.failure import Failure
from triton_repro.model.outcome import Outcome
from triton_repro.model.python_text import parse_module
from triton_repro.model.variation import Pairs
from triton_repro.reducer.python import sweep
from triton_repro.reducer.python.legality import Breaches, rule_breaches
from triton_repro.reducer.python.types import Type, type_from_json


@dataclass(frozen=True)
class Edit:
    """A change to a kernel's source, to its arguments, or to its settings."""

    key: Hashable
    nodes: Mapping[ast.AST, Replacement] = field(default_factory=dict)
    arguments: Mapping[str, str] = field(default_factory=dict)  # a name that is new becomes a parameter
    settings: Mapping[str, str | None] = field(default_factory=dict)  # options and switches; None removes one
    sweeps: bool = True  # also remove the code that this edit leaves dead
    sweeps_all: bool = False  # and the code that was dead before it


def swap(old: ast.AST, new: Replacement, arguments: Mapping[str, str] | None = None, label: Hashable = None) -> Edit:
    """Return the edit that replaces one node. `label` tells apart the edits that one pass has for that node."""
    return Edit((place(old), type(old).__name__, label), {old: new}, arguments or {})


class Size(NamedTuple):
    """The order of kernels. Each field counts only where those before it are equal."""

    functions: int  # first, so that a helper may be inlined even if that adds tokens
    tokens: int
    names: int
    settings: int
    number_bits: int
    call_length: int  # in characters, of the values of the arguments and settings


@dataclass(frozen=True, eq=False)
class Kernel:
    """A case with its syntax tree. It has types once it has learned from its own probe."""

    case: KernelCase
    tree: ast.Module
    origins: Mapping[int, SourceLine]  # by the line of a node's `place`
    types: Mapping[ast.AST, Type] = field(default_factory=dict)
    failing: Position | None = None  # the statement at which the front end stops
    allowed: Breaches | None = None  # those of the original
    blamed: Position | None = None  # the statement that a later stage's error points at

    @classmethod
    def of(cls, case: KernelCase) -> Kernel:
        return cls(case, parse_module(case.source), case.origins)

    @functools.cached_property
    def functions(self) -> list[ast.FunctionDef]:
        """Return the jit functions: the kernel, and then its helpers from the last to the first."""
        found = [node for node in reversed(self.tree.body) if is_jit(node)]
        return sorted(found, key=lambda function: function.name != self.case.kernel)

    @property
    def entry(self) -> ast.FunctionDef:
        return self.functions[0]

    @property
    def is_gluon(self) -> bool:
        return "gluon" in text(self.entry.decorator_list[0])

    @property
    def language(self) -> str:
        """Return the name of the module from which new code takes its functions."""
        return "gl" if self.is_gluon else "tl"

    def statements(self) -> Iterator[tuple[Flow, ast.stmt]]:
        """Yield every statement of the jit functions, also the nested ones, with the flow of its function."""
        for function in self.functions:
            flow = flow_of(function)
            yield from ((flow, statement) for statement in flow.scope)

    def nodes(self) -> Iterator[ast.AST]:
        """Yield every node in the bodies of the jit functions."""
        return (node for function in self.functions for statement in function.body for node in descendants(statement))

    def calls(self) -> Iterator[ast.Call]:
        return (node for node in self.nodes() if isinstance(node, ast.Call))

    @functools.cached_property
    def names(self) -> set[str]:
        """Return every word of the source, so that a new name can avoid them all."""
        return set(re.findall(r"\w+", self.case.source))

    @functools.cached_property
    def tokens(self) -> int:
        return sum(count_function_tokens(text(function)) for function in self.functions)

    @functools.cached_property
    def size(self) -> Size:
        case = self.case
        call = " ".join(value for _, value in (*case.arguments, *case.options, *case.environment))
        numbers = re.findall(r"\b\d+\b", f"{case.source} {call}")
        return Size(
            functions=len(self.functions),
            tokens=self.tokens,
            names=len(re.findall(r"[^\W\d]\w*", case.source)),
            settings=len(case.options) + len(case.environment),
            number_bits=sum(int(digits).bit_length() for digits in numbers),
            call_length=len(call),
        )

    @property
    def extent(self) -> str:
        return f"{self.tokens:,} tokens"

    @functools.cached_property
    def _dead(self) -> set[Position]:
        """Return the code that is dead already. It may be what fails, so it goes only by an edit of its own."""
        dead = (each for function in self.functions for each in sweep.dead_code(function, self.tree, self._pinned))
        return set(map(place, dead))

    @property
    def _pinned(self) -> set[Position]:
        """Return the code that no sweep may remove."""
        return {self.failing} if self.failing else set()

    @functools.cached_property
    def _undefined(self) -> set[str]:
        return sweep.undefined_names(self.tree)

    @functools.cached_property
    def _places(self) -> set[Position]:
        return set(map(place, self.nodes()))

    def has_lost(self, edit: Edit) -> bool:
        """Say whether other edits have removed all that this one would change."""
        return self._places.isdisjoint(map(place, edit.nodes))

    def apply(self, edits: Sequence[Edit]) -> Kernel | None:
        """Return the edited kernel, which has no types yet. Return None if it would read a name that is gone."""
        edit = combined(edits)
        old = self.case
        old_arguments = dict(old.arguments)
        tree = rebuilt(self.tree, dict(edit.nodes))
        tree = _with_parameters(tree, old.kernel, [name for name in edit.arguments if name not in old_arguments])
        if edit.sweeps:
            kept = self._pinned if edit.sweeps_all else self._pinned | self._dead
            tree = sweep.without_dead_code(tree, old.kernel, kept)
        arguments = _arguments_taken(tree, old.kernel, {**old_arguments, **edit.arguments})
        options = _updated(old.options, edit.settings)
        tree = sweep.without_unused_globals(tree, old.kernel, (value for _, value in (*arguments, *options)))
        if sweep.undefined_names(tree) - self._undefined:
            return None
        environment = _updated(old.environment, edit.settings)
        case = replace(old, source=render(tree), arguments=arguments, options=options, environment=environment)
        return replace(self, case=case, tree=tree, types={})

    def apply_keeping_types(self, edits: Sequence[Edit]) -> Kernel | None:
        """Apply edits that change no type, and carry the types over, so that passes can go on without a probe."""
        edited = self.apply(edits)
        if edited is None:
            return None
        tree = parse_module(edited.case.source)
        for new, old in _matching_nodes(tree, edited.tree):
            put_at(new, place(old))
        known: dict[object, Type | None] = {}  # None where two nodes with one identity differ
        for node, kind in self.types.items():
            identity = _identity(node)
            known[identity] = kind if known.get(identity, kind) == kind else None
        expressions = (node for node in ast.walk(tree) if isinstance(node, ast.expr))
        types: dict[ast.AST, Type] = {node: found for node in expressions if (found := known.get(_identity(node)))}
        return replace(edited, tree=tree, types=types)

    def learn(self, outcome: Outcome) -> Kernel | None:
        """Return the kernel with the types that its probe saw, or None if it breaks more rules than the original."""
        tree = parse_module(self.case.source)
        types = _types_by_node(tree, outcome.facts.types)
        breaches = rule_breaches(types)
        if self.allowed and breaches.exceed(self.allowed):
            return None
        # The parsed tree has no shared nodes, so it takes over, with the places of the one that it was printed from.
        printed: list[tuple[int, ast.stmt]] = []  # each statement of the old tree, with its line in the source
        for new, old in _matching_nodes(tree, self.tree):
            if isinstance(new, ast.stmt) and isinstance(old, ast.stmt):
                printed.append((new.lineno, old))
            put_at(new, place(old))
        origins = {line: origin for line, statement in printed if (origin := self._origin_of(statement))}
        pointed_at = _statement_of(outcome.failure, printed)
        in_front_end = outcome.failure is not None and outcome.failure.stage == "frontend"
        return Kernel(
            replace(self.case, origins=origins),
            tree,
            self.origins,
            types,
            failing=pointed_at if in_front_end else None,
            allowed=self.allowed or breaches,
            blamed=None if in_front_end else pointed_at,
        )

    def _origin_of(self, statement: ast.stmt) -> SourceLine | None:
        line, *_ = place(_main_call(statement))
        own_line, *_ = place(statement)
        return self.origins.get(line) or self.origins.get(own_line)


def combined(edits: Sequence[Edit]) -> Edit:
    """Return one edit that does the work of all. An edit is left out if an earlier one changes one of its nodes."""
    nodes: dict[ast.AST, Replacement] = {}
    arguments: dict[str, str] = {}
    settings: dict[str, str | None] = {}
    for edit in edits:
        if nodes.keys().isdisjoint(edit.nodes):
            nodes.update(edit.nodes)
            settings.update(edit.settings)
            for name, value in edit.arguments.items():
                arguments.setdefault(name, value)
    sweeps = all(edit.sweeps for edit in edits)
    sweeps_all = any(edit.sweeps_all for edit in edits)
    return Edit(None, nodes, arguments, settings, sweeps, sweeps_all)


def _identity(node: ast.AST) -> object:
    """Name a node across trees. Its place is not enough, since all parts of new code share one."""
    return place(node), type(node), getattr(node, "id", None)


def _with_parameters(tree: ast.Module, kernel: str, names: list[str]) -> ast.Module:
    """Add parameters to the kernel, before those that have a default."""
    if not names:
        return tree
    body = list(tree.body)
    for index, node in enumerate(body):
        if isinstance(node, ast.FunctionDef) and node.name == kernel:
            old = node.args.args
            required = len(old) - len(node.args.defaults)
            new = [*old[:required], *map(ast.arg, names), *old[required:]]
            body[index] = changed(node, args=changed(node.args, args=new))
    return changed(tree, body=body)


def _arguments_taken(tree: ast.Module, kernel: str, values: Mapping[str, str]) -> Pairs:
    """Return the arguments for which the kernel has a parameter, in the order of those."""
    entry = next(node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == kernel)
    return tuple((parameter.arg, values[parameter.arg]) for parameter in parameters(entry) if parameter.arg in values)


def _updated(settings: Pairs, changes: Mapping[str, str | None]) -> Pairs:
    return tuple((name, new) for name, value in settings if (new := changes.get(name, value)) is not None)


def _matching_nodes(new: ast.AST, old: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Walk two trees side by side, as far as they have the same form."""
    pending = [(new, old)]
    while pending:
        new, old = pending.pop()
        if type(new) is type(old) and (new._fields or new._attributes):
            yield new, old
            children = list(zip(ast.iter_child_nodes(new), ast.iter_child_nodes(old), strict=False))
            pending += reversed(children)


def _types_by_node(tree: ast.Module, rows: Sequence[Sequence[object]]) -> dict[ast.AST, Type]:
    """Find the node for each row of the worker: a function, a span that counts from its `def`, and a type."""
    by_span = {tuple(row[:-1]): row[-1] for row in rows}
    types: dict[ast.AST, Type] = {}
    for function in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
        lines_before = function.lineno - 1
        for node in ast.walk(function):
            line, column, end_line, end_column = place(node)
            span = (function.name, line - lines_before, column, end_line - lines_before, end_column)
            if isinstance(node, ast.expr) and isinstance(found := by_span.get(span), dict):
                types[node] = type_from_json(found)
    return types


def _statement_of(failure: Failure | None, printed: Sequence[tuple[int, ast.stmt]]) -> Position | None:
    """Return the place of the last statement that starts at or before the line of the failure."""
    if failure is None or not failure.line:
        return None
    return next((place(statement) for line, statement in reversed(printed) if line <= failure.line), None)


def _main_call(statement: ast.stmt) -> ast.AST:
    """Return the call that is likeliest to matter, or the statement if it has none.

    Inlining gathers several of the user's lines in one statement, and only one can be its origin.
    """
    calls = [node for part in header(statement) for node in descendants(part) if is_key_call(node)]
    rank = {"print": 2, "device_print": 2, "load": 1, "store": 1}
    return min(calls, key=lambda call: rank.get(called_name(call), 0), default=statement)

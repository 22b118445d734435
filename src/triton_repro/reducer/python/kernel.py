"""A kernel as the engine sees it, and edits to it as data."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from triton_repro.lang.python.flow import Flow, flow_of
from triton_repro.lang.python.layout import render
from triton_repro.lang.python.size import count_tokens, is_jit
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
from triton_repro.model.outcome import Outcome
from triton_repro.model.variation import Pairs
from triton_repro.reducer.python import sweep
from triton_repro.reducer.python.legality import rule_breaches
from triton_repro.reducer.python.types import Type, type_from_json


@dataclass(frozen=True)
class Edit:
    key: Hashable
    nodes: Mapping[ast.AST, Replacement] = field(default_factory=dict)
    arguments: Mapping[str, str] = field(default_factory=dict)  # a name that is new becomes a parameter
    settings: Mapping[str, str | None] = field(default_factory=dict)  # options and switches; None removes one
    sweep: bool = True  # also remove what this leaves dead
    revive: bool = True  # False: also remove what was dead before


def swap(old: ast.AST, new: Replacement, arguments: Mapping[str, str] | None = None, label: Hashable = None) -> Edit:
    """`label` tells apart the edits that one pass has for one node."""
    return Edit((place(old), type(old).__name__, label), {old: new}, arguments or {})


@dataclass(frozen=True, eq=False)
class Kernel:
    case: KernelCase
    tree: ast.Module
    origins: Mapping[int, SourceLine]  # by the line of a node's `place`
    types: Mapping[ast.AST, Type] = field(default_factory=dict)
    failing: Position | None = None  # the statement at which the front end stops
    allowed: tuple[int, ...] | None = None  # how far the original bends the rules
    blamed: Position | None = None  # the statement that a later stage's error points at

    @classmethod
    def of(cls, case: KernelCase) -> Kernel:
        return cls(case, ast.parse(case.source), case.origins)

    @functools.cached_property
    def functions(self) -> list[ast.FunctionDef]:
        """The jit functions, the kernel first."""
        found = [node for node in self.tree.body[::-1] if isinstance(node, ast.FunctionDef) and is_jit(node)]
        return sorted(found, key=lambda function: function.name != self.case.kernel)

    @property
    def entry(self) -> ast.FunctionDef:
        return self.functions[0]

    def statements(self) -> Iterator[tuple[Flow, ast.stmt]]:
        for function in self.functions:
            flow = flow_of(function)
            yield from ((flow, statement) for statement in flow.scope)

    def nodes(self) -> Iterator[ast.AST]:
        return (node for function in self.functions for statement in function.body for node in descendants(statement))

    @functools.cached_property
    def names(self) -> set[str]:
        return set(re.findall(r"\w+", self.case.source))

    @functools.cached_property
    def tokens(self) -> int:
        return sum(count_tokens(code[code.index("\ndef ") :]) for code in map(text, self.functions))

    @functools.cached_property
    def size(self) -> tuple[int, ...]:
        """Helpers count first, so that they may be inlined. After tokens: names, big numbers, settings."""
        case = self.case
        call = " ".join(value for _, value in (*case.arguments, *case.options, *case.environment))
        names = len(re.findall(r"[^\W\d]\w*", case.source))
        numbers = sum(int(digits).bit_length() for digits in re.findall(r"\b\d+\b", f"{case.source} {call}"))
        return len(self.functions), self.tokens, names, len(case.options) + len(case.environment), numbers, len(call)

    @property
    def extent(self) -> str:
        return f"{self.tokens:,} tokens"

    @functools.cached_property
    def _dead(self) -> set[Position]:
        """What is dead already may be what fails, so it goes only by an edit of its own."""
        return {place(each) for f in self.functions for each in sweep.dead_code(f, self.tree, self._pinned)}

    @property
    def _pinned(self) -> set[Position]:
        return {self.failing} if self.failing else set()

    @functools.cached_property
    def _undefined(self) -> set[str]:
        return sweep.undefined_names(self.tree)

    @functools.cached_property
    def _places(self) -> set[Position]:
        return set(map(place, self.nodes()))

    def has_lost(self, edit: Edit) -> bool:
        """Whether other edits have removed all that this one would change."""
        return self._places.isdisjoint(map(place, edit.nodes))

    def apply(self, edits: Sequence[Edit]) -> Kernel | None:
        nodes: dict[ast.AST, Replacement] = {}
        arguments = dict(self.case.arguments)
        given: set[str] = set()
        settings: dict[str, str | None] = {}
        for edit in edits:
            if nodes.keys().isdisjoint(edit.nodes):
                nodes.update(edit.nodes)
                arguments.update({name: new for name, new in edit.arguments.items() if name not in given})
                given.update(edit.arguments)
                settings.update(edit.settings)
        known = dict(self.case.arguments)
        tree = _with_parameters(rebuilt(self.tree, nodes), self.case.kernel, [n for n in arguments if n not in known])
        if all(edit.sweep for edit in edits):
            kept = self._pinned | self._dead if all(edit.revive for edit in edits) else self._pinned
            tree = sweep.without_dead_code(tree, self.case.kernel, kept)
        entry = next(node for node in tree.body if getattr(node, "name", None) == self.case.kernel)
        assert isinstance(entry, ast.FunctionDef)
        passed = tuple(
            (parameter.arg, arguments[parameter.arg]) for parameter in parameters(entry) if parameter.arg in arguments
        )
        options, environment = _updated(self.case.options, settings), _updated(self.case.environment, settings)
        tree = sweep.without_unused_globals(tree, self.case.kernel, (value for _, value in (*passed, *options)))
        if sweep.undefined_names(tree) - self._undefined:
            return None
        case = replace(self.case, source=render(tree), arguments=passed, options=options, environment=environment)
        return replace(self, case=case, tree=tree, types={})

    def guess(self, edits: Sequence[Edit]) -> Kernel | None:
        """For edits that change no type, so that more can be proposed on the result without a probe."""
        if (edited := self.apply(edits)) is None:
            return None
        tree = ast.parse(edited.case.source)
        for new, old in _matching_nodes(tree, edited.tree):
            put_at(new, place(old))
        known: dict[object, Type | None] = {}
        for node, kind in self.types.items():
            known[_identity(node)] = kind if known.get(_identity(node), kind) == kind else None
        nodes = (node for node in ast.walk(tree) if isinstance(node, ast.expr))
        return replace(
            edited, tree=tree, types={node: found for node in nodes if (found := known.get(_identity(node)))}
        )

    def learn(self, outcome: Outcome) -> Kernel | None:
        tree = ast.parse(self.case.source)
        types = _types_by_node(tree, outcome.facts.types)
        taken = rule_breaches(types)
        if self.allowed and any(new > old for new, old in zip(taken, self.allowed, strict=True)):
            return None
        # The parsed tree has no shared nodes, so it takes over, with the places of the one that it was printed from.
        pointed_at, origins = None, {}
        line, stage = (outcome.failure.line or 0, outcome.failure.stage) if outcome.failure else (0, "")
        for new, old in _matching_nodes(tree, self.tree):
            if isinstance(new, ast.stmt) and isinstance(old, ast.stmt):
                if origin := self.origins.get(_telling_place(old)[0]) or self.origins.get(place(old)[0]):
                    origins[new.lineno] = origin
                pointed_at = place(old) if new.lineno <= line else pointed_at
            put_at(new, place(old))
        case = replace(self.case, origins=origins)
        failing, blamed = (pointed_at, None) if stage == "frontend" else (None, pointed_at)
        return Kernel(case, tree, self.origins, types, failing, self.allowed or taken, blamed)


def _identity(node: ast.AST) -> object:
    """The parts of new code share one place."""
    return place(node), type(node), getattr(node, "id", None)


def _with_parameters(tree: ast.Module, kernel: str, names: list[str]) -> ast.Module:
    if not names:
        return tree
    body = list(tree.body)
    for index, node in enumerate(body):
        if isinstance(node, ast.FunctionDef) and node.name == kernel:
            new = [ast.arg(name) for name in names]
            split = len(node.args.args) - len(node.args.defaults)
            body[index] = changed(
                node, args=changed(node.args, args=[*node.args.args[:split], *new, *node.args.args[split:]])
            )
    return changed(tree, body=body)


def _updated(settings: Pairs, changes: Mapping[str, str | None]) -> Pairs:
    return tuple((name, new) for name, value in settings if (new := changes.get(name, value)) is not None)


def _matching_nodes(new: ast.AST, old: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    pending = [(new, old)]
    while pending:
        new, old = pending.pop()
        if type(new) is type(old) and new._fields + new._attributes:
            yield new, old
            pending += list(zip(ast.iter_child_nodes(new), ast.iter_child_nodes(old), strict=False))[::-1]


def _types_by_node(tree: ast.Module, rows: Sequence[Sequence[object]]) -> dict[ast.AST, Type]:
    by_span = {tuple(row[:-1]): row[-1] for row in rows}
    types: dict[ast.AST, Type] = {}
    for function in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
        for node in ast.walk(function):
            line, column, end_line, end_column = place(node)
            span = (function.name, line - function.lineno + 1, column, end_line - function.lineno + 1, end_column)
            if isinstance(node, ast.expr) and isinstance(found := by_span.get(span), dict):
                types[node] = type_from_json(found)
    return types


def _telling_place(statement: ast.stmt) -> Position:
    """Inlining gathers several of the user's lines in one statement. This is the one likeliest to matter."""
    calls = [node for part in header(statement) for node in descendants(part) if is_key_call(node)]
    rank = {"print": 2, "device_print": 2, "load": 1, "store": 1}
    return place(min(calls, key=lambda call: rank.get(called_name(call), 0), default=statement))

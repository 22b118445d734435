"""Passes that remove variables, merge them, or add one where that is shorter."""

from __future__ import annotations

import ast
import collections
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from triton_repro.lang.python.flow import Definition, Flow, flow_of, reads
from triton_repro.lang.python.layout import LINE_WIDTH
from triton_repro.lang.python.size import count_tokens
from triton_repro.lang.python.syntax import (
    Replacement,
    blocks,
    changed,
    expression,
    is_key_call,
    names_in,
    operands,
    place,
    statements,
    text,
    unused_name,
)
from triton_repro.reducer.python.kernel import Edit, Kernel
from triton_repro.reducer.python.refusals import is_receiver
from triton_repro.reducer.python.types import Tensor, Type, is_data
from triton_repro.reducer.python.values import Value, values_of

_ASSIGNMENT_TOKENS = 2  # a name and `=`


class _Read(NamedTuple):
    statement: ast.stmt
    node: ast.Name


@dataclass(frozen=True)
class _Variable:
    """One definition of a name, with its readers. No other definition reaches them, so it can be replaced there."""

    flow: Flow
    definition: Definition
    name: str
    reads: list[_Read]

    def inlined(self, value: ast.expr) -> Edit:
        """Return the edit that removes the definition, and writes `value` at each reader."""
        nodes: dict[ast.AST, Replacement] = {read.node: value for read in self.reads}
        nodes[self.definition] = ()
        return Edit((place(self.definition), len(self.reads)), nodes)


def _variables(kernel: Kernel) -> Iterator[_Variable]:
    for function in kernel.functions:
        flow = flow_of(function)
        found: dict[tuple[Definition, str], list[_Read]] = collections.defaultdict(list)
        shared = set()  # those that meet another definition, or that an update such as `+=` reads
        for statement in flow.scope:
            for node in reads(statement):
                definitions = flow.definitions(statement, node.id)
                for definition in definitions:
                    found[definition, node.id].append(_Read(statement, node))
                    if len(definitions) > 1 or not isinstance(node.ctx, ast.Load):
                        shared.add((definition, node.id))
        for (definition, name), its_reads in found.items():
            if (definition, name) not in shared:
                yield _Variable(flow, definition, name, its_reads)


def _assignments(kernel: Kernel) -> Iterator[tuple[_Variable, ast.expr]]:
    """Yield each `name = value` whose value means the same at all of its readers."""
    for variable in _variables(kernel):
        assignment = variable.definition
        if not isinstance(assignment, ast.Assign | ast.AnnAssign) or assignment.value is None:
            continue
        target = assignment.targets[0] if isinstance(assignment, ast.Assign) else assignment.target
        if text(target) != variable.name:
            continue
        if all(variable.flow.means_the_same(assignment.value, assignment, read.statement) for read in variable.reads):
            yield variable, assignment.value


def inline_aliases(kernel: Kernel) -> Iterator[Edit]:
    """Remove a variable that is only another name, or a literal.

    y = x; f(y) → f(x)
    """
    for variable, value in _assignments(kernel):
        if isinstance(value, ast.Name | ast.Constant):
            yield variable.inlined(value)


def inline_variables(kernel: Kernel) -> Iterator[Edit]:
    """Write the value of a variable where it is read, as long as that saves tokens and the line stays short.

    y = f(x); g(y) → g(f(x))
    """
    # Edits may be applied together, so each counts how far those before it have widened a line.
    widened: collections.Counter[Definition] = collections.Counter()
    for variable, value in _assignments(kernel):
        tokens = count_tokens(text(value))
        tokens_added = len(variable.reads) * (tokens - 1)
        if tokens_added >= count_tokens(text(variable.definition)):
            continue
        # A constant costs its annotation too, which is worth a line that is wrapped.
        width = 2 * LINE_WIDTH if isinstance(variable.definition, ast.AnnAssign) else LINE_WIDTH
        growth = len(f"({text(value)})") + widened[variable.definition] - len(variable.name)
        readers = {read.statement for read in variable.reads}
        if all(_width(reader, variable.flow) + widened[reader] + growth <= width for reader in readers):
            for reader in readers:
                widened[reader] += growth
            yield variable.inlined(value)


def _width(statement: ast.stmt, flow: Flow) -> int:
    """Return the length of a statement's first line, with its indent."""
    indent = 4 * (len(flow.ancestors(statement)) + 1)
    return indent + len(text(statement).partition("\n")[0])


def inline_updates(kernel: Kernel) -> Iterator[Edit]:
    """Move an update into the next statement, if that is its only reader.

    x += 1; f(x) → f(x + 1)
    """
    for variable in _variables(kernel):
        update = variable.definition
        if not isinstance(update, ast.AugAssign) or len(variable.reads) != 1:
            continue
        reader = variable.reads[0].statement
        if (update, reader) in itertools.pairwise(variable.flow.block[update]) and not blocks(reader):
            value = ast.BinOp(expression(variable.name, update), update.op, update.value)
            yield variable.inlined(ast.copy_location(value, update))


def join_updates(kernel: Kernel) -> Iterator[Edit]:
    """Move an update into the assignment right before it.

    x = tl.exp(y); x += 1 → x = tl.exp(y) + 1
    """
    for function in kernel.functions:
        for update, block in flow_of(function).block.items():
            if not isinstance(update, ast.AugAssign) or update is block[0]:
                continue
            name = text(update.target)
            before = block[block.index(update) - 1]
            if not isinstance(before, ast.Assign) or [text(target) for target in before.targets] != [name]:
                continue
            if all(read.id != name for read in names_in(update.value)):
                value = ast.copy_location(ast.BinOp(before.value, update.op, update.value), update)
                yield Edit(place(update), {before: (), update: statements(f"{name} = VALUE", update, VALUE=value)})


def merge_variables(kernel: Kernel) -> Iterator[Edit]:
    """Replace all the reads of a variable by another of its type. A scalar may also become a number.

    f(x, y, y) → f(x, x, x)
    f(n, n) → f(16, 16)
    """
    values = values_of(kernel)
    for variable in _variables(kernel):
        first = values.by_node.get(variable.reads[0].node)
        if first is None or len(variable.reads) < 2:
            continue
        alike = [name for name, kind in values.variables(first) if kind == first.type and name != variable.name]
        readers = (values.by_node.get(read.node) for read in variable.reads)
        numbers = [] if any(each and is_receiver(each) for each in readers) else _numbers_for(first.type)
        for other in alike[:1] + numbers:
            nodes: dict[ast.AST, Replacement] = {read.node: expression(other, read.node) for read in variable.reads}
            yield Edit((place(variable.definition), other), nodes)


def _numbers_for(kind: Type | None) -> list[str]:
    if is_data(kind) and not kind.shape:
        return ["16" if kind.is_integer else "1"]
    return []


def name_repeats(kernel: Kernel) -> Iterator[Edit]:
    """Give a name to an expression that is repeated, if that saves tokens.

    f(tl.exp(x), tl.exp(x)) → y = tl.exp(x); f(y, y)
    """
    repeats: dict[tuple[Flow, str], list[Value]] = collections.defaultdict(list)
    for value, _ in values_of(kernel).tensors():
        repeats[value.flow, text(value.node)].append(value)
    for (flow, code), found in repeats.items():
        brackets = 2 * sum(is_receiver(value) and isinstance(value.node, ast.BinOp | ast.Compare) for value in found)
        tokens_saved = (len(found) - 1) * count_tokens(code) + brackets
        if tokens_saved <= len(found) + _ASSIGNMENT_TOKENS:
            continue
        name = _name_for(found[0], kernel.names)
        nodes: dict[ast.AST, Replacement] = {value.node: expression(name, value.node) for value in found}
        first = _first_in_common_block([value.statement for value in found], flow)
        nodes[first] = [*statements(f"{name} = {code}", found[0].statement), first]
        yield Edit(code, nodes)


def _first_in_common_block(readers: list[ast.stmt], flow: Flow) -> ast.stmt:
    """Find the innermost block that holds all the readers, and return its first statement that is or holds one."""
    paths = [[*reversed(flow.ancestors(reader)), reader] for reader in readers]
    levels = zip(*paths, strict=False)
    in_one_block = [level for level in levels if all(flow.block[each] is flow.block[level[0]] for each in level)]
    innermost: tuple[ast.stmt, ...] = in_one_block[-1]
    return min(innermost, key=flow.block[innermost[0]].index)


def repeat_an_operand(kernel: Kernel) -> Iterator[Edit]:
    """Use one operand of a key call in the place of another.

    tl.dot(f(a), g(b)) → x = f(a); tl.dot(x, x), or x = g(b); tl.dot(x, x)
    """
    values = values_of(kernel)
    for value, _ in values.tensors():
        if isinstance(value.node, ast.Name) or not is_key_call(value.parent):
            continue
        for other in operands(value.parent):
            if other is not value.node and kernel.types.get(other) == value.type:
                name = _name_for(value, kernel.names)
                statement = value.statement
                nodes: dict[ast.AST, Replacement] = {node: expression(name, node) for node in (value.node, other)}
                nodes[statement] = [*statements(f"{name} = VALUE", statement, VALUE=changed(value.node)), statement]
                yield Edit((place(value.node), place(other)), nodes)


def _name_for(value: Value, taken: set[str]) -> str:
    assert isinstance(value.type, Tensor)
    if value.type.pointer:
        return unused_name("pointers", taken)
    if value.type.dtype == "int32":
        return unused_name("offsets", taken)
    return next((name for name in "xyz" if name not in taken), None) or unused_name("x", taken)

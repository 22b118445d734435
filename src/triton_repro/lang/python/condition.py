"""The expression of `--when`: which names it reads, and what it is once the baseline's values are known."""

from __future__ import annotations

import ast
import builtins
import copy
import re
import types
from collections.abc import Mapping, Sequence
from typing import TypeGuard

from triton_repro.model.python_text import parse_expression

NUMBERS = ("shared", "registers", "spills", "seconds")
STAGES = ("ttir", "glir", "ttgir", "llir", "ptx", "amdgcn", "spv", "sass")  # in the order in which they are made

_FUNCTIONS = "abs all any bool float int len list max min range round set sorted str sum".split()  # noqa: SIM905
_LENGTH_LIMIT = 10_000


class Expression:
    """A Python expression over the measures of a compile, such as `shared > 2 * base.shared`."""

    def __init__(self, text: str) -> None:
        """Parse `text` without evaluating it. Raise ValueError if it is not an expression."""
        try:
            self.tree = parse_expression(text.strip())
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise ValueError(f"this is not a Python expression ({getattr(error, 'msg', 'it is too deep')})") from None
        nodes = list(ast.walk(self.tree))
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        # The variables of its own comprehensions and lambdas.
        self._local = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        self._local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        self.names = sorted(self._names_read_by(self.tree) - {"base"})
        self.base_names = sorted({node.attr for node in nodes if _is_base_attribute(node)})

    def __str__(self) -> str:
        return ast.unparse(self.tree)

    def check(self, stages: Sequence[str]) -> None:
        """Raise ValueError unless it reads only the measures that a back end with these stages has."""
        known = [*NUMBERS, *stages]
        read = [*self.names, *self.base_names]
        if any(_is_base(node) and not _is_base_attribute(parent) for node, parent in self._parents.items()):
            read.append("base")
        for name in read:
            if name not in known:
                raise ValueError(f"there is no `{name}`. The names are {', '.join(known)}, and each as `base.NAME`")
        if not self.names or len(str(self)) > _LENGTH_LIMIT:
            raise ValueError(f"it must read one of {', '.join(known)}, in at most {_LENGTH_LIMIT:,} characters")

    def evaluate(self, values: Mapping[str, object], base: Mapping[str, object] | None = None) -> object:
        functions = {name: getattr(builtins, name) for name in _FUNCTIONS}
        scope = {"__builtins__": functions, "re": re, "base": types.SimpleNamespace(**base or {}), **values}
        return eval(compile(self.tree, "--when", "eval"), scope)

    def terms(self) -> list[Expression]:
        """Return the parts whose values are worth showing, from left to right.

        They are each number, and the nearest call or comparison around each stage's text, which is too long to show.
        """
        found = []
        for node in self._parents:
            name = node.attr if _is_base_attribute(node) else getattr(node, "id", None)
            term = self._term_around(node) if name in STAGES else node
            if term and name in (*NUMBERS, *STAGES):
                found.append((getattr(term, "col_offset", 0), ast.unparse(term)))
        texts = dict.fromkeys(text for _, text in sorted(found))
        return [Expression(text) for text in texts]

    def bound(self, base: Mapping[str, object]) -> Expression:
        """Return the expression with a literal in place of each largest part that reads only the baseline."""
        reads_only_base = self._reads_only_base

        class Binder(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                if reads_only_base(node):
                    value = Expression(ast.unparse(node)).evaluate({}, base)
                    if type(value) in (bool, int, float, str):
                        return parse_expression(repr(value)).body
                return self.generic_visit(node)

        return Expression(ast.unparse(Binder().visit(copy.deepcopy(self.tree))))

    def _names_read_by(self, tree: ast.AST) -> set[str]:
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        return names - {*_FUNCTIONS, "re", *self._local}

    def _reads_only_base(self, node: ast.AST) -> bool:
        return isinstance(node, ast.expr) and self._names_read_by(node) == {"base"} and self._stands_alone(node)

    def _stands_alone(self, node: ast.AST) -> bool:
        """Say whether `node` is an expression by itself, which uses no variable of a comprehension around it."""
        if isinstance(node, ast.Starred | ast.Slice | ast.FormattedValue):
            return False
        names = [name for name in ast.walk(node) if isinstance(name, ast.Name) and name.id in self._local]
        defined = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        return all(name.id in defined for name in names)

    def _term_around(self, node: ast.AST) -> ast.AST | None:
        term: ast.AST | None = node
        while term and not self._is_a_term(term):
            term = self._parents.get(term)
        return term

    def _is_a_term(self, node: ast.AST) -> bool:
        gives_text = isinstance(self._parents.get(node), ast.Attribute | ast.comprehension | ast.Call | ast.Subscript)
        return isinstance(node, ast.Compare | ast.Call) and not gives_text and self._stands_alone(node)


def _is_base(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "base"


def _is_base_attribute(node: ast.AST) -> TypeGuard[ast.Attribute]:
    return isinstance(node, ast.Attribute) and _is_base(node.value)

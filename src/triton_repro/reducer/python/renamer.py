"""Renames all that the user named in a kernel's module and in its call. The layout of the source stays."""

from __future__ import annotations

import ast
import builtins
import collections
import contextlib
import enum
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from triton_repro.lang.python.editing import Span, splice
from triton_repro.lang.python.syntax import call_arguments, called_name
from triton_repro.model.case import KernelCase
from triton_repro.model.python_text import literal_value, parse_expression, parse_module
from triton_repro.reducer.text.inline_assembly import rename_in_assembly
from triton_repro.runners.scripts.kernel import STAND_IN_NAMES
from triton_repro.toolchains.vocabulary import Vocabulary

_KEPT = {*vars(builtins), *STAND_IN_NAMES, "self", "cls", "_semantic", "_builder", "_generator"}
# A field with such a name cannot be told from the attribute of a tensor.
_TENSOR_ATTRIBUTES = {"shape", "dtype", "to", "value", "T", "load", "store", "numel", "base", "strides", "block_shape"}
_TAKE_MESSAGES = {"static_assert", "device_assert", "static_print", "device_print", "print"}
_TAKE_FIELD_NAMES = {"namedtuple", "Enum", "IntEnum", "StrEnum", "Flag", "IntFlag"}
_TAKE_USERS_KEYWORDS = {"SimpleNamespace", "partial", "replace"}
_PYTHONS_ATTRIBUTES = {name for kind in (str, int, float, list, tuple, dict, set, enum.Enum) for name in dir(kind)}
# Constraints of inline assembly, functions of device libraries, flags of ptxas, format specifications, punctuation.
_COMPILERS_STRING = re.compile(
    r"=&?\w{1,2}(?:, ?(?:[=+]?&?\w{1,2}|~\{\w+\}))*|(?:__(?:nv|ocml|ockl|triton_hip)_|llvm\.)[\w.]+|--?[a-zA-Z][\w =-]*"
    r"|[\W\d]*|[\d.<>^+#]+[a-z]"
)
_ASSEMBLY = re.compile(r"\$\d")

_Edits = Iterator[tuple[Span, str]]  # a part of the source, and its new text


class Renamer:
    """One new name for each old one, whatever its scope, so that no use can lose its definition.

    Equal strings stay equal too. Only those that mean something to Triton are kept.
    """

    def __init__(self, case: KernelCase, vocabulary: Vocabulary, expressions: Iterable[str] = ()) -> None:
        """Choose the new names. `expressions` are those that will be renamed besides the case."""
        self._case = case
        self._vocabulary = vocabulary
        self._counts: collections.Counter[str] = collections.Counter()
        self.names: dict[str, str] = {}  # the new name for each old one
        nodes = _nodes_of(case, expressions)
        self._imported = {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
        self._parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        declared = {name for node in nodes for name in _members_declared_by(node)}
        used = {name for node in nodes for name in self._members_used_by(node)}
        self._members = declared | (used - vocabulary.words - _PYTHONS_ATTRIBUTES)  # of the user's own classes
        self._choose_names(nodes, declared)

    def _choose_names(self, nodes: list[ast.AST], declared_members: set[str]) -> None:
        # Triton looks for these members in a class of the user's.
        hooks = {name for name in declared_members if name.startswith("_") or name == "type"} & self._vocabulary.words
        kept = _KEPT | self._imported | (self._members & _TENSOR_ATTRIBUTES) | hooks
        named = [(self._case.kernel, "kernel")]
        named += [pair for node in nodes for pair in _named_by(node)]
        named += [(member, "var") for member in sorted(self._members)]
        for name, kind in named:
            if name not in kept and not re.fullmatch(r"__\w+__", name):
                self._add(name, kind)

    def name(self, old: str) -> str:
        """Return the new name, or the old one if it stays."""
        return self.names.get(old, old)

    def keyword(self, old: str) -> str:
        """Rename a keyword of the launch. An option of Triton's stays."""
        is_option = old not in dict(self._case.arguments) and old in self._vocabulary.words
        return old if is_option or old in _KEPT else self._add(old, "arg")

    def case(self) -> KernelCase:
        """Return the renamed case."""
        case = self._case
        return replace(
            case,
            source=self._text(case.source, parse_module(case.source)),
            kernel=self.name(case.kernel),
            arguments=tuple((self.name(name), self.expression(text)) for name, text in case.arguments),
            options=tuple((self.keyword(name), self.expression(text)) for name, text in case.options),
        )

    def expression(self, text: str) -> str:
        """Rename in the text of one expression."""
        try:
            return self._text(text, parse_expression(text))
        except SyntaxError:  # the repr of an object in an autotuner's config
            return "..."

    def _add(self, old: str, kind: str) -> str:
        """Return the new name, such as `arg_3`. Choose it if there is none yet."""
        if old not in self.names:
            self._counts[kind] += 1
            self.names[old] = f"{kind}_{self._counts[kind]}"
        return self.names[old]

    def _string(self, old: str) -> str:
        """Return what replaces the contents of a string."""
        if _ASSEMBLY.search(old):
            return rename_in_assembly(old, lambda name: self._add(name, "var"))
        is_known = old.lower() in self._vocabulary.strings or _COMPILERS_STRING.fullmatch(old)
        is_annotation = re.fullmatch(r"\w+\.[\w.]+", old) and old.partition(".")[0] in self._imported
        return old if is_known or is_annotation else self._add(old, "text")

    def _members_used_by(self, node: ast.AST) -> Iterator[str]:
        """Yield the attributes and keywords in `node`, since an object's state may be set from outside its class."""
        if isinstance(node, ast.Attribute) and not self._is_tritons(node):
            yield node.attr
        if isinstance(node, ast.Call) and called_name(node) not in STAND_IN_NAMES and self._takes_users_keywords(node):
            yield from (keyword.arg for keyword in node.keywords if keyword.arg)

    def _takes_users_keywords(self, call: ast.Call) -> bool:
        return called_name(call) in _TAKE_USERS_KEYWORDS or not self._is_tritons(call.func)

    def _text(self, source: str, tree: ast.AST) -> str:
        """Rename in `source`, of which `tree` is the parsed form."""
        lines = source.encode().split(b"\n")
        edits: dict[Span, str] = {}
        pending = [tree]
        while pending:
            node = pending.pop()
            for span, text in (*self._edits_of_names(node, lines), *self._edits_of_values(node)):
                edits.setdefault(span, text)  # a node's edit of one of its parts wins over that part's own
            is_pointer = called_name(node) == "Pointer"  # its string is a dtype
            if not is_pointer and not isinstance(node, ast.JoinedStr):
                pending += reversed(list(ast.iter_child_nodes(node)))
        return splice(source, edits.items())

    def _edits_of_names(self, node: ast.AST, lines: list[bytes]) -> _Edits:
        """Rename the identifiers that are written in `node` itself. Columns count bytes, so `lines` are encoded."""
        match node:
            case ast.Name(id=name) | ast.arg(arg=name):
                yield Span.of_word(name, node.lineno, node.col_offset), self.name(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                if header := re.search(rb"\b(?:def|class)\s+", lines[node.lineno - 1]):
                    yield Span.of_word(name, node.lineno, header.end()), self.name(name)
            case ast.Attribute(attr=name) if name in self._members and not self._is_tritons(node):
                line, end = Span.of(node).end
                yield Span.of_word(name, line, end - len(name.encode())), self.name(name)
            case ast.ExceptHandler(type=ast.expr() as kind, name=str() as name):
                line, end = Span.of(kind).end
                if found := re.compile(rb"\bas\s+").search(lines[line - 1], end):
                    yield Span.of_word(name, line, found.end()), self.name(name)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                span = Span.of_word(ast.unparse(node), node.lineno, node.col_offset)
                yield span, ast.unparse(type(node)([*map(self.name, names)]))

    def _edits_of_values(self, node: ast.AST) -> _Edits:
        """Replace a string, or the strings and keywords of a call."""
        match node:
            case ast.Expr(value=ast.Constant(value=str()) as text) | ast.Assert(msg=ast.expr() as text):
                yield Span.of(text), "'text'"
            case ast.Constant(value=str() as old):
                if (new := self._string(old)) != old:
                    yield Span.of(node), repr(new)
            case ast.Constant(value=bytes() as data):
                yield Span.of(node), repr(self._string(data.decode("latin-1")).encode("latin-1"))
            case ast.JoinedStr():
                yield Span.of(node), self._f_string(node)
            case ast.Call():
                yield from self._edits_of_string_arguments(node)
                yield from self._edits_of_keywords(node)

    def _f_string(self, node: ast.JoinedStr) -> str:
        """Write a whole f-string again, since its parts have no reliable places."""
        parts: list[ast.expr] = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                value = parse_expression(self.expression(f"({ast.unparse(part.value)})")).body
                parts.append(ast.FormattedValue(value, part.conversion, part.format_spec))
            else:
                parts.append(ast.Constant(self._string(literal_value(part))))
        return ast.unparse(ast.JoinedStr(parts))

    def _edits_of_string_arguments(self, call: ast.Call) -> _Edits:
        """Replace a message, and rename a string that names something, as in `getattr(x, "field")`."""
        called = called_name(call)
        if called in _TAKE_MESSAGES:
            yield from ((Span.of(value), "'text'") for value in call_arguments(call) if _is_string(value))
        elif called in ("jit", "getattr", "hasattr", *_TAKE_FIELD_NAMES):
            known = self._members if called in ("getattr", "hasattr") else self.names
            for text in _strings_in(call):
                if text.value in known:
                    yield Span.of(text), repr(self.name(str(text.value)))

    def _edits_of_keywords(self, call: ast.Call) -> _Edits:
        """Rename the keywords that name a parameter or a member of the user's."""
        if not self._takes_users_keywords(call):
            return
        called = called_name(call)
        is_users = called in self.names and (isinstance(call.func, ast.Name) or called in self._members)
        may_call_triton = not is_users and called not in _TAKE_USERS_KEYWORDS  # as a method of a tensor does
        for keyword in call.keywords:
            name = keyword.arg
            if name is None or (may_call_triton and name in self._vocabulary.words):
                continue
            if name in self._parameters or name in self._members:
                yield Span.of_word(name, keyword.lineno, keyword.col_offset), self.name(name)

    def _is_tritons(self, node: ast.expr) -> bool:
        """Return whether `node` is a dotted name that starts with an import, such as `tl.float16`."""
        text = ast.unparse(node)
        return re.fullmatch(r"[\w.]+", text) is not None and text.split(".")[0] in self._imported


def _nodes_of(case: KernelCase, expressions: Iterable[str]) -> list[ast.AST]:
    """Return the nodes of the source in the order of their lines, then those of the call and of the `expressions`."""
    nodes = sorted(ast.walk(parse_module(case.source)), key=lambda node: getattr(node, "lineno", 0))
    values = [text for _, text in (*case.arguments, *case.options)]
    for text in (*values, *expressions):
        with contextlib.suppress(SyntaxError):
            nodes += ast.walk(parse_expression(text))
    return nodes


def _is_string(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _named_by(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Yield the names in `node`, each with the word that its new name starts with."""
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name, "helper"
        case ast.arg(arg=name):
            yield name, "arg"
        case ast.Name(id=name) | ast.ExceptHandler(name=str() as name):
            yield name, "var" if node.col_offset else "GLOBAL"
        case ast.Call() if called_name(node) in _TAKE_FIELD_NAMES:
            yield from ((str(text.value), "var") for text in _strings_in(node))


def _members_declared_by(node: ast.AST) -> Iterator[str]:
    """Yield the methods and fields that a class, an assignment to `self` or a named tuple declares."""
    match node:
        case ast.ClassDef(body=body):
            for statement in body:
                if isinstance(statement, ast.FunctionDef):
                    yield statement.name
                elif isinstance(statement, ast.AnnAssign):
                    yield ast.unparse(statement.target)
                elif isinstance(statement, ast.Assign):
                    yield ast.unparse(statement.targets[0])
        case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
            yield name
        case ast.Call(args=[_, fields, *_]) if called_name(node) in _TAKE_FIELD_NAMES:
            yield from (str(text.value) for text in _strings_in(fields))


def _strings_in(node: ast.AST) -> list[ast.Constant]:
    """Return the strings inside `node`, but for the values of a dictionary, which name nothing."""
    if isinstance(node, ast.Constant):
        return [node] if isinstance(node.value, str) else []
    parts = filter(None, node.keys) if isinstance(node, ast.Dict) else ast.iter_child_nodes(node)
    return [text for part in parts for text in _strings_in(part)]

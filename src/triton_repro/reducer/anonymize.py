"""Renames all that the user named. It is done before the reduction, so nothing that follows has the old names."""

from __future__ import annotations

import ast
import builtins
import collections
import contextlib
import enum
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from triton_repro.lang.python.editing import Span, splice
from triton_repro.lang.python.syntax import called_name
from triton_repro.model.case import Case, IrCase, KernelCase, ir_of
from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.finding import Suspect
from triton_repro.model.kinds import is_same
from triton_repro.model.renaming import restore_names
from triton_repro.oracle.job import Job
from triton_repro.oracle.policy import REPORT
from triton_repro.runners.scripts.kernel import STAND_IN_NAMES
from triton_repro.toolchains.vocabulary import Vocabulary, reads_variable, vocabulary_of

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
_ASSEMBLY_COMMENT = re.compile(r"//.*|/\*(?s:.*?)(?:\*/|\Z)")
_ASSEMBLY_DECLARATION = re.compile(r"\.(?:reg|local|shared)\b([^;]*)(?:;|\Z)|\b(\w+):(?!:)\s")

_STRING = r'(?<!\\)"(?:[^"\\\n]|\\.)*"'
_SYMBOL = rf"[\w$.]+|{_STRING}"
_MLIR_TOKEN = re.compile(
    rf"@(?P<symbol>{_SYMBOL})|%(?P<value>[A-Za-z_$][\w$.]*)|(?P<string>{_STRING})|//.*|(?P<alias>[#!^][A-Za-z_][\w$]*)(?![\w.<])"
)
_MLIR_ALIAS = re.compile(r"^[ \t]*([#!][A-Za-z_][\w$]*) =|^[ \t]*(\^[A-Za-z_][\w$]*)", re.M)
_PRINTERS_ALIAS = re.compile(r"(?:#(?:loc|blocked|mma|shared|smem|linear|tmem|tmem_scales|map)|\^bb)\d*")
_UP_TO_THE_NEXT_FUNCTION = r'(?:(?!\.func\b[^@\n"]{0,100}@|"(?:tt|func)\.func").)*'
# Not the functions that are only declared, such as libdevice's.
_MLIR_FUNCTION = re.compile(
    rf'\.func\b[^@\n"]{{0,100}}@({_SYMBOL})\({_UP_TO_THE_NEXT_FUNCTION}\{{\s*$'
    rf'|"(?:tt|func)\.func"{_UP_TO_THE_NEXT_FUNCTION}sym_name = ({_STRING})|\bmodule @({_SYMBOL})',
    re.M,
)
_BEFORE_USERS_STRING = re.compile(
    r"(?:\b(?:loc|callsite)\(| at |fused\[|:\d+, )$|(?:\bprefix|\bmessage) = $|\btt\.(?:print|assert) (?:%\S+, )?$"
)


def rename_identifiers(job: Job) -> tuple[Job, dict[str, str]]:
    """Return the job under other names, and the old name for each new one."""
    finding = job.finding
    job.context.listener.working("Renaming identifiers")
    if isinstance(finding.case, KernelCase):
        suspect, names = _kernel_suspect(finding.suspect, finding.case, vocabulary_of(finding.triton.folder))
    else:
        suspect, names = _ir_suspect(finding.suspect, ir_of(finding.case))
    if job.runner.uses_triton:  # a variable that Triton does not read is the user's own
        read = tuple(pair for pair in suspect.case.environment if reads_variable(finding.triton, pair[0]))
        suspect = replace(suspect, case=replace(suspect.case, environment=read))
    old_names = {new: old for old, new in names.items()}
    failure = _failure_of(suspect.case, job, old_names)
    suspect = replace(suspect, caveats=finding.suspect.caveats)
    return job.with_finding(replace(finding, suspect=suspect, failure=failure, others=())), old_names


def _kernel_suspect(old: Suspect, case: KernelCase, vocabulary: Vocabulary) -> tuple[Suspect, dict[str, str]]:
    configs = filter(None, [old.config, *old.configs, *old.config_arguments])
    renamer = Renamer(case, vocabulary, [text for config in configs for text in config.values()])

    def config(given: Mapping[str, str]) -> dict[str, str]:
        return {renamer.keyword(key): renamer.expression(given[key]) for key in given}

    new = renamer.case()
    suspect = Suspect(
        new,
        new.kernel,
        config=old.config and config(old.config),
        configs=[*map(config, old.configs)],
        sighting=old.sighting and old.sighting.renamed(renamer.keyword),
        derived=[*map(renamer.keyword, old.derived)],
        tuned=[*map(renamer.keyword, old.tuned)],
        config_arguments=[values and config(values) for values in old.config_arguments],
    )
    return suspect, renamer.names


def _ir_suspect(old: Suspect, case: IrCase) -> tuple[Suspect, dict[str, str]]:
    if not case.is_mlir:
        raise ReproError(
            "--anonymize renames in kernels and in MLIR, not in LLVM IR or assembly.\n"
            "Give the script or its MLIR, or run without it and read the bundle with `repro show`."
        )
    text, names = rename_in_mlir(case.text)
    return Suspect(replace(case, text=text), names.get(old.kernel or "")), names


def rename_in_mlir(text: str) -> tuple[str, dict[str, str]]:
    """Functions, values, aliases, labels, locations, comments and the texts of prints and asserts."""
    functions = (found[1] or found[2] or found[3] for found in _MLIR_FUNCTION.finditer(text))
    names = {name.strip('"'): f"kernel_{number}" for number, name in enumerate(dict.fromkeys(functions), 1)}
    values: dict[str, str] = {}
    defined = dict.fromkeys(found[1] or found[2] for found in _MLIR_ALIAS.finditer(text))
    aliases = {old: f"{old[0]}var_{at}" for at, old in enumerate(defined, 1) if not _PRINTERS_ALIAS.fullmatch(old)}

    def rename(found: re.Match[str]) -> str:
        if found["symbol"]:
            return "@" + names.get(found["symbol"].strip('"'), found["symbol"])
        if found["alias"]:
            return aliases.get(found[0], found[0])
        if found["value"]:
            return values.setdefault(found[0], f"%var_{len(values) + 1}")
        if found["string"]:
            before = text[max(0, found.start() - 200) : found.start()].rpartition("\n")[2]
            if before.endswith("sym_name = "):
                return f'"{names.get(found[0][1:-1], found[0][1:-1])}"'
            if before.endswith(("inline_asm ", "asm_string = ")):
                lines = re.sub(r"\\0A|\\n", "\n", re.sub(r"\\09|\\t", " ", found[0][1:-1]))
                code = _renamed_assembly(lines, lambda name: values.setdefault(name, f"var_{len(values) + 1}"))
                return '"' + code.replace("\n", "\\0A") + '"'
            return '"text"' if _BEFORE_USERS_STRING.search(before) else found[0]
        return ""

    return _MLIR_TOKEN.sub(rename, text), names


def _renamed_assembly(text: str, new_name: Callable[[str], str]) -> str:
    """Without its comments, and with other names for its registers and labels."""
    code = _ASSEMBLY_COMMENT.sub("", text)
    declared = " ".join(found[1] or found[2] or "" for found in _ASSEMBLY_DECLARATION.finditer(code))
    names = set(re.findall(r"(?<![.\w])[A-Za-z_]\w*(?![\w<])", declared))
    return re.sub(r"(?<![.\w])(?<!::)\w+", lambda word: new_name(word[0]) if word[0] in names else word[0], code)


def _failure_of(case: Case, job: Job, old_names: Mapping[str, str]) -> Failure:
    """Compile the renamed case for its failure, whose message may quote names."""
    old = job.finding.failure
    if not job.kind.is_quick and not old.message:
        return old  # the reduced script is verified in any case
    if new := job.runner.with_symbols(job.oracle(REPORT).answer(case).outcome).failure:
        same_check = old.kind is new.kind is Kind.FRONTEND and old.stack[:1] == new.stack[:1]
        if same_check or is_same(old, replace(new, message=restore_names(new.message, old_names))):
            return new
    raise Inconclusive(
        "With its identifiers renamed, the kernel does not fail in the same way.\n"
        "Run again without --anonymize, and read the bundle with `repro show` before you attach it."
    )


class Renamer:
    """One new name for each old one, whatever its scope, so that no use can lose its definition.

    Equal strings stay equal too. Only those that mean something to Triton are kept.
    """

    def __init__(self, case: KernelCase, vocabulary: Vocabulary, expressions: Iterable[str] = ()) -> None:
        self._case, self._vocabulary = case, vocabulary
        nodes = sorted(ast.walk(ast.parse(case.source)), key=lambda node: getattr(node, "lineno", 0))
        for text in (*(text for _, text in (*case.arguments, *case.options)), *expressions):
            with contextlib.suppress(SyntaxError):
                nodes += ast.walk(ast.parse(text, mode="eval"))
        self._imported = {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
        self._parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        declared = {name for node in nodes for name in _members_declared_by(node)}
        hooks = {name for name in declared if name.startswith("_") or name == "type"} & vocabulary.words
        used = {name for node in nodes for name in self._members_used_by(node)} - vocabulary.words - _PYTHONS_ATTRIBUTES
        self._members = declared | used
        kept = _KEPT | self._imported | (self._members & _TENSOR_ATTRIBUTES) | hooks
        self.names: dict[str, str] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        named = [(case.kernel, "kernel"), *(pair for node in nodes for pair in _named_by(node))]
        for name, kind in [*named, *((member, "var") for member in sorted(self._members))]:
            if name not in kept and not re.fullmatch(r"__\w+__", name):
                self._add(name, kind)

    def name(self, old: str) -> str:
        return self.names.get(old, old)

    def keyword(self, old: str) -> str:
        """Of the launch: a parameter of the kernel, or an option of Triton's."""
        is_option = old not in dict(self._case.arguments) and old in self._vocabulary.words
        return old if is_option or old in _KEPT else self._add(old, "arg")

    def case(self) -> KernelCase:
        case = self._case
        return replace(
            case,
            source=self._text(case.source, ast.parse(case.source)),
            kernel=self.name(case.kernel),
            arguments=tuple((self.name(name), self.expression(text)) for name, text in case.arguments),
            options=tuple((self.keyword(name), self.expression(text)) for name, text in case.options),
        )

    def expression(self, text: str) -> str:
        try:
            return self._text(text, ast.parse(text, mode="eval"))
        except SyntaxError:  # the repr of an object in an autotuner's config
            return "..."

    def _add(self, old: str, kind: str) -> str:
        if old not in self.names:
            self._counts[kind] += 1
            self.names[old] = f"{kind}_{self._counts[kind]}"
        return self.names[old]

    def _string(self, old: str) -> str:
        if _ASSEMBLY.search(old):
            return _renamed_assembly(old, lambda name: self._add(name, "var"))
        is_known = old.lower() in self._vocabulary.strings or _COMPILERS_STRING.fullmatch(old)
        is_annotation = re.fullmatch(r"\w+\.[\w.]+", old) and old.partition(".")[0] in self._imported
        return old if is_known or is_annotation else self._add(old, "text")

    def _members_used_by(self, node: ast.AST) -> Iterator[str]:
        """An object's state may be set from outside its class."""
        if isinstance(node, ast.Attribute) and not self._is_tritons(node):
            yield node.attr
        elif (
            isinstance(node, ast.Call) and called_name(node) not in STAND_IN_NAMES and self._takes_users_keywords(node)
        ):
            yield from (keyword.arg for keyword in node.keywords if keyword.arg)

    def _takes_users_keywords(self, call: ast.Call) -> bool:
        return called_name(call) in _TAKE_USERS_KEYWORDS or not self._is_tritons(call.func)

    def _text(self, source: str, tree: ast.AST) -> str:
        lines = source.encode().split(b"\n")
        edits: dict[Span, str] = {}
        pending = [tree]
        while pending:  # what a node says of its parts comes before what they say of themselves
            node = pending.pop()
            for span, text in self._edits(node, lines):
                edits.setdefault(span, text)
            is_data = isinstance(node, ast.Call) and called_name(node) == "Pointer"  # its string is a dtype
            pending += [] if is_data or isinstance(node, ast.JoinedStr) else [*ast.iter_child_nodes(node)][::-1]
        return splice(source, edits.items())

    def _formatted(self, node: ast.JoinedStr) -> str:
        """Its parts have no reliable places."""
        parts: list[ast.expr] = [
            ast.FormattedValue(
                ast.parse(self.expression(f"({ast.unparse(part.value)})"), mode="eval").body,
                part.conversion,
                part.format_spec,
            )
            if isinstance(part, ast.FormattedValue)
            else ast.Constant(self._string(ast.literal_eval(part)))
            for part in node.values
        ]
        return ast.unparse(ast.JoinedStr(parts))

    def _edits(self, node: ast.AST, lines: list[bytes]) -> Iterator[tuple[Span, str]]:
        match node:
            case ast.Name(id=name) | ast.arg(arg=name):
                yield Span.of_word(name, node.lineno, node.col_offset), self.name(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                if header := re.search(rb"\b(?:def|class)\s+", lines[node.lineno - 1]):
                    yield Span.of_word(name, node.lineno, header.end()), self.name(name)
            case ast.Attribute(attr=name) if name in self._members and not self._is_tritons(node):
                line, end = Span.of(node).end
                yield Span.of_word(name, line, end - len(name.encode())), self.name(name)
            case ast.Expr(value=ast.Constant(value=str()) as text) | ast.Assert(msg=ast.expr() as text):
                yield Span.of(text), "'text'"
            case ast.Constant(value=str() as old) if (new := self._string(old)) != old:
                yield Span.of(node), repr(new)
            case ast.Constant(value=bytes() as data):
                yield Span.of(node), repr(self._string(data.decode("latin-1")).encode("latin-1"))
            case ast.ExceptHandler(type=ast.expr() as kind, name=str() as name):
                line, end = Span.of(kind).end
                if found := re.compile(rb"\bas\s+").search(lines[line - 1], end):
                    yield Span.of_word(name, line, found.end()), self.name(name)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                span = Span.of_word(ast.unparse(node), node.lineno, node.col_offset)
                yield span, ast.unparse(type(node)([*map(self.name, names)]))
            case ast.JoinedStr():
                yield Span.of(node), self._formatted(node)
            case ast.Call():
                yield from self._edits_of_call(node)

    def _edits_of_call(self, call: ast.Call) -> Iterator[tuple[Span, str]]:
        called = called_name(call)
        if called in _TAKE_MESSAGES:
            for value in (*call.args, *(keyword.value for keyword in call.keywords)):
                if isinstance(value, ast.JoinedStr) or (isinstance(value, ast.Constant) and type(value.value) is str):
                    yield Span.of(value), "'text'"
        elif called in ("jit", "getattr", "hasattr", *_TAKE_FIELD_NAMES):
            known = self._members if called.endswith("attr") else self.names
            names = (text for text in _strings_in(call) if text.value in known)
            yield from ((Span.of(text), repr(self.name(str(text.value)))) for text in names)
        is_users = called in self.names and (isinstance(call.func, ast.Name) or called in self._members)
        for keyword in call.keywords if self._takes_users_keywords(call) else ():
            may_be_tritons = (
                keyword.arg in self._vocabulary.words and not is_users and called not in _TAKE_USERS_KEYWORDS
            )
            if keyword.arg and keyword.arg in self._parameters | self._members and not may_be_tritons:
                yield Span.of_word(keyword.arg, keyword.lineno, keyword.col_offset), self.name(keyword.arg)

    def _is_tritons(self, node: ast.expr) -> bool:
        return re.fullmatch(r"[\w.]+", text := ast.unparse(node)) is not None and text.split(".")[0] in self._imported


def _named_by(node: ast.AST) -> Iterator[tuple[str, str]]:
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
    """But for the values of a dictionary, which name nothing."""
    if isinstance(node, ast.Constant):
        return [node] if isinstance(node.value, str) else []
    parts = filter(None, node.keys) if isinstance(node, ast.Dict) else ast.iter_child_nodes(node)
    return [text for part in parts for text in _strings_in(part)]

"""Turns a jit function, and all that it refers to, into one module that imports only Triton."""

from __future__ import annotations

import ast
import builtins
import contextlib
import dataclasses
import enum
import inspect
import linecache
import numbers
import re
import sys
import textwrap
from types import ModuleType
from typing import Any

from .. import compat
from ..literals import literal_text, tuple_text
from .references import Resolver, Unspellable, bound_names, is_portable

_ALIASES = {"triton": "triton", "triton.language": "tl", "triton.experimental.gluon.language": "gl"}
_SCRIPT_NAMES = {"NoGPU", "Pointer", "TmaDescriptor", "descriptor", "os", "sys", "types", "triton", "tl"}


class StandaloneModule:
    def __init__(self, kernel: Any) -> None:
        self.gaps: list[str] = []  # what could not be carried over; harmless if the compile never reaches it
        self._taken = {*_SCRIPT_NAMES, *vars(builtins)}
        self._names: dict[object, str] = {}
        self._imports = {"triton": "import triton", "triton.language": "import triton.language as tl"}
        self._names.update({("module", "triton"): "triton", ("module", "triton.language"): "tl"})
        self._definitions: list[tuple[ast.stmt, str, int]] = []  # with its file, and what to add to its lines
        self.kernel_name = self._define_jit(kernel)
        self._kernel = self._definitions[-1][0]

    def annotate(self, parameter: str, type_name: str) -> None:
        assert isinstance(self._kernel, ast.FunctionDef)
        for argument in self._kernel.args.args:
            if argument.arg == parameter:
                argument.annotation = _expression(f"tl.{type_name}")

    def render(self) -> tuple[str, dict[int, tuple[str, int]]]:
        """The text, and for each line that starts a statement, the file and line that it came from."""
        lines = sorted(self._imports.values(), key=lambda line: (line.startswith("from"), line))
        origins = {}
        for node, file, shift in self._definitions:
            text = ast.unparse(node)
            lines += ["", ""]
            if file:
                for old, new in zip(_statements(node), _statements(ast.parse(text).body[0])):
                    origins[len(lines) + new.lineno] = (file, old.lineno + shift)
            lines += text.split("\n")
        return "\n".join(lines) + "\n", origins

    def spell(self, value: Any) -> str:
        """An expression for `value`. It adds the definitions and imports that this needs."""
        import triton.language as tl

        if isinstance(value, tl.constexpr):
            return f"tl.constexpr({self.spell(value.value)})"
        if isinstance(value, (tuple, list)) or type(value) is getattr(tl, "tuple", None):
            return self.spell_tuple(value, [self.spell(item) for item in value])
        if text := literal_text(value):
            return text
        if isinstance(value, ModuleType):
            return self._import(value)
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.spell(key)}: {self.spell(item)}" for key, item in value.items()) + "}"
        if isinstance(value, enum.Enum) or hasattr(type(value), "__members__"):
            return f"{self.spell(type(value))}.{value.name}"
        if isinstance(value, numbers.Real):  # NumPy's scalars
            return self.spell(int(value) if isinstance(value, numbers.Integral) else float(value))
        if isinstance(value, tl.pointer_type):
            return f"tl.pointer_type({self.spell(value.element_ty)})"
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = (f"{f.name}={self.spell(getattr(value, f.name))}" for f in dataclasses.fields(value) if f.init)
            return f"{self.spell(type(value))}({', '.join(fields)})"
        return self._spell_callable(_unwrap(value))

    def spell_tuple(self, value: Any, items: list[str]) -> str:
        if hasattr(value, "_fields"):
            return f"{self.spell(type(value))}({', '.join(items)})"
        return f"[{', '.join(items)}]" if isinstance(value, list) else tuple_text(items)

    def spell_global(self, name: str, value: Any, scope: dict[str, Any]) -> str:
        """Constants keep their names: whether the front end accepts one depends on how it was defined."""
        import triton.language as tl

        annotated = "constexpr" in str(scope.get("__annotations__", {}).get(name))
        if not isinstance(value, (tl.constexpr, int, float, str, list, tuple, dict, type(None))):
            return self.spell(value)
        key = (id(scope), name, id(value))
        if key not in self._names:
            text = self.spell(value)
            if annotated and not isinstance(value, tl.constexpr) and compat.accepts_annotated_globals():
                text = f"tl.constexpr({text})"  # the spelling that every release accepts
            self._define_text(key, name, text)
        return self._names[key]

    def _spell_callable(self, value: Any) -> str:
        if id(value) in self._names:
            return self._names[id(value)]
        if public := self._public_name(value):
            return public
        if compat.is_jit(value):
            return self._define_jit(value)
        if isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
            factory = f"{self._import_by_name('collections')}.namedtuple"
            defaults = self.spell(list(getattr(value, "_field_defaults", {}).values()))
            text = f"{factory}({value.__name__!r}, {list(value._fields)!r}, defaults={defaults})"
            return self._define_text(id(value), value.__name__, text.replace(", defaults=[]", ""))
        if isinstance(value, enum.EnumMeta):
            base = "IntEnum" if issubclass(value, int) else "Enum"
            members = self.spell({name: member.value for name, member in vars(value)["_member_map_"].items()})
            text = f"{self._import_by_name('enum')}.{base}({value.__name__!r}, {members})"
            return self._define_text(id(value), value.__name__, text)
        if (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__.partition(".")[0] != "torch":
            return self._define_from_file(value)
        raise Unspellable(f"a {type(value).__module__}.{type(value).__name__} cannot be written as source")

    def _public_name(self, value: Any) -> str | None:
        """How Triton or the standard library exports `value`, if they do."""
        home, name = str(getattr(value, "__module__", "")), getattr(value, "__name__", "")
        if not is_portable(home):
            return None
        gluon = ["triton.experimental.gluon.language"] if "gluon" in home else []
        public = home.split("._")[0]
        for module in map(sys.modules.get, [*gluon, "triton.language", "triton", public, home]):
            exported = vars(module) if module else {}
            found = name if exported.get(name) is value else next((k for k, v in exported.items() if v is value), None)
            if module and found:
                return found if module is builtins else f"{self._import(module)}.{found}"
        return None

    def _import(self, module: ModuleType) -> str:
        if not is_portable(module.__name__):
            raise Unspellable(f"it needs the module {module.__name__}")
        return self._import_by_name(module.__name__)

    def _import_by_name(self, module: str) -> str:
        key = ("module", module)
        if key not in self._names:
            parent, _, last = module.rpartition(".")
            alias = self._claim(key, _ALIASES.get(module, last))
            line = f"from {parent} import {last}" if parent else f"import {last}"
            self._imports[module] = line if alias == last else f"{line} as {alias}"
        return self._names[key]

    def _claim(self, key: object, wanted: str) -> str:
        wanted = re.sub(r"\W", "_", wanted)
        name, number = wanted, 1
        while name in self._taken:
            number += 1
            name = f"{wanted}_{number}"
        self._taken.add(name)
        self._names[key] = name
        return name

    def _define_text(self, key: object, wanted: str, text: str) -> str:
        name = self._claim(key, wanted)
        self._definitions.append((ast.parse(f"{name} = {text}").body[0], "", 0))
        return name

    def _define_jit(self, function: Any) -> str:
        node = ast.parse(function.src).body[0]
        assert isinstance(node, ast.FunctionDef)
        node.name = self._claim(id(function), node.name)
        local_names = bound_names(node)
        self._taken |= local_names
        if ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass(lineno=node.lineno)]
        resolver = Resolver(self, function.fn, local_names)
        node.body = [resolver.visit(statement) for statement in node.body]
        self._rewrite_parameters(node, function, resolver)
        node.decorator_list, node.returns = [_expression(self._decorator(function))], None
        code = function.fn.__code__
        self._definitions.append((node, code.co_filename, _line_of_def(code) - 1))
        return node.name

    def _rewrite_parameters(self, node: ast.FunctionDef, function: Any, resolver: Resolver) -> None:
        for argument in [*node.args.args, *node.args.kwonlyargs]:
            annotation = function.signature.parameters[argument.arg].annotation
            if argument.annotation is None:
                continue
            if "constexpr" in str(annotation):
                argument.annotation = _expression("tl.constexpr")
            elif isinstance(annotation, str):
                argument.annotation = ast.Constant(annotation)
            else:
                argument.annotation = None
                with contextlib.suppress(Unspellable):  # torch.Tensor means nothing to the compiler
                    argument.annotation = _expression(self.spell(annotation))
        node.args.defaults = [resolver.visit(default) for default in node.args.defaults]
        node.args.kw_defaults = [default and resolver.visit(default) for default in node.args.kw_defaults]

    def _decorator(self, function: Any) -> str:
        module, name = compat.jit_decorator(function)
        settings = [f"{flag}=True" for flag in ("noinline", "debug") if getattr(function, flag, None)]
        for flag in ("do_not_specialize", "do_not_specialize_on_alignment"):
            if names := [p.name for p in getattr(function, "params", ()) if getattr(p, flag, False)]:
                settings.append(f"{flag}={names!r}")
        return f"{self._import_by_name(module)}.{name}" + (f"({', '.join(settings)})" if settings else "")

    def _define_from_file(self, value: Any) -> str:
        """A plain function or class, such as a library's own builtin or aggregate, with its decorators."""
        try:
            lines, first = inspect.getsourcelines(value)
            node = ast.parse(textwrap.dedent("".join(lines))).body[0]
        except (OSError, TypeError, SyntaxError):
            node = None
        if not isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            raise Unspellable(f"the source of {value.__qualname__} cannot be read")
        node.name = self._claim(id(value), node.name)
        Resolver(self, inspect.unwrap(value), bound_names(node)).visit(node)
        self._definitions.append((node, inspect.getsourcefile(value) or "", first - 1))
        return node.name


def _unwrap(value: Any) -> Any:
    """The jit function under an autotuner, heuristics, or a library's own wrapper."""
    inner = value
    for _ in range(8):
        if compat.is_jit(inner):
            return inner
        inner = getattr(inner, "fn", None)
    return value


def _line_of_def(code: Any) -> int:
    """`co_firstlineno` is the line of the first decorator."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    return int(code.co_firstlineno + next((i for i, line in enumerate(lines) if re.match(r"\s*def\s", line)), 0))


def _statements(node: ast.AST) -> list[ast.stmt]:
    found = [node] if isinstance(node, ast.stmt) else []
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            found += _statements(child)
    return found


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body

"""Turns a jit function, and all that it refers to, into one module that imports only Triton."""

from __future__ import annotations

import ast
import builtins
import contextlib
import enum
import inspect
import re
import sys
from types import ModuleType
from typing import Any

from ..shared import compat
from ..shared.literals import literal_text, tuple_text
from ..shared.syntax import statements
from . import patches, sources
from .references import Resolver, Unspellable, bound_names, expression, is_portable, scope_of
from .values import spell_generated_class, spell_object, spell_tuple

_ALIASES = {"triton": "triton", "triton.language": "tl", "triton.experimental.gluon.language": "gl"}
_SCRIPT_NAMES = {"NoGPU", "Pointer", "TmaDescriptor", "descriptor", "os", "sys", "types", "triton", "tl"}
# What a subclass of JITFunction can override to compile something else than its source and arguments say.
_FRONT_END_METHODS = {"parse", "create_binder", "_pack_args", "_do_compile"}


class StandaloneModule:
    def __init__(self, kernel: Any) -> None:
        self.gaps: list[str] = []  # what could not be carried over; harmless if the compile never reaches it
        self._taken = {*_SCRIPT_NAMES, *vars(builtins)}
        self._locals: set[str] = set()
        self._names: dict[object, str] = {}
        self._named: list[object] = []  # kept alive, since `_names` knows them by their ids
        self._imports = {"triton": "import triton", "triton.language": "import triton.language as tl"}
        self._names.update({("module", "triton"): "triton", ("module", "triton.language"): "tl"})
        self._definitions: list[ast.stmt] = []
        self.kernel_name = self._define_jit(kernel)
        self._kernel = self._definitions[-1]

    def name_in_ir(self, symbol: str) -> None:
        """Keeps a name from `repr=` if it is one that a tool may refuse."""
        assert isinstance(self._kernel, ast.FunctionDef)
        if not re.fullmatch(r"[\w.<>]*\b[A-Za-z_]\w*", symbol, re.ASCII):
            decorator = self._kernel.decorator_list[0]
            call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
            call.keywords.append(ast.keyword("repr", expression(f"lambda _: {symbol!r}")))
            self._kernel.decorator_list = [call]

    def annotate(self, parameter: str, type_name: str) -> None:
        assert isinstance(self._kernel, ast.FunctionDef)
        for argument in self._kernel.args.args:
            if argument.arg == parameter:
                argument.annotation = expression(f"tl.{type_name}")

    def render(self) -> tuple[str, dict[int, tuple[str, int]]]:
        """The text, and for each line that starts a statement, the file and line that it came from."""
        lines = sorted(self._imports.values(), key=lambda line: (line.startswith("from"), line))
        origins = {}
        for node in self._definitions:
            text = ast.unparse(ast.fix_missing_locations(node))
            lines += ["", ""]
            for old, new in zip(statements(node), statements(ast.parse(text).body[0])):
                if hasattr(old, "origin"):
                    origins[len(lines) + new.lineno] = old.origin
            lines += text.split("\n")
        return "\n".join(lines) + "\n", origins

    def spell(self, value: Any) -> str:
        """An expression for `value`. It adds the definitions and imports that this needs."""
        import triton.language as tl

        if type(value) is tl.constexpr:
            return f"tl.constexpr({self.spell(value.value)})"
        if isinstance(value, tuple):
            return spell_tuple(value, [self.spell(item) for item in value], self)
        if type(value) is getattr(tl, "tuple", None) and not value.type.fields:
            return tuple_text([self.spell(item) for item in value])
        if not isinstance(value, (list, tl.constexpr)) and (text := literal_text(value)):
            return text
        if isinstance(value, ModuleType):
            return self._import(value)
        if type(value) is tl.pointer_type and vars(value) == vars(tl.pointer_type(value.element_ty)):
            return f"tl.pointer_type({self.spell(value.element_ty)})"
        if name := self._names.get(id(value)) or (callable(value) and self._public_name(value)):
            return name
        if compat.is_jit(value) and hasattr(value, "fn"):
            return self._define_jit(value)
        if not (inspect.isfunction(value) or inspect.isclass(value)):
            return spell_object(value, self)
        if value.__module__.partition(".")[0] == "torch":
            raise Unspellable(f"{value.__module__}.{value.__name__} cannot be written as source")
        self._named.append(value)
        return self._define_class(value) if inspect.isclass(value) else self._define_function(value)

    def spell_global(self, name: str, value: Any, scope: dict[str, Any]) -> str:
        """Constants keep their names: whether the front end accepts one depends on how it was defined."""
        import triton.language as tl

        key = (name, id(value))
        if key not in self._names:
            text = self.spell(value)
            is_constant = isinstance(value, (tl.constexpr, int, float, str, list, tuple, dict, type(None)))
            if not is_constant and (text.isidentifier() or self._suits_a_kernel(value, text)):
                return text
            annotated = "constexpr" in str(scope.get("__annotations__", {}).get(name))
            if annotated and not isinstance(value, tl.constexpr) and compat.accepts_annotated_globals():
                text = f"tl.constexpr({text})"  # the spelling that every release accepts
            self._define_text(key, name, text)
            self._named.append(value)
        return self._names[key]

    def spell_in_kernel(self, name: str, value: Any) -> str:
        """A kernel may take any value from a module or as a default, but few from a global or by a constructor."""
        import triton.language as tl

        text = self.spell(value)
        if self._suits_a_kernel(value, text):
            return text
        text = text if isinstance(value, tl.constexpr) else f"tl.constexpr({text})"
        return self._names.get(text) or self._define_text(text, name, text)

    def define_helper(self, text: str) -> str:
        if text not in self._names:
            node = ast.parse(text).body[0]
            assert isinstance(node, ast.FunctionDef)
            node.name = self._claim(text, node.name)
            self._definitions.append(node)
        return self._names[text]

    def alias(self, name: str) -> str:
        """Another name for one of ours, where a function's own variable hides it."""
        return self._define_text(object(), name, name)

    def _suits_a_kernel(self, value: Any, text: str) -> bool:
        """Whether `text` may stand in a kernel as it is."""
        marked = any(hasattr(value, mark) for mark in ("__triton_builtin__", "__triton_aggregate__", "_fields"))
        if text.isidentifier() and (marked or compat.is_jit(value)):
            return True
        names = {node.id for node in ast.walk(expression(text)) if isinstance(node, ast.Name)}
        return names <= {"float", *(self._names["module", module] for module in self._imports)}

    def _public_name(self, value: Any) -> str | None:
        """How Triton or the standard library exports `value`, if they do."""
        home, name = str(getattr(value, "__module__", "")), getattr(value, "__name__", "")
        if inspect.isfunction(value) and not is_portable(value.__globals__.get("__name__", "")):
            return None  # it only wraps one of theirs
        if not is_portable(home):
            return None
        gluon = ["triton.experimental.gluon.language"] if "gluon" in home else []
        public = home.split("._")[0]
        for module in map(sys.modules.get, [*gluon, "triton.language", "triton", public, home]):
            exported = vars(module) if module else {}
            found = name if exported.get(name) is value else next((k for k, v in exported.items() if v is value), None)
            if module and found and not patches.is_patched(module, found):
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
        while name in self._taken or name in self._locals:
            number += 1
            name = f"{wanted}_{number}"
        self._taken.add(name)
        self._names[key] = name
        return name

    def _define_text(self, key: object, wanted: str, text: str) -> str:
        name = self._claim(key, wanted)
        self._definitions.append(ast.parse(f"{name} = {text}").body[0])
        return name

    def _define_jit(self, function: Any) -> str:
        node = sources.jit_definition(function)
        node.name = self._claim(id(function), node.name)
        for owner in (function, *(kind for kind in type(function).__mro__ if not is_portable(kind.__module__))):
            self.gaps += [
                f"`{node.name}` has a `{name}` of its own" for name in sorted(_FRONT_END_METHODS & {*vars(owner)})
            ]
        if ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
        module, decorator = compat.jit_decorator(function)
        scope = compat.visible_names(function) if decorator == "jit" else scope_of(function.fn)
        self._rewrite_function(node, function.signature, scope, in_kernel=decorator == "jit")
        node.decorator_list = [expression(self._decorator(function, f"{self._import_by_name(module)}.{decorator}"))]
        self._definitions.append(node)
        return node.name

    def _rewrite_function(
        self, node: Any, signature: inspect.Signature, scope: dict[str, Any], in_kernel: bool
    ) -> None:
        """Defaults and annotations are those that `def` computed: the names in them may have been bound anew."""
        given = node.args
        arguments = [
            each for each in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if each
        ]
        if [argument.arg for argument in arguments] != list(signature.parameters):
            raise Unspellable(
                f"the source of `{getattr(node, 'name', 'lambda')}` has other parameters than it was defined with"
            )
        local_names = bound_names(node)
        self._locals |= local_names
        if in_kernel:
            self._keep_hidden_globals(local_names - {*signature.parameters}, scope)
        resolver = Resolver(self, scope, local_names | {"__class__"}, in_kernel)
        node.body = (
            [resolver.visit(each) for each in node.body] if isinstance(node.body, list) else resolver.visit(node.body)
        )
        given.defaults, given.kw_defaults, node.returns = [], [], None
        for argument, parameter in zip(arguments, signature.parameters.values()):
            argument.annotation = self._annotation(parameter) if in_kernel else None
            default = None
            if parameter.default is not parameter.empty:
                default = self._default(parameter, in_kernel)
            if parameter.kind is parameter.KEYWORD_ONLY:
                given.kw_defaults.append(default)
            elif default:
                given.defaults.append(default)

    def _default(self, parameter: inspect.Parameter, in_kernel: bool) -> ast.expr:
        try:
            value = parameter.default
            return expression(self.spell_in_kernel(parameter.name, value) if in_kernel else self.spell(value))
        except Unspellable as reason:
            self.gaps.append(f"the default of `{parameter.name}`: {reason}")
            return expression("...")

    def _keep_hidden_globals(self, local_names: set[str], scope: dict[str, Any]) -> None:
        """Unlike Python, Triton reads a global until the kernel's own variable of that name has been assigned."""
        import triton.language as tl

        for name in sorted(local_names & scope.keys()):
            value, annotation = scope[name], scope.get("__annotations__", {}).get(name)
            if isinstance(value, (tl.constexpr, tl.dtype)) or "constexpr" in str(annotation):
                self._locals.discard(name)
                with contextlib.suppress(Unspellable):
                    text = self.spell_global(name, value, scope)
                    if text != name and name not in self._taken:
                        text = self._define_text((name, id(value)), name, text)
                if self._names.get((name, id(value))) != name:
                    self.gaps.append(f"`{name}` is both a variable and a global")
                self._locals.add(name)

    def _annotation(self, parameter: inspect.Parameter) -> ast.expr | None:
        annotation = parameter.annotation
        if "constexpr" in str(annotation):
            return expression("tl.constexpr")
        if annotation is not parameter.empty:
            with contextlib.suppress(Unspellable):  # torch.Tensor means nothing to the compiler
                return expression(self.spell(annotation))
        return None

    def _decorator(self, function: Any, name: str) -> str:
        settings = [f"{flag}=True" for flag in ("noinline", "debug") if getattr(function, flag, None)]
        for flag in ("do_not_specialize", "do_not_specialize_on_alignment"):
            if names := [p.name for p in getattr(function, "params", ()) if getattr(p, flag, False)]:
                settings.append(f"{flag}={names!r}")
        return name + (f"({', '.join(settings)})" if settings else "")

    def _define_function(self, value: Any) -> str:
        """A plain function, such as a library's own builtin. A wrapper is a function like any other."""
        by_triton = hasattr(value, "__wrapped__") and is_portable(value.__globals__.get("__name__", ""))
        function = inspect.unwrap(value) if by_triton else value
        node = sources.function_definition(function)
        name = self._claim(id(value), getattr(node, "name", "function"))
        scope = scope_of(function)
        self._rewrite_function(node, inspect.signature(function, follow_wrapped=False), scope, in_kernel=False)
        if isinstance(node, ast.Lambda):
            self._definitions.append(ast.parse(f"{name} = {ast.unparse(node)}").body[0])
            return name
        if by_triton and not node.decorator_list:
            raise Unspellable(f"{value.__qualname__} was wrapped after its definition")
        node.name = name
        node.decorator_list = [Resolver(self, scope, set()).visit(each) for each in node.decorator_list if by_triton]
        self._definitions.append(node)
        for attribute, item in {} if by_triton else vars(value).items():
            self._definitions.append(ast.parse(f"{name}.{attribute} = {self.spell(item)}").body[0])
        return name

    def _define_class(self, value: Any) -> str:
        """With the attributes that it has now, which need not be those that its source gives it."""
        if text := spell_generated_class(value, self):
            return self._define_text(id(value), value.__name__, text)
        kind = compat.class_as_written(value)
        node = sources.class_definition(kind)
        node.name = self._claim(id(value), node.name)
        members = vars(kind)
        methods = {name: function for name, member in members.items() if (function := sources.own_method(kind, member))}
        scope = dict(getattr(sys.modules.get(kind.__module__), "__dict__", {}))
        for function in methods.values():
            scope.update(scope_of(function))
        written = {name for each in node.body for name in _names_defined(each)}
        outer, inner = Resolver(self, scope, set()), Resolver(self, scope, written)
        bases = members.get("__orig_bases__", kind.__bases__)
        if len(bases) == len(node.bases) and all(isinstance(base, type) for base in bases):
            node.bases = [expression(self.spell(base)) for base in bases]
        else:
            node.bases = [outer.visit(base) for base in node.bases]
        node.keywords = [outer.visit(keyword) for keyword in node.keywords]
        node.decorator_list = [outer.visit(decorator) for decorator in node.decorator_list]
        node.body = [self._rewrite_member(each, kind, methods, inner) for each in node.body]
        self._definitions.append(node)
        for name, member in members.items():
            is_method = any(isinstance(each, ast.FunctionDef) and each.name == name for each in node.body)
            is_generated = name.startswith("_") or inspect.isdatadescriptor(member) or isinstance(member, value)
            if name not in methods and (is_method or not (name in written or is_generated)):
                self._definitions.append(ast.parse(f"{node.name}.{name} = {self.spell(member)}").body[0])
        return str(node.name)

    def _rewrite_member(self, node: Any, kind: type, methods: dict[str, Any], resolver: Resolver) -> Any:
        names = _names_defined(node)
        member = vars(kind).get(names[0], node) if len(names) == 1 else node
        if isinstance(node, ast.FunctionDef):
            function = methods.get(node.name)
            if function and sources.first_line(node) == function.__code__.co_firstlineno:
                if compat.is_jit(member):
                    node.body = sources.jit_definition(member).body
                is_kernel = compat.is_jit(member) and compat.jit_decorator(member)[1] == "jit"
                node.decorator_list = [resolver.visit(each) for each in node.decorator_list]
                self._rewrite_function(node, inspect.signature(function), scope_of(function), is_kernel)
                return node
            return resolver.within(node).visit(node)
        declared = isinstance(node, ast.AnnAssign) and vars(kind).get("__annotations__", {}).get("".join(names))
        if isinstance(declared, str) and not re.search("ClassVar|InitVar|KW_ONLY", declared):  # a dataclass reads those
            node.annotation = ast.Constant(declared)
        if isinstance(kind, enum.EnumMeta) and names and names[0] in vars(kind)["_member_map_"]:
            member = node if {"__new_member__", "__init__"} & methods.keys() else getattr(kind, names[0]).value
        is_field = isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Call)  # `field(...)` says more
        if (
            member is not node
            and getattr(node, "value", None)
            and not is_field
            and not inspect.isdatadescriptor(member)
        ):
            text, node.value = self.spell(member), ast.Constant(None)
            resolver.visit(node).value = expression(text)
            return node
        return resolver.visit(node)


def _names_defined(node: ast.stmt) -> list[str]:
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return [node.name]
    targets = getattr(node, "targets", None) or [getattr(node, "target", ast.Pass())]
    return [each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]

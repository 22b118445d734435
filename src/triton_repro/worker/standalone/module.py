"""Turns a jit function, and all that it refers to, into one module that imports only Triton."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import re
import sys
from types import ModuleType
from typing import Any

from ..shared import compat
from ..shared.literals import literal_text, tuple_text
from ..shared.origins import package_of
from . import patches, sources
from .classes import ClassCopy
from .namespace import Namespace, Origins
from .references import Resolver, bound_names, scope_of
from .values import generated_class_source, object_source, tuple_source
from .writer import CannotWriteAsSource, Scope, expression, is_portable, statement

# What a subclass of JITFunction can override to compile something else than its source and arguments say.
_FRONT_END_METHODS = {"parse", "create_binder", "_pack_args", "_do_compile"}


class StandaloneModule:
    def __init__(self, kernel: Any) -> None:
        self.gaps: list[str] = []  # what could not be carried over; harmless if the compile never reaches it
        self._names = Namespace()
        self._kept_alive: list[object] = []  # `_names` knows these by their ids
        self.kernel_name = self._define_jit(kernel)
        node = self._names.definitions[-1]
        assert isinstance(node, ast.FunctionDef)
        self._kernel = node

    def name_in_ir(self, symbol: str) -> None:
        """Keep a name from `repr=` if it is one that a tool may refuse."""
        if not re.fullmatch(r"[\w.<>]*\b[A-Za-z_]\w*", symbol, re.ASCII):
            decorator = self._kernel.decorator_list[0]
            call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
            call.keywords.append(ast.keyword("repr", expression(f"lambda _: {symbol!r}")))
            self._kernel.decorator_list = [call]

    def annotate(self, parameter: str, type_name: str) -> None:
        """Annotate one of the kernel's parameters with a member of `tl`."""
        for argument in self._kernel.args.args:
            if argument.arg == parameter:
                argument.annotation = expression(f"tl.{type_name}")

    def render(self) -> tuple[str, Origins]:
        """Return the module's text, and where its lines came from."""
        return self._names.render()

    def to_source(self, value: Any) -> str:
        """Return an expression for `value`, and add the definitions and imports that it needs."""
        if text := self._anonymous_source(value) or self._known_name(value):
            return text
        if compat.is_jit(value) and hasattr(value, "fn"):
            return self._define_jit(value)
        if not (inspect.isfunction(value) or inspect.isclass(value)):
            return object_source(value, self)
        if package_of(value.__module__) == "torch":
            raise CannotWriteAsSource(f"{value.__module__}.{value.__name__} cannot be written as source")
        self._kept_alive.append(value)
        return self._define_class(value) if inspect.isclass(value) else self._define_function(value)

    def global_source(self, name: str, value: Any, scope: Scope) -> str:
        """Return an expression for a global.

        A constant stays a global, since whether the front end accepts one depends on how it was defined.
        """
        import triton.language as tl

        key = (name, id(value))
        if known := self._names.name_of(key):
            return known
        text = self.to_source(value)
        is_constant = isinstance(value, (tl.constexpr, int, float, str, list, tuple, dict, type(None)))
        if not is_constant and (text.isidentifier() or self._suits_a_kernel(value, text)):
            return text
        is_annotated = _is_annotated_as_constexpr(name, scope)
        if is_annotated and not isinstance(value, tl.constexpr) and compat.accepts_annotated_globals():
            text = f"tl.constexpr({text})"  # the form that every release accepts
        self._kept_alive.append(value)
        return self._names.assign(key, name, text)

    def source_in_kernel(self, name: str, value: Any) -> str:
        """Return an expression that a kernel accepts. It may be a new global, which is then called `name`.

        A kernel may take any value from a module or as a default, but few from a global or by a constructor.
        """
        import triton.language as tl

        text = self.to_source(value)
        if self._suits_a_kernel(value, text):
            return text
        if not isinstance(value, tl.constexpr):
            text = f"tl.constexpr({text})"
        return self._names.name_of(text) or self._names.assign(text, name, text)

    def define_helper(self, text: str) -> str:
        """Add a function of ours once, and return its name."""
        if known := self._names.name_of(text):
            return known
        node = statement(text)
        assert isinstance(node, ast.FunctionDef)
        node.name = self._names.claim(text, node.name)
        self._names.definitions.append(node)
        return node.name

    def alias(self, name: str) -> str:
        """Return another name for one of our globals, for use where a function's own variable hides it."""
        return self._names.assign(object(), name, name)

    def rewrite_function(self, node: Any, signature: inspect.Signature, scope: Scope, *, in_kernel: bool) -> None:
        """Change a function or a lambda so that it refers only to what this module defines."""
        if [argument.arg for argument in _parameters_of(node)] != list(signature.parameters):
            name = getattr(node, "name", "lambda")
            raise CannotWriteAsSource(f"the source of `{name}` has other parameters than it was defined with")
        local_names = bound_names(node)
        self._names.locals |= local_names
        if in_kernel:
            self._keep_hidden_globals(local_names - {*signature.parameters}, scope)
        resolver = Resolver(self, scope, local_names | {"__class__"}, in_kernel=in_kernel)
        if isinstance(node, ast.Lambda):
            node.body = resolver.visit(node.body)
        else:
            node.body = [resolver.visit(each) for each in node.body]
        self._rewrite_parameters(node, signature, in_kernel=in_kernel)

    def _anonymous_source(self, value: Any) -> str | None:
        """Return source for a literal, a tuple, a module or a thin wrapper of Triton's. Return None for the rest."""
        import triton.language as tl

        if type(value) is tl.constexpr:
            return f"tl.constexpr({self.to_source(value.value)})"
        if isinstance(value, tuple):
            return tuple_source(value, [self.to_source(item) for item in value], self)
        if compat.is_plain_tuple(value):
            return tuple_text([self.to_source(item) for item in value])
        if not isinstance(value, (list, tl.constexpr)) and (text := literal_text(value)):
            return text
        if isinstance(value, ModuleType):
            return self._import(value)
        if type(value) is tl.pointer_type and vars(value) == vars(tl.pointer_type(value.element_ty)):
            return f"tl.pointer_type({self.to_source(value.element_ty)})"
        return None

    def _known_name(self, value: Any) -> str | None:
        """Return the name that `value` already has here, or that Triton or the standard library exports it by."""
        if name := self._names.name_of(id(value)):
            return name
        if not callable(value):
            return None
        for module in _possible_exporters(value):
            name = _name_in(module, value)
            if name and not patches.is_patched(module, name):
                return name if module is builtins else f"{self._import(module)}.{name}"
        return None

    def _suits_a_kernel(self, value: Any, text: str) -> bool:
        """Tell whether `text` may stand in a kernel as it is."""
        is_named_tuple = hasattr(value, "_fields")
        is_kernel_code = hasattr(value, "__triton_builtin__") or compat.is_aggregate(value) or compat.is_jit(value)
        if text.isidentifier() and (is_named_tuple or is_kernel_code):
            return True
        nodes = list(ast.walk(expression(text)))
        if any(isinstance(node, ast.keyword) for node in nodes):
            return False  # a release that lacks our keyword must fail outside the kernel, where it is not blamed
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        return names <= {"float", *self._names.module_names()}

    def _import(self, module: ModuleType) -> str:
        if not is_portable(module.__name__):
            raise CannotWriteAsSource(f"it needs the module {module.__name__}")
        return self._names.import_module(module.__name__)

    def _define_jit(self, function: Any) -> str:
        node = sources.jit_definition(function)
        node.name = self._names.claim(id(function), node.name)
        self.gaps += [f"`{node.name}` has a `{name}` of its own" for name in _overridden_methods(function)]
        if ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
        module, decorator = compat.jit_decorator(function)
        is_kernel = decorator == "jit"
        scope = compat.visible_names(function) if is_kernel else scope_of(function.fn)
        self.rewrite_function(node, function.signature, scope, in_kernel=is_kernel)
        decorator = f"{self._names.import_module(module)}.{decorator}"
        if settings := compat.jit_settings(function):
            decorator += f"({', '.join(settings)})"
        node.decorator_list = [expression(decorator)]
        self._names.definitions.append(node)
        return node.name

    def _define_function(self, value: Any) -> str:
        """Define a plain function, such as a library's own builtin. The user's wrapper is a function like any other."""
        is_wrapped_by_triton = hasattr(value, "__wrapped__") and is_portable(value.__globals__.get("__name__", ""))
        function = inspect.unwrap(value) if is_wrapped_by_triton else value
        node = sources.function_definition(function)
        name = self._names.claim(id(value), getattr(node, "name", "function"))
        scope = scope_of(function)
        self.rewrite_function(node, inspect.signature(function, follow_wrapped=False), scope, in_kernel=False)
        definitions = self._names.definitions
        if isinstance(node, ast.Lambda):
            definitions.append(statement(f"{name} = {ast.unparse(node)}"))
            return name
        node.name = name
        if is_wrapped_by_triton:
            if not node.decorator_list:
                raise CannotWriteAsSource(f"{value.__qualname__} was wrapped after its definition")
            node.decorator_list = [Resolver(self, scope, set()).visit(each) for each in node.decorator_list]
            definitions.append(node)
            return name
        node.decorator_list = []
        definitions.append(node)
        for attribute, item in vars(value).items():
            definitions.append(statement(f"{name}.{attribute} = {self.to_source(item)}"))
        return name

    def _define_class(self, value: Any) -> str:
        if text := generated_class_source(value, self):
            return self._names.assign(id(value), value.__name__, text)
        copy = ClassCopy(value, self)
        name = copy.node.name = self._names.claim(id(value), copy.node.name)
        copy.rewrite()
        self._names.definitions.append(copy.node)
        for assignment in copy.later_assignments():  # each may add definitions that must come before it
            self._names.definitions.append(assignment)
        return name

    def _rewrite_parameters(self, node: Any, signature: inspect.Signature, *, in_kernel: bool) -> None:
        """Write the defaults and annotations that `def` computed. The names in its source may have been bound anew."""
        node.args.defaults = []
        node.args.kw_defaults = []
        node.returns = None
        for argument, parameter in zip(_parameters_of(node), signature.parameters.values()):
            argument.annotation = self._annotation(parameter) if in_kernel else None
            default = self._default(parameter, in_kernel=in_kernel)
            if parameter.kind is parameter.KEYWORD_ONLY:
                node.args.kw_defaults.append(default)
            elif default:
                node.args.defaults.append(default)

    def _annotation(self, parameter: inspect.Parameter) -> ast.expr | None:
        annotation = parameter.annotation
        if "constexpr" in str(annotation):
            return expression("tl.constexpr")
        if annotation is not parameter.empty:
            with contextlib.suppress(CannotWriteAsSource):  # torch.Tensor means nothing to the compiler
                return expression(self.to_source(annotation))
        return None

    def _default(self, parameter: inspect.Parameter, *, in_kernel: bool) -> ast.expr | None:
        value = parameter.default
        if value is parameter.empty:
            return None
        try:
            return expression(self.source_in_kernel(parameter.name, value) if in_kernel else self.to_source(value))
        except CannotWriteAsSource as reason:
            self.gaps.append(f"the default of `{parameter.name}`: {reason}")
            return expression("...")

    def _keep_hidden_globals(self, local_names: set[str], scope: Scope) -> None:
        """Define the globals that have the name of a kernel's variable.

        Unlike Python, Triton reads such a global until the variable has been assigned.
        """
        import triton.language as tl

        for name in sorted(local_names & scope.keys()):
            value = scope[name]
            if not (isinstance(value, (tl.constexpr, tl.dtype)) or _is_annotated_as_constexpr(name, scope)):
                continue
            key = (name, id(value))
            self._names.locals.discard(name)
            with contextlib.suppress(CannotWriteAsSource):
                text = self.global_source(name, value, scope)
                if text != name and name not in self._names.taken:
                    self._names.assign(key, name, text)
            if self._names.name_of(key) != name:
                self.gaps.append(f"`{name}` is both a variable and a global")
            self._names.locals.add(name)


def _parameters_of(node: Any) -> list[ast.arg]:
    given = node.args
    return [each for each in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if each]


def _is_annotated_as_constexpr(name: str, scope: Scope) -> bool:
    return "constexpr" in str(scope.get("__annotations__", {}).get(name))


def _possible_exporters(value: Any) -> list[ModuleType]:
    """Return the modules of Triton or the standard library that may export `value`, the most public first."""
    home = str(getattr(value, "__module__", ""))
    if inspect.isfunction(value) and not is_portable(value.__globals__.get("__name__", "")):
        return []  # it only wraps one of theirs
    if not is_portable(home):
        return []
    names = ["triton.language", "triton", home.split("._")[0], home]
    if "gluon" in home:
        names.insert(0, "triton.experimental.gluon.language")
    return [module for module in map(sys.modules.get, names) if module]


def _name_in(module: ModuleType, value: Any) -> str | None:
    own_name = getattr(value, "__name__", "")
    if vars(module).get(own_name) is value:
        return own_name
    return next((name for name, member in vars(module).items() if member is value), None)


def _overridden_methods(function: Any) -> list[str]:
    """Return the methods of the front end that the user has replaced, on a jit function or in its class."""
    own_classes = [kind for kind in type(function).__mro__ if not is_portable(kind.__module__)]
    return [name for owner in (function, *own_classes) for name in sorted(_FRONT_END_METHODS & {*vars(owner)})]

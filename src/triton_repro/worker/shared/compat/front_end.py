"""Jit functions, and the source objects that `compile` takes."""

from __future__ import annotations

import inspect
from types import SimpleNamespace
from typing import Any, NamedTuple

from .modules import code_generator, compiler_module, jit_module

Path = tuple[int, ...]  # the index of an argument, then of an element in that tuple, and so on


class SourceFacts(NamedTuple):
    signature: dict[str, Any]  # the type of each argument, by name
    constants: dict[Path, Any]
    hints: dict[Path, set[str]]  # such as tt.divisibility


def is_jit(value: object) -> bool:
    """Tell whether Triton compiles `value` from source, as it does kernels, helpers and constexpr functions."""
    jit = jit_module()
    return isinstance(value, getattr(jit, "JITCallable", jit.JITFunction))


def is_aggregate(value: object) -> bool:
    return hasattr(value, "__triton_aggregate__")


def is_plain_tuple(value: Any) -> bool:
    """Tell whether `value` is a `tl.tuple` with no field names. Earlier releases have no such class."""
    import triton.language as tl

    return type(value) is getattr(tl, "tuple", None) and not value.type.fields


def jit_decorator(function: Any) -> tuple[str, str]:
    """Return the module and name of the decorator that made `function`."""
    if not isinstance(function, jit_module().JITFunction):
        return "triton", "constexpr_function"
    if hasattr(function, "is_gluon") and function.is_gluon():
        return "triton.experimental.gluon", "jit"
    return "triton", "jit"


def jit_settings(function: Any) -> list[str]:
    """Return the keyword arguments that `@triton.jit` was given, as source."""
    settings = [f"{flag}=True" for flag in ("noinline", "debug") if getattr(function, flag, None)]
    for flag in ("do_not_specialize", "do_not_specialize_on_alignment"):
        if names := [each.name for each in getattr(function, "params", ()) if getattr(each, flag, False)]:
            settings.append(f"{flag}={names!r}")
    return settings


def accepts_annotated_globals() -> bool:
    """Tell whether a kernel may read `X: tl.constexpr = 1`. Later releases want `X = tl.constexpr(1)`."""
    check = getattr(code_generator().CodeGenerator, "_is_constexpr_global", None)
    return check is not None and "__annotations__" in check.__code__.co_consts


def visible_names(function: Any) -> dict[str, Any]:
    """Return what a jit function's source can refer to. Earlier releases do not look into its closure."""
    if hasattr(function, "get_capture_scope"):
        return dict(function.get_capture_scope())
    return dict(function.__globals__)


def class_as_written(kind: type) -> Any:
    """Return the class that an aggregate was made from, or else `kind`. Only its constructor's closure has that."""
    if "__triton_aggregate__" not in vars(kind):
        return kind
    return inspect.getclosurevars(kind.__new__).nonlocals.get("cls", kind)


def language_of(source: Any) -> str:
    """Return TRITON or GLUON. Releases before Gluon do not say."""
    return getattr(getattr(source, "language", None), "name", "TRITON")


def source_and_options(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any]:
    """Pick the ASTSource and a dict of the options out of a call of `ast_to_ttir`."""
    given = dict(zip(("fn", "src", "context", "options"), arguments), **keywords)
    source = given.get("src", given.get("specialization"))
    return source, getattr(given.get("options"), "__dict__", None)


def symbol_of(source: Any) -> str:
    """Return the name that the kernel gets in the IR, which `repr=` can choose."""
    facts = source_facts(source)
    if not any(isinstance(key, tuple) for key in source.constants):
        return str(source.fn.repr(source))
    by_name = {source.fn.arg_names[path[0]]: value for path, value in facts.constants.items() if len(path) == 1}
    return str(source.fn.repr(SimpleNamespace(signature=facts.signature, constants=by_name)))


def source_facts(source: Any) -> SourceFacts:
    """Read an ASTSource. Releases know its arguments by name, by index or by path."""
    names = source.fn.arg_names

    def path(key: Any) -> Path:
        if isinstance(key, tuple):
            return key
        return (names.index(key),) if isinstance(key, str) else (key,)

    attributes, implied_constants = _read_attributes(source.attrs)
    constants = {path(key): value for key, value in implied_constants.items()}
    constants.update({path(key): value for key, value in source.constants.items()})
    return SourceFacts(
        signature={names[path(key)[0]]: kind for key, kind in source.signature.items()},
        constants=constants,
        hints={path(key): {hint[0] for hint in hints} for key, hints in attributes.items()},
    )


def _read_attributes(attrs: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Return the hints of each argument, and the constants that earlier releases keep among those."""
    if hasattr(attrs, "get_fn_attrs"):
        return attrs.get_fn_attrs(), attrs.get_constants()
    if hasattr(attrs, "divisible_by_16"):
        hints = {key: [("tt.divisibility", 16)] for key in attrs.divisible_by_16}
        return hints, dict.fromkeys(attrs.equal_to_1, 1)
    return attrs, {}


def make_source(function: Any, signature: dict[str, str], constants: dict[str, Any], hints: dict[str, Any]) -> Any:
    """Build an ASTSource from facts that are all given by the argument's name."""
    compiler = compiler_module()
    by_index = {function.arg_names.index(name): pairs for name, pairs in hints.items() if name not in constants}
    if "constexprs" in inspect.signature(compiler.ASTSource).parameters:
        signature = {name: "constexpr" if name in constants else kind for name, kind in signature.items()}
        by_path = {(index,): pairs for index, pairs in by_index.items()}
        return compiler.ASTSource(function, signature, constants, by_path)
    signature = {name: kind for name, kind in signature.items() if name not in constants}
    return compiler.ASTSource(function, signature, constants, _attributes_descriptor(by_index))


def _attributes_descriptor(hints: dict[int, Any]) -> Any:
    def arguments_with(hint: str) -> list[int]:
        return [index for index, pairs in hints.items() if hint in dict(pairs)]

    descriptor = compiler_module().AttrsDescriptor
    if not hasattr(descriptor, "from_hints"):
        return descriptor(tuple(arguments_with("tt.divisibility")), ())
    attributes = descriptor()
    for hint in ("tt.divisibility", "tt.pointer_range"):
        attributes.arg_properties[hint] = arguments_with(hint)
    attributes.arg_properties["tt.equal_to"] = []
    attributes.property_values["tt.pointer_range"] = 32
    return attributes

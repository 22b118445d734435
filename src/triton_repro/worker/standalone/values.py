"""Writes Python text that rebuilds an object with its exact class and state, or refuses to."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import functools
import inspect
import numbers
import types
from typing import Any

from ..shared.literals import tuple_text
from ..shared.origins import package_of
from .writer import CannotWriteAsSource, SourceWriter, is_portable

Attributes = dict[str, Any]

_WITH_STATE = '''
def with_state(made, /, **state):
    """An object as the program had it, whatever its constructor does."""
    for name, value in state.items():
        object.__setattr__(made, name, value)
    return made
'''


def object_source(value: Any, writer: SourceWriter) -> str:
    """Return source for a value that is no literal, tuple, module, function or class."""
    for write in (_container, _callable, _enum_member, _numpy_number, _number_or_string, _instance):
        if text := write(value, writer):
            return text
    kind = type(value)
    raise CannotWriteAsSource(f"a {kind.__module__}.{kind.__name__} cannot be written as source")


def tuple_source(value: Any, items: list[str], writer: SourceWriter) -> str:
    """Return source for a tuple of any class. `items` has the source of its elements."""
    kind = type(value)
    if kind is tuple or (kind.__module__, kind.__name__) == ("torch", "Size"):
        return tuple_text(items)
    maker = next(base for base in kind.__mro__ if "__new__" in vars(base))
    if "_fields" in vars(maker) and not _state(value):
        return f"{writer.to_source(kind)}({', '.join(items)})"
    return _subclass_of_builtin(value, tuple, tuple_text(items), writer)


def generated_class_source(kind: Any, writer: SourceWriter) -> str | None:
    """Return one call that makes an enum or a named tuple, if that is no more than its members."""
    if any(_is_added_by_the_user(kind, name, member) for name, member in vars(kind).items()):
        return None
    if not all(is_portable(base.__module__) for base in kind.__bases__):
        return None
    if isinstance(kind, enum.EnumMeta) and len(kind.__bases__) <= 2:
        *mixin, base = kind.__bases__
        members = {name: member.value for name, member in vars(kind)["_member_map_"].items()}
        keywords = {"type": mixin[0]} if mixin else {}
        return _call(writer.to_source(base), [repr(kind.__name__), writer.to_source(members)], keywords, writer)
    if kind.__bases__ == (tuple,) and "_fields" in vars(kind):
        defaults = {"defaults": list(kind._field_defaults.values())} if kind._field_defaults else {}
        arguments = [repr(kind.__name__), repr(list(kind._fields))]
        return _call(writer.to_source(collections.namedtuple), arguments, defaults, writer)
    return None


def _is_added_by_the_user(kind: type, name: str, member: Any) -> bool:
    """Tell whether a member of an enum or a named tuple is more than the standard library put there."""
    if name in getattr(kind, "_fields", ()) or name in getattr(kind, "__members__", ()):
        return False
    function = getattr(member, "__func__", member)
    if not inspect.isfunction(function):
        return not name.startswith("_")
    home = function.__globals__.get("__name__", "")
    return not (is_portable(home) or home.startswith("namedtuple_"))


# Each of the next six functions returns None for a value that is not of its sort.


def _container(value: Any, writer: SourceWriter) -> str | None:
    kind = type(value)
    to_source = writer.to_source
    if kind in (bytes, range):
        return repr(value)
    if kind is list:
        return f"[{', '.join(map(to_source, value))}]"
    if kind is dict:
        return "{" + ", ".join(f"{to_source(key)}: {to_source(item)}" for key, item in value.items()) + "}"
    if kind in (set, frozenset):
        return f"{kind.__name__}([{', '.join(sorted(map(to_source, value)))}])"
    if kind.__name__ == "OrderedDict" and is_portable(kind.__module__):
        return f"{to_source(kind)}({to_source(dict(value))})"
    return None


def _callable(value: Any, writer: SourceWriter) -> str | None:
    kind = type(value)
    to_source = writer.to_source
    if kind is functools.partial:
        return _call(to_source(kind), [to_source(item) for item in (value.func, *value.args)], value.keywords, writer)
    if kind is types.MethodType and getattr(value.__self__, value.__name__, None) == value:
        return f"{to_source(value.__self__)}.{value.__name__}"
    if kind in (types.WrapperDescriptorType, types.MethodDescriptorType):  # `__hash__ = str.__hash__`
        return f"{to_source(value.__objclass__)}.{value.__name__}"
    return None


def _enum_member(value: Any, writer: SourceWriter) -> str | None:
    kind = type(value)
    if not hasattr(kind, "__members__"):  # Triton's native enums have that too
        return None
    name = str(value.name)
    if name in kind.__members__ and name.isidentifier():
        return f"{writer.to_source(kind)}.{name}"
    return f"{writer.to_source(kind)}({writer.to_source(value.value)})"  # a combination of flags


def _numpy_number(value: Any, writer: SourceWriter) -> str | None:
    kind = type(value)
    if kind.__module__ != "numpy" or not isinstance(value, numbers.Real):
        return None
    if not isinstance(value, float):
        writer.gaps.append(f"a numpy.{kind.__name__} is written as a Python number")
    return writer.to_source(int(value) if isinstance(value, numbers.Integral) else float(value))


def _number_or_string(value: Any, writer: SourceWriter) -> str | None:
    for base in (int, float, str):
        if isinstance(value, base):
            plain = str.__str__(value) if base is str else base.__getnewargs__(value)[0]  # type: ignore[arg-type]
            return _subclass_of_builtin(value, base, writer.to_source(plain), writer)
    return None


def _instance(value: Any, writer: SourceWriter) -> str | None:
    """Write a namespace, a dataclass or an object of Triton's, by its constructor if that gives the same state."""
    kind = type(value)
    is_tritons = any(package_of(base.__module__) == "triton" for base in kind.__mro__) and not hasattr(value, "run")
    if not (is_tritons or dataclasses.is_dataclass(kind) or kind is types.SimpleNamespace):
        return None
    state = _state(value)
    name = writer.to_source(kind)
    arguments: Attributes | None
    if kind is types.SimpleNamespace:
        arguments = state
    elif is_portable(kind.__module__):
        arguments = _tested_arguments(kind, state)
    else:
        arguments = _dataclass_arguments(kind, state)
    if arguments is None:
        return _with_state(f"object.__new__({name})", value, writer)
    return _call(name, [], arguments, writer)


def _tested_arguments(kind: Any, state: Attributes) -> Attributes | None:
    """Return the fewest arguments with which a class of Triton's gets this state. It is called to find out.

    Optional parameters come and go between releases, so one that the constructor fills in alike is left out.
    """
    parameters = [each for each in _constructor_parameters(kind) if each.name in state]
    arguments = {each.name: state[each.name] for each in parameters}
    for parameter in reversed(parameters):
        fewer = {name: value for name, value in arguments.items() if name != parameter.name}
        if _is_optional_everywhere(kind, parameter) and _gives_state(kind, fewer, state):
            arguments = fewer
    return arguments if _gives_state(kind, arguments, state) else None


def _is_optional_everywhere(kind: Any, parameter: inspect.Parameter) -> bool:
    """Tell whether a parameter can be left out. A layout's size, such as `rank=2`, was required in older releases."""
    is_a_size = dataclasses.is_dataclass(kind) and type(parameter.default) is int and parameter.default > 0
    return parameter.default is not parameter.empty and not is_a_size


def _gives_state(kind: Any, arguments: Attributes, state: Attributes) -> bool:
    with contextlib.suppress(Exception):
        return _state(kind(**arguments)) == state
    return False


def _dataclass_arguments(kind: Any, state: Attributes) -> Attributes | None:
    """Return the arguments for a class of the user's, if its constructor only stores them. It is never called."""
    names = [each.name for each in _constructor_parameters(kind)]
    is_generated = getattr(getattr(kind.__init__, "__code__", None), "co_filename", "") == "<string>"
    if not dataclasses.is_dataclass(kind) or hasattr(kind, "__post_init__") or set(names) != state.keys():
        return None
    return {name: state[name] for name in names} if is_generated else None


def _constructor_parameters(kind: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(kind.__init__).parameters.values())[1:]


def _subclass_of_builtin(value: Any, base: type, text: str, writer: SourceWriter) -> str:
    """Return source for `value`, given the `text` of the same value as a plain `base`."""
    kind = type(value)
    is_plain = kind.__new__ is base.__new__ and kind.__init__ is base.__init__  # type: ignore[misc]
    name = writer.to_source(kind)
    made = f"{name}({text})" if is_plain else f"{base.__name__}.__new__({name}, {text})"
    return _with_state(made, value, writer)


def _state(value: Any) -> Attributes:
    """Return what an object holds in its slots and its dict."""
    members = (item for base in type(value).__mro__ for item in vars(base).items())
    slots = [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
    in_slots = {name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)}
    return {**in_slots, **getattr(value, "__dict__", {})}


def _with_state(text: str, value: Any, writer: SourceWriter) -> str:
    state = _state(value)
    return _call(writer.define_helper(_WITH_STATE), [text], state, writer) if state else text


def _call(function: str, arguments: list[str], keywords: Attributes, writer: SourceWriter) -> str:
    named = [f"{name}={writer.to_source(value)}" for name, value in keywords.items()]
    return f"{function}({', '.join(arguments + named)})"

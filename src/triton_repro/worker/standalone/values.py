"""Python text that rebuilds an object with its exact class and state, or refuses to."""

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
from .references import Speller, Unspellable, is_portable

WITH_STATE = '''
def with_state(made, /, **state):
    """An object as the program had it, whatever its constructor does."""
    for name, value in state.items():
        object.__setattr__(made, name, value)
    return made
'''


def spell_object(value: Any, speller: Speller) -> str:
    kind, spell = type(value), speller.spell
    if kind in (bytes, range):
        return repr(value)
    if kind is list:
        return f"[{', '.join(map(spell, value))}]"
    if kind is dict:
        return "{" + ", ".join(f"{spell(key)}: {spell(item)}" for key, item in value.items()) + "}"
    if kind in (set, frozenset):
        return f"{kind.__name__}([{', '.join(sorted(map(spell, value)))}])"
    if kind is functools.partial:
        return _call(spell(kind), [spell(item) for item in (value.func, *value.args)], value.keywords, speller)
    if kind is types.MethodType and getattr(value.__self__, value.__name__, None) == value:
        return f"{spell(value.__self__)}.{value.__name__}"
    if kind in (types.WrapperDescriptorType, types.MethodDescriptorType):  # `__hash__ = str.__hash__`
        return f"{spell(value.__objclass__)}.{value.__name__}"
    if hasattr(kind, "__members__"):  # Triton's native enums too
        name = str(value.name)
        is_member = name in kind.__members__ and name.isidentifier()  # a combination of flags is none
        return f"{spell(kind)}.{name}" if is_member else f"{spell(kind)}({spell(value.value)})"
    if kind.__module__ == "numpy" and isinstance(value, numbers.Real):
        if not isinstance(value, float):
            speller.gaps.append(f"a numpy.{kind.__name__} is written as a Python number")
        return spell(int(value) if isinstance(value, numbers.Integral) else float(value))
    if kind.__name__ == "OrderedDict" and is_portable(kind.__module__):
        return f"{spell(kind)}({spell(dict(value))})"
    for base in (int, float, str):
        if isinstance(value, base):
            plain = str.__str__(value) if base is str else base.__getnewargs__(value)[0]  # type: ignore[arg-type]
            return _of_builtin(value, base, spell(plain), speller)
    of_triton = any(base.__module__.partition(".")[0] == "triton" for base in kind.__mro__)
    is_data = dataclasses.is_dataclass(kind) or kind is types.SimpleNamespace
    if is_data or (of_triton and not hasattr(value, "run")):
        return _of_class(value, speller)
    raise Unspellable(f"a {kind.__module__}.{kind.__name__} cannot be written as source")


def spell_tuple(value: Any, items: list[str], speller: Speller) -> str:
    kind = type(value)
    if kind is tuple or (kind.__module__, kind.__name__) == ("torch", "Size"):
        return tuple_text(items)
    maker = next(base for base in kind.__mro__ if "__new__" in vars(base))
    if "_fields" in vars(maker) and not _state(value):
        return f"{speller.spell(kind)}({', '.join(items)})"
    return _of_builtin(value, tuple, tuple_text(items), speller)


def spell_generated_class(kind: Any, speller: Speller) -> str | None:
    """An enum or a named tuple that is no more than its members, as one call."""
    extras = {name for name, member in vars(kind).items() if _is_users(kind, name, member)}
    if extras or not all(is_portable(base.__module__) for base in kind.__bases__):
        return None
    if isinstance(kind, enum.EnumMeta) and len(kind.__bases__) <= 2:
        *mixin, base = kind.__bases__
        members = {name: member.value for name, member in vars(kind)["_member_map_"].items()}
        keywords = {"type": mixin[0]} if mixin else {}
        return _call(speller.spell(base), [repr(kind.__name__), speller.spell(members)], keywords, speller)
    if kind.__bases__ == (tuple,) and "_fields" in vars(kind):
        defaults = {"defaults": list(kind._field_defaults.values())} if kind._field_defaults else {}
        return _call(
            speller.spell(collections.namedtuple), [repr(kind.__name__), repr(list(kind._fields))], defaults, speller
        )
    return None


def _is_users(kind: type, name: str, member: Any) -> bool:
    """Whether a member of an enum or a named tuple is more than the standard library put there."""
    if name in getattr(kind, "_fields", ()) or name in getattr(kind, "__members__", ()):
        return False
    function = getattr(member, "__func__", member)
    home = function.__globals__.get("__name__", "") if inspect.isfunction(function) else None
    return not name.startswith("_") if home is None else not (is_portable(home) or home.startswith("namedtuple_"))


def _of_builtin(value: Any, base: type, text: str, speller: Speller) -> str:
    kind = type(value)
    is_plain = kind.__new__ is base.__new__ and kind.__init__ is base.__init__  # type: ignore[misc]
    name = speller.spell(kind)
    return _with_state(f"{name}({text})" if is_plain else f"{base.__name__}.__new__({name}, {text})", value, speller)


def _of_class(value: Any, speller: Speller) -> str:
    """By its constructor where that is known to give the same state. Only Triton's own are called to find out."""
    kind, state = type(value), _state(value)
    name = speller.spell(kind)
    if kind is types.SimpleNamespace:
        return _call(name, [], state, speller)
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    given = {each.name: state[each.name] for each in parameters if each.name in state}
    if is_portable(kind.__module__):
        if not dataclasses.is_dataclass(kind):  # other releases may lack a parameter that has its default
            given = {
                each.name: given[each.name]
                for each in parameters
                if given.get(each.name, each.default) is not each.default
            }
        with contextlib.suppress(Exception):
            if _state(kind(**given)) == state:
                return _call(name, [], given, speller)
    elif dataclasses.is_dataclass(kind) and not hasattr(kind, "__post_init__") and given.keys() == state.keys():
        is_generated = getattr(getattr(kind.__init__, "__code__", None), "co_filename", "") == "<string>"
        if is_generated and len(given) == len(parameters):
            return _call(name, [], given, speller)
    return _with_state(f"object.__new__({name})", value, speller)


def _state(value: Any) -> dict[str, Any]:
    members = (item for base in type(value).__mro__ for item in vars(base).items())
    slots = [name for name, slot in members if isinstance(slot, types.MemberDescriptorType) and name[:2] != "__"]
    return {**{name: getattr(value, name) for name in slots if hasattr(value, name)}, **getattr(value, "__dict__", {})}


def _with_state(text: str, value: Any, speller: Speller) -> str:
    state = _state(value)
    return _call(speller.define_helper(WITH_STATE), [text], state, speller) if state else text


def _call(function: str, arguments: list[str], keywords: dict[str, Any], speller: Speller) -> str:
    named = [f"{name}={speller.spell(value)}" for name, value in keywords.items()]
    return f"{function}({', '.join(arguments + named)})"

"""What the autotuner and the heuristics around a kernel contribute to its launch. Both are known by their shape."""

from __future__ import annotations

import dis
import types
from collections.abc import Iterator
from typing import Any

from ..shared.literals import literal_text
from .callers import Variables, is_a_run_of

_DEEPEST = 16
_USES_A_VARIABLE = {*dis.haslocal, *dis.hasfree}
_WRITES = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR"}
_CHANGES_STATE = {"add", "append", "extend", "next", "pop", "random", "setdefault", "update"}


class Wrappers:
    def __init__(self, function: Any, frames: list[Variables]) -> None:
        """Find the wrappers of a jit function among the compile's callers, which are listed innermost first."""
        self._function = function
        self._frames = [frame for frame in frames if _wraps(frame.get("self"), function)]
        self._tuner, self.config = _tuner_and_config(self._frames)
        self.configs = list(getattr(self._tuner, "configs", ()))
        # The arguments and options that the config sets, and the arguments that heuristics compute.
        self.tuned: list[str] = list(self.config.all_kwargs()) if self.config else []
        self.derived = list(dict.fromkeys(name for frame in self._frames for name in _heuristics(frame["self"])))

    def read_by_heuristics(self) -> list[str] | None:
        """Return the names of all arguments that a heuristic may read, or None if that is unknown."""
        functions = [function for frame in self._frames for function in _heuristics(frame["self"]).values()]
        names: list[str] = []
        for function in functions:
            keys = keys_read(function)
            if keys is None:
                return None
            names += keys
        return list(dict.fromkeys(names))

    def derived_by_config(self, passed: dict[str, Any], sources: dict[str, str]) -> list[dict[str, str] | None]:
        """Return, for each config, the source of what the heuristics compute under it, or None if that is unknown.

        `passed` holds this launch's keywords, and `sources` the source of its arguments.
        """
        if not self.derived:
            return [{} for _ in self.configs]
        calls = [frame for frame in self._frames if is_a_run_of(self._tuner, frame)]
        if not calls:
            return [None for _ in self.configs]
        found = []
        for config, computed in zip(self.configs, self._keywords_by_config(calls[-1])):
            keywords = passed if config is self.config else computed
            found.append(None if keywords is None else self._derived_sources(keywords, passed, sources))
        return found

    def _derived_sources(
        self, keywords: dict[str, Any], passed: dict[str, Any], sources: dict[str, str]
    ) -> dict[str, str] | None:
        texts = {}
        for name in self.derived:
            text = None
            if name in passed and keywords.get(name) is passed[name]:  # as in this launch, so it need not be a literal
                text = sources.get(name)
            if not text and name in keywords:
                text = literal_text(keywords[name])
            if not text:
                return None
            texts[name] = text
        return texts

    def _keywords_by_config(self, call: Variables) -> Any:
        if __name__ not in call:  # kept with the tuner's frame, since all its compiles have the same answer
            call[__name__] = [self._keywords_under(config, call["args"], call["kwargs"]) for config in self.configs]
        return call[__name__]

    def _keywords_under(self, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
        """Run the heuristics below the tuner for one config. Those above it have run, and are in `kwargs`."""
        positional = dict(zip(self._function.arg_names, args))
        keywords = {**kwargs, **config.all_kwargs()}
        # A config's hook may reshape a descriptor, and is not ours to call.
        needs_its_hook = config.pre_hook and any(hasattr(value, "block_shape") for value in (*args, *kwargs.values()))
        for layer in _layers(self._tuner):
            for name, compute in _heuristics(layer).items():
                if needs_its_hook or _has_effects(compute):
                    return None
                try:
                    keywords[name] = compute({**positional, **keywords})
                except Exception:  # a config that the program prunes, perhaps
                    return None
        return keywords


def _tuner_and_config(frames: list[Variables]) -> tuple[Any, Any]:
    """Return the innermost autotuner and the config that it is trying, or None for both."""
    import triton

    for frame in frames:
        config = next((value for value in frame.values() if isinstance(value, triton.Config)), None)
        if config is not None and isinstance(getattr(frame["self"], "configs", None), (list, tuple)):
            return frame["self"], config
    return None, None


def _wraps(wrapper: Any, function: Any) -> bool:
    return any(layer is function for layer in _layers(wrapper))


def _layers(wrapper: Any) -> Iterator[Any]:
    """Yield `wrapper` and all that it wraps. Any object may come here, so none of its code is run."""
    for _ in range(_DEEPEST):
        yield wrapper
        try:
            wrapper = object.__getattribute__(wrapper, "__dict__")["fn"]
        except (AttributeError, KeyError, TypeError):
            return


def _heuristics(wrapper: Any) -> dict[str, Any]:
    values = getattr(wrapper, "values", None)
    return values if isinstance(values, dict) and all(map(callable, values.values())) else {}


def keys_read(function: Any) -> list[str] | None:
    """Return each "key" of a function that uses its parameter only as `parameter["key"]`, and None for any other."""
    if not isinstance(function, types.FunctionType) or not function.__code__.co_argcount:
        return None
    parameter = function.__code__.co_varnames[0]
    steps = list(dis.Bytecode(function))
    keys = []
    for at, step in enumerate(steps):
        # From Python 3.13, one step may load two variables.
        variables = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opcode not in _USES_A_VARIABLE or parameter not in variables:
            continue
        if step.argval != parameter or not _is_a_lookup(steps[at + 1 : at + 3]):
            return None
        keys.append(steps[at + 1].argval)
    return keys


def _is_a_lookup(steps: list[dis.Instruction]) -> bool:
    """Tell whether these two steps are `["key"]`."""
    if len(steps) != 2:
        return False
    key, operation = steps
    is_a_subscript = operation.opname == "BINARY_SUBSCR" or (operation.opname, operation.argrepr) == ("BINARY_OP", "[]")
    return key.opname == "LOAD_CONST" and isinstance(key.argval, str) and is_a_subscript


def _has_effects(function: Any) -> bool:
    """Tell whether one more call would plainly change what the program does next."""
    code = getattr(function, "__code__", None)
    if code is None:
        return False
    operations = {step.opname for step in dis.Bytecode(code)}
    return bool(_CHANGES_STATE.intersection(code.co_names) or _WRITES & operations)

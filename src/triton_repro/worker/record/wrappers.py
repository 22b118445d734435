"""What the autotuner and the heuristics around a kernel contribute to its launch. Both are known by their shape."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from typing import Any

from ..shared.literals import literal_text

_DEEPEST = 16
_WRITES = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR"}
_CHANGES_STATE = {"add", "append", "extend", "next", "pop", "random", "setdefault", "update"}


class Wrappers:
    def __init__(self, function: Any, frames: list[dict[str, Any]]) -> None:
        """`frames` holds the variables of the compile's callers, innermost first."""
        import triton

        self._function = function
        self._frames = [f for f in frames if any(inner is function for inner in _layers(f.get("self")))]
        self.config, self._tuner = None, None
        for variables in self._frames:
            config = next((value for value in variables.values() if isinstance(value, triton.Config)), None)
            if config is not None and isinstance(getattr(variables["self"], "configs", None), (list, tuple)):
                self.config, self._tuner = config, variables["self"]
                break
        self.configs = list(getattr(self._tuner, "configs", ()))
        self._derived = list({name: None for f in self._frames for name in _heuristics(f["self"])})

    def names(self) -> dict[str, list[str]]:
        return {"derived": self._derived, "tuned": list(self.config.all_kwargs()) if self.config else []}

    def derived_by_config(self, passed: dict[str, Any], spelled: dict[str, str]) -> list[dict[str, str] | None]:
        """`passed` holds this launch's keywords, and `spelled` the text of its arguments."""
        if not self._derived:
            return [{} for _ in self.configs]
        calls = [f for f in self._frames if f["self"] is self._tuner and "args" in f and "kwargs" in f]
        if not calls:
            return [None for _ in self.configs]
        call = calls[-1]
        if __name__ not in call:  # kept with the tuner's frame, since all its compiles have the same answer
            call[__name__] = [self._keywords_under(config, call["args"], call["kwargs"]) for config in self.configs]

        def spell(keywords: dict[str, Any] | None) -> dict[str, str] | None:
            if keywords is None:
                return None
            texts = {}
            for name in self._derived:
                is_current = name in passed and keywords.get(name) is passed[name]
                text = (is_current and spelled.get(name)) or (name in keywords and literal_text(keywords[name]))
                if not text:
                    return None
                texts[name] = text
            return texts

        return [spell(passed if config is self.config else got) for config, got in zip(self.configs, call[__name__])]

    def _keywords_under(self, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
        """Heuristics above the tuner have run, and are in `kwargs`. Those below it see each config."""
        positional, keywords = dict(zip(self._function.arg_names, args)), {**kwargs, **config.all_kwargs()}
        # A config's hook may reshape a descriptor, and is not ours to call.
        hooked = config.pre_hook and any(hasattr(value, "block_shape") for value in (*args, *kwargs.values()))
        for layer in _layers(self._tuner):
            for name, compute in _heuristics(layer).items():
                if hooked or _has_effects(compute):
                    return None
                try:
                    keywords[name] = compute({**positional, **keywords})
                except Exception:  # a config that the program prunes, perhaps
                    return None
        return keywords


def _layers(wrapper: Any) -> Iterator[Any]:
    """`wrapper` and all that it wraps. Any object may come here, so none of its code is run."""
    for _ in range(_DEEPEST):
        yield wrapper
        try:
            wrapper = object.__getattribute__(wrapper, "__dict__")["fn"]
        except (AttributeError, KeyError, TypeError):
            return


def _heuristics(wrapper: Any) -> dict[str, Any]:
    values = getattr(wrapper, "values", None)
    return values if isinstance(values, dict) and all(map(callable, values.values())) else {}


def _has_effects(function: Any) -> bool:
    """Whether one more call would plainly change what the program does next."""
    code = getattr(function, "__code__", None)
    if code is None:
        return False
    return bool(_CHANGES_STATE.intersection(code.co_names) or _WRITES & {step.opname for step in dis.Bytecode(code)})

"""Compiles the program's kernels under the controls that LaunchSettings names."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ..shared import compat, settings

if TYPE_CHECKING:
    from ..protocol.settings import ControlSpec

_USUAL_WARPS = 4
_MANY_WARPS = 8
_one_at_a_time = threading.RLock()  # a control changes the whole process


def install() -> None:
    compiler = compat.compiler_module()
    real_compile = compiler.compile

    @functools.wraps(real_compile)
    def compile_in_another_way(src: Any, target: Any = None, options: Any = None, *rest: Any, **keywords: Any) -> Any:
        return compile_under_control(
            lambda changed: real_compile(src, target, changed, *rest, **keywords), src, dict(options or {})
        )

    compiler.compile = compile_in_another_way


def compile_under_control(compile_with: Callable[[dict[str, Any]], Any], source: Any, options: dict[str, Any]) -> Any:
    """Call `compile_with` with the options for `source`, while its kernel's control is in force, if it has one."""
    controls = settings.for_launches()["controls"]
    name = getattr(getattr(source, "fn", None), "__name__", "")
    control = controls.get(name) or controls.get("")
    with _one_at_a_time:
        if control is None:
            return compile_with(options)
        with _in_force(control):
            return compile_with(_options_under(control, options))


def _options_under(control: ControlSpec, options: dict[str, Any]) -> dict[str, Any]:
    changed = {**options, **control["options"]}
    if control["other_warps"]:
        warps = options.get("num_warps") or _USUAL_WARPS
        changed["num_warps"] = warps * 2 if warps < _MANY_WARPS else warps // 2
    return changed


@contextlib.contextmanager
def _in_force(control: ControlSpec) -> Iterator[None]:
    cache = settings.for_hook()["cache"]
    with contextlib.ExitStack() as undo:
        compat.skip_hashing_the_library(key=f"{cache} {control}")  # Triton's own key knows nothing of passes
        undo.callback(compat.skip_hashing_the_library, key=cache)
        for name, value in control["environment"].items():
            undo.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, value)
        for dotted_name, module, name in compat.pass_bindings():
            if control["passes"] and re.search(control["passes"], dotted_name):
                undo.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, lambda *_, **__: None)
        yield


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        del os.environ[name]
    else:
        os.environ[name] = value

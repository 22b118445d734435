"""Describes the compile that is about to start: the Case, and where in the program it comes from."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import compat
from ..literals import literal_text
from .arguments import arguments_of_signature, spell_argument
from .references import Unspellable
from .standalone import StandaloneModule

_FRAMES_SEARCHED = 12  # from `compile` up through the launch, heuristics and autotuner
_ALWAYS_KEPT = ("num_warps", "num_stages")  # their defaults differ between releases and back ends


def describe_compile(source: Any, target: Any, options: Any) -> dict[str, Any]:
    """`ir_case` is the same compile from IR. For a kernel it lacks its text until the front end has run."""
    import triton

    target = _describe_target(target or triton.runtime.driver.active.get_current_target())
    defaults = _default_options(tuple(target.items()))
    shared = {"environment": compat.case_environment(), "target": target}
    literals = {name: literal_text(value) for name, value in _chosen(options or {}, defaults).items()}
    ir_case = {"form": "ir", "options": {name: text for name, text in literals.items() if text}, **shared}
    if isinstance(source, str):
        with open(source, errors="replace") as file:
            ir_case.update(text=file.read(), stage=_stage_after(source.rpartition(".")[2], target["backend"]))
        return {"kernel": os.path.basename(source), "ir_case": ir_case}

    ir_case.update(stage=source.ext, language=getattr(getattr(source, "language", None), "name", "TRITON"))
    frames = [frame.f_locals for frame in itertools.islice(_callers(), _FRAMES_SEARCHED) if frame.f_code.co_argcount]
    record = {"kernel": source.fn.fn.__name__, "module": source.fn.fn.__module__, "ir_case": ir_case}
    try:
        module = StandaloneModule(source.fn)
        arguments, options = _call(source, options or {}, frames, module)
        spelled = {name: module.spell(value) for name, value in _chosen(options, defaults).items()}
    except Unspellable as reason:
        return {**record, "gaps": [str(reason)]}
    text, origins = module.render()
    case = {"form": "kernel", "source": text, "kernel": module.kernel_name, "arguments": arguments, "options": spelled}
    return {
        **record,
        "case": {**case, **shared, "origins": origins},
        "gaps": module.gaps,
        **_autotuning(frames, defaults),
    }


def _call(
    source: Any, options: dict[str, Any], frames: list[dict[str, Any]], module: StandaloneModule
) -> tuple[dict[str, str], dict[str, Any]]:
    """The arguments and options. A launch has them as the user gave them, so its frame is the better witness."""
    function = source.fn
    launch = next((f for f in frames if f.get("self") is function and "args" in f and "kwargs" in f), None)
    if launch is None:
        return arguments_of_signature(source, module), options
    options = {name: value for name, value in launch["kwargs"].items() if name not in function.arg_names}
    bound = function.signature.bind(*launch["args"], **{k: v for k, v in launch["kwargs"].items() if k not in options})
    bound.apply_defaults()
    return {name: spell_argument(value, module) for name, value in bound.arguments.items()}, options


def _stage_after(extension: str, backend: str) -> str:
    assembly = "amdgcn" if backend == "hip" else "ptx"
    return {"ttgir": "llir", "llir": assembly, "ptx": "cubin", "amdgcn": "hsaco"}.get(extension, "ttgir")


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame
        frame = frame.f_back


def _describe_target(target: Any) -> dict[str, Any]:
    arch = target.arch
    label = arch.get("device_arch") or "pvc" if isinstance(arch, dict) else arch
    name = f"{target.backend}:{label}"
    return {"backend": target.backend, "arch": repr(arch), "warp_size": target.warp_size, "name": name}


def _chosen(options: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """The options that somebody chose. The others may not exist in another release."""
    return {
        name: value
        for name, value in options.items()
        if name in defaults
        and value is not None
        and (name in _ALWAYS_KEPT or (value != defaults[name] and bool(value or defaults[name])))
    }


@functools.cache
def _default_options(target: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    return dict(vars(compat.compiler_module().make_backend(compat.gpu_target(dict(target))).parse_options({})))


def _autotuning(frames: list[dict[str, Any]], defaults: dict[str, Any]) -> dict[str, Any]:
    """The config being tried, and all of the tuner's. Inductor's tuner has the same shape as Triton's."""
    import triton

    for variables in frames:
        configs = getattr(variables.get("self"), "configs", None)
        current = next((value for value in variables.values() if isinstance(value, triton.Config)), None)
        if current is not None and isinstance(configs, (list, tuple)):
            return {
                "config": _spell_config(current, defaults),
                "configs": [_spell_config(c, defaults) for c in configs],
            }
    return {}


def _spell_config(config: Any, defaults: dict[str, Any]) -> dict[str, str]:
    options = {name: value for name, value in vars(config).items() if name != "kwargs"}
    settings = {**config.kwargs, **_chosen(options, defaults)}
    return {name: literal_text(value) or repr(value) for name, value in settings.items()}

"""Describes the compile that is about to start: the Case, and where in the program it comes from."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ..shared import compat
from ..shared.literals import literal_text
from ..standalone import patches
from ..standalone.arguments import arguments_of_signature, spell_argument
from ..standalone.module import StandaloneModule
from ..standalone.references import Unspellable
from .wrappers import Wrappers

_FRAMES_SEARCHED = 32  # from `compile` up through the launch, heuristics and autotuner
_ALWAYS_KEPT = ("num_warps", "num_stages")  # their defaults differ between releases and back ends


def describe_compile(source: Any, target: Any, options: Any) -> dict[str, Any]:
    """`ir_case` is the same compile from IR. For a kernel it lacks its text until the front end has run."""
    import triton

    gpu = target or triton.runtime.driver.active.get_current_target()
    target, options = _describe_target(gpu), options or {}
    function = getattr(source, "fn", None)
    frames = [frame.f_locals for frame in _callers() if frame.f_code.co_argcount]
    launch = next((f for f in frames if function and f.get("self") is function and "args" in f and "kwargs" in f), None)
    environment, programs = compat.case_environment(), {}
    with contextlib.suppress(RuntimeError):  # there is no ptxas at all, and the compile will say so
        programs = compat.chosen_programs(gpu.backend, gpu.arch)
    defaults = _default_options(tuple(target.items()), tuple({**environment, **programs}.items()))
    if launch is None:  # our copy is launched, so it can get these options only from their knobs
        for name in compat.OPTIONS_FROM_KNOBS.keys() & defaults.keys():
            environment.pop(compat.OPTIONS_FROM_KNOBS[name], None)
            if options.get(name):
                environment[compat.OPTIONS_FROM_KNOBS[name]] = compat.variable_text(options[name])
    shared = {"environment": environment, "target": target}
    literals = {name: literal_text(value) for name, value in _chosen(options, defaults).items()}
    ir_case = {"form": "ir", "options": {name: text for name, text in literals.items() if text}, **shared}
    gaps = [f"the program changes the compiler with {name}" for name in compat.changes_to_the_compiler()]
    record: dict[str, Any] = {"ir_case": ir_case, "programs": programs, "gaps": gaps + patches.gaps()}
    if isinstance(source, str):
        with open(source, errors="replace") as file:
            ir_case.update(text=file.read(), stage=_stage_after(source.rpartition(".")[2], target["backend"]))
        return {**record, "kernel": os.path.basename(source)}

    ir_case.update(stage=source.ext, language=getattr(getattr(source, "language", None), "name", "TRITON"))
    wrappers = Wrappers(source.fn, frames)
    record.update(kernel=source.fn.fn.__name__, module=source.fn.fn.__module__, **wrappers.names())
    try:
        module = StandaloneModule(source.fn)
        with contextlib.suppress(Exception):  # the compile will meet whatever `repr=` raises
            module.name_in_ir(compat.symbol_of(source))
        arguments, options = _call(source, options, launch, module)
        chosen = _chosen(options, defaults).items()
        spelled = {name: module.spell(value) for name, value in chosen if name not in compat.OPTIONS_FROM_KNOBS}
    except Unspellable as reason:
        return {**record, "gaps": [str(reason), *record["gaps"]]}
    text, origins = module.render()
    case = {"form": "kernel", "source": text, "kernel": module.kernel_name, "arguments": arguments, "options": spelled}
    record.update(case={**case, **shared, "origins": origins}, gaps=module.gaps + record["gaps"])
    if wrappers.config is not None:
        record.update(
            config=_spell_config(wrappers.config, defaults),
            configs=[_spell_config(config, defaults) for config in wrappers.configs],
            config_arguments=wrappers.derived_by_config(launch["kwargs"] if launch else {}, arguments),
        )
    return record


def target_of_callers() -> Any:
    """The front end is given no target, but whoever made its options had one."""
    values = (value for frame in _callers() for value in frame.f_locals.values())
    return next((value for value in values if type(value).__name__ == "GPUTarget"), None)


def _call(
    source: Any, options: dict[str, Any], launch: dict[str, Any] | None, module: StandaloneModule
) -> tuple[dict[str, str], dict[str, Any]]:
    """The arguments and options. A launch has them as the user gave them, so its frame is the better witness."""
    function = source.fn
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
    return (frame for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe(2)), _FRAMES_SEARCHED))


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
def _default_options(target: tuple[tuple[str, Any], ...], _variables: object) -> dict[str, Any]:
    return dict(vars(compat.compiler_module().make_backend(compat.gpu_target(dict(target))).parse_options({})))


def _spell_config(config: Any, defaults: dict[str, Any]) -> dict[str, str]:
    options = {name: value for name, value in vars(config).items() if name != "kwargs"}
    settings = {**config.kwargs, **_chosen(options, defaults)}
    return {name: literal_text(value) or repr(value) for name, value in settings.items()}

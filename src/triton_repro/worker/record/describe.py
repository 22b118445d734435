"""Describes the compile that is about to start: the Case, and where in the program it comes from."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from ..shared import compat
from ..shared.literals import literal_text
from ..standalone import patches
from ..standalone.arguments import argument_source, arguments_of_signature
from ..standalone.module import StandaloneModule
from ..standalone.writer import CannotWriteAsSource
from .callers import Launch, calling_functions, launch_among, split_call
from .wrappers import Wrappers

if TYPE_CHECKING:
    from ..protocol.common import TargetSpec
    from ..protocol.records import CompileRecord, IrCaseData

_RECURSION_LIMIT = 6000  # enough to print any kernel that Triton can read
_ALWAYS_KEPT = ("num_warps", "num_stages")  # their defaults differ between releases and back ends


class _Compiler(NamedTuple):
    """How the compiler is set up for one compile."""

    target: TargetSpec
    environment: dict[str, str]
    programs: dict[str, str]
    defaults: dict[str, Any]  # of all its options

    def chosen(self, options: dict[str, Any]) -> dict[str, Any]:
        """Return the options that somebody chose. The others may not exist in another release."""
        return {name: value for name, value in options.items() if self._is_chosen(name, value)}

    def _is_chosen(self, name: str, value: Any) -> bool:
        if name not in self.defaults or value is None:
            return False
        default = self.defaults[name]
        return name in _ALWAYS_KEPT or (value != default and bool(value or default))


def describe_or_explain(source: Any, target: Any, options: Any) -> CompileRecord:
    """Describe a compile, or say in `gaps` why that failed. Whatever we trip over, the user's program must go on."""
    limit = sys.getrecursionlimit()
    try:
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        return describe_compile(source, target, options)
    except Exception as error:
        return {
            "kernel": str(getattr(source, "name", source)),
            "gaps": [f"{type(error).__name__}: {error}"],
            "is_too_deep": isinstance(error, RecursionError),
        }
    finally:
        sys.setrecursionlimit(limit)


def describe_compile(source: Any, target: Any, options: Any) -> CompileRecord:
    """Describe a call of Triton's `compile` with these arguments. `source` is an ASTSource or the path of some IR."""
    options = options or {}
    frames = calling_functions()
    launch = launch_among(frames, getattr(source, "fn", None))
    compiler = _read_compiler(target)
    if launch is None:
        _move_options_to_knobs(options, compiler)
    gaps = [f"the program changes the compiler with {name}" for name in compat.changes_to_the_compiler()]
    record: CompileRecord = {
        "ir_case": _ir_case(source, options, compiler),
        "programs": compiler.programs,
        "gaps": gaps + patches.gaps(),
    }
    if isinstance(source, str):
        record["kernel"] = os.path.basename(source)
        return record

    wrappers = Wrappers(source.fn, frames)
    record["kernel"] = source.fn.fn.__name__
    record["module"] = source.fn.fn.__module__
    record["derived"] = wrappers.derived
    record["read_by_heuristics"] = wrappers.read_by_heuristics()
    record["tuned"] = wrappers.tuned
    try:
        _add_kernel_case(record, source, options, launch, compiler)
    except CannotWriteAsSource as reason:
        record["gaps"].insert(0, str(reason))
        return record
    if wrappers.config is not None:
        passed = launch.keywords if launch else {}
        record["config"] = _config_source(wrappers.config, compiler)
        record["configs"] = [_config_source(config, compiler) for config in wrappers.configs]
        record["config_arguments"] = wrappers.derived_by_config(passed, record["case"]["arguments"])
    return record


def triton_folder() -> str:
    """Return the folder of the `triton` package that the program has imported."""
    return os.path.dirname(sys.modules["triton"].__file__ or "")


def _read_compiler(target: Any) -> _Compiler:
    import triton

    gpu = target or triton.runtime.driver.active.get_current_target()
    spec = _target_spec(gpu)
    environment = compat.case_environment()
    programs = {}
    with contextlib.suppress(RuntimeError):  # there is no ptxas at all, and the compile will say so
        programs = compat.chosen_programs(gpu.backend, gpu.arch)
    defaults = _default_options(tuple(spec.items()), tuple({**environment, **programs}.items()))
    return _Compiler(spec, environment, programs, defaults)


def _target_spec(target: Any) -> TargetSpec:
    label = target.arch
    if isinstance(label, dict):  # Intel's
        label = label.get("device_arch") or "pvc"
    return {
        "backend": target.backend,
        "arch": repr(target.arch),
        "warp_size": target.warp_size,
        "name": f"{target.backend}:{label}",
    }


@functools.cache
def _default_options(target_items: tuple[Any, ...], _variables: object) -> dict[str, Any]:
    """Return the back end's default options. They depend on the variables, so those are part of the cache's key."""
    target: Any = dict(target_items)
    backend = compat.compiler_module().make_backend(compat.gpu_target(target))
    return dict(vars(backend.parse_options({})))


def _move_options_to_knobs(options: dict[str, Any], compiler: _Compiler) -> None:
    """Set variables for the options that only a direct compile can pass. Our copy is launched, so it needs those."""
    for name, variable in compat.OPTIONS_FROM_KNOBS.items():
        if name in compiler.defaults:
            compiler.environment.pop(variable, None)
            if options.get(name):
                compiler.environment[variable] = compat.variable_text(options[name])


def _ir_case(source: Any, options: dict[str, Any], compiler: _Compiler) -> IrCaseData:
    literals = {name: literal_text(value) for name, value in compiler.chosen(options).items()}
    case: IrCaseData = {
        "form": "ir",
        "options": {name: text for name, text in literals.items() if text},
        "environment": compiler.environment,
        "target": compiler.target,
    }
    if isinstance(source, str):
        with open(source, errors="replace") as file:
            case["text"] = file.read()
        case["stage"] = _stage_after(source.rpartition(".")[2], compiler.target["backend"])
    else:
        case["stage"] = source.ext
        case["language"] = compat.language_of(source)
    return case


def _stage_after(extension: str, backend: str) -> str:
    assembly = "amdgcn" if backend == "hip" else "ptx"
    return {"ttgir": "llir", "llir": assembly, "ptx": "cubin", "amdgcn": "hsaco"}.get(extension, "ttgir")


def _add_kernel_case(
    record: CompileRecord, source: Any, options: dict[str, Any], launch: Launch | None, compiler: _Compiler
) -> None:
    """Put a standalone copy of the kernel and its launch into `record`, with what that copy lacks."""
    module = StandaloneModule(source.fn)
    with contextlib.suppress(Exception):  # the compile will meet whatever `repr=` raises
        module.name_in_ir(compat.symbol_of(source))
    if launch is None:
        arguments = arguments_of_signature(source, module)
    else:  # it has the arguments and options as the user gave them
        values, options = split_call(source.fn, launch)
        arguments = {name: argument_source(value, module) for name, value in values.items()}
    option_sources = {
        name: module.to_source(value)
        for name, value in compiler.chosen(options).items()
        if name not in compat.OPTIONS_FROM_KNOBS and name not in arguments  # a parameter may be called `num_stages`
    }
    text, origins = module.render()
    record["gaps"] = module.gaps + record["gaps"]
    record["case"] = {
        "form": "kernel",
        "source": text,
        "kernel": module.kernel_name,
        "arguments": arguments,
        "options": option_sources,
        "environment": compiler.environment,
        "target": compiler.target,
        "origins": origins,
    }


def _config_source(config: Any, compiler: _Compiler) -> dict[str, str]:
    options = {name: value for name, value in vars(config).items() if name != "kwargs"}
    values = {**config.kwargs, **compiler.chosen(options)}
    return {name: literal_text(value) or repr(value) for name, value in values.items()}

"""Compiles kernels as Inductor would, from the plan that inputs/read/inductor/ has made of their metadata."""

from __future__ import annotations

import functools
import importlib
import inspect
import json
import sys
import traceback
from typing import Any, NoReturn

from ..protocol import REFUSAL
from ..shared import compat

_HOMES = {
    "tl": "triton.language",
    "tl_math": "triton.language.math",
    "libdevice": "triton.language.extra.libdevice",
    "triton_helpers": "torch._inductor.runtime.triton_helpers",
}
_HARMLESS = {"tl.constexpr", "tl.range", "tl.static_range", "tl.pointer_type", "tl.core.get_int_dtype"}
_OPTIONS = ("num_warps", "num_stages", "waves_per_eu", "matrix_instr_nonkdim", "kpack")


def main(plan: str, name: str, trusted: bool) -> None:
    import triton

    kernels, failed = json.loads(plan), False
    defaults = {name: getattr(triton.Config({}), name) for name in ("num_warps", "num_stages")}
    for member in sorted({member for kernel in kernels for member in kernel["members"]}):
        if not trusted or member.startswith("triton_helpers."):
            _check(member, name, trusted)
    for kernel in kernels:
        function = getattr(importlib.import_module(kernel["module"]), kernel["kernel"])
        for config in kernel["configs"] or _configs_by_heuristic(kernel, name):
            constants = {key: value for key, value in config.items() if key in kernel["signature"]}
            constants = {key: _value(value) for key, value in {**kernel["constants"], **constants}.items()}
            options = {**defaults, **kernel["options"], "sanitize_overflow": False}
            options.update((key, value) for key, value in config.items() if key not in constants or key in _OPTIONS)
            for key, kind in kernel["signature"].items():
                if kind == "constexpr" and key not in constants:
                    _refuse(f"{name} has no value for `{key}` of `{kernel['kernel']}`.", "Give the program instead.")
            source = _source(function, kernel["signature"], constants, kernel["hints"])
            try:
                triton.compile(source, options=options)
            except Exception:
                failed = True
                traceback.print_exc()
    sys.exit(failed)


def _refuse(cause: str, advice: str) -> NoReturn:
    sys.exit(REFUSAL + json.dumps(f"{cause}\n{advice}"))


def _check(member: str, name: str, trusted: bool) -> None:
    """A stranger's kernel may take only device functions and types from a module."""
    import triton
    import triton.language as tl

    root, *rest = member.split(".")
    home = importlib.import_module(_HOMES[root])
    try:
        value = functools.reduce(getattr, rest, home)
    except AttributeError:
        package = sys.modules["torch"] if root == "triton_helpers" else triton
        flag = "--python EXE" if root == "triton_helpers" else "--triton VERSION"
        _refuse(
            f"{name} uses `{member}`, and {package.__name__} {package.__version__} has no attribute of that name.",
            f"Choose the release that the kernel was made for, with {flag}.",
        )
    is_stub = inspect.isfunction(value) and value.__module__ == _HOMES["libdevice"] and rest[-1] != "dispatch"
    is_function = is_stub or compat.is_jit(value) or getattr(value, "__triton_builtin__", False)
    if not (trusted or is_function or member in _HARMLESS or isinstance(value, (tl.dtype, tl.PropagateNan))):
        _refuse(
            f"{name} uses `{member}`, which is not a device function, so it is compiled only with --trust.",
            "Triton runs such code as Python: read it first.",
        )


def _value(data: Any) -> Any:
    import triton.language as tl

    if isinstance(data, list):
        return tuple(map(_value, data))
    return getattr(tl, data["symbol"].rpartition(".")[2]) if isinstance(data, dict) else data


def _configs_by_heuristic(kernel: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Asks Inductor which configs it would try. No autotuner is made, so no cache is read and nothing is launched."""
    import torch
    from torch._inductor.runtime import hints, triton_heuristics

    def revive(data: Any) -> Any:
        if isinstance(data, dict) and data.keys() == {"symbol"}:
            kind, _, member = data["symbol"].partition(".")
            known = kind in ("ReductionHint", "TileHint", "AutotuneHint")
            return getattr(hints, kind).__members__.get(member) if known else None
        if isinstance(data, dict):
            return {key: revive(item) for key, item in data.items()}
        return list(map(revive, data)) if isinstance(data, list) else data

    triton_heuristics.cached_autotune = lambda size_hints, configs, *_, **__: triton_heuristics.unique_configs(configs)
    try:
        heuristic, given = getattr(triton_heuristics, kernel["heuristic"]), revive(kernel["heuristic_arguments"])
        device = hints.DeviceProperties.create(torch.device("cuda", 0))
        stated = {key: value for key, value in kernel["device"].items() if key in device._fields and value}
        given["triton_meta"]["device"] = device._replace(**stated)
        configs = heuristic(**{key: given[key] for key in inspect.signature(heuristic).parameters.keys() & given})
    except Exception as error:
        _refuse(
            f"torch {torch.__version__} cannot choose block sizes for `{kernel['kernel']}` in {name}: {error!r}.",
            "Name an interpreter with the torch that wrote it, with --python EXE.",
        )
    chosen = ({**vars(config), **config.kwargs} for config in configs)
    return [{key: each[key] for key in (*kernel["signature"], *_OPTIONS) if key in each} for each in chosen]


def _source(function: Any, signature: dict[str, str], constants: dict[str, Any], hints: dict[str, Any]) -> Any:
    compiler, index = compat.compiler_module(), function.arg_names.index
    hints = {index(name): pairs for name, pairs in hints.items() if name not in constants}
    if "constexprs" in inspect.signature(compiler.ASTSource).parameters:
        signature = {name: "constexpr" if name in constants else kind for name, kind in signature.items()}
        return compiler.ASTSource(function, signature, constants, {(at,): pairs for at, pairs in hints.items()})
    kinds = ("tt.divisibility", "tt.pointer_range")
    places = {kind: [at for at, pairs in hints.items() if kind in dict(pairs)] for kind in kinds}
    if hasattr(compiler.AttrsDescriptor, "from_hints"):
        attributes = compiler.AttrsDescriptor()
        attributes.arg_properties.update({**places, "tt.equal_to": []})
        attributes.property_values["tt.pointer_range"] = 32
    else:
        attributes = compiler.AttrsDescriptor(tuple(places["tt.divisibility"]), ())
    signature = {name: kind for name, kind in signature.items() if name not in constants}
    return compiler.ASTSource(function, signature, constants, attributes)

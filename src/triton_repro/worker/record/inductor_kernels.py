"""Compiles kernels as Inductor would, from the plan that inputs/read/inductor/ has made of their metadata."""

from __future__ import annotations

import functools
import importlib
import inspect
import json
import sys
import traceback
from typing import TYPE_CHECKING, Any, NoReturn

from ..protocol import REFUSAL
from ..shared import compat

if TYPE_CHECKING:
    from ..protocol.inductor import KernelPlan

_MODULES = {
    "tl": "triton.language",
    "tl_math": "triton.language.math",
    "libdevice": "triton.language.extra.libdevice",
    "triton_helpers": "torch._inductor.runtime.triton_helpers",
}
_HARMLESS = {"tl.constexpr", "tl.range", "tl.static_range", "tl.pointer_type", "tl.core.get_int_dtype"}
_OPTIONS = ("num_warps", "num_stages", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
_HINT_ENUMS = ("ReductionHint", "TileHint", "AutotuneHint")


def main(plan: str, input_name: str, *, trusted: bool) -> None:
    """Compile each kernel under each of its configs, and exit with 1 if any fails. Messages name `input_name`."""
    import triton

    kernels: list[KernelPlan] = json.loads(plan)
    for member in sorted({member for kernel in kernels for member in kernel["members"]}):
        if not trusted or member.startswith("triton_helpers."):
            _check_member(member, input_name, trusted=trusted)
    failed = False
    for kernel in kernels:
        function = getattr(importlib.import_module(kernel["module"]), kernel["kernel"])
        for config in kernel["configs"] or _configs_by_heuristic(kernel, input_name):
            constants = _constants(kernel, config, input_name)
            source = compat.make_source(function, kernel["signature"], constants, kernel["hints"])
            options = _options(kernel, config, constants)
            try:
                triton.compile(source, options=options)
            except Exception:
                failed = True
                traceback.print_exc()
    sys.exit(1 if failed else 0)


def _refuse(cause: str, advice: str) -> NoReturn:
    sys.exit(REFUSAL + json.dumps(f"{cause}\n{advice}"))


def _check_member(member: str, input_name: str, *, trusted: bool) -> None:
    """Refuse a dotted name that does not exist. In an untrusted kernel, allow only device functions and types."""
    import triton

    root, *attributes = member.split(".")
    module = importlib.import_module(_MODULES[root])
    try:
        value = functools.reduce(getattr, attributes, module)
    except AttributeError:
        package = sys.modules["torch"] if root == "triton_helpers" else triton
        flag = "--python EXE" if root == "triton_helpers" else "--triton VERSION"
        _refuse(
            f"{input_name} uses `{member}`, "
            f"and {package.__name__} {package.__version__} has no attribute of that name.",
            f"Choose the release that the kernel was made for, with {flag}.",
        )
    if not trusted and not _is_device_code(member, value):
        _refuse(
            f"{input_name} uses `{member}`, which is not a device function, so it is compiled only with --trust.",
            "Triton runs such code as Python: read it first.",
        )


def _is_device_code(member: str, value: Any) -> bool:
    import triton.language as tl

    if inspect.isfunction(value) and value.__module__ == _MODULES["libdevice"] and not member.endswith(".dispatch"):
        return True  # a stub, which the back end replaces
    if compat.is_jit(value) or getattr(value, "__triton_builtin__", False):
        return True
    return member in _HARMLESS or isinstance(value, (tl.dtype, tl.PropagateNan))


def _constants(kernel: KernelPlan, config: dict[str, Any], input_name: str) -> dict[str, Any]:
    from_config = {name: data for name, data in config.items() if name in kernel["signature"]}
    constants = {name: _constant(data) for name, data in {**kernel["constants"], **from_config}.items()}
    for name, kind in kernel["signature"].items():
        if kind == "constexpr" and name not in constants:
            _refuse(f"{input_name} has no value for `{name}` of `{kernel['kernel']}`.", "Give the program instead.")
    return constants


def _constant(data: Any) -> Any:
    import triton.language as tl

    if isinstance(data, list):
        return tuple(map(_constant, data))
    if isinstance(data, dict):  # a dtype
        return getattr(tl, data["symbol"].rpartition(".")[2])
    return data


def _options(kernel: KernelPlan, config: dict[str, Any], constants: dict[str, Any]) -> dict[str, Any]:
    import triton

    default = triton.Config({})
    return {
        "num_warps": default.num_warps,
        "num_stages": default.num_stages,
        **kernel["options"],
        "sanitize_overflow": False,
        **{name: value for name, value in config.items() if name not in constants or name in _OPTIONS},
    }


def _configs_by_heuristic(kernel: KernelPlan, input_name: str) -> list[dict[str, Any]]:
    """Ask Inductor which configs it would try. No autotuner is made, so no cache is read and nothing is launched."""
    import torch
    from torch._inductor.runtime import triton_heuristics

    triton_heuristics.cached_autotune = lambda size_hints, configs, *_, **__: triton_heuristics.unique_configs(configs)
    try:
        heuristic = getattr(triton_heuristics, kernel["heuristic"] or "")
        given = _with_hint_enums(kernel["heuristic_arguments"])
        given["triton_meta"]["device"] = _device_properties(kernel["device"])
        accepted = inspect.signature(heuristic).parameters
        configs = heuristic(**{name: value for name, value in given.items() if name in accepted})
    except Exception as error:
        _refuse(
            f"torch {torch.__version__} cannot choose block sizes for `{kernel['kernel']}` in {input_name}: {error!r}.",
            "Name an interpreter with the torch that wrote it, with --python EXE.",
        )
    wanted = (*kernel["signature"], *_OPTIONS)
    chosen = ({**vars(config), **config.kwargs} for config in configs)
    return [{name: values[name] for name in wanted if name in values} for values in chosen]


def _device_properties(stated: dict[str, Any]) -> Any:
    """Return Inductor's description of the fake GPU, corrected by what the kernel's metadata states."""
    import torch
    from torch._inductor.runtime import hints

    device = hints.DeviceProperties.create(torch.device("cuda", 0))
    return device._replace(**{name: value for name, value in stated.items() if name in device._fields and value})


def _with_hint_enums(data: Any) -> Any:
    """Replace each symbol in `data` by the member of Inductor's enums that it names, or else by None."""
    from torch._inductor.runtime import hints

    if isinstance(data, list):
        return [_with_hint_enums(item) for item in data]
    if not isinstance(data, dict):
        return data
    if data.keys() != {"symbol"}:
        return {key: _with_hint_enums(item) for key, item in data.items()}
    kind, _, member = data["symbol"].partition(".")
    return getattr(hints, kind).__members__.get(member) if kind in _HINT_ENUMS else None

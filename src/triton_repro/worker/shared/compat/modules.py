"""Where Triton keeps its parts."""

from __future__ import annotations

import ast
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...protocol.common import TargetSpec

VENDORS = {"cuda": "nvidia", "hip": "amd"}  # from a target's back end to the name of its package


def compiler_module() -> Any:
    return importlib.import_module("triton.compiler.compiler")


def jit_module() -> Any:
    # `triton.runtime.jit` as an attribute is the decorator.
    return importlib.import_module("triton.runtime.jit")


def native() -> Any:
    return importlib.import_module("triton._C.libtriton")


def code_generator() -> Any:
    return importlib.import_module("triton.compiler.code_generator")


def backend_scopes() -> dict[str, dict[str, Any]]:
    """Return the globals of each back end's compiler. Earlier releases keep these modules out of `sys.modules`."""
    backends = importlib.import_module("triton.backends").backends
    return {name: backend.compiler.supports_target.__globals__ for name, backend in backends.items()}


def gpu_target(target: TargetSpec) -> Any:
    from triton.backends.compiler import GPUTarget

    return GPUTarget(target["backend"], ast.literal_eval(target["arch"]), target["warp_size"])

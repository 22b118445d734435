"""Makes the launches of `torch.compile` visible while we record, and finds the user's lines behind its kernels."""

from __future__ import annotations

import contextlib
import difflib
import functools
import os
import re
import sys
from collections.abc import Callable
from typing import Any

# The same kernels are then compiled in this process, and launched by Triton's launcher.
VARIABLES = {
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0",
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
}
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_generated: list[tuple[str, list[tuple[str, int]]]] = []  # each kernel's text, and the lines that it computes


def _replace(owner: Any, name: str, stand_in: Callable[..., Any]) -> None:
    if hasattr(owner, name):
        setattr(owner, name, staticmethod(stand_in) if isinstance(owner, type) else stand_in)


def _note_model_lines(module: Any) -> None:
    real = module.TritonScheduling.define_kernel

    @functools.wraps(real)
    def define_kernel(self: Any, src_code: str, node_schedule: Any, *rest: Any, **keywords: Any) -> Any:
        with contextlib.suppress(Exception):  # these are Inductor's insides, and the program must go on
            nodes = [getattr(step, "node", None) for step in node_schedule]
            traces = [origin.meta.get("stack_trace") or "" for node in nodes for origin in getattr(node, "origins", ())]
            _generated.append((src_code, sorted({*filter(None, map(_innermost_of_the_users, traces))})))
        return real(self, src_code, node_schedule, *rest, **keywords)

    module.TritonScheduling.define_kernel = define_kernel


def _innermost_of_the_users(trace: str) -> tuple[str, int] | None:
    torch = os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep
    return next(((file, int(line)) for file, line in _FRAME.findall(trace)[::-1] if not file.startswith(torch)), None)


# By the module that each is given once it is imported. A program's own settings come before the variables.
PATCHES: dict[str, Callable[[Any], None]] = {
    "torch._inductor.async_compile": lambda module: _replace(module.AsyncCompile, "use_process_pool", lambda *_: False),
    "torch._inductor.runtime.triton_heuristics": lambda module: _replace(
        getattr(module, "StaticTritonCompileResult", None), "can_statically_launch", lambda *_: None
    ),
    "torch._inductor.compile_fx": lambda module: _replace(module, "cudagraphify", lambda model, *_, **__: model),
    "torch._inductor.codegen.triton": _note_model_lines,
}


def patch(name: str) -> None:
    with contextlib.suppress(AttributeError):  # another torch
        PATCHES[name](sys.modules[name])


def model_lines(function: Any) -> list[tuple[str, int]]:
    """Names repeat from graph to graph, so a generated kernel is known by its body."""
    body = function.src.partition("\n")[2].strip()
    return sorted({line for text, lines in _generated if body in text for line in lines})


def origins_of(function: Any, source: str) -> dict[int, tuple[str, int]]:
    """Inductor compiles a copy of a kernel that the user wrote. `source` is made from that copy."""
    from ..standalone.module import StandaloneModule  # the hook imports this module in every process

    table = getattr(sys.modules.get("torch._higher_order_ops.triton_kernel_wrap"), "kernel_side_table", None)
    for kernel in getattr(table, "id_to_kernel", {}).values():
        while not hasattr(kernel, "src") and hasattr(kernel, "fn"):  # an autotuner
            kernel = kernel.fn
        if kernel is not function and getattr(kernel, "src", "").strip() == function.src.strip():
            text, origins = StandaloneModule(kernel).render()
            blocks = difflib.SequenceMatcher(None, text.split("\n"), source.split("\n"), False).get_matching_blocks()
            lines = ((old + step, new + step) for old, new, size in blocks for step in range(1, size + 1))
            return {new: origins[old] for old, new in lines if old in origins}
    return {}

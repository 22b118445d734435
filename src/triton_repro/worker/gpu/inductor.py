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

Lines = list[tuple[str, int]]  # files and lines of the user's

# The same kernels are then compiled in this process, and launched by Triton's launcher.
_VARIABLES = {
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0",
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
}
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_generated: list[tuple[str, Lines]] = []  # each kernel's text, and the lines that it computes


def set_variables() -> None:
    """Steer Inductor by its variables. A program's own settings come before those, so the patches below back them."""
    os.environ.update(_VARIABLES)


def compile_in_this_process() -> None:
    module = sys.modules["torch._inductor.async_compile"]
    _replace(getattr(module, "AsyncCompile", None), "use_process_pool", lambda *_: False)


def launch_through_triton() -> None:
    module = sys.modules["torch._inductor.runtime.triton_heuristics"]
    _replace(getattr(module, "StaticTritonCompileResult", None), "can_statically_launch", lambda *_: None)


def launch_without_graphs() -> None:
    _replace(sys.modules["torch._inductor.compile_fx"], "cudagraphify", lambda model, *_, **__: model)


def note_model_lines() -> None:
    """Note, for each kernel that Inductor generates, which of the user's lines it computes."""
    scheduling: Any = getattr(sys.modules["torch._inductor.codegen.triton"], "TritonScheduling", None)
    if not hasattr(scheduling, "define_kernel"):  # another torch
        return
    real_define = scheduling.define_kernel

    @functools.wraps(real_define)
    def define_kernel(self: Any, src_code: str, node_schedule: Any, *rest: Any, **keywords: Any) -> Any:
        with contextlib.suppress(Exception):  # these are Inductor's insides, and the program must go on
            _generated.append((src_code, _lines_behind(node_schedule)))
        return real_define(self, src_code, node_schedule, *rest, **keywords)

    scheduling.define_kernel = define_kernel


def model_lines(function: Any) -> Lines:
    """Return the user's lines that a generated kernel computes. It is known by its body, since names repeat."""
    body = function.src.partition("\n")[2].strip()
    return sorted({line for text, lines in _generated if body in text for line in lines})


def origins_of(function: Any, source: str) -> dict[int, tuple[str, int]]:
    """Return the origin of each line of `source`, if `function` is Inductor's copy of a kernel that the user wrote."""
    from ..standalone.module import StandaloneModule  # the hook imports this module in every process

    original = _original_of(function)
    if original is None:
        return {}
    text, origins = StandaloneModule(original).render()
    matcher = difflib.SequenceMatcher(None, text.split("\n"), source.split("\n"), autojunk=False)
    pairs = (
        (old + step, new + step) for old, new, size in matcher.get_matching_blocks() for step in range(1, size + 1)
    )
    return {new: origins[old] for old, new in pairs if old in origins}


def _original_of(function: Any) -> Any:
    table = getattr(sys.modules.get("torch._higher_order_ops.triton_kernel_wrap"), "kernel_side_table", None)
    for kernel in getattr(table, "id_to_kernel", {}).values():
        while not hasattr(kernel, "src") and hasattr(kernel, "fn"):  # an autotuner
            kernel = kernel.fn
        if kernel is not function and getattr(kernel, "src", "").strip() == function.src.strip():
            return kernel
    return None


def _replace(owner: Any, name: str, stand_in: Callable[..., Any]) -> None:
    """Replace a function or a static method, if this torch has it."""
    if hasattr(owner, name):
        setattr(owner, name, staticmethod(stand_in) if isinstance(owner, type) else stand_in)


def _lines_behind(node_schedule: Any) -> Lines:
    nodes = [getattr(step, "node", None) for step in node_schedule]
    traces = [origin.meta.get("stack_trace") or "" for node in nodes for origin in getattr(node, "origins", ())]
    return sorted({*filter(None, map(_innermost_of_the_users, traces))})


def _innermost_of_the_users(trace: str) -> tuple[str, int] | None:
    torch_folder = os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep
    for file, line in reversed(_FRAME.findall(trace)):
        if not file.startswith(torch_folder):
            return file, int(line)
    return None

"""With `--target`, `torch.compile` generates and compiles its kernels for a device that isn't there.

Inductor does all that it would on a GPU. Each graph is then computed operator by operator, in place of its kernels.
"""

from __future__ import annotations

import copy
import functools
import importlib
import math
import os
import sys
from typing import Any, NoReturn

import torch

from ..protocol import TORCH_COMPILE_FILE
from ..shared import notes
from . import shortfalls

_WORKER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_FEWEST_PRODUCTS_TO_PAD = 1 << 28  # fewer take about as long as the launch that padding adds
# These need a device to load onto or to time with, or keep what another run compiled.
_CONFIG = {
    "compile_threads": 1,
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "autotune_remote_cache": False,
    "autotune_in_subproc": False,
    "benchmark_epilogue_fusion": False,
    "use_static_cuda_launcher": False,
}


def install() -> None:
    """Patch Dynamo. Many programs import it and compile nothing, so the rest waits for its first frame."""
    try:
        rules: Any = sys.modules["torch._dynamo.trace_rules"]
        converter = sys.modules["torch._dynamo.convert_frame"].CatchErrorsWrapper
        real_is_skipped = rules.check
    except (KeyError, AttributeError) as error:
        torch.compile = functools.partial(_give_up, error)
        return
    real_init = converter.__init__
    prepare_once = functools.cache(_prepare)

    def is_skipped(code: Any, *args: Any, **keywords: Any) -> Any:
        return getattr(code, "co_filename", "").startswith(_WORKER) or real_is_skipped(code, *args, **keywords)

    def init(*args: Any, **keywords: Any) -> None:
        prepare_once(converter)
        real_init(*args, **keywords)

    rules.check = is_skipped
    converter.__init__ = init


def _prepare(converter: Any) -> None:
    try:
        _do_without_the_driver()
        _never_pad_by_timing()
        _interpret_graphs()
    except (AttributeError, ImportError, OSError, ValueError) as error:
        _give_up(error)
    real_convert = converter.__call__

    def convert(*args: Any, **keywords: Any) -> Any:
        try:
            return real_convert(*args, **keywords)
        except Exception:
            _note_failure()
            raise

    converter.__call__ = convert


def _give_up(error: Exception, /, *_: Any, **__: Any) -> NoReturn:
    _note_failure()
    raise SystemExit(f"RuntimeError: torch._dynamo lacks a part that we replace: {error}")


def _note_failure() -> None:
    """Note that torch.compile has failed. Unless a compile has too, our stand-in for the device may be the cause."""
    notes.leave(TORCH_COMPILE_FILE, str(torch.__version__))


def _do_without_the_driver() -> None:
    from torch._inductor import autotune_process, config
    from torch._inductor.runtime import benchmarking, triton_helpers

    importlib.import_module("torch._inductor.compile_fx")  # it also loads the config of functorch
    for name, value in _CONFIG.items():
        if hasattr(config, name):
            setattr(config, name, value)
    torch._functorch.config.enable_autograd_cache = False
    triton_helpers.set_driver_to_gpu = lambda: None
    benchmarking.Benchmarker.benchmark = type(benchmarking.benchmarker).benchmark_gpu = lambda *_, **__: 1.0
    autotune_process.TritonBenchmarkRequest.benchmark = lambda template, *_, **__: template.precompile() or 1.0


def _never_pad_by_timing() -> None:
    """Leave a matrix product as it is where a GPU would time it with and without padding, which takes more kernels."""
    padding: Any = importlib.import_module("torch._inductor.fx_passes.pad_mm")
    is_worth_timing = padding.is_mm_compute_bound

    def refuse(*args: Any, **keywords: Any) -> bool:
        sizes = [size.node.hint or 0 if isinstance(size, torch.SymInt) else size for size in args[:3]]
        if shortfalls.listeners and math.prod(sizes) >= _FEWEST_PRODUCTS_TO_PAD and is_worth_timing(*args, **keywords):
            shortfalls.note("padding", "mm")
        return False

    padding.is_mm_compute_bound = refuse


def _interpret_graphs() -> None:
    from .graphs import InterpretedGraph

    compiler: Any = sys.modules["torch._inductor.compile_fx"]
    real_compile_graph = compiler._compile_fx_inner

    @functools.wraps(real_compile_graph)
    def compile_graph(graph: Any, inputs: Any, *args: Any, **keywords: Any) -> Any:
        plain = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))  # Inductor rewrites the one that it is given
        if flag := keywords.get("cudagraphs"):
            keywords["cudagraphs"] = type(flag)(False)  # noqa: FBT003, RUF100 - a bool, or Inductor's box around one
        compiled = real_compile_graph(graph, inputs, *args, **keywords)
        if hasattr(compiled, "current_callable"):
            compiled.current_callable = InterpretedGraph(plain).boxed_run
        return compiled

    compiler._compile_fx_inner = compile_graph

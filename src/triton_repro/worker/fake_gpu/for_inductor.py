"""With `--target`, `torch.compile` generates and compiles its kernels for a device that isn't there.

torch traces with fake tensors, which have no memory. Those of the program's tensors are put on the device, so
Inductor does all that it would on a GPU. Each graph is then computed on the CPU, in place of its kernels.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from ..protocol import TORCH_COMPILE_FILE
from . import checks, for_torch
from .for_triton import torch_device_type

_WORKER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# These need a device to load onto or to time with, or keep what another run compiled.
_CONFIG = {
    "compile_threads": 1,
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "autotune_remote_cache": False,
    "autotune_in_subproc": False,
    "benchmark_epilogue_fusion": False,
    "shape_padding": False,
    "use_static_cuda_launcher": False,
}


class _Thread(threading.local):
    is_tracing = False  # Dynamo is converting a frame
    is_moving = False  # the tensor that is being made fake belongs on the device


_thread = _Thread()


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
    from . import attention, autograd

    kind = torch_device_type()
    try:
        autograd.install(kind)
        _put_fake_tensors_on(kind)
        _fold_constants_on_the_cpu()
        attention.install(kind)
        _do_without_the_driver()
        _compute_graphs_on_the_cpu()
    except (AttributeError, ImportError, OSError, ValueError) as error:
        _give_up(error)
    real_convert = converter.__call__

    def convert(*args: Any, **keywords: Any) -> Any:
        was_tracing = _thread.is_tracing
        _thread.is_tracing = True
        try:
            return real_convert(*args, **keywords)
        except Exception:
            _note_failure()
            raise
        finally:
            _thread.is_tracing = was_tracing

    converter.__call__ = convert


def _give_up(error: Exception, /, *_: Any, **__: Any) -> NoReturn:
    _note_failure()
    raise SystemExit(f"RuntimeError: torch._dynamo lacks a part that we replace: {error}")


def _note_failure() -> None:
    """Note that torch.compile has failed. Unless a compile has too, our stand-in for the device may be the cause."""
    checks.leave_note(TORCH_COMPILE_FILE, str(torch.__version__))


def _put_fake_tensors_on(kind: str) -> None:
    from torch._subclasses import fake_tensor, meta_utils

    real_convert = fake_tensor.FakeTensorConverter.from_real_tensor
    real_describe = meta_utils.MetaTensorDescriber.describe_tensor

    def from_real_tensor(self: Any, mode: Any, tensor: Any, *args: Any, **keywords: Any) -> Any:
        is_input = keywords.get("source") is not None or isinstance(tensor, torch.nn.Parameter)
        is_number = tensor.dim() == 0 and tensor.dtype is torch.float64  # as Dynamo passes a Python float
        was_moving = _thread.is_moving
        _thread.is_moving = _thread.is_tracing and is_input and not is_number
        try:
            return real_convert(self, mode, tensor, *args, **keywords)
        finally:
            _thread.is_moving = was_moving

    def describe_tensor(self: Any, tensor: Any, **keywords: Any) -> Any:
        facts = real_describe(self, tensor, **keywords)
        if _thread.is_moving and facts.device.type == "cpu":
            return dataclasses.replace(facts, device=torch.device(kind, 0))
        return facts

    fake_tensor.FakeTensorConverter.from_real_tensor = from_real_tensor
    meta_utils.MetaTensorDescriber.describe_tensor = describe_tensor
    fake_tensor.init_gpu_context = lambda *_: None
    fake_tensor.FakeTensorMode.avoid_device_init = True


def _fold_constants_on_the_cpu() -> None:
    """Keep the tracer off the device where it leaves fake mode to compute small constants."""
    from torch.fx.experimental import proxy_tensor

    real_unset_fake = proxy_tensor.unset_fake_temporarily

    @contextlib.contextmanager
    def unset_fake() -> Iterator[Any]:
        with real_unset_fake() as mode, torch._C._EnableTorchFunction(), for_torch.OnCpu():
            yield mode

    proxy_tensor.unset_fake_temporarily = unset_fake


def _do_without_the_driver() -> None:
    from torch._dynamo import device_interface
    from torch._inductor import autotune_process, config
    from torch._inductor.runtime import benchmarking, triton_helpers

    importlib.import_module("torch._inductor.compile_fx")  # it also loads the config of functorch
    for name, value in _CONFIG.items():
        if hasattr(config, name):
            setattr(config, name, value)
    torch._functorch.config.enable_autograd_cache = False
    triton_helpers.set_driver_to_gpu = lambda: None
    torch._C._cuda_getCurrentRawStream = device_interface.get_cuda_stream = lambda _: 0
    benchmarking.Benchmarker.benchmark = type(benchmarking.benchmarker).benchmark_gpu = lambda *_, **__: 1.0
    autotune_process.TritonBenchmarkRequest.benchmark = lambda template, *_, **__: template.precompile() or 1.0


def _compute_graphs_on_the_cpu() -> None:
    from .graphs import GraphOnCpu

    compiler: Any = sys.modules["torch._inductor.compile_fx"]
    real_compile_graph = compiler._compile_fx_inner

    @functools.wraps(real_compile_graph)
    def compile_graph(graph: Any, inputs: Any, *args: Any, **keywords: Any) -> Any:
        plain = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))  # Inductor rewrites the one that it is given
        if flag := keywords.get("cudagraphs"):
            keywords["cudagraphs"] = type(flag)(False)  # noqa: FBT003, RUF100 - a bool, or Inductor's box around one
        with for_torch.OnCpu():
            compiled = real_compile_graph(graph, inputs, *args, **keywords)
        if hasattr(compiled, "current_callable"):
            compiled.current_callable = GraphOnCpu(plain).boxed_run
        return compiled

    compiler._compile_fx_inner = compile_graph
    compiler.compile_fx = for_torch.inside_mode(compiler.compile_fx)  # Dynamo has taken the mode away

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
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from . import autograd, checks, for_torch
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
_thread = threading.local()
_libraries: dict[str, Any] = {}  # a registration lasts as long as its library


def install(settings: dict[str, Any]) -> None:
    """Many programs import Dynamo and compile nothing, so the rest waits for its first frame."""
    try:
        rules, frames = sys.modules["torch._dynamo.trace_rules"], sys.modules["torch._dynamo.convert_frame"]
        is_skipped, convert = rules.check, frames.CatchErrorsWrapper.__init__
    except (KeyError, AttributeError) as error:
        torch.compile = functools.partial(_give_up, settings["folder"], error)
        return
    prepare = functools.cache(lambda: _prepare(settings))

    def skips_ours(code: Any, *args: Any, **keywords: Any) -> Any:
        return getattr(code, "co_filename", "").startswith(_WORKER) or is_skipped(code, *args, **keywords)

    def prepared(*args: Any, **keywords: Any) -> None:
        prepare()
        convert(*args, **keywords)

    rules.check, frames.CatchErrorsWrapper.__init__ = skips_ours, prepared  # type: ignore[attr-defined]


def _prepare(settings: dict[str, Any]) -> None:
    kind = torch_device_type(settings["target"]["backend"])
    try:
        autograd.install(kind)
        _put_fake_tensors_on(kind)
        _choose_attention_in_python(kind)
        _compile_and_never_launch()
    except (AttributeError, ImportError, OSError, ValueError) as error:
        _give_up(settings["folder"], error)
    frames = sys.modules["torch._dynamo.convert_frame"]
    trace = frames.CatchErrorsWrapper.__call__

    def traced(*args: Any, **keywords: Any) -> Any:
        _thread.is_tracing, outer = True, getattr(_thread, "is_tracing", False)
        try:
            return trace(*args, **keywords)
        except Exception:
            _note(settings["folder"])
            raise
        finally:
            _thread.is_tracing = outer

    frames.CatchErrorsWrapper.__call__ = traced


def _give_up(folder: str, error: Exception, /, *_: Any, **__: Any) -> None:
    _note(folder)
    raise SystemExit(f"RuntimeError: torch._dynamo lacks a part that we replace: {error}")


def _note(folder: str) -> None:
    """If no compile has failed, our stand-in for the device may be what torch.compile has tripped over."""
    with contextlib.suppress(OSError), open(os.path.join(folder, "torch-compile"), "w") as file:
        file.write(str(torch.__version__))


def _put_fake_tensors_on(kind: str) -> None:
    from torch._subclasses import fake_tensor, meta_utils
    from torch.fx.experimental import proxy_tensor

    convert, describe = fake_tensor.FakeTensorConverter.from_real_tensor, meta_utils.MetaTensorDescriber.describe_tensor

    def from_real_tensor(self: Any, mode: Any, tensor: Any, *args: Any, **keywords: Any) -> Any:
        is_input = keywords.get("source") is not None or isinstance(tensor, torch.nn.Parameter)
        is_number = tensor.dim() == 0 and tensor.dtype is torch.float64  # as Dynamo passes a Python float
        moves = getattr(_thread, "is_tracing", False) and is_input and not is_number
        _thread.moves, outer = moves, getattr(_thread, "moves", False)
        try:
            return convert(self, mode, tensor, *args, **keywords)
        finally:
            _thread.moves = outer

    def describe_tensor(self: Any, tensor: Any, **keywords: Any) -> Any:
        facts = describe(self, tensor, **keywords)
        if getattr(_thread, "moves", False) and facts.device.type == "cpu":
            return dataclasses.replace(facts, device=torch.device(kind, 0))
        return facts

    @contextlib.contextmanager
    def for_real() -> Iterator[Any]:
        """The tracer computes small constants as it goes."""
        with unset_fake() as mode, torch._C._EnableTorchFunction(), for_torch.OnCpu():
            yield mode

    unset_fake, proxy_tensor.unset_fake_temporarily = proxy_tensor.unset_fake_temporarily, for_real
    fake_tensor.FakeTensorConverter.from_real_tensor = from_real_tensor
    meta_utils.MetaTensorDescriber.describe_tensor = describe_tensor
    fake_tensor.init_gpu_context = lambda *_: None
    fake_tensor.FakeTensorMode.avoid_device_init = True


def _choose_attention_in_python(kind: str) -> None:
    """torch's own choice asks the driver. This is its usual one, but never cuDNN."""
    aten = torch.ops.aten

    def attention(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        given, mask = (query, key, value), attn_mask
        if mask is not None and mask.dtype is torch.bool:
            mask = torch.where(mask, 0.0, float("-inf")).to(query.dtype)
        if query.device.type == kind == "cuda" and all(t.dim() == 4 and t.size(-1) % 8 == 0 for t in given):
            is_half = query.dtype in (torch.float16, torch.bfloat16) and torch.cuda.get_device_capability()[0] >= 8
            if is_half and mask is None and query.size(-1) == value.size(-1) <= 256:
                return aten._scaled_dot_product_flash_attention(*given, dropout_p, is_causal, scale=scale)[0]
            if query.dtype is not torch.float64 and query.size(1) == key.size(1):
                bias = mask if mask is None else mask.expand(*query.shape[:3], key.size(2))
                trains = torch.is_grad_enabled() and any(t.requires_grad for t in given)
                fused = aten._scaled_dot_product_efficient_attention
                return fused(*given, bias, trains, dropout_p, is_causal, scale=scale)[0]
        plain = aten._scaled_dot_product_attention_math
        return plain(*given, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)[0]

    # Only fake tensors have these keys.
    _libraries[kind] = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for key in (kind.upper(), f"Autograd{kind.upper()}"):
            _libraries[kind].impl("scaled_dot_product_attention", attention, key)
            aten.scaled_dot_product_attention.default.py_impl(getattr(torch._C.DispatchKey, key))(attention)


def _compile_and_never_launch() -> None:
    from torch._dynamo import device_interface
    from torch._inductor import autotune_process, config
    from torch._inductor.runtime import benchmarking, triton_helpers

    compiler: Any = importlib.import_module("torch._inductor.compile_fx")
    for name, value in _CONFIG.items():
        if hasattr(config, name):
            setattr(config, name, value)
    torch._functorch.config.enable_autograd_cache = False
    triton_helpers.set_driver_to_gpu = lambda: None
    torch._C._cuda_getCurrentRawStream = device_interface.get_cuda_stream = lambda _: 0
    benchmarking.Benchmarker.benchmark = type(benchmarking.benchmarker).benchmark_gpu = lambda *_, **__: 1.0
    autotune_process.TritonBenchmarkRequest.benchmark = lambda template, *_, **__: template.precompile() or 1.0
    compile_graph, compile_all = compiler._compile_fx_inner, compiler.compile_fx

    @functools.wraps(compile_graph)
    def compile_one(graph: Any, inputs: Any, *args: Any, **keywords: Any) -> Any:
        plain = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))  # Inductor rewrites the one that it is given
        if keywords.get("cudagraphs"):
            keywords["cudagraphs"] = type(keywords["cudagraphs"])(False)
        with for_torch.OnCpu():
            compiled = compile_graph(graph, inputs, *args, **keywords)
        if hasattr(compiled, "current_callable"):
            compiled.current_callable = _OnTheCpu(plain).boxed_run
        return compiled

    compiler._compile_fx_inner = compile_one
    compiler.compile_fx = for_torch.inside_mode(compile_all)  # Dynamo has taken the mode away


class _OnTheCpu(torch.fx.Interpreter):  # type: ignore[misc]
    """Computes a graph. What the CPU lacks, such as a Triton kernel or flash attention, gives zeros."""

    def run_node(self, node: Any) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        with for_torch.OnCpu():
            if "triton_kernel" not in str(node.target):
                with contextlib.suppress(Exception):
                    return super().run_node(node)
            checks.note_launch()
            return torch.fx.node.map_aggregate(node.meta.get("val"), self._zeros_like)

    def _zeros_like(self, fake: Any) -> Any:
        if not isinstance(fake, torch.Tensor):
            return self._number(fake)
        shape, strides = ([*map(self._number, sizes)] for sizes in (fake.shape, fake.stride()))
        return torch.empty_strided(shape, strides, dtype=fake.dtype, device="cpu").zero_()

    def _number(self, size: Any) -> Any:
        """A symbolic size is a formula over the sizes that the graph was called with."""
        if not isinstance(size, torch.SymInt):
            return size
        formula = size.node.expr.xreplace(self._sizes)
        return size.node.hint or 0 if getattr(formula, "free_symbols", None) else int(formula)

    def boxed_run(self, inputs: list[Any]) -> Any:
        symbols = (node.meta.get("val") for node in self.graph.nodes if node.op == "placeholder")
        self._sizes = {s.node.expr: size for s, size in zip(symbols, inputs) if isinstance(s, torch.SymInt)}
        with torch.no_grad():
            return super().boxed_run(inputs)

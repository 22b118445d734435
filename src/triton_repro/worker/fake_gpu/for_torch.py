"""With `--target`, torch keeps its tensors on the CPU, and tells the program that they are on the device.

Only callers outside torch are told so. Torch's own code must see the truth, or it would call into a
driver that isn't there.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import _device

from . import checks
from .for_triton import threads_per_processor, torch_device_type

_DOES_NOTHING = """
    _lazy_init init set_device synchronize empty_cache ipc_collect manual_seed manual_seed_all set_stream
    reset_peak_memory_stats reset_max_memory_allocated set_per_process_memory_fraction set_rng_state
    graph_pool_handle
""".split()  # noqa: SIM905
_RETURNS_ZERO = """
    current_device _exchange_device _maybe_exchange_device
    memory_allocated max_memory_allocated memory_reserved max_memory_reserved
""".split()  # noqa: SIM905
_READS_VALUES = """
    __array__ __bool__ __contains__ __dlpack__ __float__ __index__ __int__ allclose equal is_nonzero item numpy tolist
""".split()  # noqa: SIM905
# The parts of torch that generate code for the device, and never call its driver.
_COMPILERS = ("torch._dynamo", "torch._inductor", "torch.utils._triton")
_is_dynamo_reading = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", bool)


class _Inert:
    """A stream, event or context manager that does nothing."""

    cuda_stream = sycl_queue = 0

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __enter__(self) -> _Inert:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def elapsed_time(self, *_: Any) -> float:
        return 1.0

    def query(self) -> bool:
        return True

    record = synchronize = wait = wait_event = wait_stream = record_event = __init__
    replay = reset = pool = capture_begin = capture_end = __init__


def install(settings: dict[str, Any]) -> None:
    kind = torch_device_type(settings["target"]["backend"])
    _describe_device(getattr(torch, kind), settings["target"], settings["device"])
    _keep_tensors_on_the_cpu(kind)
    _claim_tensors_are_on(kind)
    _autocast_on_the_cpu_too(kind)
    _run_the_devices_custom_ops(kind)
    _pass_every_check()


def _constant(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def _for_outsiders(pretended: Callable[..., Any], real: Callable[..., Any], also: tuple[str, ...] = ()) -> Any:
    def choose(*args: Any, **keywords: Any) -> Any:
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        inside = caller.partition(".")[0] == "torch" and not caller.startswith(also)
        return (real if inside else pretended)(*args, **keywords)

    return choose


def _describe_device(module: Any, target: dict[str, Any], device: dict[str, Any]) -> None:
    major, minor = device["capability"]
    memory = device["memory_gib"] << 30
    properties = SimpleNamespace(
        name=device["name"],
        major=major,
        minor=minor,
        total_memory=memory,
        multi_processor_count=device["processors"],
        gpu_subslice_count=device["processors"],
        gpu_eu_count=device["processors"] * 8,
        warp_size=target["warp_size"],
        max_threads_per_block=device["max_threads"],
        max_threads_per_multi_processor=threads_per_processor(device),
        regs_per_multiprocessor=65536,
        shared_memory_per_block=min(48 * 1024, device["shared_memory"]),
        shared_memory_per_block_optin=device["shared_memory"],
        shared_memory_per_multiprocessor=device["shared_memory"] + 1024,
        L2_cache_size=40 << 20,
        gcnArchName=target["name"].partition(":")[2],
    )
    answers = {
        **dict.fromkeys(_DOES_NOTHING),
        **dict.fromkeys(_RETURNS_ZERO, 0),
        "get_device_name": device["name"],
        "get_device_capability": (major, minor),
        "get_device_properties": properties,
        "mem_get_info": (memory, memory),
        "is_bf16_supported": major >= 8,
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "is_current_stream_capturing": False,
        **dict.fromkeys(("current_stream", "default_stream", "stream"), _Inert()),
    }
    for name, answer in answers.items():
        setattr(module, name, _constant(answer))
    for name, pretended in (("is_available", True), ("device_count", 1)):
        setattr(module, name, _for_outsiders(_constant(pretended), getattr(module, name), _COMPILERS))
    for name in ("Stream", "Event", "device", "CUDAGraph", "graph"):
        setattr(module, name, type(name, (_Inert,), {}))
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _constant(None))
    if target["backend"] == "hip":
        torch.version.hip = torch.version.hip or "6.4.0"


def _moved(value: Any) -> Any:
    if isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == OnCpu.kind:
        return "cpu"
    return value


class OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    kind = "cuda"

    def __torch_function__(self, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if _is_dynamo_reading() or function is torch.device or _is_tracing():
            return function(*args, **keywords)
        if checks.launched and getattr(function, "__name__", "") in _READS_VALUES:
            checks.note_read()
        if function in (getattr(torch.Tensor, self.kind), torch.Tensor.pin_memory, torch.Tensor.record_stream):
            return args[0]
        keywords = {name: _moved(value) for name, value in keywords.items() if name != "pin_memory"}
        device = keywords.get("device")
        if device is None and _device.CURRENT_DEVICE and function in _device._device_constructors():
            keywords["device"] = _moved(_device.CURRENT_DEVICE)  # the default device's mode comes after ours
        if type(device) is int:
            keywords["device"] = "cpu"
        if function is torch.Tensor.to and len(args) > 1 and type(args[1]) is int:
            args = (args[0], "cpu", *args[2:])
        return function(*map(_moved, args), **keywords)


def inside_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapped(*args: Any, **keywords: Any) -> Any:
        with OnCpu():
            return function(*args, **keywords)

    return wrapped


def _keep_tensors_on_the_cpu(kind: str) -> None:
    OnCpu.kind = kind
    OnCpu().__enter__()
    # A mode belongs to one thread, and is off while torch handles `backward`.
    threading.Thread._bootstrap_inner = inside_mode(threading.Thread._bootstrap_inner)  # type: ignore[attr-defined]
    backward = torch.autograd.function.BackwardCFunction
    for name in {"apply", "apply_boxed"} & vars(backward).keys():
        setattr(backward, name, inside_mode(getattr(backward, name)))
    generator, load = torch.Generator, torch.load
    torch.load = lambda file, map_location=None, *rest, **keywords: load(file, "cpu", *rest, **keywords)

    class Seeded(type):
        def __call__(cls, device: Any = "cpu") -> Any:
            return generator(_moved(device))

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, generator)

    torch.Generator = Seeded("Generator", (), {})


def _is_tracing() -> bool:
    """Fake tensors have no memory, so they can really be on the device."""
    with contextlib.suppress(AttributeError):
        return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    return False


def _claim_tensors_are_on(kind: str) -> None:
    device, real_device = torch.device(kind, 0), torch.Tensor.device.__get__
    flag = f"is_{kind}"
    real_flag = getattr(torch.Tensor, flag).__get__

    def is_ours(tensor: Any) -> bool:
        return bool(real_device(tensor).type == "cpu")

    claimed_device = _for_outsiders(lambda tensor: device if is_ours(tensor) else real_device(tensor), real_device)
    torch.Tensor.device = property(claimed_device)
    setattr(torch.Tensor, flag, property(_for_outsiders(lambda t: is_ours(t) or real_flag(t), real_flag)))


def _autocast_on_the_cpu_too(kind: str) -> None:
    """torch would turn it off for want of a GPU, and kernels would then get other dtypes than they do on one."""
    common, autocast = torch.cuda.amp.common, torch.autocast
    lacks_a_gpu, enter, leave = common.amp_definitely_not_available, autocast.__enter__, autocast.__exit__
    common.amp_definitely_not_available = _for_outsiders(_constant(False), lacks_a_gpu, (autocast.__module__,))

    def entered(self: Any) -> Any:
        if self.device == kind and self.fast_dtype in (torch.float16, torch.bfloat16) and not _is_tracing():
            self.on_the_cpu = autocast("cpu", self.fast_dtype, self._enabled)
            enter(self.on_the_cpu)
        return enter(self)

    def left(self: Any, *error: Any) -> Any:
        leave(self, *error)
        if on_the_cpu := vars(self).pop("on_the_cpu", None):
            leave(on_the_cpu, *error)
        return False

    autocast.__enter__, autocast.__exit__ = entered, left


def _run_the_devices_custom_ops(kind: str) -> None:
    """A library's operator is dispatched by where its tensors really are, and outside our mode."""
    register, taken = torch.library.Library.impl, set()

    def impl(self: Any, name: Any, function: Any, dispatch_key: str = "", **keywords: Any) -> Any:
        key, operator = dispatch_key or self.dispatch_key, (self.ns, str(name))
        if self.ns == "aten" or function is torch.library.fallthrough_kernel:
            return register(self, name, function, dispatch_key, **keywords)
        if key == "CPU" and operator in taken:
            return None
        if key == kind.upper():
            taken.add(operator)
            with contextlib.suppress(RuntimeError), warnings.catch_warnings():  # it may take the place of a CPU kernel
                warnings.simplefilter("ignore")
                register(self, name, inside_mode(function), "CPU", **keywords)
        is_for_any_device = key == "CompositeExplicitAutograd"
        return register(self, name, inside_mode(function) if is_for_any_device else function, dispatch_key, **keywords)

    torch.library.Library.impl = impl


def _pass_every_check() -> None:
    """No kernel ran, so the outputs are wrong, and the compile that we are after may come later."""
    for name in ("assert_close", "assert_allclose"):
        setattr(torch.testing, name, checks.answering(None, getattr(torch.testing, name)))
    for owner in (torch, torch.Tensor):
        for name in ("allclose", "equal"):
            setattr(owner, name, checks.answering(True, getattr(owner, name)))

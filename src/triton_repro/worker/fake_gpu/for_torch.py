"""With `--target`, torch keeps its tensors on the CPU, and tells the program that they are on the device.

Only callers outside torch are told so. Torch's own code must see the truth, or it would call into a
driver that isn't there.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _device

from ..shared import settings
from . import checks
from .for_triton import torch_device_type
from .torch_device import always, describe_device, for_outsiders

_READS_VALUES = """
    __array__ __bool__ __contains__ __dlpack__ __float__ __index__ __int__ allclose equal is_nonzero item numpy tolist
""".split()  # noqa: SIM905
_is_dynamo_reading = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", lambda: False)


def install() -> None:
    kind = torch_device_type()
    describe_device(getattr(torch, kind), settings.fake_target(), settings.fake_device())
    _keep_tensors_on_the_cpu(kind)
    _claim_tensors_are_on(kind)
    _autocast_on_the_cpu_too(kind)
    _run_the_devices_custom_ops(kind)
    _pass_every_check()


class OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """While this mode is on, torch uses the CPU wherever it is asked for the device."""

    kind = "cuda"

    def __torch_function__(self, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if _is_dynamo_reading() or function is torch.device or _is_tracing():
            return function(*args, **keywords)
        if checks.launched and getattr(function, "__name__", "") in _READS_VALUES:
            checks.note_read()
        if function in (getattr(torch.Tensor, self.kind), torch.Tensor.pin_memory, torch.Tensor.record_stream):
            return args[0]
        return function(*_moved_arguments(function, args), **_moved_keywords(function, keywords))


def inside_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that it runs with OnCpu on."""

    @functools.wraps(function)
    def wrapped(*args: Any, **keywords: Any) -> Any:
        with OnCpu():
            return function(*args, **keywords)

    return wrapped


def _moved(value: Any) -> Any:
    """Return "cpu" for a value that names the device, and any other value as it is."""
    if isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == OnCpu.kind:
        return "cpu"
    return value


def _moved_arguments(function: Any, args: Any) -> list[Any]:
    moved = [_moved(value) for value in args]
    if function is torch.Tensor.to and len(args) > 1 and type(args[1]) is int:  # the index of a device
        moved[1] = "cpu"
    return moved


def _moved_keywords(function: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    moved = {name: _moved(value) for name, value in keywords.items() if name != "pin_memory"}
    device = moved.get("device")
    if type(device) is int:
        moved["device"] = "cpu"
    elif device is None and _device.CURRENT_DEVICE and function in _device._device_constructors():
        moved["device"] = _moved(_device.CURRENT_DEVICE)  # the default device's mode comes after ours
    return moved


def _is_tracing() -> bool:
    """Tell whether torch is using fake tensors. Those have no memory, so they can really be on the device."""
    with contextlib.suppress(AttributeError):
        return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    return False


def _keep_tensors_on_the_cpu(kind: str) -> None:
    OnCpu.kind = kind
    OnCpu().__enter__()
    # A mode belongs to one thread, and is off while torch handles `backward`.
    threading.Thread._bootstrap_inner = inside_mode(threading.Thread._bootstrap_inner)  # type: ignore[attr-defined]
    backward = torch.autograd.function.BackwardCFunction
    for name in {"apply", "apply_boxed"} & vars(backward).keys():
        setattr(backward, name, inside_mode(getattr(backward, name)))
    real_load = torch.load
    real_generator = torch.Generator

    def load(file: Any, map_location: Any = None, *rest: Any, **keywords: Any) -> Any:
        return real_load(file, "cpu", *rest, **keywords)

    class GeneratorType(type):
        def __call__(cls, device: Any = "cpu") -> Any:
            return real_generator(_moved(device))

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real_generator)

    torch.load = load
    torch.Generator = GeneratorType("Generator", (), {})


def _claim_tensors_are_on(kind: str) -> None:
    fake_device = torch.device(kind, 0)
    flag = f"is_{kind}"
    real_device = torch.Tensor.device.__get__
    real_flag = getattr(torch.Tensor, flag).__get__

    def claimed_device(tensor: Any) -> Any:
        return fake_device if real_device(tensor).type == "cpu" else real_device(tensor)

    def claimed_flag(tensor: Any) -> Any:
        return real_device(tensor).type == "cpu" or real_flag(tensor)

    torch.Tensor.device = property(for_outsiders(claimed_device, real_device))
    setattr(torch.Tensor, flag, property(for_outsiders(claimed_flag, real_flag)))


def _autocast_on_the_cpu_too(kind: str) -> None:
    """Apply the device's autocast to the CPU. Otherwise kernels would get other dtypes than they do on a GPU."""
    autocast = torch.autocast
    amp = torch.cuda.amp.common
    amp.amp_definitely_not_available = for_outsiders(
        always(answer=False), amp.amp_definitely_not_available, also=(autocast.__module__,)
    )
    real_enter = autocast.__enter__
    real_exit = autocast.__exit__

    def enter(self: Any) -> Any:
        if self.device == kind and self.fast_dtype in (torch.float16, torch.bfloat16) and not _is_tracing():
            self.on_the_cpu = autocast("cpu", self.fast_dtype, self._enabled)
            real_enter(self.on_the_cpu)
        return real_enter(self)

    def leave(self: Any, *error: Any) -> Any:
        real_exit(self, *error)
        if on_the_cpu := vars(self).pop("on_the_cpu", None):
            real_exit(on_the_cpu, *error)
        return False

    autocast.__enter__ = enter
    autocast.__exit__ = leave


def _run_the_devices_custom_ops(kind: str) -> None:
    """Register a library's operators for the CPU too. They are dispatched by where tensors really are."""
    register = torch.library.Library.impl
    for_the_device = set()  # the operators whose CPU kernel is really the device's

    def impl(self: Any, name: Any, function: Any, dispatch_key: str = "", **keywords: Any) -> Any:
        key = dispatch_key or self.dispatch_key
        operator = (self.ns, str(name))
        if self.ns == "aten" or function is torch.library.fallthrough_kernel:
            return register(self, name, function, dispatch_key, **keywords)
        if key == "CPU" and operator in for_the_device:
            return None
        if key == kind.upper():
            for_the_device.add(operator)
            with contextlib.suppress(RuntimeError), warnings.catch_warnings():  # it may take the place of a CPU kernel
                warnings.simplefilter("ignore")
                register(self, name, inside_mode(function), "CPU", **keywords)
        if key == "CompositeExplicitAutograd":  # it is for any device, and would run outside our mode
            function = inside_mode(function)
        return register(self, name, function, dispatch_key, **keywords)

    torch.library.Library.impl = impl


def _pass_every_check() -> None:
    """Make comparisons succeed. No kernel ran, so outputs are wrong, and the compile that fails may come later."""
    for name in ("assert_close", "assert_allclose"):
        setattr(torch.testing, name, checks.answering(getattr(torch.testing, name), answer=None))
    for owner in (torch, torch.Tensor):
        for name in ("allclose", "equal"):
            setattr(owner, name, checks.answering(getattr(owner, name), answer=True))

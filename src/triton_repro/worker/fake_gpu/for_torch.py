"""With `--target`, gives torch a device that it believes in. Its tensors are plain ones, in the host's memory."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from ..shared.origins import module_of
from . import checks, unwritten

_READS_VALUES = """
    __array__ __bool__ __contains__ __dlpack__ __float__ __index__ __int__ is_nonzero item numpy tolist
""".split()  # noqa: SIM905
# pytest prints the tensors of any failed `assert`, which does not make that a check of their values.
_PRINT_TENSORS = ("torch._tensor_str", "torch._tensor")


def install() -> None:
    try:
        _install_the_device()
    except (AttributeError, OSError, TypeError, ValueError, RuntimeError) as error:
        raise SystemExit(
            f"RuntimeError: --target cannot stand in for a GPU with torch {torch.__version__}: {error}\n"
            "Install torch 2.6 or later with pip, or run on a GPU without --target."
        ) from error
    _run_backward_in_the_calling_thread()
    _note_reads()
    _pass_comparisons()


def _install_the_device() -> None:
    from . import attention, generators, memory, native, operators, process_groups, torch_device

    native.install(memory.DEVICE.type)
    for part in (memory, operators, attention, generators, torch_device, process_groups):
        part.install()
    unwritten.device = unwritten.Device(memory.mark_arguments, operators.are_overridden)


def _run_backward_in_the_calling_thread() -> None:
    """Keep a launch in a backward pass under the frames of the test that asked for it."""
    real_start = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def start(thread: threading.Thread) -> None:
        torch.autograd.set_multithreading_enabled(False)
        real_start(thread)

    torch.autograd.set_multithreading_enabled(False)
    threading.Thread._bootstrap_inner = start  # type: ignore[attr-defined]


def _note_reads() -> None:
    for name in _READS_VALUES:
        setattr(torch.Tensor, name, _noting_the_read(getattr(torch.Tensor, name)))


def _noting_the_read(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def read(*args: Any, **keywords: Any) -> Any:
        if checks.launched and module_of(sys._getframe(1)) not in _PRINT_TENSORS:
            checks.note_read()
        return real(*args, **keywords)

    return read


def _pass_comparisons() -> None:
    """Make comparisons succeed. No kernel ran, so outputs are wrong, and the compile that fails may come later."""
    for name in ("assert_close", "assert_allclose"):
        setattr(torch.testing, name, _answering(getattr(torch.testing, name), answer=None))
    for owner in (torch, torch.Tensor):
        for name in ("allclose", "equal"):
            setattr(owner, name, _answering(getattr(owner, name), answer=True))


def _answering(real: Callable[..., Any], *, answer: bool | None) -> Callable[..., Any]:
    from . import memory, operators

    def instead(*args: Any, **keywords: Any) -> Any:
        if answer and memory.are_all_written(args[:2]):  # the program may choose its kernel by this
            return real(*args, **keywords)
        if operators.are_overridden():  # comparing launches the library's kernels
            with contextlib.suppress(AssertionError), unwritten.in_a_check():
                real(*args, **keywords)
        return answer

    return checks.answering(real, instead)

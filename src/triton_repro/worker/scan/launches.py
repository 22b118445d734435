"""Puts a stand-in where Triton expects a compiled kernel, and notes each use of it."""

from __future__ import annotations

import functools
import json
import os
import sys
import threading
from typing import Any

from ..fake_gpu import checks
from ..shared import compat
from ..shared.limits import excess
from . import log
from .compiles import CACHE, Compile
from .handlers import Handlers

_CAPTURE = json.loads(os.environ["REPRO_CAPTURE"])
_own: dict[str, Any] = {}  # Triton's functions
_owners: dict[str, type] = {}
_by_hash: dict[str, Compile] = {}  # of the real kernels that the program holds


class _Thread(threading.local):
    is_launching = False
    tuning: list[tuple[str, bool, str | None, bool]] | None = None  # the uses within one call of an autotuner


_thread = _Thread()


class _Deferred:
    """It turns into the real kernel when the program looks inside."""

    def __init__(self, wanted: Compile) -> None:
        vars(self)["_wanted"] = wanted

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return compat.compiler_module().CompiledKernel

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._real(), name, value)

    def __getitem__(self, grid: Any) -> Any:
        _use(self._wanted, loads=True)
        return checks.note_launch

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._real().__reduce_ex__(protocol)

    def _real(self) -> Any:
        wanted = self._wanted
        if (kernel := wanted.kernel()) is None:
            _use(wanted, loads=False, error=wanted.error())
            raise _marked(wanted.error() or RuntimeError("The compile of this kernel crashed, or did not end."), wanted)
        _by_hash[kernel.hash] = wanted
        return kernel


def defer_compiles() -> None:
    compiler = sys.modules["triton.compiler.compiler"]
    real = compiler.compile
    compat.keep_the_cache_in(CACHE)  # type: ignore[arg-type]
    compat.skip_hashing_the_library()

    @functools.wraps(real)
    def deferred(src: Any, target: Any = None, options: Any = None, *rest: Any, **keywords: Any) -> Any:
        compile_it = functools.partial(real, src, target, options and dict(options), *rest, **keywords)
        stand_in = _Deferred(wanted := Compile.of(src, target, options, _thread.is_launching, compile_it))
        if _thread.is_launching:
            return stand_in
        wanted.is_due = True  # whoever calls `compile` wants its result
        _use(wanted, loads=False)
        return stand_in._real() if wanted.kernel() else stand_in

    compiler.compile = deferred  # type: ignore[attr-defined]


def keep_the_launch() -> None:
    """The launch that `--target` puts in its place looks into the kernel."""
    _keep("run", compat.jit_module().JITFunction, "run")


def install() -> None:
    tuner, kernel = sys.modules["triton.runtime.autotuner"].Autotuner, compat.compiler_module().CompiledKernel
    _keep("tune", tuner, "run")
    _keep("load", kernel, "_init_handles")
    compat.jit_module().JITFunction.run, tuner.run, kernel._init_handles = _launch, _tune, _load


def _keep(name: str, owner: type, method: str) -> None:
    """Once for each class: if `triton` is imported again, its classes have our methods by then."""
    if _owners.get(name) is not owner:
        _owners[name], _own[name] = owner, getattr(owner, method)


def _launch(self: Any, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
    handled, _thread.is_launching = sys.exc_info()[1], True
    try:
        kernel = _own["run"](self, *args, grid=grid, warmup=True, **keywords)
    except Exception as error:
        _use(Compile.refused(self, error, handled), loads=False, error=error)
        kernel = None
    finally:
        _thread.is_launching = False
    if type(kernel) is _Deferred:
        _use(kernel._wanted, loads=not warmup)
    if not warmup:
        checks.note_launch()
    return kernel


def _load(kernel: Any) -> None:
    if wanted := _by_hash.get(kernel.hash):
        _use(wanted, loads=True)
        compat.skip_loading(kernel, checks.note_launch)
    else:
        _own["load"](kernel)


def _tune(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Only a GPU can tell which config wins, so every call tries them all."""
    if _thread.tuning is not None or type(self.cache) is not dict:
        return _own["tune"](self, *args, **kwargs)
    for key in vars(self).pop("_tuned_with_no_gpu", ()):
        self.cache.pop(key, None)
    known, self.cache_results = set(self.cache), False
    uses = _thread.tuning = []
    try:
        return _own["tune"](self, *args, **kwargs)
    finally:
        _thread.tuning, self._tuned_with_no_gpu = None, self.cache.keys() - known
        if uses:
            raised = tuple({key: None for key, _, _, was_raised in uses if was_raised})
            log.ask(tuple({use[0]: None for use in uses}), uses[-1][1], uses[-1][2], raised)


def _use(wanted: Compile, loads: bool, error: BaseException | None = None) -> None:
    """Raises what Triton would, but only if the program is ready for it. Otherwise the program goes on."""
    handlers = Handlers(_thread.tuning is not None)
    if error is None and (handlers.guard or wanted.is_due):
        error = wanted.error() or (_refusal(wanted) if loads else None)
    taken = error if error and handlers.take(error) else None
    guard = handlers.guard or ("catches" if taken else None)
    if _thread.tuning is None:
        log.ask((wanted.key,), loads, guard, (wanted.key,) if taken else ())
    else:
        _thread.tuning.append((wanted.key, loads, guard, bool(taken)))
    if taken:
        raise _marked(taken, wanted)


def _refusal(wanted: Compile) -> BaseException | None:
    resources, device = wanted.report()["facts"].get("resources"), _CAPTURE["device"]
    over = resources and device["is_known"] and excess(resources, device, _CAPTURE["target"]["warp_size"])
    return sys.modules["triton.runtime.errors"].OutOfResources(*over) if over else None


def _marked(error: BaseException, wanted: Compile) -> BaseException:
    """So that we can tell whether it is what ends the test."""
    vars(error)["_compile_key"] = wanted.key
    return error

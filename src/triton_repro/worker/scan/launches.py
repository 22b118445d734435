"""Puts a stand-in where Triton expects a compiled kernel, and notes each use of it."""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any

from ..fake_gpu import checks
from ..fake_gpu.for_triton import out_of_resources
from ..shared import compat
from . import tests
from .compiles import CACHE, Compile
from .handlers import Handlers

_TUNED_KEYS = "_tuned_with_no_gpu"  # our attribute of an autotuner: what its last call added to its cache


class _RealMethod:
    """Triton's own version of a method that we replace."""

    call: Any = None

    def __init__(self, name: str) -> None:
        self._name = name
        self._owner: type | None = None

    def take_from(self, owner: type) -> None:
        """Keep the method, but only once for each class. If `triton` is imported again, its classes have ours."""
        if owner is not self._owner:
            self._owner = owner
            self.call = getattr(owner, self._name)


class _Thread(threading.local):
    is_launching = False
    tuning: list[tests.Ask] | None = None  # the uses within one call of an autotuner


_real_launch = _RealMethod("run")
_real_tune = _RealMethod("run")
_real_load = _RealMethod("_init_handles")
_by_hash: dict[str, Compile] = {}  # of the real kernels that the program holds
_thread = _Thread()


def defer_compiles() -> None:
    compiler = sys.modules["triton.compiler.compiler"]
    real_compile = compiler.compile
    compat.keep_the_cache_in(CACHE)
    compat.skip_hashing_the_library()

    @functools.wraps(real_compile)
    def deferred(src: Any, target: Any = None, options: Any = None, *rest: Any, **keywords: Any) -> Any:
        own_options = dict(options) if options else options  # the program may change them before we compile
        compile_it = functools.partial(real_compile, src, target, own_options, *rest, **keywords)
        wanted = Compile.of(src, target, options, compile_it, is_launch=_thread.is_launching)
        stand_in = _DeferredKernel(wanted)
        if _thread.is_launching:
            return stand_in
        wanted.is_due = True  # whoever calls `compile` wants its result
        _use(wanted, loads=False)
        return stand_in._real() if wanted.kernel() else stand_in

    compiler.compile = deferred  # type: ignore[attr-defined]


def keep_the_real_launch() -> None:
    """Keep Triton's own launch. The fake GPU's looks into the kernel, which would force each compile."""
    _real_launch.take_from(compat.jit_module().JITFunction)


def install() -> None:
    tuner_class = sys.modules["triton.runtime.autotuner"].Autotuner
    kernel_class = compat.compiler_module().CompiledKernel
    _real_tune.take_from(tuner_class)
    _real_load.take_from(kernel_class)
    compat.jit_module().JITFunction.run = _launch
    tuner_class.run = _tune
    kernel_class._init_handles = _load


class _DeferredKernel:
    """Turns into the real kernel when the program looks inside."""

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
        kernel = wanted.kernel()
        if kernel is None:
            _use(wanted, loads=False, error=wanted.error())
            error = wanted.error() or RuntimeError("The compile of this kernel crashed, or did not end.")
            raise tests.mark_as_from(error, wanted.key)
        _by_hash[kernel.hash] = wanted
        return kernel


def _launch(self: Any, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
    handled = sys.exc_info()[1]
    _thread.is_launching = True
    try:
        kernel = _real_launch.call(self, *args, grid=grid, warmup=True, **keywords)
    except Exception as error:
        _use(Compile.refused(self, error, handled), loads=False, error=error)
        kernel = None
    finally:
        _thread.is_launching = False
    if type(kernel) is _DeferredKernel:
        _use(kernel._wanted, loads=not warmup)
    if not warmup:
        checks.note_launch()
    return kernel


def _load(kernel: Any) -> None:
    if wanted := _by_hash.get(kernel.hash):
        _use(wanted, loads=True)
        compat.skip_loading(kernel, checks.note_launch)
    else:
        _real_load.call(kernel)


def _tune(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Run an autotuner so that every call tries all configs, since only a GPU can tell which one wins."""
    if _thread.tuning is not None or type(self.cache) is not dict:
        return _real_tune.call(self, *args, **kwargs)
    for key in vars(self).pop(_TUNED_KEYS, ()):
        self.cache.pop(key, None)
    known = set(self.cache)
    self.cache_results = False
    uses: list[tests.Ask] = []
    _thread.tuning = uses
    try:
        return _real_tune.call(self, *args, **kwargs)
    finally:
        _thread.tuning = None
        setattr(self, _TUNED_KEYS, self.cache.keys() - known)
        if uses:
            tests.ask(_merged(uses))


def _merged(uses: list[tests.Ask]) -> tests.Ask:
    """Make one ask of all the uses in a call of an autotuner. The last is the launch that the program wanted."""
    keys = dict.fromkeys(key for use in uses for key in use.keys)
    raised = dict.fromkeys(key for use in uses for key in use.raised)
    return uses[-1]._replace(keys=tuple(keys), raised=tuple(raised))


def _use(wanted: Compile, *, loads: bool, error: BaseException | None = None) -> None:
    """Note a use of a compile. Raise what Triton would, but only if the program is ready for it."""
    handlers = Handlers(is_tuning=_thread.tuning is not None)
    if error is None and (handlers.guard or wanted.is_due):
        error = _error_of(wanted, loads=loads)
    if error and handlers.take(error):
        _note(tests.Ask((wanted.key,), loads, handlers.guard or "catches", raised=(wanted.key,)))
        raise tests.mark_as_from(error, wanted.key)
    _note(tests.Ask((wanted.key,), loads, handlers.guard, raised=()))


def _error_of(wanted: Compile, *, loads: bool) -> BaseException | None:
    """Compile for real, and return what that raises, or what loading the kernel would."""
    if error := wanted.error():
        return error
    return out_of_resources(wanted.report()["facts"].get("resources")) if loads else None


def _note(use: tests.Ask) -> None:
    if _thread.tuning is None:
        tests.ask(use)
    else:
        _thread.tuning.append(use)

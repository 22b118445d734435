"""Puts a stand-in where Triton expects a compiled kernel, and notes each use of it."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from ..fake_gpu import unwritten
from ..record.callers import Launch, split_call
from ..shared import compat
from . import audience, inductor, tests
from .compiles import CACHE, Compile
from .uses import tuning_of, use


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


_real_launch = _RealMethod("run")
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
        if audience.is_listening():
            wanted.compile_in_view()
        stand_in = DeferredKernel(lambda: wanted)
        if _thread.is_launching:
            return stand_in
        wanted.is_due = True  # whoever calls `compile` wants its result
        use(wanted, loads=False)
        return stand_in._real() if wanted.kernel() else stand_in

    compiler.compile = deferred  # type: ignore[attr-defined]


def keep_the_real_launch() -> None:
    """Keep Triton's own launch. The fake GPU's looks into the kernel, which would force each compile."""
    _real_launch.take_from(compat.jit_module().JITFunction)


def install() -> None:
    kernel_class = compat.compiler_module().CompiledKernel
    _real_load.take_from(kernel_class)
    compat.jit_module().JITFunction.run = _launch
    kernel_class._init_handles = _load


class DeferredKernel:
    """Turns into the real kernel when the program looks inside."""

    def __init__(self, find_compile: Callable[[], Compile]) -> None:
        vars(self)["_find_compile"] = find_compile

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return compat.compiler_module().CompiledKernel

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._real(), name, value)

    def __getitem__(self, grid: Any) -> Any:
        wanted = self._find_compile()
        use(wanted, loads=True)
        return _launcher_of(wanted)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._real().__reduce_ex__(protocol)

    def _real(self) -> Any:
        wanted = self._find_compile()
        kernel = wanted.kernel()
        if kernel is None:
            error = wanted.error()
            use(wanted, loads=False, error=error)
            error = error or RuntimeError("The compile of this kernel crashed, or did not end.")
            raise tests.mark_as_from(error, wanted.key)
        _by_hash[kernel.hash] = wanted
        return kernel


def _launch(self: Any, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
    handled = sys.exc_info()[1]
    tuning = tuning_of(self.fn)
    _thread.is_launching = True
    try:
        kernel = _real_launch.call(self, *args, grid=grid, warmup=True, **keywords)
    except Exception as error:
        use(Compile.refused(self, error, handled), loads=False, error=error, tuning=tuning)
        kernel = None
    finally:
        _thread.is_launching = False
    if not warmup:
        kernel = compat.wait_for(kernel)
    if wanted := _compile_of(kernel):
        use(wanted, loads=not warmup, tuning=tuning)
    if not warmup:
        if kernel is not None and callable(grid):  # programs keep what it is told, such as the winner's block size
            grid(split_call(self, Launch(args, keywords))[0])
        unwritten.note_launch(self, args, keywords)
    return kernel


def _compile_of(kernel: Any) -> Compile | None:
    """Return the compile behind what a jit function has cached. After `preload`, or from a pool, that is real."""
    if type(kernel) is DeferredKernel:
        return kernel._find_compile()  # type: ignore[no-any-return]
    return _by_hash.get(kernel.hash) if isinstance(kernel, compat.compiler_module().CompiledKernel) else None


def _load(kernel: Any) -> None:
    if wanted := _by_hash.get(kernel.hash):
        use(wanted, loads=True)
        inductor.note_load(kernel, wanted.key)
        compat.skip_loading(kernel, _launcher_of(wanted))
    else:
        _real_load.call(kernel)


def _launcher_of(wanted: Compile) -> Callable[..., None]:
    """Return a launcher that counts for each test that calls it. Many libraries keep theirs."""

    def launch(*args: Any, **keywords: Any) -> None:
        tests.ask_unless_asked(wanted.key)
        unwritten.note_compiled_launch(*args, **keywords)

    return launch

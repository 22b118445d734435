"""Writes each compile to disk before it starts, and files it under how it ended.

A record stays in `open/` if its process dies, and moves to `failed/` or `done/` otherwise. Only `compile`
and the front end are wrapped, so a launch of a compiled kernel costs nothing more.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..shared import compat, settings
from ..shared.exceptions import class_names, describe_chain
from ..shared.usage import own_cpu_seconds
from .callers import target_of_callers
from .describe import describe_or_explain, triton_folder

if TYPE_CHECKING:
    from ..protocol.records import CompileRecord


class _Thread(threading.local):
    is_recording = False


_thread = _Thread()


def install() -> None:
    compiler = sys.modules["triton.compiler.compiler"]
    real_compile = compiler.compile
    cache = settings.for_hook()["cache"]
    compat.keep_the_cache_in(cache)
    compat.skip_hashing_the_library(key=cache)  # no other run shares that key, even in a program's own manager

    @functools.wraps(real_compile)
    def recorded(src: Any, target: Any = None, options: Any = None, *rest: Any, **keywords: Any) -> Any:
        with _recording(src, target, options) as record:
            kernel = real_compile(src, target, options, *rest, **keywords)
        record.succeed(kernel)
        return kernel

    compiler.compile = recorded  # type: ignore[attr-defined]


def install_in_front_end() -> None:
    """Record the calls of the front end that tests and tools make without `compile`, but only if they fail."""
    generator = sys.modules["triton.compiler.code_generator"]
    real_front_end = generator.ast_to_ttir

    @functools.wraps(real_front_end)
    def recorded(*arguments: Any, **keywords: Any) -> Any:
        if _thread.is_recording:
            return real_front_end(*arguments, **keywords)
        source, options = compat.source_and_options(arguments, keywords)
        with _recording(source, target_of_callers(), options) as record:
            module = real_front_end(*arguments, **keywords)
        record.discard()
        return module

    generator.ast_to_ttir = recorded  # type: ignore[attr-defined]


@contextlib.contextmanager
def _recording(source: Any, target: Any, options: Any) -> Iterator[_Record]:
    """Open a record, and file it under `failed/` if the body raises."""
    record = _Record(settings.records_folder(), describe_or_explain(source, target, options))
    if hasattr(source, "make_ir"):
        source.make_ir = functools.partial(record.make_and_keep_ir, source)
    was_recording = _thread.is_recording
    _thread.is_recording = True
    try:
        yield record
    except Exception as error:
        record.fail(error)
        raise
    finally:
        _thread.is_recording = was_recording
        getattr(source, "__dict__", {}).pop("make_ir", None)  # a hit in the cache never calls it


class _Record:
    def __init__(self, folder: str, description: CompileRecord) -> None:
        self._folder = folder
        self._name = f"{time.monotonic_ns():020}-{os.getpid()}"
        self._handled = sys.exc_info()[1]  # a compile inside an `except` block does not fail because of it
        self._data: CompileRecord = {
            "pid": os.getpid(),
            "cpu_seconds": own_cpu_seconds(),
            "python": sys.executable,
            "triton": os.path.dirname(triton_folder()),
            "programs": {},
            "derived": [],
            "tuned": [],
        }
        self._data.update(description)
        self._write()

    def make_and_keep_ir(self, source: Any, *arguments: Any) -> Any:
        """Run the front end, and keep its output in case the kernel turns out not to stand alone."""
        del source.make_ir
        module = source.make_ir(*arguments)
        with contextlib.suppress(OSError), open(self._path_in("ir"), "w", encoding="utf-8") as file:
            file.write(str(module))
        return module

    def succeed(self, kernel: Any) -> None:
        with contextlib.suppress(AttributeError):  # a fork's compiled kernel may be of another kind
            self._data["resources"] = compat.resources_in(compat.metadata_of(kernel), kernel.asm)
            self._write()
        with contextlib.suppress(OSError):
            os.rename(self._path_in("open"), self._path_in("done"))
            os.unlink(self._path_in("ir"))

    def fail(self, error: Exception) -> None:
        self._data["error"] = class_names(error)
        with contextlib.suppress(Exception):  # an exception's `__str__` can raise
            self._data["exception"] = describe_chain(error, until=self._handled)
        self._write()
        with contextlib.suppress(OSError):
            os.rename(self._path_in("open"), self._path_in("failed"))

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path_in("open"))

    def _path_in(self, subfolder: str) -> str:
        return os.path.join(self._folder, subfolder, self._name)

    def _write(self) -> None:
        partial = os.path.join(self._folder, self._name)
        with contextlib.suppress(OSError):
            with open(partial, "w") as file:
                file.write(json.dumps(self._data))
            os.rename(partial, self._path_in("open"))

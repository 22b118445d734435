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
from typing import Any

from ..shared import compat
from ..shared.exceptions import describe_chain
from .describe import describe_compile, target_of_callers

_FRAMES = 6000  # to print any kernel that Triton can read
_thread = threading.local()


def install(settings: dict[str, Any]) -> None:
    compiler = sys.modules["triton.compiler.compiler"]
    real = compiler.compile
    compat.keep_the_cache_in(settings["cache"])
    compat.skip_hashing_the_library(settings["cache"])  # no other run shares it, even in a program's own manager

    @functools.wraps(real)
    def recorded(src: Any, target: Any = None, options: Any = None, *rest: Any, **keywords: Any) -> Any:
        with _recording(settings["folder"], src, target, options, "done") as record:
            kernel = real(src, target, options, *rest, **keywords)
            record.note_resources(kernel)
            return kernel

    compiler.compile = recorded  # type: ignore[attr-defined]


def install_in_front_end(settings: dict[str, Any]) -> None:
    """Tests and tools call the front end without `compile`. That leaves a record only if it fails."""
    generator = sys.modules["triton.compiler.code_generator"]
    real = generator.ast_to_ttir

    @functools.wraps(real)
    def recorded(*arguments: Any, **keywords: Any) -> Any:
        if getattr(_thread, "is_recording", False):
            return real(*arguments, **keywords)
        given = {**dict(zip(("fn", "src", "context", "options"), arguments)), **keywords}
        options = getattr(given.get("options"), "__dict__", None)
        with _recording(
            settings["folder"], given.get("src", given.get("specialization")), target_of_callers(), options
        ):
            return real(*arguments, **keywords)

    generator.ast_to_ttir = recorded  # type: ignore[attr-defined]


@contextlib.contextmanager
def _recording(folder: str, source: Any, target: Any, options: Any, success: str | None = None) -> Iterator[_Record]:
    record = _Record(folder)
    record.open(source, target, options)
    outer, _thread.is_recording = getattr(_thread, "is_recording", False), True
    try:
        yield record
    except Exception as error:
        record.fail(error)
        raise
    finally:
        _thread.is_recording = outer
        getattr(source, "__dict__", {}).pop("make_ir", None)  # a hit in the cache never calls it
    record.close(success)


class _Record:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._name = f"{time.monotonic_ns():020}-{os.getpid()}"
        self._ir_file = os.path.join(folder, "ir", self._name)
        self._data: dict[str, Any] = {}
        self._handled = sys.exc_info()[1]  # a compile inside an `except` block does not fail because of it

    def open(self, source: Any, target: Any, options: Any) -> None:
        self._data = {
            "pid": os.getpid(),
            "cpu_seconds": sum(os.times()[:4]),
            "python": sys.executable,
            "triton": os.path.dirname(os.path.dirname(sys.modules["triton"].__file__ or "")),
            "programs": {},
            "derived": [],
            "tuned": [],
        }
        limit = sys.getrecursionlimit()
        try:
            sys.setrecursionlimit(max(limit, _FRAMES))
            self._data.update(describe_compile(source, target, options))
        except Exception as error:  # whatever we trip over, the user's program must go on
            self._data.update(kernel=getattr(source, "name", str(source)), gaps=[f"{type(error).__name__}: {error}"])
        finally:
            sys.setrecursionlimit(limit)
        self._write()
        if hasattr(source, "make_ir"):
            source.make_ir = functools.partial(self._keep_ir, source)

    def _keep_ir(self, source: Any, *arguments: Any) -> Any:
        """The front end's output, for when the kernel turns out not to stand alone."""
        del source.make_ir
        module = source.make_ir(*arguments)
        with contextlib.suppress(OSError), open(self._ir_file, "w", encoding="utf-8") as file:
            file.write(str(module))
        return module

    def note_resources(self, kernel: Any) -> None:
        with contextlib.suppress(AttributeError):  # a fork's compiled kernel may be of another kind
            self._data["resources"] = compat.resources_in(compat.metadata_of(kernel))
            self._write()

    def fail(self, error: Exception) -> None:
        self._data["error"] = [kind.__name__ for kind in type(error).__mro__]
        with contextlib.suppress(Exception):  # an exception's `__str__` can raise
            self._data["exception"] = describe_chain(error, until=self._handled)
        self._write()
        self.close("failed")

    def close(self, how: str | None) -> None:
        path = os.path.join(self._folder, "open", self._name)
        with contextlib.suppress(OSError):
            if how:
                os.rename(path, os.path.join(self._folder, how, self._name))
            else:
                os.unlink(path)
            if how == "done":
                os.unlink(self._ir_file)

    def _write(self) -> None:
        partial = os.path.join(self._folder, self._name)
        with contextlib.suppress(OSError):
            with open(partial, "w") as file:
                file.write(json.dumps(self._data))
            os.rename(partial, os.path.join(self._folder, "open", self._name))

"""Writes each compile to disk before it starts, and files it under how it ended.

A record stays in `open/` if its process dies, and moves to `failed/` or `done/` otherwise. Only `compile`
is wrapped, so a launch of a compiled kernel costs nothing more.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import time
from typing import Any

from .. import compat
from .launch import describe_compile

_FRAMES = 6000  # to print any kernel that Triton can read


def install(settings: dict[str, Any]) -> None:
    compiler = sys.modules["triton.compiler.compiler"]
    real = compiler.compile
    compat.keep_the_cache_in(settings["cache"])
    compat.skip_hashing_the_library(settings["cache"])  # no other run shares it, even in a program's own manager

    @functools.wraps(real)
    def recorded(src: Any, target: Any = None, options: Any = None, *rest: Any, **keywords: Any) -> Any:
        record = _Record(settings["folder"])
        record.open(src, target, options)
        try:
            kernel = real(src, target, options, *rest, **keywords)
        except Exception as error:
            record.close("failed", error=[kind.__name__ for kind in type(error).__mro__])
            raise
        finally:
            getattr(src, "__dict__", {}).pop("make_ir", None)  # a hit in the cache never calls it
        record.close("done")
        return kernel

    compiler.compile = recorded  # type: ignore[attr-defined]


class _Record:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._name = f"{time.monotonic_ns():020}-{os.getpid()}"
        self._ir_file = os.path.join(folder, "ir", self._name)
        self._data: dict[str, Any] = {}

    def open(self, source: Any, target: Any, options: Any) -> None:
        self._data = {
            "pid": os.getpid(),
            "cpu_seconds": sum(os.times()[:4]),
            "python": sys.executable,
            "triton": os.path.dirname(os.path.dirname(sys.modules["triton"].__file__ or "")),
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

    def close(self, how: str, **facts: Any) -> None:
        if facts:
            self._data.update(facts)
            self._write()
        with contextlib.suppress(OSError):
            os.rename(os.path.join(self._folder, "open", self._name), os.path.join(self._folder, how, self._name))
            if how == "done":
                os.unlink(self._ir_file)

    def _write(self) -> None:
        partial = os.path.join(self._folder, self._name)
        with contextlib.suppress(OSError):
            with open(partial, "w") as file:
                file.write(json.dumps(self._data))
            os.rename(partial, os.path.join(self._folder, "open", self._name))

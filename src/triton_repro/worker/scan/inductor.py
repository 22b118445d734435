"""Counts the kernels of a `torch.compile` graph for each test that runs it. With no GPU, it launches none of them."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any

from . import tests

_KEYS = "_loaded_compiles"  # our attribute of a jit function, and of a compiled graph


def install() -> None:
    graph_class = getattr(sys.modules["torch._inductor.output_code"], "CompiledFxGraph", None)
    if graph_class is None:
        return
    real_init = graph_class.__init__
    real_call = graph_class.__call__

    @functools.wraps(real_init)
    def init(graph: Any, *args: Any, **keywords: Any) -> None:
        real_init(graph, *args, **keywords)
        setattr(graph, _KEYS, _keys_in(getattr(graph.current_callable, "__globals__", {})))

    @functools.wraps(real_call)
    def call(graph: Any, *args: Any, **keywords: Any) -> Any:
        for key in getattr(graph, _KEYS, ()):
            tests.ask_unless_asked(key)
        return real_call(graph, *args, **keywords)

    graph_class.__init__ = init
    graph_class.__call__ = call


def note_load(kernel: Any, key: str) -> None:
    """Keep the key of a loaded kernel with its jit function. A config that Inductor passes over is never loaded."""
    with contextlib.suppress(AttributeError):  # it was compiled from IR
        vars(kernel.src.fn).setdefault(_KEYS, set()).add(key)


def _keys_in(module: dict[str, Any]) -> list[str]:
    """Return the compiles of the kernels in the module that Inductor has generated for a graph."""
    return sorted({key for value in module.values() for key in getattr(getattr(value, "fn", None), _KEYS, ())})

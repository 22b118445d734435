"""Knows whether the program is collecting warnings or output. Then it must get those of a compile, as on a GPU."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from ..shared.origins import module_of

_COLLECTS_FOR_ITSELF = ("_pytest.warnings", "_pytest.config", "torch.", "triton.")

_listening: set[int] = set()  # the ids of the open blocks


def install() -> None:
    """Follow `catch_warnings(record=True)`, which is also behind `pytest.warns`, `recwarn` and `assertWarns`."""
    context: Any = warnings.catch_warnings
    real_enter = context.__enter__
    real_exit = context.__exit__

    def enter(self: Any) -> Any:
        log = real_enter(self)
        if log is not None and not module_of(sys._getframe(1)).startswith(_COLLECTS_FOR_ITSELF):
            _listening.add(id(self))
        return log

    def leave(self: Any, *error: Any) -> Any:
        _listening.discard(id(self))
        return real_exit(self, *error)

    context.__enter__ = enter
    context.__exit__ = leave


@contextlib.contextmanager
def listening() -> Iterator[None]:
    token = object()
    _listening.add(id(token))
    try:
        yield
    finally:
        _listening.discard(id(token))


def is_listening() -> bool:
    return bool(_listening)

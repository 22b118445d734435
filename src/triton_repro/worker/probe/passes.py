"""Puts a recorder in place of MLIR's pass manager, so that a back end's passes can run one at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..shared import compat


class Pass(NamedTuple):
    binding: str  # passes.ttgpuir.add_pipeline
    add: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class PassRecorder:
    """While installed, `pm.run(module, ...)` calls `on_run(passes, runner)`, and only the runner runs passes."""

    def __init__(self, on_run: Callable[[list[Pass], PassRunner], None]) -> None:
        self._real = compat.native().ir.pass_manager
        self._on_run = on_run

    def install(self) -> None:
        real = self._real
        on_run = self._on_run

        class Manager(_Recording):  # a class, since a script for IR replaces its `run`
            def __init__(self, context: Any) -> None:
                super().__init__(real, context, on_run)

        _Recording.run.__doc__ = real.run.__doc__  # scripts read its arguments there
        compat.native().ir.pass_manager = Manager
        for binding, module, name in compat.pass_bindings():
            setattr(module, name, _recorded(binding, getattr(module, name)))


class PassRunner:
    """Runs recorded passes on one module, with real pass managers."""

    def __init__(self, new_manager: Callable[[], Any], module: Any, rest: tuple[Any, ...]) -> None:
        self.module = module
        self._new_manager = new_manager
        self._rest = rest  # later releases give each run a name

    def manager_of(self, passes: Sequence[Pass]) -> Any:
        manager = self._new_manager()
        for step in passes:
            step.add(manager, *step.arguments, **step.keywords)
        return manager

    def run(self, manager: Any) -> None:
        manager.run(self.module, *self._rest)


class _Recording:
    """Stands in for a pass manager, and lists the passes that are added to it."""

    def __init__(self, real: Any, context: Any, on_run: Callable[[list[Pass], PassRunner], None]) -> None:
        self.passes: list[Pass] = []
        self._new_manager: Callable[[], Any] = lambda: real(context)
        self._on_run = on_run

    def run(self, module: Any, *rest: Any) -> None:
        self._on_run(self.passes, PassRunner(self._new_manager, module, rest))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # pybind11 asks so for the real object, and this one would be freed at once
            raise AttributeError(name)
        manager = PassRunner(self._new_manager, None, ()).manager_of(self.passes)
        return getattr(manager, name)  # these only describe it, or set up printing


def _recorded(binding: str, add: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a binding so that it also takes a _Recording in place of a pass manager."""

    @functools.wraps(add)
    def record(*arguments: Any, **keywords: Any) -> Any:
        if not arguments or not isinstance(arguments[0], _Recording):
            return add(*arguments, **keywords)
        arguments[0].passes.append(Pass(binding, add, arguments[1:], keywords))
        return None

    return record

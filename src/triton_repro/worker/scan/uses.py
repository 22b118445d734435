"""Notes each use of a compile, and gives the program its error if the program is ready for that."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

from ..fake_gpu.for_triton import out_of_resources
from . import tests
from .compiles import Compile
from .handlers import Handlers


class Trial(NamedTuple):
    """A launch by an autotuner."""

    config: Any
    wanted: Compile
    ask: tests.Ask


class Tuning:
    """One call of an autotuner. Its launches are collected here, and become one ask when it ends."""

    def __init__(self, function: Any, *, sees_errors: bool) -> None:
        self.function = function  # the Python function of its kernel
        self.sees_errors = sees_errors  # the program has a hook that is told of each config's error
        self.is_hidden = False  # the launches are ours, and the program must not notice them
        self.config: Any = None  # of the next launch
        self.trials: list[Trial] = []
        self.has_all_configs: bool | None = None  # --max-configs has taken none; None if that is not known


class _Thread(threading.local):
    tuning: Tuning | None = None


thread = _Thread()


def tuning_of(function: Any) -> Tuning | None:
    """Return the running call of this function's autotuner. A hook of that may launch other kernels."""
    return thread.tuning if thread.tuning and thread.tuning.function is function else None


def use(wanted: Compile, *, loads: bool, error: BaseException | None = None, tuning: Tuning | None = None) -> None:
    """Note a use of a compile. Raise what Triton would, but only if the program is ready for it."""
    if tuning and tuning.is_hidden:
        _note(wanted, tests.Ask((wanted.key,), loads=True, guard=None, raised=()), tuning)
        return
    handlers = Handlers(is_tuning=thread.tuning is not None)
    if error is None and (handlers.guard or wanted.is_due or (tuning and tuning.sees_errors)):
        error = wanted.error() or (_too_large(wanted) if loads else None)
    if error and handlers.take(error):
        _note(wanted, tests.Ask((wanted.key,), loads, handlers.guard or "catches", raised=(wanted.key,)), tuning)
        raise tests.mark_as_from(error, wanted.key)
    _note(wanted, tests.Ask((wanted.key,), loads, handlers.guard, raised=()), tuning)
    if error and tuning and Handlers(is_tuning=False).take(error):  # the autotuner goes on to its next config
        raise error


def can_launch(wanted: Compile) -> bool:
    """Compile for real, and tell whether that succeeds and the GPU would load the kernel."""
    return bool(wanted.report()["facts"].get("ended")) and not _too_large(wanted)


def _too_large(wanted: Compile) -> BaseException | None:
    return out_of_resources(wanted.report()["facts"].get("resources"))


def _note(wanted: Compile, ask: tests.Ask, tuning: Tuning | None) -> None:
    if tuning:
        tuning.trials.append(Trial(tuning.config, wanted, ask))
    else:
        tests.ask(ask)

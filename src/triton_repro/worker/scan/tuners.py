"""Makes an autotuner act as on a GPU, while the scan gets every config that could win there.

Triton's own code prunes, calls the hooks and fills the cache. Two things are added:

- A call with a known key launches only the winner. We launch the other configs unseen, since any may win on a GPU.
- Nothing has been compiled when the winner is picked, so it may be a config that a GPU passes over. That is put right
  when the program looks at the winner, so that only such a program has to wait for a compile.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ..shared import settings
from . import identity, log, tests, uses
from .compiles import Compile
from .handlers import Handlers
from .launches import DeferredKernel
from .uses import Trial, Tuning

_MODULE = "triton.runtime.autotuner"


class _Choice:
    """What an autotuner has tried for one key of its cache."""

    def __init__(self, configs: list[Any]) -> None:
        self.configs = configs
        self.trials: list[Trial] = []  # of the latest call, with the autotuner's pick first
        self.outline: object = None  # of that call's arguments
        self.is_checked = False  # the cache is known to hold a config that works, if any does


class _History:
    def __init__(self) -> None:
        self.choices: dict[object, _Choice] = {}  # by key
        self.has_all_configs: dict[object, bool | None] = {}  # by key, since only its first call prunes
        self.key: object = None  # of the latest call


_histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()


def install() -> None:
    tuner_class = sys.modules[_MODULE].Autotuner
    if "best_config" in vars(tuner_class):  # `triton` is imported again, and its class has our methods
        return
    for name, ours in {"run": _run, "_bench": _bench, "prune_configs": _prune}.items():
        _wrap(tuner_class, name, ours)
    tuner_class.cache = property(_read_cache, _write_cache)
    tuner_class.best_config = property(_read_best_config, _write_best_config)


def _wrap(owner: type, name: str, ours: Any) -> None:
    real = getattr(owner, name)

    @functools.wraps(real)
    def method(self: Any, /, *args: Any, **keywords: Any) -> Any:
        return ours(self, functools.partial(real, self, *args, **keywords), args, keywords)

    setattr(owner, name, method)


def _run(tuner: Any, run: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if outer := uses.tuning_of(tuner.base_fn):  # it is inside another autotuner of the same kernel
        try:
            return run()
        finally:
            outer.has_all_configs = None  # an earlier call may have trimmed this one
    history = _histories.setdefault(tuner, _History())
    if history.choices and Handlers(is_tuning=False).guard:  # the program would get the error of a wrong winner
        _check_winners(tuner, list(history.choices))
    with _tuning(tuner) as tuning:
        kernel = run()
        trials = _all_trials(tuner, tuning, args, keywords)
    if type(kernel) is DeferredKernel and len(trials) > 1:
        return DeferredKernel(functools.partial(_compile_of_winner, trials))
    return kernel


@contextlib.contextmanager
def _tuning(tuner: Any) -> Iterator[Tuning]:
    """Collect the launches of the body, and make one ask of them."""
    outer = uses.thread.tuning
    tuning = uses.thread.tuning = Tuning(tuner.base_fn, sees_errors=_has_own_post_hook(tuner))
    keeps_results = getattr(tuner, "cache_results", False)
    tuner.cache_results = False  # with timings from the disk, it would not try its configs
    try:
        yield tuning
    finally:
        tuner.cache_results = keeps_results
        uses.thread.tuning = outer
        if tuning.trials:
            tests.ask(_ask_of(tuning))


def _has_own_post_hook(tuner: Any) -> bool:
    return getattr(tuner.post_hook, "__module__", None) != _MODULE


def _ask_of(tuning: Tuning) -> tests.Ask:
    """Make one ask of all in a call of an autotuner. The last is the launch that the program wanted."""
    asks = [trial.ask for trial in tuning.trials]
    keys = dict.fromkeys(key for ask in asks for key in ask.keys)
    raised = dict.fromkeys(key for ask in asks for key in ask.raised)
    return asks[-1]._replace(keys=tuple(keys), raised=tuple(raised), has_all_configs=bool(tuning.has_all_configs))


def _bench(tuner: Any, bench: Any, _args: object, keywords: dict[str, Any]) -> Any:
    if tuning := uses.tuning_of(tuner.base_fn):
        tuning.config = keywords.get("config")
    return bench()


def _prune(tuner: Any, prune: Any, *_: object) -> Any:
    """Keep the first --max-configs of those that the program's own pruning leaves."""
    configs = prune()
    most = settings.for_scan()["max_configs"]
    if most is None:
        return configs
    configs = list(configs)
    if tuning := uses.tuning_of(tuner.base_fn):
        tuning.has_all_configs = len(configs) <= most
    if len(configs) > most:
        module = identity.home_of_function(tuner.base_fn)
        log.write({"type": "Trim", "module": module, "kernel": tuner.base_fn.__name__, "configs": len(configs)})
    return configs[:most]


def _all_trials(tuner: Any, tuning: Tuning, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Trial]:
    """Complete a call that has ended with the configs that it did not try. Return all, with its own launch first."""
    if not tuning.trials:
        return []
    history = _histories[tuner]
    *tried, launch = tuning.trials
    if tried:
        history.choices[history.key] = _Choice(list({id(trial.config): trial.config for trial in tried}.values()))
    choice = history.choices.get(history.key)
    if choice is None or not any(config is launch.config for config in choice.configs):
        return [launch]  # there is one config, or the program has chosen this one
    outline = launch.wanted.key, [_outline_of(value) for value in (*args, *keywords.values())]
    if not tried:
        tried = choice.trials[1:] if outline == choice.outline else _try_unseen(tuner, tuning, choice, args, keywords)
        tuning.trials = [*tried, launch]
    choice.outline = outline
    choice.trials = [launch, *(trial for trial in tried if trial.config is not launch.config)]
    return choice.trials


def _outline_of(value: Any) -> object:
    """Return what a heuristic may read of an argument. Calls that agree in this have the same compiles."""
    if isinstance(value, (int, float, str)):
        return value
    if isinstance(value, (tuple, list)):
        return [_outline_of(item) for item in value]
    strides = value.stride() if hasattr(value, "untyped_storage") else None
    return str(getattr(value, "shape", None)), strides


def _try_unseen(
    tuner: Any, tuning: Tuning, choice: _Choice, args: tuple[Any, ...], keywords: dict[str, Any]
) -> list[Trial]:
    """Launch each config but the winner. A config's hook is called only where it may shape a descriptor."""
    winner = tuning.config
    has_a_descriptor = any(hasattr(value, "block_shape") for value in (*args, *keywords.values()))

    def prepare(config: Any) -> dict[str, Any]:
        with_config = {**keywords, **config.all_kwargs()}
        if has_a_descriptor and config.pre_hook:
            config.pre_hook({**dict(zip(tuner.arg_names, args)), **with_config})
        return with_config

    already = len(tuning.trials)
    tuning.is_hidden = True
    for config in choice.configs:
        if config is not winner:
            tuning.config = config
            with contextlib.suppress(Exception):  # a heuristic may refuse a config that the program does not use
                tuner.fn.run(*args, **{**prepare(config), "warmup": True})
    prepare(winner)
    return tuning.trials[already:]


def _winner(trials: list[Trial]) -> Trial:
    """Return the first trial that a GPU could launch."""
    return next((trial for trial in trials if uses.can_launch(trial.wanted)), trials[0])


def _compile_of_winner(trials: list[Trial]) -> Compile:
    return _winner(trials).wanted


def _check_winners(tuner: Any, keys: list[object]) -> None:
    """Replace the winner of each key by a config that works, unless the program has put in one of its own."""
    history = _histories[tuner]
    cache = vars(tuner)["cache"]
    for key in keys:
        choice = history.choices.get(key)
        if choice is None or choice.is_checked or len(choice.trials) < 2 or not isinstance(cache, dict):
            continue
        choice.is_checked = True
        if cache.get(key) is choice.trials[0].config:
            cache[key] = _winner(choice.trials).config
            if key == history.key:
                vars(tuner)["best_config"] = cache[key]


def _is_read_by_the_program(tuner: Any, reader: FrameType) -> bool:
    return tuner in _histories and reader.f_locals.get("self") is not tuner


def _attribute(tuner: Any, name: str) -> Any:
    if name not in vars(tuner):
        raise AttributeError(f"{type(tuner).__name__!r} object has no attribute {name!r}")
    return vars(tuner)[name]


def _read_cache(tuner: Any) -> Any:
    if _is_read_by_the_program(tuner, sys._getframe(1)):
        _check_winners(tuner, list(_histories[tuner].choices))
    return _attribute(tuner, "cache")


def _write_cache(tuner: Any, cache: Any) -> None:
    vars(tuner)["cache"] = cache


def _read_best_config(tuner: Any) -> Any:
    if _is_read_by_the_program(tuner, sys._getframe(1)):
        _check_winners(tuner, [_histories[tuner].key])
    return _attribute(tuner, "best_config")


def _write_best_config(tuner: Any, config: Any) -> None:
    """Keep the config. If Triton's `run` sets it, the launch comes next, and `run` holds the key."""
    vars(tuner)["best_config"] = config
    tuning = uses.thread.tuning
    if tuning and tuner in _histories and tuning.function is tuner.base_fn:
        tuning.config = config
        history = _histories[tuner]
        history.key = sys._getframe(1).f_locals.get("key")
        if tuning.has_all_configs is None:
            tuning.has_all_configs = history.has_all_configs.get(history.key)
        history.has_all_configs[history.key] = tuning.has_all_configs

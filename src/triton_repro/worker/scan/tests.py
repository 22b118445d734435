"""Which test is running, what it asks to have compiled, and how it ends. Used for both pytest and unittest."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ..protocol import SCAN_TEST_VARIABLE
from ..shared.exceptions import causes
from . import log
from .handlers import is_last_statement

if TYPE_CHECKING:
    from ..protocol.scan import Guard

_PLUGIN = f"{__package__}.pytest_plugin"
_REASON_LIMIT = 300
_KEY_ATTRIBUTE = "_compile_key"  # of an exception


class Ask(NamedTuple):
    """The fields of an AskEvent that do not depend on the test."""

    keys: tuple[str, ...]
    loads: bool
    guard: Guard | None
    raised: tuple[str, ...]


_current: str = json.loads(os.environ.get(SCAN_TEST_VARIABLE, '""'))
_asked: dict[Ask, None] = {}  # by the current test, in order
_asked_by_fixture: dict[object, list[Ask]] = {}  # a fixture runs once, and asks for all the tests of its scope


def ask(wanted: Ask) -> None:
    """Note that the current test needs a compile."""
    if wanted not in _asked:
        _asked[wanted] = None
        keys, loads, guard, raised = wanted
        log.write({"type": "Ask", "test": _current, "keys": keys, "loads": loads, "guard": guard, "raised": raised})


def current() -> str:
    """Return the name of the running test, which is empty outside any."""
    return _current


def enter(name: str) -> str:
    """Make `name` the current test, for subprocesses too. Return the name that was current."""
    global _current
    outer = _current
    _current = name
    os.environ[SCAN_TEST_VARIABLE] = json.dumps(name)
    _asked.clear()
    return outer


@contextlib.contextmanager
def running(name: str) -> Iterator[None]:
    outer = enter(name)
    log.write({"type": "Start", "test": name})
    try:
        yield
    finally:
        enter(outer)
    log.write({"type": "End", "test": name})


@functools.cache
def already_run() -> frozenset[str]:
    """Return the tests of an earlier run of the command, which one of them ended."""
    with contextlib.suppress(OSError), open(log.path_in_run("done")) as file:
        return frozenset(json.load(file))
    return frozenset()


@contextlib.contextmanager
def setting_up(fixture: object) -> Iterator[None]:
    """Remember what the body asks for, so that `use_fixtures` can repeat it for each test."""
    before = dict(_asked)
    _asked.clear()
    try:
        yield
    finally:
        _asked_by_fixture.setdefault(fixture, []).extend(_asked)
        _asked.update(before)


@contextlib.contextmanager
def outside_any_fixture() -> Iterator[None]:
    """Keep what the body asks for from counting for a fixture that is being set up."""
    before = dict(_asked)
    yield
    _asked.clear()
    _asked.update(before)


def forget_fixture(fixture: object) -> None:
    _asked_by_fixture.pop(fixture, None)


def use_fixtures(*fixtures: object) -> None:
    """Ask, for the current test, for all that these fixtures asked for."""
    for fixture in fixtures:
        for wanted in _asked_by_fixture.get(fixture, ()):
            ask(wanted)


def mark_as_from(error: BaseException, key: str) -> BaseException:
    """Mark an error as that of a compile, so that `note_failure` can tell whether it is what ends a test."""
    vars(error)[_KEY_ATTRIBUTE] = key
    return error


def expects_failure(*owners: object) -> bool:
    """Tell whether one of these functions or classes has `@unittest.expectedFailure`."""
    return any(getattr(owner, "__unittest_expecting_failure__", False) is True for owner in owners)


def note_xfail(name: str, errors: tuple[type, ...] = ()) -> None:
    log.write({"type": "Xfail", "test": name, "errors": [kind.__name__ for kind in errors]})


def note_skip(name: str, reason: object) -> None:
    text = str(reason).removeprefix("Skipped: ")[:_REASON_LIMIT]
    log.write({"type": "Stop", "test": name, "reason": text, "is_skip": True, "is_last_check": False, "escaped": []})


def note_failure(name: str, error: BaseException, function: Any = None) -> None:
    """Note that `error` ended a test. `function` is the test's own, if that is known."""
    shown = error
    if type(error).__name__ == "CollectError":  # pytest's wrapper around an error on import
        shown = error.__cause__ or error
    words = "".join(traceback.format_exception_only(type(shown), shown)).split()
    log.write(
        {
            "type": "Stop",
            "test": name,
            "reason": " ".join(words)[:_REASON_LIMIT],
            "is_skip": False,
            "is_last_check": _is_last_check(error, function),
            "escaped": [key for cause in causes(error) if (key := getattr(cause, _KEY_ATTRIBUTE, None))],
        }
    )


def _is_last_check(error: BaseException, function: Any) -> bool:
    """Tell whether `error` is a failed check in the last statement of `function`."""
    if not isinstance(error, AssertionError) and type(error).__name__ != "Failed":
        return False
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code is getattr(function, "__code__", None):
            return is_last_statement(frame.f_code.co_filename, line)
    return False


def offer_the_plugin() -> None:
    """Have each run of pytest in this process load pytest_plugin.py, after the plugins that PYTEST_PLUGINS names.

    The variable itself will not do: a program may overwrite it, and a child without the hook would inherit it.
    """
    manager = sys.modules["_pytest.config"].PytestPluginManager
    real_consider_env = manager.consider_env

    def consider_env(self: Any) -> None:
        real_consider_env(self)
        self.import_plugin(_PLUGIN)

    manager.consider_env = consider_env

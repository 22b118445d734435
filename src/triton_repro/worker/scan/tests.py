"""Which test is running, what it asks to have compiled, and how it ends. Used for both pytest and unittest."""

from __future__ import annotations

import contextlib
import functools
import json
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..fake_gpu import shortfalls, unwritten
from ..protocol import SCAN_TEST_VARIABLE
from ..shared.exceptions import causes
from ..shared.pytest_plugins import offer_plugin
from . import log, places

if TYPE_CHECKING:
    from ..protocol.scan import Guard, PlaceData, ShortfallCause, StopEvent

_PLUGIN = f"{__package__}.pytest_plugin"
_REASON_LIMIT = 300
_KEY_ATTRIBUTE = "_compile_key"  # of an exception


class Ask(NamedTuple):
    """The fields of an AskEvent that do not depend on the test."""

    keys: tuple[str, ...]
    loads: bool
    guard: Guard | None
    raised: tuple[str, ...]
    has_all_configs: bool = False


_current: str = json.loads(os.environ.get(SCAN_TEST_VARIABLE, '""'))
_asked: dict[Ask, None] = {}  # by the current test, in order
_asked_by_fixture: dict[object, list[Ask]] = {}  # a fixture runs once, and asks for all the tests of its scope
_branches: set[tuple[str, str, int]] = set()  # each that is noted: its test, file and line
_shortfalls: set[tuple[str, ShortfallCause, str]] = set()  # each that is noted: its test, cause and operator


def ask(wanted: Ask) -> None:
    """Note that the current test needs a compile."""
    if wanted not in _asked:
        _asked[wanted] = None
        log.write(
            {
                "type": "Ask",
                "test": _current,
                "keys": wanted.keys,
                "loads": wanted.loads,
                "guard": wanted.guard,
                "raised": wanted.raised,
                "has_all_configs": wanted.has_all_configs,
            }
        )


def ask_unless_asked(key: str) -> None:
    """Note that the current test launches a kernel which was loaded before, perhaps by another test."""
    if not any(key in wanted.keys for wanted in _asked):
        ask(Ask((key,), loads=True, guard=None, raised=()))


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
def running(name: str, function: object) -> Iterator[None]:
    outer = enter(name)
    log.write({"type": "Start", "test": name, "place": places.of_function(function)})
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


def note_skip(name: str, reason: object, place: PlaceData | None = None) -> None:
    log.write({**_stop(name, str(reason).removeprefix("Skipped: "), place), "is_skip": True})


def note_failure(name: str, error: BaseException, function: Any = None, *, is_as_marked: bool = False) -> None:
    """Note that `error` ended a test. `function` is the test's own, if that is known.

    `is_as_marked` says that the test's xfail mark names this error, so the test ends here on a GPU too.
    """
    shown = error
    if type(error).__name__ == "CollectError":  # pytest's wrapper around an error on import
        shown = error.__cause__ or error
    stop = _stop(name, _in_one_line(shown), places.of_error(shown))
    stop["is_last_check"] = is_as_marked or places.is_last_check(error, function)
    stop["escaped"] = [key for cause in causes(error) if (key := getattr(cause, _KEY_ATTRIBUTE, None))]
    log.write(stop)


def note_uncaught(error: BaseException, *, ends: Literal["thread", "process"]) -> None:
    reason = _in_one_line(error)[:_REASON_LIMIT]
    log.write({"type": "Uncaught", "test": _current, "ends": ends, "reason": reason, "place": places.of_error(error)})


def _in_one_line(error: BaseException) -> str:
    return " ".join("".join(traceback.format_exception_only(type(error), error)).split())


def note_death(name: str) -> None:
    """Note that a test has ended the process that pytest gave it."""
    log.write(_stop(name, "its process ended", None))


def _stop(name: str, reason: str, place: PlaceData | None) -> StopEvent:
    return {
        "type": "Stop",
        "test": name,
        "reason": reason[:_REASON_LIMIT],
        "is_skip": False,
        "is_last_check": False,
        "escaped": [],
        "place": place,
    }


def listen_to_the_device() -> None:
    unwritten.listeners.append(_note_branch)
    shortfalls.listeners.append(_note_shortfall)


def _note_branch(frame: FrameType) -> None:
    branch = _current, frame.f_code.co_filename, frame.f_lineno
    if branch not in _branches:
        _branches.add(branch)
        place = places.of_frame(frame)
        code = linecache.getline(place["file"], place["line"]).strip()[:_REASON_LIMIT]
        log.write({"type": "Branch", "test": _current, "code": code, "place": place})


def _note_shortfall(cause: ShortfallCause, operator: str) -> None:
    shortfall = _current, cause, operator
    if shortfall not in _shortfalls:
        _shortfalls.add(shortfall)
        place = places.of_frame(sys._getframe())
        log.write({"type": "Shortfall", "test": _current, "cause": cause, "operator": operator, "place": place})


def offer_the_plugin() -> None:
    offer_plugin(_PLUGIN)

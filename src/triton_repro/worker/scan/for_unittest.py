"""Follows unittest: which test is running, and how each one ends."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from . import handlers, tests


def install() -> None:
    cases = sys.modules["unittest.case"]
    result_class = sys.modules["unittest.result"].TestResult
    handlers.watch_expectations(cases._AssertRaisesContext)
    real_run = cases.TestCase.run

    @functools.wraps(real_run)
    def run(self: Any, result: Any = None) -> Any:
        if not isinstance(result, result_class):  # pytest has a kind of its own, and its plugin follows that
            return real_run(self, result)
        if self.id() in tests.already_run():
            return result
        result.failfast = False
        with tests.running(self.id(), _method_of(self)):
            tests.use_fixtures(_module_of(self), type(self))
            if tests.expects_failure(self, _method_of(self)):
                tests.note_xfail(self.id())
            return real_run(self, result)

    cases.TestCase.run = run
    result_class.wasSuccessful = lambda _: True  # failures are noted, and a script may have more to run
    _before(result_class, "addSkip", _note_skip)
    for name in ("addError", "addFailure", "addExpectedFailure", "addSubTest"):
        _before(result_class, name, _note_error)


def install_in_suites() -> None:
    """Treat `setUpModule` and `setUpClass` as fixtures."""
    suite = sys.modules["unittest.suite"].TestSuite
    _treat_as_fixture(suite, "_handleModuleFixture", _module_of)
    _treat_as_fixture(suite, "_handleClassSetUp", type)
    real_tear_down = suite._handleModuleTearDown

    def tear_down(self: Any, result: Any) -> None:
        with tests.outside_any_fixture():  # the last module's end comes within the next one's start
            real_tear_down(self, result)

    suite._handleModuleTearDown = tear_down


def _before(result_class: type, name: str, note: Callable[[Any, Any], None]) -> None:
    """Call `note` with the test and the last argument, each time before this method of a result runs."""
    real_add = getattr(result_class, name)

    def add(self: Any, test: Any, *details: Any) -> Any:
        test = getattr(test, "test_case", test)  # of a subtest
        note(test, details[-1])
        return real_add(self, test, *details)

    setattr(result_class, name, add)


def _note_skip(test: Any, reason: str) -> None:
    tests.note_skip(test.id(), reason)


def _note_error(test: Any, exc_info: Any) -> None:
    if exc_info:  # a subtest that passes has none
        tests.note_failure(test.id(), exc_info[1], _method_of(test))


def _treat_as_fixture(suite: type, name: str, fixture_of: Callable[[Any], object]) -> None:
    real_set_up = getattr(suite, name)

    def set_up(self: Any, test: Any, result: Any) -> Any:
        with tests.setting_up(fixture_of(test)):
            return real_set_up(self, test, result)

    setattr(suite, name, set_up)


def _module_of(test: Any) -> str:
    return type(test).__module__


def _method_of(test: Any) -> Any:
    return getattr(type(test), getattr(test, "_testMethodName", ""), None)

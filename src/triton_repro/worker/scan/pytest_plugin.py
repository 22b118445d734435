"""Follows pytest: which test is running, and how each one ends. tests.py has pytest load it.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Generator
from typing import Any

import pytest

from . import audience, handlers, log, places, tests

Wrapper = Generator[None, Any, None]

# Innermost, so that we see each outcome before another plugin has changed it.
_wrapper = pytest.hookimpl(hookwrapper=True, trylast=True)
_CAPTURES = {"capfd", "capfdbinary", "capsys", "capsysbinary"}  # the fixtures with which a test reads its output
_NO_PHASE = "???"  # what pytest-forked and xdist report for a test whose process has died
_last = pytest.hookimpl(trylast=True)
_failed_as_marked: set[str] = set()  # the tests that ended in the error that their xfail names

handlers.watch_expectations(type(pytest.raises(Exception)))


@_last
def pytest_configure(config: Any) -> None:
    config.option.maxfail = 0
    config.option.continue_on_collection_errors = True
    if hasattr(config, "cache"):  # what passed with no GPU must not change the user's next --last-failed
        config.cache.set = lambda *_: None


def _follow_expected_failures() -> None:
    """Note what ends a test with `@unittest.expectedFailure`. pytest reports an error of its own in place of that."""
    item_class = importlib.import_module("_pytest.unittest").TestCaseFunction
    real_add = item_class.addExpectedFailure

    def add(item: Any, case: Any, exc_info: Any, *rest: Any, **keywords: Any) -> None:
        tests.note_failure(item.nodeid, exc_info[1], item.function)
        real_add(item, case, exc_info, *rest, **keywords)

    item_class.addExpectedFailure = add


_follow_expected_failures()


@_wrapper
def pytest_make_collect_report(collector: Any) -> Wrapper:
    name = collector.nodeid
    outer = tests.enter(name)
    outcome = yield
    report = outcome.get_result()
    tests.enter(outer)
    if report.passed:
        return
    error = report.call.excinfo.value if hasattr(report, "call") else RuntimeError(report.longrepr)
    if report.skipped:
        tests.note_skip(name, report.longrepr[-1], places.of_error(error))
    else:
        tests.note_failure(name, error)


@_last
def pytest_collection_modifyitems(items: list[Any]) -> None:
    items[:] = [item for item in items if item.nodeid not in tests.already_run()]


def pytest_collection_finish(session: Any) -> None:
    log.write({"type": "Plan", "tests": [item.nodeid for item in session.items]})


@_wrapper
def pytest_runtest_protocol(item: Any) -> Wrapper:
    with tests.running(item.nodeid, getattr(item, "function", None)):
        outcome = yield
        error = _error_of(outcome)
        if error is not None and not isinstance(error, Exception):  # it ends the session, and gets no report
            tests.note_failure(item.nodeid, error)


@_wrapper
def pytest_fixture_setup(fixturedef: Any) -> Wrapper:
    tests.forget_fixture(fixturedef)  # what it asked for under its last parameter
    with tests.setting_up(fixturedef):
        yield


@_wrapper
def pytest_runtest_call(item: Any) -> Wrapper:
    """Give a compile's error to a test whose xfail names a class. A library may turn Triton's error into that."""
    kinds = _named_errors(_xfail_mark(item))
    with contextlib.ExitStack() as blocks:
        if kinds:
            blocks.enter_context(handlers.expecting())
        if _CAPTURES.intersection(getattr(item, "fixturenames", ())):
            blocks.enter_context(audience.listening())
        outcome = yield
        if isinstance(_error_of(outcome), kinds):
            _failed_as_marked.add(item.nodeid)


@_wrapper
def pytest_runtest_makereport(item: Any, call: Any) -> Wrapper:
    outcome = yield
    report = outcome.get_result()
    fixtures = getattr(getattr(item, "_request", None), "_fixture_defs", {})
    tests.use_fixtures(*fixtures.values())
    if call.when == "teardown":
        _note_xfail(item)
    if call.excinfo:
        _note_ending(item, report, call.excinfo.value)


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == _NO_PHASE:
        tests.note_death(report.nodeid)


@_last
def pytest_sessionfinish(session: Any) -> None:
    if session.exitstatus == pytest.ExitCode.TESTS_FAILED:  # they are noted, and a script may have more to run
        session.exitstatus = pytest.ExitCode.OK


def _error_of(outcome: Any) -> BaseException | None:
    return outcome.excinfo[1] if outcome.excinfo else None


def _note_xfail(item: Any) -> None:
    mark = _xfail_mark(item)
    if mark or _has_unittests_mark(item):
        tests.note_xfail(item.nodeid, () if item.nodeid in _failed_as_marked else _named_errors(mark))


def _note_ending(item: Any, report: Any, error: BaseException) -> None:
    """Note a skip or a failure in the setup, the call or the teardown of a test."""
    if isinstance(error, pytest.xfail.Exception):
        if not _has_unittests_mark(item):
            tests.note_skip(item.nodeid, f"xfail: {error}", places.of_error(error))
    elif report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1] if isinstance(report.longrepr, tuple) else error
        tests.note_skip(item.nodeid, reason, places.of_error(error))
    elif not _has_unittests_mark(item):
        function = getattr(item, "function", None)
        tests.note_failure(item.nodeid, error, function, is_as_marked=item.nodeid in _failed_as_marked)


def _has_unittests_mark(item: Any) -> bool:
    return tests.expects_failure(getattr(item, "function", None), getattr(item, "cls", None))


def _xfail_mark(item: Any) -> Any:
    with contextlib.suppress(Exception, pytest.fail.Exception):  # pytest has reported a broken mark
        return sys.modules["_pytest.skipping"].evaluate_xfail_marks(item)
    return None


def _named_errors(mark: Any) -> tuple[type, ...]:
    return handlers.classes_in(getattr(mark, "raises", None))

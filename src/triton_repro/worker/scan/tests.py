"""Follows pytest and unittest: which test is running, and how each one ends."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import traceback
from collections.abc import Callable, Generator, Iterator
from typing import Any

from . import log

_REASON_LIMIT = 300
_by_fixture: dict[object, list[Any]] = {}  # it runs once, and asks for all the tests of its scope


@functools.cache
def _done() -> frozenset[str]:
    """The tests of an earlier run of the command, which one of them ended."""
    with contextlib.suppress(OSError), open(os.path.join(log.SETTINGS["folder"], "done")) as file:
        return frozenset(json.load(file))
    return frozenset()


@contextlib.contextmanager
def _running(name: str) -> Iterator[None]:
    outer = log.enter(name)
    log.write("Start", test=name)
    try:
        yield
    finally:
        log.enter(outer)
    log.write("End", test=name)


@contextlib.contextmanager
def _setting_up(fixture: object) -> Iterator[None]:
    before = dict(log.asked)
    log.asked.clear()
    try:
        yield
    finally:
        _by_fixture.setdefault(fixture, []).extend(log.asked)
        log.asked.update(before)


def _ask_as(*fixtures: object) -> None:
    for fixture in fixtures:
        for asked in _by_fixture.get(fixture, ()):
            log.ask(*asked)


def _skipped(name: str, reason: object) -> None:
    log.write("Stop", test=name, is_skip=True, reason=str(reason).removeprefix("Skipped: ")[:_REASON_LIMIT])


def _failed(name: str, error: BaseException, function: Any = None) -> None:
    from .forked import causes
    from .handlers import is_last_statement

    code = getattr(function, "__code__", None)
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code is code]
    is_check = isinstance(error, AssertionError) or type(error).__name__ == "Failed"
    shown = (error.__cause__ or error) if type(error).__name__ == "CollectError" else error
    log.write(
        "Stop",
        test=name,
        reason=" ".join("".join(traceback.format_exception_only(type(shown), shown)).split())[:_REASON_LIMIT],
        is_last_check=bool(is_check and code and lines and is_last_statement(code.co_filename, lines[0])),
        escaped=[key for cause in causes(error) if (key := getattr(cause, "_compile_key", None))],
    )


def _expects_failure(*owners: object) -> bool:
    return any(getattr(owner, "__unittest_expecting_failure__", False) is True for owner in owners)


def install_in_pytest() -> None:
    manager = sys.modules["_pytest.config"].PytestPluginManager
    start = manager.__init__

    def started(self: Any, *arguments: Any, **keywords: Any) -> None:
        start(self, *arguments, **keywords)
        self.register(_plugin(), "triton-repro-scan")

    manager.__init__ = started


def _plugin() -> object:
    import pytest

    from .handlers import expecting, watch_expectations

    watch_expectations(type(pytest.raises(Exception)))
    around, last = pytest.hookimpl(hookwrapper=True), pytest.hookimpl(trylast=True)
    as_marked: set[str] = set()  # the tests that ended in the error that their xfail names

    class Plugin:
        @last
        def pytest_configure(self, config: Any) -> None:
            config.option.maxfail, config.option.continue_on_collection_errors = 0, True
            if hasattr(config, "cache"):  # what passed with no GPU must not change the user's next --last-failed
                config.cache.set = lambda *_: None

        @around
        def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
            outer = log.enter(name := collector.nodeid)
            report = (yield).get_result()
            log.enter(outer)
            if report.skipped:
                _skipped(name, report.longrepr[-1])
            elif report.failed:
                _failed(name, report.call.excinfo.value if hasattr(report, "call") else RuntimeError(report.longrepr))

        @last
        def pytest_collection_modifyitems(self, items: list[Any]) -> None:
            items[:] = [item for item in items if item.nodeid not in _done()]

        def pytest_collection_finish(self, session: Any) -> None:
            log.write("Plan", tests=[item.nodeid for item in session.items])

        @around
        def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
            with _running(item.nodeid):
                if (ended := (yield).excinfo) and not isinstance(ended[1], Exception):
                    _failed(item.nodeid, ended[1])

        @around
        def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
            _by_fixture.pop(fixturedef, None)  # of its last parameter
            with _setting_up(fixturedef):
                yield

        @around
        def pytest_runtest_call(self, item: Any) -> Generator[None, Any, None]:
            """A library may turn Triton's error into the one that the mark names, so the test is given it."""
            kinds = _named_errors(_xfail_mark(item))
            with expecting() if kinds else contextlib.nullcontext():
                if (ended := (yield).excinfo) and isinstance(ended[1], kinds):
                    as_marked.add(item.nodeid)

        @around
        def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
            report, name, function = (yield).get_result(), item.nodeid, getattr(item, "function", None)
            error, is_marked = call.excinfo and call.excinfo.value, _expects_failure(function, getattr(item, "cls", 0))
            _ask_as(*getattr(getattr(item, "_request", None), "_fixture_defs", {}).values())
            if call.when == "teardown":
                if (mark := _xfail_mark(item)) or is_marked:
                    kinds = () if name in as_marked else _named_errors(mark)
                    log.write("Xfail", test=name, errors=[kind.__name__ for kind in kinds])
            elif isinstance(error, pytest.xfail.Exception):
                if not is_marked:
                    _skipped(name, f"xfail: {error}")
            elif report.skipped and not hasattr(report, "wasxfail"):
                _skipped(name, report.longrepr[-1] if isinstance(report.longrepr, tuple) else error)
            elif error and not is_marked:
                _failed(name, error, function)

        @last
        def pytest_sessionfinish(self, session: Any) -> None:
            if session.exitstatus == pytest.ExitCode.TESTS_FAILED:  # they are noted, and a script may have more to run
                session.exitstatus = pytest.ExitCode.OK

    return Plugin()


def _xfail_mark(item: Any) -> Any:
    with contextlib.suppress(Exception, sys.modules["pytest"].fail.Exception):  # pytest has reported a broken mark
        return sys.modules["_pytest.skipping"].evaluate_xfail_marks(item)
    return None


def _named_errors(mark: Any) -> tuple[type, ...]:
    raises = getattr(mark, "raises", None)
    return tuple(kind for kind in (raises if isinstance(raises, tuple) else [raises]) if isinstance(kind, type))


def install_in_unittest() -> None:
    from .handlers import watch_expectations

    module, results = sys.modules["unittest.case"], sys.modules["unittest.result"].TestResult
    watch_expectations(module._AssertRaisesContext)
    run = module.TestCase.run

    @functools.wraps(run)
    def run_noted(self: Any, result: Any = None) -> Any:
        if not isinstance(result, results):  # pytest has a kind of its own, and is followed above
            return run(self, result)
        if self.id() in _done():
            return result
        result.failfast = False
        with _running(self.id()):
            _ask_as(type(self).__module__, type(self))
            if _expects_failure(self, _method_of(self)):
                log.write("Xfail", test=self.id(), errors=[])
            return run(self, result)

    def noting(name: str) -> None:
        add = getattr(results, name)

        def add_noted(self: Any, test: Any, *details: Any) -> Any:
            test = getattr(test, "test_case", test)  # of a subtest
            if name == "addSkip":
                _skipped(test.id(), details[-1])
            elif details[-1]:
                _failed(test.id(), details[-1][1], _method_of(test))
            return add(self, test, *details)

        setattr(results, name, add_noted)

    module.TestCase.run = run_noted
    results.wasSuccessful = lambda _: True  # failures are noted, and a script may have more to run
    for name in ("addSkip", "addError", "addFailure", "addSubTest"):
        noting(name)


def install_in_suites() -> None:
    """For unittest's `setUpModule` and `setUpClass`."""
    suite = sys.modules["unittest.suite"].TestSuite

    def noting(name: str, fixture_of: Callable[[Any], object]) -> None:
        set_up = getattr(suite, name)

        def set_up_noted(self: Any, test: Any, result: Any) -> Any:
            with _setting_up(fixture_of(test)):
                return set_up(self, test, result)

        setattr(suite, name, set_up_noted)

    def tear_down_apart(self: Any, result: Any) -> Any:
        """The last module's end comes within the next one's start."""
        before = dict(log.asked)
        tear_down(self, result)
        log.asked.clear()
        log.asked.update(before)

    noting("_handleModuleFixture", lambda test: type(test).__module__)
    noting("_handleClassSetUp", type)
    tear_down, suite._handleModuleTearDown = suite._handleModuleTearDown, tear_down_apart


def _method_of(test: Any) -> Any:
    return getattr(type(test), getattr(test, "_testMethodName", ""), None)

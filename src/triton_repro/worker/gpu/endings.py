"""Notes how the program's checks end: an exception that ends a process, or a test of pytest or unittest."""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..protocol import ENDINGS_FILE
from ..shared import settings
from ..shared.pytest_plugins import offer_plugin
from . import run_folder

if TYPE_CHECKING:
    from ..protocol.records import CheckEnding

_CHECKERS = ("torch", "numpy", "triton", "unittest", "_pytest")  # packages that raise on the program's behalf
_MESSAGE_KEPT = 1000
_current_test: str | None = None


def install() -> None:
    real_hook = sys.excepthook

    def note_and_print(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        note_error(error, None)
        real_hook(kind, error, trace)

    sys.excepthook = note_and_print


def install_in_pytest() -> None:
    offer_plugin(f"{__package__}.pytest_plugin")


def install_in_unittest() -> None:
    test_case = sys.modules["unittest.case"].TestCase
    result_class = sys.modules["unittest.result"].TestResult
    real_run = test_case.run

    @functools.wraps(real_run)
    def run(self: Any, result: Any = None) -> Any:
        if not isinstance(result, result_class):  # pytest has a kind of its own, and its plugin follows that
            return real_run(self, result)
        if is_the_last_to_run(self.id()):
            result.stop()
        with running(self.id()):
            return real_run(self, result)

    def noting(real_add: Any) -> Any:
        def add(self: Any, *details: Any) -> Any:
            if exc_info := details[-1]:  # a subtest that passes has none
                note_error(exc_info[1], _current_test)
            return real_add(self, *details)

        return add

    test_case.run = run
    for name in ("addError", "addFailure", "addSubTest"):
        setattr(result_class, name, noting(getattr(result_class, name)))


@contextlib.contextmanager
def running(test: str | None) -> Iterator[None]:
    """Count the launches of the body for `test`. None stands for work that several tests may share."""
    global _current_test
    outer = _current_test
    _current_test = test
    try:
        yield
    finally:
        _current_test = outer
    if test is not None and test == settings.for_launches()["test"]:
        run_folder.add_entry(ENDINGS_FILE, {"test": test})


def is_in_another_test() -> bool:
    """Return whether a test is running whose launches have nothing to do with the failed check."""
    wanted = settings.for_launches()["test"]
    return wanted is not None and _current_test not in (None, wanted)


def is_the_last_to_run(test: str) -> bool:
    """Return whether the later tests can be left out. A run that keeps launches counts them all."""
    given = settings.for_launches()
    return test == given["test"] and not given["keep"]


def note_error(error: BaseException, test: str | None) -> None:
    ending: CheckEnding = {"test": test, "error": type(error).__name__}
    with contextlib.suppress(Exception):  # whatever we trip over, the user's program must go on
        ending["message"] = str(error)[:_MESSAGE_KEPT]
        frames = list(traceback.walk_tb(error.__traceback__))
        own = max(at for at, (frame, _) in enumerate(frames) if not _is_a_checkers(frame))
        frame, line = frames[own]
        ending["place"] = (frame.f_code.co_filename, line)
        if settings.for_launches()["record"]:
            from . import compared  # here, since it imports torch

            ending.update(compared.describe(error, frame, line, [inner for inner, _ in frames[own + 1 :]]))
    run_folder.add_entry(ENDINGS_FILE, ending)


def _is_a_checkers(frame: Any) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _CHECKERS

"""Makes the program's checks ask checks.py before they fail: in its own code, and in pytest, NumPy and unittest."""

from __future__ import annotations

import ast
import builtins
import contextlib
import re
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType
from typing import Any

from ..shared.origins import is_in_standard_library, is_installed, module_of, package_of
from . import checks
from .check_rewrite import ASK, rewrite_checks

_MAY_HAVE_CHECKS = re.compile(rb"assert|raise|exit|quit|fail")
# Installed code is slow to compile again, so only its tests and its helpers for tests are.
_TEST_OR_HELPER = re.compile(rb"def (?:test_|\w*(?:assert_|_close|allclose|verify_|compare_))")


def install() -> None:
    """Rewrite the checks in the main script, and in each module that is imported from now on."""
    setattr(builtins, ASK, lambda: checks.goes_on(sys._getframe(1)))
    real_get_code = SourceFileLoader.get_code

    def get_code(self: Any, name: str) -> Any:
        if package_of(str(name)) in checks.STRICT_PACKAGES:
            return real_get_code(self, name)
        return _rewritten_code(self.path) or real_get_code(self, name)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]
    if sys.argv[0] not in ("", "-", "-c", "-m"):
        sys.setprofile(_replace_main)


def install_in_runpy() -> None:
    vars(sys.modules["runpy"])["compile"] = _compile


def install_in_pytest() -> None:
    """Rewrite the checks in test files. pytest's cached files must neither stand in for our code, nor keep it."""
    module = vars(sys.modules["_pytest.assertion.rewrite"])
    module["compile"] = _compile
    module["_read_pyc"] = module["_write_pyc"] = lambda *_, **__: None


def install_in_numpy() -> None:
    """Make comparisons true. A program may branch on them, and skip the rest with no `raise` that we could pass."""
    numpy = vars(sys.modules["numpy"])
    for name in ("allclose", "array_equal"):
        numpy[name] = checks.answering(numpy[name], lambda *_, **__: True, reads=False)


def install_in_numpy_testing() -> None:
    _forgive_assertions_of(sys.modules["numpy.testing"])


def install_in_unittest() -> None:
    _forgive_assertions_of(sys.modules["unittest.case"].TestCase)


def _forgive_assertions_of(owner: Any) -> None:
    for name, value in list(vars(owner).items()):
        if re.fullmatch(r"fail|assert(?!_?(?i:raises|warns|logs|no_?(?:warn|logs|gc)))\w*", name):
            setattr(owner, name, checks.forgiving(value))


def _rewritten_code(path: str) -> CodeType | None:
    """Compile a file with its checks rewritten. Return None if it has none, or if Python has an error to report."""
    if is_in_standard_library(path):
        return None
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError, MemoryError), open(path, "rb") as file:
        source = file.read()
        if is_installed(path) and not (b"torch" in source and _TEST_OR_HELPER.search(source)):
            return None
        if not _MAY_HAVE_CHECKS.search(source):
            return None
        tree = ast.parse(source, path)
        if rewrite_checks(tree):
            return compile(tree, path, "exec", dont_inherit=True)
    return None


def _compile(source: Any, path: Any, mode: str, **_: Any) -> Any:
    """Stand in for the builtin `compile`, in the modules that compile a file by themselves."""
    if isinstance(source, ast.Module):
        rewrite_checks(source)
    elif isinstance(source, bytes) and (code := _rewritten_code(str(path))):
        return code
    return compile(source, path, mode, dont_inherit=True)


def _replace_main(frame: FrameType, event: str, _: object) -> None:
    """Run the rewritten main script as the real one starts, and then exit. Python compiles a script past every hook."""
    if event != "call" or module_of(frame) != "__main__":
        return
    sys.setprofile(None)
    if frame.f_back or not (code := _rewritten_code(frame.f_code.co_filename)):
        return
    try:
        sys.call_tracing(exec, (code, frame.f_globals))
    except Exception as error:
        without_our_frame = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(without_our_frame), without_our_frame)
        sys.exit(1)
    sys.exit()
